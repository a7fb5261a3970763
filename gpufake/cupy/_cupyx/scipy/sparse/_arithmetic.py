"""Sums and products. The first operand of each is a CSR or CSC matrix."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _patterns, _vectors
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, Between, Parts, assemble, run
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse
from gpufake.cupy._cupyx.scipy.sparse._patterns import Form
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray
from gpufake.symbolic.sizes import Size, expect, expect_same, guard_or_false, sym_max, sym_min


def _in_common_type(*operands: Any) -> list[Any]:
    dtype = np.result_type(*(operand.dtype for operand in operands))
    return [operand.astype(dtype, copy=False) for operand in operands]


def _check_cusparse_type(dtype: np.dtype[Any]) -> None:
    if dtype.char not in "fdFD":
        raise TypeError(f"cuSPARSE does no arithmetic on {dtype}")


def _without_duplicates(a: Any, b: Any, format: str) -> tuple[Any, Any]:
    a, b = a.asformat(format), b.asformat(format)
    a.sum_duplicates()
    b.sum_duplicates()
    return a, b


def _combine(name: str, a: Any, b: Any, shape: Any, count: Between, find: Any, **costs: Any) -> Any:
    dtypes = np.promote_types(a.dtype, b.dtype), np.promote_types(a.indices.dtype, b.indices.dtype)
    indices, data = (*a._indices, *b._indices), (a.data, b.data)
    parts = assemble(name, Form(a.format, shape), count, find, indices, data, dtypes, **costs)
    return a._canonical(parts, shape)


def add(a: Any, other: Any, signs: tuple[int, int]) -> Any:
    if _checks.is_number(other):
        if other != 0:
            raise NotImplementedError("only zero can be added to a sparse matrix")
        return -a if signs[0] < 0 else a.copy()
    if isinstance(other, ndarray):
        if signs[0] < 0:
            return other - a.toarray()
        return a.toarray() - other if signs[1] < 0 else a.toarray() + other
    if not issparse(other):
        return NotImplemented
    if 1 in (a.ndim, other.ndim):
        total = add(_vectors.as_row(a), _vectors.as_row(other), signs)
        return _vectors.from_row(total) if a.ndim == other.ndim else total
    a, b = _without_duplicates(a, other, a.format)
    return weighted_sum(a, b, signs)


def weighted_sum(a: Any, b: Any, factors: tuple[Any, Any]) -> Any:
    """Of two canonical matrices of one format."""
    if not expect_same(a.shape, b.shape):
        raise ValueError(f"sparse matrices of shapes {a.shape} and {b.shape} cannot be added")
    a, b = _in_common_type(a, b)
    _check_cusparse_type(a.dtype)
    most = sym_min(a.nnz + b.nnz, a.shape[0] * a.shape[1])
    count = Between(f"a sum in {PACKAGE}", sym_min(sym_max(a.nnz, b.nnz), most), most)
    find = partial(_patterns.union, a._form(), factors)
    return _combine("csrgeam2", a, b, a.shape, count, find, flops=a.nnz + b.nnz)


def times(a: Any, other: Any) -> Any:
    """The matrix product, or the product with a scalar."""
    is_array = issparse(other) or (isinstance(other, ndarray) and other.ndim)
    if is_array and (a.ndim == 1 or _vectors.is_vector(other)):
        return _vectors.product(a, other)
    if issparse(other):
        return _times_sparse(*_without_duplicates(a, other, "csr"))
    if not (_checks.is_number(other) or isinstance(other, ndarray)):
        return NotImplemented
    a.sum_duplicates()
    return a._with_data(a.data * other) if _checks.is_scalar(other) else _times_dense(a, other)


def _check_inner_sizes(a: Any, b: Any) -> None:
    if b.ndim > 2 or not expect(a.shape[1] == b.shape[0]):
        raise ValueError(f"dimension mismatch in the product of shapes {a.shape} and {b.shape}")


def _times_dense(a: Any, dense: ndarray) -> ndarray:
    _check_inner_sizes(a, dense)
    a, dense = _in_common_type(a, cp.asfortranarray(dense))
    out: ndarray = cp.zeros((a.shape[0], *dense.shape[1:]), a.dtype, "F")
    if a._is_empty():
        return out
    _check_cusparse_type(a.dtype)
    form, width = a._form(), dense.shape[1] if dense.ndim == 2 else 1
    run(
        "spmm" if dense.ndim == 2 else "spmv",
        (dense, *a._indices, a.data),
        [out],
        lambda x, *arrays: [form.to_scipy(*arrays) @ x],
        flops=2 * a.nnz * width,
    )
    return out


def _times_sparse(a: Any, b: Any) -> Any:
    _check_inner_sizes(a, b)
    a, b = _in_common_type(a, b)
    _check_cusparse_type(a.dtype)
    shape = (a.shape[0], b.shape[1])
    # Only a row of `a` and a column of `b` that both have entries can meet.
    most = sym_min(a.nnz, shape[0]) * sym_min(b.nnz, shape[1])
    products = a.nnz * b.nnz // sym_max(b.shape[0], 1)  # As if the rows were equally full.
    return _combine(
        "spgemm",
        a,
        b,
        shape,
        Between(f"a product in {PACKAGE}", 0, most),
        partial(_patterns.product, a._form(), b._form(), current().runtime.limits.work),
        flops=2 * products,
        # Fitted to an H100: each product and its place, twice over for a sort.
        workspace=12 * a.nnz + 2 * (8 + a.data.itemsize) * products,
    )


def common_shape(a: Any, other: Any) -> tuple[Size, ...]:
    if other.ndim != 2:
        raise ValueError(f"a sparse matrix cannot be combined with an array of shape {other.shape}")
    shape = []
    for ours, theirs in zip(a.shape, other.shape, strict=True):
        if not (guard_or_false(theirs == 1) or guard_or_false(ours == 1) or expect(ours == theirs)):
            raise ValueError(f"inconsistent shapes {a.shape} and {other.shape}")
        shape.append(theirs if guard_or_false(ours == 1) else ours)
    return tuple(shape)


def _broadcast_count(a: Any, shape: tuple[Size, ...]) -> Size:
    pairs = zip(a.shape, shape, strict=True)
    count: Size = a.nnz
    return count * prod(wanted for held, wanted in pairs if guard_or_false(held == 1))


def broadcast(a: Any, shape: Any) -> Any:
    """Of a canonical CSR matrix."""
    if expect_same(a.shape, shape):
        return a
    count, find = _broadcast_count(a, shape), partial(_patterns.spread, a._form(), shape)
    dtypes = a.dtype, a.indices.dtype
    parts = assemble("csr_broadcast", Form("csr", shape), count, find, a._indices, [a.data], dtypes)
    return a._canonical(parts, shape)


@_vectors.entry_by_entry
def multiply(a: Any, other: Any) -> Any:
    """Entry by entry."""
    if _checks.is_number(other):
        return a._with_data(a.data * other)
    if issparse(other):
        a, b = _without_duplicates(a, other, "csr")
        return _multiply_sparse(a, b)
    if not isinstance(other, ndarray):
        raise TypeError(f"a sparse matrix cannot be multiplied by a {type(other).__name__}")
    a.sum_duplicates()
    other = cp.atleast_2d(other)
    wide = broadcast(a, common_shape(a, other))
    data = _with_dense(np.multiply, wide, other, np.promote_types(a.dtype, other.dtype))
    indices = (array.copy() if wide is a else array for array in wide._indices)
    return a._of(Parts(data, *indices), wide.shape, wide._tidiness)


def _multiply_sparse(a: Any, b: Any) -> Any:
    shape, cls = common_shape(a, b), type(a)
    counts = _broadcast_count(a, shape), _broadcast_count(b, shape)
    # Only the one that stays smaller is broadcast: the other might fill the whole matrix.
    if not expect_same(a.shape, b.shape) and guard_or_false(counts[0] > counts[1]):
        a, b = b, a
    a = broadcast(a, shape)
    count = Between(f"{PACKAGE}'s multiply", 0, sym_min(*counts))
    find = partial(_patterns.intersection, a._form(), b._form())
    result = _combine("csr_multiply", a, b, shape, count, find, flops=count.high)
    return cls._of(result._parts(), shape, result._tidiness)  # CuPy does not note their order.


def _with_dense(operation: np.ufunc, a: Any, dense: ndarray, dtype: Any) -> ndarray:
    form, out = a._form(), ndarray._empty((a.nnz,), dtype)

    def compute(x: HostArray, data: HostArray, *indices: HostArray) -> list[HostArray]:
        return [operation(data, np.broadcast_to(x, form.shape)[form.coordinates(*indices)])]

    name = f"sparse_{operation.__name__}_by_dense"
    run(name, (dense, a.data, *a._indices), [out], compute, flops=a.nnz)
    return out


@_vectors.entry_by_entry
def divide(a: Any, other: Any) -> Any:
    if _checks.is_scalar(other):
        # CuPy divides float32 in float64, as SciPy once did.
        dtype = cp.result_type(np.float64 if a.dtype == np.float32 else a.dtype, other)
        dtype = dtype if _checks.can_be_stored(dtype) else np.dtype(np.float64)
        return a._with_data(a.data * ufuncs.reciprocal(other, dtype=dtype))
    if isinstance(other, ndarray):
        other = cp.broadcast_to(other, a.shape)
        if other.dtype != a.dtype:
            raise TypeError(f"CuPy cannot divide a sparse {a.dtype} by a dense {other.dtype}")
        result = a.tocoo()
        result.data = _with_dense(np.divide, result, other, a.dtype)
        return result
    if not issparse(other):
        return NotImplemented
    if not expect_same(a.shape, other.shape):
        raise ValueError(f"inconsistent shapes {a.shape} and {other.shape}")
    dtype = np.promote_types(a.dtype, other.dtype)
    return a.toarray().astype(dtype if dtype.kind == "c" else "d", copy=False) / other.toarray()
