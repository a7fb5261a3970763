"""A runtime whose streams and events each have a real CuPy one behind them.

The real call comes first, so one that fails or finds work unfinished leaves the model unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import Gpu
from gpufake.machine.log import Log
from gpufake.machine.real_devices import RealDevice
from gpufake.machine.runtime import Clock, Runtime
from gpufake.machine.streams import Event, Stream, StreamKind
from gpufake.machine.values import ValueLimits
from gpufake.meta.device import Device


class BackedRuntime(Runtime):
    """`error_for` makes the exception that the program expects for one of CUDA's statuses."""

    def __init__(
        self,
        cupy: Any,
        devices: Sequence[RealDevice],
        limits: ValueLimits,
        log: Log,
        clock: Clock,
        error_for: Callable[[int], Exception],
    ) -> None:
        # Set first, since the base class may create per-thread streams.
        self.cuda = cupy.cuda
        self._error_for = error_for
        super().__init__([device.profile for device in devices], limits, log, clock)
        for gpu, device in zip(self.gpus, devices, strict=True):
            gpu.default_stream.real = self.cuda.Stream.null
            if device.stand_in is not None:
                message = (
                    f"no built-in profile matches {device.profile.name}, so predicted times use "
                    f"the rates of {device.stand_in.key}; give a profile as `gpu` to choose them"
                )
                self.note("backing", "warning", message)

    @contextmanager
    def _really_on(self, device: Device) -> Iterator[None]:
        """New objects and the default streams belong to whichever real device is current."""
        try:
            with self.cuda.Device(device.index):
                yield
        except self.cuda.runtime.CUDARuntimeError as error:
            raise self._error_for(error.status) from error

    def create_stream(self, gpu: Gpu, kind: StreamKind, priority: int = 0) -> Stream:
        if kind is StreamKind.PER_THREAD:
            stream = super().create_stream(gpu, kind)
            stream.real = self.cuda.Stream.ptds
            return stream
        with self._really_on(gpu):
            real = self.cuda.Stream(non_blocking=kind is StreamKind.NON_BLOCKING, priority=priority)
        return self.model_stream(real, gpu)

    def model_stream(self, real: Any, gpu: Gpu) -> Stream:
        """A new modelled stream in front of a real one that is not a default stream."""
        with self._really_on(gpu):
            kind = StreamKind.NON_BLOCKING if real.is_non_blocking else StreamKind.BLOCKING
            stream = super().create_stream(gpu, kind, real.priority)
        stream.real = real
        return stream

    def retire_stream(self, stream: Stream) -> None:
        super().retire_stream(stream)
        stream.real = None  # A memory pool may hold the modelled stream much longer.

    def create_event(
        self, gpu: Gpu, *, timing: bool, blocking: bool = False, interprocess: bool = False
    ) -> Event:
        with self._really_on(gpu):
            real = self.cuda.Event(blocking, not timing, interprocess)
        return Event(gpu, timing, real=real)

    def record(self, event: Event, stream: Stream) -> None:
        with self._really_on(stream.device):
            event.real.record(_real(stream))
        super().record(event, stream)

    def wait(self, stream: Stream, event: Event) -> None:
        with self._really_on(stream.device):
            _real(stream).wait_event(event.real)
        super().wait(stream, event)

    def query(self, target: Stream | Event) -> int:
        runtime = self.cuda.runtime
        poll = runtime.eventQuery if isinstance(target, Event) else runtime.streamQuery
        with self._really_on(target.device):
            status: int = poll(_real(target).ptr)
        if status == 0:
            super().synchronize(target, None)
        return status

    def synchronize(
        self, target: Stream | Event | Gpu, reason: str | None, is_hidden: bool = False
    ) -> None:
        if isinstance(target, Gpu):
            with self._really_on(target):
                self.cuda.runtime.deviceSynchronize()
        else:
            with self._really_on(target.device):
                _real(target).synchronize()
        super().synchronize(target, reason, is_hidden)

    def call_back(self, stream: Stream, function: Callable[[], object]) -> None:
        self.host_copies.stop("all that follows a callback on a real stream")
        with self._really_on(stream.device):
            _real(stream).launch_host_func(lambda _: function(), None)

    def elapsed_seconds(self, start: Event, end: Event) -> float:
        with self._really_on(start.device):
            measured: float = self.cuda.get_elapsed_time(start.real, end.real) / 1000
        for event in (start, end):
            super().synchronize(event, None)
        if start.mark and end.mark and self._predicted_seconds(start.mark, end.mark) > measured:
            message = (
                "this time was measured on the real streams, which do not run gpufake's "
                "operations; a longer time is predicted with them"
            )
            self.note("backing", "warning", message)
        return measured


def _real(modelled: Stream | Event) -> Any:
    if modelled.real is None:
        raise UnsupportedError("a CUDA stream that has been destroyed")
    return modelled.real
