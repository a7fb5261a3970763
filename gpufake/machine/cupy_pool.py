"""CuPy's memory pool for one device: best fit, with splitting, merging and an arena a stream."""

from __future__ import annotations

import gc
import os
import sys
import threading
from bisect import bisect_left, insort
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpufake.errors import DeviceMemoryError, UnsupportedError
from gpufake.machine import memory_hooks
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Configure, EmptyCache, Exhaust, Refuse
from gpufake.machine.gpu import Gpu, Request, allocator_ids
from gpufake.machine.ledger import Ledger, total_of
from gpufake.machine.memory_hooks import ENTERED
from gpufake.machine.streams import Stream
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.sites import Site
from gpufake.symbolic.sizes import Size, settled

ROUNDING = 512


class OutOfMemoryError(DeviceMemoryError, MemoryError):
    """`cupy.cuda.memory.OutOfMemoryError`, with CuPy's wording."""

    __module__ = "cupy.cuda.memory"

    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        self._sizes = (size, total, limit)
        limited = f", limit set to: {limit:,} bytes" if limit else ""
        super().__init__(
            f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes{limited})."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._sizes


class _Block:
    """Part of a segment, linked to its neighbours there."""

    __slots__ = ("address", "arena", "is_free", "next", "previous", "segment", "size")

    def __init__(self, arena: _Arena, segment: int, address: int, size: int) -> None:
        self.arena = arena
        self.segment = segment
        self.address = address
        self.size = size
        self.is_free = False
        self.previous: _Block | None = None
        self.next: _Block | None = None


class _Arena:
    """The free blocks that one stream may reuse."""

    __slots__ = ("_sizes", "by_size")

    def __init__(self) -> None:
        # Each dict is an ordered set. A size may keep an empty one, since it usually fills again.
        self.by_size: dict[int, dict[_Block, None]] = {}
        self._sizes: list[int] = []

    def take(self, size: int) -> _Block | None:
        """Cut `size` bytes from the front of the smallest free block that has them."""
        if blocks := self.by_size.get(size):
            block = blocks.popitem()[0]
            block.is_free = False
            return block
        sizes = self._sizes
        position = bisect_left(sizes, size + 1)
        while position < len(sizes):
            if blocks := self.by_size[sizes[position]]:
                block = blocks.popitem()[0]
                rest = _Block(self, block.segment, block.address + size, block.size - size)
                rest.previous, rest.next = block, block.next
                if rest.next is not None:
                    rest.next.previous = rest
                block.size, block.next, block.is_free = size, rest, False
                self.put(rest)
                return block
            del self.by_size[sizes.pop(position)]
        return None

    def put(self, block: _Block) -> None:
        """Make a block free, merged with its free neighbours."""
        after, before = block.next, block.previous
        if after is not None and after.is_free:
            del self.by_size[after.size][after]
            _absorb_next(block, after)
        if before is not None and before.is_free:
            del self.by_size[before.size][before]
            _absorb_next(before, block)
            block = before
        block.is_free = True
        blocks = self.by_size.get(block.size)
        if blocks is None:
            blocks = self.by_size[block.size] = {}
            insort(self._sizes, block.size)
        blocks[block] = None

    def whole_segments(self) -> list[_Block]:
        free = (block for blocks in self.by_size.values() for block in blocks)
        return [block for block in free if block.previous is None and block.next is None]

    def drop_whole_segments(self) -> int:
        """Forget the segments that are entirely free, and return their bytes."""
        dropped = 0
        for block in self.whole_segments():
            del self.by_size[block.size][block]
            dropped += block.size
        self.by_size = {size: blocks for size, blocks in self.by_size.items() if blocks}
        self._sizes = sorted(self.by_size)
        return dropped


def _absorb_next(block: _Block, after: _Block) -> None:
    block.size += after.size
    block.next = after.next
    if after.next is not None:
        after.next.previous = block


class PooledStorage(Storage):
    __slots__ = ("block", "pool")
    pool: CupyPool
    block: _Block

    @shortcut(hooks_entered=ENTERED)
    def __del__(self) -> None:
        # A finaliser can run in the middle of an allocation, so it leaves the arenas alone.
        pool = self.pool
        pool.gpu.log_free(self)
        pool.returned.append(self.block)
        if ENTERED and pool.calls_hooks:
            self._notify_hooks()

    def _notify_hooks(self) -> None:
        for event in ("free_preprocess", "free_postprocess"):
            memory_hooks.notify(
                event,
                device_id=self.device.index,
                mem_size=self.block.size,
                mem_ptr=self.address,
                pmem_id=self.id,
            )


