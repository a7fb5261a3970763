"""The `ndarray` constructor."""

from __future__ import annotations

from typing import Any, TypeVar

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.views import unpack_sizes
from gpufake.machine.dispatcher import allocate, infer
from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.cupy.axes import normalize_order
from gpufake.rules.cupy.layout import as_int64
from gpufake.symbolic.sizes import expect

_Array = TypeVar("_Array", bound=ndarray)


def construct(
    cls: type[_Array], shape: Any, dtype: Any, memptr: Any, strides: Any, order: Any
) -> _Array:
    if shape is None:
        raise TypeError("Use () not None as shape arguments")
    if order != "C":
        # A lone size is checked before the order, and a sequence's sizes after it.
        shape = shape if isinstance(shape, tuple | list) else unpack_sizes(shape)
        order = "C" if order is None else normalize_order(order)
    sizes = unpack_sizes(shape)
    meta: TensorMeta = infer(
        "cupy.empty", as_dtype(dtype, for_view=memptr is not None), order, *sizes
    )
    if strides is not None:
        strides = tuple(map(as_int64, strides))
        if len(strides) != meta.ndim:
            raise ValueError("len(shape) != len(strides)")
        meta = tensor_meta(meta.shape, strides, meta.dtype)
    if memptr is not None:
        if not hasattr(memptr, "_place"):
            raise TypeError(f"Cannot convert {type(memptr).__name__} to MemoryPointer")
        return cls._over(meta, *memptr._place())
    if strides is None:
        return allocate(meta, cls)
    low, high = meta.extent
    if not expect(low == 0):
        raise ValueError("ndarray() with strides currently does not allow negative strides")
    if not expect(high <= meta.nbytes):
        raise ValueError(f"ndarray() with strides must stay within {meta.nbytes} bytes, not {high}")
    return cls._over(meta, allocate(infer("cupy.empty", UINT8, "C", high), ndarray)._storage, 0)
