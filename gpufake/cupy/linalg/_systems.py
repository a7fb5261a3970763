"""Solutions of linear systems, and inverses."""

from __future__ import annotations

import warnings
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufuncs import reciprocal, square
from gpufake.cupy._routines import creation
from gpufake.cupy._routines.products import dot, matmul
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import (
    common_types,
    real_type,
    require_arrays,
    require_matrix,
    require_squares,
)
from gpufake.cupy.linalg._library import flipped
from gpufake.cupy.linalg._singular import svd
from gpufake.machine.runtime import current
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import assume_or_false, expect, expect_same, guard_likely, sym_max


class _Batching:
    #: Stacks of larger matrices are solved one at a time.
    limit = 256


def get_batched_gesv_limit() -> int:
    return current().runtime.extension(_Batching).limit


def set_batched_gesv_limit(limit: int) -> None:
    current().runtime.extension(_Batching).limit = limit


def solve(a: Any, b: Any) -> ndarray:
    require_arrays(a, b)
    require_squares(a)
    if not b.ndim:
        raise ValueError("b must have at least one dimension")
    if b.ndim == 1:
        if not expect(a.shape[-1] == b.size):
            raise ValueError(
                "a must have (..., M, M) shape and b must have (M,) for one-dimensional b"
            )
        b = views.broadcast_to(b, a.shape[:-1])
    elif not expect_same(a.shape[:-1], b.shape[:-1]):
        raise ValueError(
            "a must have (..., M, M) shape and b must have (..., M, K) for multidimensional b"
        )
    dtype, result_type = common_types(a, b)
    if a._layout.is_empty:
        return ndarray(b.shape, result_type)
    if a.ndim == 2:
        # Rebinding frees an argument that is a temporary, as it does in CuPy.
        a = a.astype(dtype, "F")
        b = b.astype(dtype, "F")
        _solve_in_place(a, b)
        result: ndarray = b.astype(result_type, copy=False)
        return result
    if not assume_or_false(a.shape[-1] > get_batched_gesv_limit()):
        return _solve_stack(a, b, dtype, result_type)
    a = a.astype(dtype, "C")
    result = creation.empty_like(b, result_type)
    for index in np.ndindex(*map(int, a.shape[:-2])):
        solution = b[index].astype(dtype, "F")
        _solve_in_place(a[index], solution)
        result[index] = solution
    return result


def _solve_in_place(a: ndarray, b: ndarray) -> None:
    _pivots, info = ndarray(a.shape[0], np.int32), library.statuses()
    _held = library.workspace("getrf", a)
    columns = library.as_columns(b)
    library.run("gesv", on_host.gesv, "uuw", a, columns, info, k=columns.shape[1])
    library.check_status("getrf", info)
    library.check_status("getrs", info)


def batched_gesv(a: Any, b: Any) -> ndarray:
    require_arrays(a, b)
    require_squares(a)
    if a.ndim - b.ndim not in (0, 1) or not expect_same(a.shape[:-1], b.shape[: a.ndim - 1]):
        raise ValueError("a must have (..., M, M) shape and b must have (..., M) or (..., M, K)")
    dtype, result_type = common_types(a, b)
    if a._layout.is_empty:
        return ndarray(b.shape, result_type)
    if assume_or_false(a.shape[-1] > (limit := get_batched_gesv_limit())):
        message = f"The matrix size ({a.shape[-1]}) exceeds the set limit ({limit})"
        warnings.warn(message, stacklevel=program_stack_level())
    return _solve_stack(a, b, dtype, result_type)


def _solve_stack(a: ndarray, b: ndarray, dtype: Any, result_type: Any) -> ndarray:
    count, n = prod(a.shape[:-2]), a.shape[-1]
    k = b.shape[-1] if b.ndim == a.ndim else 1
    factors = creation.ascontiguousarray(flipped(library.as_stack(a)), dtype)
    columns = creation.ascontiguousarray(flipped(b.reshape(count, n, k)), dtype)
    if factors._storage is a._storage:
        factors = factors.copy()
    if columns._storage is b._storage:
        columns = columns.copy()
    library.require_right_sides(k)
    _held = library.addresses(count), library.addresses(count), ndarray((count, n), np.int32)
    info = library.statuses(count)
    library.run("gesv", on_host.gesv, "uuw", flipped(factors), flipped(columns), info, k=k)
    library.check_status("getrfBatched", info)
    return flipped(columns).reshape(b.shape).astype(result_type, copy=False)


