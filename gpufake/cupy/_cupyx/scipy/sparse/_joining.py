"""Matrices made of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ufuncs
from gpufake.cupy._cupyx.scipy.sparse import _checks, _vectors
from gpufake.cupy._cupyx.scipy.sparse._building import as_array, eye
from gpufake.cupy._cupyx.scipy.sparse._coordinates import coo_matrix
from gpufake.cupy._cupyx.scipy.sparse._indexed import Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import Parts
from gpufake.cupy._cupyx.scipy.sparse._matrix import class_for, issparse, sparray
from gpufake.symbolic.sizes import Size, expect


def _class_of(format: str, blocks: Sequence[Any]) -> Any:
    return class_for(format, is_array=any(isinstance(block, sparray) for block in blocks))


def _float_type(blocks: Sequence[Any]) -> Any:
    return np.result_type(np.float32, *(block.dtype for block in blocks))


def _common_length(blocks: Sequence[Any], axis: int) -> Size:
    lengths = [block.shape[axis] for block in blocks if block is not None]
    if not all(expect(length == lengths[0]) for length in lengths):
        raise ValueError(f"blocks in line with each other have lengths {lengths} on axis {axis}")
    return lengths[0] if lengths else 0


def hstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    return bmat([list(map(_vectors.as_row, blocks))], format, dtype)


def vstack(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    return bmat([[_vectors.as_row(block)] for block in blocks], format, dtype)


def block_array(blocks: Any, *, format: str | None = None, dtype: Any = None) -> Any:
    return as_array(bmat(blocks, format, dtype))


def bmat(blocks: Any, format: str | None = None, dtype: Any = None) -> Any:
    grid = [[row[j] for j in range(len(blocks[0]))] for row in blocks]
    is_column, is_row = len(grid[0]) == 1, len(grid) == 1
    given = [block for row in grid for block in row if block is not None]
    if not given:
        return coo_matrix((0, 0), dtype=dtype)
    for axis, (stacked, is_line) in enumerate((("csr", is_column), ("csc", is_row))):
        is_uniform = all(issparse(block) and block.format == stacked for block in given)
        if is_line and is_uniform and format in (None, stacked):
            result = _end_to_end(given, axis)
            return result if dtype is None else result.astype(dtype)
    return _placed(grid, given, dtype).asformat(format)


def block_diag(mats: Any, format: str | None = None, dtype: Any = None) -> Any:
    mats, pieces, top, left = list(mats), [], 0, 0
    blocks = [each.tocoo() if issparse(each) else _with_every_entry(each) for each in mats]
    cls = _class_of("coo", mats)
    if not blocks:
        return cls((0, 0), dtype=dtype).asformat(format)
    shape = tuple(map(sum, zip(*(block.shape for block in blocks), strict=True)))
    index_dtype = _checks.index_type(shape, [block.row for block in blocks])
    for block in blocks:
        height, width = block.shape
        row, col = (indices.astype(index_dtype, copy=False) for indices in block.coords)
        pieces.append((block.data, row + top, col + left))
        top, left = top + height, left + width
    parts = Parts(*map(cp.concatenate, zip(*pieces, strict=True)))
    result = cls._of(parts, shape, min(block._tidiness for block in blocks))
    return (result if dtype is None else result.astype(dtype, copy=False)).asformat(format)


def _with_every_entry(values: Any) -> Any:
    """`block_diag` stores a dense block's zeros too."""
    dense = cp.atleast_2d(cp.asarray(values))
    data = dense.ravel() if _checks.can_be_stored(dense.dtype) else dense.ravel().astype(float)
    _, width = dense.shape
    places = cp.arange(dense.size, dtype=_checks.index_type([dense.size]))
    return coo_matrix._of(Parts(data, *divmod(places, width)), dense.shape, Tidiness.CANONICAL)


