"""The figures of `torch.cuda.memory_stats`.

Every allocation and free changes seven figures, each with a peak for its pool and for both pools.
Updating them one by one would cost more than the allocation, so events are written to a journal
and added up in batches.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from gpufake.machine.torch_allocator.blocks import Pool

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A journal row: whether the pool is small; the event; the block's size; the bytes requested;
# and the changes in the number and bytes of free blocks that are part of a split segment.
ROW: Final = 6
# Small enough that a batch's arrays stay in the processor's cache.
JOURNAL_LIMIT: Final = ROW * 1024
TAKEN: Final = 0
FREED: Final = 1
#: The two halves of `FREED`, for a block that has to wait for other streams.
DEFERRED: Final = 2
RECYCLED: Final = 3

_ALLOCATION_CHANGE = np.array([1, -1, -1, 0])
_ACTIVE_CHANGE = np.array([1, -1, 0, -1])
_JOURNALED = (
    "allocation",
    "allocated_bytes",
    "active",
    "active_bytes",
    "requested_bytes",
    "inactive_split",
    "inactive_split_bytes",
)
_COUNTERS = (
    "num_alloc_retries",
    "num_ooms",
    "num_sync_all_streams",
    "num_device_alloc",
    "num_device_free",
    "num_oom_rejections",
)


@dataclass
class Figure:
    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def change(self, amount: int) -> None:
        self.advance(amount, amount, max(amount, 0))

    def advance(self, net: int, highest: int, added: int) -> None:
        """Apply a run of changes, given their sum, their highest running sum and their gains."""
        self.peak = max(self.peak, self.current + highest)
        self.current += net
        self.allocated += added
        self.freed += added - net

    def reset_peak(self) -> None:
        self.peak = self.current

    def reset_accumulated(self) -> None:
        self.allocated = self.freed = 0


def _by_pool() -> dict[str, Figure]:
    return {"all": Figure(), "small_pool": Figure(), "large_pool": Figure()}


def _change(figures: dict[str, Figure], pool: Pool, amount: int) -> None:
    figures["all"].change(amount)
    figures["small_pool" if pool.is_small else "large_pool"].change(amount)


def _plain(figures: dict[str, Figure]) -> dict[str, dict[str, int]]:
    return {name: dict(vars(figure)) for name, figure in figures.items()}


class Statistics:
    def __init__(self) -> None:
        #: Always the same list, with the rows one after another.
        self.journal: list[int] = []
        self.counters = dict.fromkeys(_COUNTERS, 0)
        self.oversize_allocations = Figure()
        self.oversize_segments = Figure()
        self._figures = {name: _by_pool() for name in (*_JOURNALED, "segment", "reserved_bytes")}
        self._private: defaultdict[Hashable, dict[str, Figure]] = defaultdict(_by_pool)

    @property
    def reserved_bytes(self) -> int:
        return self._figures["reserved_bytes"]["all"].current

    def count_reservation(self, pool: Pool, nbytes: int, segments: int) -> None:
        """Memory came from the driver, or went back if `nbytes` is negative."""
        self.counters["num_device_alloc" if nbytes > 0 else "num_device_free"] += 1
        _change(self._figures["segment"], pool, segments)
        _change(self._figures["reserved_bytes"], pool, nbytes)
        if pool.group.key is not None:
            _change(self._private[pool.group.key], pool, nbytes)

    def fold_journal(self) -> None:
        if not (length := len(self.journal)):
            return
        rows = np.fromiter(self.journal, np.int64, length).reshape(-1, ROW)
        del self.journal[:length]
        is_small, event, size, requested, splits, split_bytes = rows.T
        taken, active = _ALLOCATION_CHANGE[event], _ACTIVE_CHANGE[event]
        changes = np.array(
            [taken, taken * size, active, active * size, active * requested, splits, split_bytes]
        )
        self._advance("all", changes)
        self._advance("small_pool", changes.compress(is_small, axis=1))
        self._advance("large_pool", changes.compress(is_small == 0, axis=1))

    def _advance(self, pool: str, changes: NDArray[np.int64]) -> None:
        if changes.size:
            running = changes.cumsum(axis=1)
            totals = running[:, -1], running.max(axis=1), np.maximum(changes, 0).sum(axis=1)
            for name, run in zip(_JOURNALED, np.array(totals).T.tolist(), strict=True):
                self._figures[name][pool].advance(*run)

    def to_dict(self) -> dict[str, Any]:
        self.fold_journal()
        return {
            **self.counters,
            **{name: _plain(figures) for name, figures in self._figures.items()},
            "reserved_bytes_by_private_pools": {
                key: _plain(figures) for key, figures in self._private.items()
            },
            "oversize_allocations": dict(vars(self.oversize_allocations)),
            "oversize_segments": dict(vars(self.oversize_segments)),
        }

    def reset_peaks(self) -> None:
        for figure in self._every_figure():
            figure.reset_peak()

    def reset_accumulated(self) -> None:
        self.counters.update(dict.fromkeys(_COUNTERS, 0))
        for figure in self._every_figure():
            figure.reset_accumulated()

    def _every_figure(self) -> list[Figure]:
        self.fold_journal()
        groups = (*self._figures.values(), *self._private.values())
        pooled = [figure for figures in groups for figure in figures.values()]
        return [*pooled, self.oversize_allocations, self.oversize_segments]
