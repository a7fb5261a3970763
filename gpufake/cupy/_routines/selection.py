"""Picking elements out of an array, and putting them in, by indices or by a condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._core import gather, masks, transfers
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import require_array
from gpufake.cupy._routines import creation, shaping
from gpufake.machine.values import HostArray, assign, known_values, one_outcome_of
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.rules.shapes import wrap_index
from gpufake.symbolic.sizes import Symbolic, expect

__all__ = [
    "argwhere",
    "compress",
    "extract",
    "flatnonzero",
    "nonzero",
    "put",
    "take",
    "take_along_axis",
]


def take(a: Any, indices: Any, axis: Any = None, out: Any = None) -> ndarray:
    if not isinstance(a, ndarray):
        result: ndarray = a.take(indices, axis, out)
        return result
    out = None if out is None else require_array(out, "out")
    if axis is None:
        return gather.take(a, indices, 0, a.ndim, out)
    axis = normalize_axis(axis, a.ndim or 1)
    return gather.take(a, indices, axis, min(axis + 1, a.ndim), out)


def take_along_axis(a: ndarray, indices: ndarray, axis: Any) -> ndarray:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if axis is None:
        a, axis = a.ravel(), 0
    axis = normalize_axis(axis, a.ndim)
    if a.ndim != indices.ndim:
        raise ValueError("`indices` and `a` must have the same number of dimensions")
    key = tuple(
        indices
        if position == axis
        else shaping.lying_along(creation.arange(size), position, a.ndim)
        for position, size in enumerate(a.shape)
    )
    return a[key]


def _put(indices: HostArray, values: HostArray, clips: HostArray, target: HostArray) -> None:
    positions = indices.astype(np.int64)
    positions = positions.clip(0, target.size - 1) if clips else positions % target.size
    converted = np.empty(positions.shape, target.dtype)
    assign(converted, np.resize(values, positions.shape))
    target.flat[positions] = converted
    if target.flat[positions].tobytes() != converted.tobytes():
        one_outcome_of("which of several writes to one element wins is undefined")


_put_kernel = builtin_kernel("cupy_put", "S indices, raw T values, bool clips", "raw U out", _put)


def put(a: ndarray, ind: Any, v: Any, mode: str = "wrap") -> None:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode not understood")
    indices = (ind if isinstance(ind, ndarray) else transfers.array(ind)).ravel()
    values = v if isinstance(v, ndarray) else transfers.array(v, a.dtype)
    if values._layout.is_empty:
        return
    error_flag = creation.zeros((), bool) if mode == "raise" else None
    _put_kernel(indices, values, mode == "clip", a)
    if error_flag is not None:
        error_flag._transfer_to_host("put")
        if any(wrap_index(index, a.size) is None for index in _known_indices(ind, indices)):
            expect(values.size != 0)
            raise IndexError("invalid entry in indices array")


def _known_indices(given: Any, uploaded: ndarray) -> list[Any]:
    """Device memory holds no symbols, so indices that have one are taken as they were given."""
    known = np.array(given, object) if transfers.holds_symbols(given) else known_values(uploaded)
    entries: Any = () if known is None else known.flat
    return [i if isinstance(i, Symbolic) else int(i) for i in entries]


def _coordinates(array: ndarray, operation: str) -> tuple[ndarray, ...]:
    positions = masks.argwhere(array, masks.Count(operation))
    if not array.ndim:
        raise ValueError(
            "Calling nonzero on 0d arrays is not allowed. "
            "Use cp.atleast_1d(scalar).nonzero() instead."
        )
    return tuple(positions[:, axis] for axis in range(array.ndim))


def nonzero(a: ndarray) -> tuple[ndarray, ...]:
    return _coordinates(require_array(a), "nonzero")


def flatnonzero(a: ndarray) -> ndarray:
    return _coordinates(require_array(a).ravel(), "flatnonzero")[0]


def argwhere(a: ndarray) -> ndarray:
    return masks.argwhere(require_array(a), masks.Count("argwhere"))


def compress(condition: Any, a: ndarray, axis: Any = None, out: Any = None) -> ndarray:
    if not isinstance(condition, ndarray):
        condition = None if np.isscalar(condition) else transfers.array(condition, int)
        if condition is None or condition.ndim != 1:
            raise ValueError("condition must be a 1-d array")
    return take(a, _coordinates(condition, "compress")[0], axis, out)


def extract(condition: Any, a: ndarray) -> ndarray:
    if not isinstance(a, ndarray):
        raise TypeError("extract requires input array to be cupy.ndarray")
    if not isinstance(condition, ndarray):
        condition = transfers.array(condition)
    a, condition = a.ravel(), condition.ravel()
    return take(a, _coordinates(condition, "extract")[0])
