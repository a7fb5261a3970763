"""Puts the race pass off while one stream alone has work under way, which cannot race."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Final

from gpufake.analysis.races.verdicts import Verdicts, explicit_site
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Allocate, Event, Free, Launch
from gpufake.machine.order import ORDERING, Order
from gpufake.rules.plan import Plan
from gpufake_kernels.ordering import ACT

#: How many different launches are kept, for a second stream that may never come.
MAX_LAUNCHES: Final = 1 << 17


class Solo:
    """Keeps the latest of each launch on the same addresses, until the host has waited for it."""

    def __init__(self, verdicts: Verdicts, order: Order) -> None:
        self._verdicts, self._order = verdicts, order
        self._stream: int | None = None
        #: Of that stream, in the order.
        self.slot = 0
        #: Launches are numbered from 1. The order has heard of `_told` of them.
        self._count = self._told = self._last_dropped = 0
        self._launches: dict[tuple[int, ...], tuple[int, Launch]] = {}
        #: Those of the launches, which the log may have forgotten.
        self.plans: dict[int, Plan] = {}

    def consume(self, events: Iterator[Event]) -> Launch | None:
        """Returns the first launch on a second stream, and leaves the rest."""
        while (event := self._follow(events)) is not None:
            if type(event) is Launch:
                if event.stream != self._stream:
                    if self._done() < self._count:
                        return event
                    self._stream, self.slot = event.stream, self._order.slot(event.stream)
                self.plans[event.plan] = self._verdicts.tables.plans[event.plan]
                self._follow(iter([event]))
            elif type(event) in ORDERING:
                self._take(event)
        if len(self._launches) > MAX_LAUNCHES:
            kept = self.pending()[-MAX_LAUNCHES // 2 :]
            self._last_dropped = kept[0][0] - 1 if kept else self._last_dropped
            self._launches = {(each.plan, *each.places[2::3]): (n, each) for n, each in kept}
            self.plans = {each.plan: self.plans[each.plan] for _, each in kept}
        if self._verdicts.is_cluttered():
            places = (launch.places[::3] for _, launch in self._launches.values())
            self._verdicts.forget_freed(list(itertools.chain.from_iterable(places)))
        return None

    @shortcut()
    def _follow(self, events: Iterator[Event]) -> Event | None:
        """Returns the first that is not about memory, nor a known launch on the stream."""
        for event in events:
            if type(event) is Allocate:
                self._verdicts.allocations[event.storage] = event
            elif type(event) is Free:
                self._verdicts.freed.append(event.storage)
            elif (
                type(event) is Launch and event.stream == self._stream and event.plan in self.plans
            ):
                self._count += 1
                self._launches[event.plan, *event.places[2::3]] = self._count, event
            else:
                return event
        return None

    def _take(self, event: Event) -> None:
        self._tell_order()
        if (instruction := self._order.encode(event)) is None:
            return
        if self._order.run(*instruction):
            if self._done() == self._count:
                self._launches.clear()
                self.plans.clear()
                self._stream = None
        elif site := explicit_site(event):
            self._verdicts.needless[site] += 1

    def _tell_order(self) -> None:
        if self._told < self._count:
            self._told = self._count
            self._order.run(ACT, self.slot, self._count)

    def _done(self) -> int:
        return self._count if self._stream is None else int(self._order.host[self.slot])

    def has_dropped(self) -> bool:
        return self._last_dropped > self._done()

    def pending(self) -> list[tuple[int, Launch]]:
        """With their numbers, in order."""
        self._tell_order()
        done = self._done()
        return sorted(item for item in self._launches.values() if item[0] > done)
