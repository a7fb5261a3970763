"""The accounts of PyTorch's cache of pinned memory, for `torch.cuda.host_memory_stats`.

It hands out no memory: each pinned tensor has its own, at the size that it asked for.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from gpufake.machine.torch_allocator.config import AllocatorConfig


@dataclass
class Figure:
    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def change(self, amount: int) -> None:
        self.current += amount
        self.peak = max(self.peak, self.current)
        self.allocated += max(amount, 0)
        self.freed -= min(amount, 0)

    def reset_peak(self) -> None:
        self.peak = self.current

    def reset_accumulated(self) -> None:
        self.allocated = self.freed = 0


class _Bucket:
    """The blocks whose sizes round up to one power of two."""

    def __init__(self) -> None:
        self.free: list[int] = []
        self.active, self.active_bytes = Figure(), Figure()

    def count(self, size: int, change: int) -> None:
        self.active.change(change)
        self.active_bytes.change(change * size)


class HostCache:
    def __init__(self, config: AllocatorConfig) -> None:
        self.config = config
        self._lock = threading.RLock()
        self._buckets: defaultdict[int, _Bucket] = defaultdict(_Bucket)
        self._blocks, self._bytes = Figure(), Figure()
        #: The sizes of blocks that were freed after a copy, whose events have yet to be polled.
        self._copied: list[int] = []

    def take(self, nbytes: int) -> int:
        """The size of the block that serves a request."""
        limit = min(self.config.pinned_max_round_threshold, self.config.pinned_max_cached_size)
        size = 1 << (nbytes - 1).bit_length() if nbytes <= limit else nbytes
        with self._lock:
            self._poll()
            bucket = self._bucket(size)
            for position in reversed(range(len(bucket.free))):
                if bucket.free[position] >= size:
                    size = bucket.free.pop(position)
                    break
            else:
                self._count_block(size, 1)
            bucket.count(size, 1)
        return size

    def give_back(self, size: int, was_copied: bool) -> None:
        with self._lock:
            if was_copied:
                self._copied.append(size)
                return
            self._bucket(size).count(size, -1)
            if size > self.config.pinned_max_cached_size:
                self._count_block(size, -1)
            else:
                self._bucket(size).free.append(size)

    def empty(self) -> None:
        with self._lock:
            self._poll()
            for bucket in list(self._buckets.values()):
                while bucket.free:
                    self._count_block(bucket.free.pop(), -1)

    def stats(self) -> dict[str, Any]:
        """PyTorch adds up the buckets' peaks, so its `active` ones may never have been reached."""
        with self._lock:
            buckets = list(self._buckets.values())
            return {
                "num_host_alloc": self._blocks.allocated,
                "num_host_free": self._blocks.freed,
                "allocations": _total([self._blocks]),
                "active_requests": _total([each.active for each in buckets]),
                "allocated_bytes": _total([self._bytes]),
                "active_bytes": _total([each.active_bytes for each in buckets]),
                "host_alloc_time": _untimed(self._blocks.allocated),
                "host_free_time": _untimed(self._blocks.freed),
            }

    def reset_peak_stats(self) -> None:
        for figure in self._every_figure():
            figure.reset_peak()

    def reset_accumulated_stats(self) -> None:
        for figure in self._every_figure():
            figure.reset_accumulated()

    def _every_figure(self) -> list[Figure]:
        with self._lock:
            pairs = [(each.active, each.active_bytes) for each in self._buckets.values()]
        return [self._blocks, self._bytes, *(figure for pair in pairs for figure in pair)]

    def _bucket(self, size: int) -> _Bucket:
        return self._buckets[(size - 1).bit_length()]

    def _count_block(self, size: int, change: int) -> None:
        self._blocks.change(change)
        self._bytes.change(change * size)

    def _poll(self) -> None:
        """As `Event.query` does here, it finds every copy done."""
        sizes, self._copied = self._copied, []
        for size in sizes:
            self.give_back(size, was_copied=False)


def _total(figures: list[Figure]) -> dict[str, int]:
    return {name: sum(getattr(each, name) for each in figures) for name in vars(Figure())}


def _untimed(count: int) -> dict[str, int]:
    return {"total": 0, "max": 0, "min": 0, "count": count, "avg": 0}
