"""Memory from the driver: ordinary segments, and expandable ones that are mapped page by page."""

from __future__ import annotations

from itertools import takewhile

from gpufake.machine import compiled
from gpufake.machine.gpu import Gpu
from gpufake.machine.streams import Stream
from gpufake.machine.torch_allocator.blocks import FREE_STATE, UNMAPPED, Block, Pool, PoolGroup
from gpufake.machine.torch_allocator.config import (
    LARGE_SEGMENT,
    SMALL_SEGMENT,
    UNLIMITED,
    AllocatorConfig,
    round_up,
    segment_size,
)
from gpufake.machine.torch_allocator.history import History
from gpufake.machine.torch_allocator.statistics import Statistics


class Segments:
    def __init__(self, gpu: Gpu, statistics: Statistics, config: AllocatorConfig) -> None:
        self.config = config
        #: The most that may be reserved, if the program set a fraction.
        self.allowed: int | None = None
        #: What the host has had to wait for: cudaFree waits for the device, unmapping for a stream.
        self.awaited: dict[Stream | Gpu, None] = {}
        self.history: History | None = None
        self._gpu = gpu
        self._blocks = compiled.required()
        self._statistics = statistics

    def obtain(self, pool: Pool, size: int) -> Block | None:
        """A block of at least `size` bytes that holds new memory, and is not among the free."""
        nbytes = segment_size(size)
        if self.allowed is not None and self._statistics.reserved_bytes + nbytes > self.allowed:
            return None
        if self.config.expandable_segments:
            return self._expand(pool, size)
        if (address := self._gpu.reserve(nbytes)) is None:
            return None
        block = pool.segments[address] = Block(pool, address, nbytes, FREE_STATE, None)
        self._count_segment(block, 1)
        return block

    def release_cached(self, group: PoolGroup) -> None:
        """Give back every free segment, and every free page of the expandable ones."""
        for pool in group.pools():
            for block in pool.blocks[:]:
                if block.base is not None:
                    self._unmap(block, block.base)
                elif block.is_whole_segment():
                    self._release(block)

    def release_oversize(self, pool: Pool, size: int) -> bool:
        """Give back just enough of the blocks that may not be split. True if there were enough."""
        limit = self.config.max_split_size
        if limit == UNLIMITED:
            return False
        wanted = max(size, limit)
        oversize = [b for b in pool.blocks if b.size >= limit and b.is_whole_segment()]
        for block in [b for b in oversize if b.size >= wanted][:1] or reversed(oversize):
            self._release(block)
            if (wanted := wanted - block.size) <= 0:
                return True
        return False

    def collect_garbage(self, group: PoolGroup) -> None:
        """Above the threshold, give back large free segments: each round, the older ones."""
        if self.allowed is None or not self.config.garbage_collection_threshold:
            return
        threshold = int(self.config.garbage_collection_threshold * self.allowed)
        idle = [b for large, _ in group.values() for b in large.blocks if b.is_whole_segment()]
        while idle and self._statistics.reserved_bytes > threshold:
            count, total = len(idle), sum(block.cached_at for block in idle)
            for block in idle:
                if block.cached_at * count <= total:
                    self._release(block)
            idle = [block for block in idle if block.cached_at * count > total]

    def _release(self, block: Block) -> None:
        self._blocks.remove(block)
        del block.pool.segments[block.address]
        self._gpu.release(block.size)
        self._count_segment(block, -1)
        self.awaited[self._gpu] = None

    def _count_segment(self, block: Block, change: int) -> None:
        self._count_reservation(block, change, change)
        if block.size >= self.config.max_split_size:
            self._statistics.oversize.change("oversize_segments", block.pool, change)

    def _count_reservation(self, block: Block, change: int, segments: int) -> None:
        self._statistics.count_reservation(block.pool, change * block.size, segments)
        if self.history is not None:
            (self.history.reserved if change > 0 else self.history.released)(block)

    def _expand(self, pool: Pool, size: int) -> Block | None:
        if size > self._gpu.memory_bytes:
            return None
        block = _first_room(pool, size) or self._new_address_range(pool)
        while block.state == UNMAPPED or block.size < size:
            gap, held = (block, 0) if block.state == UNMAPPED else (block.next, block.size)
            assert gap is not None
            nbytes = min(round_up(size - held, _page_size(pool)), gap.size)
            if self._gpu.reserve(nbytes) is None:
                return None
            if nbytes < gap.size:
                self._blocks.cut(gap, nbytes)
            self._count_reservation(gap, 1, 0)
            block = self._blocks.merge(gap)
        self._blocks.remove(block)
        return block

    def _new_address_range(self, pool: Pool) -> Block:
        # An eighth more than the GPU holds, so that pages freed early on can be mapped at the end.
        span = round_up(self._gpu.memory_bytes * 9 // 8, _page_size(pool))
        base = self._gpu.next_address(span)
        block = pool.segments[base] = Block(pool, base, span, UNMAPPED, base)
        return block

    def _unmap(self, block: Block, base: int) -> None:
        pool, offset = block.pool, block.address - base
        page = _page_size(pool)
        start, stop = round_up(offset, page), (offset + block.size) // page * page
        if start >= stop:
            return
        blocks = self._blocks
        blocks.remove(block)
        if start > offset:
            before, block = block, blocks.cut(block, start - offset)
            blocks.insert(before)
        if block.size > stop - start:
            blocks.insert(blocks.cut(block, stop - start))
        self._count_reservation(block, -1, 0)
        block.state = UNMAPPED
        if block.next is not None and block.next.state == UNMAPPED:
            blocks.absorb_next(block)
        if block.previous is not None and block.previous.state == UNMAPPED:
            blocks.absorb_next(block.previous)
        if pool.segments[base].next is None:
            del pool.segments[base]
        self._gpu.release(stop - start)
        self.awaited[pool.stream] = None


def _page_size(pool: Pool) -> int:
    return SMALL_SEGMENT if pool.is_small else LARGE_SEGMENT


def _first_room(pool: Pool, size: int) -> Block | None:
    """The lowest run of free and unmapped blocks that has a gap and spans `size` bytes."""
    for first in pool.segments.values():
        if first.base is None:
            continue
        for gap in first.onwards():
            if gap.state == UNMAPPED:
                before = gap.previous
                start = before if before is not None and before.state == FREE_STATE else gap
                run = takewhile(lambda b: b.state in (FREE_STATE, UNMAPPED), start.onwards())
                if sum(block.size for block in run) >= size:
                    return start
    return None
