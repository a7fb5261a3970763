"""The spans of every track. Neighbours are merged whenever there are too many."""

from __future__ import annotations

from typing import Final

import numpy as np
from numpy.typing import NDArray

MAX_SPANS: Final = 50_000
#: The first ones are never merged, so that the start of any run can be read in full.
FIRST_SPANS: Final = 8_000
#: Nor is this share of `MAX_SPANS` at the end, since the steady step is one of the last.
_LAST_SHARE: Final = 0.35
#: The rows of a table, which has a column for each span. A lane is a track's spans of one activity.
LANE, START, END, CAPTION, SITE, MEMBERS, BUSY, LONGEST = range(8)

Table = NDArray[np.float64]


class Spans:
    def __init__(self) -> None:
        self._first: Table = np.empty((8, 0))
        self._parts: list[Table] = []
        self._count = 0

    def add(self, lanes: Table, starts: Table, ends: Table, captions: Table, sites: Table) -> None:
        seconds = ends - starts
        table = np.array(
            [lanes, starts, ends, captions, sites, np.ones(len(ends)), seconds, seconds]
        )
        if room := FIRST_SPANS - self._first.shape[1]:
            self._first = np.hstack([self._first, table[:, :room]])
        self._parts.append(table[:, room:])
        self._count += self._parts[-1].shape[1]
        if self._count > 2 * MAX_SPANS:  # Merging more at a time is cheaper.
            self._merge()

    def table(self) -> Table:
        if self._count > MAX_SPANS - FIRST_SPANS:
            self._merge()
        return np.hstack([self._first, *self._parts])

    def _merge(self) -> None:
        limit, table = MAX_SPANS - FIRST_SPANS, np.hstack(self._parts)
        table, last = np.hsplit(table, [-int(_LAST_SHARE * MAX_SPANS)])
        # Streams that share a track are not in order.
        table = table.take(np.lexsort((table[START], table[LANE])), axis=1)
        lanes = firsts_of(table[LANE])
        seconds = (np.maximum.reduceat(table[END], lanes) - table[START, lanes]).sum()
        times, members = table[START] / (seconds or 1), table[MEMBERS].cumsum() - table[MEMBERS]
        firsts = coarse_enough(limit, times, members / (members[-1] + 1), table[LANE])
        merged = table.take(peaks_of(table[LONGEST], firsts), axis=1)
        merged[START], merged[END] = table[START, firsts], np.maximum.reduceat(table[END], firsts)
        for row in (MEMBERS, BUSY):
            merged[row] = np.add.reduceat(table[row], firsts)
        self._parts, self._count = [merged, last], len(firsts) + last.shape[1]


def firsts_of(*keys: NDArray[np.number]) -> NDArray[np.intp]:
    """Where each run of equal keys starts."""
    return np.flatnonzero(np.r_[True, np.any([key[1:] != key[:-1] for key in keys], axis=0)])


def coarse_enough(limit: int, times: Table, members: Table, apart: Table) -> NDArray[np.intp]:
    """The firsts of at most half of `limit` blocks, given each item's shares of the whole.

    Bounding both a block's length and its members keeps detail in sparse and dense stretches.
    """
    cells = limit / 4
    while True:
        firsts = firsts_of(np.floor(times * cells), np.floor(members * cells), apart)
        if len(firsts) <= limit // 2 or cells < 1:
            return firsts
        cells /= 2


def peaks_of(values: NDArray[np.number], firsts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where each block first has its highest value."""
    highest = np.repeat(np.maximum.reduceat(values, firsts), np.diff(firsts, append=len(values)))
    places = np.flatnonzero(values == highest)
    return places[np.searchsorted(places, firsts)]
