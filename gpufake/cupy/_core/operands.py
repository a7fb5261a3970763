"""Sorting the arguments of a kernel into arrays and scalars."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.interchange import from_array_interface
from gpufake.meta import dtypes
from gpufake.meta.dtypes import DType
from gpufake.rules.cupy.loops import Scalar
from gpufake.rules.cupy.pointwise import Operand
from gpufake.symbolic.sizes import Size, Symbolic, expect

_SMALL_INT = Scalar(dtypes.INT64, int)
_LARGE_INT = Scalar(dtypes.UINT64, int)
_SCALARS: dict[type, Scalar] = {
    bool: Scalar(dtypes.BOOL),
    float: Scalar(dtypes.FLOAT64, float),
    complex: Scalar(dtypes.COMPLEX128, complex),
}
_record_scalar = cache(Scalar)


class Handle:
    """An object that a kernel takes as the number in its `ptr`, such as a texture."""

    ptr: int


class _HandleNumber(np.uint64):
    pass


_SCALARS[_HandleNumber] = Scalar(as_dtype(np.uint64), decides_type=True)


def as_device_array(value: Any) -> ndarray | None:
    """The array that a value is or stands for; None for anything on the host."""
    if isinstance(value, ndarray):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        return from_array_interface(value)
    if hasattr(value, "__cupy_get_ndarray__"):
        array: ndarray = value.__cupy_get_ndarray__()
        return array
    return None


def require_array(value: Any, name: str = "a") -> ndarray:
    """For arguments that CuPy declares to be arrays, where anything else is a TypeError."""
    array = as_device_array(value)
    if array is None:
        raise TypeError(
            f"Argument '{name}' has incorrect type "
            f"(expected cupy.ndarray, got {type(value).__name__})"
        )
    return array


def as_operand(value: Any) -> Any:
    """An array for what stands for one; anything else unchanged."""
    if isinstance(value, ndarray) or type(value) in _SCALARS or type(value) is int:
        return value
    array = as_device_array(value)
    return value if array is None else array


def kernel_override(args: Iterable[Any]) -> Any:
    """The method by which an argument, such as a distributed array, runs a kernel itself."""
    for each in args:
        if type(each) is not ndarray and hasattr(each, "__cupy_override_elementwise_kernel__"):
            return each.__cupy_override_elementwise_kernel__
    return None


def with_handle_as_number(value: Any) -> Any:
    return _HandleNumber(value.ptr) if isinstance(value, Handle) else value


def is_scalar(value: Any) -> bool:
    """`numpy.isscalar`, to which a symbol is a scalar too."""
    return isinstance(value, Symbolic) or np.isscalar(value)


def describe(operand: Any) -> Operand:
    """What a rule is told about an array or a scalar."""
    if isinstance(operand, ndarray):
        return operand._layout
    kind = type(operand)
    if kind is int:
        if not -(1 << 63) <= operand < 1 << 64:
            raise OverflowError("Python int too large to convert to C long")
        return _SMALL_INT if operand < 1 << 63 else _LARGE_INT
    if kind not in _SCALARS:
        if isinstance(operand, Symbolic):
            return describe(operand.python_type())
        if not isinstance(operand, np.generic) or operand.dtype.kind in "OSUmM":
            raise TypeError(f"Unsupported type {kind}")
        if kind is np.void:
            return _record_scalar(as_dtype(operand.dtype))
        _SCALARS[kind] = Scalar(as_dtype(operand.dtype))
    return _SCALARS[kind]


def convert_scalar(value: Any, dtype: DType, loop: Iterable[Size]) -> Any:
    """A scalar in a parameter's type. As in CuPy, a Python int that does not fit raises.

    An empty call converts nothing, so a failure holds only while no size in `loop` is zero.
    """
    if dtype.kind == "V":
        return np.asarray(value).astype(dtype.numpy)
    try:
        return value if isinstance(value, Symbolic) else dtype.numpy.type(value)
    except (OverflowError, TypeError, ValueError):
        for size in loop:
            expect(size != 0)
        raise


def convert_scalars(
    operands: Iterable[Any], types: Iterable[DType], loop: Iterable[Size]
) -> list[Any]:
    """Each scalar in its parameter's type, and None in the place of each array."""
    return [
        None if isinstance(operand, ndarray) else convert_scalar(operand, dtype, loop)
        for operand, dtype in zip(operands, types, strict=False)
    ]


def has_symbols(scalars: Iterable[Any]) -> bool:
    return any(map(isinstance, scalars, repeat(Symbolic)))


def interleave(scalars: Sequence[Any], views: Iterable[Any]) -> list[Any]:
    """A kernel's arguments on the host: `views` fill the gaps among `scalars`, then follow."""
    remaining = iter(views)
    return [next(remaining) if scalar is None else scalar for scalar in scalars] + [*remaining]
