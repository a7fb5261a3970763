"""Other shapes and axis orders of an array. Nearly all are views."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core import transfers, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import require_array
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.cupy.axes import normalize_axes
from gpufake.rules.cupy.pointwise import common_shape
from gpufake.symbolic.sizes import Shape, Size, guard_same

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast",
    "broadcast_arrays",
    "broadcast_to",
    "diagonal",
    "expand_dims",
    "matrix_transpose",
    "moveaxis",
    "ndim",
    "permute_dims",
    "ravel",
    "reshape",
    "rollaxis",
    "shape",
    "size",
    "squeeze",
    "swapaxes",
    "transpose",
]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis, counted from the front."""
    return (*(slice(None),) * axis, index)


def stretch_of(array: ndarray, axis: int, start: Size, length: Size) -> ndarray:
    """A slice that is known to be in bounds, so that its length needs no clamping."""
    meta = array._layout
    shape = (*meta.shape[:axis], length, *meta.shape[axis + 1 :])
    shift = 0 if meta.is_empty else start * meta.strides[axis]
    return views.view_as(array, tensor_meta(shape, meta.strides, meta.dtype), shift)


def lying_along(vector: ndarray, axis: int, rank: int) -> ndarray:
    """A 1-d array, reshaped to broadcast along one axis of an array of this rank."""
    return views.reshape(vector, [vector.size if place == axis else 1 for place in range(rank)])


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis, a tuple or (for None) all, as distinct non-negative numbers in the order given."""
    if axis is None:
        return tuple(range(rank))
    return normalize_axes(axis if isinstance(axis, tuple) else (axis,), rank)


# Questions


def shape(a: Any) -> Shape:
    return a.shape if isinstance(a, ndarray) else np.shape(a)


def ndim(a: Any) -> int:
    rank: int = a.ndim if hasattr(a, "ndim") else np.ndim(a)
    return rank


def size(a: Any, axis: Any = None) -> Size:
    array = require_array(a)
    return array.size if axis is None else array.shape[axis]


# As in CuPy, these call a method, so a NumPy array passes through and stays on the host.


def reshape(a: Any, newshape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    return a.reshape(newshape, order=order, copy=copy)


def ravel(a: Any, order: Any = "C") -> Any:
    return a.ravel(order)


def transpose(a: Any, axes: Any = None) -> Any:
    return a.transpose(axes)


permute_dims = transpose


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    return a.swapaxes(axis1, axis2)


def matrix_transpose(x: Any, /) -> Any:
    if x.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {x.ndim}")
    return x.swapaxes(-1, -2)


def squeeze(a: Any, axis: Any = None) -> Any:
    return a.squeeze(axis)


def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return a.diagonal(offset, axis1, axis2)


# Moving and adding axes


def moveaxis(a: Any, source: Any, destination: Any) -> ndarray:
    array = require_array(a)
    if not (hasattr(source, "__len__") or hasattr(destination, "__len__")):
        return views.move_axis(array, source, destination)
    sources, destinations = (
        normalize_axes((axes,) if np.isscalar(axes) else axes, array.ndim)
        for axes in (source, destination)
    )
    if len(sources) != len(destinations):
        raise ValueError(
            "`source` and `destination` arguments must have the same number of elements"
        )
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    axes = [moved[place] if place in moved else next(others) for place in range(array.ndim)]
    return views.transpose(array, axes)


def rollaxis(a: Any, axis: Any, start: Any = 0) -> ndarray:
    array = require_array(a)
    axis, start = (n + array.ndim if n < 0 else n for n in map(operator.index, (axis, start)))
    if not (0 <= axis < array.ndim and 0 <= start <= array.ndim):
        raise ValueError("Axis out of range")
    return views.move_axis(array, axis, start - 1 if axis < start else start)


def expand_dims(a: Any, axis: Any) -> ndarray:
    array = require_array(a)
    if isinstance(axis, list):
        raise TypeError("Argument 'axis' has incorrect type (expected tuple, got list)")
    axes = axis if isinstance(axis, tuple) else (axis,)
    sizes = list(array.shape)
    for place in sorted(normalize_axes(axes, array.ndim + len(axes))):
        sizes.insert(place, 1)
    return views.reshape(array, sizes)


def with_rank(a: Any, rank: int) -> ndarray:
    """On the device, with at least this many axes. The third axis is added last, the rest first."""
    array = transfers.array(a, copy=None)
    if array.ndim >= rank:
        return array
    leading = min(rank, 2) - array.ndim
    return views.reshape(array, (1,) * leading + array.shape + (1,) * (rank - 2))


def _each_with_rank(arrays: tuple[Any, ...], rank: int) -> Any:
    results = [with_rank(each, rank) for each in arrays]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    return _each_with_rank(arys, 1)


def atleast_2d(*arys: Any) -> Any:
    return _each_with_rank(arys, 2)


def atleast_3d(*arys: Any) -> Any:
    return _each_with_rank(arys, 3)


# Broadcasting


class broadcast:
    """The shape that some arrays broadcast to, and a view of each. Other values pass unchanged."""

    def __init__(self, *arrays: Any) -> None:
        metas: list[TensorMeta] = [each._layout for each in arrays if isinstance(each, ndarray)]
        self.shape = common_shape(metas)
        self.nd = len(self.shape)
        self.size: Size = prod(self.shape)
        self.values = tuple(
            views.broadcast_to(each, self.shape)
            if isinstance(each, ndarray) and not guard_same(each.shape, self.shape)
            else each
            for each in arrays
        )


def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    return broadcast(*args).values


def broadcast_to(array: Any, shape: Any) -> ndarray:
    source, sizes = require_array(array, "array"), tuple(shape) if np.iterable(shape) else (shape,)
    if source.ndim > len(sizes):  # Before the sizes' types are looked at.
        raise ValueError(f"cannot broadcast shape {source.shape} to the fewer axes of {sizes}")
    return views.broadcast_to(source, sizes)
