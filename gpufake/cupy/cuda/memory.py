"""`cupy.cuda.memory`: pools, and the choice of allocator."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from gpufake.cupy.cuda._function_allocator import (
    PythonFunctionAllocator,
    PythonFunctionAllocatorMemory,
)
from gpufake.cupy.cuda._pointers import (
    BaseMemory,
    ManagedMemory,
    Memory,
    MemoryPointer,
    PooledMemory,
    UnownedMemory,
    allocate_managed,
    allocate_unpooled,
)
from gpufake.cupy.cuda._raw_copies import as_byte_count
from gpufake.cupy.cuda._stream_ordered import MemoryAsync, MemoryAsyncPool, malloc_async
from gpufake.machine.cupy_pool import CupyPool, OutOfMemoryError, PooledStorage
from gpufake.machine.gpu import Allocator, Gpu
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.machine.supplied_pool import LentStorage, Loan, SuppliedPool
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.sites import Site, call_site, program_stack_level
from gpufake.symbolic.sizes import Size

__all__ = [
    "BaseMemory",
    "ManagedMemory",
    "Memory",
    "MemoryAsync",
    "MemoryAsyncPool",
    "MemoryPointer",
    "MemoryPool",
    "OutOfMemoryError",
    "PooledMemory",
    "PythonFunctionAllocator",
    "PythonFunctionAllocatorMemory",
    "UnownedMemory",
    "alloc",
    "get_allocator",
    "malloc_async",
    "malloc_managed",
    "set_allocator",
    "using_allocator",
]

Malloc: TypeAlias = Callable[[Size], MemoryPointer]


def _malloc(size: Size) -> MemoryPointer:
    return MemoryPointer(Memory(size), 0)


def malloc_managed(size: Size) -> MemoryPointer:
    return MemoryPointer(ManagedMemory(size), 0)


class _DevicePools:
    """What one `MemoryPool` holds on one machine."""

    def __init__(self, pools: list[CupyPool]) -> None:
        self.pools = pools

    def __del__(self) -> None:
        # Nothing can allocate from these any more. The rest goes back with their last arrays.
        for pool in self.pools:
            pool.free_all_blocks()


class _MachineState:
    def __init__(self) -> None:
        self.allocator: Malloc = DEFAULT_POOL.malloc
        self.pools: WeakKeyDictionary[MemoryPool, _DevicePools] = WeakKeyDictionary()


class _ThreadState:
    allocator: Malloc | None = None


class MemoryPool:
    """A pool on each device. Every method is about the current device's."""

    _supplier: Malloc | None = None

    def __init__(self, allocator: Malloc | None = None) -> None:
        self._supplier = allocator

    def _new_pool(self, gpu: Gpu) -> CupyPool:
        if (malloc := self._supplier) is None or malloc in (_malloc, malloc_managed):
            return CupyPool(gpu, managed=malloc is malloc_managed)
        return SuppliedPool(gpu, partial(_borrow, malloc))

    def _pools(self) -> list[CupyPool]:
        runtime = current().runtime
        if self is DEFAULT_POOL:
            return runtime.default_pools
        known = runtime.extension(_MachineState).pools
        if self not in known:
            pools = list(map(self._new_pool, runtime.installed))
            known.setdefault(self, _DevicePools(pools))
        return known[self].pools

    def _pool(self) -> CupyPool:
        return self._pools()[current().gpu.index]

    def malloc(self, size: Size) -> MemoryPointer:
        storage = self._pool().allocate(as_byte_count(size), current().stream, call_site(), None)
        if isinstance(storage, PooledStorage):
            storage.nbytes = storage.block.size  # The caller may use all that `mem.size` shows.
        current().log.flush_if_full()
        return MemoryPointer._into(storage, 0)

    def free_all_blocks(self, stream: Any = None) -> None:
        self._pool().free_all_blocks(None if stream is None else stream._resolve())

    def free_all_free(self) -> None:
        message = "free_all_free is deprecated. Use free_all_blocks instead."
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
        self.free_all_blocks()

    def n_free_blocks(self) -> int:
        return self._pool().free_block_count()

    def used_bytes(self) -> int:
        return self._pool().used_bytes()

    def free_bytes(self) -> int:
        return self.total_bytes() - self.used_bytes()

    def total_bytes(self) -> int:
        return self._pool().total_bytes + self._pool().symbolic_bytes()

    def set_limit(self, size: float | None = None, fraction: float | None = None) -> None:
        self._pool().set_limit(size, fraction)

    def get_limit(self) -> int:
        return self._pool().limit


DEFAULT_POOL = MemoryPool()


def _borrow(malloc: Malloc, nbytes: Size) -> Loan:
    pointer = malloc(nbytes)
    if not isinstance(pointer, MemoryPointer):
        raise TypeError(f"an allocator must return a MemoryPointer, not {type(pointer).__name__}")
    return *pointer._place(), pointer


def _through_program(malloc: Malloc) -> Allocator:
    def allocate(nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None) -> Storage:
        return LentStorage(_borrow(malloc, nbytes), nbytes)

    return allocate


def _device_allocators(malloc: Malloc) -> list[Allocator]:
    """One for each device. CuPy's own allocators skip the pointer objects, which is faster."""
    if getattr(malloc, "__func__", None) is MemoryPool.malloc:
        return [pool.allocate for pool in malloc.__self__._pools()]  # type: ignore[attr-defined]
    allocator = _through_program(malloc)
    if malloc is _malloc or malloc is malloc_managed:
        allocator = allocate_unpooled if malloc is _malloc else allocate_managed
    return [allocator] * len(current().runtime.installed)


def alloc(size: Size) -> MemoryPointer:
    return get_allocator()(size)


def get_allocator() -> Malloc:
    context = current()
    override = context.extension(_ThreadState).allocator
    return override or context.runtime.extension(_MachineState).allocator


def set_allocator(allocator: Malloc | None = None) -> None:
    context = current()
    if context.extension(_ThreadState).allocator is not None:
        raise ValueError(
            "Can't change the global allocator inside `using_allocator` context manager"
        )
    malloc = _malloc if allocator is None else allocator
    for gpu, allocate in zip(context.runtime.installed, _device_allocators(malloc), strict=True):
        gpu.allocator = allocate
    context.runtime.extension(_MachineState).allocator = malloc


@contextmanager
def using_allocator(allocator: Malloc | None = None) -> Iterator[None]:
    context = current()
    state = context.extension(_ThreadState)
    malloc = _malloc if allocator is None else allocator
    by_device = _device_allocators(malloc)

    def allocate(nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None) -> Storage:
        return by_device[context.gpu.index](nbytes, stream, site, meta)

    previous = state.allocator, context.allocator
    state.allocator, context.allocator = malloc, allocate
    try:
        yield
    finally:
        state.allocator, context.allocator = previous
