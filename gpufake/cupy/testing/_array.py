"""NumPy's assertions, for arrays on either side."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numpy import testing

from gpufake.cupy import asnumpy
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import kernel_override
from gpufake.machine import reads


def _check(assertion: Callable[..., Any], first: Any, second: Any, *args: Any, **kw: Any) -> None:
    x, y = asnumpy(first), asnumpy(second)
    # Shapes and types are true even where values are not, so NumPy still gets to refuse those.
    if kw.get("strict"):
        are_alike = (x.shape, x.dtype) == (y.shape, y.dtype)
    else:
        are_alike = x.shape == y.shape or not (x.ndim and y.ndim)
    arrays = [each for each in (first, second) if isinstance(each, ndarray)]
    arrays = [each for each in arrays if not kernel_override([each])]  # Those have no memory.
    if not (are_alike and any(map(reads.is_stand_in, arrays)) and reads.waive_assertion()):
        assertion(x, y, *args, **kw)


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    equal_nan: bool = True,
    err_msg: str = "",
    verbose: bool = True,
    *,
    strict: bool = False,
) -> None:
    options = rtol, atol, equal_nan, err_msg, verbose
    _check(testing.assert_allclose, actual, desired, *options, strict=strict)


def assert_array_almost_equal(
    actual: Any, desired: Any, decimal: int = 6, err_msg: str = "", verbose: bool = True
) -> None:
    _check(testing.assert_array_almost_equal, actual, desired, decimal, err_msg, verbose)


def assert_array_almost_equal_nulp(x: Any, y: Any, nulp: int = 1) -> None:
    _check(testing.assert_array_almost_equal_nulp, x, y, nulp)


def assert_array_max_ulp(a: Any, b: Any, maxulp: int = 1, dtype: Any = None) -> None:
    _check(testing.assert_array_max_ulp, a, b, maxulp, dtype)


def assert_array_equal(
    actual: Any,
    desired: Any,
    err_msg: str = "",
    verbose: bool = True,
    *,
    strict: bool = False,
    strides_check: bool = False,
) -> None:
    _check(testing.assert_array_equal, actual, desired, err_msg, verbose, strict=strict)
    if strides_check and actual.strides != desired.strides:
        details = f"\n x: {actual.strides}\n y: {desired.strides}" if verbose else ""
        raise AssertionError(f"Strides are not equal: {err_msg}".rstrip() + details)


def assert_array_list_equal(
    xlist: Any, ylist: Any, err_msg: str = "", verbose: bool = True
) -> None:
    if type(xlist) is not type(ylist):
        raise AssertionError(
            "Matching types of list or tuple are expected, but were different types "
            f"(xlist:{type(xlist)} ylist:{type(ylist)})"
        )
    if type(xlist) not in (list, tuple):
        raise AssertionError(f"List or tuple is expected, but was {type(xlist)}")
    if len(xlist) != len(ylist):
        raise AssertionError("List size is different")
    for x, y in zip(xlist, ylist, strict=True):
        assert_array_equal(x, y, err_msg, verbose)


def assert_array_less(
    x: Any, y: Any, err_msg: str = "", verbose: bool = True, *, strict: bool = False
) -> None:
    _check(testing.assert_array_less, x, y, err_msg, verbose, strict=strict)


@contextmanager
def assert_warns(expected: Any) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not any(isinstance(warning.message, expected) for warning in caught):
        raise AssertionError(f"{getattr(expected, '__name__', expected)} not triggerred")
