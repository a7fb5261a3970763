"""The two steps of `fix_random` that reach into CuPy's private table of generators."""

from __future__ import annotations

import random
from types import ModuleType
from typing import Any

import numpy as np

from gpufake.cupy import random as device_random
from gpufake.cupy.random._state import _DefaultStates
from gpufake.machine.runtime import current

_saved: list[tuple[Any, Any, _DefaultStates, dict[int, Any]]] = []


def adapt(module: ModuleType, real_name: str) -> None:
    if real_name == "cupy.testing._random":
        vars(module).update(do_setup=_set_up, do_teardown=_tear_down)


def _set_up(deterministic: bool = True) -> None:
    states = current().runtime.extension(_DefaultStates)
    _saved.append((random.getstate(), np.random.get_state(), states, dict(states)))
    states.clear()
    # CuPy's seeds, so that host data in a test is the same as on a GPU.
    random.seed(99 if deterministic else None)
    np.random.seed(100 if deterministic else None)
    device_random.seed(101 if deterministic else None)


def _tear_down() -> None:
    python_state, numpy_state, states, earlier = _saved.pop()
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    states.clear()
    states.update(earlier)
