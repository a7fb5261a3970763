"""Device memory as programs hold it: allocations, and pointers into them."""

from __future__ import annotations

import operator
from typing import Any, Self
from weakref import WeakValueDictionary

from gpufake.cupy._core import interchange
from gpufake.cupy._core.queues import copy_stream
from gpufake.cupy.cuda import _capturing, _raw_copies
from gpufake.cupy.cuda._errors import MEMORY_ALLOCATION, CUDAMallocError
from gpufake.cupy.cuda._raw_copies import Place, as_byte_count
from gpufake.cupy.cuda.device import Device, gpu_at
from gpufake.errors import UnsupportedError
from gpufake.machine.cupy_pool import PooledStorage
from gpufake.machine.gpu import DriverMemoryError
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import Size


def allocate_unpooled(nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None) -> Storage:
    try:
        return current().gpu.malloc(nbytes, stream, site, meta)
    except DriverMemoryError:
        raise CUDAMallocError(MEMORY_ALLOCATION) from None


def allocate_managed(nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None) -> Storage:
    return current().gpu.malloc(nbytes, stream, site, meta, managed=True)


#: By storage id, so that views of one allocation agree on the object behind `data.mem`.
_memories: WeakValueDictionary[int, BaseMemory] = WeakValueDictionary()


class BaseMemory:
    size: Size
    _storage: Storage
    _offset: Size = 0

    def _own(self, storage: Storage) -> None:
        self._storage = storage
        self.size = storage.block.size if isinstance(storage, PooledStorage) else storage.nbytes
        _memories[storage.id] = self

    @property
    def ptr(self) -> Size:
        return interchange.expose(self._storage) + self._offset

    @ptr.setter
    def ptr(self, address: int) -> None:
        raise UnsupportedError("setting cupy.cuda.BaseMemory.ptr", "use UnownedMemory")

    @property
    def device_id(self) -> int:
        return self._storage.device.index

    @device_id.setter
    def device_id(self, ordinal: int) -> None:
        raise UnsupportedError("setting cupy.cuda.BaseMemory.device_id", "use UnownedMemory")

    @property
    def device(self) -> Device:
        return Device(self.device_id)

    def __int__(self) -> int:
        return int(self.ptr)


class Memory(BaseMemory):
    def __init__(self, size: Size) -> None:
        self._own(allocate_unpooled(as_byte_count(size), current().stream, call_site(), None))


class ManagedMemory(BaseMemory):
    def __init__(self, size: Size) -> None:
        self._own(allocate_managed(as_byte_count(size), current().stream, call_site(), None))


class PooledMemory(BaseMemory):
    """A block of a pool."""


class UnownedMemory(BaseMemory):
    def __init__(self, ptr: int, size: Size, owner: object, device_id: int = -1) -> None:
        if ptr:
            self._storage, self._offset = place_at(ptr)
        elif device_id < 0:
            raise RuntimeError("UnownedMemory requires explicit device ID for a null pointer.")
        else:
            self._storage = gpu_at(device_id).empty_storage()
        self.size = as_byte_count(size)
        self._owner = owner


def place_at(address: int) -> Place:
    place = interchange.locate(operator.index(address))
    if place is None:
        raise UnsupportedError("GPU memory that CuPy did not allocate, or has freed")
    return place


class MemoryPointer:
    def __init__(self, mem: BaseMemory, offset: Size) -> None:
        if not isinstance(mem, BaseMemory):
            raise TypeError(f"mem must be a BaseMemory, not {type(mem).__name__}")
        self.mem = mem
        self._offset = offset

    @classmethod
    def _into(cls, storage: Storage, offset: Size) -> Self:
        memory = _memories.get(storage.id)
        if memory is None or memory._storage is not storage:
            memory = object.__new__(PooledMemory if isinstance(storage, PooledStorage) else Memory)
            memory._own(storage)
        return cls(memory, offset)

    def _place(self) -> Place:
        return self.mem._storage, self.mem._offset + self._offset

    @property
    def ptr(self) -> Size:
        return self.mem.ptr + self._offset

    @property
    def device_id(self) -> int:
        return self.mem.device_id

    @property
    def device(self) -> Device:
        return self.mem.device

    def __int__(self) -> int:
        return int(self.ptr)

    def __repr__(self) -> str:
        return f"<MemoryPointer {self.ptr:#x} device={self.device_id} mem={self.mem!r}>"

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self._offset + operator.index(offset))

    __radd__ = __add__

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -offset

    def __iadd__(self, offset: int) -> Self:
        self._offset += operator.index(offset)
        return self

    def __isub__(self, offset: int) -> Self:
        return self.__iadd__(-offset)

    def copy_from_device(self, src: MemoryPointer, size: Size) -> None:
        _capturing.check_synchronous_call()
        _raw_copies.copy(self._place(), _device_place(src), size, None)

    def copy_from_device_async(self, src: MemoryPointer, size: Size, stream: Any = None) -> None:
        _raw_copies.copy(self._place(), _device_place(src), size, copy_stream(stream))

    def copy_from_host(self, mem: Any, size: Size) -> None:
        _capturing.check_synchronous_call()
        _raw_copies.copy(self._place(), _host_address(mem), size, None)

    def copy_from_host_async(self, mem: Any, size: Size, stream: Any = None) -> None:
        _raw_copies.copy(self._place(), _host_address(mem), size, copy_stream(stream))

    def copy_from(self, mem: Any, size: Size) -> None:
        _raw_copies.copy(self._place(), _either_side(mem), size, None)

    def copy_from_async(self, mem: Any, size: Size, stream: Any = None) -> None:
        if not isinstance(mem, MemoryPointer):
            _capturing.check_bare_transfer(copy_stream(stream))
        _raw_copies.copy(self._place(), _either_side(mem), size, copy_stream(stream))

    def copy_to_host(self, mem: Any, size: Size) -> None:
        _capturing.check_synchronous_call()
        _raw_copies.copy(_host_address(mem), self._place(), size, None)

    def copy_to_host_async(self, mem: Any, size: Size, stream: Any = None) -> None:
        _raw_copies.copy(_host_address(mem), self._place(), size, copy_stream(stream))

    def memset(self, value: int, size: Size) -> None:
        _capturing.check_synchronous_call()
        _raw_copies.fill(self._place(), value, size, None)

    def memset_async(self, value: int, size: Size, stream: Any = None) -> None:
        _raw_copies.fill(self._place(), value, size, copy_stream(stream))


def _device_place(pointer: object) -> Place:
    if not isinstance(pointer, MemoryPointer):
        raise TypeError(f"src must be a MemoryPointer, not {type(pointer).__name__}")
    return pointer._place()


def _host_address(mem: Any) -> int:
    """`mem` is an address or a `ctypes.c_void_p`."""
    return mem if isinstance(mem, int) else mem.value or 0


def _either_side(mem: Any) -> Place | int:
    return mem._place() if isinstance(mem, MemoryPointer) else _host_address(mem)
