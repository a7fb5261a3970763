"""The Cholesky and QR factorisations."""

from __future__ import annotations

from math import prod
from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.gemm import pointer_table
from gpufake.cupy._routines import creation
from gpufake.cupy._routines.matrices import tril
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import common_types, require_arrays, require_squares
from gpufake.cupy.linalg._library import flipped
from gpufake.symbolic.sizes import sym_max, sym_min


def cholesky(a: Any) -> ndarray:
    require_arrays(a)
    require_squares(a)
    dtype, result_type = common_types(a)
    if a._layout.is_empty:
        return ndarray(a.shape, result_type)
    factor: ndarray = a.astype(dtype, "C")
    if a.ndim == 2:
        info = library.statuses()
        _held = library.workspace("potrf", factor)
    else:
        _held = pointer_table(a.shape[:-2])
        info = library.statuses(prod(a.shape[:-2]))
    library.run("potrf", on_host.potrf, "uw", factor, info)
    library.check_status("potrf", info)
    if a.ndim == 2:
        library.clear_below_diagonal(factor.T)
        return factor.astype(result_type, copy=False)
    lower: ndarray = tril(factor)
    return lower.astype(result_type, copy=False)


def qr(a: Any, mode: Any = "reduced") -> Any:
    require_arrays(a)
    if mode in ("f", "full", "e", "economic"):
        raise ValueError(f"The deprecated mode '{mode}' is not supported")
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    if a._layout.is_empty or a.ndim < 2:
        return _empty_qr(a, mode)
    if a.ndim == 2:
        return _qr(a, mode)
    stack = library.as_stack(a)
    parts = _qr(stack, mode)
    if mode == "r":
        return parts.reshape(a.shape[:-2] + parts.shape[1:])
    return tuple(part.reshape(a.shape[:-2] + part.shape[1:]) for part in parts)


def _empty_qr(a: ndarray, mode: str) -> Any:
    _, dtype = common_types(a)
    if a.ndim < 2:
        raise ValueError(f"qr needs a matrix or a stack of them, not the shape {a.shape}")
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    k = sym_min(m, n)
    if mode == "r":
        return ndarray((*batch, k, n), dtype)
    if mode == "raw":
        return ndarray((*batch, n, m), dtype), ndarray((*batch, k), dtype)
    if mode == "reduced":
        return ndarray((*batch, m, k), dtype), ndarray((*batch, k, n), dtype)
    q = library.identities(batch, m, dtype) if batch else creation.identity(m, dtype)
    return q, ndarray(a.shape, dtype)


def _qr(a: ndarray, mode: str) -> Any:
    """Of a matrix, or of a stack with one batch axis. The copies hold columns as rows."""
    dtype, result_type = common_types(a)
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    k = sym_min(m, n)
    columns = flipped(a).astype(dtype, "C")
    info = library.statuses(prod(batch))
    _held = library.workspace("geqrf", flipped(columns))
    scales = ndarray((*batch, k), dtype)
    library.run("geqrf", on_host.geqrf, "uww", flipped(columns), scales, info)
    library.check_status("geqrf", info)
    if mode == "raw":
        return columns.astype(result_type, copy=False), scales.astype(result_type, copy=False)

    width = m if mode == "complete" else k
    r = flipped(columns[..., :width])
    if mode == "r":
        return library.clear_below_diagonal(r).astype(result_type, copy=False)
    basis = ndarray((*batch, sym_max(width, n), m), dtype)
    basis[..., :n, :] = columns
    q = flipped(basis[..., :width, :])
    _held = library.workspace("orgqr", q)
    library.run("orgqr", on_host.orgqr, "urrw", q, flipped(columns), scales, info)
    library.check_status("orgqr", info)
    return (
        q.astype(result_type, copy=False),
        library.clear_below_diagonal(r).astype(result_type, copy=False),
    )
