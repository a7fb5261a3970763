"""Sums, products, extremes and their positions, and truth tests."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.cupy._core import ufuncs
from gpufake.cupy._core._accelerator import uses_cub
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.fusing import current_tracer
from gpufake.cupy._core.operands import require_array
from gpufake.cupy._core.reduction import (
    CubReduction,
    HostReduction,
    SimpleReductionKernel,
    as_axis,
    create_reduction_func,
    host_cast,
)
from gpufake.machine import reads
from gpufake.machine.computation import is_computing
from gpufake.machine.values import HostArray, UndefinedValueError, known_values
from gpufake.rules.cupy.reduction import (
    CUB_DTYPES,
    CUB_WIDE_DTYPES,
    CubRoutine,
    reduced_axes,
    reduced_count,
)
from gpufake.sites import program_stack_level

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmin",
    "nanprod",
    "nansum",
    "prod",
    "ptp",
    "sum",
]

_SAME_TYPE = list("?bBhHiIlLqQeEfdFD")
_WIDENING = ["?->l", "b->l", "B->L", "h->l", "H->L", "i->l", "I->L", *"lLqQeEfdFD"]
#: Operations whose result has one type leave int8 and bfloat16 to a wider loop.
_TESTED = "?BhHiIlLqQefdFD"


def in_accumulator(dtype: np.dtype[Any], values: HostArray) -> HostArray:
    """The values in the type that a kernel adds them in: float32 for 16-bit floats."""
    wanted = np.float32 if dtype.name in ("float16", "bfloat16") else dtype
    return values if values.dtype == wanted else host_cast(values, wanted)


def checked_on_host(flag: ndarray, reason: str, *, if_unknown: bool) -> bool:
    """The truth of a one-element array that CuPy downloads to validate a call."""
    flag._transfer_to_host(reason)
    known = known_values(flag)
    return if_unknown if known is None else bool(known)


class _Fold:
    """The kernels of a sum or a product. Small integers widen unless the caller names a type."""

    def __init__(self, name: str, combine: np.ufunc) -> None:
        identity = combine.identity

        def fold(dtype: np.dtype[Any], rows: HostArray) -> Any:
            if rows.dtype.kind in "biu" and dtype.kind in "iu":
                return combine.reduce(rows, -1, dtype)  # With no widened copy.
            return combine.reduce(in_accumulator(dtype, rows), -1)

        def fold_numbers(dtype: np.dtype[Any], rows: HostArray) -> Any:
            return fold(dtype, np.where(rows == rows, rows, rows.dtype.type(identity)))

        def kernel(name: str, loops: list[str], on_host: HostReduction) -> SimpleReductionKernel:
            return create_reduction_func(name, loops, identity=identity, on_host=on_host)

        self._widening = kernel(f"cupy_{name}", _WIDENING, fold)
        self._typed = kernel(f"cupy_{name}_with_dtype", _SAME_TYPE, fold)
        self.cub = CubReduction(CubRoutine(f"cub_{name}", CUB_WIDE_DTYPES, True), self._widening)
        self._nan_widening = kernel(f"cupy_nan{name}", _WIDENING, fold_numbers)
        self._nan_typed = kernel(f"cupy_nan{name}_with_dtype", _SAME_TYPE, fold_numbers)
        self._nan_complex = kernel(f"cupy_nan{name}_complex_dtype", ["F", "D"], fold_numbers)

    def by_kernel(self, a: ndarray, axis: Any, dtype: Any, out: Any, keepdims: Any) -> ndarray:
        return (self._widening if dtype is None else self._typed)(a, axis, dtype, out, keepdims)

    def skipping_nans(self, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any) -> ndarray:
        kernel = self._nan_widening if dtype is None else self._nan_typed
        if (a if current_tracer() else require_array(a)).dtype.kind == "c":
            kernel = self._nan_complex
        return kernel(a, axis, dtype, out, keepdims)


_sum = _Fold("sum", np.add)
_prod = _Fold("prod", np.multiply)
cub_sum = _sum.cub


def by_method(a: Any, name: str, **arguments: Any) -> ndarray:
    """CuPy's functions call their argument's method, so a NumPy array gets NumPy's answer."""
    result: ndarray = getattr(a, name)(**arguments)
    return result


def sum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    if not isinstance(a, ndarray):
        if current_tracer():
            return _sum.by_kernel(a, axis, dtype, out, keepdims)
        return by_method(a, "sum", axis=axis, dtype=dtype, out=out, keepdims=keepdims)
    result = _sum.cub.attempt(a, axis, dtype, out, keepdims)
    return _sum.by_kernel(a, axis, dtype, out, keepdims) if result is None else result


def prod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    if not isinstance(a, ndarray):
        if current_tracer():
            return _prod.by_kernel(a, axis, dtype, out, keepdims)
        return by_method(a, "prod", axis=axis, dtype=dtype, out=out, keepdims=keepdims)
    result = _prod.cub.attempt(a, axis, dtype, out, keepdims)
    return _prod.by_kernel(a, axis, dtype, out, keepdims) if result is None else result


def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    return _sum.skipping_nans(a, axis, dtype, out, keepdims)


def nanprod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    return _prod.skipping_nans(a, axis, dtype, out, keepdims)


def _by_ufunc(name: str, loops: list[str], combine: np.ufunc) -> SimpleReductionKernel:
    return create_reduction_func(
        f"cupy_{name}",
        loops,
        identity=combine.identity,
        on_host=lambda _, rows: combine.reduce(rows, -1),
    )


