"""The state of one machine, each thread's view of it, and which machine is active."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from gpufake.errors import UnsupportedError
from gpufake.machine import default, events
from gpufake.machine.capture import Captures
from gpufake.machine.cupy_pool import CupyPool
from gpufake.machine.gpu import Allocator, Gpu
from gpufake.machine.host_copies import HostCopies
from gpufake.machine.log import Log
from gpufake.machine.neighbours import Neighbours
from gpufake.machine.order import Completion
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.streams import Event, Mark, Stream, StreamKind
from gpufake.machine.values import UnknownSize, ValueLimits
from gpufake.meta.tensor import FakeTensor
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import Size, estimate

_T = TypeVar("_T")
#: CUDA returns at once from an upload of this size or less, even from pageable memory.
_INLINE_UPLOAD_BYTES = 64 * 1024
FOREIGN_ARRAY = "this array belongs to another gpufake.Machine; use it inside that machine's block"


class Clock(Protocol):
    def time_of(self, mark: int) -> float:
        """Predicted seconds from the start until the mark, once the log has been flushed."""

    def readiness(self, stream: int | None) -> float:
        """The same, until a stream or else the host could start more work."""


class _Extensible:
    """Lets a front end keep state of its own here, without this layer knowing its type."""

    def __init__(self) -> None:
        self._extensions: dict[Callable[[], Any], Any] = {}

    def extension(self, factory: Callable[[], _T]) -> _T:
        """The one object that `factory` makes for this owner."""
        if factory not in self._extensions:
            self._extensions.setdefault(factory, factory())
        made: _T = self._extensions[factory]
        return made


class Runtime(_Extensible):
    __slots__ = ("limits", "models_workspaces")

    def __init__(
        self, profiles: Sequence[GpuProfile], limits: ValueLimits, log: Log, clock: Clock
    ) -> None:
        """The clock answers a program that times its own work, and decides nothing."""
        super().__init__()
        self.log = log
        #: Under `gpufake run`, the processes that share the GPUs.
        self.neighbours: Neighbours | None = None
        self.completion = Completion(log)
        self.limits = limits
        self.clock = clock
        self.captures = Captures(self)
        self.host_copies = HostCopies(self)
        self.gpus = [Gpu(index, profile, self) for index, profile in enumerate(profiles)]
        #: `gpus` and any that are switched off for now. Lists by device are made for all of these.
        self.installed = tuple(self.gpus)
        self.default_pools = [CupyPool(gpu) for gpu in self.gpus]
        for gpu, pool in zip(self.gpus, self.default_pools, strict=True):
            gpu.allocator = pool.allocate
            gpu.has_real_values = limits.is_real
        #: The null device has no library workspaces, so comparisons with it turn them off.
        self.models_workspaces = True
        #: Nor does it compile kernels. Without this, what a program's own kernels write is unknown.
        self.compiles_kernels = True
        #: Picks each size that depends on unknown values. Without it they take their upper bounds.
        self.choose_size: Callable[[UnknownSize], Size] | None = None
        #: Gives the symbol for a one-element tensor's unknown value. Without it, reads give zeros.
        self.name_value: Callable[[FakeTensor], Any] | None = None
        #: Set once the machine has symbols. Those of any other environment are refused.
        self.shape_env: object = None
        #: The object that users know this machine as.
        self.owner: Any = None
        #: The latest read that was answered with a placeholder.
        self.placeholder_read: Site | None = None
        #: The last of those that may have chosen the program's path.
        self.steered_at: Site | None = None
        #: What machine/assumptions.py keeps, once it is needed.
        self.assumptions: Any = None
        #: Called before each wait or poll by the host. It may refuse, by raising.
        self.check_wait: Callable[[Stream | Event | Gpu, str | None], None] | None = None
        #: Each is called before the host waits.
        self.before_waits: list[Callable[[], None]] = []
        self.refit_listeners: list[Callable[[], None]] = []
        self.thread_numbers = itertools.count()
        self._stream_numbers = itertools.count(1)
        #: Unlike `local`, it can be read without giving the thread a context.
        self.visitors = threading.local()
        self.local = _ThreadLocal(self)

    def note(self, kind: str, severity: str, message: str, site: Site | None = None) -> None:
        """Add a finding. Repeats of one message at one line are counted, so keep it constant."""
        self.log.add(events.Note((site or call_site()).id, kind, severity, message))

    def note_placeholder(self, message: str, steers: bool = True, may_size: bool = True) -> None:
        """The program has been given something that a GPU would have computed."""
        self.placeholder_read = site = call_site()
        self.steered_at = site if steers else self.steered_at
        self.log.append(events.Placeholder(site.id, steers, steers and may_size))
        self.note("placeholder", "warning" if steers else "note", message, site)

    def note_exposure(self) -> None:
        """Compiled code may be about to follow a fake address."""
        self.log.add(events.Expose(call_site().id))

    def origin(self, site: Site | None = None) -> tuple[int, int, int]:
        """The fields of an `events.Call` that this thread makes now."""
        return (site or call_site()).id, self.log.scope(), self.local.context.thread

    def is_known_to_this_thread(self) -> bool:
        return hasattr(self.visitors, "has_come")

    def is_used(self) -> bool:
        return any(gpu.has_context for gpu in self.installed)

    def refit(self, profile: GpuProfile, count: int) -> None:
        """Change the kind of the GPUs, and how many are on. Their memory keeps what it holds."""
        for gpu in self.installed:
            gpu.refit(profile)
        self.gpus[:] = self.installed[:count]
        if self.local.context.gpu.index >= count:
            self.local.context.set_device(0)
        for listener in self.refit_listeners:
            listener()

    def settle(self) -> None:
        """Let all work finish, with no wait that is the program's. Open captures are given up."""
        for origin in {capture.graph.origin for capture in self.captures.by_stream.values()}:
            self.captures.abandon(origin)
        for gpu in self.installed:
            self.log.add(events.Synchronize(0, 0, self.local.context.thread, gpu.index))
        if self.host_copies.pending:
            self.host_copies.synchronized()

    def create_stream(self, gpu: Gpu, kind: StreamKind, priority: int = 0) -> Stream:
        return Stream(gpu, kind, next(self._stream_numbers), priority)

    def retire_stream(self, stream: Stream) -> None:
        """Say that a stream gets no more work. Safe in a finaliser."""
        stream.retire()

    def create_event(
        self, gpu: Gpu, *, timing: bool, blocking: bool = False, interprocess: bool = False
    ) -> Event:
        """Only `timing` matters to the model. A backing passes the other flags on."""
        return Event(gpu, timing)

    def record(self, event: Event, stream: Stream) -> None:
        if not (self.captures.by_stream and self.captures.record(event, stream)):
            event.mark = self.mark(stream)

    def mark(self, stream: Stream) -> Mark:
        mark = Mark(stream)
        self.log.add(events.Record(*self.origin(), stream.device.index, stream.id, mark.id))
        return mark

    def wait(self, stream: Stream, event: Event) -> None:
        if self.captures.by_stream and self.captures.wait(stream, event):
            return
        if event.mark is not None:  # Waiting for an event that was never recorded does nothing.
            self.wait_for_mark(stream, event.mark)

    def wait_for_mark(self, stream: Stream, mark: Mark) -> None:
        self.log.add(events.Wait(*self.origin(), stream.id, mark.id, mark.stream.id))

    def query(self, target: Stream | Event) -> int:
        """CUDA's status for a poll. The work is found done, which orders the host with no wait."""
        if self.captures.by_stream and (objection := self.captures.objection(target)):
            return int(objection[1])
        self.synchronize(target, None)
        return 0

    def synchronize(
        self, target: Stream | Event | Gpu, reason: str | None, is_hidden: bool = False
    ) -> None:
        """The host waits for the target. `reason` is shown to users, as in "ndarray.get".

        A hidden wait is the driver's or Thrust's, so the front end's own check does not see it.
        """
        if self.local.context.is_on_trial:
            return
        if self.captures.by_stream and (objection := self.captures.objection(target)):
            objection[0].refuse(objection[1])
        if self.check_wait is not None and not is_hidden:
            self.check_wait(target, reason)
        for hook in self.before_waits if reason is not None else ():
            hook()
        awaited = target.mark if isinstance(target, Event) else target
        if awaited is not None:
            self.log.add(self.synchronization(awaited, reason))
            if self.host_copies.pending:
                self.host_copies.synchronized()

    def synchronization(
        self, target: Stream | Mark | Gpu, reason: str | None, site: Site | None = None
    ) -> events.Synchronize:
        if isinstance(target, Gpu):
            return events.Synchronize(*self.origin(site), target.index, reason=reason)
        stream, mark = (target.stream, target.id) if isinstance(target, Mark) else (target, None)
        return events.Synchronize(*self.origin(site), stream.device.index, stream.id, mark, reason)

    def stage(self, nbytes: Size, stream: Stream | None) -> None:
        """Charge the host for an upload from pageable memory. Only predicted time changes.

        With a stream, the driver holds the host until the copy just launched there is done.
        With none, the library copies the bytes to pinned memory, and then launches.
        """
        size = estimate(nbytes) or 0
        if size > _INLINE_UPLOAD_BYTES and not (
            self.captures.by_stream or self.local.context.is_on_trial
        ):
            self.log.add(events.Stage(*self.origin(), stream.id if stream else None, size))

    def call_back(self, stream: Stream, function: Callable[[], object]) -> None:
        """Calls at once: whatever values the stream's earlier work has are already there."""
        if not (self.captures.by_stream and self.captures.call_back(stream, function)):
            self.mark(stream)
            if self.host_copies.pending:
                self.host_copies.calling_back(stream)
            function()

    def elapsed_seconds(self, start: Event, end: Event) -> float:
        """CUDA answers only for complete events, so an answer is a successful query of both."""
        assert start.mark is not None and end.mark is not None
        self.query(start)
        self.query(end)
        return self._predicted_seconds(start.mark, end.mark)

    def _predicted_seconds(self, start: Mark, end: Mark) -> float:
        self.log.flush()
        return self.clock.time_of(end.id) - self.clock.time_of(start.id)


