"""Notices each optimizer step. This may be imported before torch is."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

#: Each is called after every step.
listeners: list[Callable[[], None]] = []
#: Holds the id of the optimizer that stepped last.
latest = [0]
#: Every optimizer that is alive. By id, since one may define equality.
optimizers: WeakValueDictionary[int, Any] = WeakValueDictionary()
_stepped_once: WeakValueDictionary[int, Any] = WeakValueDictionary()
_stepped_twice: WeakValueDictionary[int, Any] = WeakValueDictionary()


def after_step(optimizer: Any, *_: object) -> None:
    """A step within another, as that of a base class or a wrapped optimizer, is part of it."""
    # Counting calls in and out would go wrong when a step raises, so the stack is asked.
    enclosing = _enclosing_steps(sys._getframe(1))
    if not any(each is optimizer for each in enclosing):
        stepped = _stepped_twice if id(optimizer) in _stepped_once else _stepped_once
        stepped[id(optimizer)] = optimizer
    latest[0] = id(optimizer)
    for listener in () if enclosing else listeners:
        listener()


def yet_to_step_twice() -> list[str]:
    """The classes of the optimizers whose state has not yet been live through a whole turn."""
    alive = (reference() for reference in optimizers.valuerefs())
    early = (each for each in alive if each is not None and id(each) not in _stepped_twice)
    return sorted({type(each).__name__ for each in early})


def _enclosing_steps(step: FrameType) -> list[object]:
    """The optimizers whose steps are under way further up the stack."""
    found, outer = [], step.f_back
    while outer is not None:
        if outer.f_code is step.f_code:
            found.append(outer.f_locals.get("self"))
        outer = outer.f_back
    return found
