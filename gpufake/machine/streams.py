"""Streams and events, as identities. Their order and timing are worked out from the log."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from gpufake.machine.events import Forget, Retire
from gpufake.meta.device import Device

if TYPE_CHECKING:
    from gpufake.machine.gpu import Gpu

_ids = itertools.count(1)


class StreamKind(Enum):
    #: The default stream. It orders itself against every blocking and per-thread stream.
    LEGACY = "legacy"
    BLOCKING = "blocking"
    NON_BLOCKING = "non-blocking"
    PER_THREAD = "per-thread"


class StreamInfo(NamedTuple):
    """What readers of the log know of a stream."""

    id: int
    device: int
    kind: StreamKind
    #: 0 for every device's default stream; the others count from 1 across the machine.
    number: int
    name: str
    #: The installed libraries that asked for it. PyTorch hands out each stream again and again.
    libraries: set[str]


class _Announced:
    """Tells the log of its own end, so that readers can drop what they keep for its id."""

    __slots__ = ("__dict__", "__weakref__", "id")

    def __init__(self, device: Gpu) -> None:
        self.device, self.id = device, next(_ids)

    def __del__(self, forget: type[Forget] = Forget) -> None:
        self.device.log.append(forget(self.id))


class Stream(_Announced):
    def __init__(
        self, device: Gpu, kind: StreamKind, number: int, priority: int = 0, name: str = ""
    ) -> None:
        super().__init__(device)
        self.kind, self.number, self.priority = kind, number, priority
        #: CuPy's own stream, on a backed machine.
        self.real: Any = None
        #: CUDA's integer for it, if PyTorch made it.
        self.handle: int | None = None
        if kind is StreamKind.LEGACY:
            name = f"the default stream of {device.name}"
        name = name or "per-thread " * (kind is StreamKind.PER_THREAD) + f"stream {number}"
        self.info = StreamInfo(self.id, device.index, kind, number, name, set())
        device.log.tables.streams.define(self.id, self.info)

    def __str__(self) -> str:
        return self.info.name

    def retire(self, retire: type[Retire] = Retire) -> None:
        self.device.log.append(retire(self.id, self.device.index))

    def add_library(self, name: str) -> None:
        self.info.libraries.add(name)
        self.device.log.tables.streams.define(self.id, self.info)


class Mark(_Announced):
    """One recording of an event: all that its stream had been given by then."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.device)
        self.stream = stream


@dataclass(eq=False)
class Event:
    device: Device
    timing: bool = True
    #: The latest recording. Waits refer to the mark, so recording again does not move them.
    mark: Mark | None = None
    #: CuPy's own event, on a backed machine.
    real: Any = None
