"""The vector clocks' arrays, and which stream or mark has each slot in them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gpufake.machine.streams import Mark, Stream, StreamKind
from gpufake_kernels import ordering

#: The clocks take the square of this, in 4-byte counters.
MAX_STREAMS: Final = 4096


def grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Clocks:
    """`catch_up` runs the instructions that are waiting, so that the arrays are current."""

    def __init__(self, catch_up: Callable[[], None]) -> None:
        self.table = np.zeros((8, ordering.STREAM_COLUMNS), np.int64)
        self.clocks = np.zeros((8, 8), np.int32)
        self.host = np.zeros(8, np.int32)
        self.marks = np.zeros((8, 8), np.int32)
        self.slots: dict[Stream, int] = {}
        self.streams: list[Stream] = []
        #: Set once two streams that may both have been running had to share a slot.
        self.is_crowded = False
        self._catch_up = catch_up
        self._defaults: dict[int, int] = {}
        self._retired: list[int] = []
        self._reusable: dict[tuple[int, bool], list[int]] = {}
        self._mark_slots: dict[weakref.ref[Mark], int] = {}
        self._free_marks = list(range(8))

    def add_stream(self, stream: Stream) -> int:
        device = stream.device.index
        if stream.kind is StreamKind.NON_BLOCKING:
            slot = self._take_slot(stream, ordering.NONE)
        else:
            if device not in self._defaults:
                default = Stream(stream.device, StreamKind.LEGACY, 0)
                slot = self._defaults[device] = self._take_slot(default, ordering.NONE)
                self.table[slot, ordering.DEFAULT] = slot
            slot = self._defaults[device]
            if stream.kind is not StreamKind.LEGACY:
                slot = self._take_slot(stream, slot)
        self.slots[stream] = slot
        return slot

    def retire(self, stream: Stream) -> None:
        if (slot := self.slots.pop(stream, None)) is not None:
            self._retired.append(slot)

    def _take_slot(self, stream: Stream, default: int) -> int:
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
        self.table[slot, [ordering.DEVICE, ordering.DEFAULT, ordering.NEXT_USED]] = (
            stream.device.index, default, ordering.NONE
        )  # fmt: skip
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
        self.table = grown(self.table, size, ordering.STREAM_COLUMNS)
        self.clocks, self.host = grown(self.clocks, size, size), grown(self.host, size)
        self.marks = grown(self.marks, len(self.marks), size)

    def add_mark(self, mark: Mark) -> int:
        if not self._free_marks:
            count = len(self.marks)
            self.marks = grown(self.marks, 2 * count, len(self.host))
            self._free_marks.extend(range(count, 2 * count))
        slot = self._mark_slots[weakref.ref(mark, self._forget_mark)] = self._free_marks.pop()
        return slot

    def slot_of_mark(self, mark: Mark) -> int | None:
        return self._mark_slots.get(weakref.ref(mark))

    def _forget_mark(self, reference: weakref.ref[Mark]) -> None:
        self._free_marks.append(self._mark_slots.pop(reference))


def _kind_of(stream: Stream) -> tuple[int, bool]:
    is_legacy = stream.kind is StreamKind.LEGACY
    return -1 if is_legacy else stream.device.index, stream.kind is StreamKind.NON_BLOCKING
