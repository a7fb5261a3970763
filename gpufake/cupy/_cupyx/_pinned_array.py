"""NumPy arrays in pinned memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpufake.cupy._core.dtypes import numpy_dtype
from gpufake.cupy.cuda import alloc_pinned_memory
from gpufake.machine.host_access import note_access
from gpufake.machine.pinned_array import PinnedArray
from gpufake.machine.values import HostArray
from gpufake.rules.cupy.axes import normalize_order


def empty_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> HostArray:
    return _allocate(_as_shape(shape), dtype, order, zeroed=False)


def zeros_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> HostArray:
    return _allocate(_as_shape(shape), dtype, order, zeroed=True)


def empty_like_pinned(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> HostArray:
    return _allocate_like(a, dtype, order, subok, shape, zeroed=False)


def zeros_like_pinned(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> HostArray:
    return _allocate_like(a, dtype, order, subok, shape, zeroed=True)


def _as_shape(shape: Any) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape)


def _allocate(shape: tuple[int, ...], dtype: Any, order: Any, *, zeroed: bool) -> HostArray:
    nbytes = math.prod(map(int, shape)) * numpy_dtype(dtype).itemsize
    memory: Any = alloc_pinned_memory(nbytes)
    array = PinnedArray(shape, dtype, memory, order=order)
    if zeroed:
        note_access(np.asarray(array), writes=True)
        memory._clear(nbytes)
    return array


def _allocate_like(
    like: Any, dtype: Any, order: Any, subok: Any, shape: Any, *, zeroed: bool
) -> HostArray:
    if subok is not None:
        raise TypeError("subok is not supported yet")
    dtype = like.dtype if dtype is None else dtype
    shape = like.shape if shape is None else _as_shape(shape)
    order = normalize_order(order)
    if order == "K" and len(shape) != like.ndim:
        order = "C"
    elif order == "A" or (order == "K" and like.flags.forc):
        prefers_c = order == "K" and like.flags.c_contiguous
        order = "F" if like.flags.f_contiguous and not prefers_c else "C"
    if order != "K":
        return _allocate(shape, dtype, order, zeroed=zeroed)
    slowest_first = sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis]))
    dense = _allocate(tuple(shape[axis] for axis in slowest_first), dtype, "C", zeroed=zeroed)
    strides = [dense.strides[place] for place in np.argsort(slowest_first)]
    return PinnedArray(shape, dtype, dense.base, strides=strides)  # A view's base would be `dense`.
