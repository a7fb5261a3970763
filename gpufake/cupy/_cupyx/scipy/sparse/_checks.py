"""What the constructors and reductions accept."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, peek
from gpufake.machine import reads
from gpufake.symbolic.sizes import Size, Symbolic, as_size, expect, guard_or_false

_INT32_MAX = 2**31 - 1


def is_number(value: Any) -> bool:
    return isinstance(value, Symbolic) or bool(np.isscalar(value))


def is_scalar(value: Any) -> bool:
    return is_number(value) or (isinstance(value, ndarray) and value.ndim == 0)


def is_from_scipy(value: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and 0 < len(value) <= 2 and all(map(is_scalar, value))


def as_shape(shape: Any) -> tuple[Size, Size]:
    try:
        rows, cols = (as_size(int(n) if _is_whole(n) else n) for n in shape)
    except (TypeError, ValueError):
        raise ValueError(f"a shape must be a pair of integers, not {shape!r}") from None
    if not (expect(rows >= 0) and expect(cols >= 0)):
        raise ValueError(f"'shape' elements cannot be negative, as in {shape}")
    return rows, cols


def _is_whole(value: Any) -> bool:
    return isinstance(value, ndarray) or (isinstance(value, float) and value.is_integer())


def can_be_stored(dtype: Any) -> bool:
    return np.dtype(dtype).char in "?fdFD"


def with_stored_type(data: ndarray, dtype: Any, copy: bool) -> ndarray:
    dtype = data.dtype if dtype is None else np.dtype(dtype)
    if not can_be_stored(dtype):
        raise ValueError(
            f"a sparse matrix holds bool, float32, float64, complex64 or complex128, not {dtype}"
        )
    return data.astype(dtype, copy=copy)


def check_vectors(names: str, *arrays: Any) -> None:
    if not all(isinstance(array, ndarray) and array.ndim == 1 for array in arrays):
        raise ValueError(f"{names} must be 1-D CuPy arrays")


def index_type(sizes: Sequence[Size], arrays: Sequence[ndarray] = ()) -> Any:
    is_wide = any(guard_or_false(size > _INT32_MAX) for size in sizes)
    is_wide = is_wide or not all(np.can_cast(array.dtype, np.int32) for array in arrays)
    return np.int64 if is_wide else np.int32


def narrowed_index_type(sizes: Sequence[Size], arrays: Sequence[ndarray]) -> Any:
    """A matrix takes int32 if its indices fit. Unknown ones are taken to lie within its shape."""
    for array in arrays:
        if np.can_cast(array.dtype, np.int32) or guard_or_false(array.size == 0):
            continue
        if array.dtype.kind not in "iu":
            return np.int64
        for extreme in (array.min(), array.max()):
            extreme._transfer_to_host(f"the index check of {PACKAGE}")
        if peek(lambda values: values.max() > _INT32_MAX or values.min() < -(2**31), [array]):
            return np.int64
    return index_type(sizes)


def length_covering(indices: ndarray) -> Size:
    """The length of an axis for which the program gave no shape."""
    largest = peek(np.max, [indices])
    if largest is not None:
        return int(largest) + 1
    operation = f"a {PACKAGE} constructor with no shape"
    return reads.unknown_size(operation, "largest index", indices, 1, reads.promised_limit(indices))


def reduced_axis(axis: Any, ndim: int) -> int | None:
    """0, 1, or None for all."""
    axes = axis if isinstance(axis, tuple) else () if axis is None else (axis,)
    if not all(isinstance(each, int | np.integer) and type(each) is not bool for each in axes):
        raise TypeError(f"axis must be an integer, not {type(axis).__name__}")
    chosen = {int(each) % ndim for each in axes if -ndim <= each < ndim}
    if len(chosen) != len(axes) or axis == ():
        raise ValueError(f"axis {axis} is out of range for a sparse array of {ndim} dimensions")
    return chosen.pop() if 0 < len(chosen) < ndim else None


def reshaped(shape: tuple[Size, ...], arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """The shape that `reshape`'s arguments ask for, with any negative length worked out."""
    if not arguments:
        raise TypeError("reshape needs a shape")
    given = arguments[0] if len(arguments) == 1 and np.iterable(arguments[0]) else arguments
    lengths, size = tuple(map(operator.index, given)), int(prod(shape))
    if sum(length < 0 for length in lengths) > 1:
        raise ValueError("can only specify one unknown dimension")
    rest = size // max(prod(length for length in lengths if length >= 0), 1)
    wanted = tuple(rest if length < 0 else length for length in lengths)
    if prod(wanted) != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {lengths}")
    return wanted
