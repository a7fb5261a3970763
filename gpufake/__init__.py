"""Run CUDA programs with no GPU, and learn what the GPU would have done.

PYTEST_DONT_REWRITE: pytest would otherwise warn if this is imported before it loads the plugin.
"""

from typing import TYPE_CHECKING

from gpufake import assertion_rewriting as _assertion_rewriting  # noqa: F401
from gpufake.errors import BackingError, UnsupportedError
from gpufake.lazy import export_lazily
from gpufake.machine import default as _default

__version__ = "0.1.0"
__all__ = [
    "BackingError",
    "Description",
    "Machine",
    "Report",
    "UnsupportedError",
    "assert_metadata_equal",
    "assert_tensor",
    "check",
    "current_machine",
    "describe",
    "fakeify",
    "install",
    "rules",
    "symbolic",
    "trace",
    "tracing",
]

# These load on first use, because the command line must fork before NumPy starts its threads.
if TYPE_CHECKING:
    from gpufake import rules, symbolic, tracing
    from gpufake.assertions import assert_tensor, check
    from gpufake.description.comparing import assert_metadata_equal
    from gpufake.description.describing import describe
    from gpufake.description.model import Description
    from gpufake.description.rebuilding import fakeify
    from gpufake.installation import install
    from gpufake.report.model import Report
    from gpufake.session import Machine, current_machine
    from gpufake.tracing.traced import trace
else:
    __getattr__, __dir__ = export_lazily(
        globals(),
        {
            "assertions": ["assert_tensor", "check"],
            "description.comparing": ["assert_metadata_equal"],
            "description.describing": ["describe"],
            "description.model": ["Description"],
            "description.rebuilding": ["fakeify"],
            "installation": ["install"],
            "report.model": ["Report"],
            "rules": [],
            "session": ["Machine", "current_machine"],
            "symbolic": [],
            "tracing": [],
            "tracing.traced": ["trace"],
        },
    )
    _default.start = lambda: __getattr__("current_machine")()