class Context(_Extensible):
    """One host thread's current device, streams and allocator."""

    __slots__ = ("allocator", "capturing", "gpu", "log", "runtime", "stream", "thread")
    #: A compiler is trying work out, which is no part of the program's.
    is_on_trial = False

    def __init__(self, runtime: Runtime, thread: int | None = None) -> None:
        super().__init__()
        self.runtime = runtime
        self.log = runtime.log
        self.thread = next(runtime.thread_numbers) if thread is None else thread
        self.gpu = runtime.gpus[0]
        #: The current stream of each device.
        self.streams = [gpu.default_stream for gpu in runtime.installed]
        #: The current stream of the current device.
        self.stream = self.streams[0]
        #: Overrides the device's allocator for this thread.
        self.allocator: Allocator | None = None
        #: The streams, of any thread, that are being captured into graphs.
        self.capturing = runtime.captures.by_stream
        self._per_thread_streams: dict[int, Stream] = {}
        self.defaults_to_per_thread = False
        self.read_environment()

    def read_environment(self) -> None:
        """Make the per-thread streams the default ones, if CuPy's variable asks for that."""
        if os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0").strip() not in ("", "0"):
            self.defaults_to_per_thread = True
            for gpu in self.runtime.installed:
                if self.streams[gpu.index] is gpu.default_stream:
                    self.set_stream(self.per_thread_stream(gpu))

    def default_stream(self, gpu: Gpu) -> Stream:
        return self.per_thread_stream(gpu) if self.defaults_to_per_thread else gpu.default_stream

    def set_device(self, index: int) -> None:
        self.gpu = self.runtime.gpus[index]
        self.stream = self.streams[index]

    def set_stream(self, stream: Stream) -> None:
        """Make a stream the current one of its own device."""
        self.streams[stream.device.index] = stream
        self.stream = self.streams[self.gpu.index]

    def per_thread_stream(self, gpu: Gpu) -> Stream:
        if gpu.index not in self._per_thread_streams:
            stream = self.runtime.create_stream(gpu, StreamKind.PER_THREAD)
            self._per_thread_streams[gpu.index] = stream
        return self._per_thread_streams[gpu.index]

    @contextmanager
    def on_device(self, index: int) -> Iterator[None]:
        previous = self.gpu.index
        self.set_device(index)
        try:
            yield
        finally:
            self.set_device(previous)

    @contextmanager
    def on_stream(self, stream: Stream) -> Iterator[None]:
        previous = self.streams[stream.device.index]
        self.set_stream(stream)
        try:
            yield
        finally:
            self.set_stream(previous)


