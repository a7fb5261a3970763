"""Functions of whole matrices."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.transfers import array
from gpufake.cupy._routines import creation
from gpufake.cupy._routines.grids import mgrid
from gpufake.cupy._routines.matrices import diag
from gpufake.cupy.linalg import norm, solve
from gpufake.cupy.linalg._arguments import require_matrix
from gpufake.machine.values import HostArray
from gpufake.symbolic.sizes import expect, guard_or_false

#: The coefficients of the exponential's Padé approximant of degree 13, from the constant up.
_PADE = [float(math.perm(26 - j, 13) // math.factorial(j)) for j in range(14)]
#: The norm up to which that approximant is good to double precision (Higham, 2005).
_PADE_NORM = 5.37


def _offsets_on_host(a: HostArray, row: HostArray, column: HostArray, out: HostArray) -> None:
    out[...] = np.where(a != 0, row - column, 0)


def _pade_on_host(*operands: HostArray) -> None:
    """The odd and the even terms, each split into those above the sixth power and the rest."""
    powers, coefficients, outputs = operands[:4], operands[4], operands[5:]
    for out, (first, skipped) in zip(outputs, ((7, 1), (1, 0), (6, 1), (0, 0)), strict=True):
        out[...] = sum(coefficients[first + 2 * j] * powers[j] for j in range(skipped, 4))


_offsets = builtin_kernel("cupyx_scipy_linalg_band_pos", "T a, N r, N c", "N y", _offsets_on_host)
_pade_sums = builtin_kernel(
    "_expm_inner", "E a0, T a2, T a4, T a6, raw E b", "T u1, T u2, T v1, T v2", _pade_on_host
)


def bandwidth(a: Any) -> tuple[Any, Any]:
    a = array(a, None, None)
    if a._layout.is_empty:
        return 0, 0
    require_matrix(a)
    is_transposed = a._layout.f_contiguous
    matrix = a.T if is_transposed else a
    rows, columns = mgrid[0 : matrix.shape[0], 0 : matrix.shape[1]]
    offsets = _offsets(matrix, rows, columns)
    below, above = offsets.max().item(), -offsets.min().item()
    return (above, below) if is_transposed else (below, above)


def khatri_rao(a: Any, b: Any) -> ndarray:
    require_matrix(a)
    require_matrix(b)
    if not expect(a.shape[1] == b.shape[1]):
        raise ValueError("The number of columns for both arrays should be equal.")
    products: ndarray = a[:, None] * b[None]
    return products.reshape(-1, products.shape[2])


def expm(a: Any) -> ndarray:
    """By scaling and squaring, so the number of products depends on the norm."""
    if guard_or_false(a.size == 0):
        return creation.zeros((0, 0), a.dtype)
    n, dtype = a.shape[0], a.dtype if a.dtype.kind in "fc" else np.float64
    shift = diag(a).sum() / n
    scaled = a - creation.eye(n, dtype=dtype) * shift
    size = norm(scaled, 1).item()
    squarings = 1 + (math.ceil(math.log2(size / _PADE_NORM)) if size > _PADE_NORM else 0)
    scaled /= 2**squarings
    second = scaled @ scaled
    fourth = second @ second
    sixth = second @ fourth
    identity, coefficients = creation.eye(n, dtype=dtype), array(_PADE, dtype)
    high_odd, low_odd, high_even, low_even = _pade_sums(
        identity, second, fourth, sixth, coefficients
    )
    odd = scaled @ (sixth @ high_odd + low_odd)
    even = sixth @ high_even + low_even
    result = approximant = solve(-odd + even, odd + even)
    for _ in range(squarings):
        result = result @ result
    del approximant  # CuPy holds it throughout.
    result *= (cmath.exp if shift.dtype.kind == "c" else math.exp)(shift)
    return result
