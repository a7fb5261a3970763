"""PyTorch's caching allocator for one device."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine import compiled, events
from gpufake.machine.compiled import shortcut
from gpufake.machine.gpu import DriverMemoryError, Gpu, Request, allocator_ids
from gpufake.machine.ledger import Ledger
from gpufake.machine.order import Point
from gpufake.machine.streams import Stream
from gpufake.machine.torch_allocator.blocks import FREE_STATE, PENDING, Block, Pool, PoolGroup, Use
from gpufake.machine.torch_allocator.config import (
    SMALL_LIMIT,
    SMALLEST_BLOCK,
    UNLIMITED,
    AllocatorConfig,
    segment_size,
)
from gpufake.machine.torch_allocator.failure import EXABYTE, AllocationFailure, describe_failure
from gpufake.machine.torch_allocator.history import History, Recording
from gpufake.machine.torch_allocator.private_pools import Filter, PrivatePools
from gpufake.machine.torch_allocator.segments import Segments
from gpufake.machine.torch_allocator.snapshot import describe_segments
from gpufake.machine.torch_allocator.statistics import Statistics
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import Size, settled

_MAX_UNOFFERED = 32
_UPPER_BOUND = (
    "a block given to record_stream is reused only after the host has waited for that stream; "
    "a real GPU may reuse it sooner, so reserved memory is an upper bound"
)


class CachedStorage(Storage):
    __slots__ = ("allocator", "block")
    allocator: CachingAllocator
    block: Block

    @shortcut()
    def __del__(self) -> None:
        # A finaliser can run in the middle of an allocation, so it leaves the pools alone.
        allocator, block = self.allocator, self.block
        if block.users is not None and not allocator._is_exiting():
            allocator._end_uses(block, self.id)
        allocator.gpu.log_free(self)
        allocator._returned.append(block)


class CachingAllocator:
    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, gpu: Gpu, config: AllocatorConfig | None = None) -> None:
        """With no `config`, the environment's is used."""
        config = config or AllocatorConfig.from_environment()
        self.gpu = gpu
        self.id = next(allocator_ids)
        self._log = gpu.log
        self._blocks = compiled.required()
        self._lock = threading.RLock()
        self._ledger = Ledger(gpu, SMALLEST_BLOCK)
        self._statistics = Statistics()
        self._figures = self._statistics.figures.values
        self._segments = Segments(gpu, self._statistics, config)
        self._completion = gpu.runtime.completion
        self._ordinary = PoolGroup(None)
        self._private = PrivatePools(self._ordinary)
        #: Where allocations go now.
        self._group = self._private.destination()
        #: None until the program first asks for one.
        self.history: History | None = None
        #: Each is given the device, the bytes wanted, the most allowed, and the bytes free.
        self.out_of_memory_observers: list[Callable[[int, int, int, int], object]] = []
        #: Makes the error of a failed cudaMalloc, which reaches a program that has no cache.
        self.driver_error: Callable[[], Exception] = DriverMemoryError
        #: Freed, but not yet looked at.
        self._returned: list[Block] = []
        #: Freed, and waiting for other streams.
        self._pending: list[Block] = []
        self._pending_checked_at = 0
        #: The latest pending blocks, with their users and former storages, until each is offered.
        self._unoffered: deque[tuple[Block, dict[Stream, Use], int]] = deque(maxlen=_MAX_UNOFFERED)
        self._has_noted_bound = False
        self._has_options = False
        self._fraction = 1.0
        self.config = config
        self.set_memory_fraction(config.per_process_memory_fraction)

    @property
    def config(self) -> AllocatorConfig:
        return self._segments.config

    @config.setter
    def config(self, config: AllocatorConfig) -> None:
        with self._lock:
            self._collect()
            self._segments.config = config
            self._max_split = config.max_split_size
            # It stays set, since expandable segments outlive the option.
            self._has_options |= config != AllocatorConfig()
            self._log_options()

    def _log_options(self) -> None:
        options = vars(self.config) | {"per_process_memory_fraction": self._fraction}
        self._log.append(events.Configure(self.id, "torch", self.gpu.index, options))

    @property
    def memory_fraction(self) -> float:
        return self._fraction

    def set_memory_fraction(self, fraction: float) -> None:
        """Limit reserved memory to this part of the device's total."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"invalid fraction:{fraction}. Please set within [0, 1].")
        self._fraction = float(fraction)
        self._segments.allowed = int(fraction * self.gpu.memory_bytes) if fraction < 1 else None
        self._log_options()

    @shortcut(CachedStorage=CachedStorage, SMALL_LIMIT=SMALL_LIMIT)
    def allocate(
        self,
        nbytes: Size,
        stream: Stream,
        site: Site,
        meta: TensorMeta | None,
        is_optional: bool = False,
    ) -> Storage:
        """An `Allocator`."""
        if type(nbytes) is not int and type(nbytes := settled(nbytes)) is not int:
            return self._ledger.allocate(nbytes, stream, site, meta)
        if not nbytes:
            return self.gpu.empty_storage()
        config = self.config
        if not config.is_caching and nbytes < EXABYTE:
            return self._allocate_uncached(nbytes, stream, site, meta, is_optional)
        size = config.block_size(nbytes)
        request = self.gpu.request(self.id, nbytes, stream, site, meta, is_optional)
        with self._lock:
            self._collect()
            if self._pending and self._pending_checked_at != self._completion.synchronizations():
                self._recycle_completed()
            pool = self._group[stream][size <= SMALL_LIMIT]
            if config.garbage_collection_threshold and not pool.is_small:
                pool.group.searches += 1
            block = pool.take(size, config) or self._grow(pool, size, site)
            if block is None:
                raise self._failure(pool, size, events.Refuse(*request))
            found = block.size
            storage = self._claim(block, size, nbytes, request)
            if self._unoffered and not self._private.is_capturing:
                self._offer_pending(storage, block.pool, found)
            return storage

    def _claim(self, block: Block, size: int, nbytes: int, request: Request) -> Storage:
        """Allocate a block that has left its pool, or its first `size` bytes."""
        pool, spare = block.pool, block.size - size
        if pool.is_small or self.config.expandable_segments:
            is_split = spare >= SMALLEST_BLOCK
        else:
            is_split = spare > SMALL_LIMIT
        is_split &= pool.is_small or size < self._max_split or block.base is not None
        is_split &= pool.group.splits_blocks
        self._blocks.claim(self._figures, block, size if is_split else block.size, nbytes)
        if block.size >= self._max_split:
            self._statistics.oversize.change("oversize_allocations", pool, 1)
        if self.history is not None:
            self.history.allocated(block)
        storage = CachedStorage()
        storage.allocator, storage.block = self, block
        return self.gpu.place(storage, request, block.address, block.segment, block.size)

    def _allocate_uncached(
        self, nbytes: int, stream: Stream, site: Site, meta: TensorMeta | None, is_optional: bool
    ) -> Storage:
        if self.gpu.runtime.captures.by_stream:
            raise UnsupportedError("an allocation with caching off while a CUDA graph is captured")
        try:
            return self.gpu.malloc(nbytes, stream, site, meta, is_optional=is_optional)
        except DriverMemoryError:
            raise self.driver_error() from None

    def allocate_if_room(self, nbytes: int, stream: Stream, site: Site) -> Storage | None:
        """For a library that catches the failure, so that the program never meets it."""
        if not self.config.is_caching and nbytes > self.gpu.free_bytes:
            return None
        try:
            return self.allocate(nbytes, stream, site, None, True)
        except AllocationFailure:
            return None

    def retake(self, pool: Pool, address: int, size: int, nbytes: int, site: Site) -> Storage:
        """Allocate the very block that an earlier storage had. All of it must be free."""
        with self._lock:
            self._collect()
            block = next(each for each in pool.blocks if 0 <= address - each.address < each.size)
            self._blocks.remove(block)
            if address > block.address:
                is_whole, found, before = block.is_whole_segment(), block.size, block
                block = self._blocks.cut(before, address - before.address)
                self._blocks.insert(before)
                if block.base is None:
                    self._statistics.figures.change("inactive_split", pool, 1 + is_whole)
                    self._statistics.figures.change("inactive_split_bytes", pool, found * is_whole)
            request = self.gpu.request(self.id, nbytes, pool.stream, site, None)
            return self._claim(block, size, nbytes, request)

    def _offer_pending(self, storage: Storage, pool: Pool, found: int) -> None:
        """Log the pending blocks that fit a new storage at least as well as the one it found."""
        for _ in range(len(self._unoffered)):
            block, users, former = item = self._unoffered.popleft()
            if block.users is not users:
                continue
            if block.pool is pool and storage.nbytes <= block.size <= found:
                place, streams = (block.address, block.segment), tuple(each.id for each in users)
                self._log.append(events.Offer(storage.id, storage.nbytes, former, *place, streams))
            else:
                self._unoffered.append(item)

    def record_stream(self, storage: Storage, stream: Stream) -> None:
        """Keep the storage's block from reuse until `stream` has done its work as of the free."""
        if isinstance(storage, CachedStorage) and stream is not storage.block.pool.stream:
            self._log.append(events.Share(storage.id, stream.id))
            storage.block.users = {**(storage.block.users or {}), stream: Use(None, True)}

    def hold(self, storage: Storage, end: Point) -> None:
        """Keep its block from reuse until that is ordered after a point. Safe in a finaliser."""
        if not isinstance(storage, CachedStorage):
            return
        block, use = storage.block, Use(end, needs_host=False)
        users = block.users or {}
        if end.stream is block.pool.stream or self._is_over(block, use):
            return
        earlier = users.get(end.stream, use)
        if earlier.end is not None and earlier.end.epoch <= end.epoch:
            block.users = {**users, end.stream: use}

    def _end_uses(self, block: Block, storage: int) -> None:
        block.users = users = {
            stream: use._replace(end=use.end or self._completion.point(stream))
            for stream, use in (block.users or {}).items()
        }
        block.freed_at = self._completion.synchronizations()
        if self._unfinished_users(block):
            self._unoffered.append((block, users, storage))
        else:
            block.users = None

    def empty_cache(self) -> None:
        """Give the driver back all that is not in use."""
        with self._lock:
            self._log.append(events.EmptyCache(self.id))
            self._release_cached()
            self._log_waits(call_site(), "torch.cuda.empty_cache")

    @contextmanager
    def private_pool(self, key: Hashable) -> Iterator[None]:
        """Allocate from the pools of a graph's capture, on every stream and thread.

        Their memory stays reserved until `release_pool` has been called once for each capture.
        """
        self.begin_routing(key, None, is_capture=True)
        try:
            yield
        finally:
            self.end_routing(key)

    def begin_routing(self, key: Hashable, accepts: Filter | None, *, is_capture: bool) -> None:
        """Send what `accepts` takes, or everything, to a private pool. This also holds the pool."""
        with self._lock:
            self._private.begin(key, accepts, is_capture=is_capture)
            self._group = self._private.destination()

    def end_routing(self, key: Hashable) -> None:
        with self._lock:
            self._private.end(key)
            self._group = self._private.destination()

    def hold_pool(self, key: Hashable) -> PoolGroup:
        """Make a private pool if need be, and keep its memory until one more `release_pool`."""
        with self._lock:
            return self._private.hold(key)

    def release_pool(self, key: Hashable) -> None:
        """Safe in a finaliser."""
        with self._lock:
            self._private.release(key)

    def discard_pool(self, key: Hashable) -> None:
        """Release a pool and, if nothing else holds it, give the driver what is free in it.

        A finaliser that runs in the middle of an allocation leaves that to the next emptying.
        """
        is_busy = self._lock._is_owned()  # type: ignore[attr-defined]
        with self._lock:
            group = self._private.groups[key]
            group.takes_overflow = False
            self._private.release(key)
            if not (group.holders or is_busy or self._private.is_capturing):
                self._collect()
                self._await([block for block in self._pending if block.pool.group is group])
                self._release_private(group)
                self._log_waits(call_site(), "the end of a torch.cuda.MemPool")

    def record_history(self, recording: Recording | None, *, clears: bool = False) -> None:
        with self._lock:
            self._collect()
            if self.history is None and recording is not None:
                self.history = self._segments.history = History()
            if self.history is not None:
                self.history.record(recording, clears=clears)

    @contextmanager
    def settled(self) -> Iterator[History]:
        """Keeps other threads out, with every free so far in the history."""
        with self._lock:
            self._collect()
            yield self.history or History()

    def stats(self) -> dict[str, Any]:
        """What `torch.cuda.memory_stats_as_nested_dict` returns."""
        with self._lock:
            self._collect()
            limit = -1 if self._max_split == UNLIMITED else self._max_split
            return {**self._statistics.to_dict(), "max_split_size": limit}

    def reset_peak_stats(self) -> None:
        with self._lock:
            self._collect()
            self._statistics.reset_peaks()

    def reset_accumulated_stats(self) -> None:
        with self._lock:
            self._collect()
            self._statistics.reset_accumulated()

    def snapshot(self, key: Hashable | None = None) -> list[dict[str, Any]]:
        """What `torch.cuda.memory_snapshot` returns, with streams given by their numbers."""
        with self.settled() as history:
            groups = (self._ordinary, *self._private.groups.values())
            segments = describe_segments((g for g in groups if key in (None, g.key)), history)
            history.snapshot_taken(key or (0, 0), sum(each["active_size"] for each in segments))
            return segments

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.pop(0)
            if block.size >= self._max_split:
                self._statistics.oversize.change("oversize_allocations", block.pool, -1)
            if self.history is not None:
                self.history.freed(block)
                if block.users is None:
                    self.history.cached(block)
            if not self._blocks.take_back(self._figures, block):
                self._pending.append(block)
                if block.freed_at < self._pending_checked_at:
                    self._pending_checked_at = -1

    def _recycle_completed(self) -> None:
        if self._private.is_capturing:  # CUDA forbids polling events during a capture.
            return
        self._pending_checked_at = self._completion.synchronizations()
        blocks, self._pending = self._pending, []
        for block in blocks:
            if self._unfinished_users(block):
                self._pending.append(block)
                continue
            block.users = None
            if self.history is not None:
                self.history.cached(block)
            self._blocks.cache(self._figures, block)

    def _unfinished_users(self, block: Block) -> list[Stream]:
        users = (block.users or {}).items()
        return [stream for stream, use in users if not self._is_over(block, use)]

    def _is_over(self, block: Block, use: Use) -> bool:
        assert use.end is not None
        if use.needs_host:
            return self._completion.is_done(use.end)
        return self._completion.precedes(use.end, block.pool.stream)

    def _grow(self, pool: Pool, size: int, site: Site) -> Block | None:
        """New memory. Like PyTorch, it gives back oversize blocks, then the cache, to get it."""
        segments = self._segments
        segments.collect_garbage(self._ordinary)
        block = segments.obtain(pool, size) or self._overflow(pool, size)
        if block is None and segments.release_oversize(pool, size):
            block = segments.obtain(pool, size)
        if block is None and not self._private.is_capturing:
            self._release_cached()
            self._statistics.counters["num_alloc_retries"] += 1
            # A real GPU would have finished with some pending blocks by now, and reused them.
            block = pool.take(size, self.config) or segments.obtain(pool, size)
        self._log_waits(site, "the allocator, which frees cached memory to make room")
        if block is None:
            return None
        self.gpu.count_room(self._ordinary.idle_bytes)
        if not self._has_noted_bound and any(_could_serve(b, pool, size) for b in self._pending):
            self._has_noted_bound = True
            self._log.append(events.Note(site.id, "estimate", "note", _UPPER_BOUND))
        return block

    def _overflow(self, pool: Pool, size: int) -> Block | None:
        if pool.group is not self._ordinary:
            return None
        config = replace(self.config, expandable_segments=False)
        spare = (group for group in self._private.groups.values() if group.takes_overflow)
        blocks = (group[pool.stream][pool.is_small].take(size, config) for group in spare)
        return next(filter(None, blocks), None)

    def _release_cached(self) -> None:
        self._collect()
        if self._private.is_capturing:
            return
        self._await(self._pending)
        self._segments.release_cached(self._ordinary)
        for group in list(self._private.groups.values()):
            if not group.holders:
                self._release_private(group)

    def _await(self, pending: list[Block]) -> None:
        self._statistics.counters["num_sync_all_streams"] += 1
        for block in pending:
            for stream in self._unfinished_users(block):
                self._segments.awaited[stream] = None
                self._completion.anticipate(self.gpu.runtime.synchronization(stream, None))
        self._recycle_completed()

    def _release_private(self, group: PoolGroup) -> None:
        self._segments.release_cached(group)
        if not any(pool.segments for pool in group.pools()):
            del self._private.groups[group.key]

    def _log_waits(self, site: Site, reason: str) -> None:
        # Not `Runtime.synchronize`: that may run the log's consumers, and the lock is held.
        awaited = self._segments.awaited
        for target in awaited:
            if not (isinstance(target, Stream) and target.device in awaited):
                self._log.append(self.gpu.runtime.synchronization(target, reason, site))
        awaited.clear()

    def _failure(self, pool: Pool, size: int, refusal: events.Refuse) -> AllocationFailure:
        wanted = segment_size(size)
        self._statistics.counters["num_ooms"] += 1
        self._log.append(refusal)
        if not refusal.is_optional:
            self._log.append(events.Exhaust(refusal.site, self.gpu.index, wanted))
        if self.history is not None:
            self.history.exhausted(pool, size, self.gpu.free_bytes)
        pools = [each for group in self._private.groups.values() for each in group.pools()]
        message = describe_failure(
            self.gpu,
            wanted,
            allowed=self._segments.allowed,
            allocated=self.stats()["allocated_bytes"]["all"]["current"],
            reserved=self._statistics.reserved_bytes,
            private=sum(block.size for each in pools for block in each.blocks),
        )
        limit = self._segments.allowed or self.gpu.memory_bytes
        for observer in self.out_of_memory_observers[:]:
            observer(self.gpu.index, wanted, limit, self.gpu.free_bytes)
        return AllocationFailure(message)


def _could_serve(pending: Block, pool: Pool, size: int) -> bool:
    """Whether the stretch of unused memory that starts at or just before a block would do."""
    if pending.pool is not pool:
        return False
    before = pending.previous
    room = before.size if before is not None and before.state == FREE_STATE else 0
    for block in pending.onwards():
        if room >= size or block.state not in (FREE_STATE, PENDING):
            break
        room += block.size
    return room >= size or pending.base is not None  # Less might have needed mapping.
