"""Writing over some of an array's elements, and leaving some out."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core import masks
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._routines import creation, flat, index_building, selection, shaping
from gpufake.machine import reads
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, UndefinedValueError, known_values
from gpufake.meta.dtypes import INT64
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.symbolic.sizes import (
    Size,
    Symbolic,
    expect,
    expect_same,
    guard_or_false,
    guard_same,
)

__all__ = ["delete", "fill_diagonal", "place", "put_along_axis", "putmask", "trim_zeros"]


def place(arr: Any, mask: Any, vals: Any) -> None:
    mask = creation.asarray(mask)
    if not expect(arr.size == mask.size):
        raise ValueError("Mask and data must be the same size.")
    values = creation.asarray(vals)
    positions = masks.argwhere(mask.ravel(), masks.Count("place"))[:, 0]
    if guard_or_false(positions.size == 0):
        return
    if not expect(values.size != 0):
        raise ValueError("Cannot insert from an empty array.")
    arr.put(positions, values, mode="wrap")


def _put_cyclically(mask: HostArray, values: HostArray, target: HostArray) -> None:
    if not values.size and mask.any():
        raise UndefinedValueError("CuPy's kernel takes a remainder by zero")
    np.copyto(target, np.resize(values, target.shape), where=mask)


_putmask = builtin_kernel(
    "cupy_putmask_kernel", "bool mask, raw S values", "raw T out", _put_cyclically
)


def putmask(a: Any, mask: Any, values: Any) -> None:
    for name, given in (("a", a), ("mask", mask), ("values", a if is_scalar(values) else values)):
        if not isinstance(given, ndarray):
            raise TypeError(f"`{name}` should be of type cupy.ndarray")
    if not expect_same(a.shape, mask.shape):
        raise ValueError("mask and data must be the same size")
    mask = mask.astype(np.bool_)
    if is_scalar(values):
        a[mask] = values
    elif not np.can_cast(values.dtype, a.dtype):
        raise TypeError(
            f"Cannot cast array data from {values.dtype} to {a.dtype} according to the rule 'safe'"
        )
    elif guard_same(a.shape, values.shape):
        a[mask] = values[mask]
    else:
        _putmask(mask, values.ravel(), a)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        if indices.ndim != 1:
            raise NotImplementedError("Tuple setitem isn't supported for flatiter.")
        arr.put(indices, values, mode="wrap")
        return
    axis = normalize_axis(axis, arr.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = [
        indices if at == axis else shaping.lying_along(creation.arange(size), at, arr.ndim)
        for at, size in enumerate(arr.shape)
    ]
    arr[tuple(key)] = values


def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2:
        index_building.check_equal_sizes(a)
    step = sum(prod(a.shape[axis + 1 :]) for axis in range(a.ndim))
    stop = a.shape[1] * a.shape[1] if a.ndim == 2 and not wrap else None
    a.flat[:stop:step] = val


def delete(arr: Any, indices: Any, axis: Any = None) -> ndarray:
    if not isinstance(arr, ndarray):
        raise ValueError("delete(): arr must be a cupy.ndarray")
    if axis is None:
        arr, axis = arr if arr.ndim == 1 else arr.ravel(), 0
    axis = normalize_axis(axis, arr.ndim)
    size = arr.shape[axis]
    key = indices
    if isinstance(indices, bool) or not isinstance(indices, slice | int | np.integer | Symbolic):
        uploaded = creation.asarray(indices)
        if uploaded.dtype.kind == "b":
            if not expect_same(uploaded.shape, (size,)):
                raise ValueError(
                    "boolean array argument indices to delete must be one dimensional "
                    f"and match the axis length of {size}"
                )
            if arr.ndim == 1:
                return masks.select(arr, ~uploaded, 0, masks.Count("delete"))
        key = indices if guard_or_false(uploaded.size == 0) else uploaded
    keep = creation.ones(size, np.bool_)
    keep[key,] = False
    kept = masks.argwhere(keep, masks.Count("delete", _count_left(key, size)))[:, 0]
    return selection.take(arr, kept, axis)


def _count_left(key: Any, size: Size) -> Size | None:
    """Where the indices alone tell it, so that it is exact even for a long axis."""
    if isinstance(key, slice):
        return size - flat.run_of(key, size)[2]
    if is_scalar(key):
        return size - 1
    known = known_values(key) if isinstance(key, ndarray) else np.empty(0, int)
    if known is None or known.dtype.kind == "b":
        return None
    if not known.size:
        return size
    if isinstance(size, Symbolic) or not size:
        return None
    return size - np.unique(known.astype(np.int64) % size).size


def _count_leading_zeros(vector: HostArray, out: HostArray) -> None:
    is_set = vector != 0
    out[...] = is_set.argmax() if is_set.any() else vector.size


def _leading_zeros(vector: ndarray) -> Size | None:
    plan = infer("cupy.compact", "first_nonzero", (), INT64, vector._layout)
    count = launch(plan, (vector,), ndarray, _count_leading_zeros)
    count._transfer_to_host("trim_zeros")
    known = known_values(count)
    return 0 if vector._layout.is_empty else None if known is None else int(known)


def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if not filt.ndim:
        return filt
    if filt.ndim > 1:
        raise NotImplementedError("Multi-dimensional trim is not supported")
    if not isinstance(filt, ndarray):
        raise TypeError(f"Unsupported type {type(filt)}")
    size, sides = filt.size, trim.upper()
    front = _leading_zeros(filt) if "F" in sides else 0
    back = _leading_zeros(filt[::-1]) if "B" in sides else 0
    if front is None:
        front = size - reads.unknown_size(
            "trim_zeros", "length from the first nonzero", filt, 0, size
        )
    if back is None:
        stop = reads.unknown_size("trim_zeros", "length up to the last nonzero", filt, 0, size)
        return filt[front:stop]
    return filt[front : size - back]
