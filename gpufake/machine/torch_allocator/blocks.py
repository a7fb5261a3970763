"""Blocks, and the pools that keep the free ones in order of size and then address."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from typing import Final

from gpufake.machine.streams import Stream
from gpufake.machine.torch_allocator.config import AllocatorConfig

FREE_STATE: Final = 0
ALLOCATED: Final = 1
#: Freed by the program, but another stream may still be using it.
PENDING: Final = 2
#: Addresses of an expandable segment that have no memory behind them.
UNMAPPED: Final = 3

# A block's key is one integer, `size << ADDRESS_BITS | address`: it sorts faster than a pair.
ADDRESS_BITS: Final = 64


class Block:
    """Part of a segment, linked to its neighbours there."""

    __slots__ = (
        "address",
        "base",
        "cached_at",
        "freed_at",
        "key",
        "next",
        "pool",
        "previous",
        "requested",
        "segment",
        "size",
        "state",
        "users",
    )

    #: Where it sorts in its pool, while it is free.
    key: int
    #: The bytes asked for, while it is allocated or pending.
    requested: int
    #: The tick of the free, for a block that has `users`.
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
        #: The other streams that use it, each up to a tick; None means up to the free.
        self.users: dict[Stream, int | None] | None = None

    def is_whole_segment(self) -> bool:
        return self.previous is None and self.next is None and self.base is None

    def cut(self, size: int) -> Block:
        """Keep the first `size` bytes, and return the rest. Neither is in the pool's order."""
        rest = Block(self.pool, self.address + size, self.size - size, self.state, self.base)
        rest.segment, rest.previous, rest.next = self.segment, self, self.next
        if rest.next is not None:
            rest.next.previous = rest
        self.size, self.next = size, rest
        return rest

    def absorb(self, after: Block) -> None:
        self.size += after.size
        self.next = beyond = after.next
        if beyond is not None:
            beyond.previous = self

    def onwards(self) -> Iterator[Block]:
        block: Block | None = self
        while block is not None:
            yield block
            block = block.next


class Pool:
    """The small or the large segments of one stream."""

    __slots__ = ("blocks", "group", "is_small", "keys", "segments", "stream")

    def __init__(self, group: PoolGroup, stream: Stream, *, is_small: bool) -> None:
        self.group = group
        self.stream = stream
        self.is_small = is_small
        #: The free blocks, and their keys in the same order.
        self.blocks: list[Block] = []
        self.keys: list[int] = []
        #: The first block of each segment, by address. Cutting and merging keep it first.
        self.segments: dict[int, Block] = {}

    def insert(self, block: Block) -> None:
        block.state = FREE_STATE
        block.key = key = block.size << ADDRESS_BITS | block.address
        position = bisect_left(self.keys, key)
        self.keys.insert(position, key)
        self.blocks.insert(position, block)

    def remove(self, block: Block) -> None:
        position = bisect_left(self.keys, block.key)
        del self.keys[position], self.blocks[position]

    def merge_and_insert(self, block: Block) -> Block:
        """Make a block free, and return what it has become part of."""
        after, before = block.next, block.previous
        if after is not None and after.state == FREE_STATE:
            self.remove(after)
            block.absorb(after)
        if before is not None and before.state == FREE_STATE:
            self.remove(before)
            before.absorb(block)
            block = before
        self.insert(block)
        return block

    def take(self, size: int, config: AllocatorConfig) -> Block | None:
        """Remove the best fit that the options allow."""
        blocks = self.blocks
        position, end = bisect_left(self.keys, size << ADDRESS_BITS), len(blocks)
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
        del self.keys[position]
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
