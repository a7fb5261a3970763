"""The steps of the wheel's sparse solvers that call cuBLAS, cuSOLVER and cuSPARSE directly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gpufake.cupy as cp
from gpufake.cupy._core import ndarray, ufuncs
from gpufake.cupy._cupyx.cusolver import csrlsvqr
from gpufake.cupy._cupyx.scipy.sparse import _checks, csr_matrix, issparse
from gpufake.cupy._cupyx.scipy.sparse._launching import run
from gpufake.cupy.cublas import dotc, nrm2
from gpufake.errors import UnsupportedError
from gpufake.machine.values import HostArray

_PLAIN, _ADJOINT = 0, 2


def gemv(operation: int, alpha: Any, a: ndarray, x: ndarray, beta: Any, y: ndarray) -> None:
    def compute(a: HostArray, x: HostArray, old: Any = 0) -> list[Any]:
        product = (x.conj() @ a).conj() if operation == _ADJOINT else a @ x
        return [alpha * product + beta * old]

    run("gemv", (a, x, y) if beta else (a, x), [y], compute, flops=2 * a.size)


def _orthogonalise(columns: ndarray, vector: ndarray, parts: ndarray) -> None:
    gemv(_ADJOINT, 1, columns, vector, 0, parts)
    gemv(_PLAIN, -1, columns, parts, 1, vector)


def _product_with(matrix: Any) -> Callable[[ndarray], ndarray] | None:
    return matrix.__matmul__ if issparse(matrix) and matrix.format == "csr" else None


def _arnoldi(basis: ndarray) -> Callable[..., Any]:
    def step(vector: ndarray, last: int) -> tuple[ndarray, ndarray]:
        parts = ndarray((last + 1,), basis.dtype)
        _orthogonalise(basis[:, : last + 1], vector, parts)
        return parts, vector

    return step


def _lanczos(matrix: Any, size: int, count: int) -> Callable[..., None]:
    current, known = cp.empty((size,), matrix.dtype), cp.empty((size,), matrix.dtype)
    parts = cp.empty((count,), matrix.dtype)

    def steps(_: Any, rows: Any, u: Any, diagonal: Any, beside: Any, start: int, stop: int) -> None:
        for i in range(start, stop):
            current[...] = rows[i]
            u[...] = matrix @ current
            dotc(current, u, out=diagonal[i])
            u -= ufuncs.multiply(diagonal[i], current, out=known)
            if i:
                u -= ufuncs.multiply(beside[i - 1], rows[i - 1], out=known)
            _orthogonalise(rows[: i + 1].T, u, parts[: i + 1])
            diagonal[i] += parts[i]
            nrm2(u, out=beside[i])
            if i + 1 < stop:
                ufuncs.true_divide(u, beside[i], out=rows[i + 1])

    return steps


def _is_whole(value: Any) -> bool:
    return _checks.is_scalar(value) and not isinstance(value, str) and bool(int(value) == value)


def lsqr(A: Any, b: Any) -> tuple[Any, ...]:
    """Despite its name, CuPy's solves a square system directly, and gives only the solution."""
    A = A if issparse(A) and A.format == "csr" else csr_matrix(A)
    if A.shape[0] != A.shape[1] or not isinstance(b, ndarray):
        raise cp.linalg.LinAlgError("lsqr takes a square matrix and a cupy.ndarray")
    if A.indices.dtype != "int32":
        raise ValueError("lsqr does not support int64 indices")
    if b.shape != A.shape[:1]:
        raise ValueError(f"b must have the shape {A.shape[:1]}, not {b.shape}")
    if A.dtype.kind != "f" or b.dtype != A.dtype or not b.flags.c_contiguous:
        name = f"lsqr of a {A.dtype} matrix and a {b.dtype} vector"
        raise UnsupportedError(name, "CuPy misreads all but contiguous floats of one type")
    return (csrlsvqr(A, b).astype(float), *[None] * 9)


class _Library:
    CUBLAS_OP_N, CUBLAS_OP_C = _PLAIN, _ADJOINT
    dotc, nrm2, gemv = staticmethod(dotc), staticmethod(nrm2), staticmethod(gemv)


class _Checks:
    isintlike = staticmethod(_is_whole)

    @staticmethod
    def isshape(shape: Any) -> bool:
        return isinstance(shape, tuple) and len(shape) == 2 and all(map(_is_whole, shape))


#: The globals to replace, by the name of the module within `cupyx.scipy.sparse.linalg`.
REPLACEMENTS: dict[str, dict[str, Any]] = {
    "_eigen": {"cublas": _Library, "_cublas": _Library, "_lanczos_fast": _lanczos},
    "_interface": {"_util": _Checks},
    "_iterative": {
        "cublas": _Library,
        "_make_compute_hu": _arnoldi,
        "_make_fast_matvec": _product_with,
    },
    "_solve": {"cublas": _Library, "lsqr": lsqr},
}
