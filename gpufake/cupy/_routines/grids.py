"""Evenly spaced samples, and grids of coordinates."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._core import ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import numpy_dtype
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._core.ufunc_values import counted_blocks
from gpufake.cupy._routines import creation, logic, shaping
from gpufake.machine.computation import overwrites
from gpufake.machine.values import HostArray
from gpufake.meta.strides import firmly
from gpufake.symbolic.sizes import (
    Size,
    Symbolic,
    as_size,
    assume_or_false,
    expect,
    known_true,
    sym_max,
)

__all__ = ["indices", "linspace", "logspace", "meshgrid", "mgrid", "ogrid"]


@overwrites
def _space(start: HostArray, step: HostArray, divisor: HostArray, out: HostArray) -> None:
    for counts, block in counted_blocks(out, np.float64):
        counts *= step
        if divisor != 1:
            counts /= divisor
        np.add(counts, start, out=block, casting="unsafe")


_linspace = builtin_kernel(
    "cupy_linspace", "float64 start, float64 step, float64 divisor", "T out", _space
)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    # As a NumPy integer, the number of intervals takes part in type promotion.
    points: Any = num if isinstance(num, np.integer) else as_size(num)
    num = as_size(num)
    if not expect(num >= 0):
        raise ValueError("linspace with num<0 is not supported")
    start, stop = _as_limit(start), _as_limit(stop)
    working = np.result_type(*map(_type_of, (start, stop)), 0.0)
    intervals = points - 1 if endpoint else points
    has_arrays = isinstance(start, ndarray) or isinstance(stop, ndarray)
    if retstep:
        firmly(num <= 1 if has_arrays else intervals <= 0)  # Then the step is NaN, with no shape.
    if has_arrays:
        span = stop - start
        samples, step = _between_arrays(start, span, num, intervals, working)
        if endpoint and not assume_or_false(num <= 1):
            samples[-1 if known_true(num > 0) else slice(-1, None)] = stop
        samples = views.move_axis(samples, 0, axis)
    else:
        samples, step = _between_scalars(start, stop, num, intervals, working)
        if not assume_or_false(intervals <= 0):
            last = _as_float(stop)  # CuPy refuses a complex stop even where it is left out.
            if endpoint:
                # An unsigned count of 0 wraps to many intervals, and fails here as in CuPy.
                (samples[-1] if isinstance(num, int) else views.last_element(samples)).fill(last)
    if dtype is not None and numpy_dtype(dtype).kind in "iu":
        ufuncs.floor(samples, out=samples)
    samples = samples.astype(working if dtype is None else dtype, copy=False)
    return (samples, step) if retstep else samples


def _as_limit(value: Any) -> Any:
    """A scalar, or a floating-point array on the device."""
    is_real_array = isinstance(value, ndarray) and value.dtype.kind == "f"
    if is_real_array or is_scalar(value):
        return value
    return creation.asarray(value) * 1.0


def _type_of(limit: Any) -> Any:
    if isinstance(limit, Symbolic):
        return limit.python_type()
    return limit.dtype if isinstance(limit, ndarray) else limit


def _as_float(value: Any) -> Any:
    return value if isinstance(value, Symbolic) else float(value)


def _between_scalars(
    start: Any, stop: Any, count: Size, intervals: Size, dtype: Any
) -> tuple[ndarray, Any]:
    samples = creation.empty((count,), dtype)
    if assume_or_false(intervals <= 0):
        samples.fill(start)
        return samples, float("nan")
    span = _as_float(stop - start)
    step = span / sym_max(intervals, 1)
    # A step that underflows is divided out last.
    _linspace(start, *((span, intervals) if known_true(step == 0) else (step, 1)), samples)
    return samples, step


def _between_arrays(
    start: Any, span: ndarray, count: Size, intervals: Size, dtype: Any
) -> tuple[ndarray, Any]:
    samples = shaping.lying_along(creation.arange(count, dtype=dtype), 0, span.ndim + 1)
    step: Any = float("nan")
    factor = span
    if not assume_or_false(count <= 1):
        step = span / sym_max(intervals, 1)
        if logic.peek((step == 0).any(), "linspace"):
            samples /= intervals
        else:
            factor = step
    samples = samples * factor
    samples += start
    return samples, step


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    if dtype is not None and numpy_dtype(dtype).kind in "iu":
        exponents = exponents.astype(np.float64)
    powers = ufuncs.power(base, exponents)
    return powers if dtype is None else powers.astype(dtype)


def meshgrid(*xi: Any, **kwargs: Any) -> tuple[ndarray, ...]:
    indexing = kwargs.pop("indexing", "xy")
    wants_copies, is_sparse = kwargs.pop("copy", True), kwargs.pop("sparse", False)
    if kwargs:
        raise TypeError(f"meshgrid() got an unexpected keyword argument '{next(iter(kwargs))}'")
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    if not all(x.ndim == 1 and isinstance(x, ndarray) for x in xi):
        raise ValueError("each input has to be a 1-d cupy.ndarray")
    if len(xi) < 2:
        return xi
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" else range(len(xi))
    meshes = tuple(_with_new_axes(x, axis, len(xi)) for x, axis in zip(xi, axes, strict=True))
    if not is_sparse:
        meshes = shaping.broadcast_arrays(*meshes)
    return tuple(mesh.copy() for mesh in meshes) if wants_copies else meshes


def _with_new_axes(vector: ndarray, axis: int, rank: int) -> ndarray:
    """By indexing, which gives the new axes other strides than reshaping does."""
    return vector[tuple(slice(None) if place == axis else None for place in range(rank))]


def indices(dimensions: Any, dtype: Any = int) -> ndarray:
    shape = tuple(dimensions)
    result = creation.empty((len(shape), *shape), dtype)
    for axis, length in enumerate(shape):
        result[axis] = shaping.lying_along(creation.arange(length, dtype=dtype), axis, len(shape))
    return result


def _start_and_step(key: slice) -> tuple[Any, Any]:
    return 0 if key.start is None else key.start, 1 if key.step is None else key.step


def _point_count(key: slice) -> Size:
    """The length of a grid's axis. An imaginary step is a number of points."""
    start, step = _start_and_step(key)
    if isinstance(step, complex):
        return int(abs(step))
    return creation.range_length(start, key.stop, step)


