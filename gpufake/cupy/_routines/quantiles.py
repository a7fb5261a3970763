"""Medians, quantiles and percentiles."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from gpufake.cupy._core import copies, transfers, ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import require_array
from gpufake.cupy._core.reduction import (
    as_axis,
    builtin_reduction,
    host_cast,
)
from gpufake.cupy._core.transfers import specialized
from gpufake.cupy._routines import reductions, statistics
from gpufake.machine.values import HostArray, UndefinedValueError, assign
from gpufake.rules.cupy.reduction import reduced_axes, reduced_shape
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import expect

__all__ = ["median", "percentile", "quantile"]

_has_nan = builtin_reduction("_exists_nan", "T x", "bool y", lambda _, rows: (rows != rows).any(-1))
_nan_where = builtin_kernel(
    "cupy_where",
    "bool has_nan, T x",
    "T y",
    lambda has_nan, values, out: assign(out, np.where(has_nan, np.nan, values)),
)


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: Any = False
) -> ndarray:
    array, axis = require_array(a), as_axis(axis)
    ndim, shape = array.ndim, None
    if isinstance(axis, tuple):
        axes = reduced_axes(axis, ndim)
        shape = reduced_shape(array.shape, axes, keepdims)
        array, axis = copies.contiguous(_merge_last(array, axes)), -1
    if axis is not None and not -ndim <= axis < ndim:
        raise AxisError("Axis overrun")
    length = array.size if axis is None else array.shape[axis]
    lower, upper = (length - 1) // 2, length // 2

    work = array if overwrite_input else array.copy()
    if axis is None:
        work, axis = work.ravel(), 0
    work.partition([lower, upper], axis)
    key: list[Any] = [slice(None)] * work.ndim
    key[axis] = slice(lower, upper + 1)
    if keepdims and shape is None:
        key += [None] * (ndim - work.ndim)
    result = statistics.mean_kernel(work[tuple(key)], axis, None, out, keepdims)
    if work.dtype.kind in "fc":
        result.dtype.type(np.nan)  # As in CuPy, this raises for an `out` of integers.
        result = _nan_where(_has_nan(work, axis=axis, keepdims=keepdims), result)
    return result if shape is None else result.reshape(shape)


def _merge_last(array: ndarray, axes: tuple[int, ...]) -> ndarray:
    """The other axes in order, then one that stands for all of `axes`."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    return array.transpose([*kept, *axes]).reshape(*(array.shape[axis] for axis in kept), -1)


def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    interpolation: Any = None,
) -> ndarray:
    method = _chosen_method("percentile", method, interpolation)
    q = _as_levels(q) / 100
    if not _seems_in_range(q, "cupy.percentile"):
        raise ValueError("Percentiles must be in the range [0, 100]")
    return _quantile(require_array(a), q, axis, out, overwrite_input, method, keepdims)


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    interpolation: Any = None,
) -> ndarray:
    method = _chosen_method("quantile", method, interpolation)
    q = _as_levels(q)
    if not _seems_in_range(q, "cupy.quantile"):
        raise ValueError("Quantiles must be in the range [0, 1]")
    return _quantile(require_array(a), q, axis, out, overwrite_input, method, keepdims)


def _as_levels(q: Any) -> Any:
    q = specialized(q)
    return np.asarray(q) if isinstance(q, list) else q


def _chosen_method(function: str, method: str, interpolation: str | None) -> str:
    if interpolation is None:
        return method
    message = f"the `interpolation=` argument to {function} was renamed to `method=`"
    warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
    if method != "linear":
        raise TypeError(f"{function} takes `method` or `interpolation`, not both")
    return interpolation


def _seems_in_range(q: Any, reason: str) -> bool:
    """CuPy asks only that each bound holds for some element."""

    def holds_anywhere(mask: Any) -> bool:
        if not isinstance(mask, ndarray):
            return bool(np.any(mask))
        count = reductions.count_nonzero(mask)
        return reductions.checked_on_host(count, reason, if_unknown=expect(mask.size != 0))

    return holds_anywhere(q >= 0.0) and holds_anywhere(q <= 1.0)


