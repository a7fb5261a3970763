"""Findings, as data, and the pass that counts notes, host waits and failed allocations by line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpufake.machine.log import EXHAUSTED, NOTE, SYNCHRONIZE, Entry
from gpufake.sites import Site

_WAITS_OF_A_LOOP = 3
_IN_A_LOOP = (
    "Repeated waits leave the GPU idle until the host has enqueued more. "
    "In a loop, keep results on the device, and read them after it."
)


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
    #: The user has accepted it, so it is only a note.
    accepted: bool = False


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

    def findings(self, needless: Mapping[Site, int]) -> list[Finding]:
        """In the order first seen. `needless` counts each line's waits that found no work."""
        findings = []
        waits: Counter[Site] = Counter()
        for (site, kind, severity, message), count in self._counts.items():
            advice = _IN_A_LOOP if kind == "host-sync" and count >= _WAITS_OF_A_LOOP else ""
            findings.append(Finding(kind, severity, message, (site,), count, advice=advice))
            waits[site] += count * (kind == "host-sync")
        message = "the host had already waited for all of this work"
        return findings + [
            Finding("needless-sync", "note", message, (site,), count)
            for site, count in needless.items()
            if count == waits[site]
        ]
