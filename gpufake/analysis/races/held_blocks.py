"""Reuse that a real GPU may make of a block that `record_stream` holds back.

The modelled allocator keeps such a block until the host has waited for the recorded streams. The
real one hands it out as soon as they are done, which is too soon if a further stream still uses it.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpufake.machine.events import Launch, Offer
from gpufake.machine.order import Order
from gpufake_kernels import history as past
from gpufake_kernels.races import WRITES

#: How many new storages may await their first use.
_MAX_HEIRS: Final = 64


class _Heir(NamedTuple):
    low: int
    high: int
    #: The former storage's unordered accesses: site, stream, mode, low and epoch.
    accesses: list[list[int]]
    former: int


class HeldBlocks:
    """The clocks must be current whenever a method is called."""

    def __init__(self, order: Order) -> None:
        self._order = order
        #: By id: the new storages that might have been given a block that was still in use.
        self.heirs: dict[int, _Heir] = {}

    def offer(self, offer: Offer, history: past.History) -> None:
        order, segment, nbytes = self._order, offer.segment, offer.nbytes
        slots = [order.slots[stream] for stream in offer.streams if stream in order.slots]
        done: NDArray[np.int64] = np.max([order.host, *order.clocks[slots]], axis=0)
        lanes = history.lanes[1 : history.counts[past.LANES_USED] + 1]
        lanes = lanes[lanes[:, past.LANE_SEGMENT] == segment]
        if (lanes[:, past.LANE_EPOCH] <= done[lanes[:, past.LANE_STREAM]]).all():
            return
        storage, low = offer.former, offer.address
        records = history.records[1 : history.counts[past.RECORDS_USED] + 1]
        accesses = []
        for record in records[records[:, past.STORAGE] == storage].tolist():
            stream, mode = history.lanes[record[past.LANE], [past.LANE_STREAM, past.LANE_MODE]]
            start, epoch = record[past.LOW], record[past.EPOCH]
            if epoch > done[stream] and start < low + nbytes:
                accesses.append([record[past.SITE], int(stream), int(mode), start, epoch])
        if accesses:
            self.heirs[offer.storage] = _Heir(low, low + nbytes, accesses, storage)
            if len(self.heirs) > _MAX_HEIRS:
                del self.heirs[next(iter(self.heirs))]

    def first_use(self, launch: Launch) -> list[list[int]]:
        """The hits of a launch that the pass has just run. A new storage's first use writes it."""
        site, slot = launch.site, self._order.slots[launch.stream]
        ordered = np.maximum(self._order.host, self._order.clocks[slot])
        hits = []
        for storage in launch.places[::3]:
            if (heir := self.heirs.pop(storage, None)) is not None:
                later = [site, slot, WRITES, storage, heir.low, heir.high, 0]
                hits += [
                    [earlier_site, stream, mode, heir.former, low, low + 1, *later]
                    for earlier_site, stream, mode, low, epoch in heir.accesses
                    if epoch > ordered[stream]
                ]
        return hits
