"""Fourier transforms, which PyTorch carries out as passes of cuFFT over up to three axes each."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from gpufake.meta.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, dense, steps, wrap_axis
from gpufake.rules.aten.checks import require, require_kernel
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.promotion import COMPLEX32, COMPLEXES, complex_type, real_type
from gpufake.rules.fourier import transform_effort, work_area_bytes
from gpufake.symbolic.sizes import Shape, Size

_AXES_IN_A_PASS = 3
_Axes = tuple[int, ...]


class _Passes:
    """Follows the layout from pass to pass, and the temporaries of the pass that has the most."""

    def __init__(self) -> None:
        #: Temporaries that last until the end.
        self.held: list[Size] = []
        self.scratch: tuple[Size, ...] = ()
        self.work_area: Size = 0

    def reach(self, *copies: Size) -> None:
        self.scratch = max(self.scratch, (*self.held, *copies), key=sum)

    def transform(self, source: TensorMeta, axes: _Axes, shape: Shape, dtype: DType) -> TensorMeta:
        """The other axes become one batch, and the result has the transformed ones innermost."""
        others = _outermost_first(source, [a for a in range(source.ndim) if a not in axes])
        lengths = tuple(max(source.shape[axis], shape[axis]) for axis in axes)
        if dtype.kind == "f":
            lengths = tuple(shape[axis] for axis in axes)
        is_half = real_type(dtype) is FLOAT16
        require(
            not is_half or _are_powers_of_two(lengths),
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
            f"precision, but got a signal size of{list(lengths)}",
        )
        is_copied = not _is_readable(source, others, axes, is_half)
        self.reach(*(source.nbytes,) * is_copied)
        result = dense(shape, dtype, (*others, *axes))
        spectrum = source if dtype.kind == "f" else result
        count, is_real = prod(shape[axis] for axis in others), dtype.kind != source.dtype.kind
        area = work_area_bytes(lengths, count, spectrum.dtype.itemsize, is_real=is_real)
        # The model was fitted to contiguous signals. Others may be gathered first.
        is_strided = not is_copied and steps(source)[axes[-1]] != 1
        self.work_area = max(self.work_area, area, spectrum.nbytes * is_strided)
        return result

    def complex_transforms(self, source: TensorMeta, axes: Sequence[int]) -> TensorMeta:
        """Passes after the first alternate between two buffers."""
        remaining = list(axes)
        while remaining:
            if len(remaining) < len(axes) and not self.held:
                self.held.append(source.nbytes)
            remaining = _outermost_first(source, remaining)
            innermost = tuple(remaining[-_AXES_IN_A_PASS:])
            source = self.transform(source, innermost, source.shape, source.dtype)
            del remaining[-_AXES_IN_A_PASS:]
        return source

    def result(self, call: Call, source: TensorMeta, target: TensorMeta, axes: _Axes) -> Result:
        signal, spectrum = (target, source) if target.dtype.kind == "f" else (source, target)
        effort = transform_effort(signal, spectrum, axes)
        return Result(
            (target,),
            flops=effort.flops,
            dtype=real_type(signal.dtype),
            traffic=effort.traffic,
            work=effort.work,
            scratch=self.scratch + (target.nbytes,) * (call.form == "out"),
            workspace=(self.work_area,) if self.work_area else (),
            casts_result=True,
        )


def _outermost_first(source: TensorMeta, axes: Sequence[int]) -> list[int]:
    return sorted(axes, key=lambda axis: -source.strides[axis])


def _are_powers_of_two(lengths: Shape) -> bool:
    return not any(length & (length - 1) for length in lengths)


def _is_readable(source: TensorMeta, others: Sequence[int], axes: _Axes, is_half: bool) -> bool:
    """cuFFT takes one stride for the batch, and signals that lie within larger dense ones."""
    shape, strides = source.shape, steps(source)
    batch = [axis for axis in others if shape[axis] != 1]
    if any(strides[a] != strides[b] * shape[b] for a, b in pairwise(batch)):
        return False
    signal = [strides[axis] for axis in axes if shape[axis] != 1]
    if shape[axes[-1]] != 1 and is_half and signal[-1] != 1:
        return False
    if not all(signal) or not all(strides[axis] for axis in batch):
        return False
    return not any(outer % inner for outer, inner in pairwise(signal))


def _takes_one_pass(axes: _Axes) -> bool:
    return len(axes) <= _AXES_IN_A_PASS and axes[:2] != (0, 1)


def _wrapped(source: TensorMeta, axes: _Axes) -> _Axes:
    require(source.ndim or not axes, "a tensor with no dimensions has no Fourier transform")
    wrapped = tuple(wrap_axis(axis, source.ndim) for axis in axes)
    require(len(set(wrapped)) == len(axes), "FFT dims must be unique")
    require(all(source.shape[axis] for axis in wrapped), "Invalid number of data points (0)")
    return wrapped


def _resized(shape: Shape, axis: int, length: Size) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


@aten_rule("_fft_c2c")
def complex_to_complex(call: Call, source: TensorMeta, axes: _Axes, *options: int) -> Result:
    require_kernel("fft_c2c", source, COMPLEXES)
    if not (axes := _wrapped(source, axes)):
        return Result((like(source),))
    passes = _Passes()
    return passes.result(call, source, passes.complex_transforms(source, axes), axes)


@aten_rule("_fft_r2c")
def real_to_complex(
    call: Call, source: TensorMeta, axes: _Axes, normalization: int, is_one_sided: bool
) -> Result:
    require_kernel("fft_r2c", source)
    require(axes := _wrapped(source, axes), "a real transform needs at least one dimension")
    passes, signal, last = _Passes(), source, axes[-1]
    half = _resized(source.shape, last, source.shape[last] // 2 + 1)
    shape, dtype = half if is_one_sided else source.shape, complex_type(source.dtype)
    is_narrow = source.dtype is BFLOAT16 and call.capability >= (8, 0) and _takes_one_pass(axes)
    is_narrow = is_narrow and _are_powers_of_two(tuple(source.shape[axis] for axis in axes))
    if is_narrow:  # cuFFT gives pairs of bfloat16, which are widened and then mirrored.
        passes.reach(
            prod(half) * COMPLEX32.itemsize, *(prod(half) * dtype.itemsize,) * (half != shape)
        )
    elif source.dtype is BFLOAT16:
        signal = like(source, FLOAT32)
        passes.held.append(signal.nbytes)

    if _takes_one_pass(axes):
        return passes.result(call, source, passes.transform(signal, axes, shape, dtype), axes)
    target = passes.transform(signal, (last,), half, dtype)
    passes.held.append(prod(shape) * dtype.itemsize)
    target = passes.complex_transforms(target, axes[:-1])
    return passes.result(call, source, target if half == shape else dense(shape, dtype), axes)


@aten_rule("_fft_c2r")
def complex_to_real(
    call: Call, source: TensorMeta, axes: _Axes, normalization: int, length: int
) -> Result:
    require_kernel("fft_c2r", source, COMPLEXES)
    require(axes := _wrapped(source, axes), "a real transform needs at least one dimension")
    passes, shape = _Passes(), _resized(source.shape, axes[-1], length)
    # cuFFT may overwrite the spectrum, so it gets a copy, or what the other passes leave.
    if _takes_one_pass(axes):
        spectrum, final = dense(source.shape, source.dtype), axes
    else:
        spectrum, final = passes.complex_transforms(source, axes[:-1]), axes[-1:]
        passes.scratch += (spectrum.nbytes,)
    passes.held = [spectrum.nbytes]
    target = passes.transform(spectrum, final, shape, real_type(source.dtype))
    return passes.result(call, source, target, axes)
