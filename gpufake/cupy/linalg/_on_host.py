"""The CPU forms of cuSOLVER's routines, for stacks of matrices. They need only NumPy.

Like the GPU's, they never raise: a failure leaves infinities or NaN, and a status in `info`.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray

#: From this size SciPy's LAPACK, if it is installed, repays the time to load it.
_SCIPY_SIZE = 256
_BAND = 64


def _adjoint(a: HostArray) -> HostArray:
    return a.swapaxes(-2, -1).conj()


def _lapack(routine: str, a: HostArray) -> Any:
    """SciPy's, which works in place on columns; None if it is absent or the matrices are small."""
    if min(a.shape[-2:]) < _SCIPY_SIZE or not find_spec("scipy"):
        return None
    return import_module("scipy.linalg").get_lapack_funcs(routine, dtype=a.dtype)


def copy_lower(source: HostArray, target: HostArray, diagonal: int = 0) -> None:
    """In bands of rows, so that only the squares on the diagonal need a mask."""
    for start in range(0, target.shape[-2], _BAND):
        rows = slice(start, start + _BAND)
        target[..., rows, :start] = source[..., rows, :start]
        square = target[..., rows, rows]
        is_lower = np.tri(square.shape[-2], square.shape[-1], diagonal, bool)
        np.copyto(square, source[..., rows, rows], where=is_lower)


def _report_first(failed: HostArray, info: HostArray) -> None:
    """The status is the position of the first bad pivot, counted from 1."""
    first = np.where(failed.any(-1), failed.argmax(-1) + 1, 0) if failed.shape[-1] else 0
    info[...] = np.reshape(first, info.shape)


def _note_singular() -> None:
    message = "a matrix is singular, so its solution or inverse is meaningless"
    current().runtime.note("singular", "warning", message)


def _check_pivots(triangle: HostArray) -> None:
    if not triangle.diagonal(0, -2, -1).all():
        _note_singular()


def substitute(a: HostArray, b: HostArray, is_lower: bool, is_unit: bool = False) -> None:
    """Overwrite `b` with the solution of a triangular system. Halving leaves the work to BLAS."""
    n = a.shape[-1]
    if n <= 1:
        if n and not is_unit:
            b /= a
        return
    first, second = slice(n // 2), slice(n // 2, n)
    if not is_lower:
        first, second = second, first
    substitute(a[..., first, first], b[..., first, :], is_lower, is_unit)
    b[..., second, :] -= a[..., second, first] @ b[..., first, :]
    substitute(a[..., second, second], b[..., second, :], is_lower, is_unit)


def trsm(is_lower: bool, is_unit: bool, conjugates: bool, a: HostArray, b: HostArray) -> None:
    if not is_unit:
        _check_pivots(a)
    substitute(a.conj() if conjugates else a, b, is_lower, is_unit)


def _eliminate(a: HostArray, pivots: HostArray, start: int, stop: int) -> None:
    """Factorise those columns of a stack with one batch axis."""
    if stop - start > 1:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _eliminate(a, pivots, start, middle)
        substitute(a[:, left, left], a[:, left, right], is_lower=True, is_unit=True)
        a[:, middle:, right] -= a[:, middle:, left] @ a[:, left, right]
        _eliminate(a, pivots, middle, stop)
    elif stop > start:
        column, each = a[:, start:, start], np.arange(len(a))
        pivots[:, start] = rows = start + (abs(column.real) + abs(column.imag)).argmax(-1)
        a[each, start], a[each, rows] = a[each, rows], a[each, start]
        np.divide(column[:, 1:], column[:, :1], out=column[:, 1:], where=column[:, :1] != 0)


def getrf(a: HostArray, pivots: HostArray, info: HostArray) -> None:
    k = min(a.shape[-2:])
    if not k:
        info[...] = 0
        return
    if factorise := _lapack("getrf", a):
        for index in np.ndindex(a.shape[:-2]):
            a[index], swaps, _ = factorise(a[index], overwrite_a=True)
            pivots[index] = swaps + 1
        _report_first(a.diagonal(0, -2, -1) == 0, info)
        return
    stack = np.array(a, order="C").reshape(-1, *a.shape[-2:])
    rows = np.empty((len(stack), k), np.intp)
    _eliminate(stack, rows, 0, k)
    substitute(stack[:, :k, :k], stack[:, :k, k:], is_lower=True, is_unit=True)
    a[...] = stack.reshape(a.shape)
    pivots[...] = rows.reshape(pivots.shape) + 1
    _report_first(stack.diagonal(0, 1, 2) == 0, info)


def row_order(pivots: HostArray, count: int) -> HostArray:
    """Where each row came from after the swaps, which count from 0."""
    order = np.arange(count)
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other] = order[other], order[row]
    return order


def getrs(trans: int, lu: HostArray, pivots: HostArray, b: HostArray, info: HostArray) -> None:
    """For one matrix. `trans` is 1 for its transpose, and 2 for its adjoint."""
    _check_pivots(lu)
    _apply_inverse(trans, lu, pivots, b)
    info[...] = 0


def _apply_inverse(trans: int, lu: HostArray, pivots: HostArray, b: HostArray) -> None:
    order = row_order(pivots - 1, len(lu))
    if trans:
        lu = lu.T if trans == 1 else _adjoint(lu)
    else:
        b[...] = b[order]
    substitute(lu, b, is_lower=True, is_unit=not trans)
    substitute(lu, b, is_lower=False, is_unit=bool(trans))
    if trans:
        b[order] = b.copy()


