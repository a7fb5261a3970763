"""Sorting, partitioning, and searching sorted arrays."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from gpufake.cupy._core import copies, transfers, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.host_sorts import order_of_rows, sort_rows
from gpufake.cupy._core.operands import require_array
from gpufake.cupy._routines import reductions
from gpufake.machine import reads
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, UndefinedValueError, store
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.rules.cupy.sort import selection_blocks, takes_path
from gpufake.rules.shapes import wrap_index
from gpufake.symbolic.sizes import Size, Symbolic, as_size, expect, sym_max

__all__ = ["argpartition", "argsort", "digitize", "lexsort", "partition", "searchsorted", "sort"]


def sort(a: Any, axis: Any = -1, kind: Any = None) -> ndarray:
    result: ndarray = a.flatten() if axis is None else a.copy()
    result.sort(axis=-1 if axis is None else axis, kind=kind)
    return result


def sort_in_place(array: ndarray, axis: Any, kind: Any) -> None:
    axis = as_size(axis)
    _check_kind(kind)
    axis = _in_place_axis(array, axis)
    if takes_path(array._layout, array.shape[axis] <= 1):
        return
    rows = _rows_along(array, axis)
    launch(infer("cupy.sort", rows._layout), (rows,), ndarray, sort_rows)
    _put_back(rows, array, axis)


def argsort(a: Any, axis: Any = -1, kind: Any = None) -> ndarray:
    if not isinstance(a, ndarray):
        return reductions.by_method(a, "argsort", axis=axis, kind=kind)
    _check_kind(kind)
    rows = a.ravel() if axis is None or not a.ndim else a
    axis = normalize_axis(-1 if axis is None else axis, rows.ndim)
    rows = views.move_axis(rows, axis, -1).copy()
    order = launch(infer("cupy.argsort", rows._layout, a.ndim > 1), (rows,), ndarray, _order_rows)
    reads.promise_below(order, rows.shape[-1])
    reads.draw(order, a, rows.shape[-1], -1, is_ascending=True)
    return views.move_axis(order, -1, axis)


def lexsort(keys: Any) -> ndarray:
    if keys.ndim == 1:
        return transfers.array(0, np.int64)
    if keys.ndim > 2:
        raise NotImplementedError("Keys with the rank of three or more is not supported in lexsort")
    keys = copies.contiguous(require_array(keys, "keys"))
    order: ndarray = launch(infer("cupy.lexsort", keys._layout), (keys,), ndarray, _order_by_keys)
    reads.promise_below(order, order.size)
    reads.draw(order, keys, order.size, -1, is_ascending=True)
    return order


def partition(a: Any, kth: Any, axis: Any = -1) -> ndarray:
    result: ndarray = a.flatten() if axis is None else a.copy()
    result.partition(kth, axis=-1 if axis is None else axis)
    return result


def partition_in_place(array: ndarray, kth: Any, axis: Any) -> None:
    """Known values come out fully sorted, which is one of the arrangements that are allowed."""
    axis = _in_place_axis(array, axis)
    rows = _rows_along(array, axis)
    blocks = selection_blocks(rows._layout, _last_position(kth, rows.shape[-1]))
    if not takes_path(rows._layout, blocks <= 32):
        launch(infer("cupy.partition", rows._layout), (rows,), ndarray, sort_rows)
    else:
        sort_in_place(rows, -1, None)
    _put_back(rows, array, axis)


def argpartition(a: Any, kth: Any, axis: Any = -1) -> ndarray:
    if not isinstance(a, ndarray):
        return reductions.by_method(a, "argpartition", kth=kth, axis=axis)
    rows = a.ravel() if axis is None else a
    axis = normalize_axis(-1 if axis is None else axis, rows.ndim)
    rows = _rows_along(rows, axis)
    shape = rows.shape
    if not expect(shape[-1] != 0):
        return ndarray._empty((0,), np.int64)
    blocks = selection_blocks(rows._layout, _last_position(kth, shape[-1]))
    if not takes_path(rows._layout, blocks == 0):
        rows = copies.contiguous(rows)
        order = launch(infer("cupy.argpartition", rows._layout), (rows,), ndarray, _order_rows)
    else:
        order = argsort(rows)
    order = _last_coordinate(order, shape)
    reads.promise_below(order, shape[-1])
    order = order.reshape(shape)
    reads.draw(order, a, shape[-1], -1, is_ascending=True)
    return views.move_axis(order, -1, axis)


def _last_coordinate(flat: ndarray, shape: tuple[Size, ...]) -> ndarray:
    """CuPy unravels every coordinate to get this one, and waits twice to check the indices."""
    reductions.any(flat < 0)._transfer_to_host("cupy.argpartition")
    coordinates: list[ndarray] = []
    for length in reversed(shape):
        coordinates.append(flat % length)
        flat = flat // length
    reductions.any(flat > 0)._transfer_to_host("cupy.argpartition")
    return coordinates[0]


def _check_kind(kind: Any) -> None:
    if kind is not None and kind != "stable":
        raise ValueError(f"kind can only be None or 'stable', not {kind!r}")


def _in_place_axis(array: ndarray, axis: Any) -> int:
    axis = as_size(axis)
    if not array.ndim:
        raise AxisError("Sorting arrays with the rank of zero is not supported")
    if not array._layout.is_surely_contiguous():
        raise NotImplementedError("Sorting non-contiguous array is not supported.")
    return normalize_axis(axis, array.ndim)


def _rows_along(array: ndarray, axis: int) -> ndarray:
    """The array itself if the axis is its last, else a copy in which it is."""
    return array if axis == array.ndim - 1 else views.move_axis(array, axis, -1).copy()


def _put_back(rows: ndarray, array: ndarray, axis: int) -> None:
    if rows is not array:
        copies.elementwise_copy(views.move_axis(rows, -1, axis), array)


def _last_position(kth: Any, length: Size) -> Size:
    positions = []
    for index in (kth,) if isinstance(kth, int | Symbolic) else kth:
        position = wrap_index(as_size(index), length)
        if position is None:
            raise ValueError(f"kth(={index}) out of bounds {length}")
        positions.append(position)
    if not expect(length != 0):  # Only an empty `kth` gets this far.
        raise ZeroDivisionError("CuPy divides by the length of the axis to partition, which is 0")
    return reduce(sym_max, positions, 0)


def _order_rows(rows: HostArray, order: HostArray) -> None:
    """The kernel may sort the rows too, but then they are a copy that nothing reads again."""
    store(order, order_of_rows(rows).reshape(order.shape))


def _order_by_keys(keys: HostArray, order: HostArray) -> None:
    order[...] = np.lexsort(keys) if len(keys) else np.arange(order.size)


def _search_on_host(
    values: HostArray, bins: HostArray, side_is_right: Any, is_increasing: Any, out: HostArray
) -> None:
    # Bins that begin with NaN count as falling, even if all of them are NaN.
    falls = bins[0] != bins[0] or np.argsort(bins[[0, -1]], kind="stable")[0] == 1
    is_decreasing = not is_increasing and bins.size > 1 and falls
    ascending = bins[::-1] if is_decreasing else bins
    is_sorted = (ascending[:-1] <= ascending[1:]).all()
    if not (is_sorted or np.array_equal(ascending, np.sort(ascending), equal_nan=True)):
        if (bins != bins).any():
            raise UndefinedValueError("a search of unsorted values with NaNs has no defined result")
        out[...] = _bisect(values, bins, bool(side_is_right), is_decreasing)
        return
    found = np.searchsorted(ascending, values, "right" if side_is_right else "left")
    out[...] = bins.size - found if is_decreasing else found


def _bisect(values: HostArray, bins: HostArray, side_is_right: bool, is_decreasing: bool) -> Any:
    """The probes that CuPy's kernel makes, which decide the answer where `bins` is not sorted."""
    is_before: np.ufunc
    if is_decreasing:
        is_before = np.greater if side_is_right else np.greater_equal
    else:
        is_before = np.less_equal if side_is_right else np.less
    low, high = np.zeros(values.shape, np.int64), np.full(values.shape, bins.size - 1)
    while (is_open := low < high).any():
        middle = (low + high) // 2
        goes_right = is_before(bins[middle], values)
        low = np.where(is_open & goes_right, middle + 1, low)
        high = np.where(is_open & ~goes_right, middle, high)
    is_past_end = is_before(bins[-1], values) | ((values != values) & (not is_decreasing))
    return np.where(is_past_end, bins.size, high)


