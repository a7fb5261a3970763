"""Sparse arrays of one axis. Each is stored as one row, and works as a matrix of one row does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse, sparray


def is_vector(value: Any) -> bool:
    return issparse(value) and value.ndim == 1


def _with_shape(a: Any, shape: tuple[Any, ...]) -> Any:
    made = a._with_data(a.data, copy=False)
    made._shape = shape
    return made


def as_row(value: Any) -> Any:
    """Anything but a sparse vector stays as it is."""
    return _with_shape(value, (1, *value.shape)) if is_vector(value) else value


def from_row(row: Any) -> Any:
    return _with_shape(row, row.shape[1:]) if issparse(row) else row.reshape(-1)


def _axes_of(source: Any) -> int | None:
    """Of a constructor's first argument, if that tells."""
    if not isinstance(source, tuple):
        return getattr(source, "ndim", None)
    if _checks.is_shape(source):
        return len(source)
    return len(source[1]) if len(source) == 2 and isinstance(source[1], tuple | list) else None


def makes_vector(made: Any, source: Any, shape: Any) -> bool:
    """Whether a constructor's arguments ask for one axis."""
    given, wanted = _axes_of(source), len(shape) if isinstance(shape, tuple | list) else None
    if 1 not in (given, wanted):
        return False
    is_dense = isinstance(source, ndarray)
    if is_dense and wanted is None and not isinstance(made, sparray):
        return False
    if wanted == 2 and made.format != "coo" and not isinstance(source, tuple):
        return False
    if not made._may_have_one_axis():
        raise ValueError(f"a {type(made).__name__} does not support 1D input")
    if {given, wanted} - {1, None}:
        raise ValueError(f"cannot use a {wanted}-D shape with a {given}-D input")
    return True


def row_arguments(source: Any, shape: Any) -> tuple[Any, Any]:
    """A constructor's arguments for a vector, as those for its row."""
    if isinstance(source, ndarray):
        source = source[None]
    elif _checks.is_from_scipy(source):
        source = source.tocoo().reshape((1, *source.shape))
    elif _checks.is_shape(source):
        source = (1, *source)
    elif isinstance(source, tuple) and len(source) == 2:
        data, (indices,) = source
        _checks.check_vectors("the data and the coordinates", data, indices)
        source = data, (cp.zeros_like(indices), indices)
    return as_row(source), None if shape is None else (1, *shape)


def entry_by_entry(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Lets an operation on a matrix and another operand take vectors."""

    @functools.wraps(operation)
    def with_vectors(a: Any, other: Any, *args: Any) -> Any:
        if a.ndim == 2:
            return operation(a, other, *args)
        result = operation(as_row(a), as_row(other), *args)
        is_flat = result is not NotImplemented and getattr(other, "ndim", 0) < 2
        return from_row(result) if is_flat else result

    return with_vectors


def product(a: Any, other: Any) -> Any:
    """Where either is a sparse vector."""
    result = as_row(a) @ (as_row(other).T if is_vector(other) else other)
    if a.ndim == other.ndim == 1:
        return (result.toarray() if issparse(result) else result).reshape(())
    return result.reshape(-1)