def gesv(a: HostArray, b: HostArray, info: HostArray) -> None:
    """Both of the above, where the program never sees the factors."""
    try:
        b[...] = np.linalg.solve(a, b)
        info[...] = 0
    except LinAlgError:
        _note_singular()
        pivots = np.empty(a.shape[:-1], np.intp)
        getrf(a, pivots, info)
        for index in np.ndindex(a.shape[:-2]):
            _apply_inverse(0, a[index], pivots[index], b[index])


def getri(a: HostArray, inverse: HostArray, info: HostArray) -> None:
    inverse[...] = np.eye(a.shape[-1])
    gesv(a, inverse, info)


def potrf(a: HostArray, info: HostArray) -> None:
    """Reads and writes the lower triangle only."""
    try:
        factor = np.linalg.cholesky(a)
    except LinAlgError:
        factor = np.tril(a)
        for j in range(a.shape[-1]):
            column = factor[..., j:, j : j + 1]
            column -= factor[..., j:, :j] @ _adjoint(factor[..., j : j + 1, :j])
            column[..., :1, :] = root = np.sqrt(column[..., :1, :].real)
            column[..., 1:, :] /= root
    _report_first(~(factor.diagonal(0, -2, -1).real > 0), info)
    copy_lower(factor, a)


def potrs(is_lower: bool, factor: HostArray, b: HostArray, info: HostArray) -> None:
    _check_pivots(factor)
    lower = factor if is_lower else _adjoint(factor)
    substitute(lower, b, is_lower=True)
    substitute(_adjoint(lower), b, is_lower=False)
    info[...] = 0


def geqrf(a: HostArray, scales: HostArray, info: HostArray) -> None:
    if factorise := _lapack("geqrf", a):
        for index in np.ndindex(a.shape[:-2]):
            a[index], scales[index], *_ = factorise(a[index], _BAND * a.shape[-1], overwrite_a=True)
    else:
        reflectors, scales[...] = np.linalg.qr(a, "raw")
        a[...] = reflectors.swapaxes(-2, -1)
    info[...] = 0


def ormqr(inverts: bool, a: HostArray, scales: HostArray, b: HostArray, info: HostArray) -> None:
    """Multiply `b` by Q, or by its inverse. All the reflections together are I - V T V*."""
    k = scales.shape[-1]
    vectors = np.tril(a[..., :k], -1) + np.eye(a.shape[-2], k, dtype=a.dtype)
    scales = (scales.conj() if inverts else scales)[..., None]
    weights = scales * (_adjoint(vectors) @ b)
    substitute(scales * (_adjoint(vectors) @ vectors), weights, is_lower=inverts, is_unit=True)
    b -= vectors @ weights
    info[...] = 0


def orgqr(q: HostArray, a: HostArray, scales: HostArray, info: HostArray) -> None:
    if expand := _lapack("orgqr", a):
        k = scales.shape[-1]
        q[..., :k], q[..., k:], info[...] = a[..., :k], 0, 0
        for index in np.ndindex(a.shape[:-2]):
            q[index] = expand(q[index], scales[index], _BAND * q.shape[-1], overwrite_a=True)[0]
        return
    q[...] = np.eye(*q.shape[-2:])
    ormqr(False, a, scales, q, info)


def gels(a: HostArray, b: HostArray, x: HostArray, info: HostArray) -> None:
    """For one matrix that is not wide."""
    n = a.shape[1]
    scales = np.empty(n, a.dtype)
    geqrf(a, scales, info)
    ormqr(True, a, scales, b, info)
    x[...] = b[:n]
    trsm(False, False, False, a[:n], x)


def _decompose(function: Any, a: HostArray, info: HostArray, *outputs: HostArray) -> None:
    """LAPACK refuses a matrix that is not finite. Its results here are NaN."""
    is_bad = np.asarray(~np.isfinite(a).all((-2, -1)))
    results = function(np.where(is_bad[..., None, None], 0, a) if is_bad.any() else a)
    for out, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
        out[...] = result
        out[is_bad] = np.nan
    info[...] = 0


def gesvd(a: HostArray, info: HostArray, s: HostArray, *vectors: HostArray) -> None:
    if not vectors:
        _decompose(lambda a: np.linalg.svd(a, compute_uv=False), a, info, s)
        return
    u, vh = vectors
    is_full = u.shape[-1] != vh.shape[-2]
    _decompose(lambda a: np.linalg.svd(a, is_full), a, info, u, s, vh)


def gesvdj(a: HostArray, info: HostArray, s: HostArray, u: HostArray, v: HostArray) -> None:
    gesvd(a, info, s, u, v.swapaxes(-2, -1))
    np.conjugate(v, out=v)


def syevd(triangle: Any, wants_vectors: bool, a: HostArray, w: HostArray, info: HostArray) -> None:
    """The vectors replace the matrix."""
    used = np.tril(a) if triangle == "L" else np.triu(a)
    if wants_vectors:
        _decompose(lambda a: np.linalg.eigh(a, triangle), used, info, w, a)
    else:
        _decompose(lambda a: np.linalg.eigvalsh(a, triangle), used, info, w)


def geev(a: HostArray, info: HostArray, w: HostArray, *vectors: HostArray) -> None:
    _decompose(np.linalg.eig if vectors else np.linalg.eigvals, a, info, w, *vectors)
