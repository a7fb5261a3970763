"""What PyTorch's side of a machine holds: allocators, streams, events and live storages."""

from __future__ import annotations

import itertools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from gpufake.errors import DeviceMemoryError
from gpufake.machine import addresses, sharing
from gpufake.machine.compiled import SHARED
from gpufake.machine.events import StartLabelling
from gpufake.machine.gpu import Gpu
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import ACTIVE, Context, Runtime
from gpufake.machine.streams import Event, Stream, StreamKind
from gpufake.machine.torch_allocator import AllocationFailure, AllocatorConfig, CachingAllocator
from gpufake.machine.torch_allocator.config import settings_in_environment
from gpufake.machine.torch_allocator.host_cache import HostCache
from gpufake.meta.storage import Storage
from gpufake.sites import (
    UNKNOWN_SITE,
    Site,
    call_site,
    calling_library,
    charge_thread_to,
    program_stack_level,
)
from gpufake.torch._loading import shim

#: PyTorch hands out its streams in rotation, from a pool for each device and priority.
STREAMS_IN_POOL = 32
HIGHEST_PRIORITY = -3
# What programs see as a cudaStream_t. Like device addresses, it points at no host memory.
_FIRST_HANDLE = 1 << 59
_HANDLES_PER_DEVICE = 1 << 16
#: Ids from here on are those of other libraries' streams.
_FIRST_BORROWED = _HANDLES_PER_DEVICE
_LEGACY_HANDLE = 1

#: The storage behind each address that C++ holds. Machines never share an address.
live: dict[int, Storage] = {}
addresses.unwatched.append(live)
events: dict[int, Event] = {}
event_handles = itertools.count(1)
#: This process was forked from one that had started CUDA.
is_bad_fork = False

#: The functions of the shim's memo.h.
native = shim.gpufake_module(SHARED)
#: Frees what C++ has let go of. Call it before anything that allocates or looks at memory.
collect_released: Callable[[], None] = native.collect_released
_current_stream = shim.gpufake_current_stream


class OutOfMemoryError(torch.OutOfMemoryError, DeviceMemoryError):
    __module__ = "torch"

    def __reduce__(self) -> tuple[object, ...]:
        return torch.OutOfMemoryError, self.args


class AcceleratorError(torch.AcceleratorError, DeviceMemoryError):
    """How cudaMalloc's failure reaches a program that has turned caching off."""

    __module__ = "torch"

    def __reduce__(self) -> tuple[object, ...]:
        return torch.AcceleratorError, self.args


