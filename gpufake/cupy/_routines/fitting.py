"""Vandermonde matrices, and least-squares fits of polynomials."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.exceptions import RankWarning

from gpufake.cupy import linalg
from gpufake.cupy._core import ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import creation, logic, products
from gpufake.cupy.polynomial.polynomial import polyvander
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import expect

__all__ = ["polyfit", "vander"]


def vander(x: Any, N: Any = None, increasing: Any = False) -> ndarray:
    points = creation.asarray(x)
    if points.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    columns = points.size if N is None else N
    matrix = creation.empty((points.size, columns), np.promote_types(points.dtype, int))
    rising = matrix if increasing else matrix[:, ::-1]
    ufuncs.power(points.reshape(-1, 1), creation.arange(columns), out=rising)
    return matrix


def _in_double(array: Any) -> Any:
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def _check_samples(x: Any, y: Any) -> None:
    if x.ndim != 1 or not expect(x.size != 0):
        raise TypeError("expected a non-empty 1D vector for x")
    if y.ndim not in (1, 2):
        raise TypeError("expected 1D or 2D array for y")
    if not expect(x.size == y.shape[0]):
        raise TypeError("expected x and y to have same length")


def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    if x.dtype == np.float16 and y.dtype.kind == "b":
        raise NotImplementedError("float16 x and bool y are not currently supported")
    if y.dtype == np.float16:
        raise TypeError("float16 y are not supported")
    x, y, terms = _in_double(x), _in_double(y), int(deg) + 1
    if terms < 1:
        raise ValueError("expected deg >= 0")
    _check_samples(x, y)
    design = polyvander(x, terms - 1)[:, ::-1]
    if w is not None:
        w = _in_double(w)
        if w.ndim != 1 or not expect(w.size == x.size):
            raise TypeError("expected w to be a 1-d array of the same length as y")
        design *= w[:, None]
        y *= w if y.ndim == 1 else w[:, None]  # As in CuPy, this changes a `y` that needed no cast.
    if rcond is None:
        rcond = x.size * (float if x._layout.symbolic else np.float64)(np.finfo(float).eps)
    scale = ufuncs.sqrt(ufuncs.square(design).sum(axis=0))
    design /= scale
    fitted, residuals, rank, singular_values = linalg.lstsq(design, y, rcond)
    fitted /= scale if y.ndim == 1 else scale.reshape(-1, 1)
    if logic.peek(rank != terms, "cupy.polyfit") and not full:
        message = "Polyfit may be poorly conditioned"
        warnings.warn(message, RankWarning, stacklevel=program_stack_level())
    if full:
        residuals = ufuncs.absolute(residuals) if residuals.dtype.kind == "c" else residuals
        return fitted, residuals, rank, singular_values, rcond
    if not cov:
        return fitted
    spread = linalg.inv(products.dot(design.T, design))
    spread /= products.outer(scale, scale)
    if cov != "unscaled" and not expect(x.size > terms):
        raise ValueError("the number of data points must exceed order to scale the covariance")
    factor = 1 if cov == "unscaled" else residuals / (x.size - terms)
    return fitted, (spread if y.ndim == 1 else spread[..., None]) * factor
