"""Copies and fills of bare bytes, between places on devices and addresses on the host."""

from __future__ import annotations

import ctypes
import operator
from typing import TypeAlias

import numpy as np

from gpufake.cupy._core import copies, transfers
from gpufake.cupy._core.array import ndarray
from gpufake.cupy.cuda._errors import INVALID_VALUE, CUDARuntimeError
from gpufake.machine.cupy_pool import PooledStorage
from gpufake.machine.dispatcher import infer
from gpufake.machine.gpu import FIRST_ADDRESS
from gpufake.machine.host_access import note_access, note_copy
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import UINT8, DType
from gpufake.meta.storage import Storage
from gpufake.symbolic.sizes import Size, Symbolic, guard_or_false

#: A storage and a byte offset in it.
Place: TypeAlias = tuple[Storage, Size]


def as_byte_count(size: Size) -> Size:
    """A size as C's `size_t` receives it."""
    if isinstance(size, Symbolic):
        return size
    size = operator.index(size)
    if not 0 <= size < 1 << 64:
        raise OverflowError(f"{size} cannot be converted to size_t")
    return size


def invalid_value(cause: str) -> CUDARuntimeError:
    error = CUDARuntimeError(INVALID_VALUE)
    error.add_note(cause)
    return error


def copy(
    target: Place | int,
    source: Place | int,
    size: Size,
    stream: Stream | None,
    dtype: DType = UINT8,
) -> None:
    """An int is a host address. With no stream it is cudaMemcpy, else cudaMemcpyAsync.

    `size` counts bytes, which are known to hold whole elements of `dtype`.
    """
    if guard_or_false(as_byte_count(size) == 0):
        return
    context = current()
    queue = stream or context.gpu.default_stream
    if isinstance(source, tuple) and isinstance(target, tuple):
        copies.memcpy(_on_device(source, size, dtype), _on_device(target, size, dtype), queue)
    elif isinstance(source, tuple):
        assert isinstance(target, int)
        staged, host = _on_device(source, size, dtype), _on_host(target, size).view(dtype.numpy)
        waits = stream is None or target not in PINNED
        transfers.download(staged, "a copy to the host" if waits else None, queue, host)
        transfers.deliver(staged, host, None if waits else queue)
    elif isinstance(target, tuple):
        host = _on_host(source, size).view(dtype.numpy)
        transfers.upload(_on_device(target, size, dtype), host, queue)
        note_copy(context, queue, source, int(size))
        if stream is None:
            context.runtime.synchronize(queue, "a synchronous copy to the device")
    else:
        context.runtime.synchronize(queue, "a copy within the host")
        note_access(_on_host(source, size), writes=False)
        note_access(_on_host(target, size), writes=True)
        _on_host(target, size)[:] = _on_host(source, size)


def fill(target: Place, value: int, size: Size, stream: Stream | None) -> None:
    if not guard_or_false(as_byte_count(size) == 0):
        queue = stream or current().gpu.default_stream
        copies.memset(_on_device(target, size), operator.index(value), queue)


def _on_device(place: Place, size: Size, dtype: DType = UINT8) -> ndarray:
    storage, offset = place
    block = storage.block if isinstance(storage, PooledStorage) else None
    capacity = storage.nbytes if block is None else block.size
    if guard_or_false(offset < 0) or guard_or_false(offset + size > capacity):
        cause = f"{size} bytes at offset {offset} do not fit in an allocation of {capacity}"
        if block is None or (block.previous is None and block.next is None):
            raise invalid_value(f"{cause}.")
        # CUDA sees only the pool's whole segment, so it lets this reach the neighbouring blocks.
        current().runtime.note("out-of-bounds", "error", cause)
    return ndarray._over(infer("cupy.empty", dtype, "C", size // dtype.itemsize), storage, offset)


def _on_host(address: int, size: Size) -> HostArray:
    if not 0 < address < FIRST_ADDRESS:
        raise invalid_value(f"{address:#x} is not an address on the host.")
    if address in PINNED and address + int(size) - 1 not in PINNED:
        raise invalid_value(f"{size} bytes do not fit in the pinned memory at {address:#x}.")
    memory = (ctypes.c_ubyte * int(size)).from_address(address)
    return np.frombuffer(memoryview(memory), np.uint8)
