"""The pass over the log. It keeps the host's time, and hands launches to the devices."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter, length_hint
from typing import Any, Final

from gpufake.analysis.clock.breakdown import break_down
from gpufake.analysis.clock.course import (
    ENQUEUE,
    EVENT,
    HOST,
    HOST_SYNC,
    Captions,
    Course,
    Listener,
)
from gpufake.analysis.clock.device import DeviceClock
from gpufake.analysis.clock.host import QUEUE_DEPTH, HostTimes
from gpufake.analysis.clock.ledger import HOST_ONLY, WAIT_FOR_RANKS, Ledger
from gpufake.analysis.clock.moments import TIME, Moment, bare, later, summarise
from gpufake.analysis.history.model import Arrow
from gpufake.analysis.times import TimeBreakdown
from gpufake.machine import events
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Allocate, Call, Event, Launch
from gpufake.machine.log import Tables
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.scopes import MODULE_MASK, PHASE_MASK

#: Chains of moments are summarised after this many events, which keeps memory flat.
_EVENTS_BETWEEN_SUMMARIES: Final = 4096
_MAX_SUMMARIES: Final = 32
_CHANGES: Final = frozenset({Allocate, events.Free, events.Label, events.Reserve, events.Exhaust})
_QUEUE_IS_FULL: Final = "the launch queue is full"
_FOR_RANKS: Final = "wait for other ranks"


@dataclass(slots=True)
class _Mark:
    moment: Moment
    #: Whether the listeners have heard of it.
    is_shown: bool


class ClockAnalysis:
    """All threads share one host clock, and the program's own computing takes no time."""

    def __init__(self, profiles: Sequence[GpuProfile], tables: Tables) -> None:
        self._tables, self._captions = tables, Captions()
        self.profile, self.ledger = profiles[0], Ledger()
        self._devices = [DeviceClock(each, self._captions, self.ledger.work) for each in profiles]
        self._queue_is_full = self._captions[_QUEUE_IS_FULL, HOST_SYNC]
        self.listeners: list[Listener] = []
        #: What they have yet to hear, if there are any.
        self._course: Course | None = None
        self._host_times = HostTimes(profiles[0])
        self._start = self._waiting = 0.0
        #: The end of the host's latest call or wait.
        self._host = bare(0.0)
        #: Later than that by the allocations since, which count towards the next call's line.
        self._now = 0.0
        #: That of the latest launch.
        self._scope = 0
        self._marks: dict[int, _Mark] = {}
        self._marks_with_history: deque[_Mark] = deque(maxlen=4 * _EVENTS_BETWEEN_SUMMARIES)
        #: The threads that are in the middle of a graph's launch.
        self._replaying: set[int] = set()
        #: The stream of the latest launch, while nothing on its device ends later.
        self._leader: int | None = None
        self._events_seen = self._events_until_summary = 0

    @property
    def origin(self) -> float:
        """The time from which the report counts."""
        return self._start

    @property
    def allocation_seconds(self) -> float:
        return self._host_times.allocation

    def timed_plans(self) -> set[int]:
        return {plan for each in self._devices for plan in each.timings}

    def launches_of(self, site: int, name: str) -> int:
        operations = (each for device in self._devices for each in device.operations.values())
        return sum(o.tally[site][0] for o in operations if o.name == name and site in o.tally)

    def time_of(self, mark: int) -> float:
        """A forked child does not know its parent's marks, which came before its start."""
        return float(self._marks[mark].moment[TIME]) if mark in self._marks else self._start

    def readiness(self, stream: int | None) -> float:
        return self._now if stream is None else max(self._now, float(self._end_of(stream)[TIME]))

    def breakdown(self) -> TimeBreakdown:
        end = max(self._host, *(each.done for each in self._devices), key=itemgetter(TIME))
        return break_down(
            self._devices,
            self._tables.sites,
            self._start,
            end,
            self._host_times.basis,
            self._waiting,
        )

    def restart(self) -> None:
        """Count from now, when all work is done."""
        self._start, self._host = self._now, bare(self._now)
        self._waiting = 0.0
        self._leader = None
        self.listeners.clear()
        self.ledger.clear()
        for device in self._devices:
            device.restart(self._now)

    def refit(self, profile: GpuProfile) -> None:
        self.profile, self._host_times = profile, HostTimes(profile)
        for device in self._devices:
            device.refit(profile)

    def consume(self, events: Iterator[Event]) -> None:
        self._events_seen += length_hint(events)
        if self.listeners and self._course is None:
            self._course = Course(self._captions.numbered)
        for event in events:
            if type(event) is Launch and event.stream == self._leader:
                if other := self._follow(event, events):
                    self._take(other)
            else:
                self._take(event)
        if (course := self._course) is not None:
            self._course = None
            for listener in self.listeners:
                listener.follow(course)
        if self._events_seen >= max(_EVENTS_BETWEEN_SUMMARIES, self._events_until_summary):
            self._events_seen = 0
            self._shorten_histories()

    @shortcut(MODULE_MASK=MODULE_MASK, PHASE_MASK=PHASE_MASK)
    def _follow(self, first: Launch, events: Iterator[Event]) -> Event | None:
        """What `_take` would do while one stream has its device to itself, but much faster.

        Returns the first event that is about anything else.
        """
        leader, stream = first.stream, self._tables.streams[first.stream]
        device, plans = self._devices[stream.device], self._tables.plans
        timings, queue, allocation = device.timings, device.queue, self._host_times.allocation
        host, now, done = self._host, self._now, device.ready(stream)
        end, course, full = device.busy_until, self._course, self._queue_is_full
        event: Any
        try:
            for event in chain((first,), events):
                kind = type(event)
                if kind is Launch and event.stream == leader:
                    site = event.site
                    timing = timings.get(event.plan) or device.time(plans[event.plan])
                    seconds, on_host, tally, demand, captions, in_module = timing
                    counts = tally[site]
                    counts[0] += 1
                    counts[1] += seconds
                    if end > now and queue[0][1] > now and len(queue) == QUEUE_DEPTH:
                        host = queue[0]
                        if course:
                            course.span_fields += event, HOST, full, site, now, host[1]
                        now = host[1]
                    called, now = now, now + on_host + self._enter(event.scope, in_module)
                    host = host, now, ~site
                    if now >= end:
                        device.idle_seconds += now - end
                        done, end = host, now
                    start, end = end, end + seconds
                    done = done, end, site, demand
                    queue.append(done)
                    self.ledger.call(event, event.plan, stream.device, start, end, called, now)
                    if course:
                        course.span_fields += (
                            event, HOST, captions[1], site, called, now,
                            event, leader, captions[0], site, start, end,
                        )  # fmt: skip
                elif kind not in _CHANGES or (course and event.device != stream.device):
                    return event  # type: ignore[no-any-return]
                else:
                    if course:
                        course.change_fields += event, host[1], end
                    if kind is Allocate:
                        now += allocation
                    self.ledger.change(event)
            return None
        finally:
            self._host, self._now, device.busy_until = host, now, end
            device.extend(stream, done)

    def _enter(self, scope: int, in_module: float) -> float:
        """The host's time for coming to a launch in this scope."""
        is_new, self._scope = scope != self._scope, scope
        if not scope & MODULE_MASK:
            return 0.0
        return in_module + is_new * self._host_times.new_scope[scope & PHASE_MASK]

    def _take(self, event: Event) -> None:
        if type(event) is Launch:
            self._launch(event)
        elif type(event) in _CHANGES:
            if self._course:
                busy_until = self._devices[event.device].busy_until  # type: ignore[attr-defined]
                self._course.change_fields += event, self._host[TIME], busy_until
            if type(event) is Allocate:
                self._now += self._host_times.allocation
            self.ledger.change(event)
        elif type(event) is events.Pass or type(event) is events.Optimize:
            self.ledger.mark(event)
        elif type(event) is events.Record or type(event) is events.Wait:
            self._order(event)
        elif type(event) is events.Forget:
            self._marks.pop(event.id, None)
        elif type(event) is events.Synchronize:
            self._synchronize(event)
        elif type(event) is events.AwaitRanks:
            self._await_ranks(event)
        elif type(event) is events.Guard:
            self._call(event, "compiled call", self._host_times.compiled_call(event.inputs))
        elif type(event) is events.Stage:
            self._stage(event)
        elif type(event) is events.Replay:
            self._replay(event)
        elif type(event) is events.Retire:
            self._leader = None
            self._devices[event.device].retire(event.stream)

    def _show(self, call: Call, stream: int, caption: tuple[str, str], *times: float) -> None:
        if self._course:
            self._course.span_fields += call, stream, self._captions[caption], call.site, *times

    def _call(self, call: Call, name: str, seconds: float) -> None:
        start = self._now
        self._now += seconds
        self._host = self._host, self._now, ~call.site
        if seconds:
            self.ledger.call(call, HOST_ONLY, 0, self._now, self._now, start, self._now)
        if self._course and seconds:
            self._show(call, HOST, (name, ENQUEUE), start, self._now)

    def _block(self, call: Call, reason: str | None, until: Moment) -> None:
        if until[TIME] > self._now:
            if self._course and reason is not None:
                self._show(call, HOST, (reason, HOST_SYNC), self._now, until[TIME])
            self._host, self._now = until, until[TIME]

    def _launch(self, event: Launch) -> None:
        self._leader = None
        stream, site = self._tables.streams[event.stream], event.site
        device = self._devices[stream.device]
        timing = device.timings.get(event.plan) or device.time(self._tables.plans[event.plan])
        seconds, on_host, tally, demand, captions, in_module = timing
        counts = tally[site]
        counts[0] += 1
        counts[1] += seconds
        queue = device.queue
        if queue and queue[0][TIME] > self._now and len(queue) == QUEUE_DEPTH:
            self._block(event, _QUEUE_IS_FULL, queue[0])
        called = self._now
        if event.thread not in self._replaying:
            self._now = called + on_host + self._enter(event.scope, in_module)
        self._host = self._host, self._now, ~site
        start, done = device.run(stream, self._host, site, demand)
        self.ledger.call(event, event.plan, stream.device, start, done[TIME], called, self._now)
        if self._course:
            if self._now > called:
                self._course.span_fields += event, HOST, captions[1], site, called, self._now
            self._course.span_fields += event, stream.id, captions[0], site, start, done[TIME]
        if done[TIME] == device.busy_until and not self._replaying:
            self._leader = stream.id

    def _order(self, event: events.Record | events.Wait) -> None:
        self._leader = None
        stream = self._tables.streams[event.stream]
        device = self._devices[stream.device]
        name = "wait" if isinstance(event, events.Wait) else "record"
        self._call(event, name, 0.0 if event.thread in self._replaying else self._host_times.event)
        done = start = later(self._host, device.ready(stream))
        if not isinstance(event, events.Wait):
            self._marks[event.mark] = mark = _Mark(done, self._course is not None)
            self._marks_with_history.append(mark)
        elif event.mark in self._marks:
            done = later(start, self._marks[event.mark].moment)
            self._point(event.mark, event.source, stream.id, done[TIME])
        self._show(event, stream.id, (name, EVENT), start[TIME], done[TIME])
        device.extend(stream, done)

    def _point(self, mark: int, source: int, target: int, end: float) -> None:
        if self._course and (recorded := self._marks[mark]).is_shown:
            self._course.arrows.append(Arrow(source, recorded.moment[TIME], target, end))

    def _end_of(self, stream: int) -> Moment:
        info = self._tables.streams[stream]
        return self._devices[info.device].ready(info)

    def _synchronize(self, event: events.Synchronize) -> None:
        start = self._now
        if event.stream is None:
            self._block(event, None, self._devices[event.device].done)
        elif event.mark is None:
            self._block(event, None, self._end_of(event.stream))
        elif event.mark in self._marks:
            self._block(event, None, self._marks[event.mark].moment)
        if self._now > self._host[TIME]:
            self._call(event, "", 0.0)
        if event.reason is not None or self._now > start:
            self._show(event, HOST, (event.reason or "wait", HOST_SYNC), start, self._now)
            if event.stream is not None and event.mark is not None and event.mark in self._marks:
                self._point(event.mark, event.stream, HOST, self._now)

    def _await_ranks(self, event: events.AwaitRanks) -> None:
        self._leader = None
        if event.stream is None:
            self._waiting += max(event.until - self._now, 0.0)
            end = max(event.until, self._now)
            self.ledger.call(event, WAIT_FOR_RANKS, 0, self._now, end, end, end)
            self._block(event, _FOR_RANKS, (self._host, event.until, ~event.site))
            return
        stream = self._tables.streams[event.stream]
        device = self._devices[stream.device]
        start, end = later(self._host, device.ready(stream)), event.until
        self._waiting += max(end - start[TIME], 0.0)
        if event.plan is not None:
            end += (device.timings.get(event.plan) or device.time(self._tables.plans[event.plan]))[
                0
            ]
        if end > start[TIME]:
            now = self._now
            self.ledger.call(event, WAIT_FOR_RANKS, stream.device, start[TIME], end, now, now)
            self._show(event, stream.id, (_FOR_RANKS, EVENT), start[TIME], end)
            device.extend(stream, (start, end, event.site))

    def _stage(self, event: events.Stage) -> None:
        if event.stream is None:
            seconds = event.nbytes / self._host_times.staging_bandwidth
            self._call(event, "copy to pinned memory", seconds)
        else:
            self._block(event, "a copy from pageable memory", self._end_of(event.stream))

    def _replay(self, event: events.Replay) -> None:
        self._leader = None
        if event.begins:
            self.ledger.mark(event)
            self._call(event, "graph launch", self._host_times.graph_launch)
            self._replaying.add(event.thread)
        else:
            self._replaying.discard(event.thread)

    def _shorten_histories(self) -> None:
        """What ended before the latest call can delay nothing more, so it needs no history."""
        host, now = self._host, self._host[TIME]
        pending = {
            id(each): each
            for device in self._devices
            for each in device.moments()
            if each[TIME] > now
        }
        latest = sorted(pending.values(), key=itemgetter(TIME))[-_MAX_SUMMARIES:]
        # When the queue is full, the host's cause is on the device's chain too.
        summaries = summarise([host[0] or host, host, *latest])
        # Each summary has a total for each line, so a program with many lines gets fewer of them.
        self._events_until_summary = sum(len(each[2]) for each in summaries.values()) // 4

        def shorter(moment: Moment) -> Moment:
            return summaries.get(id(moment)) or (
                moment if moment[TIME] > now else bare(moment[TIME])
            )

        for device in self._devices:
            device.shorten(shorter, now)
        self._host = summaries[id(host)]
        marks = self._marks_with_history
        for _ in range(len(marks)):
            mark = marks.popleft()
            mark.moment = shorter(mark.moment)
            if mark.moment[TIME] > now:
                marks.append(mark)
