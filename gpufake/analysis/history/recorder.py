"""Listens to the clock and to the race pass, and keeps a `History`.

A long run has millions of spans and changes of memory, so they are taken in batches, as arrays.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from random import Random
from typing import Final

import numpy as np

from gpufake.analysis.clock import course as clock
from gpufake.analysis.findings import Finding
from gpufake.analysis.history import rows
from gpufake.analysis.history.levels import Levels
from gpufake.analysis.history.model import (
    Access,
    Activity,
    Arrow,
    History,
    RaceKey,
    Span,
    Track,
    race_key,
)
from gpufake.analysis.history.spans import Spans, Table
from gpufake.analysis.memory import DeviceMemory
from gpufake.machine.events import Event, Launch
from gpufake.machine.log import Tables
from gpufake.machine.streams import StreamKind
from gpufake.rules.plan import Engine
from gpufake.sites import Site

MAX_TRACKS: Final = 40
MAX_ARROWS: Final = 4_000
#: For all devices together.
MAX_LEVELS: Final = 6_000
_MIN_LEVELS: Final = 100
#: More chunks than the race pass ever lags behind the clock.
_RECENT_CHUNKS: Final = 48
_BATCH_CHUNKS: Final = 32
_MAX_FIRST_LAUNCHES: Final = 50_000
#: By a caption's category. The rest are copies.
_ACTIVITIES: Final = {
    clock.ENQUEUE: Activity.CALL,
    **dict.fromkeys((clock.HOST_SYNC, clock.EVENT), Activity.WAIT),
    **dict.fromkeys(
        (Engine.KERNEL.value, Engine.MATMUL.value, Engine.MEMSET.value), Activity.KERNEL
    ),
}


class Recorder:
    """Its times count from `origin`.

    The host allocates long before a busy GPU does the work. So a change of memory is put at the
    time when its device has done all that was enqueued before it, where it lines up with kernels.
    """

    def __init__(
        self, tables: Tables, origin: float, memory: Sequence[DeviceMemory], count: int
    ) -> None:
        """`memory` says what is allocated already, on devices of which `count` are on."""
        self._tables, self._origin = tables, origin
        self._levels = [Levels(max(MAX_LEVELS // count, _MIN_LEVELS), each) for each in memory]
        self._spans = Spans()
        self._captions: list[clock.Caption] = []
        self._titles: list[tuple[str, int | None]] = [("host", None)]
        #: By stream: its track and its name.
        self._tracks: dict[int, tuple[int, str]] = {clock.HOST: (0, "")}
        self._shared_tracks: dict[int, int] = {}
        self._arrows: list[Arrow] = []
        self._arrow_count = 0
        self._sampler = Random(0)
        self._batch: list[tuple[bytes, bytes]] = []
        self._recent: deque[tuple[list[Event], bytes]] = deque(maxlen=_RECENT_CHUNKS)
        self._first_launches: dict[tuple[Site, str], Access] = {}
        self._races: dict[RaceKey, tuple[Access | None, Access | None]] = {}

    def follow(self, course: clock.Course) -> None:
        self._captions = course.captions
        for stream in dict.fromkeys(course.span_fields[1 :: clock.SPAN_FIELDS]):
            self._track(stream)
        for arrow in course.arrows:
            self._sample(arrow)
        spans = rows.span_rows(course.span_fields)
        self._recent.append((course.span_fields[:: clock.SPAN_FIELDS], spans))
        self._batch.append((spans, rows.change_rows(course.change_fields)))
        if len(self._batch) >= _BATCH_CHUNKS:
            self._catch_up()

    def raced(self, finding: Finding, later: Launch, stream: int, storage: int) -> None:
        """The first race of a finding. The earlier access is to `storage`, on `stream`."""
        spans = (span for each in reversed(self._recent) for span in reversed(rows.spans(*each)))
        back = dropwhile(lambda span: span.event is not later, spans)
        second, first = next(back, None), None
        for span in back:
            is_there = (
                span.stream == stream and self._tables.sites[span.site] == finding.locations[0]
            )
            if is_there and type(span.event) is Launch and storage in span.event.places[::3]:
                first = span
                break
        accesses = first and self._access(first, True), second and self._access(second, True)
        self._races.setdefault(race_key(finding), accesses)

    def history(self, findings: Iterable[Finding]) -> History:
        self._catch_up()
        races = {}
        for key in (race_key(finding) for finding in findings if finding.streams):
            sides = zip(self._races.get(key, (None, None)), *key, strict=False)
            found = (exact or self._first_launches.get((site, name)) for exact, site, name in sides)
            races[key] = tuple(filter(None, found))
        lanes = defaultdict(list)
        for lane, start, end, caption, site, members, *seconds in self._spans.table().T.tolist():
            name, line = self._captions[int(caption)].name, self._tables.sites[int(site)]
            name = "wait for an event" if name == "wait" and lane >= len(Activity) else name
            lanes[int(lane)].append(Span(start, end, name, line, int(members), *seconds))
        return History(
            tracks=tuple(
                Track(*title, {each: tuple(lanes[n * len(Activity) + each]) for each in Activity})
                for n, title in enumerate(self._titles)
            ),
            arrows=tuple(self._arrows),
            arrow_count=self._arrow_count,
            races=races,
            memory=tuple(levels.curve(self._tables.sites) for levels in self._levels),
        )

    def _catch_up(self) -> None:
        spans, changes = (np.frombuffer(b"".join(each[n] for each in self._batch)) for n in (0, 1))
        self._batch.clear()
        if spans.size:
            self._add_spans(spans.reshape(-1, rows.SPAN_COLUMNS).T)
        self._add_changes(changes.reshape(-1, rows.CHANGE_COLUMNS).T)

    def _add_spans(self, table: Table) -> None:
        streams, captions, sites = numbers = table[:3].astype(int)
        starts, ends = table[3:] - self._origin
        activity_of = [_ACTIVITIES.get(each.category, Activity.COPY) for each in self._captions]
        activities = np.array(activity_of)[captions]
        known, stream_at = np.unique(streams, return_inverse=True)
        tracks = np.array([self._tracks[each][0] for each in known.tolist()])[stream_at]
        is_kept = (activities != Activity.WAIT) | (ends > starts)
        columns = tracks * len(Activity) + activities, starts, ends, captions, sites
        self._spans.add(*(each[is_kept] for each in columns))
        launches = np.flatnonzero((activities != Activity.WAIT) & (streams != clock.HOST))
        firsts = np.unique((sites * len(known) + stream_at)[launches], return_index=True)[1]
        room = _MAX_FIRST_LAUNCHES - len(self._first_launches)
        for at in np.sort(launches[firsts])[:room].tolist():
            span = clock.Span(Event(), *numbers[:, at].tolist(), *table[3:, at].tolist())
            key = self._tables.sites[span.site], self._tracks[span.stream][1]
            if key not in self._first_launches:
                self._first_launches[key] = self._access(span, is_exact=False)

    def _add_changes(self, table: Table) -> None:
        times, numbers = np.maximum(table[-1] - self._origin, 0), table[:-1].astype(np.int64)
        kinds, devices, nbytes, reserved = numbers[:4]
        for device, levels in enumerate(self._levels):
            is_own = devices == device
            changes, labels = is_own & (kinds == rows.CHANGE), is_own & (kinds == rows.LABEL)
            for at in np.flatnonzero(is_own & (kinds == rows.FAILURE))[-1:]:
                held = levels.reserved + int(reserved[:at][is_own[:at]].sum())
                levels.failure = float(times[at]), int(nbytes[at]), held
            levels.add(times[changes], numbers[2:, changes], numbers[:, labels][[4, 6, 2]])

    def _track(self, stream: int) -> int:
        if stream not in self._tracks:
            info, track = self._tables.streams[stream], len(self._titles)
            name = "default stream" if info.kind is StreamKind.LEGACY else info.name
            if track >= MAX_TRACKS:
                name, track = "other streams", self._shared_tracks.setdefault(info.device, track)
            if track == len(self._titles):
                self._titles.append((name, info.device))
            self._tracks[stream] = track, info.name
        return self._tracks[stream][0]

    def _sample(self, arrow: Arrow) -> None:
        self._arrow_count += 1
        place = len(self._arrows)
        if place == MAX_ARROWS:
            # At random, since a fixed stride would keep the same wait of a loop every time.
            place = self._sampler.randrange(MAX_ARROWS // 4, self._arrow_count)
        if place < MAX_ARROWS:
            source, target = self._track(arrow.source), self._track(arrow.target)
            start, end = arrow.start - self._origin, arrow.end - self._origin
            self._arrows[place : place + 1] = [Arrow(source, start, target, end)]

    def _access(self, span: clock.Span, is_exact: bool) -> Access:
        start, end = span.start - self._origin, span.end - self._origin
        return Access(
            self._track(span.stream), start, end, self._captions[span.caption].name, is_exact
        )
