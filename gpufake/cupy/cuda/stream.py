"""`cupy.cuda.Stream` and `Event`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

from gpufake.cupy._core import queues
from gpufake.cupy.cuda import _capturing, _handles
from gpufake.cupy.cuda._errors import INVALID_HANDLE, CUDADriverError
from gpufake.cupy.cuda.device import gpu_at
from gpufake.cupy.cuda.graph import Graph
from gpufake.machine import streams
from gpufake.machine.capture import Mode
from gpufake.machine.runtime import Runtime, current
from gpufake.sites import program_stack_level

_CURRENT_DEVICE = -1
_Modelled = TypeVar("_Modelled", streams.Stream, streams.Event)


def _on_active_machine(modelled: _Modelled) -> _Modelled:
    if modelled.device not in current().runtime.gpus:
        raise RuntimeError(
            f"this {type(modelled).__name__.lower()} belongs to another gpufake.Machine; "
            "use it inside that machine's block"
        )
    return modelled


class Event:
    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess and not disable_timing:
            raise ValueError("Timing must be disabled for interprocess events")
        self.ptr, self._modelled = _handles.create_event(
            timing=not disable_timing, blocking=bool(block), interprocess=bool(interprocess)
        )

    def _resolve(self) -> streams.Event:
        return _on_active_machine(self._modelled)

    @property
    def done(self) -> bool:
        return current().runtime.query(self._resolve()) == 0

    def record(self, stream: Any = None) -> None:
        _handles.record(self._resolve(), current().stream if stream is None else stream._resolve())

    def synchronize(self) -> None:
        current().runtime.synchronize(self._resolve(), "Event.synchronize")


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """Milliseconds between two recorded events: predicted, or on a backed machine measured."""
    return _handles.elapsed_milliseconds(start_event._resolve(), end_event._resolve())


class _BaseStream:
    #: None for the default streams, which stand for a different one on each device or thread.
    _modelled: streams.Stream | None = None

    def __init__(self, ptr: int, device_id: int) -> None:
        self.ptr = ptr
        self.device_id = device_id
        if ptr not in (queues.NULL, queues.LEGACY, queues.PER_THREAD):
            self._modelled = queues.stream_at(ptr)

    def _resolve(self) -> streams.Stream:
        if self._modelled is None:
            return queues.stream_at(self.ptr)
        return _on_active_machine(self._modelled)

    def _for_launch(self) -> streams.Stream:
        """The modelled stream, which must be of the current device."""
        stream, gpu = self._resolve(), current().gpu
        if stream.device is not gpu:
            error = CUDADriverError(INVALID_HANDLE)
            error.add_note(f"The stream is of {stream.device.name}, but {gpu.name} is current.")
            raise error
        return stream

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BaseStream) and self.ptr == other.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.ptr} (device {self.device_id})>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __enter__(self) -> Self:
        self.use()
        context = current()
        context.extension(_Selection).entered.append((context.gpu.index, self))
        return self

    def __exit__(self, *args: object) -> None:
        context = current()
        entered = context.extension(_Selection).entered
        device, _ = entered.pop()
        # CuPy goes back to the enclosing block's stream, forgetting any call of `use`.
        outer = next((s for index, s in reversed(entered) if index == device), _default_stream())
        if outer._modelled is None:
            device = context.gpu.index  # A default stream is that of whichever device is current.
        with context.on_device(device):
            outer.use()

    def use(self) -> Self:
        context, stream = current(), self._resolve()
        index = context.gpu.index
        home = stream.device.index if self.device_id == _CURRENT_DEVICE else self.device_id
        if home != index:
            raise RuntimeError(
                f"The device that the stream is created on ({home}) "
                f"does not match with the current device ({index})"
            )
        context.set_stream(context.default_stream(context.gpu) if self.ptr == 0 else stream)
        context.extension(_Selection).by_device[index] = self
        return self

    @property
    def done(self) -> bool:
        return current().runtime.query(self._resolve()) == 0

    def synchronize(self) -> None:
        current().runtime.synchronize(self._resolve(), "Stream.synchronize")

    def add_callback(self, callback: Callable[[Any, int, Any], object], arg: Any) -> None:
        _capturing.check_callback(self._resolve())
        current().runtime.call_back(self._resolve(), lambda: callback(self, 0, arg))

    def launch_host_func(self, callback: Callable[[Any], object], arg: Any) -> None:
        current().runtime.call_back(self._resolve(), lambda: callback(arg))

    def record(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        current().runtime.wait(self._resolve(), event._resolve())

    def begin_capture(self, mode: int | None = None) -> None:
        if self.ptr in (queues.NULL, queues.LEGACY):
            raise RuntimeError("cannot capture on the default (legacy) stream")
        _capturing.begin(self._resolve(), Mode.RELAXED if mode is None else mode)

    def end_capture(self) -> Graph:
        return Graph._over(_capturing.end(self._resolve()))

    def is_capturing(self) -> bool:
        return _capturing.is_capturing(self._resolve())

    @property
    def is_non_blocking(self) -> bool:
        return self._resolve().kind is streams.StreamKind.NON_BLOCKING

    @property
    def priority(self) -> int:
        return self._resolve().priority


class Stream(_BaseStream):
    null: ClassVar[Stream]
    ptds: ClassVar[Stream]
    #: The machine to tell when the stream is destroyed, if this object created it.
    _creator: Runtime | None = None
    _lender: object = None

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        if null or ptds:
            super().__init__(queues.NULL if null else queues.PER_THREAD, _CURRENT_DEVICE)
            return
        stream = _handles.create_stream(non_blocking=non_blocking, priority=priority or 0)
        super().__init__(queues.handle_of(stream), stream.device.index)
        self._creator = current().runtime

    def __del__(self) -> None:
        if self._creator is not None and self._modelled is not None:
            self._creator.retire_stream(self._modelled)

    @classmethod
    def from_external(cls, obj: Any) -> Self:
        if not hasattr(obj, "__cuda_stream__"):
            raise TypeError(f"{type(obj).__name__} does not implement __cuda_stream__")
        match obj.__cuda_stream__():
            case (0, int(handle)):
                stream = cls.__new__(cls)
                _BaseStream.__init__(stream, handle, _CURRENT_DEVICE)
                stream._lender = obj
                return stream
            case answer:
                raise TypeError(
                    f"__cuda_stream__() must return a 2-tuple of 0 and a handle, not {answer!r}"
                )


class ExternalStream(_BaseStream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        message = "ExternalStream is deprecated. Use Stream.from_external() instead."
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
        super().__init__(ptr, device_id)


Stream.null = Stream(null=True)
Stream.ptds = Stream(ptds=True)


class _Selection:
    """The objects behind one thread's current streams."""

    def __init__(self) -> None:
        self.by_device: dict[int, _BaseStream] = {}
        self.entered: list[tuple[int, _BaseStream]] = []


def _default_stream() -> Stream:
    return Stream.ptds if current().defaults_to_per_thread else Stream.null


def get_current_stream(device_id: int = -1) -> _BaseStream:
    context = current()
    gpu = context.gpu if device_id == _CURRENT_DEVICE else gpu_at(device_id)
    return context.extension(_Selection).by_device.get(gpu.index) or _default_stream()