def priority_of(stream_id: int) -> int:
    return -((stream_id - 1) // STREAMS_IN_POOL) if 0 < stream_id < _FIRST_BORROWED else 0


def stream_handle(device: int, stream_id: int) -> int:
    if stream_id >= _FIRST_BORROWED:
        return stream_id - _FIRST_BORROWED
    return stream_id and _FIRST_HANDLE + device * _HANDLES_PER_DEVICE + stream_id


def stream_with_handle(handle: int) -> tuple[int, int] | None:
    """The device and id of a stream from PyTorch's pools, or of another library's."""
    if handle == _LEGACY_HANDLE:
        return shim.gpufake_current_device(), 0
    if (place := _place_in_pool(handle)) is not None:
        return place
    if (stream := sharing.find_stream(handle)) is None:
        return None
    place = stream.device.index, _FIRST_BORROWED + handle
    state().streams[place] = stream
    return place


def _place_in_pool(handle: int) -> tuple[int, int] | None:
    device, stream_id = divmod(handle - _FIRST_HANDLE, _HANDLES_PER_DEVICE)
    return (device, stream_id) if 0 <= device < len(ACTIVE.local.context.runtime.gpus) else None


def _lend_stream(handle: int) -> Stream | None:
    place = _place_in_pool(handle)
    return None if place is None else state().stream(*place)


sharing.stream_finders.append(_lend_stream)


def mark_bad_fork() -> None:
    global is_bad_fork
    is_bad_fork = True
    if ACTIVE.runtime is not None:
        ACTIVE.local.context._extensions.pop(_new_context, None)  # So that the shim calls `enter`.


def forget_fork() -> None:
    """For a rank, which would really be a new program. Its launcher only counted GPUs."""
    global is_bad_fork
    is_bad_fork = False


def _bad_fork() -> RuntimeError:
    return RuntimeError(
        "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you "
        "must use the 'spawn' start method"
    )


def _release(item: int) -> None:
    """Of pinned memory, by its address, or of an event, by minus its handle."""
    if item > 0:
        PINNED.remove(item)
    else:
        events.pop(-item, None)


class TorchState:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        runtime.log.append(StartLabelling())
        if runtime.name_value is not None:
            message = "PyTorch takes no symbolic values, so its tensors get placeholders instead"
            runtime.note("placeholder", "note", message)
        config = AllocatorConfig.from_environment()
        self.allocators = [CachingAllocator(gpu, config) for gpu in runtime.installed]
        for allocator in self.allocators:
            allocator.driver_error = partial(AcceleratorError, "CUDA error: out of memory")
        self.host_cache = HostCache(config)
        #: By device and PyTorch's stream id, which is 0 for the default stream.
        self.streams: dict[tuple[int, int], Stream] = {
            (gpu.index, 0): gpu.default_stream for gpu in runtime.installed
        }
        #: By library, handle and stream.
        self.workspaces: dict[tuple[str, int, Stream], Storage] = {}
        #: The line and thread of the latest call to `backward`, for autograd's own threads.
        self.backward: tuple[Site, int] = UNKNOWN_SITE, 0
        self.allocator_settings = settings_in_environment()
        self.sync_debug_mode = 0
        runtime.check_wait = self._check_wait
        runtime.refit_listeners.append(self._leave_absent_device)
        self._streams_taken: Counter[tuple[int, int]] = Counter()

    def check_device(self, index: int) -> None:
        if not 0 <= index < len(self.runtime.gpus):
            raise RuntimeError("CUDA error: invalid device ordinal")

    def _leave_absent_device(self) -> None:
        if shim.gpufake_current_device() >= len(self.runtime.gpus):
            torch.cuda.set_device(0)

    def _check_wait(self, target: Stream | Event | Gpu, reason: str | None) -> None:
        if self.sync_debug_mode and reason is not None and isinstance(target, Stream):
            message = "called a synchronizing CUDA operation"
            if self.sync_debug_mode == 2:
                raise RuntimeError(message)
            warnings.warn(message, stacklevel=program_stack_level())

    def take_stream(self, device: int, priority: int) -> int:
        self.check_device(device)
        priority = min(max(priority, HIGHEST_PRIORITY), 0)
        position = self._streams_taken[device, priority] % STREAMS_IN_POOL
        self._streams_taken[device, priority] += 1
        stream_id = 1 + position - priority * STREAMS_IN_POOL
        if (library := calling_library()) is not None:
            self.stream(device, stream_id).add_library(library)
        return stream_id

    def stream(self, device: int, stream_id: int) -> Stream:
        found = self.streams.get((device, stream_id))
        if found is None:
            self.check_device(device)
            found = self.runtime.create_stream(
                self.runtime.gpus[device], StreamKind.NON_BLOCKING, priority_of(stream_id)
            )
            found.handle = stream_handle(device, stream_id)
            self.streams[device, stream_id] = found
        return found

    def record_stream(self, storage: Storage | None, device: int, stream_id: int) -> None:
        if storage is not None:
            allocator = self.allocators[storage.device.index]
            allocator.record_stream(storage, self.stream(device, stream_id))


class TorchContext(Context):
    """A thread's context for PyTorch's work. Its device and streams are the shim's, not CuPy's."""

    def __init__(self, host: Context) -> None:
        super().__init__(host.runtime, host.thread)
        self.state = _states(self.runtime)
        self.allocators: Sequence[Any] = self.state.allocators
        # Threads that Python did not start are autograd's.
        self._is_autograds = isinstance(threading.current_thread(), threading._DummyThread)
        #: What `enter` last went by, so that the shim knows when it need not call that.
        self.entered: tuple[int, int, Stream, tuple[Site, int] | None] | None = None


def _states(runtime: Runtime) -> TorchState:
    holder = runtime.extension(_StateHolder)
    with holder.lock:
        holder.state = holder.state or TorchState(runtime)
    return holder.state


class _StateHolder:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.state: TorchState | None = None


def _new_context() -> TorchContext:
    return TorchContext(ACTIVE.local.context)


def state() -> TorchState:
    """The active machine's, with every release so far applied."""
    if is_bad_fork:
        raise _bad_fork()
    collect_released()
    return ACTIVE.local.context.extension(_new_context).state


def enter(device: int, stream_id: int | None = None) -> TorchContext:
    """This thread's context, set to a device and a stream, by default its current one."""
    if is_bad_fork:
        raise _bad_fork()
    collect_released()
    host = ACTIVE.local.context
    context = host.extension(_new_context)
    machine = context.state
    key = (device, _current_stream(device) if stream_id is None else stream_id)
    stream = machine.streams.get(key) or machine.stream(*key)
    if stream is not context.stream or context.allocator is None:
        context.stream = stream
        context.gpu = machine.runtime.gpus[device]
        context.allocator = context.allocators[device].allocate
    backward = machine.backward if context._is_autograds else None
    if backward is not None:
        # The caller of `backward` is blocked meanwhile, so this work counts as its own.
        charge_thread_to(backward[0])
        context.thread = host.thread = backward[1]
    context.entered = *key, stream, backward
    return context


def allocate(context: TorchContext, nbytes: int) -> Storage:
    assert context.allocator is not None
    try:
        storage = context.allocator(nbytes, context.stream, call_site(), None)
    except AllocationFailure as failure:
        raise OutOfMemoryError(str(failure)) from None
    context.log.flush_if_full()
    return storage


SHARED.update(live=live, release=_release, enter=enter, new_context=_new_context)
