"""The bases of `torch.cuda.Stream` and `Event`, on the device-neutral ones that the shim serves."""

from __future__ import annotations

from typing import Any, Self

import torch

from gpufake.errors import UnsupportedError
from gpufake.torch import _state
from gpufake.torch._loading import shim
from gpufake.torch._state import HIGHEST_PRIORITY, priority_of, state
from gpufake.torch._supplying import assign, rebuild_classes, refusal, supply

_CUDA = 1  # c10::DeviceType


def _identify(device: int, stream_id: int | None = None) -> tuple[int, int, int]:
    """By default, the device's current stream."""
    device = shim.gpufake_current_device() if device < 0 else device
    state().check_device(device)
    return shim.gpufake_current_stream(device) if stream_id is None else stream_id, device, _CUDA


def _from_handle(handle: int, device: int) -> tuple[int, int, int]:
    if not handle:
        return _identify(device, 0)
    if (found := _state.stream_with_handle(handle)) is None:
        raise UnsupportedError("torch.cuda.ExternalStream", "of a stream that gpufake did not make")
    return _identify(*found)


class _CudaStreamBase(torch.Stream):
    def __new__(cls, priority: int = 0, stream_ptr: int | None = None, **identity: int) -> Self:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        if stream_ptr is not None:
            return super().__new__(cls, *_from_handle(stream_ptr, -1))
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, "cuda", priority=priority)

    @property
    def cuda_stream(self) -> int:
        return _state.stream_handle(self.device_index, self.stream_id)

    @property
    def priority(self) -> int:
        return priority_of(self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, HIGHEST_PRIORITY


class _CudaEventBase(torch.Event):
    _has_timing: bool
    _is_external: bool

    def __new__(cls, enable_timing: bool = False, **flags: bool) -> Self:
        event = super().__new__(cls, "cuda", enable_timing=bool(enable_timing))
        event._has_timing = bool(enable_timing)
        event._is_external = bool(flags.get("external"))
        return event

    def record(self, stream: Any = None) -> None:
        self._check_capture(stream)
        super().record(stream)

    def wait(self, stream: Any = None) -> None:
        self._check_capture(stream)
        super().wait(stream)

    def _check_capture(self, stream: Any) -> None:
        if self._is_external:
            stream = stream or torch.cuda.current_stream()
            context = _state.enter(stream.device_index, stream.stream_id)
            if context.stream in context.capturing:
                raise UnsupportedError("an external event inside a CUDA graph")

    def elapsed_time(self, other: Any) -> float:
        """The device-neutral method refuses subclasses."""
        if not isinstance(other, _CudaEventBase):
            raise RuntimeError("expected other to be a torch.cuda.Event object")
        if not (self._has_timing and other._has_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.event_id and other.event_id):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if self.device != other.device:
            raise torch.AcceleratorError("CUDA error: invalid resource handle")
        start, end = _state.events[self.event_id], _state.events[other.event_id]
        if start.mark is None or end.mark is None:
            raise UnsupportedError("the time between events that a CUDA graph records")
        return state().runtime.elapsed_seconds(start, end) * 1000

    @property
    def cuda_event(self) -> int:
        return self.event_id

    ipc_handle = refusal("torch.cuda.Event.ipc_handle")
    from_ipc_handle: Any = staticmethod(refusal("torch.cuda.Event.from_ipc_handle"))


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    torch._C._accelerator_setStream(torch.Stream(stream_id, device_index, device_type))


def _raw_stream(device: int) -> int:
    stream_id, device, _ = _identify(device)
    return _state.stream_handle(device, stream_id)


def apply() -> None:
    supply(
        "_cuda_",
        getCurrentStream=_identify,
        getDefaultStream=lambda device: _identify(device, 0),
        getCurrentRawStream=_raw_stream,
        getStreamFromExternal=_from_handle,
        setStream=_set_stream,
    )
    assign(torch._C, _CudaStreamBase=_CudaStreamBase, _CudaEventBase=_CudaEventBase)
    rebuild_classes(torch.cuda.streams)
