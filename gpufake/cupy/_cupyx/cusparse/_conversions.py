"""Changes of format, and sorts of the entries."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ndarray
from gpufake.cupy._cupyx.cusparse._arguments import (
    as_matrix,
    expect_format,
    has_wide_indices,
    matrix_class,
)
from gpufake.cupy._cupyx.cusparse._availability import removed
from gpufake.cupy._cupyx.scipy.sparse import _patterns, issparse
from gpufake.cupy._cupyx.scipy.sparse._indexed import Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import Parts, run
from gpufake.cupy._cupyx.scipy.sparse._rows_and_columns import from_dense
from gpufake.errors import UnsupportedError
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.symbolic.sizes import expect_same


def csrsort(x: Any) -> None:
    _sort_compressed("csr", x)


def cscsort(x: Any) -> None:
    _sort_compressed("csc", x)


def _sort_compressed(format: str, x: Any) -> None:
    expect_format(format, x, f"{format}sort")
    if not x._is_empty():
        x._sort()
        if has_wide_indices(x):  # Only CuPy's own sort notes what it has done.
            x.has_sorted_indices = True


def coosort(x: Any, sort_by: str = "r") -> None:
    expect_format("coo", x, "coosort")
    if x._is_empty() or (sort_by == "r" and x.has_canonical_format):
        return
    if sort_by not in ("r", "c"):
        raise ValueError("sort_by must be either 'r' or 'c'")
    is_by_row, distinctness = sort_by == "r", x._distinctness
    order, former = ndarray._empty((x.nnz,), x.row.dtype), x.data.copy()

    def sort(major: HostArray, minor: HostArray) -> list[HostArray]:
        positions = np.lexsort((minor, major))
        return [major[positions], minor[positions], positions]

    keys = (x.row, x.col) if is_by_row else (x.col, x.row)
    run("coosort", keys, [*keys, order], sort, workspace=4 * order.nbytes)
    if x.dtype.kind != "b" or has_wide_indices(x):  # cuSPARSE cannot move booleans.
        run("gather", (former, order), [x.data], lambda data, positions: [data[positions]])
    x._vouch(Tidiness.CANONICAL if distinctness and is_by_row else distinctness)
    x.has_canonical_format = False


def coo2csr(x: Any) -> Any:
    return _compress("csr", x)


def coo2csc(x: Any) -> Any:
    return _compress("csc", x)


def _compress(format: str, x: Any) -> Any:
    """The entries are not moved, so they must be in order already."""
    expect_format("coo", x, f"coo2{format}")
    target, counts_any_order = x._form(format), has_wide_indices(x)
    (major, minor), (length, _) = target.major_first(x.row, x.col), target.major_first(*x.shape)

    def offsets(indices: HostArray) -> list[HostArray]:
        _patterns.check_range(indices, length)
        if not counts_any_order and (indices[1:] < indices[:-1]).any():
            raise UndefinedValueError(f"the entries given to coo2{format} are not in order")
        return [_patterns.compressed(indices, length)]

    if x._is_empty():
        indptr = cp.zeros(length + 1, major.dtype)
    else:
        indptr = ndarray._empty((length + 1,), major.dtype)
        run("coo2csr", [major], [indptr], offsets)
    is_tidy = format == "csr" and x._tidiness is Tidiness.CANONICAL
    tidiness = Tidiness.CANONICAL if is_tidy else Tidiness.UNKNOWN
    return matrix_class(format)._of(Parts(x.data, indptr, minor), x.shape, tidiness)


def csr2coo(x: Any, data: ndarray, indices: ndarray) -> Any:
    expect_format("csr", x, "csr2coo")
    result = matrix_class("coo")._of(Parts(data, x._major_indices(), indices), x.shape)
    result.has_canonical_format = bool(x._canonical_flag)
    return result


def csc2coo(x: Any, data: ndarray, indices: ndarray) -> Any:
    expect_format("csc", x, "csc2coo")
    return matrix_class("coo")._of(Parts(data, indices, x._major_indices()), x.shape)


def csr2cscEx2(x: Any) -> Any:
    expect_format("csr", x, "csr2cscEx2")
    return as_matrix(x.tocsc())


def csc2csrEx2(x: Any) -> Any:
    expect_format("csc", x, "csc2csrEx2")
    return as_matrix(x.tocsr())


def csr2csc(x: Any) -> Any:
    return removed("csr2csc")() if _suits_cusparse(x) else csr2cscEx2(x)


def csc2csr(x: Any) -> Any:
    return removed("csc2csr")() if _suits_cusparse(x) else csc2csrEx2(x)


def _suits_cusparse(x: Any) -> bool:
    return x.dtype.char in "fdFD" and not has_wide_indices(x)


def csr2csr_compress(x: Any, tol: Any) -> Any:
    _check_type(x)
    expect_format("csr", x, "csr2csr_compress")
    if has_wide_indices(x) or np.real(tol) < 0:
        raise UnsupportedError("cupyx.cusparse.csr2csr_compress with int64 indices or tol below 0")
    parts = x._without_zeros(x.data, "csr2csr_compress", np.real(x.dtype.type(tol)))
    return matrix_class("csr")._of(parts, x.shape, x._tidiness)


def denseToSparse(x: ndarray, format: str = "csr") -> Any:
    if x.ndim != 2:
        raise ValueError("expected 2-D matrix")
    _check_type(x)
    if format not in ("csr", "csc", "coo"):
        raise TypeError(f"unsupported format (actual: {format})")
    result = matrix_class(format)._of(from_dense(format, x), x.shape, Tidiness.CANONICAL)
    result.has_canonical_format = True
    return result


def sparseToDense(x: Any, out: Any = None) -> Any:
    _check_type(x)
    if out is None:
        out = cp.zeros(x.shape, x.dtype, "F")
    elif not out.flags.f_contiguous:
        raise ValueError("expected F-contiguous array for out")
    elif out.dtype != x.dtype:
        raise ValueError("out dtype mismatch")
    if not issparse(x):
        raise TypeError("expected sparse matrix")
    if x.format == "dia" or out.ndim != 2:
        raise ValueError("sparseToDense takes a CSR, CSC or COO matrix, and a 2-D out")
    if not expect_same(out.shape, x.shape):
        raise UnsupportedError("cupyx.cusparse.sparseToDense with an out of another shape")
    form = x._form()

    def spread(*arrays: HostArray) -> list[HostArray]:
        entries = form.to_scipy(*arrays).tocoo(copy=True)
        entries.sum_duplicates()
        if entries.nnz != arrays[-1].size:
            raise UndefinedValueError("cuSPARSE does not add up entries that are at one place")
        return [entries.toarray()]

    run("sparseToDense", (*x._indices, x.data), [out], spread)
    return out


def _check_type(x: Any) -> None:
    if x.dtype.char not in "fdFD":
        raise ValueError("unsupported dtype")
