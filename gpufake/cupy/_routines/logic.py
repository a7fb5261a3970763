"""Choosing by a condition, comparing whole arrays, and testing what kind of number they hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, transfers, ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.fusing import current_tracer
from gpufake.cupy._core.ufunc import create_ufunc
from gpufake.cupy._routines import creation, selection
from gpufake.machine.values import HostArray, known_values
from gpufake.rules.shapes import broadcast_shapes

__all__ = [
    "allclose",
    "array_equal",
    "array_equiv",
    "isclose",
    "iscomplex",
    "iscomplexobj",
    "isfortran",
    "isneginf",
    "isposinf",
    "isreal",
    "isrealobj",
    "where",
]


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return selection.nonzero(condition)
    if x is None or y is None:
        raise ValueError("Must provide both 'x' and 'y' or neither.")
    return copies.where(condition if current_tracer() else condition.astype("?", copy=False), x, y)


def _are_close(
    a: HostArray, b: HostArray, rtol: HostArray, atol: HostArray, equal_nan: HostArray
) -> Any:
    if a.dtype == np.float16:  # The device does half-precision arithmetic in single.
        a, b = a.astype(np.float32), b.astype(np.float32)
    identical = (a == b) | (equal_nan & np.isnan(a) & np.isnan(b))
    return np.where(np.isfinite(a) & np.isfinite(b), abs(a - b) <= atol + rtol * abs(b), identical)


_is_close = create_ufunc("cupy_is_close", ["eeee?->?", "ffff?->?", "dddd?->?"], on_host=_are_close)
_is_close_complex = create_ufunc(
    "cupy_is_close_complex", ["FFff?->?", "DDdd?->?"], on_host=_are_close
)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = transfers.array(a, copy=None), transfers.array(b, copy=None)
    kernel = _is_close_complex if iscomplexobj(a) or iscomplexobj(b) else _is_close
    return kernel(a, b, rtol, atol, equal_nan)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    if a1.shape != a2.shape:
        return transfers.array(False)
    if not equal_nan:
        return (a1 == a2).all()
    first_gaps, second_gaps = ufuncs.isnan(a1), ufuncs.isnan(a2)
    if peek((first_gaps == second_gaps).all(), "array_equal") is False:
        return transfers.array(False)
    # A mask that is not known is preferred, so that the result is not known either.
    mask = first_gaps if known_values(second_gaps) is not None else second_gaps
    return (a1[~mask] == a2[~mask]).all()


def peek(flag: ndarray, reason: str) -> bool | None:
    """Wait as CuPy does to branch on a 0-d array. None where its value is not known."""
    flag._transfer_to_host(reason)
    known = known_values(flag)
    return None if known is None else bool(known)


def array_equiv(a1: Any, a2: Any) -> Any:
    shapes = [each.shape for each in (a1, a2) if isinstance(each, ndarray)]
    return transfers.array(False) if broadcast_shapes(shapes) is None else (a1 == a2).all()


def iscomplexobj(x: Any) -> bool:
    return x._layout.dtype.kind == "c" if isinstance(x, ndarray) else bool(np.iscomplexobj(x))


def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


def iscomplex(x: Any) -> Any:
    if not isinstance(x, ndarray):
        return _ask_numpy(np.iscomplex, x)
    return x.imag != 0 if iscomplexobj(x) else creation.zeros(x.shape, bool)


def isreal(x: Any) -> Any:
    if not isinstance(x, ndarray):
        return _ask_numpy(np.isreal, x)
    return x.imag == 0 if iscomplexobj(x) else creation.ones(x.shape, bool)


def _ask_numpy(test: Callable[[Any], Any], x: Any) -> Any:
    """The answer about a scalar stays on the host; any other goes to the device."""
    x = transfers.without_symbols(x)  # No symbol has an imaginary part.
    return test(x) if np.isscalar(x) else transfers.array(test(x))


def isfortran(a: Any) -> bool:
    return bool(a.flags.f_contiguous and not a.flags.c_contiguous)


def isposinf(x: Any, out: Any = None) -> Any:
    return ufuncs.logical_and(ufuncs.isinf(x), ~_sign_bit(x), out=out)


def isneginf(x: Any, out: Any = None) -> Any:
    return ufuncs.logical_and(ufuncs.isinf(x), _sign_bit(x), out=out)


def _sign_bit(x: Any) -> Any:
    if iscomplexobj(x):
        raise TypeError(
            f"This operation is not supported for {x.dtype} values because it would be ambiguous."
        )
    return ufuncs.signbit(x)