class CupyPool:
    __slots__ = ("__dict__", "_arenas", "_lock", "_used_bytes", "gpu", "id", "managed", "returned")

    def __init__(
        self,
        gpu: Gpu,
        *,
        managed: bool = False,
        calls_hooks: bool = True,
        collects_garbage: bool = True,
    ) -> None:
        self.gpu = gpu
        self._collects_garbage = collects_garbage
        self.calls_hooks = calls_hooks
        self.managed = managed
        self._limit: int | None = None
        self.total_bytes = 0
        self.id = next(allocator_ids)
        #: Blocks that have been freed but are not yet back in their arenas.
        self.returned: list[_Block] = []
        self._arenas: dict[Stream, _Arena] = {}
        self._used_bytes = 0
        self._ledger = Ledger(gpu, ROUNDING)
        self._lock = threading.RLock()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.total_bytes and not is_exiting():
            self.gpu.release(self.total_bytes, managed=self.managed)

    @property
    def limit(self) -> int:
        """The most that the pool may hold; 0 for no limit."""
        if self._limit is None:  # Read late, as CuPy does, since programs set it for themselves.
            text = os.environ.get("CUPY_GPU_MEMORY_LIMIT", "0")
            try:
                if text.endswith("%"):
                    self.set_limit(fraction=float(text[:-1]) / 100)
                else:
                    self.set_limit(int(text))
            except ValueError as error:
                raise ValueError(f"CUPY_GPU_MEMORY_LIMIT={text!r} is not valid: {error}") from None
        return self._limit or 0

    def set_limit(self, size: float | None = None, fraction: float | None = None) -> None:
        if fraction is not None:
            if size is not None:
                raise ValueError("size and fraction cannot be specified at one time")
            if not 0 <= fraction <= 1:
                raise ValueError(f"memory limit fraction out of range: {fraction}")
            size = fraction * self.gpu.memory_bytes
        if size is not None and size < 0:
            raise ValueError(f"memory limit size out of range: {size}")
        self._limit = int(size or 0)
        if not self.managed:
            self.gpu.log.append(Configure(self.id, "cupy", self.gpu.index, self._limit))

    @shortcut(PooledStorage=PooledStorage)
    def allocate(
        self,
        nbytes: Size,
        stream: Stream,
        site: Site,
        meta: TensorMeta | None,
        announced: bool = False,
    ) -> Storage:
        """An `Allocator`."""
        if ENTERED and not announced and self.calls_hooks and memory_hooks.of_this_thread():
            return self._allocate_between_hooks(settled(nbytes), stream, site, meta)
        if type(nbytes) is not int and type(nbytes := settled(nbytes)) is not int:
            return self._ledger.allocate(nbytes, stream, site, meta)
        if not nbytes:
            return self.gpu.empty_storage()
        size = (nbytes + (ROUNDING - 1)) & -ROUNDING
        request = self.gpu.request(self.id, nbytes, stream, site, meta)
        with self._lock:
            arena = self._arenas.get(stream) or self._arenas.setdefault(stream, _Arena())
            self._collect()
            block = arena.take(size) or self._grow(arena, size, request)
            self._used_bytes += size
        storage = PooledStorage(is_managed=self.managed)
        storage.pool, storage.block = self, block
        return self.gpu.place(storage, request, block.address, block.segment, size)

    def _allocate_between_hooks(
        self, nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None
    ) -> Storage:
        if type(nbytes) is not int:
            raise UnsupportedError("cupy.cuda.MemoryHook with an allocation of symbolic size")
        size = (nbytes + (ROUNDING - 1)) & -ROUNDING
        request = {"device_id": self.gpu.index, "size": nbytes, "mem_size": size}
        memory_hooks.notify("malloc_preprocess", **request)
        address = identity = 0
        try:
            storage = self.allocate(nbytes, stream, site, meta, announced=True)
            address, identity = storage.address, storage.id
        finally:
            memory_hooks.notify("malloc_postprocess", **request, mem_ptr=address, pmem_id=identity)
        return storage

    def used_bytes(self) -> Size:
        with self._lock:
            self._collect()
            return self._used_bytes + self.symbolic_bytes()

    def symbolic_bytes(self) -> Size:
        """In use, but not part of `total_bytes`."""
        return total_of(self._ledger.held)

    def free_block_count(self) -> int:
        with self._lock:
            self._collect()
            return sum(len(b) for arena in self._arenas.values() for b in arena.by_size.values())

    def free_all_blocks(self, stream: Stream | None = None) -> None:
        """Give the driver back every whole free segment, of one stream or of all."""
        self.gpu.log.append(EmptyCache(self.id))
        self._release(stream)

    def _release(self, stream: Stream | None = None) -> None:
        with self._lock:
            self._collect()
            arenas = [arena for key, arena in self._arenas.items() if stream in (None, key)]
            if dropped := sum(arena.drop_whole_segments() for arena in arenas):
                self.total_bytes -= dropped
                self.gpu.release(dropped, managed=self.managed)

    def _collect(self) -> None:
        with suppress(IndexError):  # Compiled code takes from the list without the lock.
            while self.returned:
                block = self.returned.pop(0)
                self._used_bytes -= block.size
                block.arena.put(block)

    def _grow(self, arena: _Arena, size: int, request: Request) -> _Block:
        """A new segment. Like CuPy, it tries again without the cache, then after collecting."""
        address = self._reserve(size)
        if address is None and not 0 < self.limit < size:
            self._release()
            address = self._reserve(size)
            if address is None and self._collects_garbage:
                gc.collect()
                self._release()
                address = self._reserve(size)
        if address is None:
            self.gpu.log.append(refusal := Refuse(*request))
            self.gpu.log.append(Exhaust(refusal.site, self.gpu.index, size))
            raise OutOfMemoryError(size, self.total_bytes, self.limit)
        self.total_bytes += size
        self.gpu.count_room(self._idle_bytes)
        return _Block(arena, address, address, size)

    def _idle_bytes(self) -> int:
        return sum(b.size for arena in self._arenas.values() for b in arena.whole_segments())

    def _reserve(self, size: int) -> int | None:
        if self._limit != 0 and 0 < self.limit < self.total_bytes + size:
            return None
        if not (ENTERED and self.calls_hooks):
            return self.gpu.reserve(size, managed=self.managed)
        request = {"device_id": self.gpu.index, "mem_size": size}
        memory_hooks.notify("alloc_preprocess", **request)
        address = self.gpu.reserve(size, managed=self.managed)
        memory_hooks.notify("alloc_postprocess", **request, mem_ptr=address or 0)
        return address