_search_kernel = builtin_kernel(
    "cupy_searchsorted_kernel",
    "S x, raw T bins, bool side_is_right, bool assume_increasing",
    "int64 y",
    _search_on_host,
)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> ndarray:
    return _search(a, v, side == "right", sorter, is_increasing=True)


def digitize(x: Any, bins: Any, right: bool = False) -> ndarray:
    if x.dtype.kind == "c":
        raise TypeError("x may not be complex")
    _check_one_axis(bins)
    return _search(bins, x, not right, None, is_increasing=False)


def _check_one_axis(bins: Any) -> None:
    if bins.ndim != 1:
        depth = "too deep" if bins.ndim else "of too small depth"
        raise ValueError(f"object {depth} for desired array")


def _check_sorter(sorter: Any, count: Size) -> None:
    is_integer = sorter.dtype.kind in "iu"
    if is_integer and expect(sorter.size == count):
        return
    expect(count != 0)  # With nothing to search, CuPy ignores the sorter.
    if not is_integer:
        raise TypeError("sorter must be of integer type")
    raise ValueError("sorter.size must equal a.size")


def _search(
    bins: Any, values: Any, side_is_right: bool, sorter: Any, *, is_increasing: bool
) -> ndarray:
    if not isinstance(bins, ndarray):
        raise NotImplementedError("Only int or ndarray are supported for a")
    if not isinstance(values, ndarray):
        if not isinstance(values, int | float | complex | Symbolic):
            raise NotImplementedError("Only python scalars or ndarrays are supported for v")
        values = transfers.array(values)
    _check_one_axis(bins)
    is_searched = not bins._layout.is_empty
    if is_searched and (bins.dtype.kind == "c") != (values.dtype.kind == "c"):
        if bins.dtype.kind == "c":
            values = values.astype(bins.dtype)
        else:
            bins = bins.astype(values.dtype)
    if is_searched and sorter is not None:
        _check_sorter(sorter, bins.size)
        bins = bins.take(sorter)
    found = ndarray._empty(values.shape, np.int64)
    copies.memset(found)
    if is_searched:
        _search_kernel(values, bins, side_is_right, is_increasing, found)
    reads.promise_below(found, bins.size + 1)
    return found