def inv(a: Any) -> ndarray:
    require_arrays(a)
    require_squares(a)
    dtype, result_type = common_types(a)
    if a._layout.is_empty:
        return ndarray(a.shape, result_type)
    n = a.shape[-1]
    if a.ndim == 2:
        order = "F" if a._layout.f_contiguous else "C"
        a = a.astype(dtype, order)
        inverse = creation.eye(n, dtype=dtype, order=order)
        _solve_in_place(a, inverse)
        return inverse.astype(result_type, copy=False)
    factors = library.as_stack(a.astype(dtype, "C"))
    count = factors.shape[0]
    _held = library.addresses(count), ndarray((count, n), np.int32)
    info, inverse = library.statuses(count), creation.empty_like(factors)
    _targets = library.addresses(count)
    library.run("gesv", on_host.getri, "uww", factors, inverse, info, k=n)
    library.check_status("getrfBatched", info)
    library.check_status("getriBatched", info)
    return inverse.reshape(a.shape).astype(result_type, copy=False)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> ndarray:
    if axes is not None:
        order = list(range(a.ndim))
        for axis in axes:
            order.append(order.pop(order.index(axis)))
        a = a.transpose(order)
    shape = a.shape[b.ndim - a.ndim :]
    matrix, vector = a.reshape(-1, prod(shape)), b.ravel()
    return solve(matrix, vector).reshape(shape)


def tensorinv(a: Any, ind: Any = 2) -> ndarray:
    require_arrays(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument")
    matrix = a.reshape(prod(a.shape[ind:]), -1)
    return inv(matrix).reshape(*a.shape[ind:], *a.shape[:ind])


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    require_arrays(a, b)
    require_matrix(a)
    if b.ndim > 2:
        raise LinAlgError(
            f"{b.ndim}-dimensional array given. Array must be at most two-dimensional"
        )
    m, n = a.shape
    if not expect(m == b.shape[0]):
        raise LinAlgError("Incompatible dimensions")
    u, s, vh = svd(a, full_matrices=False)
    epsilon = np.finfo(s.dtype).eps
    if rcond is None:
        rcond = float(epsilon) * sym_max(m, n)
    elif rcond <= 0 or rcond >= 1:
        rcond = epsilon
    inverses = 1 / s
    rank = array(s.size, np.int32)
    if not s._layout.is_empty:
        cutoff = rcond * s.max()
        is_negligible = s <= cutoff
        inverses[is_negligible] = 0
        rank -= is_negligible.sum(dtype=np.int32)
    weights = (dot(b.T, u.conj()) * inverses).T
    x = dot(vh.T.conj(), weights)
    # An unknown rank is a placeholder read, since the shape of the residuals rests on it.
    if guard_likely(m <= n) or rank != n:
        return x, ndarray(0, s.dtype), rank, s
    errors = b - a.dot(x)
    rows = creation.ascontiguousarray(errors.T)
    residuals = square(rows.view(real_type(rows.dtype))).sum(-1)
    return x, residuals if residuals.ndim else residuals.reshape(1), rank, s


def pinv(a: Any, rcond: Any = 1e-15) -> ndarray:
    require_arrays(a)
    if guard_likely(a.size == 0):
        _, dtype = common_types(a)
        m, n = a.shape[-2:]
        return ndarray((*a.shape[:-2], n, m), a.dtype if guard_likely(m * n == 0) else dtype)
    u, s, vh = svd(a.conj(), full_matrices=False)
    cutoff = rcond * s.max(-1)
    is_negligible = s <= cutoff[..., None]
    reciprocal(s, out=s)
    s[is_negligible] = 0
    result: ndarray = matmul(flipped(vh), s[..., None] * flipped(u))
    return result
