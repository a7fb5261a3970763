"""`add.reduceat`, which CuPy takes as differences of one running sum."""

from __future__ import annotations

from typing import Any

from gpufake.cupy._core import copies
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import creation, joining
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.rules.cupy.index import replace_axes


def sum_segments(array: ndarray, indices: Any, axis: Any, dtype: Any, out: Any) -> Any:
    axis = normalize_axis(axis, array.ndim)
    edges = joining.append(indices, array.shape[axis])
    totals = array.cumsum(axis, dtype)
    one_slice = replace_axes(array.shape, axis, axis + 1, (1,))
    totals = joining.append(creation.zeros(one_slice, totals.dtype), totals, axis)
    starts, stops = edges[:-1], edges[1:]
    is_single = (starts >= stops).reshape(starts.shape + (1,) * (array.ndim - axis - 1))
    singles = array.take(starts, axis)
    return copies.where(
        is_single, singles, totals.take(stops, axis) - totals.take(starts, axis), out
    )
