"""Axis and order arguments, with CuPy's errors."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from numpy.exceptions import AxisError

MAX_RANK = 64


def normalize_axis(axis: Any, ndim: int) -> int:
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim)
    return int(axis % ndim)


def normalize_axes(axes: Iterable[Any], ndim: int) -> tuple[int, ...]:
    """In the order given."""
    result = tuple(normalize_axis(axis, ndim) for axis in axes)
    if len(set(result)) != len(result):
        raise ValueError("duplicate value in 'axis'")
    return result


def normalize_order(order: Any, *, allow_k: bool = True) -> str:
    """C, F, A or K. CuPy looks at the first letter only."""
    letter: str = chr(ord(order[0])).upper() if len(order) else "C"
    if letter not in ("C", "F", "A", "K"):
        raise ValueError("order not understood")
    if letter == "K" and not allow_k:
        raise ValueError("order 'K' is not permitted")
    return letter


def check_rank(ndim: int) -> None:
    if ndim > MAX_RANK:
        raise ValueError(f"maximum supported dimension for an ndarray is {MAX_RANK}, found {ndim}")
