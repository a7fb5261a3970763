"""Symbolic sizes and values, the guards on them, and the recording of both."""

from typing import TYPE_CHECKING

from gpufake.lazy import export_lazily
from gpufake.symbolic.errors import (
    AssumptionWarning,
    CheckError,
    ContradictionError,
    DataDependentError,
    EventError,
    GuardError,
    SymbolicError,
)
from gpufake.symbolic.sizes import guard_or_false, guard_or_true, known_true, sym_max, sym_min

__all__ = [
    "AssumptionWarning",
    "CheckError",
    "ContradictionError",
    "DataDependentError",
    "EventError",
    "GuardError",
    "ShapeEnv",
    "SymBool",
    "SymFloat",
    "SymInt",
    "SymbolicError",
    "bisect",
    "events_from_json",
    "events_to_json",
    "guard_or_false",
    "guard_or_true",
    "known_true",
    "replay",
    "sym_max",
    "sym_min",
]

# These load on first use, so that a program with no symbols never imports sympy.
if TYPE_CHECKING:
    from gpufake.symbolic.environment import ShapeEnv
    from gpufake.symbolic.event_files import events_from_json, events_to_json
    from gpufake.symbolic.numbers import SymBool, SymFloat, SymInt
    from gpufake.symbolic.replaying import bisect, replay
else:
    __getattr__, __dir__ = export_lazily(
        globals(),
        {
            "environment": ["ShapeEnv"],
            "event_files": ["events_from_json", "events_to_json"],
            "numbers": ["SymBool", "SymFloat", "SymInt"],
            "replaying": ["bisect", "replay"],
        },
    )
