"""The arrays that are passed to a kernel, as numba sees them through `cuda.core`."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from cuda.core.utils import StridedMemoryView

from gpufake.cupy._core.interchange import described_dtype
from gpufake.machine.runtime import current
from gpufake.meta.dtypes import BY_NAME
from gpufake.meta.layout import TensorMeta
from gpufake.numba import _memory, _pytorch
from gpufake.numba._streams import stream_at
from gpufake.rules.cupy.layout import new_meta


class Pointer(int):
    """numba flattens an array into numbers. This one keeps the layout, for the check of bounds."""

    meta: TensorMeta


@dataclass(frozen=True)
class Reservation:
    """In the place of `cuda.core.Buffer`. It is allocated once its shape and type are known."""

    nbytes: int
    stream: Any = None

    @classmethod
    def from_handle(cls, ptr: int, size: int, mr: object) -> Self:
        return cls(size)


class View:
    """In the place of `StridedMemoryView`, for memory on a device."""

    NO_STREAM = -1
    from_any_interface = staticmethod(StridedMemoryView.from_any_interface)
    from_array_interface = staticmethod(StridedMemoryView.from_array_interface)

    def __init__(
        self, address: int, meta: TensorMeta, owner: object = None, readonly: bool = False
    ) -> None:
        self.ptr = Pointer(address)
        self.ptr.meta = meta
        self.shape, self.size, self.dtype = meta.shape, prod(meta.shape), meta.dtype.numpy
        self.readonly, self._owner = readonly, owner
        self._layout = SimpleNamespace(
            strides_in_bytes=meta.strides,
            is_contiguous_c=meta.c_contiguous,
            is_contiguous_f=meta.f_contiguous,
        )

    @classmethod
    def of_device_array(cls, *, ptr: int, shape: Any, dtype: Any, _layout: Any, **_: Any) -> Self:
        return cls(ptr or 0, _memory.layout_of(shape, _layout.strides_in_bytes, dtype))

    @classmethod
    def from_buffer(cls, buffer: Reservation, shape: Any, strides: Any, dtype: Any) -> Self:
        """`strides` count elements."""
        meta = _layout(shape, strides and [each * dtype.itemsize for each in strides], dtype)
        if not buffer.nbytes:
            return cls(0, meta)
        low, high = meta.extent
        if low < 0 or high > buffer.nbytes:
            raise ValueError(
                f"a host array with strides {meta.strides} does not fit in its {buffer.nbytes} "
                "bytes on the device; pass a contiguous one"
            )
        stream = stream_at(getattr(buffer.stream, "handle", buffer.stream))
        storage = _memory.allocate_in_order(meta, stream)
        return cls(storage.address, meta, storage)

    @classmethod
    def from_cuda_array_interface(cls, array: Any, stream_ptr: Any) -> Self:
        interface = array.__cuda_array_interface__
        _order(interface.get("stream"), stream_ptr)
        return cls._described(interface, described_dtype(interface), array)

    @classmethod
    def from_dlpack(cls, array: Any, stream_ptr: Any) -> Any:
        """A fake array has no real capsule, but its CUDA array interface says as much."""
        if _pytorch.is_tensor(array) and array.is_cuda:
            _order(_pytorch.current_stream_handle(array), stream_ptr)
            dtype = BY_NAME[str(array.dtype).removeprefix("torch.")].numpy
            return cls._described(array.detach().__cuda_array_interface__, dtype, array)
        if hasattr(array, "__cuda_array_interface__"):
            view = cls.from_cuda_array_interface(array, stream_ptr)
            if view.dtype.kind == "V":  # The interface has no name for bfloat16.
                view.dtype = array.dtype
            return view
        return StridedMemoryView.from_dlpack(array, stream_ptr=stream_ptr)

    @classmethod
    def _described(cls, interface: dict[str, Any], dtype: np.dtype[Any], owner: object) -> Self:
        address, readonly = interface["data"]
        meta = _layout(interface["shape"], interface.get("strides"), dtype)
        return cls(address or 0, meta, owner, readonly)


def _layout(shape: Any, strides: Any, dtype: np.dtype[Any]) -> TensorMeta:
    meta = _memory.layout_of(shape, strides or [0] * len(shape), dtype)
    return meta if strides else new_meta(meta.shape, meta.dtype)


def _order(producer: int | None, consumer: Any) -> None:
    """The kernel's stream waits for the one that the array's library is using."""
    if producer is None or int(consumer) == View.NO_STREAM:
        return
    earlier, later, runtime = stream_at(producer), stream_at(consumer), current().runtime
    if earlier is not later:
        runtime.wait_for_mark(later, runtime.mark(earlier))
