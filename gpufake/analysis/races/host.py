"""Counts the races on pinned host memory by pair of lines, and words them as findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpufake.analysis.findings import Finding
from gpufake.analysis.races.verdicts import line_beside
from gpufake.machine.events import Event, HostGap, HostRace, Party
from gpufake.machine.log import Tables
from gpufake.sites import Site


class HostRaceAnalysis:
    kinds = frozenset({HostRace, HostGap})

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._first: dict[object, Finding] = {}
        self._counts: Counter[object] = Counter()
        self._gaps: dict[str, Site] = {}

    def consume(self, events: Iterator[Event]) -> None:
        for event in events:
            if type(event) is HostGap:
                self._gaps.setdefault(event.what, self._tables.sites[event.site])
            elif type(event) is HostRace:
                copy, other = self._line(event.copy.site), self._line(event.other.site)
                # Where a change is found says little, so it does not tell one race from another.
                key = copy if event.is_inferred else frozenset([copy, other])
                self._counts[key] += 1
                if key not in self._first:
                    self._first[key] = self._word(event)

    def restart(self) -> None:
        self._first.clear()
        self._counts.clear()

    def findings(self) -> list[Finding]:
        return [replace(each, count=self._counts[key]) for key, each in self._first.items()] + [
            Finding("skipped", "note", f"the search for host races leaves out {what}", (site,))
            for what, site in self._gaps.items()
        ]

    def _line(self, site: int | None) -> Site | None:
        return None if site is None else self._tables.sites[site]

    def _stream(self, party: Party) -> str:
        return "the host" if party.stream is None else self._tables.streams[party.stream].name

    def _word(self, race: HostRace) -> Finding:
        allocated = self._line(race.allocated_at or None)
        message = f"race on {race.nbytes:,} bytes of pinned memory"
        found = "finds it changed: the host wrote it since the copy was enqueued"
        places = [
            (self._line(race.copy.site), self._remark(race.copy)),
            (self._line(race.other.site), found if race.is_inferred else self._remark(race.other)),
            (allocated, "allocates it"),
            (self._line(race.reissued_at), "is handed its memory after it is freed"),
        ]
        known = [(site, remark) for site, remark in places if site is not None]
        keep = (
            "" if race.reissued_at is None else " Or keep the array alive until the copy is done."
        )
        return Finding(
            "host-race",
            "error",
            f"{message} allocated at {allocated}" if allocated else message,
            tuple(site for site, _ in known),
            remarks=tuple(remark for _, remark in known),
            advice=self._advice(race) + keep,
            streams=(self._stream(race.copy), self._stream(race.other)),
        )

    def _remark(self, party: Party) -> str:
        if party.stream is None:
            return f"{'writes' if party.writes else 'reads'} it on the host"
        return f"starts a copy {'into' if party.writes else 'from'} it on {self._stream(party)}"

    def _advice(self, race: HostRace) -> str:
        stream, earlier = self._stream(race.copy), self._tables.sites[race.copy.site or 0]
        later = self._line(race.other.site) or earlier
        after, before = line_beside(earlier, later), line_beside(later, earlier)
        wait = f"synchronize {stream}, or an event recorded on it after {after}."
        if race.is_inferred:
            when = (
                "and never waited" if race.other.site is None else "while the copy could be running"
            )
            return f"The host wrote it {when}, at a line that is not known. Before writing, {wait}"
        if race.other.stream is None:
            return f"The copy may still be running. Before {before}, {wait}"
        return (
            f"Nothing orders these. Before {before}, make {self._stream(race.other)} wait for an "
            f"event recorded on {stream} after {after}."
        )
