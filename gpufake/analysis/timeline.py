"""What the clock predicts for each operation, kept for a Chrome trace that Perfetto opens."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

from gpufake.analysis.clock.course import HOST, Course
from gpufake.analysis.findings import Finding
from gpufake.machine.events import Allocate, Free, Reserve
from gpufake.machine.log import Tables
from gpufake.machine.streams import StreamKind
from gpufake.sites import Site

FORMAT: Final = "gpufake-timeline"
VERSION: Final = 1
#: The file is then about 150 MB, which is near what a browser can load.
MAX_EVENTS: Final = 1_000_000

#: A process and a thread, in the trace's terms. Device n is process n + 1.
_Track = tuple[int, int]
_HOST: Final = (0, 1)
_PIDS_EACH: Final = 100


class Timeline:
    def __init__(
        self,
        tables: Tables,
        devices: Callable[[], Sequence[str]],
        memory: Sequence[tuple[int, int]],
    ) -> None:
        """`memory` is the allocated and reserved bytes of each device so far."""
        self._tables, self._devices = tables, devices
        self._memory = [list(pair) for pair in memory]
        self._names = {_HOST: "host"}
        #: Not by number, which a graph's branch shares with the stream it was captured on.
        self._tracks = {HOST: _HOST}
        self._slices: list[tuple[_Track, float, float, str, str, Site]] = []
        self._arrows: list[tuple[_Track, float, _Track, float]] = []
        self._levels: list[tuple[int, float, int, int]] = []
        self._room = MAX_EVENTS

    def follow(self, course: Course) -> None:
        for span in course.spans():
            if self._takes_room(1):
                name, kind = course.captions[span.caption]
                track, site = self._track(span.stream), self._tables.sites[span.site]
                self._slices.append((track, span.start, span.end, name, kind, site))
        for source, start, target, end in course.arrows:
            if self._takes_room(2):
                self._arrows.append((self._track(source), start, self._track(target), end))
        for event, time, _ in course.changes():
            if isinstance(event, Allocate | Free | Reserve) and self._takes_room(1):
                held = self._memory[event.device]
                held[type(event) is Reserve] += (
                    -event.nbytes if type(event) is Free else event.nbytes
                )
                self._levels.append((event.device, time, held[0], held[1]))

    def _track(self, stream: int) -> _Track:
        if (track := self._tracks.get(stream)) is None:
            info = self._tables.streams[stream]
            track = self._tracks[stream] = info.device + 1, len(self._names) + 1
            self._names[track] = "default stream" if info.kind is StreamKind.LEGACY else info.name
        return track

    def _takes_room(self, events: int) -> bool:
        self._room -= events
        return self._room >= 0

    def findings(self) -> list[Finding]:
        message = f"the timeline stops after its first {MAX_EVENTS:,} events"
        return (
            [Finding("skipped", "note", message, (self._slices[-1][5],))]
            if self._room < 0 and self._slices
            else []
        )

    def events(self, title: str = "", number: int = 0) -> list[dict[str, Any]]:
        """Each process of a job has a title, and a number that keeps its ids apart."""
        events = [*self._titles(title), *self._spans(), *self._flows(), *self._counters()]
        for event in events if number else ():
            event["pid"] += number * _PIDS_EACH
            if "id" in event:
                event["id"] += number * MAX_EVENTS
        return events

    def to_dict(self) -> dict[str, Any]:
        about = {"format": FORMAT, "version": VERSION, "complete": self._room >= 0}
        return {
            "traceEvents": self.events(),
            "displayTimeUnit": "ms",
            "otherData": {**about, "time_model": "cost model"},
        }

    def _titles(self, title: str) -> Iterator[dict[str, Any]]:
        for pid, name in enumerate(["host", *self._devices()]):
            yield {
                "ph": "M",
                "name": "process_name",
                "pid": pid,
                "args": {"name": f"{title}{': ' * bool(title)}{name} (predicted)"},
            }
        for (pid, tid), name in self._names.items():
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}

    def _spans(self) -> Iterator[dict[str, Any]]:
        for track, start, end, name, kind, site in self._slices:
            # From the rounded ends, since a viewer drops slices that overlap by any amount.
            length = round(_microseconds(end) - _microseconds(start), 3)
            yield {
                "ph": "X",
                "name": name,
                "cat": kind,
                **_at(track, start),
                "dur": length,
                "args": site.to_dict(),
            }

    def _flows(self) -> Iterator[dict[str, Any]]:
        for number, (source, start, target, end) in enumerate(self._arrows, 1):
            arrow = {"name": "wait", "cat": "event", "id": number}
            yield {"ph": "s", **arrow, **_at(source, start)}
            yield {"ph": "f", "bp": "e", **arrow, **_at(target, end)}

    def _counters(self) -> Iterator[dict[str, Any]]:
        for device, time, allocated, reserved in self._levels:
            level = {"allocated": allocated, "reserved": reserved}
            yield {
                "ph": "C",
                "name": "memory",
                "pid": device + 1,
                "ts": _microseconds(time),
                "args": level,
            }


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _at(track: _Track, seconds: float) -> dict[str, Any]:
    return {"pid": track[0], "tid": track[1], "ts": _microseconds(seconds)}
