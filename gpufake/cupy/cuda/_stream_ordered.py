"""CUDA's stream-ordered allocator.

Its policy is closed, so a pool like CuPy's stands for it. That has the same promise: a block is
freed in the order of the stream that allocated it.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

from gpufake.cupy.cuda import _constants as constants
from gpufake.cupy.cuda._errors import MEMORY_ALLOCATION, CUDAMallocError
from gpufake.cupy.cuda._pointers import BaseMemory, MemoryPointer
from gpufake.cupy.cuda._raw_copies import as_byte_count, invalid_value
from gpufake.cupy.cuda.stream import get_current_stream
from gpufake.errors import UnsupportedError
from gpufake.machine.cupy_pool import ROUNDING, CupyPool, OutOfMemoryError
from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.meta.storage import Storage
from gpufake.sites import call_site
from gpufake.symbolic.sizes import Size, ceil_div, guard_or_false

_FIRST_HANDLE = 0x5000_0000
_THRESHOLD = constants.cudaMemPoolAttrReleaseThreshold
_NO_LIMIT = 2**64 - 1
_ESTIMATE = "reserved memory under CUDA's stream-ordered allocator is an estimate"


class DriverPool:
    """A `cudaMemPool_t`."""

    def __init__(self, gpu: Gpu) -> None:
        self.blocks = CupyPool(gpu, calls_hooks=False)
        self.blocks.set_limit(0)
        self.handle = _FIRST_HANDLE + self.blocks.id
        #: The attributes that a program can set.
        self.settings = {
            constants.cudaMemPoolReuseFollowEventDependencies: 1,
            constants.cudaMemPoolReuseAllowOpportunistic: 1,
            constants.cudaMemPoolReuseAllowInternalDependencies: 1,
            _THRESHOLD: 0,
        }

    def allocate(self, size: Size, queue: Stream) -> Storage:
        runtime, site = current().runtime, call_site()
        if queue in runtime.captures.by_stream:
            raise UnsupportedError("cudaMallocAsync inside a CUDA graph")
        runtime.note("estimate", "note", _ESTIMATE, site)
        try:
            return self.blocks.allocate(size, queue, site, None)
        except OutOfMemoryError:
            raise CUDAMallocError(MEMORY_ALLOCATION) from None

    def reserved_bytes(self) -> Size:
        return self.blocks.total_bytes + self.blocks.symbolic_bytes()


class DriverPools:
    def __init__(self) -> None:
        self._by_handle: dict[int, DriverPool] = {}
        self._defaults: dict[Gpu, DriverPool] = {}
        self._chosen: dict[Gpu, DriverPool] = {}

    def create(self, gpu: Gpu) -> DriverPool:
        pool = DriverPool(gpu)
        return self._by_handle.setdefault(pool.handle, pool)

    def at(self, handle: int) -> DriverPool:
        if handle not in self._by_handle:
            raise invalid_value(f"{handle:#x} is not a live memory pool.")
        return self._by_handle[handle]

    def default_of(self, gpu: Gpu) -> DriverPool:
        if gpu not in self._defaults:
            self._defaults[gpu] = self.create(gpu)
        return self._defaults[gpu]

    def current_of(self, gpu: Gpu) -> DriverPool:
        return self._chosen.get(gpu) or self.default_of(gpu)

    def choose(self, gpu: Gpu, pool: DriverPool) -> None:
        if pool.blocks.gpu is not gpu:
            raise invalid_value(f"the pool is not on device {gpu.index}.")
        self._chosen[gpu] = pool

    def destroy(self, pool: DriverPool) -> None:
        """Its memory goes back once the last of its blocks is freed."""
        gpu = pool.blocks.gpu
        if pool is self._defaults.get(gpu):
            raise invalid_value("a device's default pool cannot be destroyed.")
        if pool is self._chosen.get(gpu):
            del self._chosen[gpu]
        del self._by_handle[pool.handle]
        pool.blocks.free_all_blocks()


def driver_pools() -> DriverPools:
    return current().runtime.extension(DriverPools)


def _pool() -> DriverPool:
    return driver_pools().current_of(current().gpu)


class MemoryAsync(BaseMemory):
    def __init__(self, size: Size, stream: Any) -> None:
        size = as_byte_count(size)
        self._own(_pool().allocate(size, stream._resolve()))
        self.size = size
        self.stream_ref = weakref.ref(stream)


def malloc_async(size: Size) -> MemoryPointer:
    return MemoryPointer(MemoryAsync(size, get_current_stream()), 0)


class MemoryAsyncPool:
    """A handle on the driver's pools, so instances on the same pools show the same figures."""

    memoryAsyncHasStat = True

    def __init__(self, pool_handles: Any = "current") -> None:
        is_list = isinstance(pool_handles, Sequence) and not isinstance(pool_handles, str)
        pools = driver_pools()
        self._pools: list[DriverPool] = []
        for gpu in current().runtime.gpus:
            handle = pool_handles[gpu.index] if is_list else pool_handles
            if isinstance(handle, int):
                pool = pools.at(handle)
            elif handle in ("default", "current"):
                pool = pools.default_of(gpu) if handle == "default" else pools.current_of(gpu)
            elif handle == "create":
                raise NotImplementedError("CuPy cannot create a pool of the driver's")
            else:
                raise ValueError(f"a handle is 'default', 'current' or an int, not {handle!r}")
            pools.choose(gpu, pool)
            self._pools.append(pool)
            # A new pool has the limit that the environment sets.
            pool.settings[_THRESHOLD] = CupyPool(gpu).limit or _NO_LIMIT

    def _here(self) -> DriverPool:
        return self._pools[current().gpu.index]

    def malloc(self, size: Size) -> MemoryPointer:
        rounded = ceil_div(as_byte_count(size), ROUNDING) * ROUNDING
        total, limit = self.total_bytes(), self.get_limit()
        must_grow = limit != _NO_LIMIT and guard_or_false(rounded > self.free_bytes())
        if must_grow and guard_or_false(total + rounded > limit):
            raise OutOfMemoryError(size, total, limit)
        try:
            return malloc_async(rounded)
        except CUDAMallocError:
            raise OutOfMemoryError(size, total, limit) from None

    def free_all_blocks(self, stream: Any = None) -> None:
        stream = get_current_stream() if stream is None else stream
        stream.synchronize()
        self._here().blocks.free_all_blocks(stream._resolve())

    def n_free_blocks(self) -> NoReturn:
        raise NotImplementedError("the driver does not count its pool's free blocks")

    def used_bytes(self) -> int:
        return self._here().blocks.used_bytes()

    def free_bytes(self) -> int:
        return self.total_bytes() - self.used_bytes()

    def total_bytes(self) -> int:
        return self._here().reserved_bytes()

    def set_limit(self, size: float | None = None, fraction: float | None = None) -> None:
        checked = CupyPool(current().gpu)
        checked.set_limit(size, fraction)
        self._here().settings[_THRESHOLD] = checked.limit or _NO_LIMIT

    def get_limit(self) -> int:
        return self._here().settings[_THRESHOLD]
