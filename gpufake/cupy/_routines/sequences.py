"""Running totals in the array API's form, consecutive differences, and phase unwrapping."""

from __future__ import annotations

from collections.abc import Callable
from math import tau
from typing import Any

import numpy as np

from gpufake.cupy._core import ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import calculus, creation, scans, shaping
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.rules.cupy.index import replace_axes
from gpufake.symbolic.sizes import assume_or_false, expect_same, sym_max

__all__ = ["cumulative_prod", "cumulative_sum", "ediff1d", "unwrap"]


def _on_device(value: Any, name: str) -> ndarray:
    if not isinstance(value, ndarray):
        raise TypeError(f"`{name}` should be of type cupy.ndarray")
    return value


def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> ndarray:
    return _cumulate(scans.cumsum, x, axis, dtype, out, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> ndarray:
    return _cumulate(scans.cumprod, x, axis, dtype, out, 1 if include_initial else None)


def _cumulate(
    scan: Callable[..., ndarray], x: Any, axis: Any, dtype: Any, out: Any, initial: int | None
) -> ndarray:
    array = shaping.atleast_1d(_on_device(x, "x"))
    if axis is None and array.ndim > 1:
        raise ValueError("For arrays which have more than one dimension `axis` is required.")
    axis = 0 if axis is None else normalize_axis(axis, array.ndim)
    shape = replace_axes(array.shape, axis, axis + 1, (array.shape[axis] + (initial is not None),))
    if out is not None and not expect_same(out.shape, shape):
        raise ValueError(f"out.shape {out.shape} does not match expected shape {shape}")
    if initial is None:
        return scan(array, axis, dtype, out)
    widened = scans.default_type(array._layout.dtype) if dtype is None else dtype
    result: ndarray = ndarray._empty(shape, widened) if out is None else out
    result[shaping.along(axis, 0)] = initial
    scan(array, axis, dtype, result[shaping.along(axis, slice(1, None))])
    return result


def ediff1d(arr: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = _on_device(arr, "arr").ravel()
    del arr  # A temporary argument is freed once it has been copied.
    if to_begin is None and to_end is None:
        return flat[1:] - flat[:-1]
    to_begin = _border(to_begin, "to_begin", flat)
    to_end = _border(to_end, "to_end", flat)
    start, extra = (0 if border is None else border.size for border in (to_begin, to_end))
    stop = start + sym_max(flat.size - 1, 0)
    result = ndarray._empty((stop + extra,), flat.dtype)
    if not assume_or_false(start == 0):
        result[:start] = to_begin
    if not assume_or_false(extra == 0):
        result[stop:] = to_end
    ufuncs.subtract(flat[1:], flat[:-1], result[start:stop])
    return result


def _border(values: Any, name: str, array: ndarray) -> ndarray | None:
    if values is None:
        return None
    border = _on_device(values, name)
    if not np.can_cast(border.dtype, array.dtype, "same_kind"):
        raise TypeError(f"`{name}` of {border.dtype} cannot be cast to {array.dtype} as same_kind")
    return border.ravel()


def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = tau) -> ndarray:
    phases = creation.asarray(p)
    steps = calculus.diff(phases, axis=axis)
    dtype = np.result_type(steps.dtype, period)
    is_whole = dtype.kind in "iu"
    half = period // 2 if is_whole else period / 2
    low = -half
    wrapped = ufuncs.mod(steps - low, period) + low
    if not (is_whole and period % 2):
        # A step of exactly half a period keeps its sign.
        creation.copyto(wrapped, half, where=(wrapped == low) & (steps > 0))
    corrections = wrapped - steps
    creation.copyto(corrections, 0, where=abs(steps) < (period / 2 if discont is None else discont))
    result = creation.array(phases, dtype)
    rest = shaping.along(normalize_axis(axis, phases.ndim), slice(1, None))
    result[rest] = phases[rest] + scans.cumsum(corrections, axis)
    return result
