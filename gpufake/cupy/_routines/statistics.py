"""Means and variances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpufake.cupy._core import transfers, ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.reduction import (
    as_axis,
    builtin_reduction,
    create_reduction_func,
    host_cast,
    takes_plain_scalars,
)
from gpufake.cupy._routines import reductions
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.meta import dtypes
from gpufake.meta.dtypes import DType
from gpufake.rules.cupy.reduction import reduced_axes, reduced_count
from gpufake.symbolic.sizes import Size, Symbolic, expect, expect_same, guard_same, sym_max

__all__ = [
    "average",
    "mean",
    "nanmean",
    "nanstd",
    "nanvar",
    "std",
    "var",
]

# Means


def _mean_on_host(dtype: np.dtype[Any], rows: HostArray) -> Any:
    return reductions.in_accumulator(dtype, rows).sum(-1) / rows.shape[-1]


def _nanmean_on_host(dtype: np.dtype[Any], rows: HostArray) -> Any:
    return np.nansum(reductions.in_accumulator(dtype, rows), -1) / (rows == rows).sum(-1)


mean_kernel = create_reduction_func(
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
    sum_type, result_type = _mean_types(a._layout.dtype, dtype)
    result = None
    if not a._layout.is_empty:
        result = reductions.cub_sum.attempt(a, axis, sum_type, out, keepdims)
    if result is None:
        result = mean_kernel(a, axis, sum_type, out, keepdims)
    else:
        count = reduced_count(a.shape, reduced_axes(as_axis(axis), a.ndim))
        ufuncs.true_divide(result, count, out=result, casting="unsafe")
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
        if not returned:
            return result
        if isinstance(count, Symbolic) and not result.ndim:
            return result, count * 1.0
        total = transfers.array(count, result.dtype) if result.ndim else result.dtype.type(count)
    else:
        weights = transfers.array(weights, copy=None)
        at_least = [np.float64] if array.dtype.kind in "biu" else []
        dtype = np.result_type(array.dtype, weights.dtype, *at_least)
        weights = _along_axis(weights, array, axis)
        total = weights.sum(axis, dtype, None, keepdims)
        has_terms = expect((weights.size != 0) | (total.size == 0))
        if reductions.checked_on_host(
            (total == 0.0).any(), "cupy.average", if_unknown=not has_terms
        ):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = ufuncs.multiply(array, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    if not returned:
        return result
    if not guard_same(total.shape, result.shape):
        total = views.broadcast_to(
            total if weights is None else transfers.array(total), result.shape
        ).copy()
    return result, total


def _along_axis(weights: ndarray, array: ndarray, axis: Any) -> ndarray:
    """The weights in a shape that broadcasts against the array."""
    if expect_same(array.shape, weights.shape):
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
    if "c" in (rows.dtype.kind, centres.dtype.kind):
        distances: HostArray = np.abs(np.subtract(rows, centres, dtype=np.complex128))
    else:
        is_single = rows.dtype == centres.dtype == np.float32
        distances = np.subtract(rows, centres, dtype=np.float32 if is_single else np.float64)
    distances *= distances
    return distances


@takes_plain_scalars
def _var_on_host(dtype: Any, rows: HostArray, means: HostArray, scale: Any) -> Any:
    return host_cast(_squared_distances(rows, means).sum(-1), dtype) * scale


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


def _reciprocal(freedom: Any, *, must_be_number: bool) -> Any:
    """NaN where there is no freedom. A symbol is asked about that only if NaN would be an error."""
    if not isinstance(freedom, Symbolic):
        return math.nan if freedom <= 0 else 1.0 / freedom
    whole: Size = math.ceil(freedom)  # type: ignore[call-overload]
    return math.nan if must_be_number and not expect(whole > 0) else 1.0 / sym_max(whole, 1)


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
    mean_type = dtypes.FLOAT64 if dtype is None and a.dtype.kind in "biu" else a._layout.dtype
    result_type = dtypes.real_part(mean_type) if dtype is None else as_dtype(dtype)
    freedom = reduced_count(a.shape, axes) - ddof
    scale = _reciprocal(freedom, must_be_number=isinstance(out, ndarray) and out.dtype.kind in "iu")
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
