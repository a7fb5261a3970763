"""PyTorch's caching allocator for one device."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.gpu import DriverMemoryError, Gpu
from gpufake.machine.ledger import Ledger
from gpufake.machine.log import ALLOCATE, EXHAUSTED, FREE, NOTE, OFFER, SYNCHRONIZE, Entry
from gpufake.machine.streams import Stream
from gpufake.machine.torch_allocator.blocks import (
    ADDRESS_BITS,
    ALLOCATED,
    FREE_STATE,
    PENDING,
    Block,
    Pool,
    PoolGroup,
)
from gpufake.machine.torch_allocator.completion import Completion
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
from gpufake.machine.torch_allocator.statistics import (
    DEFERRED,
    FREED,
    JOURNAL_LIMIT,
    RECYCLED,
    TAKEN,
    Statistics,
)
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage, storage_ids
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import Size, settled

_MAX_UNOFFERED = 32
_UPPER_BOUND = (
    "a block given to record_stream is reused only after the host has waited for that stream; "
    "a real GPU may reuse it sooner, so reserved memory is an upper bound"
)


class CachedStorage(Storage):
    allocator: CachingAllocator
    block: Block

    def __del__(self) -> None:
        # A finaliser can run in the middle of an allocation, so it leaves the pools alone.
        allocator, block = self.allocator, self.block
        if block.users is not None:
            block.freed_at = next(allocator._completion.ticks)
            if allocator._unfinished_users(block):
                allocator._unoffered.append((block, block.freed_at, self.entry))
            else:
                block.users = None
        allocator._entries.append((FREE, self.entry))
        allocator._returned.append(block)


class CachingAllocator:
    def __init__(self, gpu: Gpu, config: AllocatorConfig | None = None) -> None:
        """With no `config`, the environment's is used."""
        config = config or AllocatorConfig.from_environment()
        self.gpu = gpu
        self._entries = gpu.log.entries
        self._lock = threading.RLock()
        self._ledger = Ledger(gpu, SMALLEST_BLOCK)
        self._statistics = Statistics()
        self._journal = self._statistics.journal
        self._segments = Segments(gpu, self._statistics, config)
        self._completion = gpu.runtime.extension(Completion)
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
        self._returned: deque[Block] = deque()
        #: Freed, and waiting for other streams.
        self._pending: list[Block] = []
        self._pending_checked_at = 0
        #: The latest pending blocks, with when and as what they were freed, until each is offered.
        self._unoffered: deque[tuple[Block, int, Entry]] = deque(maxlen=_MAX_UNOFFERED)
        self._has_noted_bound = False
        self._has_options = False
        self._can_do_without = False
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
            self._is_caching = config.is_caching
            self._rounds_by_powers = any(config.roundup_power2_divisions)
            #: A large block is split only if more than this would be left.
            self._large_slack = SMALLEST_BLOCK - 1 if config.expandable_segments else SMALL_LIMIT
            # It stays set, since expandable segments outlive the option.
            self._has_options |= config != AllocatorConfig()

    @property
    def memory_fraction(self) -> float:
        return self._fraction

    def set_memory_fraction(self, fraction: float) -> None:
        """Limit reserved memory to this part of the device's total."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"invalid fraction:{fraction}. Please set within [0, 1].")
        self._fraction = float(fraction)
        self._segments.allowed = int(fraction * self.gpu.memory_bytes) if fraction < 1 else None

    def allocate(
        self, nbytes: Size, stream: Stream, site: Site, meta: TensorMeta | None
    ) -> Storage:
        """An `Allocator`."""
        if type(nbytes) is not int and type(nbytes := settled(nbytes)) is not int:
            return self._ledger.allocate(nbytes, stream, site, meta)
        if not nbytes:
            return self.gpu.empty_storage()
        if not self._is_caching and nbytes < EXABYTE:
            return self._allocate_uncached(nbytes, stream, site, meta)
        if self._rounds_by_powers:
            size = self.config.block_size(nbytes)
        else:
            size = (nbytes + (SMALLEST_BLOCK - 1)) & -SMALLEST_BLOCK
        is_small = size <= SMALL_LIMIT
        with self._lock:
            if self._returned:
                self._collect()
            if self._pending and self._pending_checked_at != self._completion.latest:
                self._recycle_completed()
            pool = self._group[stream][is_small]
            keys = pool.keys
            if self._has_options:
                block = self._take_with_options(pool, size) or self._grow(pool, size, site)
            elif (position := bisect_left(keys, size << ADDRESS_BITS)) < len(keys):
                del keys[position]
                block = pool.blocks.pop(position)
            else:
                block = self._grow(pool, size, site)
            block.state = ALLOCATED
            block.requested = nbytes

            found = block.size
            if block.previous is None and block.next is None:
                splits = split_bytes = 0
            else:
                splits, split_bytes = -1, -found
            pool = block.pool
            if (
                found != size
                and pool.group.splits_blocks
                and (
                    found - size >= SMALLEST_BLOCK
                    if is_small
                    else found - size > self._large_slack
                    and (size < self._max_split or block.base is not None)
                )
            ):
                pool.insert(block.cut(size))
                splits += 1
                split_bytes += found - size
            else:
                size = found
            if block.base is not None:  # PyTorch leaves expandable segments out of these two.
                splits = split_bytes = 0
            self._journal += is_small, TAKEN, size, nbytes, splits, split_bytes
            if size >= self._max_split:
                self._statistics.oversize_allocations.change(1)
            if self.history is not None:
                self.history.allocated(block)
        gpu = self.gpu
        storage = CachedStorage()
        storage.allocator = self
        storage.block = block
        storage.id = identity = next(storage_ids)
        storage.address = address = block.address
        storage.entry = entry = (ALLOCATE, site, stream, identity, gpu.index, address, size, meta)
        storage.segment = block.segment
        storage.device = gpu
        storage.nbytes = nbytes
        self._entries.append(entry)
        if self._unoffered and not self._private.is_capturing:
            self._offer_pending(storage, pool, found)
        return storage

    def _allocate_uncached(
        self, nbytes: int, stream: Stream, site: Site, meta: TensorMeta | None
    ) -> Storage:
        if self.gpu.runtime.captures.by_stream:
            raise UnsupportedError("an allocation with caching off while a CUDA graph is captured")
        try:
            return self.gpu.malloc(nbytes, stream, site, meta)
        except DriverMemoryError:
            raise self.driver_error() from None

    def allocate_if_room(self, nbytes: int, stream: Stream, site: Site) -> Storage | None:
        """For a library that catches the failure, so that the program never meets it."""
        with self._lock:
            if not self._is_caching and nbytes > self.gpu.free_bytes:
                return None
            self._can_do_without = True
            try:
                return self.allocate(nbytes, stream, site, None)
            except AllocationFailure:
                return None
            finally:
                self._can_do_without = False

    def retake(self, pool: Pool, address: int, size: int, nbytes: int, site: Site) -> Storage:
        """Allocate the very block that an earlier storage had. All of it must be free."""
        with self._lock:
            self._collect()
            free = next(each for each in pool.blocks if 0 <= address - each.address < each.size)
            is_whole, found = free.previous is None and free.next is None, free.size
            pool.remove(free)
            block = free.cut(address - free.address) if address > free.address else free
            rests = [free] if block is not free else []
            rests += [block.cut(size)] if block.size > size else []
            # With nothing else to choose from, the usual way takes it and keeps the accounts.
            keys, blocks, group = pool.keys, pool.blocks, self._group
            pool.keys, pool.blocks, self._group = [], [], pool.group
            pool.insert(block)
            try:
                storage = self.allocate(nbytes, pool.stream, site, None)
            finally:
                pool.keys, pool.blocks, self._group = keys, blocks, group
            for rest in rests:
                pool.insert(rest)
            if rests and block.base is None:
                self._journal[-2] += len(rests) + is_whole
                self._journal[-1] += found * is_whole
            return storage

    def _offer_pending(self, storage: Storage, pool: Pool, found: int) -> None:
        """Log the pending blocks that fit a new storage at least as well as the one it found."""
        with self._lock:
            for _ in range(len(self._unoffered)):
                block, freed_at, entry = item = self._unoffered.popleft()
                if block.users is None or block.freed_at != freed_at:
                    continue
                if block.pool is pool and storage.nbytes <= block.size <= found:
                    users = tuple(block.users)
                    offer = (OFFER, storage.id, storage.nbytes, entry, block.segment, users)
                    self._entries.append(offer)
                else:
                    self._unoffered.append(item)

    def now(self) -> int:
        """A tick. No earlier wait can cover it, so listening for waits starts here."""
        self.gpu.runtime.order_listener = self._completion
        return next(self._completion.ticks)

    def record_stream(self, storage: Storage, stream: Stream) -> None:
        """Keep the storage's block from reuse until `stream` has done its work as of the free."""
        if isinstance(storage, CachedStorage) and stream is not storage.block.pool.stream:
            self.now()
            storage.block.users = {**(storage.block.users or {}), stream: None}

    def hold(self, storage: Storage, stream: Stream, tick: int) -> None:
        """Keep its block from reuse until that is ordered after `stream`'s work as of a tick.

        It is safe in a finaliser.
        """
        if (
            isinstance(storage, CachedStorage)
            and stream is not (block := storage.block).pool.stream
        ):
            users = block.users or {}
            earlier = users.get(stream, 0)
            if earlier is not None and not self._is_done(block, stream, tick):
                block.users = {**users, stream: max(earlier, tick)}

    def empty_cache(self) -> None:
        """Give the driver back all that is not in use."""
        with self._lock:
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
        returned = self._returned
        while returned:
            block = returned.popleft()
            if block.size >= self._max_split:
                self._statistics.oversize_allocations.change(-1)
            if self.history is not None:
                self.history.freed(block)
            if block.users is None:
                self._cache(block, FREED)
            else:
                block.state = PENDING
                self._pending.append(block)
                self._journal += block.pool.is_small, DEFERRED, block.size, 0, 0, 0
                if block.freed_at < self._pending_checked_at:
                    self._pending_checked_at = 0
        if len(self._journal) > JOURNAL_LIMIT:
            self._statistics.fold_journal()

    def _cache(self, block: Block, event: int) -> None:
        """`Pool.merge_and_insert` with its statistics, written out because every free runs it."""
        if self.history is not None:
            self.history.cached(block)
        pool, size, requested = block.pool, block.size, block.requested
        keys, blocks = pool.keys, pool.blocks
        after, before = block.next, block.previous
        splits, split_bytes = 1, size
        if after is not None and after.state == FREE_STATE:
            position = bisect_left(keys, after.key)
            del keys[position], blocks[position]
            block.absorb(after)
            splits = 0
        if before is not None and before.state == FREE_STATE:
            position = bisect_left(keys, before.key)
            del keys[position], blocks[position]
            before.absorb(block)
            block = before
            splits -= 1
        pool.insert(block)
        if block.base is not None:
            splits = split_bytes = 0
        elif block.previous is None and block.next is None:
            splits -= 1
            split_bytes -= block.size
            block.cached_at = pool.group.searches
        self._journal += pool.is_small, event, size, requested, splits, split_bytes

    def _recycle_completed(self) -> None:
        if self._private.is_capturing:  # CUDA forbids polling events during a capture.
            return
        self._pending_checked_at = self._completion.latest
        blocks, self._pending = self._pending, []
        for block in blocks:
            if self._unfinished_users(block):
                self._pending.append(block)
            else:
                block.users = None
                self._cache(block, RECYCLED)

    def _unfinished_users(self, block: Block) -> list[Stream]:
        users = (block.users or {}).items()
        return [stream for stream, tick in users if not self._is_done(block, stream, tick)]

    def _is_done(self, block: Block, user: Stream, tick: int | None) -> bool:
        if tick is None:
            return self._completion.covers(user, block.freed_at)
        return self._completion.follows(block.pool.stream, user, tick)

    def _take_with_options(self, pool: Pool, size: int) -> Block | None:
        config = self._segments.config
        if config.garbage_collection_threshold and not pool.is_small:
            pool.group.searches += 1
        return pool.take(size, config)

    def _grow(self, pool: Pool, size: int, site: Site) -> Block:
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
            raise self._failure(pool, size, site)
        self.gpu.count_room(self._ordinary.idle_bytes)
        if not self._has_noted_bound and any(_could_serve(b, pool, size) for b in self._pending):
            self._has_noted_bound = True
            self._entries.append((NOTE, site, "estimate", "note", _UPPER_BOUND))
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
                self._completion.synchronized(stream)
        self._recycle_completed()

    def _release_private(self, group: PoolGroup) -> None:
        self._segments.release_cached(group)
        if not any(pool.segments for pool in group.pools()):
            del self._private.groups[group.key]

    def _log_waits(self, site: Site, reason: str) -> None:
        # Not `Runtime.synchronize`: that may run the log's consumers, and the lock is held.
        awaited, gpu = self._segments.awaited, self.gpu
        for target in awaited:
            if isinstance(target, Stream) and target.device in awaited:
                continue
            thread = gpu.runtime.local.context.thread
            self._entries.append((SYNCHRONIZE, site, target, thread, reason))
            self._completion.synchronized(target)
        awaited.clear()

    def _failure(self, pool: Pool, size: int, site: Site) -> AllocationFailure:
        wanted = segment_size(size)
        self._statistics.counters["num_ooms"] += 1
        if not self._can_do_without:
            self._entries.append((EXHAUSTED, site, self.gpu.index, wanted))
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
