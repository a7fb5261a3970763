"""Triangular solves, and the incomplete LU factorisation."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ndarray
from gpufake.cupy._cupyx.cusparse._arguments import _check_int32_indices, check_canonical
from gpufake.cupy._cupyx.scipy.sparse import _patterns, issparse
from gpufake.cupy._cupyx.scipy.sparse._launching import peek, run, wait_for_size
from gpufake.cupy._wheel.host import scipy_function
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.symbolic.sizes import expect


def spsm(
    a: Any,
    b: ndarray,
    alpha: Any = 1.0,
    lower: bool = True,
    unit_diag: bool = False,
    transa: Any = False,
) -> ndarray:
    transa = "NT"[transa] if isinstance(transa, bool) else transa
    if transa not in "NTH":
        raise ValueError(f"Unknown transa (actual: {transa})")
    if not issparse(a) or a.format == "dia":
        raise ValueError("a must be CSR, CSC or COO sparse matrix")
    if a.format == "csc":  # CuPy passes its transpose, which is CSR.
        a = (a.conj() if transa == "H" else a).T
        lower, transa = not lower, "T" if transa == "N" else "N"
    check_canonical(a)
    if b.ndim not in (1, 2):
        raise ValueError("b.ndim must be 1 or 2")
    columns = b.reshape(-1, 1) if b.ndim == 1 else b
    if not (expect(a.shape[0] == a.shape[1]) and expect(a.shape[0] == b.shape[0])):
        raise ValueError("mismatched shape")
    _check_type(a)
    if a.dtype != b.dtype:
        raise TypeError("dtype mismatch")
    _check_flags(lower=lower, unit_diag=unit_diag)
    if not (columns.flags.f_contiguous or columns.flags.c_contiguous):
        raise ValueError("b must be F-contiguous or C-contiguous.")
    form, factor = a._form(), np.array(alpha, a.dtype)

    def solve(right: HostArray, *arrays: HostArray) -> list[HostArray]:
        scipy = _patterns.scipy_sparse()
        triangle = (scipy.tril if lower else scipy.triu)(form.to_scipy(*arrays))
        triangle = {"N": triangle, "T": triangle.T}.get(transa, triangle.conj().T).tocsr()
        if not (unit_diag or triangle.diagonal().all()):
            raise UndefinedValueError("the triangle given to spsm has a zero on its diagonal")
        is_lower = lower == (transa == "N")
        solver = scipy_function("sparse.linalg.spsolve_triangular")
        return [solver(triangle, factor * right, lower=is_lower, unit_diagonal=unit_diag)]

    out: ndarray = cp.zeros(columns.shape, a.dtype, "F")
    _note_uncounted("spsm")
    run("spsm", (columns, *a._indices, a.data), [out], solve, flops=2 * a.nnz * out.shape[1])
    return out.reshape(-1) if b.ndim == 1 else out


def csrilu02(a: Any, level_info: bool = False) -> None:
    """A matrix whose values are unknown is taken to have its pivots."""
    if not issparse(a) or a.format != "csr":
        raise TypeError("a must be CSR sparse matrix")
    if not expect(a.shape[0] == a.shape[1]):
        raise ValueError(f"invalid shape (a.shape: {a.shape})")
    _check_int32_indices(a, "csrilu02")
    _check_flags(level_info=level_info)
    _check_type(a)
    form = a._form()

    def diagonal_places(indptr: HostArray, indices: HostArray) -> HostArray:
        row, col = form.coordinates(indptr, indices)
        if not _patterns.ascend(row, col, strictly=True):
            raise UndefinedValueError("the entries given to csrilu02 are not in order")
        places = np.full(indptr.size - 1, -1)
        places[row[row == col]] = np.flatnonzero(row == col)
        return places

    def factorise(indptr: HostArray, indices: HostArray, data: HostArray) -> list[HostArray]:
        return [_incomplete_lu(indptr, indices, data.copy(), diagonal_places(indptr, indices))]

    _note_uncounted("csrilu02")
    places = peek(diagonal_places, a._indices)
    wait_for_size("csrilu02")
    if places is not None and (places < 0).any():
        raise ValueError("a({0},{0}) is missing".format((places < 0).argmax()))
    run("csrilu02", (*a._indices, a.data), [a.data], factorise, flops=2 * a.nnz)
    wait_for_size("csrilu02")
    is_zero = None if places is None else peek(lambda data: data[places] == 0, [a.data])
    if is_zero is not None and is_zero.any():
        raise ValueError("u({0},{0}) is zero".format(is_zero.argmax()))


def _incomplete_lu(
    indptr: HostArray, indices: HostArray, data: HostArray, diagonal: HostArray
) -> HostArray:
    """Gaussian elimination in place, which drops whatever falls outside the stored entries."""
    #: For each column, where the current row stores it.
    stored = np.full(diagonal.size, -1)
    for row in range(diagonal.size):
        start, stop = indptr[row : row + 2]
        stored[indices[start:stop]] = np.arange(start, stop)
        for entry in range(start, diagonal[row]):
            pivot, end = diagonal[indices[entry]], indptr[indices[entry] + 1]
            data[entry] /= data[pivot]
            targets = stored[indices[pivot + 1 : end]]
            data[targets[targets >= 0]] -= data[entry] * data[pivot + 1 : end][targets >= 0]
        stored[indices[start:stop]] = -1
    return data


def _note_uncounted(routine: str) -> None:
    message = f"the workspace of cuSPARSE's {routine} is not counted, and its time is a lower bound"
    current().runtime.note("estimate", "note", message)


def _check_type(a: Any) -> None:
    if a.dtype.char not in "fdFD":
        raise TypeError(f"Invalid dtype (actual: {a.dtype})")


def _check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise ValueError(f"Unknown {name} (actual: {value})")
