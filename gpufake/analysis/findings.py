"""Findings, as data, and the pass that counts notes, host waits and failed allocations by line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpufake.machine.log import EXHAUSTED, NOTE, SYNCHRONIZE, Entry
from gpufake.sites import Site


@dataclass(frozen=True)
class Finding:
    kind: str
    #: "error", "warning" or "note".
    severity: str
    message: str
    locations: tuple[Site, ...]
    count: int = 1
    #: What happens at each location, if they differ.
    remarks: tuple[str, ...] = ()
    advice: str = ""
    #: For a race: who makes the earlier access, and who the later one.
    streams: tuple[str, ...] = ()


class NoteAnalysis:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Site, str, str, str]] = Counter()
        #: The index of the device on which an allocation last failed.
        self.last_exhausted: int | None = None

    def consume(self, entries: Iterator[Entry]) -> None:
        for entry in entries:
            if entry[0] < EXHAUSTED:
                continue
            if entry[0] == NOTE:
                self._counts[entry[1:]] += 1
            elif entry[0] == SYNCHRONIZE and entry[4] is not None:
                message = f"the host waits for the GPU in {entry[4]}"
                self._counts[entry[1], "host-sync", "note", message] += 1
            elif entry[0] == EXHAUSTED:
                self.last_exhausted = entry[2]
                message = f"an allocation failed on cuda:{entry[2]}"
                self._counts[entry[1], "out-of-memory", "warning", message] += 1

    def findings(self) -> list[Finding]:
        """In the order first seen."""
        return [
            Finding(kind, severity, message, (site,), count)
            for (site, kind, severity, message), count in self._counts.items()
        ]
