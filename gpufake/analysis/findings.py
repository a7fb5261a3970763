"""Findings, as data, and the pass that counts notes, host waits and failed allocations by line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpufake.machine.events import (
    Event,
    Exhaust,
    Expose,
    Note,
    Placeholder,
    Record,
    Retire,
    Synchronize,
)
from gpufake.sites import Site

WAITS_OF_A_LOOP = 3
_IN_A_LOOP = (
    "Repeated waits leave the GPU idle until the host has enqueued more. "
    "If this line is in a loop and does not time it, keep results on the device until the loop "
    "ends, and upload from pinned memory."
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
    #: In a job, the ranks that have it.
    ranks: tuple[int, ...] = ()


class NoteAnalysis:
    kinds = frozenset({Note, Record, Retire, Synchronize, Exhaust, Placeholder, Expose})

    def __init__(self, sites: Mapping[int, Site]) -> None:
        self._sites = sites
        #: The line that last took a device address.
        self.exposure: Site | None = None
        self.restart()

    def restart(self) -> None:
        self._counts: Counter[tuple[Site, str, str, str]] = Counter()
        #: The latest read that was answered with a placeholder, the last of those that may have
        #: chosen the program's path, and the last for a size.
        self.placeholder_read: Site | None = None
        self.steered_at: Site | None = None
        self.sized_at: Site | None = None
        #: Where a wait may be needed with no work left: for a record or a callback, given by its
        #: mark, or after a query, which succeeds here but may fail on a GPU. By device and stream.
        self._unsettled: dict[tuple[int, int | None], int | None] = {}
        self._needed: set[Site] = set()

    def consume(self, events: Iterator[Event]) -> None:
        sites, kinds = self._sites, self.kinds
        for event in events:
            if type(event) not in kinds:
                continue
            if type(event) is Note:
                self._counts[sites[event.site], event.kind, event.severity, event.message] += 1
            elif type(event) is Record:
                self._unsettled[event.device, event.stream] = event.mark
            elif type(event) is Retire and (event.device, event.stream) in self._unsettled:
                del self._unsettled[event.device, event.stream]
                self._unsettled[event.device, None] = None
            elif type(event) is Synchronize:
                self._synchronize(event)
            elif type(event) is Exhaust:
                message = f"an allocation failed on cuda:{event.device}"
                self._counts[sites[event.site], "out-of-memory", "warning", message] += 1
            elif type(event) is Placeholder:
                self.placeholder_read = site = sites[event.site]
                self.steered_at = site if event.steers else self.steered_at
                self.sized_at = site if event.sizes else self.sized_at
            elif type(event) is Expose:
                self.exposure = sites[event.site]

    def _synchronize(self, event: Synchronize) -> None:
        unsettled, place = self._unsettled, (event.device, event.stream)
        if event.reason is None:
            unsettled[place] = None
            return
        site, message = self._sites[event.site], f"the host waits for the GPU in {event.reason}"
        self._counts[site, "host-sync", "note", message] += 1
        if unsettled:
            self._needed.add(site)
        if event.stream is None:
            self._unsettled = {key: mark for key, mark in unsettled.items() if key[0] != place[0]}
        elif event.mark in (None, unsettled.get(place)):
            unsettled.pop(place, None)

    def findings(self, needless: Mapping[Site, int]) -> list[Finding]:
        """In the order first seen. `needless` counts each line's waits that found no work."""
        findings = []
        waits: Counter[Site] = Counter()
        for (site, kind, severity, message), count in self._counts.items():
            advice = _IN_A_LOOP if kind == "host-sync" and count >= WAITS_OF_A_LOOP else ""
            findings.append(Finding(kind, severity, message, (site,), count, advice=advice))
            waits[site] += count * (kind == "host-sync")
        message = "the host had already waited for all of this work"
        return _with_assumptions_together(findings) + [
            Finding("needless-sync", "note", message, (site,), count)
            for site, count in needless.items()
            if count == waits[site] and site not in self._needed and _asks_to_wait(site)
        ]


def _with_assumptions_together(findings: list[Finding]) -> list[Finding]:
    """One finding lists each placeholder that may have steered the program, commonest first."""
    steering = [
        each for each in findings if (each.kind, each.severity) == ("placeholder", "warning")
    ]
    if len(steering) < 2:
        return findings
    listed = sorted(steering, key=lambda each: -each.count)
    together = Finding(
        "placeholder",
        "warning",
        "the program used values that were not computed",
        tuple(each.locations[0] for each in listed),
        sum(each.count for each in listed),
        remarks=tuple(each.message for each in listed),
        advice="The figures describe the path that it took with these placeholders.",
    )
    return [
        together if each is steering[0] else each for each in findings if each not in steering[1:]
    ]


def _asks_to_wait(site: Site) -> bool:
    """A wait inside a library's call, such as `torch.cuda.graph`, is not the program's to drop."""
    source = site.source()
    return not source or "sync" in source.lower()
