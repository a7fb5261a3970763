"""Functions whose results are sized by what they count: unique, bincount and repeat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, masks, transfers, ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import as_device_array
from gpufake.cupy._routines import creation, selection, sorting
from gpufake.machine import reads
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, known_values
from gpufake.meta.dtypes import BOOL, INT64
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.rules.cupy.index import replace_axes
from gpufake.symbolic.sizes import (
    Size,
    Symbolic,
    as_size,
    assume_or_false,
    expect,
    expect_same,
    guard_or_false,
    known_true,
    sym_max,
    sym_min,
)

__all__ = ["bincount", "repeat", "unique"]


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    inverse_shape = ar.shape
    source = transfers.array(ar, copy=None)
    if axis is None:
        flat = source.flatten()
        order, ordered, starts = _sort_elements(flat, return_index or return_inverse, equal_nan)
    else:
        axis = normalize_axis(axis, source.ndim)
        order, ordered, starts = _sort_slices(source, axis)
        inverse_shape = starts.shape
    count = masks.Count("unique", _count_distinct(source, starts, (axis, equal_nan)))
    distinct = masks.select(ordered, starts, 0, count)
    results = [distinct if axis is None else views.move_axis(distinct, 0, axis)]
    if return_index:
        results.append(masks.select(order, starts, 0, count))
    if return_inverse:
        ranks = starts.cumsum() - 1
        inverse = ndarray._empty(starts.shape, INT64)
        inverse[order] = ranks
        reads.promise_below(inverse, count.of(starts))
        results.append(inverse.reshape(inverse_shape))
    if return_counts:
        firsts = masks.argwhere(starts, count)[:, 0]
        edges = ndarray._empty((firsts.size + 1,), INT64)
        edges[:-1] = firsts
        edges[-1] = starts.size
        results.append(edges[1:] - edges[:-1])
    return results[0] if len(results) == 1 else tuple(results)


def _count_distinct(source: ndarray, starts: ndarray, options: tuple[Any, ...]) -> Size:
    known = known_values(starts)
    if known is not None:
        return int(np.count_nonzero(known))
    least = sym_min(starts.size, 1)
    return reads.unknown_size("unique", f"distinct elements {options}", source, least, starts.size)


def _merge_nans(previous: HostArray, starts: HostArray, out: HostArray) -> None:
    out[...] = starts & ~np.isnan(previous)


_merge_nans_kernel = builtin_kernel("cupy_unique_nan", "T previous, bool x", "bool y", _merge_nans)


def _sort_elements(
    flat: ndarray, needs_order: bool, equal_nan: bool
) -> tuple[Any, ndarray, ndarray]:
    """The sorting permutation, the sorted elements, and a mask of where each run of them starts."""
    order = flat.argsort() if needs_order else None
    if order is None:
        flat.sort()
    ordered = flat if order is None else flat[order]
    starts = ndarray._empty(ordered.shape, BOOL)
    starts[:1] = True
    starts[1:] = ordered[1:] != ordered[:-1]
    if equal_nan:
        _merge_nans_kernel(ordered[:-1], starts[1:], starts[1:])
    return order, ordered, starts


def _sort_slices(source: ndarray, axis: int) -> tuple[ndarray, ndarray, ndarray]:
    """The same for the slices along an axis, which comes first in the result."""
    message = (
        "unique along an axis sorts with a host wait for each comparison; "
        "the figures count one wait, and leave out the comparisons' temporaries"
    )
    current().runtime.note("estimate", "note", message)
    slices = copies.contiguous(views.move_axis(source, axis, 0))
    plan = infer("cupy.compact", "cupy_unique_sort", slices.shape[:1], INT64, slices._layout)
    order = launch(plan, (slices,), ndarray, _order_slices)
    order._transfer_to_host("unique")
    ordered = slices[order]
    differs = creation.zeros(ordered.shape, bool)
    differs[1:] = ordered[1:] != ordered[:-1]
    starts = differs.any(axis=tuple(range(1, ordered.ndim)))
    starts[:1] = True
    return order, ordered, starts


def _order_slices(slices: HostArray, order: HostArray) -> None:
    keys = slices.reshape(len(slices), slices.size // len(slices)).T[::-1]
    order[...] = np.lexsort(keys) if keys.size else np.arange(len(slices))


def _count_into(labels: HostArray, weights: HostArray, bins: HostArray) -> None:
    np.add.at(bins, labels.astype(np.intp), weights)


_bincount = builtin_kernel("cupy_bincount", "S x, T weight", "raw U bins", _count_into)
_bincount_ones = builtin_kernel("cupy_bincount", "S x, int64 weight", "raw U bins", _count_into)


def bincount(x: ndarray, weights: Any = None, minlength: Any = None) -> ndarray:
    if x.ndim != 1:
        raise ValueError(
            f"object {'too deep' if x.ndim else 'of too small depth'} for desired array"
        )
    if x.dtype.kind not in "biu":
        raise TypeError("x must be int array")
    ufuncs.less(x, 0).any()._transfer_to_host("bincount")
    known = known_values(x)
    if known is not None and (known < 0).any():
        raise ValueError("The first argument of bincount must be non-negative")
    if weights is not None and not expect_same(x.shape, weights.shape):
        raise ValueError("The weights and list don't have the same length.")
    least: Any = minlength if isinstance(minlength, Symbolic) else int(minlength or 0)
    if not expect(least >= 0):
        raise ValueError("minlength must be non-negative")
    if x._layout.is_empty:
        return creation.zeros((least,), np.intp)
    _extreme(x, x.max)._transfer_to_host("bincount")
    length = _bin_count(x, least) if known is None else sym_max(int(known.max()) + 1, least)
    bins = creation.zeros((length,), np.intp if weights is None else np.float64)
    if weights is None:
        _bincount_ones(copies.contiguous(x), 1, bins)
    else:
        _bincount(x, weights, bins)
    return bins


def _extreme(vector: ndarray, find: Callable[[], ndarray]) -> ndarray:
    """The maximum or minimum that CuPy waits for. Its value is not used here.

    Where the vector is only assumed not to be empty, a sum has the same cost and asserts nothing.
    """
    return find() if known_true(vector.size != 0) else vector.sum(dtype=vector.dtype)


def _bin_count(labels: ndarray, least: Size) -> Size:
    limit = reads.value_limit(labels)
    return reads.unknown_size(
        "bincount",
        f"number of bins, at least {least},",
        labels,
        sym_max(least, sym_min(labels.size, 1)),
        None if limit is None else sym_max(limit, least),
        assumed=None if known_true(least == 0) else least,
    )


def repeat(a: ndarray, repeats: Any, axis: Any = None) -> ndarray:
    counts = _as_repeats(repeats)
    if axis is None:
        a = a.ravel()
    axis = 0 if axis is None else normalize_axis(axis, a.ndim)
    if not isinstance(counts, ndarray):
        return _repeat_evenly(a, counts, axis)
    if not guard_or_false(counts.size == 1):
        return _repeat_each(a, counts, axis)
    counts._transfer_to_host("repeat")
    return _repeat_evenly(a, _total(counts), axis)


def _as_repeats(repeats: Any) -> ndarray | Size:
    if isinstance(repeats, np.ndarray):
        raise TypeError("'repeats' does not accept numpy.ndarray; convert with cupy.array() first")
    counts = as_device_array(repeats)
    if counts is None:
        if hasattr(repeats, "__index__"):
            return as_size(repeats)
        if not isinstance(repeats, Sequence):
            raise ValueError(f"'repeats' should be int or sequence: {repeats}")
        counts = transfers.array(repeats, np.intp)
    if not np.can_cast(counts.dtype, np.intp):
        raise TypeError(f"Cannot cast array data from {counts.dtype} to int64 safely")
    if counts.ndim > 1:
        raise ValueError("object too deep for desired array")
    return counts.astype(np.intp, copy=False)


def _total(counts: ndarray) -> Size:
    known = known_values(counts)
    if known is None:
        limit = reads.value_limit(counts)
        most = None if limit is None else (limit - 1) * counts.size
        return reads.unknown_size("repeat", "sum of repeats", counts, 0, most)
    if (known < 0).any():
        raise ValueError("all elements of 'repeats' should not be negative")
    return int(known.sum())


def _repeat_evenly(array: ndarray, count: Size, axis: int) -> ndarray:
    if not expect(count >= 0):
        raise ValueError(f"'repeats' should not be negative: {count}")
    size = array.shape[axis]
    shape = replace_axes(array.shape, axis, axis + 1, (size * count,))
    if assume_or_false(size * count == 0):
        return ndarray._empty(shape, array.dtype)
    spread = ndarray._empty(replace_axes(array.shape, axis, axis + 1, (size, count)), array.dtype)
    column = array.reshape(replace_axes(array.shape, axis, axis + 1, (size, 1)))
    copies.elementwise_copy(column, spread)
    return spread.reshape(shape)


def _repeat_each(array: ndarray, counts: ndarray, axis: int) -> ndarray:
    if not expect(counts.size == array.shape[axis]):
        raise ValueError(
            f"'repeats' and 'axis' of 'a' should be same length: "
            f"{array.shape[axis]} != {counts.size}"
        )
    total = 0
    if not counts._layout.is_empty:
        smallest, ends = _extreme(counts, counts.min), counts.cumsum()
        views.last_element(ends)._transfer_to_host("repeat")
        smallest._transfer_to_host("repeat")
        total = _total(counts)
    if guard_or_false(total == 0):
        return ndarray._empty(replace_axes(array.shape, axis, axis + 1, (0,)), array.dtype)
    sources = sorting.searchsorted(ends, creation.arange(total, dtype=np.intp), side="right")
    return selection.take(array, sources, axis)
