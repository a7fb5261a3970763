"""A 1-D transform over several GPUs: each takes a share of the batch, or of a lone signal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy.cuda.device import Device
from gpufake.cupy.cuda.stream import Stream, get_current_stream
from gpufake.errors import UnsupportedError
from gpufake.machine import values
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute, HostArray
from gpufake.rules.plan import UPDATE, Plan

#: The shortest lone signal that cuFFT splits among so many GPUs.
_SHORTEST = {2: 64, 4: 64, 8: 128, 16: 1024}


def listed_gpus(devices: Any) -> list[int]:
    if not isinstance(devices, int | tuple | list):
        raise ValueError('"devices" should be an int or an iterable of int.')
    return list(range(devices) if isinstance(devices, int) else devices)


def _check_lone_signal(length: int, count: int) -> None:
    subject = "For multi-GPU FFT with batch = 1, the"
    if length & (length - 1):
        raise ValueError(f"{subject} array size must be a power of 2.")
    if count not in _SHORTEST:
        raise ValueError(f"{subject} number of devices must be 2, 4, 8, or 16.")
    if length < _SHORTEST[count]:
        least = _SHORTEST[count]
        raise ValueError(
            f"For {count} GPUs, the array length must be at least {least} (you have {length})."
        )


class Spread:
    """`make_plan(length, batch)` gives a plan for one GPU, the current one."""

    def __init__(
        self,
        gpus: list[int],
        length: int,
        batch: int,
        dtype: np.dtype[Any],
        make_plan: Callable[[int, int], Any],
    ) -> None:
        count = len(gpus)
        self._gpus, self._dtype, self._is_split = gpus, dtype, batch == 1
        if self._is_split:
            _check_lone_signal(length, count)
            self._shapes = [(1, length // count)] * count
        else:
            self._shapes = [(len(range(i, batch, count)), length) for i in range(count)]
        if count < 2 or len(set(gpus)) < count or 1 < batch < count:
            raise UnsupportedError(f"a cuFFT plan for a batch of {batch} on the GPUs {gpus}")
        self.parts, self._gatherers = [], []
        for gpu, (rows, columns) in zip(gpus, self._shapes, strict=True):
            with Device(gpu):
                self.parts.append(make_plan(columns, rows))
                self._gatherers.append(Stream())
        self._scatterers: dict[int, list[Stream]] = {}
        self._scatterers_on(current().gpu.index)
        self._buffers: list[ndarray] = []

    def _scatterers_on(self, gpu: int) -> list[Stream]:
        if gpu not in self._gpus:
            raise AssertionError(f"device {gpu} is not one of the plan's, {self._gpus}")
        if gpu not in self._scatterers:
            with Device(gpu):
                self._scatterers[gpu] = [Stream() for _ in self._gpus]
        return self._scatterers[gpu]

    def _allocate(self) -> list[ndarray]:
        buffers = []
        for gpu, shape in zip(self._gpus, self._shapes, strict=True):
            with Device(gpu):
                buffers.append(ndarray(shape, self._dtype))
        return buffers

    def _shares(self, array: Any) -> Iterator[tuple[ndarray, Any]]:
        """Each buffer, and its part of the array."""
        sizes = [buffer.size for buffer in self._buffers]
        if not (array.flags.c_contiguous and array.size == sum(sizes)):
            raise AssertionError("the array must be C-contiguous, and of the plan's size")
        if array.dtype != self._dtype:
            raise UnsupportedError(f"a cuFFT plan over several GPUs for {array.dtype} data")
        flat = array.ravel()
        for buffer, end in zip(self._buffers, accumulate(sizes), strict=True):
            yield buffer, flat[end - buffer.size : end]

    def transform(self, a: Any, out: Any, direction: int, on_host: Compute) -> None:
        if isinstance(a, list):
            raise NotImplementedError("User-managed buffer area is not yet supported.")
        if not all(isinstance(each, ndarray | np.ndarray) for each in (a, out)):
            raise ValueError("a plan over several GPUs takes arrays of CuPy or NumPy")
        self._buffers = self._buffers or self._allocate()
        self._scatter(a)
        if self._is_split:
            self._transform_split(direction, on_host)
        else:
            for part, buffer in zip(self.parts, self._buffers, strict=True):
                with buffer.device, Stream.null:
                    part.fft(buffer, buffer, direction)
        self._gather(out)

    def _scatter(self, a: Any) -> None:
        if isinstance(a, ndarray):
            pairs = list(self._shares(a))
            _copy_at_once(pairs, self._scatterers_on(a.device.id))
            return
        for buffer, share in self._shares(a):
            with buffer.device:
                buffer.data.copy_from_host(share.ctypes.data, share.nbytes)

    def _gather(self, out: Any) -> None:
        if isinstance(out, ndarray):
            if self._is_split:
                self._reorder()
            _copy_at_once([(share, buffer) for buffer, share in self._shares(out)], self._gatherers)
            return
        for buffer, share in self._shares(out):
            with buffer.device:
                buffer.data.copy_to_host(share.ctypes.data, share.nbytes)

    def _transform_split(self, direction: int, on_host: Compute) -> None:
        """Each GPU's launch has the cost of its share. The values come from the whole signal."""
        runtime = current().runtime
        message = "the time of an FFT that is split among GPUs leaves out their exchange of data"
        runtime.note("estimate", "note", message)
        for buffer in self._buffers:
            with buffer.device, Stream.null:
                plan = infer("cupy.fft", buffer._layout, buffer._layout)
                launch(plan, (buffer, buffer), ndarray, _keep_values)

        def compute(*shares: HostArray) -> None:
            signal = np.concatenate(shares, axis=1)
            on_host(direction, signal, signal)
            for share, result in zip(shares, np.hsplit(signal, len(shares)), strict=True):
                share[...] = result

        layouts = tuple(buffer._layout for buffer in self._buffers)
        whole = Plan("fft", layouts, (), (UPDATE,) * len(layouts))
        values.update(whole, self._buffers, compute, (), runtime.limits)

    def _reorder(self) -> None:
        """cuFFT leaves a split signal shuffled, so CuPy has it copied to new buffers."""
        shuffled, self._buffers = self._buffers, self._allocate()
        for source, target in zip(shuffled, self._buffers, strict=True):
            with target.device:
                target.data.copy_from_device(source.data, source.nbytes)
        for gpu in self._gpus:
            with Device(gpu):
                Stream.null.synchronize()


@overwrites
def _keep_values(source: HostArray, target: HostArray) -> None:
    """They are the same memory."""


def _copy_at_once(pairs: list[tuple[ndarray, ndarray]], streams: list[Stream]) -> None:
    """Each pair is a target and a source, whose device the stream is on."""
    get_current_stream().synchronize()
    finished = None
    for (target, source), stream in zip(pairs, streams, strict=True):
        with source.device:
            target.data.copy_from_device_async(source.data, source.nbytes, stream)
            if finished is not None:
                stream.wait_event(finished)
            finished = stream.record()
    assert finished is not None
    finished.synchronize()
