"""Joining arrays along an axis, and splitting them."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import gpufake.rules.cupy.join  # noqa: F401
from gpufake.cupy._core import copies, hazards, transfers, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.operands import as_device_array, is_scalar, require_array
from gpufake.cupy._core.ufunc import warn_of_dropped_imaginary
from gpufake.cupy._routines import shaping
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import allocate, infer, launch
from gpufake.machine.values import HostArray, assign
from gpufake.meta.layout import tensor_meta
from gpufake.rules.plan import Plan
from gpufake.rules.shapes import from_end
from gpufake.symbolic.sizes import Size, as_size, expect, sym_max, sym_min

__all__ = [
    "append",
    "array_split",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "row_stack",
    "split",
    "stack",
    "vsplit",
    "vstack",
]


def concatenate(
    tup: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ndarray:
    if type(axis) is not int:
        if axis is None:
            tup = [piece.ravel() for piece in tup]
        axis = 0 if axis is None else int(axis)
    pieces, metas = [], []
    for piece in tup:
        if type(piece) is not ndarray:
            piece = _as_piece(piece)
        pieces.append(piece)
        metas.append(piece._layout)
    if out is not None:
        out = require_array(out, "out")
        if dtype is not None:
            # A fault in the pieces is reported first.
            infer("cupy.concatenate", axis, as_dtype(dtype), "unsafe", *metas)
            raise TypeError(
                "concatenate() only takes `out` or `dtype` as an argument, but both were provided."
            )
        dtype = out._layout.dtype
    plan = infer(
        "cupy.concatenate", axis, None if dtype is None else as_dtype(dtype), casting, *metas
    )
    if out is None and plan.detail is None:
        joined: ndarray = launch(plan, pieces, ndarray, _join, (axis,))
        return joined
    return _join_into(
        allocate(plan.outputs[0], ndarray) if out is None else out, plan, pieces, axis
    )


concat = concatenate


def _as_piece(value: Any) -> ndarray:
    array = as_device_array(value)
    if array is None:
        raise TypeError(f"Only cupy arrays can be concatenated, not {type(value)}")
    return array


@overwrites
def _join(axis: int, *operands: HostArray) -> None:
    *pieces, out = operands
    start, axis = 0, axis % out.ndim
    for piece in pieces:
        stop = start + piece.shape[axis]
        assign(out[shaping.along(axis, slice(start, stop))], piece)
        start = stop


def _join_into(out: ndarray, joining: Plan, pieces: list[ndarray], axis: int) -> ndarray:
    plan = infer("cupy.concatenate_into", joining.outputs[0], out._layout, *joining.given)
    table_shapes, drops_imaginary = joining.detail or ((), False)
    is_aliased = any(piece._storage is out._storage for piece in pieces)
    if is_aliased and not table_shapes:
        _copy_in_turn(out, pieces, axis % out.ndim)
        return out
    if drops_imaginary:
        warn_of_dropped_imaginary()
    tables = [transfers.array(np.zeros(shape, np.int64)) for shape in table_shapes]
    # The single kernel reads its pieces while it writes, with no copy to protect them.
    is_sound = hazards.check_output(plan.name, out) and not is_aliased
    launch(plan, [*pieces, out], ndarray, _join if is_sound else None, (axis,))
    del tables
    return out


def _copy_in_turn(out: ndarray, pieces: list[ndarray], axis: int) -> None:
    """Where pieces share memory with `out`, each copy sees what the ones before it wrote."""
    start: Size = 0
    for piece in pieces:
        stop = start + piece.shape[axis]
        copies.elementwise_copy(piece, out[shaping.along(axis, slice(start, stop))])
        start = stop


def stack(
    tup: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ndarray:
    pieces = [shaping.expand_dims(piece, axis) for piece in tup]
    return concatenate(pieces, axis, out, dtype=dtype, casting=casting)


def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> ndarray:
    return concatenate([shaping.with_rank(each, 2) for each in tup], dtype=dtype, casting=casting)


def row_stack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> ndarray:
    warnings.warn("`row_stack` is deprecated; use `vstack`", DeprecationWarning, stacklevel=2)
    return vstack(tup, dtype=dtype, casting=casting)


def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> ndarray:
    pieces = [shaping.with_rank(piece, 1) for piece in tup]
    return concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, dtype=dtype, casting=casting)


def dstack(tup: Any) -> ndarray:
    return concatenate([shaping.with_rank(piece, 3) for piece in tup], 2)


def column_stack(tup: Any) -> ndarray:
    if not all(isinstance(piece, ndarray) for piece in tup):
        raise TypeError("Only cupy arrays can be column stacked")
    if not all(piece.ndim in (1, 2) for piece in tup):
        raise ValueError("Only 1 or 2 dimensional arrays can be column stacked")
    return concatenate([piece[:, None] if piece.ndim == 1 else piece for piece in tup], 1)


def append(arr: Any, values: Any, axis: Any = None) -> ndarray:
    # Uploads stay allocated beside their flattened copies.
    pieces = [transfers.array(each, copy=None) for each in (arr, values)]
    joined = concatenate(pieces, axis)
    return joined.ravel() if axis is None else joined


def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[ndarray]:
    array, axis = require_array(ary, "ary"), operator.index(axis)
    length = _length_along(array, axis)
    if is_scalar(indices_or_sections):
        count = operator.index(indices_or_sections)
        short, longer_count = length // count, length % count
        cuts = [part * short + sym_min(part, longer_count) for part in range(1, count)]
    else:
        cuts = [_as_cut(index, length) for index in indices_or_sections]
    return _cut(array, cuts, axis) if cuts else [array]


def _length_along(array: Any, axis: int) -> Size:
    if not -array.ndim <= axis < array.ndim:
        raise IndexError("Axis exceeds ndim")
    length: Size = array.shape[axis]
    return length


def _as_cut(index: Any, length: Size) -> Size:
    return sym_min(as_size(from_end(index, length)), length)


def _cut(array: ndarray, cuts: Sequence[Size], axis: int) -> list[ndarray]:
    """Unlike slices, the parts keep the array's strides even where they are empty."""
    meta, parts = array._layout, []
    stride, sizes = 0 if meta.is_empty else meta.strides[axis], list(meta.shape)
    for start, stop in zip([0, *cuts], [*cuts, meta.shape[axis]], strict=True):
        sizes[axis] = sym_max(stop - start, 0)
        part = tensor_meta(tuple(sizes), meta.strides, meta.dtype)
        parts.append(views.view_as(array, part, start * stride))
    return parts


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[ndarray]:
    length = _length_along(ary, axis)
    if is_scalar(indices_or_sections) and not expect(length % as_size(indices_or_sections) == 0):
        raise ValueError(
            f"indices_or_sections ({indices_or_sections}) must divide the size along the axis "
            f"({length}); for parts of unequal size, use array_split"
        )
    return array_split(ary, indices_or_sections, axis)


def _split_with_rank(name: str, rank: int, ary: Any, sections: Any, axis: int) -> list[ndarray]:
    if ary.ndim < rank:
        raise ValueError(f"Cannot {name} an array with less than {rank} dimensions")
    return split(ary, sections, axis)


def hsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    return _split_with_rank("hsplit", 1, ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    return _split_with_rank("vsplit", 2, ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    return _split_with_rank("dsplit", 3, ary, indices_or_sections, 2)
