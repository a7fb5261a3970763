"""Reading and writing elements, rows and columns of a CSR or CSC matrix."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _patterns, _vectors
from gpufake.cupy._cupyx.scipy.sparse._indexed import Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import (
    PACKAGE,
    Between,
    assemble,
    run,
    wait_for_size,
)
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse, sparray
from gpufake.cupy._cupyx.scipy.sparse._patterns import Form
from gpufake.errors import UnsupportedError
from gpufake.symbolic.sizes import Size, expect, guard_or_false, sym_min

_OPERATION = f"indexing in {PACKAGE}"
_ALL = slice(None)


def getitem(a: Any, key: Any) -> Any:
    if a.ndim == 1:
        return _from_vector(a, key)
    is_mask = getattr(key, "ndim", 0) == 2 and key.dtype.kind == "b"
    keys = _pair(_true_places(key) if is_mask else key)
    row, col = (_as_key(a, each, n) for each, n in zip(keys, a.shape, strict=True))
    if isinstance(row, int) and isinstance(col, int):
        return _element(a, row, col)
    if isinstance(row, ndarray) and isinstance(col, ndarray):
        return _by_two_arrays(a, row, col)
    if any(getattr(each, "ndim", 1) == 2 for each in (row, col)):
        if isinstance(col, int):
            raise UnsupportedError(f"{_OPERATION} by a 2-D array and an integer")
        raise IndexError("the result of indexing would have more than 2 axes")
    if a.format == "csr" and isinstance(row, ndarray) and getattr(col, "step", 1) not in (1, None):
        raise UnsupportedError(f"{_OPERATION} by an array of rows and a slice with a step")
    found = submatrix(a, *(slice(k, k + 1) if isinstance(k, int) else k for k in (row, col)))
    drops_axis = isinstance(a, sparray) and (isinstance(row, int) or isinstance(col, int))
    return found.tocoo().reshape(-1) if drops_axis else found


def _vector_key(key: Any) -> tuple[Any, int, int]:
    """The index of the one axis, and how many new axes come before and after it."""
    keys = key if isinstance(key, tuple) else (key,)
    dots = [place for place, each in enumerate(keys) if each is Ellipsis]
    given = [place for place, each in enumerate(keys) if each is not None and place not in dots]
    if len(given) > 1 or len(dots) > 1:
        raise IndexError("too many indices: a 1-D array takes at most one, and a single ellipsis")
    place = [*given, *dots, len(keys)][0]
    before, after = (sum(each is None for each in part) for part in (keys[:place], keys[place:]))
    return keys[place] if given else _ALL, before, after


def _from_vector(a: Any, key: Any) -> Any:
    key, before, after = _vector_key(key)
    row, key = _vectors.as_row(a), _as_key(a, key, a.shape[0])
    shape = () if isinstance(key, int) else getattr(key, "shape", (-1,))
    shape = (1,) * before + shape + (1,) * after
    if len(shape) > 2:
        raise IndexError("the result of indexing would have more than 2 dimensions")
    if isinstance(key, int):
        element = _element(row, 0, key)
        return type(a)(element.reshape(shape)) if shape else element
    found = submatrix(row, _ALL, key if isinstance(key, slice) else key.ravel())
    return _vectors.from_row(found).reshape(shape)


def setitem(a: Any, key: Any, value: Any) -> None:
    from gpufake.cupy._wheel import sparse_indexing  # It loads the kernel classes.

    if a.ndim == 1:
        row = _vectors.as_row(a)
        setitem(row, (0, _vector_key(key)[0]), _vectors.as_row(value))
        a._adopt(row._parts(), Tidiness.UNKNOWN)
        return
    is_mask = getattr(key, "ndim", 0) == 2 and key.dtype.kind == "b"
    sparse_indexing.assign(a, _true_places(key) if is_mask else key, value)


def _true_places(mask: Any) -> tuple[Any, ...]:
    if not issparse(mask):
        return tuple(mask.nonzero())
    entries = mask.tocoo()
    return entries.row[entries.data], entries.col[entries.data]


def _by_two_arrays(a: Any, rows: ndarray, cols: ndarray) -> Any:
    from gpufake.cupy._wheel import sparse_indexing

    if rows.shape[1:] == (1,) and (cols.ndim == 1 or cols.shape[0] == 1):
        return submatrix(submatrix(a, rows.ravel(), _ALL), _ALL, cols.ravel())
    try:
        rows, cols = cp.broadcast_arrays(rows, cols)
    except ValueError:
        shapes = f"{rows.shape} and {cols.shape}"
        raise IndexError(f"shape mismatch: indices of shapes {shapes} do not broadcast") from None
    if guard_or_false(rows.size == 0):
        return type(a)(cp.atleast_2d(rows).shape, dtype=a.dtype)
    found = sparse_indexing.elements(a, rows, cols)
    if rows.ndim == 2:
        return type(a)(found)
    return found if isinstance(a, sparray) else found[None]


def _pair(key: Any) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    given = [each for each in keys if each is not Ellipsis]
    if len(given) > 2 or len(keys) - len(given) > 1:
        raise IndexError("a sparse matrix takes at most two indices and one ellipsis")
    rest = [_ALL] * (2 - len(given))
    return rest + given if keys and keys[0] is Ellipsis else given + rest


def _as_key(a: Any, key: Any, length: Size) -> int | slice | ndarray:
    if isinstance(key, slice):
        return key
    if issparse(key):
        raise IndexError("a sparse index must be a mask with the shape of the matrix")
    if key is None or _checks.is_from_scipy(key):
        raise UnsupportedError(f"{_OPERATION} by a {type(key).__name__}")
    if isinstance(key, ndarray | np.ndarray) and key.ndim == 0:
        key = key.item()
    if isinstance(key, int | np.integer):
        if not (expect(int(key) < length) and expect(int(key) >= -length)):
            raise IndexError(f"index {key} is out of range for an axis of length {length}")
        return int(key + length if key < 0 else key)
    try:
        array = cp.asarray(key)
    except (TypeError, ValueError):
        raise IndexError(f"{key!r} is not a valid index") from None
    if array.ndim != 1 and (array.ndim != 2 or array.dtype.kind == "b"):
        raise IndexError(f"an array of indices cannot have {array.ndim} axes")
    array = array.nonzero()[0] if array.dtype.kind == "b" else array
    wrapped: ndarray = array.astype(a.indices.dtype, copy=False) % length
    return wrapped


def _element(a: Any, row: int, col: int) -> ndarray:
    wait_for_size(_OPERATION)
    form, out = a._form(), ndarray._empty((), a.dtype)
    operands = (*a._indices, a.data)
    run("sparse_getitem", operands, [out], lambda *arrays: [form.to_scipy(*arrays)[row, col]])
    return out


def submatrix(a: Any, rows: slice | ndarray, cols: slice | ndarray) -> Any:
    keys = (rows, cols)
    arrays = [key for key in keys if isinstance(key, ndarray)]
    slices = tuple(key if isinstance(key, slice) else None for key in keys)
    if slices == (_ALL, _ALL):
        return a.copy()
    # An empty array of this length applies a slice, with no guard on a symbolic size.
    height, width = (
        key.size if isinstance(key, ndarray) else ndarray._empty((length, 0), bool)[key].shape[0]
        for key, length in zip(keys, a.shape, strict=True)
    )
    target = Form(a.format, (height, width))
    repeats = arrays[0].size if arrays else 1
    count = Between(_OPERATION, 0, sym_min(a.nnz * repeats, height * width))
    find, dtypes = partial(_patterns.selection, a._form(), slices), (a.dtype, a.indices.dtype)
    parts = assemble("sparse_select", target, count, find, (*a._indices, *arrays), [a.data], dtypes)
    minor = target.major_first(*keys)[1]
    keeps_order = isinstance(minor, slice) and minor.step in (None, 1)
    tidiness: Tidiness = a._tidiness if keeps_order else a._distinctness
    result = a._of(parts, target.shape, tidiness)
    if keeps_order and a._canonical_flag:
        result.has_canonical_format = True
    return result
