"""Encodes the log, and runs the race pass over it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from gpufake.analysis.races.held_blocks import HeldBlocks
from gpufake.analysis.races.layouts import Catalogue
from gpufake.analysis.races.verdicts import Verdicts, explicit_site
from gpufake.machine.events import Allocate, Event, Free, Launch, Offer
from gpufake.machine.order import ORDERING, Order
from gpufake.rules.plan import Plan
from gpufake_kernels import history as past
from gpufake_kernels import ordering, races

#: About half a second of the uncompiled pass, which is what loading numba costs. A launch
#: looks at every stream that uses its memory, so with many streams each word counts for more.
_WORDS_BEFORE_LOADING: Final = 100_000
_STREAMS_LIKE_A_WORD: Final = 32
#: Each run of the pass has a fixed cost, and starts with cold caches.
_BATCH_WORDS: Final = 16_384
_LEAST_ROWS: Final = 4096
_LEAST_CATALOGUE: Final = 200_000


class Checker:
    def __init__(self, verdicts: Verdicts) -> None:
        self.order = Order(verdicts.tables.streams, self.catch_up)
        #: True or False forces one form of the pass.
        self.compiled: bool | None = None
        self._verdicts = verdicts
        self._held = HeldBlocks(self.order)
        self._catalogue = Catalogue()
        self._catalogue_limit = _LEAST_CATALOGUE
        self._code: list[int] = []
        #: The launches in `_code`, by position, while the verdicts are watched.
        self._launches: dict[int, Launch] = {}
        self._words_run = 0
        self._history = _empty_history(0)
        self._hits = np.empty((0, races.HIT_COLUMNS), np.int64)

    def take_over(
        self, slot: int, launches: Sequence[tuple[int, Launch]], plans: Mapping[int, Plan]
    ) -> None:
        """File numbered launches of one stream, which the order has counted already."""
        self._history, catalogue = _empty_history(_LEAST_ROWS), self._catalogue
        count = int(self.order.clocks[slot, slot])
        for number, launch in launches:
            usage = catalogue.codes.get(launch.plan) or catalogue.add_plan(plans[launch.plan])
            self._code += ordering.ACT, slot, number - 1, usage, slot, launch.site, *launch.places
        self._code += ordering.ACT, slot, count

    def consume(self, events: Iterable[Event]) -> None:
        code, usages, slots = self._code, self._catalogue.codes, self.order.slots
        allocations, freed = self._verdicts.allocations, self._verdicts.freed
        heirs, is_watched = self._held.heirs, self._verdicts.watcher is not None
        for event in events:
            if type(event) is Launch:
                try:
                    code += usages[event.plan], slots[event.stream], event.site
                except KeyError:
                    slot, plan = (
                        self.order.slot(event.stream),
                        self._verdicts.tables.plans[event.plan],
                    )
                    code += usages.get(plan.id) or self._catalogue.add_plan(plan), slot, event.site
                if is_watched:
                    self._launches[len(code)] = event
                code += event.places
                if heirs and not heirs.keys().isdisjoint(event.places[::3]):
                    self.catch_up()
                    hits = self._held.first_use(event)
                    self._verdicts.add_hits(hits, self.order.streams, {0: event})
            elif type(event) is Allocate:
                allocations[event.storage] = event
            elif type(event) is Free:
                freed.append(event.storage)
            elif type(event) in ORDERING:
                if instruction := self.order.encode(event):
                    code += instruction[0], instruction[1], instruction[2] or explicit_site(event)
            elif type(event) is Offer:
                self.catch_up()
                self._held.offer(event, self._history)
        if len(code) + len(freed) < _BATCH_WORDS:
            return
        self.catch_up()
        if len(self._catalogue.layouts) + len(self._catalogue.usages) > self._catalogue_limit:
            self._compact(0, renew_catalogue=True)
        if self._verdicts.is_cluttered():
            self._verdicts.forget_freed(self._pending_records()[:, past.STORAGE].tolist())

    def catch_up(self) -> None:
        if not self._code:
            return
        code = np.frombuffer(struct.pack(f"{len(self._code)}q", *self._code), np.int64)
        self._code.clear()
        launches, self._launches = self._launches, {}
        operands = len(code) // 3
        if self._history.counts[past.RECORDS_USED] + operands >= len(self._history.records):
            self._compact(operands, renew_catalogue=False)
        if len(self._hits) < operands * races.MAX_HITS_EACH:
            self._hits = np.empty((operands * races.MAX_HITS_EACH, races.HIT_COLUMNS), np.int64)
        if count := self._run(code):
            self._verdicts.add_hits(self._hits[:count].tolist(), self.order.streams, launches)

    def _run(self, code: NDArray[np.int64]) -> int:
        self._words_run += len(code) * (1 + len(self.order.streams) // _STREAMS_LIKE_A_WORD)
        is_compiled = self.compiled
        if is_compiled is None:
            is_compiled = races.CHECK.is_loaded or self._words_run > _WORDS_BEFORE_LOADING
        usages, layouts = (
            np.frombuffer(t, np.int64) for t in (self._catalogue.usages, self._catalogue.layouts)
        )
        history, order = self._history._replace(layouts=layouts), self.order
        check = races.CHECK.compiled if is_compiled else races.CHECK.uncompiled
        clocks = order.table, order.clocks, order.host, order.marks
        return check(code, usages, history, *clocks, self._hits)

    def _pending_records(self) -> NDArray[np.int64]:
        """Those that the host has not seen complete. Nothing can race with the rest."""
        history = self._history
        records = history.records[1 : history.counts[past.RECORDS_USED] + 1]
        streams = history.lanes[records[:, past.LANE], past.LANE_STREAM]
        pending: NDArray[np.int64] = records[records[:, past.EPOCH] > self.order.host[streams]]
        return pending

    def _compact(self, spare_rows: int, *, renew_catalogue: bool) -> None:
        """Build the history again from the records that still matter, with room to grow."""
        records = self._pending_records()
        records = records[np.argsort(records[:, past.EPOCH], kind="stable")]
        lanes = self._history.lanes[records[:, past.LANE]]
        if renew_catalogue:
            old, self._catalogue = self._catalogue, Catalogue()
            places, inverse = np.unique(records[:, past.LAYOUT], return_inverse=True)
            records[:, past.LAYOUT] = np.array(
                self._catalogue.add_layouts(old, places.tolist()), np.int64
            )[inverse]
            self._catalogue_limit = max(_LEAST_CATALOGUE, 4 * len(self._catalogue.layouts))
        code = np.column_stack(
            [
                np.full(len(records), races.RESTORE),
                lanes[:, [past.LANE_SEGMENT, past.LANE_STREAM, past.LANE_MODE]],
                records[:, past.LOW :],
            ]
        ).ravel()
        code.flags.writeable = False  # The same type as other code, so that numba compiles once.
        rows = 1 << max(_LEAST_ROWS - 1, 2 * (len(records) + spare_rows)).bit_length()
        self._history = _empty_history(rows)
        self._run(code)


def _empty_history(rows: int) -> past.History:
    columns = (past.LANE_COLUMNS, past.GROUP_COLUMNS, past.RECORD_COLUMNS)
    lanes, groups, records = (np.zeros((rows, count), np.int64) for count in columns)
    first_lane, first_in_cell = np.zeros(rows, np.int64), np.zeros(2 * rows, np.int64)
    counts = np.zeros(3, np.int64)
    return past.History(None, lanes, groups, records, first_lane, first_in_cell, counts)