def _progression(key: slice) -> tuple[Any, Any]:
    """The first point, and the distance to the next."""
    start, step = _start_and_step(key)
    if not isinstance(step, complex):
        return start, step
    count = _point_count(key)
    return start, 1 if count == 1 else (key.stop - start) / (count - 1)


def _single_axis(key: slice) -> Any:
    start, step = _start_and_step(key)
    if not isinstance(step, complex):
        return creation.arange(start, key.stop, step)
    # With one slice, CuPy does not round the number of intervals.
    distance = (key.stop - start) / (abs(step) - 1 or 1)
    return creation.arange(_point_count(key), dtype=float) * distance + start


class nd_grid:
    """`mgrid` and `ogrid`, which are indexed with one slice for each axis."""

    def __init__(self, sparse: bool = False) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _single_axis(key)
        bounds = [bound for each in key for bound in (each.start, each.stop, each.step)]
        dtype = (
            float if any(isinstance(_type_of(bound), float | complex) for bound in bounds) else int
        )
        shape = [_point_count(each) for each in key]
        grid: Any = (
            [creation.arange(n, dtype=dtype) for n in shape]
            if self.sparse
            else indices(shape, dtype)
        )
        for axis, (start, step) in enumerate(map(_progression, key)):
            grid[axis] = grid[axis] * step + start
        if self.sparse:
            return [_with_new_axes(line, axis, len(key)) for axis, line in enumerate(grid)]
        return grid

    def __len__(self) -> int:
        return 0


mgrid = nd_grid()
ogrid = nd_grid(sparse=True)
