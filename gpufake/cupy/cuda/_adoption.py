"""Wraps real CuPy streams and events as gpufake's own."""

from __future__ import annotations

from typing import Any

from gpufake.cupy._core import queues
from gpufake.cupy.cuda import _handles
from gpufake.cupy.cuda.stream import Event, Stream
from gpufake.machine import streams
from gpufake.machine.backing import BackedRuntime
from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import Runtime
from gpufake.machine.sharing import Streams

_UNKNOWN_DEVICE = -1


class _Adopted:
    """Kept as long as the machine: a stream that is adopted again must still have its history."""

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}
        self.events: dict[int, Event] = {}
        #: Several objects can share one handle, and any of them may be the one that destroys it.
        self.lenders: dict[int, object] = {}


def adopt(runtime: BackedRuntime, real: Any, device: int | None) -> Stream | Event:
    cuda = runtime.cuda
    if not isinstance(real, cuda.Stream | cuda.ExternalStream | cuda.Event):
        kind = type(real)
        raise TypeError(
            "Machine.adopt takes a real cupy.cuda.Stream or Event, "
            f"not {kind.__module__}.{kind.__qualname__}"
        )
    adopted = runtime.extension(_Adopted)
    wrapper: Stream | Event
    with runtime.log.lock:
        if isinstance(real, cuda.Event):
            if real.ptr not in adopted.events:
                adopted.events[real.ptr] = _wrap_event(runtime, real, _home(runtime, real, device))
            wrapper = adopted.events[real.ptr]
        elif real.ptr in (queues.NULL, queues.LEGACY, queues.PER_THREAD):
            return Stream.ptds if real.ptr == queues.PER_THREAD else Stream.null
        else:
            if real.ptr not in adopted.streams:
                adopted.streams[real.ptr] = _wrap_stream(runtime, real, device)
            wrapper = adopted.streams[real.ptr]
        adopted.lenders[id(real)] = real
    assert wrapper._modelled is not None
    if device not in (None, home := wrapper._modelled.device.index):
        raise ValueError(f"Machine.adopt: device={device!r}, but this is already of device {home}")
    return wrapper


def _home(runtime: BackedRuntime, real: Any, device: int | None) -> Gpu:
    """CuPy's events and external streams do not know their device."""
    index = getattr(real, "device_id", _UNKNOWN_DEVICE)
    if index == _UNKNOWN_DEVICE:
        index = runtime.cuda.runtime.getDevice() if device is None else device
    if type(index) is not int or not 0 <= index < len(runtime.gpus):
        raise ValueError(
            f"Machine.adopt: device {index!r} is not one of this machine's {len(runtime.gpus)}"
        )
    return runtime.gpus[index]


def _wrap_event(runtime: Runtime, real: Any, gpu: Gpu) -> Event:
    event = Event.__new__(Event)
    event.ptr, event._modelled = real.ptr, streams.Event(gpu, real=real)
    _handles.table_of(runtime).events[real.ptr] = event._modelled
    return event


def _wrap_stream(runtime: BackedRuntime, real: Any, device: int | None) -> Stream:
    known = runtime.extension(Streams)
    modelled = known.get(real.ptr)  # It may be one of the machine's own, lent out and coming back.
    if modelled is None or modelled.real is None:
        modelled = known[real.ptr] = runtime.model_stream(real, _home(runtime, real, device))
    stream = Stream.__new__(Stream)
    stream.ptr, stream.device_id, stream._modelled = real.ptr, modelled.device.index, modelled
    return stream