class _ThreadLocal(threading.local):
    def __init__(self, runtime: Runtime) -> None:
        self.context = Context(runtime)
        runtime.visitors.has_come = True


class _NoMachine:
    """Stands in until a machine is needed, so that the hot path never tests for one."""

    @property
    def context(self) -> Context:
        default.start()
        return ACTIVE.local.context


class _Active:
    """The machine that operations go to. It is one for the whole process, like a real one."""

    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.local: _ThreadLocal | _NoMachine = _NoMachine()
        #: Each is given the runtime that was active and the one that now is.
        self.switch_listeners: list[Callable[[Runtime | None, Runtime | None], None]] = []

    def switch(self, runtime: Runtime | None) -> Runtime | None:
        """Activate a runtime, and return the one that was active."""
        previous, self.runtime = self.runtime, runtime
        self.local = _NoMachine() if runtime is None else runtime.local
        for listener in self.switch_listeners:
            listener(previous, runtime)
        return previous


ACTIVE = _Active()


def current() -> Context:
    """This thread's context on the active machine."""
    return ACTIVE.local.context


@contextmanager
def activated(runtime: Runtime) -> Iterator[None]:
    previous = ACTIVE.switch(runtime)
    try:
        yield
    finally:
        ACTIVE.switch(previous)


def _record_unsupported(error: UnsupportedError) -> None:
    if ACTIVE.runtime is not None:
        ACTIVE.runtime.note("unsupported", "error", str(error))


UnsupportedError._listener = _record_unsupported
