"""One device's memory over time. Neighbouring levels are merged into the highest of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Final

import numpy as np
from numpy.typing import NDArray

from gpufake.analysis.history.model import Level, MemoryCurve
from gpufake.analysis.history.spans import coarse_enough, firsts_of, peaks_of
from gpufake.analysis.memory import DeviceMemory
from gpufake.machine.roles import Role
from gpufake.sites import Site

#: The rows of the table of levels. The last is the latest storage when `_ALLOCATED` was reached.
_ALLOCATED, _LOWEST, _RESERVED, _CHANGES, _LATEST = range(5)
#: A holder is a site's id after the roles' numbers.
_FIRST_SITE: Final = len(Role)
_HOLDER_BITS: Final = 32

Integers = NDArray[np.int64]


class Levels:
    def __init__(self, limit: int, memory: DeviceMemory) -> None:
        """`memory` says what is in use already."""
        self._limit = limit
        #: The latest allocation that failed: its time, its size, and the bytes reserved then.
        self.failure: tuple[float, int, int] | None = None
        self._starts = np.zeros(1)
        first = memory.allocated, memory.allocated, memory.reserved, 1, memory.latest
        self._table: Integers = np.array(first).reshape(-1, 1)
        held = {site.id + _FIRST_SITE: nbytes for site, nbytes in memory.holders_now().items()}
        held |= enumerate(memory.by_role)
        #: A level and a holder in each key, with how much more that holds than at the level before.
        self._keys: Integers = np.array(list(held))
        self._steps: Integers = np.array(list(held.values()))

    @property
    def reserved(self) -> int:
        return int(self._table[_RESERVED, -1])

    def add(self, times: NDArray[np.float64], changes: Integers, labels: Integers) -> None:
        """The rows of `changes` are bytes allocated, bytes reserved, storages, sites, and roles
        or -1. Those of `labels` are storages, roles and bytes."""
        nbytes, reserved, storages, sites, roles = changes
        last, levels = self._table[:, -1], np.arange(len(times)) + len(self._starts)
        allocated = last[_ALLOCATED] + nbytes.cumsum()
        latest = np.maximum(last[_LATEST], np.maximum.accumulate(storages))
        new = [allocated, allocated, last[_RESERVED] + reserved.cumsum(), levels * 0 + 1, latest]
        self._table = np.hstack([self._table, new])
        self._starts = np.maximum.accumulate(np.r_[self._starts, times])
        # A role holds from the allocation on, however late it becomes known. Ids rise.
        labelled = np.searchsorted(self._table[_LATEST], labels[0])
        levels, has_role = levels << _HOLDER_BITS, roles >= 0
        keys = levels + sites + _FIRST_SITE, (levels + roles)[has_role]
        self._keys = np.concatenate([self._keys, *keys, (labelled << _HOLDER_BITS) + labels[1]])
        self._steps = np.concatenate([self._steps, nbytes, nbytes[has_role], labels[2]])
        if len(self._starts) > self._limit:
            self._merge()

    def curve(self, sites: Mapping[int, Site]) -> MemoryCurve:
        steps: list[Counter[Site | Role]] = [Counter() for _ in self._starts]
        for key, nbytes in zip(self._keys.tolist(), self._steps.tolist(), strict=True):
            level, holder = divmod(key, 1 << _HOLDER_BITS)
            if nbytes:
                owner = Role(holder) if holder < _FIRST_SITE else sites[holder - _FIRST_SITE]
                steps[level][owner] += nbytes
        columns = self._starts.tolist(), *self._table[:_LATEST].tolist(), map(dict, steps)
        return MemoryCurve(tuple(map(Level, *columns)), self.failure)

    def _merge(self) -> None:
        table, count = self._table, len(self._starts)
        changes = table[_CHANGES].cumsum()
        # The last level stays as it is, since it is the present.
        is_last = (np.arange(count) == count - 1).astype(float)
        times = self._starts / (self._starts[-1] or 1)
        firsts = coarse_enough(self._limit, times, changes / changes[-1], is_last)
        peaks = peaks_of(table[_ALLOCATED], firsts)
        self._table, self._starts = table.take(peaks, axis=1), self._starts[firsts]
        for row, combine in ((_LOWEST, np.minimum), (_RESERVED, np.maximum), (_CHANGES, np.add)):
            self._table[row] = combine.reduceat(table[row], firsts)
        # What changes after a block's peak shows in the next.
        blocks = np.repeat(np.arange(len(peaks)), np.diff(peaks, prepend=-1))
        levels, holders = self._keys >> _HOLDER_BITS, self._keys & (1 << _HOLDER_BITS) - 1
        keys = blocks[levels] << _HOLDER_BITS | holders
        order = keys.argsort(kind="stable")
        firsts = firsts_of(keys[order])
        steps = np.add.reduceat(self._steps[order], firsts)
        self._keys, self._steps = keys[order[firsts]][steps != 0], steps[steps != 0]