_max = CubReduction(CubRoutine("cub_max", CUB_DTYPES), _by_ufunc("max", _SAME_TYPE, np.maximum))
_min = CubReduction(CubRoutine("cub_min", CUB_DTYPES), _by_ufunc("min", _SAME_TYPE, np.minimum))
_nanmax = _by_ufunc("nanmax", _SAME_TYPE, np.fmax)
_nanmin = _by_ufunc("nanmin", _SAME_TYPE, np.fmin)


def amax(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    if not isinstance(a, ndarray):
        if current_tracer():
            return _max.fallback(a, axis, None, out, keepdims)
        return by_method(a, "max", axis=axis, out=out, keepdims=keepdims)
    result = _max.attempt(a, axis, None, out, keepdims)
    return _max.fallback(a, axis, None, out, keepdims) if result is None else result


def amin(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    if not isinstance(a, ndarray):
        if current_tracer():
            return _min.fallback(a, axis, None, out, keepdims)
        return by_method(a, "min", axis=axis, out=out, keepdims=keepdims)
    _refuse_out("min", a, axis, out)
    result = _min.attempt(a, axis, None, out, keepdims)
    return _min.fallback(a, axis, None, out, keepdims) if result is None else result


max, min = amax, amin


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    if not isinstance(a, ndarray):
        return by_method(a, "ptp", axis=axis, out=out, keepdims=keepdims)
    _refuse_out("ptp", a, axis, out)
    result = amax(a, axis, out, keepdims)
    result -= amin(a, axis, None, keepdims)
    return result


def _refuse_out(name: str, array: ndarray, axis: Any, out: Any) -> None:
    """For these two, CuPy 14 hands CUB `out` in the place of `dtype`, and then trips over it."""
    if out is not None and uses_cub("routine") and array._layout.is_surely_contiguous("CF"):
        reduced_axes(as_axis(axis), array.ndim)
        raise TypeError(f"CuPy 14 fails on {name}(out=...) of a contiguous array; assign instead")


def _warn_of_nans(result: ndarray, reason: str) -> ndarray:
    if checked_on_host(any(ufuncs.isnan(result)), reason, if_unknown=False):
        warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=program_stack_level())
    return result


def nanmax(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    return _warn_of_nans(_nanmax(a, axis, None, out, keepdims), "cupy.nanmax")


def nanmin(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    return _warn_of_nans(_nanmin(a, axis, None, out, keepdims), "cupy.nanmin")


class _Position:
    """The kernels of argmax or argmin."""

    def __init__(self, name: str, find: Callable[..., Any], best_number: np.ufunc) -> None:
        def position(_: object, rows: HostArray) -> Any:
            if not is_computing() and ((rows != rows).sum(-1) > 1).any():
                raise UndefinedValueError("which NaN wins depends on how threads share the work")
            return find(rows, -1)

        def position_of_number(_: object, rows: HostArray) -> Any:
            is_best = rows == best_number.reduce(rows, -1, keepdims=True)
            return np.where(is_best.any(-1), is_best.argmax(-1), -1)

        loops = [f"{code}->q" for code in _TESTED]
        narrow = [f"?->{code}" for code in "ihb"]
        kernel = create_reduction_func(f"cupy_{name}", loops + narrow, on_host=position)
        self._cub = CubReduction(CubRoutine(f"cub_{name}", CUB_DTYPES, False, True), kernel)
        self.skipping_nans = create_reduction_func(
            f"cupy_nan{name}", loops, on_host=position_of_number
        )

    def __call__(self, a: ndarray, axis: Any, dtype: Any, out: Any, keepdims: Any) -> ndarray:
        result = self._cub.attempt(a, axis, dtype, out, keepdims)
        if result is None:
            result = self._cub.fallback(a, axis, dtype, out, keepdims)
        if out is None and dtype is None:
            count = reduced_count(a.shape, reduced_axes(as_axis(axis), a.ndim))
            reads.promise_below(result, count)
            reads.draw(result, a, count, None, is_ascending="min" in self._cub.fallback.name)
        return result


_argmax = _Position("argmax", np.argmax, np.fmax)
_argmin = _Position("argmin", np.argmin, np.fmin)


def argmax(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    if not isinstance(a, ndarray):
        return by_method(a, "argmax", axis=axis, dtype=dtype, out=out, keepdims=keepdims)
    if a._layout.dtype.kind == "b" and a._layout.f_contiguous and uses_cub("routine"):
        return _argmax(a.astype(np.int8), axis, dtype, out, keepdims)  # For argmax alone.
    return _argmax(a, axis, dtype, out, keepdims)


def argmin(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    if not isinstance(a, ndarray):
        return by_method(a, "argmin", axis=axis, dtype=dtype, out=out, keepdims=keepdims)
    return _argmin(a, axis, dtype, out, keepdims)


def nanargmax(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    find = argmax if a.dtype.kind in "biu" else _argmax.skipping_nans
    return find(a, axis, dtype, out, keepdims)


def nanargmin(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    find = argmin if a.dtype.kind in "biu" else _argmin.skipping_nans
    return find(a, axis, dtype, out, keepdims)


_all = _by_ufunc("all", [f"{code}->?" for code in _TESTED], np.logical_and)
_any = _by_ufunc("any", [f"{code}->?" for code in _TESTED], np.logical_or)
_count_nonzero = create_reduction_func(
    "cupy_count_nonzero",
    [f"{code}->l" for code in _TESTED],
    identity=0,
    on_host=lambda _, rows: (rows != 0).sum(-1),
)


def all(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    return _all(a, axis, None, out, keepdims)


def any(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
    return _any(a, axis, None, out, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> ndarray:
    return _count_nonzero(a, axis)
