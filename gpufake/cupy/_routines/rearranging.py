"""Reversing, rotating, shifting and repeating a whole array."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, transfers, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._routines import creation, shaping
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.symbolic.sizes import Size, Symbolic, as_size, assume_or_false, guard_or_false, sym_max

__all__ = ["flip", "fliplr", "flipud", "resize", "roll", "rot90", "tile"]


def _reversed(a: Any, axes: Iterable[int]) -> Any:
    key = [slice(None)] * a.ndim
    for axis in axes:
        key[axis] = slice(None, None, -1)
    return a[tuple(key)]


def _check_rank(a: Any, least: int) -> None:
    if a.ndim < least:
        raise ValueError(f"Input must be >= {least}-d")


def flip(a: Any, axis: Any = None) -> Any:
    return _reversed(a, shaping.as_axes(axis, a.ndim))


def fliplr(a: Any) -> Any:
    _check_rank(a, 2)
    return _reversed(a, (1,))


def flipud(a: Any) -> Any:
    _check_rank(a, 1)
    return _reversed(a, (0,))


def rot90(a: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    _check_rank(a, 2)
    plane = tuple(axes)
    if len(plane) != 2:
        raise ValueError("len(axes) must be 2")
    if not all(-a.ndim <= axis < a.ndim for axis in plane):
        raise ValueError(f"axes must be >= {-a.ndim} and < {a.ndim}")
    first, second = shaping.as_axes(plane, a.ndim)
    turned = _reversed(a, ((), (second,), (first, second), (first,))[int(k % 4)])
    return turned.swapaxes(first, second) if k % 2 else turned


def roll(a: Any, shift: Any, axis: Any = None) -> ndarray:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    axes = [normalize_axis(each, a.ndim) for each in ((axis,) if np.isscalar(axis) else axis)]
    if isinstance(shift, ndarray):
        return _roll_by_gathering(a, shift.ravel(), axes)
    pairs = np.broadcast(np.array(shift, object), axes)
    if pairs.nd > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    if not a.ndim:
        raise ValueError("CuPy cannot roll a 0-d array along an empty list of axes")
    distances: list[Size] = [0] * a.ndim
    for distance, place in pairs:
        distances[place] += distance if isinstance(distance, Symbolic) else int(distance)
    result = creation.empty_like(a)
    for block in itertools.product(*map(_moves, distances, a.shape)):
        source, target = a, result
        for place, (origin, destination, length) in enumerate(block):
            source = shaping.stretch_of(source, place, origin, length)
            target = shaping.stretch_of(target, place, destination, length)
        target[...] = source
    return result


def _moves(distance: Size, length: Size) -> list[tuple[Size, Size, Size]]:
    """Where each run of one axis comes from, where it goes, and its length."""
    distance %= sym_max(length, 1)
    if assume_or_false(distance == 0):
        return [(0, 0, length)]
    kept = length - distance
    return [(0, distance, kept), (kept, 0, distance)]


def _roll_by_gathering(a: ndarray, shifts: ndarray, axes: list[int]) -> ndarray:
    """Shifts that live on the device are applied to indices there, with no wait."""
    count = max(len(axes), shifts.size)
    places, shifts = np.broadcast_to(axes, count), views.broadcast_to(shifts, count)
    indices = [
        shaping.lying_along(creation.arange(length), axis, a.ndim)
        for axis, length in enumerate(a.shape)
    ]
    for place, shift in zip(places, shifts, strict=True):
        indices[place] -= shift
        indices[place] %= a.shape[place]
    return a[tuple(views.broadcast_to(index, a.shape) for index in indices)]


def tile(A: Any, reps: Any) -> ndarray:
    counts = [as_size(count) for count in (reps if np.iterable(reps) else (reps,))]
    if isinstance(A, ndarray) and all(guard_or_false(count == 1) for count in counts):
        return transfers.array(A, ndmin=len(counts))
    source = transfers.array(A, copy=False, ndmin=len(counts))
    pairs = list(zip([1] * (source.ndim - len(counts)) + counts, source.shape, strict=True))
    shape = [count * length for count, length in pairs]
    if source._layout.is_empty:
        return creation.empty(shape, source.dtype)
    # An axis that repeats gets a broadcast axis in front of it.
    narrow: list[Size] = []
    wide: list[Size] = []
    for count, length in pairs:
        if guard_or_false(count == 1) or guard_or_false(length == 1):
            narrow.append(length)
            wide.append(count * length)
        else:
            narrow += 1, length
            wide += count, length
    result = creation.empty(wide, source.dtype)
    copies.elementwise_copy(views.reshape(source, narrow), result)
    return views.reshape(result, shape)


_resize = builtin_kernel(
    "cupy_resize", "raw T x", "T y", lambda x, out: np.copyto(out, np.resize(x, out.shape))
)


def resize(a: Any, new_shape: Any) -> ndarray:
    if is_scalar(a):
        return creation.full(new_shape, a)
    source = creation.asarray(a)
    if source._layout.is_empty:
        return creation.zeros(new_shape, source.dtype)
    result = creation.empty(new_shape, source.dtype)
    _resize(source, result)
    return result
