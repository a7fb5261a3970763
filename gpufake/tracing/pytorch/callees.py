"""The program's code that PyTorch calls back: custom functions, hooks and engine callbacks.

A replay hands it to PyTorch again, so it runs on every call. The traced function's own Python does
not, so the two must not meet in any state that either of them changes.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpufake.tracing.pytorch.leaves import classify
from gpufake.tracing.state import Doubt, Snapshot
from gpufake.tracing.state.callables import is_random_function
from gpufake.tracing.state.containers import Tail
from gpufake.tracing.state.libraries import is_library_class
from gpufake.tracing.state.places import Reading


def _key(reading: Reading) -> tuple[int, str | None]:
    return id(reading.holder.value), getattr(reading.facet, "key", None)


def _path(reading: Reading) -> str:
    return reading.holder.path or str(getattr(reading.facet, "key", ""))


def _hold(*callees: Any) -> None:
    """Stands for the function of a snapshot that is of its arguments."""


class Callees:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._found: dict[int, Any] = {}
        #: The call's state that they can reach.
        self._watched: dict[Reading, None] = {}
        self._tails = [each for each in snapshot.readings if isinstance(each.facet, Tail)]
        #: How many items they have added to each list that is only appended to.
        self._appended = dict.fromkeys(self._tails, 0)
        self._hidden: list[tuple[list[Any], list[Any]]] = []
        self._written: dict[tuple[int, str | None], str] = {}

    def add(self, *callees: Any) -> None:
        if new := {id(each): each for each in callees if id(each) not in self._found}:
            self._found |= new
            self._watched |= dict.fromkeys(self._reached_from(*new.values()))

    def _reached_from(self, *roots: Any) -> list[Reading]:
        keys = set(map(_key, Snapshot(_hold, roots, {}, classify).readings))
        return [
            each
            for each in self._snapshot.readings
            if _key(each) in keys and not isinstance(each.facet, Tail)
        ]

    def changed_within(self, *roots: Any) -> list[str]:
        """The paths of what the call has changed so far, of all that these objects lead to."""
        return list(map(_path, self._snapshot.changed(self._reached_from(*roots))))

    def _note_changes(self, readings: list[Reading]) -> None:
        self._written |= {_key(each): _path(each) for each in self._snapshot.changed(readings)}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a call that may run them. The function might undo a change before it returns."""
        self._note_changes(list(self._watched))
        before = [len(tail.holder.value) for tail in self._tails]
        try:
            yield
        finally:
            self._note_changes(list(self._watched))
            for tail, length in zip(self._tails, before, strict=True):
                self._appended[tail] += len(tail.holder.value) - length

    def hide_appends(self) -> None:
        """Once the function has returned. They will append again, so the outcome must not."""
        for tail, count in self._appended.items():
            if count and count == tail.facet.read(tail.holder.value)[0]:
                items = tail.holder.value
                self._hidden.append((items, items[-count:]))
                del items[-count:]
        if self._found:
            self._note_changes(self._snapshot.readings)

    def restore_appends(self) -> None:
        for items, added in self._hidden:
            items.extend(added)
        self._hidden = []

    def doubts(self) -> list[Doubt]:
        if not self._found:
            return []
        known = {id(place.value) for place in self._snapshot.pinned}
        doubts = [
            Doubt(each.__qualname__, "it is a class made during the call")
            for key, each in self._found.items()
            if isinstance(each, type) and key not in known and not is_library_class(each)
        ]
        theirs = Snapshot(_hold, tuple(self._found.values()), {}, classify)
        doubts += [
            Doubt(self._written[key], "it is changed, and code that autograd calls can reach it")
            for key in dict.fromkeys(map(_key, theirs.readings))
            if key in self._written
        ]
        if any(place.kind == "tensor" and not place.value.is_cuda for place in theirs.leaves):
            doubts.append(Doubt("code that autograd calls", "it can reach a tensor on the CPU"))
        doubts += [
            Doubt(place.path, "code that autograd calls can reach it")
            for place in theirs.pinned
            if place.value is print
            or isinstance(place.value, logging.Logger)
            or getattr(place.value, "__module__", None) == "logging"
            or is_random_function(place.value)
        ]
        return doubts + theirs.doubts
