"""Where in a training run some work belongs: its step, its phase and its module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Final, NamedTuple

from gpufake.ids import Table

# An id holds the step, the module's id and the phase, so a long run needs no table of scopes.
STEP_SHIFT: Final = 32
MODULE_SHIFT: Final = 2
PHASE_MASK: Final = (1 << MODULE_SHIFT) - 1
MODULE_MASK: Final = (1 << STEP_SHIFT) - 1 - PHASE_MASK


class ModuleName(NamedTuple):
    #: The class of the outermost module, and the name that its `named_modules` gives this one.
    model: str
    path: str
    #: Its own class.
    type: str


#: Id 0 is for no module.
MODULES: Table[ModuleName] = Table()
#: Holds a front end's function that gives the id of the current scope, but for its step.
finders: list[Callable[[], int]] = []


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    OPTIMIZER = 2


class Scope(NamedTuple):
    #: How many optimizer steps had ended.
    step: int
    phase: Phase
    #: In a backward pass, that of the forward operator which caused the work.
    module: str | None

    @classmethod
    def with_id(cls, scope: int, modules: Mapping[int, ModuleName]) -> Scope:
        step, rest = divmod(scope, 1 << STEP_SHIFT)
        module, phase = divmod(rest, 1 << MODULE_SHIFT)
        return cls(step, Phase(phase), modules[module].path if module else None)