def _end_to_end(blocks: list[Any], axis: int) -> Any:
    """Compressed matrices, joined along their compressed axis."""
    breadth = _common_length(blocks, 1 - axis)
    data = cp.concatenate([block.data for block in blocks])
    index_dtype = _checks.index_type([data.size, breadth], [block.indices for block in blocks])
    indices = cp.concatenate([block.indices for block in blocks], dtype=index_dtype)
    length = sum(block.shape[axis] for block in blocks)
    indptr = cp.zeros(length + 1, index_dtype)
    start = entries = 0
    for block in blocks:
        ends = indptr[start + 1 : start + 1 + block.shape[axis]]
        ufuncs.add(block.indptr[1:], entries, out=ends, dtype=index_dtype)
        start, entries = start + block.shape[axis], entries + block.nnz
    shape = (breadth, length) if axis else (length, breadth)
    tidiness = min(block._tidiness for block in blocks)
    return _class_of(blocks[0].format, blocks)._of(Parts(data, indptr, indices), shape, tidiness)


def _placed(grid: list[list[Any]], given: list[Any], dtype: Any) -> Any:
    grid = [[None if block is None else coo_matrix(block) for block in row] for row in grid]
    tops = [0, *accumulate(_common_length(row, 0) for row in grid)]
    lefts = [0, *accumulate(_common_length(column, 1) for column in zip(*grid, strict=True))]
    pieces = [
        (block, top, left)
        for row, top in zip(grid, tops, strict=False)
        for block, left in zip(row, lefts, strict=False)
        if block is not None
    ]
    blocks, shape = [piece[0] for piece in pieces], (tops[-1], lefts[-1])
    indexed = [block for block in given if issparse(block) and block.format != "dia"]
    index_dtype = _checks.index_type([n - 1 for n in shape], [b._indices[1] for b in indexed])
    count = sum(block.nnz for block in blocks)
    data = cp.empty(count, _float_type(blocks) if dtype is None else dtype)
    row, col = cp.empty(count, index_dtype), cp.empty(count, index_dtype)
    start = 0
    for block, top, left in pieces:
        span = slice(start, start := start + block.nnz)
        data[span] = block.data
        row[span] = ufuncs.add(block.row, top, dtype=np.int64)
        col[span] = ufuncs.add(block.col, left, dtype=np.int64)
    tidiness = min(block._distinctness for block in blocks)
    return _class_of("coo", given)._of(Parts(data, row, col), shape, tidiness)


def kron(A: Any, B: Any, format: str | None = None) -> Any:
    cls = _class_of("coo", (A, B))
    A, B = cls(A), cls(B)
    shape = (A.shape[0] * B.shape[0], A.shape[1] * B.shape[1])
    if A._is_empty() or B._is_empty():
        return cls(shape).asformat(format)
    index_dtype = _checks.index_type(shape, (A.row, B.row) if issubclass(cls, sparray) else ())
    coordinates = []
    for outer, inner, length in zip(A.coords, B.coords, B.shape, strict=True):
        spread = (outer.astype(index_dtype) * length).repeat(B.nnz).reshape(A.nnz, B.nnz)
        spread += inner
        coordinates.append(spread.ravel())
    data = (A.data.repeat(B.nnz).reshape(A.nnz, B.nnz) * B.data).ravel()
    tidiness: Tidiness = min(A._distinctness, B._distinctness)
    return cls((data, tuple(coordinates)), shape)._vouch(tidiness).asformat(format)


def kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    A, B = map(_class_of("coo", (A, B)), (A, B))
    if not (expect(A.shape[0] == A.shape[1]) and expect(B.shape[0] == B.shape[1])):
        raise ValueError(f"kronsum takes square matrices, not shapes {A.shape} and {B.shape}")
    dtype = _float_type((A, B))
    left = kron(eye(B.shape[0], dtype=dtype), A, format)
    return (left + kron(B, eye(A.shape[0], dtype=dtype), format)).asformat(format)
