"""Running sums and products."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, views
from gpufake.cupy._core._accelerator import uses_cub
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import require_array
from gpufake.machine.dispatcher import allocate, infer, launch
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import INT64, UINT64, DType
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.rules.cupy.scan import cub_scans
from gpufake.rules.shapes import assume_same
from gpufake.symbolic.sizes import assume_or_false

__all__ = ["cumprod", "cumsum", "nancumprod", "nancumsum"]

_WIDENED = {"b": INT64, "i": INT64, "u": UINT64}
_NAMES: dict[np.ufunc, str] = {np.add: "cupy_cumsum", np.multiply: "cupy_cumprod"}


def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
    return _scan(np.add, require_array(a), axis, dtype, out)


def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
    return _scan(np.multiply, require_array(a), axis, dtype, out)


def nancumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
    a = _without_nans(require_array(a), 0, out)  # Rebinding frees a temporary, as in CuPy.
    return cumsum(a, axis, dtype, out)


def nancumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
    a = _without_nans(require_array(a), 1, out)
    return cumprod(a, axis, dtype, out)


_replace_nan = builtin_kernel(
    "cupy_replace_nan",
    "T a, T val",
    "T out",
    lambda values, filler, out: np.copyto(out, np.where(values == values, values, filler)),
)


def _without_nans(array: ndarray, filler: int, out: Any) -> ndarray:
    if out is None or out.dtype != array.dtype:
        out = _empty_like(array)
    result: ndarray = _replace_nan(array, filler, out)
    return result


def _empty_like(array: ndarray) -> ndarray:
    return allocate(infer("cupy.empty_like", array._layout, array._layout.dtype, "K"), ndarray)


def default_type(own: DType) -> DType:
    return _WIDENED.get(own.kind, own)


def _scan(combine: np.ufunc, array: ndarray, axis: Any, dtype: Any, out: Any) -> ndarray:
    """Copy the array into the result's type, then scan that copy in place."""
    if out is None:
        dtype = default_type(array._layout.dtype) if dtype is None else as_dtype(dtype)
        if axis is not None:
            work = array.astype(dtype, "C")
        elif uses_cub("routine"):
            work = array.astype(dtype, "C").ravel()
        else:
            work = array.ravel().astype(dtype)
    else:
        out = require_array(out, "out")
        is_dense = out._layout.c_contiguous or out._layout.f_contiguous
        if not assume_same(array.shape, out.shape):
            out._layout.is_surely_contiguous(
                "CF"
            )  # Only a dense `out` must have the input's shape.
        work = copies.elementwise_copy(array, out) if is_dense else array.astype(out.dtype, "C")

    if axis is None:
        # For an F-order `out`, CuPy scans a copy and drops it.
        flat = copies.contiguous(work) if uses_cub("routine") and cub_scans(work._layout) else work
        plan = infer("cupy.scan", _NAMES[combine], uses_cub("routine"), flat._layout)
        launch(plan, (flat,), ndarray, _accumulate_all, (combine,))
    else:
        work = _scan_axis(combine, work, normalize_axis(axis, array.ndim))
    if out is not None and work._storage is not out._storage:
        work = copies.elementwise_copy(work.reshape(out.shape), out)
    return work


def _scan_axis(combine: np.ufunc, work: ndarray, axis: int) -> ndarray:
    length = work.shape[axis]
    if assume_or_false(length == 0):
        return _empty_like(work)
    moved = views.move_axis(work, axis, -1)
    rows = views.reshape(moved, (prod(moved.shape[:-1]), length))
    plan = infer("cupy.scan_rows", _NAMES[combine], rows._layout)
    launch(plan, (rows,), ndarray, _accumulate_rows, (combine,))
    return views.move_axis(views.reshape(rows, moved.shape), -1, axis)


def _accumulate_rows(combine: np.ufunc, rows: HostArray) -> None:
    combine.accumulate(rows, -1, rows.dtype, rows)


def _accumulate_all(combine: np.ufunc, values: HostArray) -> None:
    _accumulate_rows(combine, values.reshape(-1))
