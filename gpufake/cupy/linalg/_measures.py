"""Determinants, ranks and condition numbers."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.checking import checked
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufuncs import exp, isnan, log
from gpufake.cupy._routines import creation
from gpufake.cupy._routines.logic import where
from gpufake.cupy._routines.reductions import count_nonzero
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import common_types, real_type, require_squares
from gpufake.cupy.linalg._norms import norm
from gpufake.cupy.linalg._singular import svd
from gpufake.cupy.linalg._systems import inv
from gpufake.symbolic.sizes import assume_or_false, expect, sym_max

#: cuBLAS factorises the whole stack, unless a matrix has more elements than this for each in it.
_BATCHED_ELEMENTS = 65536


def det(a: Any) -> ndarray:
    sign, logarithm = slogdet(a)
    result: ndarray = sign * exp(logarithm)
    return result


def slogdet(a: Any) -> tuple[ndarray, ndarray]:
    require_squares(a)
    dtype, sign_type = common_types(a)
    log_type, batch, n = real_type(sign_type), a.shape[:-2], a.shape[-1]
    if not isinstance(a, ndarray):
        raise AttributeError(f"{type(a).__name__!r} object has no device pointer")
    if a._layout.is_empty:
        return creation.ones(batch, sign_type), creation.zeros(batch, log_type)
    factors, pivots, info = _factorise(a, dtype)
    diagonal = factors.diagonal(0, -2, -1)
    logarithm = log(abs(diagonal)).sum(-1)
    flips = count_nonzero(pivots != creation.arange(1, n + 1), -1)
    if dtype.kind == "f":
        flips += count_nonzero(diagonal < 0, -1)
    sign = flips % 2 * -2 + 1
    if dtype.kind == "c":
        sign = sign * (diagonal / abs(diagonal)).prod(-1)
    sign = sign.astype(dtype)
    logarithm = logarithm.astype(log_type, copy=False)
    is_singular = info > 0
    return (
        where(is_singular, sign_type.type(0), sign).reshape(batch),
        where(is_singular, log_type.type(-inf), logarithm).reshape(batch),
    )


def _factorise(a: ndarray, dtype: Any) -> tuple[ndarray, ndarray, ndarray]:
    """The LU factors of the transposes, which have the same determinants."""
    factors = library.as_stack(a.astype(dtype, "C"))
    count, n, _ = factors.shape
    pivots, info = ndarray((count, n), np.int32), library.statuses(count)
    is_looped = assume_or_false(count * _BATCHED_ELEMENTS < n * n)
    _held = library.workspace("getrf", factors) if is_looped else library.addresses(count)
    library.run("getrf", on_host.getrf, "uww", library.flipped(factors), pivots, info)
    return factors.reshape(a.shape), pivots.reshape(a.shape[:-1]), info.reshape(a.shape[:-2])


def matrix_rank(M: Any, tol: Any = None) -> Any:
    if M.ndim < 2:
        return (M != 0).any().astype(int)
    s = svd(M, compute_uv=False)
    if tol is None:
        tol = s.max(-1, keepdims=True) * sym_max(*M.shape[-2:]) * np.finfo(s.dtype).eps
    return (s > tol).sum(-1, np.intp)


def cond(x: Any, p: Any = None) -> ndarray:
    from gpufake.cupy._cupyx._ufunc_config import errstate

    x = array(x, None, None)
    if not expect(x.size != 0):
        raise LinAlgError("cond is not defined on empty arrays")
    ratio: ndarray
    if p is None or p in (2, -2):
        s = svd(x, compute_uv=False)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        with errstate(linalg="ignore"):
            inverse = inv(x)
            ratio = norm(x, p, (-2, -1)) * norm(inverse, p, (-2, -1))
        ratio = ratio.astype(common_types(x)[1], copy=False)
    # A NaN that the input did not bring means a singular matrix.
    is_singular = isnan(ratio)
    if checked(is_singular.any(), "cupy.linalg.cond"):
        is_singular &= ~isnan(x).any((-2, -1))
        if ratio.ndim:
            ratio[is_singular] = inf
        elif is_singular:
            ratio[()] = inf
    return ratio
