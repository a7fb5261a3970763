"""The driver's memory: on a device, pinned on the host, or shared by both."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy.cuda import _raw_copies, _stream_ordered
from gpufake.cupy.cuda import runtime as cudart
from gpufake.cupy.cuda._errors import ALREADY_REGISTERED, CUDARuntimeError
from gpufake.cupy.cuda._raw_copies import Place, invalid_value
from gpufake.errors import UnsupportedError
from gpufake.machine import addresses, host_memory, reads
from gpufake.machine.gpu import FIRST_ADDRESS, Gpu
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import hold
from gpufake.machine.streams import Stream
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import BY_NAME, UINT8, DType, record_type
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.meta.storage import Storage, storage_ids
from gpufake.numba import _pytorch
from gpufake.sites import call_site


class _Allocations:
    def __init__(self) -> None:
        self.by_address: dict[int, Storage] = {}
        #: Mapped and managed storages, each with the host's memory that holds its values.
        self.shared: dict[Storage, HostArray] = {}
        current().runtime.before_waits.append(self.publish)

    def publish(self) -> None:
        """Kernels mostly write the host's memory in place. This brings over what they did not."""
        for storage, host in list(self.shared.items()):
            if storage.data is not host or storage.unknown is not None:
                whole = tensor_meta((len(host),), (1,), UINT8)
                try:
                    reads.read_into(ndarray._over(whole, storage, 0), host)
                finally:
                    hold(storage, host)


def allocations() -> _Allocations:
    return current().runtime.extension(_Allocations)


class _Thread(threading.local):
    #: The array that numba is making. Reports describe its memory by its shape and type.
    array: Any = None


_thread = _Thread()


@contextmanager
def allocating_for(array: Any) -> Iterator[None]:
    _thread.array = array
    try:
        yield
    finally:
        _thread.array = None


def layout_of(shape: Any, strides: Any, dtype: np.dtype[Any]) -> TensorMeta:
    known = BY_NAME.get(dtype.name) if dtype.isnative else None
    return tensor_meta(
        tuple(map(int, shape)), tuple(map(int, strides)), known or record_type(dtype)
    )


def place_at(address: int) -> Place:
    """The memory may be numba's own, CuPy's or PyTorch's."""
    place = find(address)
    if place is None and address < FIRST_ADDRESS:
        raise invalid_value(f"{address:#x} is not an address on a device.")
    if place is None:
        raise UnsupportedError("GPU memory that numba, CuPy or PyTorch did not allocate, or freed")
    return place


def find(address: int) -> Place | None:
    if (storage := allocations().by_address.get(address)) is not None:
        return storage, 0
    if (storage := _pytorch.storage_holding(address)) is not None:
        return storage, address - addresses.expose(storage)
    return addresses.locate(address)


def allocate(nbytes: int, *, managed: bool = False) -> int:
    if not nbytes:
        raise invalid_value("The driver allocates no empty memory.")
    context, array = current(), _thread.array
    meta = None if array is None else layout_of(array.shape, array.strides, array.dtype)
    storage = context.gpu.malloc(int(nbytes), context.stream, call_site(), meta, managed=managed)
    allocations().by_address[storage.address] = storage
    if managed:
        _share(storage, np.frombuffer(host_memory.map_zeros(nbytes, "managed memory"), np.uint8))
    return addresses.expose(storage)


def allocate_in_order(meta: TensorMeta, stream: Stream) -> Storage:
    """From the driver's pool, as for the copy of a host array that is passed to a kernel."""
    storage = _stream_ordered._pool().blocks.allocate(meta.nbytes, stream, call_site(), meta)
    addresses.expose(storage)
    return storage


def release_pool() -> None:
    """The driver gives up what its pool does not use, sooner than fail an allocation."""
    _stream_ordered._pool().blocks.free_all_blocks()


def retire(address: int) -> None:
    """numba frees in batches. Until then the memory is reserved, like a pool's, but not in use."""
    if (storage := allocations().by_address.get(address)) is not None:
        cast(Gpu, storage.device).log_free(storage)
        storage.allocation = None


def free(address: int) -> None:
    if (storage := allocations().by_address.pop(address, None)) is None:
        raise invalid_value(f"{address:#x} is not a live result of cuMemAlloc.")
    allocations().shared.pop(storage, None)


def _share(storage: Storage, host: HostArray) -> None:
    allocations().shared[storage] = host
    hold(storage, host)


def host_address_of(address: int) -> int:
    """Of managed memory."""
    return allocations().shared[allocations().by_address[address]].ctypes.data


def map_to_device(address: int) -> int:
    """A device's address for a block of pinned memory. It takes none of the GPU's own."""
    if (block := PINNED.block_at(address)) is None:
        raise invalid_value(f"{address:#x} is not in pinned memory.")
    storage, gpu = Storage(), current().gpu
    storage.id, storage.device, storage.nbytes = next(storage_ids), gpu, block.nbytes
    storage.address = storage.segment = gpu.next_address(block.nbytes)
    memory = (ctypes.c_ubyte * block.nbytes).from_address(block.address)
    _share(storage, np.frombuffer(memory if block.memory is None else block.memory, np.uint8))  # type: ignore[call-overload]
    return addresses.expose(storage) + address - block.address


def _unmap(address: int) -> None:
    shared = allocations().shared
    for storage in [each for each, host in shared.items() if host.ctypes.data == address]:
        hold(storage, shared.pop(storage).copy())  # The host's memory may go now.


def free_pinned(address: int) -> None:
    _unmap(address)
    cudart.freeHost(address)


def pin(address: int, nbytes: int) -> None:
    if not nbytes:
        raise invalid_value("There is no memory to pin.")
    if PINNED.overlaps(address, nbytes):
        raise CUDARuntimeError(ALREADY_REGISTERED)
    PINNED.add(address, nbytes)


def unpin(address: int) -> None:
    """A finaliser calls it, whichever machine is active."""
    _unmap(address)
    PINNED.remove(address)


def copy(target: Place | int, source: Place | int, nbytes: int, stream: Stream | None) -> None:
    """An int is a host address. With no stream, the call is the synchronous one."""
    places = [each for each in (target, source) if isinstance(each, tuple)]
    if len(places) == 2 and (host := allocations().shared.get(places[1][0])) is not None:
        # A copy on the device may be left for later, when the host could have changed its source.
        source = host.ctypes.data + int(places[1][1])
    _raw_copies.copy(target, source, int(nbytes), stream, _element_type(places, nbytes))
    allocations().publish()


def _element_type(places: list[Place], nbytes: int) -> DType:
    """Which values are kept, and what stands for the rest, both go by their type."""
    made = places[0][0].allocation
    dtype = BY_NAME.get(made.dtype or "", UINT8) if made else UINT8
    is_whole = not any(size % dtype.itemsize for size in (nbytes, *(at for _, at in places)))
    return dtype if is_whole and dtype.in_numpy and dtype.kind in "iufc" else UINT8


def fill(address: int, byte: int, nbytes: int, stream: Stream | None) -> None:
    if nbytes:
        _raw_copies.fill(place_at(address), byte, nbytes, stream)
        allocations().publish()
