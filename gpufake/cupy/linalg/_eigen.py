"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import common_types, real_type, require_squares
from gpufake.cupy.linalg._library import flipped
from gpufake.symbolic.sizes import guard_likely


def eigh(a: Any, UPLO: Any = "L") -> tuple[ndarray, ndarray]:
    return _hermitian(a, UPLO, wants_vectors=True)


def eigvalsh(a: Any, UPLO: Any = "L") -> ndarray:
    return _hermitian(a, UPLO, wants_vectors=False)[0]


def eig(a: Any) -> tuple[ndarray, ndarray]:
    return _general(a, wants_vectors=True)


def eigvals(a: Any) -> ndarray:
    return _general(a, wants_vectors=False)[0]


def _require_device(a: Any) -> None:
    if not isinstance(a, ndarray):
        raise TypeError(f"Unsupported type {type(a)}")


def _hermitian(a: Any, triangle: Any, wants_vectors: bool) -> tuple[ndarray, ndarray]:
    require_squares(a)
    _require_device(a)
    # Only an empty matrix is refused for being float16.
    if guard_likely(a.size == 0) if a.dtype == np.float16 else a._layout.is_empty:
        _, dtype = common_types(a)
        return ndarray(a.shape[:-1], real_type(dtype)), ndarray(a.shape, dtype)
    return diagonalize(a, triangle, wants_vectors, "syevd")


def diagonalize(
    a: ndarray, triangle: Any, wants_vectors: bool, routine: str
) -> tuple[ndarray, ndarray]:
    """`routine` is for a single matrix. A stack always goes to the Jacobi routine."""
    if triangle not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    dtype, result_type = common_types(a, takes_half=True)
    k = a.shape[-1] if wants_vectors else 0
    compute = partial(on_host.syevd, triangle, wants_vectors)
    if a.ndim == 2:
        v = a.astype(dtype, "F")
        w, info = ndarray(a.shape[0], real_type(dtype)), library.statuses(())
        _held = library.workspace(routine, v, k)
        library.run(routine, compute, "uww", v, w, info, k=k)
        library.check_status(routine, info)
        return w.astype(real_type(result_type), copy=False), v.astype(result_type, copy=False)

    stack = library.as_stack(a)
    count = stack.shape[0]
    v = flipped(stack).astype(dtype, "C")
    w, info = ndarray(stack.shape[:-1], real_type(dtype)).T, library.statuses(count)
    _held = library.workspace("syevj", v, k, count)
    library.run("syevj", compute, "uww", flipped(v), w.T, info, k=k)
    library.check_status("syevj", info)
    w = w.astype(real_type(result_type), copy=False).T.reshape(a.shape[:-1])
    if wants_vectors:
        v = flipped(v.astype(result_type, copy=False)).reshape(a.shape)
    return w, v


def _general(a: Any, wants_vectors: bool) -> tuple[ndarray, ndarray]:
    """The results are complex even where every eigenvalue is real."""
    require_squares(a)
    _require_device(a)
    dtype, result_type = common_types(a)
    if guard_likely(a.size == 0):  # Only an empty result can be real.
        return ndarray(a.shape[:-1], result_type), ndarray(a.shape, result_type)
    n, is_real = a.shape[-1], dtype.kind == "f"
    k = n if wants_vectors else 0
    columns = flipped(a).copy()
    matrices = flipped(columns.astype(dtype, copy=False))
    complex_type = np.promote_types(dtype, np.complex64)
    w, v = ndarray(a.shape[:-1], complex_type), ndarray(a.shape, complex_type)
    # The routine packs the vectors of a real matrix into a real array.
    _packed = ndarray((n, n), dtype) if is_real else None
    info = library.statuses(())
    _held = library.workspace("geev", matrices, k)
    modes = "uwww" if wants_vectors else "uww"
    operands = (matrices, info, w, v if is_real else flipped(v))[: len(modes)]
    library.run("geev", on_host.geev, modes, *operands, k=k)
    del operands
    if wants_vectors and is_real:
        # CuPy unpacks each matrix's vectors into a new array. One stands for all of a stack's.
        first = (0,) * (a.ndim - 2)
        if first:
            v[first] = v[first].copy()
        else:
            v = v.flatten().reshape(a.shape)
    library.check_status("geev", info)
    columns = flipped(columns).copy()  # CuPy makes this copy, and never uses it.
    return w, flipped(v).copy() if wants_vectors and not is_real else v
