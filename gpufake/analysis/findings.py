"""Findings, as data, and the pass that counts notes, host waits and failed allocations by line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpufake.machine.log import EXHAUSTED, NOTE, RECORD, RETIRE, SYNCHRONIZE, Entry
from gpufake.machine.streams import Mark, Stream
from gpufake.meta.device import Device
from gpufake.sites import Site

_WAITS_OF_A_LOOP = 3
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


class NoteAnalysis:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Site, str, str, str]] = Counter()
        #: The index of the device on which an allocation last failed.
        self.last_exhausted: int | None = None
        #: Where a wait may be needed with no work left: for a record or a callback, given by its
        #: mark, or after a query, which succeeds here but may fail on a GPU.
        self._unsettled: dict[Stream | Device, Mark | None] = {}
        self._needed: set[Site] = set()

    def consume(self, entries: Iterator[Entry]) -> None:
        for entry in entries:
            if entry[0] < EXHAUSTED or entry[0] > NOTE:
                continue
            if entry[0] == NOTE:
                self._counts[entry[1:]] += 1
            elif entry[0] == RECORD:
                self._unsettled[entry[2]] = entry[4]
            elif entry[0] == RETIRE and entry[1] in self._unsettled:
                del self._unsettled[entry[1]]
                self._unsettled[entry[1].device] = None
            elif entry[0] == SYNCHRONIZE and entry[4] is None:
                self._unsettled[entry[2].stream if isinstance(entry[2], Mark) else entry[2]] = None
            elif entry[0] == SYNCHRONIZE:
                if self._unsettled:
                    self._needed.add(entry[1])
                    self._settle(entry[2])
                message = f"the host waits for the GPU in {entry[4]}"
                self._counts[entry[1], "host-sync", "note", message] += 1
            elif entry[0] == EXHAUSTED:
                self.last_exhausted = entry[2]
                message = f"an allocation failed on cuda:{entry[2]}"
                self._counts[entry[1], "out-of-memory", "warning", message] += 1

    def restart(self) -> None:
        self._counts.clear()
        self._needed.clear()
        self._unsettled.clear()

    def _settle(self, target: Stream | Mark | Device) -> None:
        if isinstance(target, Mark):
            if self._unsettled.get(target.stream) is target:
                del self._unsettled[target.stream]
            return
        self._unsettled.pop(target, None)
        if isinstance(target, Device):
            self._unsettled = {
                place: mark
                for place, mark in self._unsettled.items()
                if not (isinstance(place, Stream) and place.device is target)
            }

    def findings(self, needless: Mapping[Site, int]) -> list[Finding]:
        """In the order first seen. `needless` counts each line's waits that found no work."""
        findings = []
        waits: Counter[Site] = Counter()
        for (site, kind, severity, message), count in self._counts.items():
            advice = _IN_A_LOOP if kind == "host-sync" and count >= _WAITS_OF_A_LOOP else ""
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
