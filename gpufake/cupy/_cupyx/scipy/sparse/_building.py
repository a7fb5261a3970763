"""Matrices made from a description: identities, bands, random ones, and parts of others."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _vectors
from gpufake.cupy._cupyx.scipy.sparse._coordinates import coo_matrix
from gpufake.cupy._cupyx.scipy.sparse._diagonals import dia_matrix
from gpufake.cupy._cupyx.scipy.sparse._indexed import Tidiness
from gpufake.cupy._cupyx.scipy.sparse._matrix import class_for, issparse, sparray
from gpufake.cupy._cupyx.scipy.sparse._rows_and_columns import csr_array
from gpufake.symbolic.sizes import Symbolic, expect, guard_or_false, sym_max, sym_min


def as_array(matrix: Any) -> Any:
    """By way of CSR, as in CuPy, which cannot come back to DIA."""
    if isinstance(matrix, sparray):
        return matrix
    return csr_array(matrix).asformat("csr" if matrix.format == "dia" else matrix.format)


def eye(m: Any, n: Any = None, k: int = 0, dtype: Any = "d", format: str | None = None) -> Any:
    m, n = (x if isinstance(x, Symbolic) else int(x) for x in (m, m if n is None else n))
    if k or format not in ("csr", "csc", "coo") or not guard_or_false(m == n):
        return spdiags(cp.ones((1, sym_max(sym_min(m + k, n), 0)), dtype), k, m, n, format)
    index_dtype = _checks.index_type([n])
    first = cp.arange(n if format == "coo" else n + 1, dtype=index_dtype)
    second, data = cp.arange(n, dtype=index_dtype), cp.ones(n, dtype)
    arrays = (data, (first, second)) if format == "coo" else (data, second, first)
    return class_for(format, is_array=False)(arrays, (n, n))._vouch(Tidiness.CANONICAL)


def eye_array(
    m: Any, n: Any = None, *, k: int = 0, dtype: Any = float, format: str | None = None
) -> Any:
    return as_array(eye(m, n, k, dtype, format))


def identity(n: Any, dtype: Any = "d", format: str | None = None) -> Any:
    return eye(n, n, 0, dtype, format)


def spdiags(data: Any, diags: Any, m: Any, n: Any, format: str | None = None) -> Any:
    return dia_matrix((data, diags), (m, n)).asformat(format)


def diags(
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Any:
    if _checks.is_scalar(offsets):
        is_flat = diagonals.ndim == 1 if isinstance(diagonals, ndarray) else None
        if not (is_flat or len(diagonals) == 0 or _checks.is_scalar(diagonals[0])):
            raise ValueError("several diagonals need as many offsets")
        diagonals = [diagonals]
    bands = [cp.atleast_1d(band) for band in diagonals]
    offsets = np.atleast_1d(offsets.get() if isinstance(offsets, ndarray) else offsets).tolist()
    if len(bands) != len(offsets):
        raise ValueError(f"{len(bands)} diagonals have {len(offsets)} offsets")
    m, n = (bands[0].shape[0] + abs(offsets[0]),) * 2 if shape is None else shape
    width = 0
    for k in offsets:
        width = sym_max(width, sym_min(m + k, n - k) + max(k, 0))
    data = cp.zeros((len(bands), width), cp.common_type(*bands) if dtype is None else dtype)
    for position, (band, k) in enumerate(zip(bands, offsets, strict=True)):
        length = sym_min(m + min(k, 0), n - max(k, 0))
        if not expect(length >= 0):
            raise ValueError(f"offset {k} is outside a matrix of shape {(m, n)}")
        data[position, max(k, 0) : max(k, 0) + length] = band[..., :length]
    return spdiags(data, offsets, m, n, format)


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Any:
    return as_array(diags(diagonals, offsets, shape, format, dtype))


def random(
    m: int,
    n: int,
    density: float = 0.01,
    format: str | None = "coo",
    dtype: Any = None,
    random_state: Any = None,
    data_rvs: Any = None,
) -> Any:
    if not 0 <= density <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")
    if np.dtype(dtype).char not in "fd":
        raise NotImplementedError(f"CuPy draws no sparse matrices of {np.dtype(dtype)}")
    if isinstance(random_state, int | np.integer):
        random_state = cp.random.RandomState(random_state)
    source = cp.random if random_state is None else random_state
    count = int(density * m * n)
    places = source.choice(m * n, size=count, replace=False)
    places = places.astype(_checks.index_type([m * n - 1]), copy=False)
    col = places // m
    row = places - col * m
    data = (data_rvs or source.rand)(count).astype(np.dtype(dtype))
    return coo_matrix((data, (row, col)), (m, n))._vouch(Tidiness.DISTINCT).asformat(format)


def rand(
    m: int,
    n: int,
    density: float = 0.01,
    format: str | None = "coo",
    dtype: Any = None,
    random_state: Any = None,
) -> Any:
    return random(m, n, density, format, dtype, random_state)


def random_array(
    shape: Any,
    *,
    density: float = 0.01,
    format: str | None = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_sampler: Any = None,
) -> Any:
    if len(shape) == 1:
        row = random(1, shape[0], density, "coo", dtype, rng, data_sampler)
        return _vectors.from_row(class_for("coo", is_array=True)(row)).asformat(format)
    m, n = shape
    return as_array(random(m, n, density, format, dtype, rng, data_sampler))


def _entries(A: Any, copy: bool = False) -> Any:
    if not (issparse(A) or isinstance(A, ndarray)):
        raise TypeError(f"A must be a CuPy array or sparse matrix, not {type(A).__name__}")
    return class_for("coo", is_array=isinstance(A, sparray))(A, copy=copy)


def find(A: Any) -> tuple[ndarray, ndarray, ndarray]:
    entries = _entries(A, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return entries.row, entries.col, entries.data


def tril(A: Any, k: int = 0, format: str | None = None) -> Any:
    A = _entries(A)
    return A._of(A._where(A.row + k >= A.col), A.shape, A._tidiness).asformat(format)


def triu(A: Any, k: int = 0, format: str | None = None) -> Any:
    A = _entries(A)
    return A._of(A._where(A.row + k <= A.col), A.shape, A._tidiness).asformat(format)
