"""Page-locked host memory. It is real memory, but the system commits a page only when written."""

from __future__ import annotations

import ctypes
import mmap
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary, ref

from gpufake.cupy.cuda._raw_copies import as_byte_count
from gpufake.machine import host_memory
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current

_SMALLEST_BLOCK = 512


class PinnedMemory:
    ptr = 0
    _mapping: mmap.mmap | None = None

    def __init__(self, size: int, flags: int = 0) -> None:
        self.size = int(as_byte_count(size))
        if self.size:
            self._mapping = host_memory.map_zeros(self.size, "pinned memory")
            self.ptr = host_memory.address_of(self._mapping)
            PINNED.add(self.ptr, self.size, self._mapping)

    def __del__(self, unpin: Callable[[int], None] = PINNED.remove) -> None:
        # Bound as a default, because globals may be gone at exit.
        unpin(self.ptr)

    def __int__(self) -> int:
        return self.ptr


class PooledPinnedMemory(PinnedMemory):
    def __init__(self, mem: PinnedMemory, pool: ref[_FreeBlocks]) -> None:
        self.ptr, self.size = mem.ptr, mem.size
        self.mem = mem
        self._pool = pool

    def free(self) -> None:
        blocks = self._pool()
        if blocks is not None and self.ptr:
            blocks.by_size[self.size].append(self.mem)
        self.ptr = self.size = 0

    def __del__(self) -> None:  # type: ignore[override]
        self.free()


class PinnedMemoryPointer:
    """Each instance is also a ctypes array, since Python 3.11 has no other way to be a buffer."""

    def __new__(cls, mem: PinnedMemory, offset: int) -> Any:
        length = max(mem.size - offset, 0) if offset >= 0 else 0
        return _pointer_type(length).from_address(mem.ptr + offset)

    def __init__(self, mem: PinnedMemory, offset: int) -> None:
        self.mem = mem
        self.ptr = mem.ptr + offset

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        return True

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> PinnedMemoryPointer:
        return PinnedMemoryPointer(self.mem, self.ptr - self.mem.ptr + operator.index(offset))

    __radd__ = __add__

    def __sub__(self, offset: int) -> PinnedMemoryPointer:
        return self + -offset

    def size(self) -> int:
        return self.mem.size - (self.ptr - self.mem.ptr)

    def _clear(self, nbytes: int) -> None:
        """Zero the first bytes. Whole pages are dropped instead, so that they take no RAM."""
        if not host_memory.drop_pages(self.ptr, nbytes):
            ctypes.memset(self.ptr, 0, nbytes)


@lru_cache(maxsize=256)
def _pointer_type(length: int) -> Any:
    members = {"_type_": ctypes.c_byte, "_length_": length, "__module__": __name__}
    metaclass: Any = type(ctypes.Array)
    return metaclass("PinnedMemoryPointer", (PinnedMemoryPointer, ctypes.Array), members)


PinnedMalloc: TypeAlias = Callable[[int], PinnedMemoryPointer]


def _malloc(size: int) -> PinnedMemoryPointer:
    return PinnedMemoryPointer(PinnedMemory(size), 0)


class _FreeBlocks:
    def __init__(self) -> None:
        self.by_size: defaultdict[int, list[PinnedMemory]] = defaultdict(list)


class _MachineState:
    def __init__(self) -> None:
        self.allocator: PinnedMalloc = DEFAULT_POOL.malloc
        self.pools: WeakKeyDictionary[PinnedMemoryPool, _FreeBlocks] = WeakKeyDictionary()


class PinnedMemoryPool:
    """Rounds each size up to a power of two, and reuses only blocks of that same size."""

    def __init__(self, allocator: PinnedMalloc = _malloc) -> None:
        self._allocator = allocator

    def _free_blocks(self) -> _FreeBlocks:
        return current().runtime.extension(_MachineState).pools.setdefault(self, _FreeBlocks())

    def malloc(self, size: int) -> PinnedMemoryPointer:
        size = int(as_byte_count(size))
        if not size:
            return _malloc(0)
        size = max(1 << (size - 1).bit_length(), _SMALLEST_BLOCK)
        blocks = self._free_blocks()
        try:
            memory = blocks.by_size[size].pop()
        except IndexError:
            memory = self._allocator(size).mem
        else:
            if (block := PINNED.block_at(memory.ptr)) is not None and block.address == memory.ptr:
                current().runtime.host_copies.reissue(block)
        return PinnedMemoryPointer(PooledPinnedMemory(memory, ref(blocks)), 0)

    def free_all_blocks(self) -> None:
        self._free_blocks().by_size.clear()

    def n_free_blocks(self) -> int:
        return sum(map(len, list(self._free_blocks().by_size.values())))


DEFAULT_POOL = PinnedMemoryPool()


def alloc_pinned_memory(size: int) -> PinnedMemoryPointer:
    return current().runtime.extension(_MachineState).allocator(size)


def set_pinned_memory_allocator(allocator: PinnedMalloc | None = None) -> None:
    current().runtime.extension(_MachineState).allocator = allocator or _malloc


def is_memory_pinned(data: int) -> bool:
    return data in PINNED
