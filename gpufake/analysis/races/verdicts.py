"""Counts the race pass's hits by pair of lines, and words them as findings."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse, repeat
from typing import NamedTuple

from gpufake.analysis.findings import Finding
from gpufake.analysis.races.layouts import PERHAPS, RESTORES, SCATTERED
from gpufake.machine.events import Allocate, Event, Launch, Synchronize
from gpufake.machine.log import Tables
from gpufake.machine.streams import StreamInfo, StreamKind
from gpufake.sites import Site, installed_package
from gpufake_kernels.races import HIT_POSITION, HIT_SIDE, HIT_SITE, WRITES

_HANDED = "is handed its memory after it is freed"
_BLAME = "The library {} made the stream and uses it here, so the fault is likely to be its own."

Watcher = Callable[[Finding, Launch, int, int], None]


class _Access(NamedTuple):
    """One side of a hit, in the order of its columns."""

    site: int
    stream: int
    mode: int
    storage: int
    low: int
    high: int

    @property
    def verb(self) -> str:
        return "may write" if self.mode & PERHAPS else "writes" if self.mode & WRITES else "reads"

    def surely_meets(self, other: _Access) -> bool:
        """A gather or a scatter is sure to meet only an access that takes in its whole view."""
        is_taken_in = (
            not other.mode & SCATTERED and other.low <= self.low and self.high <= other.high
        )
        return not self.mode & SCATTERED or is_taken_in


def explicit_site(event: Event) -> int:
    """The site of a wait that the program asked for by name; else 0."""
    return event.site if type(event) is Synchronize and "ynchronize" in (event.reason or "") else 0


class Verdicts:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        #: By id, for the storages that are live or may yet be in a hit.
        self.allocations: dict[int, Allocate] = {}
        self.freed: list[int] = []
        #: By site: how often a wait there had nothing to wait for.
        self.needless: Counter[int] = Counter()
        #: Told of each finding's first hit: the later launch, and the earlier stream and storage.
        self.watcher: Watcher | None = None
        self._clutter_limit = 0
        self._first: dict[tuple[object, ...], Finding] = {}
        self._counts: Counter[tuple[object, ...]] = Counter()

    def is_cluttered(self) -> bool:
        return len(self.freed) > self._clutter_limit

    def forget_freed(self, still_needed: Sequence[int]) -> None:
        needed = set(still_needed)
        # Consumed in C, since there is one of these for nearly every operation.
        unneeded = filterfalse(needed.__contains__, self.freed)
        deque(map(self.allocations.pop, unneeded, repeat(None)), maxlen=0)
        self.freed[:] = needed.intersection(self.freed)
        # Waiting this long pays for the next search of the accesses that are under way.
        self._clutter_limit = 2 * len(still_needed)

    def add_hits(
        self,
        rows: Sequence[Sequence[int]],
        streams: Sequence[StreamInfo],
        launches: Mapping[int, Launch],
    ) -> None:
        """`launches` gives those at the hits' positions, if there is a watcher."""
        pairs = []
        for row in rows:
            if row[HIT_POSITION] < 0:
                self.needless[row[HIT_SITE]] += 1
            else:
                pairs.append(
                    (
                        row[HIT_POSITION],
                        _Access(*row[:HIT_SIDE]),
                        _Access(*row[HIT_SIDE:HIT_POSITION]),
                    )
                )
        plain = {
            (at, second.storage, first.stream)
            for at, first, second in pairs
            if first.storage == second.storage
        }
        counted, sites = set(), self.tables.sites
        for at, first, second in pairs:
            is_reuse = first.storage != second.storage
            # The wait that mends a plain race also orders whatever that stream did there before.
            if is_reuse and (at, second.storage, first.stream) in plain:
                continue
            library = _library_at_fault(first, second, streams, sites)
            doubt = _BLAME.format(library) if library else _doubt(first, second)
            key = (is_reuse, doubt, frozenset([sites[first.site], sites[second.site]]))
            if key not in self._first:
                self._first[key] = self._word(first, second, doubt, library, streams)
                if self.watcher is not None and at in launches:
                    self.watcher(
                        self._first[key], launches[at], streams[first.stream].id, first.storage
                    )
            if (key, at) not in counted:
                counted.add((key, at))
                self._counts[key] += 1

    def restart(self) -> None:
        self._first.clear()
        self._counts.clear()
        self.needless.clear()

    def findings(self) -> list[Finding]:
        return [replace(finding, count=self._counts[key]) for key, finding in self._first.items()]

    def _word(
        self,
        first: _Access,
        second: _Access,
        doubt: str,
        library: str,
        streams: Sequence[StreamInfo],
    ) -> Finding:
        earlier, later = self.tables.sites[first.site], self.tables.sites[second.site]
        one, other = streams[first.stream].name, streams[second.stream].name
        subject, origin = self._describe(first.storage)
        advice = (
            f"Nothing orders these. Before {line_beside(later, earlier)}, make {other} wait for an "
            f"event recorded on {one} after {line_beside(earlier, later)}."
        )
        remarks = [f"{first.verb} it on {one}", f"{second.verb} it on {other}"]
        origins = [(origin, "allocates it")]
        kind, message = "race", f"race on {subject}"
        if second.storage < first.storage:  # Only a graph goes on using a storage after its heir.
            former, former_origin = self._describe(second.storage)
            kind = "reuse-race"
            message = f"a graph uses the memory of {former}, which has been handed out again"
            remarks[0] = f"{first.verb} the same memory on {one}, as {subject}"
            origins = [(former_origin, "allocates it"), (origin, _HANDED)]
            advice += " Or keep the array alive for as long as the graph."
        elif first.storage != second.storage:
            newcomer, new_origin = self._describe(second.storage)
            kind, message = (
                "reuse-race",
                f"the memory of {subject} is reused while {one} may still use it",
            )
            remarks[1] = f"{second.verb} the same memory on {other}, as {newcomer}"
            origins.append((new_origin, _HANDED))
            advice += f" Or keep the array alive until {one} is done (in PyTorch: record_stream)."
        known = [(site, remark) for site, remark in origins if site is not None]
        return Finding(
            kind,
            "warning" if doubt else "error",
            f"{message}, on a stream that {library} made" if library else message,
            (earlier, later, *(site for site, _ in known)),
            remarks=(*remarks, *(remark for _, remark in known)),
            advice=f"{doubt} {advice}".lstrip(),
            streams=(one, other),
        )

    def _describe(self, storage: int) -> tuple[str, Site | None]:
        allocation = self.allocations.get(storage)
        if allocation is None:
            return "an array", None
        site, dtype = self.tables.sites[allocation.site], allocation.dtype
        what = f"a block of {allocation.nbytes:,} bytes"
        if dtype is not None:
            article = "an" if dtype.startswith("int") else "a"
            what = f"{article} {dtype} array of shape {allocation.shape}"
        return f"{what} allocated at {site}", site


def _library_at_fault(
    first: _Access, second: _Access, streams: Sequence[StreamInfo], sites: Mapping[int, Site]
) -> str:
    """Empty unless each access is on a default stream, or is a library's on a stream of its own."""
    library = ""
    for side in (first, second):
        if (stream := streams[side.stream]).kind is not StreamKind.LEGACY:
            library = installed_package(sites[side.site].file) or ""
            if library not in stream.libraries:
                return ""
    return library


def _doubt(first: _Access, second: _Access) -> str:
    """Why the race may not be real, or may do no harm; empty if it is and does."""
    changes = any(side.mode & WRITES and not side.mode & RESTORES for side in (first, second))
    if not changes and first.storage == second.storage:
        return (
            "The write is the broadcast in PyTorch's DistributedDataParallel. On this rank it puts "
            "back the same values; on the others it matters only if theirs differ."
        )
    if not any(side.mode & WRITES and not side.mode & PERHAPS for side in (first, second)):
        return "This is a race only if a kernel writes through that pointer."
    if not (first.surely_meets(second) and second.surely_meets(first)):
        return "This is a race only if the indices select elements that both use."
    return ""


def line_beside(site: Site, beside: Site) -> str:
    return f"line {site.line}" if site.file == beside.file else str(site)
