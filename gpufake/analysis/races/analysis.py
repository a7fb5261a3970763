"""The log's consumer: it waits for a second stream, and only then starts the race pass."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from gpufake.analysis.findings import Finding
from gpufake.analysis.races.checker import Checker
from gpufake.analysis.races.solo import Solo
from gpufake.analysis.races.verdicts import Verdicts
from gpufake.machine.events import Event, Launch
from gpufake.machine.log import Tables
from gpufake.sites import Site
from gpufake.symbolic.sizes import estimate


class RaceAnalysis:
    def __init__(self, tables: Tables) -> None:
        #: Set once the log may hold symbols, which then count at their hints.
        self.has_symbols = False
        self.verdicts = Verdicts(tables)
        self.checker = Checker(self.verdicts)
        self._tables = tables
        self._solo: Solo | None = Solo(self.verdicts, self.checker.order)
        self._gaps: dict[str, int] = {}

    def consume(self, events: Iterator[Event]) -> None:
        if self.has_symbols:
            events = filter(None, map(self._at_hints, events))
        if (solo := self._solo) is not None:
            if (newcomer := solo.consume(events)) is None:
                return
            if solo.has_dropped():
                self._gaps["the oldest work before a second stream was first used"] = newcomer.site
            self._solo = None
            self.checker.take_over(solo.slot, solo.pending(), solo.plans)
            events = itertools.chain([newcomer], events)
        self.checker.consume(events)

    def _at_hints(self, event: Event) -> Event | None:
        if type(event) is not Launch:
            return event
        plan, places = self._tables.plans[event.plan], tuple(map(estimate, event.places))
        symbolic = [meta for meta in plan.given + plan.outputs if meta.symbolic]
        if None in places or any(
            None in map(estimate, meta.shape + meta.strides) for meta in symbolic
        ):
            self._gaps.setdefault("arrays whose sizes have no hint", event.site)
        return None if None in places else replace(event, places=places)

    def needless_waits(self) -> Counter[Site]:
        """How often each line's explicit wait had nothing to wait for."""
        self.checker.catch_up()
        by_line: Counter[Site] = Counter()
        for site, count in self.verdicts.needless.items():
            by_line[self._tables.sites[site]] += count
        return by_line

    def restart(self) -> None:
        """Forget what has been found."""
        self.checker.catch_up()
        self.verdicts.restart()
        self._gaps.clear()

    def findings(self) -> list[Finding]:
        if self._solo is not None:
            return []
        self.checker.catch_up()
        sites = self._tables.sites
        gaps = [
            Finding("skipped", "note", f"the search for races leaves out {what}", (sites[site],))
            for what, site in self._gaps.items()
        ]
        if self.checker.order.is_crowded:
            message = "too many streams were under way at once, so some races may have been missed"
            gaps.append(Finding("skipped", "note", message, ()))
        return self.verdicts.findings() + gaps
