"""Covariances and correlation coefficients."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from gpufake.cupy._core import ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import arithmetic, creation, joining, logic, matrices, statistics
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import expect, guard_or_false

__all__ = ["corrcoef", "cov"]


def cov(
    a: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> ndarray:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if a.ndim > 2 or (dtype is None and y is not None and y.ndim > 2):
        raise ValueError("Input must be <= 2-d")
    if dtype is None:
        dtype = np.result_type(np.float64, *(each.dtype for each in (a, y) if each is not None))
    rows = creation.array(a, dtype, ndmin=2)
    if not rowvar and a.ndim != 1:
        rows = rows.T
    if guard_or_false(rows.shape[0] == 0):
        return creation.array([]).reshape(0, 0)
    if y is not None:
        y = creation.array(y, dtype, copy=None, ndmin=2)
        rows = joining.concatenate((rows, y if rowvar or guard_or_false(y.shape[0] == 1) else y.T))
    if ddof is None:
        ddof = 0 if bias else 1

    weights = _as_weights(fweights, "fweights", rows)
    del fweights  # A temporary argument is freed once it has been cast.
    aweights = _as_weights(aweights, "aweights", rows)
    if weights is None:
        weights = aweights
    elif aweights is not None:
        weights *= aweights
    averages_and_totals = statistics.average(rows, 1, weights, returned=True)
    total = averages_and_totals[1][0]
    if weights is None:
        freedom = rows.shape[1] - ddof
    elif ddof == 0:
        freedom = total
    elif aweights is None:
        freedom = total - ddof
    else:
        freedom = total - ddof * _sum_one_by_one(weights * aweights) / total
    if guard_or_false(freedom <= 0) if weights is None else logic.peek(freedom <= 0, "cupy.cov"):
        message = "Degrees of freedom <= 0 for slice"
        warnings.warn(message, RuntimeWarning, stacklevel=program_stack_level())
        freedom = 0.0

    rows -= rows.mean(axis=1)[:, None]  # Unlike NumPy, CuPy centres on the unweighted mean.
    weighted = rows if weights is None else rows * weights
    result: ndarray = rows.dot(weighted.T.conj()) / freedom
    return result.squeeze()


def _as_weights(weights: Any, name: str, rows: ndarray) -> Any:
    if weights is None:
        return None
    if not isinstance(weights, ndarray):
        raise TypeError(f"{name} must be a cupy.ndarray")
    if name == "fweights" and weights.dtype.kind not in "iu":
        raise TypeError("fweights must be integer")
    weights = weights.astype(float)
    if weights.ndim > 1:
        raise RuntimeError(f"cannot handle multidimensional {name}")
    if not expect(weights.shape[0] == rows.shape[1]):
        raise RuntimeError(f"incompatible numbers of samples and {name}")
    return weights


def _sum_one_by_one(vector: ndarray) -> Any:
    """CuPy launches a kernel for each element, which a symbolic length cannot follow."""
    return vector.sum() if vector._layout.symbolic else sum(vector)


def corrcoef(
    a: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = None,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if bias is not None or ddof is not None:
        message = "bias and ddof have no effect and are deprecated"
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
    matrix = cov(a, y, rowvar, dtype=dtype)
    if matrix.ndim not in (1, 2):
        return matrix / matrix
    deviations = ufuncs.sqrt(matrices.diag(matrix).real)
    matrix /= deviations[:, None]
    matrix /= deviations[None, :]
    for part in (matrix.real, matrix.imag) if matrix.dtype.kind == "c" else (matrix,):
        arithmetic.clip(part, -1, 1, out=part)
    return matrix
