"""Findings, as data, and the pass that counts notes and host synchronisations by line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpufake.machine.log import NOTE, SYNCHRONIZE, Entry
from gpufake.sites import Site


@dataclass(frozen=True)
class Finding:
    kind: str
    #: "error", "warning" or "note".
    severity: str
    message: str
    locations: tuple[Site, ...]
    count: int = 1


class NoteAnalysis:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Site, str, str, str]] = Counter()

    def consume(self, entries: Iterator[Entry]) -> None:
        for entry in entries:
            if entry[0] < SYNCHRONIZE:
                continue
            if entry[0] == NOTE:
                self._counts[entry[1:]] += 1
            elif entry[0] == SYNCHRONIZE:
                message = f"the host waits for the GPU in {entry[4]}"
                self._counts[entry[1], "host-sync", "note", message] += 1

    def findings(self) -> list[Finding]:
        """In the order first seen."""
        return [
            Finding(kind, severity, message, (site,), count)
            for (site, kind, severity, message), count in self._counts.items()
        ]
