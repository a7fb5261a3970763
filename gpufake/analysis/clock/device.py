"""One device's side of the clock: the order of its streams, its engines, and what it has run."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple, TypeAlias

from gpufake.analysis.clock.course import ENQUEUE, Captions
from gpufake.analysis.clock.host import QUEUE_DEPTH, HostTimes
from gpufake.analysis.clock.moments import TIME, Moment, bare, later
from gpufake.analysis.clock.ranges import model_of
from gpufake.analysis.clock.sharing import Capacity
from gpufake.analysis.cost import Basis, predict
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.streams import StreamInfo, StreamKind
from gpufake.rules.plan import Engine, Plan

_MAX_TIMINGS: Final = 16_384
#: Each does one copy at a time. All other work shares part 0, the multiprocessors and memory.
_COPY_ENGINES: Final = {Engine.UPLOAD: 1, Engine.DOWNLOAD: 2, Engine.PEER_COPY: 3}
# Reading a member from its enum is slow in Python 3.11.
_LEGACY, _NON_BLOCKING = StreamKind.LEGACY, StreamKind.NON_BLOCKING
#: Work that the whole device would do in less than this slips in between other kernels' blocks.
NEGLIGIBLE_SECONDS: Final = 1e-6

#: Seconds alone, the shares of compute and bandwidth, and the part of the device.
Demand: TypeAlias = tuple[float, float, float, int]
#: For each site, its launches and their seconds.
Tally: TypeAlias = defaultdict[int, list[Any]]
#: Seconds on the device and on the host, where they are counted, the demand, the captions of the
#: launch on the device and on the host, and the host's extra seconds within a module.
Timing: TypeAlias = tuple[float, float, Tally, Demand, tuple[int, int], float]
_Key: TypeAlias = tuple[str, int, int]
_Kind: TypeAlias = tuple[Tally, int, tuple[int, int]]


class Operation(NamedTuple):
    name: str
    is_kernel: bool
    basis: Basis
    #: The family whose errors it has.
    family: str
    tally: Tally


class DeviceClock:
    def __init__(self, profile: GpuProfile, captions: Captions, work: dict[int, Plan]) -> None:
        """`work` gets each plan that is timed."""
        self._captions, self._work = captions, work
        self.refit(profile)
        self.restart(0.0)

    def refit(self, profile: GpuProfile) -> None:
        self._profile, self._host_times = profile, HostTimes(profile)
        #: By the plan's id.
        self.timings: dict[int, Timing] = {}
        #: What the plans of one operation have in common.
        self._kinds: dict[_Key, _Kind] = {}

    def restart(self, now: float) -> None:
        """Count from now, when all work is done."""
        self.timings, self._kinds = {}, {}
        self.operations: dict[_Key, Operation] = {}
        #: When every stream is done. The default stream starts after all blocking streams' work,
        #: and they start after its work.
        self.done = self._default_done = self._blocking_done = bare(now)
        self._stream_done: dict[int, Moment] = {}
        #: The ends of the latest launches, in the order launched.
        self.queue: deque[Moment] = deque(maxlen=QUEUE_DEPTH)
        self.busy_until = now
        #: Before `busy_until`.
        self.idle_seconds = 0.0
        #: Idle spans that later launches may still fill, left by waits for other devices.
        self._gaps: list[tuple[float, float]] = []
        self._parts = [Capacity() for _ in range(1 + len(_COPY_ENGINES))]
        self._last_booked: Moment | None = None

    def time(self, plan: Plan) -> Timing:
        if len(self.timings) >= _MAX_TIMINGS:
            self.timings.clear()
        seconds, compute, bandwidth, basis = predict(plan, self._profile)
        self._work[plan.id] = plan
        key = plan.name, id(plan.engine), id(basis)  # Hashing an enum runs Python code.
        tally, part, captions = self._kinds.get(key) or self._add_kind(key, plan, basis)
        on_host, in_module = self._host_times.launch(plan)
        demand = (seconds, 1.0, 1.0, part) if part else (seconds, compute, bandwidth, 0)
        timing = self.timings[plan.id] = seconds, on_host, tally, demand, captions, in_module
        return timing

    def _add_kind(self, key: _Key, plan: Plan, basis: Basis) -> _Kind:
        is_kernel = plan.engine in (Engine.KERNEL, Engine.MATMUL)
        model = model_of(plan, self._profile)
        new = Operation(plan.name, is_kernel, basis, model, defaultdict(lambda: [0, 0.0]))
        tally = self.operations.setdefault(key, new).tally
        captions = self._captions[plan.name, plan.engine.value], self._captions[plan.name, ENQUEUE]
        part = _COPY_ENGINES.get(plan.engine, 0)
        self._kinds[key] = tally, part, captions
        return self._kinds[key]

    def ready(self, stream: StreamInfo) -> Moment:
        """When all that the stream's next work has to follow is done."""
        if stream.kind is _LEGACY:
            return self._blocking_done
        done = self._stream_done.get(stream.id, _LONG_AGO)
        return done if stream.kind is _NON_BLOCKING else later(done, self._default_done)

    def extend(self, stream: StreamInfo, done: Moment) -> None:
        if stream.kind is _LEGACY:
            self._default_done = self._blocking_done = done
        else:
            self._stream_done[stream.id] = done
            if stream.kind is not _NON_BLOCKING:
                self._blocking_done = later(self._blocking_done, done)
        if done[TIME] > self.done[TIME]:
            self.done = done

    def retire(self, stream: int) -> None:
        self._stream_done.pop(stream, None)

    def run(
        self, stream: StreamInfo, host: Moment, line: int, demand: Demand
    ) -> tuple[float, Moment]:
        """Take a launch from the host. Gives its start and its end."""
        cause, now = self.ready(stream), host[TIME]
        if cause[TIME] <= now:
            cause = host
        start = ready = cause[TIME]
        seconds, compute, bandwidth, part = demand
        if ready >= self.busy_until:
            done = cause, ready + seconds, line, demand
        else:
            if not self.queue or self.queue[-1] is not self._last_booked:
                self._book_queue(now)
            if _is_negligible(demand):
                done = cause, ready + seconds, line, demand
            else:
                capacity = self._parts[part]
                start, end, hindrance = capacity.book(ready, seconds, compute, bandwidth)
                done = hindrance or cause, end, line, demand
                capacity.note_ending(done)
            self._last_booked = done
        if self._gaps or ready > self.busy_until:
            self._count_idle(ready, done[TIME], now)
        if done[TIME] > self.busy_until:
            self.busy_until = done[TIME]
        self.queue.append(done)
        self.extend(stream, done)
        return start, done

    def _book_queue(self, now: float) -> None:
        """Launches that had the device to themselves are booked once another could meet them."""
        for done in reversed(self.queue):
            if done is self._last_booked or done[TIME] <= now:
                return
            cause, _, _, demand = done
            if not _is_negligible(demand):
                capacity = self._parts[demand[3]]
                capacity.book(cause[TIME], *demand[:3])
                capacity.note_ending(done)

    def _count_idle(self, start: float, end: float, now: float) -> None:
        if self._gaps:
            gaps, self._gaps = self._gaps, []
            for low, high in gaps:
                self.idle_seconds -= max(min(high, end) - max(low, start), 0.0)
                pieces = (low, min(high, start)), (max(low, end), high)
                self._gaps += [piece for piece in pieces if piece[1] > max(piece[0], now)]
        if start > self.busy_until:
            self.idle_seconds += start - self.busy_until
            if start > now:
                self._gaps.append((self.busy_until, start))

    def moments(self) -> Iterator[Moment]:
        """Those that later work can follow."""
        yield from (self.done, self._default_done, self._blocking_done)
        yield from self._stream_done.values()

    def shorten(self, shorter: Callable[[Moment], Moment], now: float) -> None:
        """Replace each of `moments`, and forget the past."""
        self.done = shorter(self.done)
        self._default_done = shorter(self._default_done)
        self._blocking_done = shorter(self._blocking_done)
        self._stream_done = {
            stream: shorter(done) for stream, done in self._stream_done.items() if done[TIME] > now
        }
        for capacity in self._parts:
            capacity.forget_before(now)


_LONG_AGO: Final = bare(0.0)


def _is_negligible(demand: Demand) -> bool:
    seconds, compute, bandwidth, part = demand
    share = compute if compute > bandwidth else bandwidth
    return not part and seconds * share < NEGLIGIBLE_SECONDS
