"""Holds a test's own allocations to its `max_memory`."""

from __future__ import annotations

from collections.abc import Iterator

from gpufake.analysis.findings import Finding
from gpufake.analysis.memory import MemoryAnalysis
from gpufake.machine.events import Allocate, Event, Free
from gpufake.report.budgets import over_budget
from gpufake.report.formatting import format_bytes
from gpufake.sites import SITES


class Budget:
    """Older arrays neither count nor make room as they die, so the tests' order does not matter."""

    def __init__(self, limit: int, device_count: int) -> None:
        #: Set while a fixture that other tests share is being made.
        self.is_paused = False
        self._limit = limit
        self._memory = MemoryAnalysis(device_count, SITES)
        self._live: set[int] = set()

    def consume(self, events: Iterator[Event]) -> None:
        self._memory.consume(filter(self._is_own, events))

    def _is_own(self, event: Event) -> bool:
        if type(event) is Allocate and not self.is_paused:
            self._live.add(event.storage)
            return True
        if type(event) is Free and event.storage in self._live:
            self._live.remove(event.storage)
            return True
        return False

    def findings(self) -> Iterator[Finding]:
        for index, device in enumerate(self._memory.devices):
            if (peak := device.peak_allocated) > self._limit:
                memory = f"the test's memory on cuda:{index}"
                budget = f"its max_memory of {format_bytes(self._limit)}"
                yield over_budget(memory, peak, budget, device.holders_at_peak())
