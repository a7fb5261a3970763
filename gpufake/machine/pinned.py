"""Which host addresses are page-locked, since copies to and from them are truly asynchronous."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable
from dataclasses import dataclass

from gpufake.sites import Site, call_site


@dataclass(eq=False, slots=True)
class PinnedBlock:
    address: int
    nbytes: int
    #: The line that was last handed it, and how often a pool has handed it out.
    site: Site
    issue: int = 0
    #: Keeps the bytes readable after the block is freed. None if the program owns them.
    memory: object = None
    is_freed: bool = False
    #: It may be called in a finaliser.
    on_free: Callable[[PinnedBlock], None] | None = None
    #: Whether an asynchronous copy has ever used it, and the cache that is told so at its free.
    was_copied: bool = False
    give_back: Callable[[bool], None] | None = None


class PinnedRanges:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._blocks: dict[int, PinnedBlock] = {}
        self._lock = threading.RLock()

    def add(self, address: int, nbytes: int, memory: object = None) -> PinnedBlock:
        block = PinnedBlock(address, nbytes, call_site(), memory=memory)
        with self._lock:
            if address not in self._blocks:
                insort(self._starts, address)
            self._blocks[address] = block
        return block

    # `find` is bound as a default, because finalisers call this when globals may be gone.
    def remove(self, address: int, find: Callable[[list[int], int], int] = bisect_left) -> None:
        with self._lock:
            if (block := self._blocks.pop(address, None)) is not None:
                del self._starts[find(self._starts, address)]
                block.is_freed = True
                if (on_free := block.on_free) is not None:
                    on_free(block)
                if block.give_back is not None:
                    block.give_back(block.was_copied)

    def overlaps(self, address: int, nbytes: int) -> bool:
        later = bisect_right(self._starts, address)
        return address in self or bisect_right(self._starts, address + nbytes - 1) > later

    def block_at(self, address: int) -> PinnedBlock | None:
        if not self._starts:
            return None
        with self._lock:
            position = bisect_right(self._starts, address)
            block = self._blocks.get(self._starts[position - 1]) if position else None
        return block if block is not None and address < block.address + block.nbytes else None

    def __bool__(self) -> bool:
        return bool(self._starts)

    def __contains__(self, address: int) -> bool:
        return self.block_at(address) is not None


#: For the whole process, as in CUDA: every device and machine sees the same host memory.
PINNED = PinnedRanges()
