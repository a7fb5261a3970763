"""What a diverted call is named in a graph, and what it gave the device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpufake.cupy._core import ndarray, ufunc
from gpufake.cupy._core.operators import Operators
from gpufake.machine.events import Event, Launch, Note, Record, Synchronize, Wait
from gpufake.machine.log import Log
from gpufake.machine.runtime import current
from gpufake.rules.plan import Engine
from gpufake.sites import SITES, Site
from gpufake.tracing.graph.interception import Call
from gpufake.tracing.graph.names import CALL
from gpufake.tracing.graph.policy import STREAM_CALLS, TRACKED, Treatment
from gpufake.tracing.graph.values import IMMUTABLE, named

_ORDERING = {Record: "a record", Wait: "a wait", Synchronize: "a synchronisation"}
_OPERATORS = frozenset(f"cupy.ndarray.{name}" for name in (*vars(Operators), "__matmul__"))


def spelled(name: str, args: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """A node's target and arguments."""
    owner, _, member = name.rpartition(".")
    if member == "__exit__":
        return name, (args[0], None, None, None)
    if member == "__deepcopy__":
        return name, (args[0], {})
    if member in ("__init__", "__new__"):
        cls = named(args[0] if member == "__new__" else type(args[0]))
        return owner if cls is None else cls.name, args[1:]
    if owner == "cupy.ufunc" and type(args[0]) is ufunc and (function := named(args[0])):
        return function.name if member == "__call__" else f"{function.name}.{member}", args[1:]
    return CALL if member == "__call__" else name, args


def kind_of(target: str) -> str:
    return STREAM_CALLS.get(target) or STREAM_CALLS.get(f"{target}.__init__", "operation")


def objection(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], device: int) -> str | None:
    """Why shadows cannot answer a call, if that shows before it is made."""
    if call.treatment is Treatment.OPAQUE:
        return "uses state that a graph does not hold"
    if call.name.endswith((".__init__", ".__new__")):
        cls = args[0] if isinstance(args[0], type) else type(args[0])
        return None if cls in TRACKED else f"makes a {cls.__name__}"
    if call.name == "cupy.cuda.get_current_stream":
        asked = next(iter((*args, *kwargs.values())), -1)
        if (current().gpu.index if asked == -1 else asked) != device:
            return "asks about another device"
    if any(isinstance(arg, ndarray) and type(arg) is not ndarray for arg in args):
        return "is given an instance of a subclass of ndarray"
    return None


def defers_to_operand(call: Call, args: tuple[Any, ...]) -> bool:
    """Whether it is an operator with an operand of the program's own class, which may answer."""
    return call.name in _OPERATORS and not isinstance(args[-1], (ndarray, np.ndarray, *IMMUTABLE))


@dataclass
class Work:
    launches: list[tuple[str, str]] = field(default_factory=list)
    #: What the first piece of work was, and its line and stream.
    first: str = ""
    site: Site | None = None
    stream: int | None = None
    blocks: bool = False
    #: Whether the host looked at device values.
    reads: bool = False

    @property
    def is_any(self) -> bool:
        return bool(self.first)


class WorkTap:
    """Takes the place of a scratch machine's analyses."""

    def __init__(self, log: Log) -> None:
        self._log, self._work = log, Work()

    def start(self) -> None:
        self._log.flush()
        self._log.consumers[:] = [self]

    def take(self) -> Work:
        """All since the last time."""
        if self._log.events:
            self._log.flush()
        work, self._work = self._work, Work()
        return work

    def consume(self, events: Iterator[Event]) -> None:
        work = self._work
        for event in events:
            if type(event) is Launch:
                plan = self._log.tables.plans[event.plan]
                work.launches.append((plan.engine.value, name := plan.name))
                work.reads |= plan.engine is Engine.DOWNLOAD
            elif isinstance(event, Record | Wait | Synchronize):
                name = _ORDERING[type(event)]
            else:
                work.reads |= type(event) is Note and event.kind == "placeholder"
                continue
            work.blocks |= type(event) is Synchronize
            if not work.first:
                is_for_mark = type(event) is Synchronize and event.mark is not None
                work.first, work.site = name, SITES[event.site]
                work.stream = None if is_for_mark else event.stream
