"""Comparisons, maxima and minima, entry by entry. The first operand of each is a CSR matrix."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import transfers, ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _arithmetic, _checks, _patterns, _vectors
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, Between, Parts, assemble
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import sym_min

#: Of the comparisons that hold between two zeros.
_OPPOSITES = {"__eq__": "__ne__", "__le__": "__gt__", "__ge__": "__lt__"}


@_vectors.entry_by_entry
def compare(a: Any, other: Any, name: str) -> Any:
    test = getattr(operator, name)
    if _checks.is_scalar(other):
        return _compare_with_scalar(a, np.array(_on_host(other), a.dtype)[()], test)
    if isinstance(other, ndarray):
        return test(a.toarray(), other)
    if name not in _OPPOSITES or not issparse(other):
        return _paired(a, other, test, np.bool_)
    _warn_of_dense_result()
    return type(a)(~_paired(a, other, getattr(operator, _OPPOSITES[name]), np.bool_).toarray())


def _compare_with_scalar(a: Any, scalar: Any, test: Callable[..., Any]) -> Any:
    if np.isnan(scalar):
        return type(a)(cp.ones(a.shape, bool) if test is operator.ne else a.shape, dtype=bool)
    if not test(a.dtype.type(0), scalar):
        a.sum_duplicates()
        return a._canonical(a._without_zeros(test(a.data, scalar), "comparison"), a.shape)
    _warn_of_dense_result()
    indices = cp.arange(2, dtype=a.indices.dtype), cp.zeros(1, a.indices.dtype)
    return _paired(a, a._canonical(Parts(cp.full(1, scalar), *indices), (1, 1)), test, np.bool_)


def _on_host(scalar: Any) -> Any:
    return scalar.item() if isinstance(scalar, ndarray) else transfers.specialized(scalar)


def _warn_of_dense_result() -> None:
    message = "Comparing a sparse matrix in a way that zeros pass is inefficient; use the opposite."
    category = _patterns.scipy_sparse().SparseEfficiencyWarning
    warnings.warn(message, category, stacklevel=program_stack_level())


@_vectors.entry_by_entry
def extremum(a: Any, other: Any, name: str) -> Any:
    """`name` is maximum or minimum."""
    choose, is_maximum = getattr(ufuncs, name), name == "maximum"
    if _checks.is_scalar(other):
        dtype, scalar = cp.result_type(a.dtype, other), np.asarray(_on_host(other))[()]
        if scalar > 0 if is_maximum else scalar < 0:
            return type(a)(choose(a.toarray(), cp.asarray(other, dtype)))
        a.sum_duplicates()
        return a._with_data(choose(a.data, cp.asarray(other)).astype(dtype, copy=False), copy=False)
    if isinstance(other, ndarray):
        a.sum_duplicates()
        return choose(a.toarray(), cp.atleast_2d(other))
    dtype = np.promote_types(a.dtype, other.dtype) if issparse(other) else a.dtype
    # CUDA's own functions, which take the real types, pass over NaN.
    on_host = getattr(np, name) if dtype.kind == "c" else np.fmax if is_maximum else np.fmin
    return _paired(a, other, on_host, dtype)


def _paired(a: Any, other: Any, operation: Callable[..., Any], dtype: Any) -> Any:
    if not issparse(other):
        raise NotImplementedError(f"CuPy cannot compare a sparse matrix and a {type(other)}")
    b = other.tocsr()
    a.sum_duplicates()
    b.sum_duplicates()
    shape = _arithmetic.common_shape(a, b)
    a, b = (_arithmetic.broadcast(each, shape) for each in (a, b))
    count = Between(f"a comparison in {PACKAGE}", 0, sym_min(a.nnz + b.nnz, prod(shape)))
    find = partial(_patterns.paired, a._form(), operation)
    operands = (*a._indices, *b._indices, a.data, b.data)
    dtypes = dtype, np.promote_types(a.indices.dtype, b.indices.dtype)
    return a._canonical(assemble("csr_binopt", a._form(), count, find, operands, [], dtypes), shape)
