"""Blocks, and the pools that keep the free ones in order of size and then address.

The compiled `blocks.h` splits and merges them, and keeps the pools in order.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import Final, NamedTuple

from gpufake.machine.order import Point
from gpufake.machine.streams import Stream
from gpufake.machine.torch_allocator.config import AllocatorConfig

FREE_STATE: Final = 0
ALLOCATED: Final = 1
#: Freed by the program, but another stream may still be using it.
PENDING: Final = 2
#: Addresses of an expandable segment that have no memory behind them.
UNMAPPED: Final = 3


class Use(NamedTuple):
    #: None for a use that lasts until the free.
    end: Point | None
    #: Whether the host has to wait for the end, or only the block's own stream.
    needs_host: bool


class Block:
    """Part of a segment, linked to its neighbours there."""

    __slots__ = (
        "address",
        "base",
        "cached_at",
        "freed_at",
        "next",
        "pool",
        "previous",
        "requested",
        "segment",
        "size",
        "state",
        "users",
    )

    #: The bytes asked for, while it is allocated or pending.
    requested: int
    #: How many waits by the host came before the free, for a block that has `users`.
    freed_at: int
    #: How many searches its pools had seen when its whole segment became free.
    cached_at: int

    def __init__(self, pool: Pool, address: int, size: int, state: int, base: int | None) -> None:
        self.pool = pool
        self.address = address
        self.size = size
        self.state = state
        #: Where its segment starts, if that is expandable.
        self.base = base
        self.segment = address if base is None else base
        self.previous: Block | None = None
        self.next: Block | None = None
        #: The other streams that use it.
        self.users: dict[Stream, Use] | None = None

    def is_whole_segment(self) -> bool:
        return self.previous is None and self.next is None and self.base is None

    def onwards(self) -> Iterator[Block]:
        block: Block | None = self
        while block is not None:
            yield block
            block = block.next


class Pool:
    """The small or the large segments of one stream."""

    __slots__ = ("blocks", "group", "is_small", "segments", "stream")

    def __init__(self, group: PoolGroup, stream: Stream, *, is_small: bool) -> None:
        self.group = group
        self.stream = stream
        self.is_small = is_small
        #: The free ones.
        self.blocks: list[Block] = []
        #: The first block of each segment, by address. Cutting and merging keep it first.
        self.segments: dict[int, Block] = {}

    def take(self, size: int, config: AllocatorConfig) -> Block | None:
        """Remove the best fit that the options allow."""
        blocks = self.blocks
        position, end = bisect_left(blocks, size, key=attrgetter("size")), len(blocks)
        while position < end and blocks[position].base is not None:
            # A block that can grow counts as the size it could reach, so it is used last.
            if config.expandable_segments and (
                position + 1 == end or _reach(blocks[position + 1]) >= _reach(blocks[position])
            ):
                break
            position += 1
        if position == end:
            return None
        limit = config.max_split_size
        too_large = limit if size < limit else size + config.max_non_split_rounding
        if blocks[position].size >= too_large:
            return None
        return blocks.pop(position)


def _reach(block: Block) -> int:
    after = block.next
    return block.size + (after.size if after is not None and after.state == UNMAPPED else 0)


class PoolGroup(dict[Stream, tuple[Pool, Pool]]):
    """Each stream's large and small pool: the ordinary ones, or those of a private pool."""

    def __init__(self, key: Hashable | None) -> None:
        super().__init__()
        self.key = key
        #: As snapshots give it.
        self.id = (0, 0) if key is None else key
        #: How many graphs and `MemPool`s still need this memory to stay where it is.
        self.holders = 0
        self.splits_blocks = True
        #: Whether its free blocks serve ordinary allocations when the driver has no more.
        self.takes_overflow = False
        #: Searches of the large pools while garbage collection is on; its measure of age.
        self.searches = 0

    def __missing__(self, stream: Stream) -> tuple[Pool, Pool]:
        pools = Pool(self, stream, is_small=False), Pool(self, stream, is_small=True)
        return self.setdefault(stream, pools)

    def pools(self) -> list[Pool]:
        """In the order in which PyTorch releases them."""
        order = (False, True) if self.key is None else (True, False)
        return [pair[is_small] for is_small in order for pair in self.values()]

    def idle_bytes(self) -> int:
        """About what emptying the cache would give back."""
        free = (block for pool in self.pools() for block in pool.blocks)
        return sum(each.size for each in free if each.base is not None or each.is_whole_segment())
