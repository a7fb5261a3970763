"""The singular value decomposition."""

from __future__ import annotations

from math import prod
from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import creation
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import common_types, real_type, require_arrays
from gpufake.cupy.linalg._library import flipped
from gpufake.symbolic.sizes import assume_or_false, guard_likely, guard_or_false, sym_min

#: Stacks of matrices up to this size go to one batched Jacobi routine.
JACOBI_LIMIT = 32


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    require_arrays(a)
    dtype, result_type = common_types(a)
    if a.ndim < 2:
        raise ValueError(f"svd needs a matrix or a stack of them, not the shape {a.shape}")
    if a._layout.is_empty:
        return _empty_svd(a, result_type, full_matrices, compute_uv)
    if a.ndim == 2:
        return _by_reflections(a, dtype, result_type, full_matrices, compute_uv)

    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    stack = library.as_stack(a)
    if assume_or_false((m <= JACOBI_LIMIT) & (n <= JACOBI_LIMIT)):
        stack = stack.astype(dtype, "C", copy=False)
        parts = by_rotations(flipped(flipped(stack).copy()), full_matrices, compute_uv)
    else:
        parts = _by_reflections(stack, dtype, dtype, full_matrices, compute_uv)

    def unstacked(part: ndarray, dtype: Any) -> ndarray:
        return part.astype(dtype, copy=False).reshape(batch + part.shape[1:])

    if not compute_uv:
        return unstacked(parts, real_type(result_type))
    u, s, v = map(unstacked, parts, (result_type, real_type(result_type), result_type))
    return u, s, flipped(v).conj()


def _empty_svd(a: ndarray, dtype: Any, is_full: Any, wants_vectors: Any) -> Any:
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    k = sym_min(m, n)
    s = ndarray((*batch, k), real_type(dtype))
    if not wants_vectors:
        return s
    if not is_full:
        return ndarray((*batch, m, k), dtype), s, ndarray((*batch, k, n), dtype)
    if not batch:
        return creation.eye(m, dtype=dtype), s, creation.eye(n, dtype=dtype)
    if guard_or_false(prod(batch) == 0):
        return ndarray((*batch, m, m), dtype), s, ndarray((*batch, n, n), dtype)
    return library.identities(batch, m, dtype), s, library.identities(batch, n, dtype)


def _by_reflections(a: ndarray, dtype: Any, result_type: Any, is_full: Any, wants: Any) -> Any:
    """CuPy decomposes a wide copy, and one factor overwrites it. Stacks get V, not V*."""
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    is_tall = guard_likely(m > n)
    wide = (flipped(a) if is_tall else a).astype(dtype, "C")
    short, long = wide.shape[-2:]
    if not wants:
        factors = []
    elif is_full:
        factors = [wide[..., :short], ndarray((*batch, long, long), dtype)]
    else:
        factors = [ndarray((*batch, short, short), dtype), wide]
    s = ndarray((*batch, short), real_type(dtype))
    info = library.statuses(prod(batch))
    _held = library.workspace("gesvd", wide)

    def upright(factors: list[ndarray]) -> list[ndarray]:
        return [flipped(each) for each in reversed(factors)] if is_tall else factors

    operands = (*upright([wide]), info, s, *upright(factors))
    vectors = factors[1].shape[-2] if wants else 0
    library.run("gesvd", on_host.gesvd, "uww" + "w" * len(factors), *operands, k=vectors)
    library.check_status("gesvd", info)
    s = s.astype(real_type(result_type), copy=False)
    if not wants:
        return s
    u, vh = upright([each.astype(result_type, copy=False) for each in factors])
    if not batch:
        return u, s, vh
    return u, s, (factors[0] if is_tall else flipped(vh)).conj()


def by_rotations(stack: ndarray, is_full: Any, wants_vectors: Any) -> Any:
    """It destroys a stack in columns, and has room for both full factors whatever is asked for."""
    count, m, n = stack.shape
    k, dtype = sym_min(m, n), stack.dtype
    s = ndarray((count, k), real_type(dtype))
    u, v = (flipped(ndarray((count, size, size), dtype)) for size in (m, n))
    _held = library.workspace("gesvdj", stack, count=count)
    info = library.statuses(count)
    if wants_vectors:
        library.run("gesvdj", on_host.gesvdj, "uwwww", stack, info, s, u, v, k=k)
    else:
        library.run("gesvdj", on_host.gesvd, "uww", stack, info, s)
    library.check_status("gesvdj", info)
    if not wants_vectors:
        return s
    return (u, s, v) if is_full else (u[..., :k], s, v[..., :k])
