"""Means, variances and order statistics."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from gpufake.cupy._core import copies, transfers, ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import require_array
from gpufake.cupy._core.reduction import (
    as_axis,
    builtin_reduction,
    create_reduction_func,
    host_cast,
)
from gpufake.cupy._routines import reductions
from gpufake.machine.values import HostArray, UndefinedValueError, assign
from gpufake.meta import dtypes
from gpufake.meta.dtypes import DType
from gpufake.rules.cupy.reduction import reduced_axes, reduced_count, reduced_shape
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import expect, guard_or_false, guard_same

__all__ = [
    "average",
    "mean",
    "median",
    "nanmean",
    "nanstd",
    "nanvar",
    "percentile",
    "quantile",
    "std",
    "var",
]

# Means


def _mean_on_host(dtype: np.dtype[Any], rows: HostArray) -> Any:
    return reductions.in_accumulator(dtype, rows).sum(-1) / rows.shape[-1]


def _nanmean_on_host(dtype: np.dtype[Any], rows: HostArray) -> Any:
    return np.nansum(reductions.in_accumulator(dtype, rows), -1) / (rows == rows).sum(-1)


_mean_kernel = create_reduction_func(
    "cupy_mean",
    [*(f"{code}->d" for code in "?BhHiIlLqQ"), *"EefdFD"],
    identity=0,
    on_host=_mean_on_host,
)
_nanmean_kernel = create_reduction_func("cupy_nanmean", "eEfdFD", on_host=_nanmean_on_host)


def _mean_types(own: DType, dtype: Any) -> tuple[DType | None, DType | None]:
    """The types to add in and to convert the result to. None leaves the array's own."""
    if dtype is not None:
        asked = as_dtype(dtype)
        return dtypes.FLOAT64 if asked.kind in "biu" else asked, asked
    if own.kind in "biu":
        return dtypes.FLOAT64, dtypes.FLOAT64
    return (dtypes.FLOAT32, own) if own.itemsize == 2 else (None, None)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    if not isinstance(a, ndarray):
        return reductions.by_method(a, "mean", axis=axis, dtype=dtype, out=out, keepdims=keepdims)
    sum_type, result_type = _mean_types(a._meta.dtype, dtype)
    result = None
    if not a._meta.is_empty:
        result = reductions.cub_sum.attempt(a, axis, sum_type, out, keepdims)
    if result is None:
        result = _mean_kernel(a, axis, sum_type, out, keepdims)
    else:
        ufuncs.true_divide(result, a.size // result.size, out=result, casting="unsafe")
    return result if result_type is None or out is not None else result.astype(result_type)


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    return (mean if a.dtype.kind in "biu" else _nanmean_kernel)(a, axis, dtype, out, keepdims)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    array = transfers.array(a, copy=None)
    total: Any
    if weights is None:
        result = mean(array, axis, keepdims=keepdims)
        count = array.size // result.size
        total = result.dtype.type(count) if returned else None
    else:
        weights = transfers.array(weights, copy=None)
        at_least = [np.float64] if array.dtype.kind in "biu" else []
        dtype = np.result_type(array.dtype, weights.dtype, *at_least)
        weights = _along_axis(weights, array, axis)
        total = weights.sum(axis, dtype, None, keepdims)
        if reductions.checked_on_host((total == 0.0).any(), "cupy.average", if_unknown=False):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = ufuncs.multiply(array, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    if not returned:
        return result
    if not guard_same(total.shape, result.shape):
        total = views.broadcast_to(transfers.array(total), result.shape).copy()
    return result, total


def _along_axis(weights: ndarray, array: ndarray, axis: Any) -> ndarray:
    """The weights in a shape that broadcasts against the array."""
    if array.shape == weights.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.ndim != 1:
        raise TypeError("1D weights expected when shapes of a and weights differ.")
    if not expect(weights.size == array.shape[axis]):
        raise ValueError("Length of weights not compatible with specified axis.")
    return views.broadcast_to(weights, (1,) * (array.ndim - 1) + weights.shape).swapaxes(-1, axis)


# Variances


def _squared_distances(rows: HostArray, centres: HostArray) -> HostArray:
    if centres.dtype.kind == "u" and centres.itemsize >= 4:
        raise UndefinedValueError("the kernel's unsigned differences wrap round")
    distances: HostArray = np.abs(rows.astype(np.complex128) - centres.astype(np.complex128))
    return distances * distances


def _var_on_host(dtype: Any, rows: HostArray, means: HostArray, scale: HostArray) -> Any:
    if not rows.shape[-1]:
        raise UndefinedValueError("the scale of an empty slice is not among its elements")
    return host_cast(_squared_distances(rows, means).sum(-1), dtype) * scale[..., 0]


def _nanvar_on_host(
    _: object, rows: HostArray, sums: HostArray, counts: HostArray, ddof: HostArray
) -> Any:
    squares = np.where(rows == rows, _squared_distances(rows, sums / counts), 0)
    return (squares / np.maximum(counts - ddof, 0)).sum(-1)


_var_kernels = {
    result: builtin_reduction(
        f"cupy_var_core_{result}", f"S x, T mean, {scale} alpha", f"{result} out", _var_on_host
    )
    for result, scale in [("float16", "float32"), ("float32", "float32"), ("float64", "float64")]
}
_var_into = builtin_reduction("cupy_var_core_out", "S x, T mean, U alpha", "U out", _var_on_host)
_count_numbers = create_reduction_func(
    "cupy_count_non_nan",
    [f"{code}->q" for code in "eEfdFD"],
    identity=0,
    on_host=lambda _, rows: (rows == rows).sum(-1),
)
_nanvar_kernels = {
    case: builtin_reduction(
        "_nanvar_core", f"{x} x, {total} sum, int64 n, int64 ddof", f"{out} out", _nanvar_on_host
    )
    for case, x, total, out in [
        ("real", "S", "T", "S"),
        ("out", "S", "T", "U"),
        ("complex64", "complex64", "complex64", "float32"),
        ("complex128", "complex128", "complex128", "float64"),
    ]
}


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> ndarray:
    if not isinstance(a, ndarray):
        options = {"axis": axis, "dtype": dtype, "out": out, "ddof": ddof, "keepdims": keepdims}
        return reductions.by_method(a, "var", **options)
    axes = tuple(range(a.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    # With `dtype`, CuPy takes the mean in the array's own type, even an integer one.
    mean_type = dtypes.FLOAT64 if dtype is None and a.dtype.kind in "biu" else a._meta.dtype
    result_type = dtypes.real_part(mean_type) if dtype is None else as_dtype(dtype)
    freedom = reduced_count(a.shape, axes) - ddof
    scale = math.nan if guard_or_false(freedom <= 0) else 1.0 / freedom
    means = mean(a, axes, mean_type, None, True)
    if out is None:
        kernel = _var_kernels.get(result_type.name, _var_kernels["float64"])
        return kernel(a, means, scale, axis=axes, keepdims=keepdims)
    result = _var_into(a, means, scale, out, axis=axes, keepdims=keepdims)
    return result.astype(result_type, copy=False)


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> ndarray:
    if not isinstance(a, ndarray):
        options = {"axis": axis, "dtype": dtype, "out": out, "ddof": ddof, "keepdims": keepdims}
        return reductions.by_method(a, "std", **options)
    result: ndarray = ufuncs.sqrt(var(a, axis, dtype, None, ddof, keepdims), dtype=dtype, out=out)
    return result


def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> ndarray:
    if a.dtype.kind in "biu":
        return var(a, axis, dtype, out, ddof, keepdims)
    counts = _count_numbers(a, axis, keepdims=True)
    sums = reductions.nansum(a, axis, dtype, None, True)
    # CuPy compares `dtype` with its scalar types, which a string never equals.
    types = (np.complex64, np.complex128)
    case = next((each.__name__ for each in types if each in (a.dtype, dtype)), "real")
    kernel = _nanvar_kernels[case if out is None else "out"]
    return kernel(a, sums, counts, ddof, out=out, axis=axis, keepdims=keepdims)


def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> ndarray:
    if a.dtype.kind in "biu":
        return std(a, axis, dtype, out, ddof, keepdims)
    variance = nanvar(a, axis, dtype, None, ddof, keepdims)
    result: ndarray = ufuncs.sqrt(variance, dtype=dtype, out=out)
    return result


# Order statistics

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
    elif axis is not None and not -ndim <= axis < ndim:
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
    result = _mean_kernel(work[tuple(key)], axis, None, out, keepdims)
    if work.dtype.kind in "fc":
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
    q = (np.asarray(q) if isinstance(q, tuple | list) else q) / 100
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
    q = np.asarray(q) if isinstance(q, tuple | list) else q
    if not _seems_in_range(q, "cupy.quantile"):
        raise ValueError("Quantiles must be in the range [0, 1]")
    return _quantile(require_array(a), q, axis, out, overwrite_input, method, keepdims)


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
        return reductions.checked_on_host(count, reason, if_unknown=True)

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
        rows = _merge_last(array, axes) if may_overwrite else _merge_last(array, axes).copy()
    rows.sort()

    positions = _positions(fractions.reshape(-1) * (rows.shape[-1] - 1.0), method)
    if positions.dtype == np.int32:
        result = views.move_axis(rows, -1, 0).take(positions, 0, out)
    else:
        if out is None:
            result = ndarray._empty(rows.shape[:-1] + positions.shape, dtype)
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
