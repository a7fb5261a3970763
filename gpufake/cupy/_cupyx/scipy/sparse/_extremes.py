"""The largest and smallest entries of a CSR or CSC matrix, and where they are."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _patterns
from gpufake.cupy._cupyx.scipy.sparse._indexed import Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, Parts, run
from gpufake.cupy._cupyx.scipy.sparse._matrix import sparray
from gpufake.cupy._experimental import warn_experimental
from gpufake.errors import UnsupportedError
from gpufake.machine.values import HostArray
from gpufake.symbolic.sizes import Size, expect, guard_or_false

_CHOOSERS: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum}


def _checked_axis(a: Any, axis: Any, out: Any) -> int | None:
    if out is not None:
        raise ValueError("Sparse matrices do not support an 'out' parameter.")
    if isinstance(axis, tuple) and a.ndim == 2:
        raise TypeError("the axis of a sparse matrix's extreme cannot be a tuple")
    chosen = _checks.reduced_axis(axis, a.ndim)
    if not expect((prod(a.shape) if chosen is None else a.shape[chosen]) != 0):
        raise ValueError("zero-size array to reduction operation")
    return chosen


def _as_lines(a: Any, axis: int) -> Any:
    """The form in which the entries that are reduced together lie together."""
    lines = a.tocsr() if axis else a.tocsc()
    lines.sum_duplicates()
    return lines


def extreme(a: Any, name: str, axis: Any, out: Any, explicit: bool) -> Any:
    if explicit:
        warn_experimental(f"explicit of {PACKAGE}.{type(a).__name__}.{name}")
    if (axis := _checked_axis(a, axis, out)) is not None:
        return _extremes_along(a, name, axis, explicit)
    zero = cp.zeros((), a.dtype)
    if a._is_empty():
        return zero
    a.sum_duplicates()
    found = getattr(a.data, name)()
    if explicit or guard_or_false(a.nnz == prod(a.shape)):
        return found
    return (ufuncs.maximum if name == "max" else ufuncs.minimum)(zero, found)


def _extremes_along(a: Any, name: str, axis: int, explicit: bool) -> Any:
    lines, count = _as_lines(a, axis), a.shape[1 - axis]
    found = ndarray._empty((count,), np.float64)
    best = partial(_best_of_lines, _CHOOSERS[name], 0 if explicit else a.shape[axis])
    operands = lines.indptr, lines.data.astype(np.float64)
    run(f"sparse_{name}_reduction", operands, [found], lambda *arrays: [best(*arrays)])
    places = (found != 0).nonzero()[0].astype(_checks.index_type([count]))
    data, zeros = found[places].astype(a.dtype, copy=False), cp.zeros_like(places)
    if axis and not isinstance(a, sparray):
        return a._class("coo")._of(Parts(data, places, zeros), (count, 1), Tidiness.CANONICAL)
    shape = (count,) if isinstance(a, sparray) else (1, count)
    return a._class("coo")._of(Parts(data, zeros, places), shape, Tidiness.CANONICAL)


def _best_of_lines(choose: np.ufunc, length: Size, indptr: HostArray, data: HostArray) -> Any:
    """A line with fewer than `length` entries has a zero too."""
    counts = np.bincount(_patterns.expanded(indptr, data.size), minlength=indptr.size - 1)
    best = np.zeros(counts.size, data.dtype)
    best[counts > 0] = choose.reduceat(data, indptr[:-1][counts > 0])
    return np.where(counts < length, choose(best, 0), best)


def place_of_extreme(a: Any, name: str, axis: Any, out: Any) -> Any:
    if (axis := _checked_axis(a, axis, out)) is None:
        return _place_in_whole(a, name)
    if a.dtype.kind != "f":
        raise UnsupportedError(f"arg{name} along an axis of a sparse matrix of {a.dtype}")
    lines, found = _as_lines(a, axis), ndarray._empty((a.shape[1 - axis],), np.int64)
    places = partial(_places_in_lines, _CHOOSERS[name], a.shape[axis])
    operands = (*lines._indices, lines.data)
    run(f"sparse_{name}_arg_reduction", operands, [found], lambda *arrays: [places(*arrays)])
    return found if isinstance(a, sparray) else found[:, None] if axis else found[None]


def _places_in_lines(
    choose: np.ufunc, length: Size, indptr: HostArray, indices: HostArray, data: HostArray
) -> Any:
    """As in CuPy, a zero that is not stored wins over one that is, and a NaN gives 0."""
    best, counts = _best_of_lines(choose, length, indptr, data), np.diff(indptr)
    line = _patterns.expanded(indptr, data.size)
    stored, gaps = np.full(counts.size, length), counts.copy()
    np.minimum.at(stored, line, np.where(data == best[line], indices, length))
    ranks = np.arange(data.size) - indptr[line]
    np.minimum.at(gaps, line, np.where(indices != ranks, ranks, length))
    return np.where(best != best, 0, np.where((best == 0) & (counts < length), gaps, stored))


def _place_in_whole(a: Any, name: str) -> Any:
    if a._is_empty():
        return 0
    entries, found = a.tocoo(), ndarray._empty((), np.int64)
    entries.sum_duplicates()
    height, width = entries._form().shape

    def place(data: HostArray, row: HostArray, col: HostArray) -> list[Any]:
        places, best = row.astype(np.int64) * width + col, getattr(data, f"arg{name}")()
        if data.size == height * width or (data[best] > 0 if name == "max" else data[best] < 0):
            return [places[best]]
        gap = np.count_nonzero(places == np.arange(data.size))
        return [min(gap, places[best]) if data[best] == 0 else gap]

    run(f"sparse_arg{name}", entries._parts(), [found], place)
    return found
