"""Run CUDA programs with no GPU, and learn what the GPU would have done."""

import importlib
from typing import TYPE_CHECKING

from gpufake.errors import BackingError, UnsupportedError

__version__ = "0.1.0"
__all__ = ["BackingError", "Machine", "Report", "UnsupportedError", "install"]

# These load on first use, because the command line must fork before NumPy starts its threads.
if TYPE_CHECKING:
    from gpufake.installation import install
    from gpufake.report.model import Report
    from gpufake.session import Machine
else:
    _HOMES = {"Machine": "session", "Report": "report.model", "install": "installation"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpufake' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"gpufake.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