def _quantile(
    array: ndarray, q: Any, axis: Any, out: Any, may_overwrite: bool, method: str, keepdims: Any
) -> ndarray:
    dtype = np.result_type(array.dtype, q.dtype if isinstance(q, ndarray) else q)
    fractions = transfers.array(q, copy=None)
    is_scalar = not fractions.ndim
    if fractions.ndim > 1:
        raise ValueError(f"Expected q to have a dimension of 1.\nActual: {fractions.ndim} != 1")
    if axis is None:
        axes = tuple(range(array.ndim))
        rows = array.ravel() if may_overwrite else array.flatten()
    else:
        # CuPy wraps an axis that is out of range, and ignores one that is repeated.
        listed = (axis,) if isinstance(axis, int) else axis
        axes = tuple(sorted({each % array.ndim for each in listed}))
        merged = _swapped_last(array.ndim, axes)
        rows = _merge_last(array, merged) if may_overwrite else _merge_last(array, merged).copy()
    rows.sort()

    positions = _positions(fractions.reshape(-1) * (rows.shape[-1] - 1.0), method)
    if positions.dtype == np.int32:
        result = views.move_axis(rows, -1, 0).take(positions, 0, out)
    else:
        if out is None:
            result = ndarray._empty(rows.shape[:-1] + positions.shape, dtype)
        elif not out.ndim:
            raise ValueError("Axis out of range: `out` needs a first axis, even for one quantile")
        else:
            result = views.move_axis(out, 0, -1)
        _interpolate(positions, rows, result)
        result = views.move_axis(result, -1, 0)
    if is_scalar:
        result = result.squeeze(0)
    if keepdims:
        shape = reduced_shape(array.shape, axes, True)
        result = result.reshape((-1, *shape) if fractions.size > 1 else shape)
    return copies.contiguous(result)


def _swapped_last(ndim: int, axes: tuple[int, ...]) -> tuple[int, ...]:
    """The order of `axes` once the others are swapped to the front. It decides what is copied."""
    order = list(range(ndim))
    for place, axis in enumerate(each for each in range(ndim) if each not in axes):
        order[place], order[axis] = order[axis], order[place]
    return tuple(order[ndim - len(axes) :])


def _positions(exact: ndarray, method: str) -> ndarray:
    """Where in a sorted row each quantile lies: int32 for an element, a float for between two."""
    roundings = {"lower": ufuncs.floor, "higher": ufuncs.ceil, "nearest": ufuncs.rint}
    if method in roundings:
        exact = roundings[method](exact).astype(np.int32)
    elif method == "midpoint":
        exact = 0.5 * (ufuncs.floor(exact) + ufuncs.ceil(exact))
    elif method != "linear":
        known = "'linear', 'lower', 'higher', 'midpoint' and 'nearest'"
        raise ValueError(f"CuPy does not support the method {method!r}; it has {known}")
    return exact


def _interpolate_on_host(positions: HostArray, rows: HostArray, out: HostArray) -> None:
    last = rows.shape[-1] - 1
    if not ((positions >= 0) & (positions <= last)).all():
        raise UndefinedValueError("the kernel reads outside the row")
    below = positions.astype(np.int64)
    weight = (positions - below).astype(out.dtype)
    # Past the end of a row the kernel reads the next one, with a weight of zero.
    starts = np.arange(0, rows.size, last + 1).reshape(*rows.shape[:-1], 1)
    low = rows.ravel()[starts + below]
    high = rows.ravel()[np.minimum(starts + below + 1, rows.size - 1)]
    gap = host_cast(high, out.dtype) - host_cast(low, out.dtype)
    assign(out, np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight)))


_interpolate = builtin_kernel(
    "cupy_percentile_weightnening", "S idx, raw T a", "U ret", _interpolate_on_host
)
