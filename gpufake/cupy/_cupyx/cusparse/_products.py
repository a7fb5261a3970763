"""Products and sums."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ndarray
from gpufake.cupy._cupyx.cusparse._arguments import (
    as_matrix,
    check_canonical,
    check_formats,
    has_wide_indices,
)
from gpufake.cupy._cupyx.scipy.sparse import _arithmetic
from gpufake.cupy._cupyx.scipy.sparse._launching import run
from gpufake.errors import UnsupportedError


def spmv(
    a: Any, x: ndarray, y: Any = None, alpha: Any = 1, beta: Any = 0, transa: bool = False
) -> Any:
    if x.ndim != 1 or not x.flags.c_contiguous or not (y is None or y.flags.c_contiguous):
        raise UnsupportedError("cupyx.cusparse.spmv on anything but contiguous vectors")
    return _times_dense("spmv", a, x, y, alpha, beta, transa)


def spmm(
    a: Any,
    b: ndarray,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
    transa: bool = False,
    transb: bool = False,
) -> Any:
    if b.ndim != 2:
        raise ValueError("expected 2-D matrices")
    for name, dense in (("b", b), ("c", c)):
        if dense is not None and not dense.flags.f_contiguous:
            raise ValueError(f"expected F-contiguous array for {name}")
    return _times_dense("spmm", a, b.T if transb else b, c, alpha, beta, transa)


def spgemm(a: Any, b: Any, alpha: Any = 1) -> Any:
    check_formats(("csr",), a, b)
    check_canonical(a, b)
    product = as_matrix(a @ b)
    if alpha != 1:
        product.data *= np.array(alpha, product.dtype)[()]
    return product


def csrgeam2(a: Any, b: Any, alpha: Any = 1, beta: Any = 1) -> Any:
    check_formats(("csr",), a, b)
    if has_wide_indices(a) or has_wide_indices(b):  # CuPy's own code takes any order.
        a, b = map(_merged, (a, b))
    else:
        check_canonical(a, b)
    dtype = np.promote_types(a.dtype, b.dtype)
    factors = np.array(alpha, dtype), np.array(beta, dtype)
    return as_matrix(_arithmetic.weighted_sum(a, b, factors))


def spgeam(a: Any, b: Any, alpha: Any = 1, beta: Any = 1) -> Any:
    """The wheel is built for a cuSPARSE that lacks this routine, and falls back."""
    return csrgeam2(a, b, alpha, beta)


def _merged(matrix: Any) -> Any:
    alias = as_matrix(matrix)
    alias.sum_duplicates()
    return alias


def _times_dense(
    name: str, a: Any, dense: ndarray, out: Any, alpha: Any, beta: Any, transposes: bool
) -> Any:
    check_formats(("csr", "csc", "coo"), a)
    check_canonical(a)
    rows, inner = a.shape[::-1] if transposes else a.shape
    shape = (rows, *dense.shape[1:])
    if inner != dense.shape[0] or (out is not None and out.shape != shape):
        raise ValueError("dimension mismatch")
    dtype = np.result_type(a.dtype, dense.dtype, (dense if out is None else out).dtype)
    a, dense = a.astype(dtype, copy=False), dense.astype(dtype, copy=False)
    out = cp.zeros(shape, dtype, "F") if out is None else out.astype(dtype, copy=False)
    if a.nnz == 0:
        out.fill(0)  # As CuPy does, whatever beta is.
        return out
    if dtype.char not in "fdFD":
        raise TypeError(f"cuSPARSE does no arithmetic on {dtype}")
    form, alpha, beta = a._form(), np.array(alpha, dtype), np.array(beta, dtype)

    def compute(x: Any, first: Any, second: Any, data: Any, old: Any = 0) -> list[Any]:
        matrix = form.to_scipy(first, second, data)
        return [alpha * ((matrix.T if transposes else matrix) @ x) + beta * old]

    inputs = (dense, *a._indices, a.data, *([out] if beta else []))
    run(name, inputs, [out], compute, flops=2 * a.nnz * (shape[1] if shape[1:] else 1))
    return out
