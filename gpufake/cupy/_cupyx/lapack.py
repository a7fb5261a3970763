"""`cupyx.lapack`: solvers that stay close to cuSOLVER's routines."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy import _missing
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.gemm import pointer_table
from gpufake.cupy._routines import creation
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import require_arrays, require_squares
from gpufake.cupy.linalg._library import flipped
from gpufake.symbolic.sizes import assume_or_false, expect, expect_same, guard_likely, sym_min

__all__ = ["gels", "gesv", "posv", "potrs"]


def check_system(a: Any, b: Any, wrong_type: type[Exception], is_square: bool) -> None:
    if a.ndim != 2:
        raise ValueError(f"a.ndim must be 2 (actual: {a.ndim})")
    if b.ndim not in (1, 2):
        raise ValueError(f"b.ndim must be 1 or 2 (actual: {b.ndim})")
    if is_square and not expect(a.shape[0] == a.shape[1]):
        raise ValueError("a must be a square matrix.")
    if not expect(a.shape[0] == b.shape[0]):
        raise ValueError(f"shape mismatch (a: {a.shape}, b: {b.shape}).")
    if a.dtype != b.dtype:
        raise wrong_type(f"dtype mismatch (a: {a.dtype}, b: {b.dtype})")


def require_floats(a: Any, wrong_type: type[Exception]) -> None:
    if a.dtype.char not in "fdFD":
        raise wrong_type(f"unsupported dtype (actual: {a.dtype})")


def gesv(a: Any, b: Any) -> None:
    """The factors replace `a`, and the solution replaces `b`."""
    check_system(a, b, TypeError, is_square=True)
    require_floats(a, TypeError)
    if not a._layout.is_surely_contiguous("CF"):
        raise ValueError("a must be F-contiguous or C-contiguous.")
    if not b._layout.is_surely_contiguous("F"):
        raise ValueError("b must be F-contiguous.")
    is_transposed = not a._layout.f_contiguous
    factors, columns = a.T if is_transposed else a, library.as_columns(b)
    pivots, info = ndarray(a.shape[0], np.int32), library.statuses()
    _held = library.workspace("getrf", a)
    library.run("getrf", on_host.getrf, "uww", factors, pivots, info)
    library.check_status("getrf", info)
    compute = partial(on_host.getrs, int(is_transposed))
    library.run("getrs", compute, "rruw", factors, pivots, columns, info, k=columns.shape[1])
    library.check_status("getrs", info)


def gels(a: Any, b: Any) -> ndarray:
    """The least-squares solution, or the shortest one if there are many."""
    check_system(a, b, ValueError, is_square=False)
    require_floats(a, ValueError)
    m, n = a.shape
    info, scales = library.statuses(), ndarray(sym_min(m, n), a.dtype)
    is_wide = guard_likely(m < n)
    solution: ndarray
    if is_wide:
        factors = a.conj().T.copy("F")
        solution = creation.zeros((n, *b.shape[1:]), a.dtype, "F")
        solution[:m] = b
    else:
        factors, solution = a.copy("F"), b.copy("F")
    columns = library.as_columns(solution)
    rank, k = scales.size, columns.shape[1]
    _held = library.workspace("geqrf", factors)
    library.run("geqrf", on_host.geqrf, "uww", factors, scales, info)
    library.check_status("geqrf", info)
    if is_wide:
        compute = partial(on_host.trsm, True, False, True)
        library.run("trsm", compute, "ru", factors[:rank].T, columns[:rank], k=k)
    _held = library.workspace("ormqr", factors, k)
    compute = partial(on_host.ormqr, not is_wide)
    library.run("ormqr", compute, "rruw", factors, scales, columns, info, k=k)
    library.check_status("ormqr", info)
    if is_wide:
        return solution
    compute = partial(on_host.trsm, False, False, False)
    library.run("trsm", compute, "ru", factors[:rank], columns[:rank], k=k)
    return solution[:n]


def _working_type(a: Any, b: Any) -> np.dtype[Any]:
    require_arrays(a, b)
    require_squares(a)
    return np.promote_types(np.promote_types(a.dtype, b.dtype), np.float32)


def _substitute(factor: ndarray, is_lower: bool, b: ndarray, info: ndarray) -> None:
    compute = partial(on_host.potrs, is_lower)
    library.run("potrs", compute, "ruw", factor, b, info, k=b.shape[-1])
    library.check_status("potrs", info)


def _substitute_stack(
    factors: ndarray, is_lower: bool, b: ndarray, info: ndarray, conjugates: bool
) -> list[ndarray]:
    """The routine takes one right-hand side at a time. Returns the temporaries that CuPy keeps."""
    if assume_or_false(b.shape[-1] == 1):
        table = pointer_table(b.shape[:-2])
        _substitute(factors, is_lower, b, info)
        return [table]
    buffer = ndarray(b.shape[:-1], b.dtype)
    table = pointer_table(b.shape[:-2])
    for column in range(int(b.shape[-1])):
        buffer[...] = b[..., column]
        _substitute(factors, is_lower, buffer[..., None], info)
        b[..., column] = buffer.conj() if conjugates else buffer
    return [buffer, table]


def posv(a: Any, b: Any) -> ndarray:
    """For Hermitian, positive definite matrices."""
    dtype, n = _working_type(a, b), a.shape[-1]
    if a.ndim == 2:
        factor, info = a.astype(dtype, "F"), library.statuses()
        _held = library.workspace("potrf", factor)
        library.run("potrf", on_host.potrf, "uw", factor, info)
        library.check_status("potrf", info)
        columns = b.reshape(n, -1).astype(dtype, "F")
        _substitute(factor, True, columns, info)
        return creation.ascontiguousarray(columns.reshape(b.shape))
    # cuSOLVER sees the transposes, which are the conjugates.
    factor, count = flipped(library.as_stack(a.astype(dtype, "C"))), prod(a.shape[:-2])
    _table, info = pointer_table(a.shape[:-2]), library.statuses(count)
    library.run("potrf", on_host.potrf, "uw", factor, info)
    library.check_status("potrfBatched", info)
    columns = b.conj().reshape(count, n, -1).astype(dtype, "C")
    info = library.statuses()
    _kept = _substitute_stack(factor, True, columns, info, conjugates=False)
    result: ndarray = columns.conj().reshape(b.shape)
    return result


def potrs(L: Any, b: Any, lower: Any) -> ndarray:
    """From a Cholesky factor. It overwrites a `b` that is laid out as cuSOLVER needs."""
    dtype = _working_type(L, b)
    if L.ndim > 2:
        return _potrs_stack(L, b, bool(lower), dtype)
    columns = library.as_columns(b)
    if columns.ndim != 2 or not expect(columns.shape[0] == L.shape[0]):
        raise AssertionError(f"b of shape {b.shape} does not suit L of shape {L.shape}")
    factor, columns = L.astype(dtype, copy=False), columns.astype(dtype, copy=False)
    if not (factor._layout.c_contiguous or factor._layout.f_contiguous):
        factor = creation.asfortranarray(factor)
    # cuSOLVER sees the transpose of a C-ordered factor. Conjugating the smaller array mends that.
    is_transposed = factor._layout.c_contiguous
    conjugates_b = is_transposed and assume_or_false(columns.size < factor.size)
    if conjugates_b:
        columns = columns.conj()
    elif is_transposed:
        factor = factor.conj()
    columns = creation.asfortranarray(columns)
    info = library.statuses()
    _substitute(factor.T if is_transposed else factor, bool(lower) != is_transposed, columns, info)
    return (columns.conj() if conjugates_b else columns).reshape(b.shape)


def _potrs_stack(factors: ndarray, b: ndarray, is_lower: bool, dtype: Any) -> ndarray:
    columns = b[..., None] if b.ndim < factors.ndim else b
    if not expect_same(columns.shape[:-1], factors.shape[:-1]):
        raise AssertionError(f"b of shape {b.shape} does not suit L of shape {factors.shape}")
    factors = factors.astype(dtype, "C", copy=False)
    columns = columns.astype(dtype, "C", copy=False)
    info = library.statuses()
    columns = columns.conj()
    _table = pointer_table(factors.shape[:-2])
    _kept = _substitute_stack(flipped(factors), not is_lower, columns, info, conjugates=True)
    if assume_or_false(columns.shape[-1] == 1):
        return columns[..., 0].conj().reshape(b.shape)
    return columns.reshape(b.shape)


_missing.complete_module(__name__)
