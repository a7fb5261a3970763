"""Structures that kernels take by value: descriptions of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.symbolic.sizes import expect


class ArrayStruct:
    """An array's address, shape and strides, as one argument of a raw kernel."""

    def __init__(self, array: ndarray, index_type: Any = None) -> None:
        """Without an index type it is a CArray, and with one an mdspan."""
        self._array, self._index_type = array, index_type


def mdspan(array: ndarray, index_type: Any, allow_unsafe: Any) -> ArrayStruct:
    if index_type not in (np.int32, np.int64):
        raise ValueError(f"Unsupported index_type: {index_type}. Must be cupy.int32 or cupy.int64.")
    if index_type == np.int32 and not expect(array.size <= np.iinfo(np.int32).max):
        raise ValueError(f"Array size {array.size} exceeds int32 maximum. Use cupy.int64 instead.")
    for sizes, fault in ((array.shape, "size zero"), (array.strides, "non-positive stride")):
        for axis, size in enumerate(() if allow_unsafe else sizes):
            if not expect(size > 0):
                raise RuntimeError(f"{axis}-th dimension has {fault}")
    return ArrayStruct(array, index_type)
