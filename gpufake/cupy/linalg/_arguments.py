"""What the functions of `cupy.linalg` require of their matrices, and the types they work in."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.checking import checked
from gpufake.cupy._core.ufuncs import isfinite
from gpufake.cupy._experimental import warn_experimental
from gpufake.symbolic.sizes import expect


def require_arrays(*arrays: Any) -> None:
    if not all(isinstance(each, ndarray) for each in arrays):
        raise LinAlgError("cupy.linalg only supports cupy.ndarray")


def require_matrix(a: Any) -> None:
    if a.ndim != 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be two-dimensional")


def require_squares(a: Any) -> None:
    """A square matrix, or a stack of them."""
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if not expect(a.shape[-2] == a.shape[-1]):
        raise LinAlgError("Last 2 dimensions of the array must be square")


def require_finite(a: Any) -> None:
    if checked(isfinite(a).all(), "check_finite") is False:
        raise ValueError("array must not contain infs or NaNs")


def common_types(*arrays: Any, takes_half: bool = False) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The type to compute in, and that of the result."""
    dtypes = [each.dtype for each in arrays]
    if not takes_half and np.dtype(np.float16) in dtypes:
        raise TypeError("float16 is unsupported in linalg")

    def promoted(for_integers: str) -> np.dtype[Any]:
        return np.result_type(*(each if each.kind in "fc" else for_integers for each in dtypes))

    return np.promote_types(promoted(_default_float()), np.float32), promoted("float64")


def _default_float() -> str:
    bits = os.environ.get("CUPY_DEFAULT_PRECISION")
    if bits is None:
        return "float64"
    warn_experimental("CUPY_DEFAULT_PRECISION")
    if bits not in ("32", "64"):
        raise ValueError(f"invalid CUPY_DEFAULT_PRECISION: {bits}")
    return f"float{bits}"


def real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.char.lower())
