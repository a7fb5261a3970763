"""Captures a function's GPU work as guarded graphs. See docs/reference/tracing.md."""

from typing import TYPE_CHECKING

from gpufake.lazy import export_lazily

__all__ = [
    "Graph",
    "Handler",
    "TraceError",
    "TraceView",
    "Traced",
    "mark_dynamic",
    "mark_static",
    "mark_static_address",
    "mark_unbacked",
    "register_handler",
    "trace",
    "while_tracing",
]

if TYPE_CHECKING:
    from gpufake.tracing.errors import TraceError
    from gpufake.tracing.graph import Graph
    from gpufake.tracing.hook import TraceView, while_tracing
    from gpufake.tracing.marks import mark_dynamic, mark_static, mark_static_address, mark_unbacked
    from gpufake.tracing.state import Handler, register_handler
    from gpufake.tracing.traced import Traced, trace
else:
    __getattr__, __dir__ = export_lazily(
        globals(),
        {
            "errors": ["TraceError"],
            "graph": ["Graph"],
            "hook": ["TraceView", "while_tracing"],
            "marks": ["mark_dynamic", "mark_static", "mark_static_address", "mark_unbacked"],
            "state": ["Handler", "register_handler"],
            "traced": ["Traced", "trace"],
        },
    )
