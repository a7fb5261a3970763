"""Diagonal and triangular matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._core.transfers import specialized
from gpufake.cupy._routines import creation, logic, shaping
from gpufake.machine.values import HostArray

__all__ = ["diag", "diagflat", "tri", "tril", "triu"]


def diag(v: Any, k: Any = 0) -> ndarray:
    rank = shaping.ndim(v)
    if rank == 2:
        # Of a host matrix, only the diagonal is uploaded.
        matrix = v if isinstance(v, ndarray) else np.asarray(specialized(v))
        return creation.array(matrix.diagonal(k))
    if rank != 1:
        raise ValueError("Input must be 1- or 2-d.")
    vector = v if isinstance(v, ndarray) else creation.array(v)
    result = creation.zeros((vector.size + abs(k),) * 2, vector.dtype)
    result.diagonal(k)[:] = vector
    return result


def diagflat(v: Any, k: Any = 0) -> ndarray:
    return diag([v] if is_scalar(v) else v.ravel(), k)


def _lower_triangle(k: HostArray, out: HostArray) -> None:
    out[...] = np.tri(out.shape[0], out.shape[1], int(k), bool)


_tri = builtin_kernel("cupy_tri", "int32 k", "T out", _lower_triangle)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> ndarray:
    result = creation.empty((N, N if M is None else M), dtype)
    _tri(k, result)
    return result


def _lower_mask(matrix: ndarray, k: Any) -> ndarray:
    if not matrix.ndim:
        raise TypeError("a 0-d array has no triangle")
    return tri(matrix.shape[-2:][0], matrix.shape[-1], k, bool)


def tril(m: Any, k: Any = 0) -> Any:
    matrix = creation.asarray(m)
    return logic.where(_lower_mask(matrix, k), matrix, matrix.dtype.type(0))


def triu(m: Any, k: Any = 0) -> Any:
    matrix = creation.asarray(m)
    return logic.where(_lower_mask(matrix, k - 1), matrix.dtype.type(0), matrix)
