"""Which streams' work is ordered before what. It follows from events, and never from time."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gpufake.machine.events import Event, Forget, Launch, Record, Retire, Synchronize, Wait
from gpufake.machine.log import Log
from gpufake.machine.streams import Stream, StreamInfo, StreamKind
from gpufake_kernels import ordering

#: The clocks take the square of this, in 8-byte counters.
MAX_STREAMS: Final = 4096
#: The kinds of event that `Order.encode` takes.
ORDERING: Final = frozenset({Record, Wait, Synchronize, Retire, Forget})

Instruction = tuple[int, int, int]


def _grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Order:
    """The arrays that `ordering.step` works on, and which stream or mark has each slot in them.

    An owner that puts instructions off gives `catch_up`, which runs them.
    """

    def __init__(
        self, infos: Mapping[int, StreamInfo], catch_up: Callable[[], None] = lambda: None
    ) -> None:
        self.table = np.zeros((8, ordering.STREAM_COLUMNS), np.int64)
        self.clocks, self.marks = np.zeros((2, 8, 8), np.int64)
        self.host = np.zeros(8, np.int64)
        #: By the stream's id.
        self.slots: dict[int, int] = {}
        self.streams: list[StreamInfo] = []
        #: Set once two streams that may both have been running had to share a slot.
        self.is_crowded = False
        self._infos, self._catch_up = infos, catch_up
        self._defaults: dict[int, int] = {}
        self._retired: list[int] = []
        self._reusable: dict[tuple[int, bool], list[int]] = {}
        self._mark_slots: dict[int, int] = {}
        self._free_marks = list(range(8))

    def run(self, opcode: int, first: int, second: int) -> bool:
        """Returns whether the host has learnt of more work that is done."""
        return ordering.step(opcode, first, second, self.table, self.clocks, self.host, self.marks)

    def encode(self, event: Event) -> Instruction | None:
        """A mark that was recorded before the first event orders nothing that is known here."""
        if type(event) is Record:
            return ordering.RECORD, self.slot(event.stream), self._add_mark(event.mark)
        if type(event) is Wait and event.mark in self._mark_slots:
            return ordering.WAIT, self.slot(event.stream), self._mark_slots[event.mark]
        if type(event) is Synchronize:
            if event.stream is None:
                return ordering.FINISH_DEVICE, event.device, 0
            if event.mark is None:
                return ordering.FINISH_STREAM, self.slot(event.stream), 0
            if event.mark in self._mark_slots:
                return ordering.FINISH_MARK, self._mark_slots[event.mark], 0
        elif type(event) is Retire and event.stream in self.slots:
            self._retired.append(self.slots.pop(event.stream))
        elif type(event) is Forget and event.id in self._mark_slots:
            self._free_marks.append(self._mark_slots.pop(event.id))
        return None

    def slot(self, stream: int) -> int:
        if stream not in self.slots:
            self.slots[stream] = self._add_stream(self._infos[stream])
        return self.slots[stream]

    def _add_stream(self, stream: StreamInfo) -> int:
        if stream.kind is StreamKind.NON_BLOCKING:
            return self._take_slot(stream, ordering.NONE)
        if stream.device not in self._defaults:
            slot = self._take_slot(stream._replace(kind=StreamKind.LEGACY), ordering.NONE)
            self.table[slot, ordering.DEFAULT] = self._defaults[stream.device] = slot
        default = self._defaults[stream.device]
        if stream.kind is not StreamKind.LEGACY:
            return self._take_slot(stream, default)
        self.streams[default] = stream
        return default

    def _take_slot(self, stream: StreamInfo, default: int) -> int:
        kind = _kind_of(stream)
        is_full = len(self.streams) == len(self.host)
        if is_full and not self._reusable.get(kind):
            self._reclaim()
        if reusable := self._reusable.get(kind):
            self._catch_up()  # Hits name streams by slot.
            slot = reusable.pop()
            self.streams[slot] = stream
            return slot
        if is_full:
            self._grow()
        slot = len(self.streams)
        self.streams.append(stream)
        columns = [ordering.DEVICE, ordering.DEFAULT, ordering.NEXT_USED]
        self.table[slot, columns] = stream.device, default, ordering.NONE
        return slot

    def _reclaim(self) -> None:
        """A retired stream's slot can pass to a like stream once the host has seen its work end."""
        self._catch_up()
        is_done = np.asarray((self.clocks[self._retired] <= self.host).all(axis=1))
        if len(self.host) >= MAX_STREAMS and not is_done.any() and self._retired:
            is_done[: len(is_done) // 2 + 1] = self.is_crowded = True
        for slot in np.compress(is_done, self._retired).tolist():
            self._reusable.setdefault(_kind_of(self.streams[slot]), []).append(slot)
        self._retired = np.compress(~is_done, self._retired).tolist()

    def _grow(self) -> None:
        size = 2 * len(self.host)
        self.table = _grown(self.table, size, ordering.STREAM_COLUMNS)
        self.clocks, self.host = _grown(self.clocks, size, size), _grown(self.host, size)
        self.marks = _grown(self.marks, len(self.marks), size)

    def _add_mark(self, mark: int) -> int:
        if not self._free_marks:
            count = len(self.marks)
            self.marks = _grown(self.marks, 2 * count, len(self.host))
            self._free_marks.extend(range(count, 2 * count))
        slot = self._mark_slots[mark] = self._free_marks.pop()
        return slot


def _kind_of(stream: StreamInfo) -> tuple[int, bool]:
    is_legacy = stream.kind is StreamKind.LEGACY
    return -1 if is_legacy else stream.device, stream.kind is StreamKind.NON_BLOCKING


@dataclass(eq=False, slots=True)
class Point:
    """All that a stream had been given at one moment."""

    stream: Stream
    #: Where it is in the clocks, once `Completion` has come to it.
    slot: int = 0
    epoch: int = 0


class Completion:
    """An `Order` that is current at any moment, for those who hold memory until work is done.

    It listens from the first point on, since no earlier wait can cover one.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._order = Order(log.tables.streams)
        self._queue: deque[Event | Point] = deque()
        self._lock = threading.RLock()
        self._is_listening = self._is_busy = False
        self._epoch = self._synchronizations = 0
        self._latest_stream: int | None = None

    def point(self, stream: Stream) -> Point:
        """Safe in a finaliser."""
        if not self._is_listening:
            self._is_listening = True
            self._log.watchers.append(self._queue.append)
            self._log.consumers.append(self)
        self._queue.append(point := Point(stream))
        return point

    def anticipate(self, event: Synchronize) -> None:
        """Take in a wait that the log will hear of later, or as part of another."""
        self._queue.append(event)

    def is_done(self, point: Point) -> bool:
        """Whether the host has waited for it."""
        self.consume()
        return bool(0 < point.epoch <= self._order.host[point.slot])

    def precedes(self, point: Point, stream: Stream) -> bool:
        """Whether it is ordered before a stream's next work."""
        if self.is_done(point):
            return True
        slot = self._order.slots.get(stream.id)
        return slot is not None and bool(0 < point.epoch <= self._order.clocks[slot, point.slot])

    def synchronizations(self) -> int:
        self.consume()
        return self._synchronizations

    def consume(self, _: Iterator[Event] | None = None) -> None:
        """It has had the events already. A finaliser that interrupts it gets an older answer."""
        with self._lock:
            if self._is_busy:
                return
            self._is_busy = True
            try:
                while self._queue:
                    self._take(self._queue.popleft())
            finally:
                self._is_busy = False

    def _take(self, item: Event | Point) -> None:
        order = self._order
        if type(item) is Launch:
            # A launch matters only for the order between the default stream and blocking ones.
            if item.stream != self._latest_stream:
                self._latest_stream = item.stream
                order.run(ordering.ACT, order.slot(item.stream), ordering.NONE)
        elif isinstance(item, Point):
            self._latest_stream, self._epoch = None, self._epoch + 1
            order.run(ordering.ACT, slot := order.slot(item.stream.id), self._epoch)
            item.slot, item.epoch = slot, self._epoch
        elif type(item) in ORDERING and (instruction := order.encode(item)):
            self._latest_stream = None
            order.run(*instruction)
            self._synchronizations += type(item) is Synchronize
