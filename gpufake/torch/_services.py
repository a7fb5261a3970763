"""The questions that the shim asks of Python."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from gpufake.machine.capture import DESCRIPTIONS
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.streams import Event, Stream
from gpufake.machine.torch_allocator import AllocationFailure
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import UINT8
from gpufake.rules.aten.base import dense
from gpufake.rules.plan import Engine
from gpufake.torch import _state
from gpufake.torch._capture import TORCH, replayable
from gpufake.torch._loading import shim
from gpufake.torch._state import enter, events, live, state
from gpufake.torch._tensors import DeviceTensor


class Service(IntEnum):
    """In the order of `Service` in shim.cpp."""

    RAISE = 0
    MOVE_STORAGE = 1
    DEVICE_COUNT = 2
    CHECK_DEVICE = 3
    NEW_STREAM = 4
    RECORD = 5
    WAIT = 6
    QUERY_EVENT = 7
    QUERY_STREAM = 8
    SYNCHRONIZE_EVENT = 9
    SYNCHRONIZE_STREAM = 10
    SYNCHRONIZE_DEVICE = 11
    ELAPSED_NANOSECONDS = 12
    RECORD_STREAM = 13
    IS_CAPTURING = 14


def serve(kind: int, a: int, b: int, c: int) -> int:
    return int(ANSWERS[kind](a, b, c) or 0)


def _raise(*_: int) -> None:
    try:
        _state.native.raise_failure()
    except AllocationFailure as failure:
        raise _state.OutOfMemoryError(str(failure)) from None


def _move_storage(source: int, target: int, nbytes: int) -> None:
    meta = dense((nbytes,), UINT8)
    operands = [DeviceTensor.over(meta, live[address], 0) for address in (source, target)]
    context = enter(live[target].device.index)
    plan = infer("aten.copy", Engine.DEVICE_COPY, meta, meta)
    launch(plan, operands, compute=_copy, context=context)


@replayable
def _copy(source: HostArray, target: HostArray) -> None:
    target[...] = source


def _record(device: int, stream: int, handle: int) -> int:
    context = enter(device, stream)
    if not handle:
        handle = next(_state.event_handles)
        events[handle] = context.runtime.create_event(context.gpu, timing=True)
    context.runtime.record(events[handle], context.stream)
    return handle


def _wait(device: int, stream: int, handle: int) -> None:
    context = enter(device, stream)
    context.runtime.wait(context.stream, events[handle])


def _query(target: Stream | Event) -> bool:
    status = state().runtime.query(target)
    if status in DESCRIPTIONS:
        raise TORCH.error(status)
    return not status


def _is_capturing(device: int, stream: int, _: int) -> bool:
    context = enter(device, stream)
    return context.stream in context.capturing


def _synchronize_event(handle: int, *_: int) -> None:
    context = enter(shim.gpufake_current_device())
    context.runtime.synchronize(events[handle], "Event.synchronize")


def _synchronize_stream(device: int, stream: int, _: int) -> None:
    context = enter(device, stream)
    context.runtime.synchronize(context.stream, "Stream.synchronize")


#: Each is given the index of a GPU that the program is about to wait for.
before_device_waits: list[Callable[[int], None]] = []


def _synchronize_device(device: int, *_: int) -> None:
    context = enter(device)
    for hook in before_device_waits:
        hook(context.gpu.index)
    context.runtime.synchronize(context.gpu, "torch.cuda.synchronize")


def _elapsed_nanoseconds(start: int, end: int, _: int) -> int:
    return round(state().runtime.elapsed_seconds(events[start], events[end]) * 1e9)


def _record_stream(device: int, stream: int, address: int) -> None:
    state().record_stream(live.get(address), device, stream)


ANSWERS: dict[int, Callable[[int, int, int], int | None]] = {
    Service.RAISE: _raise,
    Service.MOVE_STORAGE: _move_storage,
    Service.DEVICE_COUNT: lambda *_: len(current().runtime.gpus),
    Service.CHECK_DEVICE: lambda device, *_: state().check_device(device),
    Service.NEW_STREAM: lambda device, priority, _: state().take_stream(device, priority),
    Service.RECORD: _record,
    Service.WAIT: _wait,
    Service.QUERY_EVENT: lambda handle, *_: _query(events[handle]),
    Service.QUERY_STREAM: lambda device, stream, _: _query(enter(device, stream).stream),
    Service.SYNCHRONIZE_EVENT: _synchronize_event,
    Service.SYNCHRONIZE_STREAM: _synchronize_stream,
    Service.SYNCHRONIZE_DEVICE: _synchronize_device,
    Service.ELAPSED_NANOSECONDS: _elapsed_nanoseconds,
    Service.RECORD_STREAM: _record_stream,
    Service.IS_CAPTURING: _is_capturing,
}
