"""Which host addresses are page-locked, since copies to and from them are truly asynchronous."""

from __future__ import annotations

from bisect import bisect_right, insort


class PinnedRanges:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._sizes: dict[int, int] = {}

    def add(self, address: int, nbytes: int) -> None:
        if address not in self._sizes:
            insort(self._starts, address)
        self._sizes[address] = nbytes

    def remove(self, address: int) -> None:
        if self._sizes.pop(address, None) is not None:
            self._starts.remove(address)

    def overlaps(self, address: int, nbytes: int) -> bool:
        later = bisect_right(self._starts, address)
        return address in self or bisect_right(self._starts, address + nbytes - 1) > later

    def __contains__(self, address: int) -> bool:
        position = bisect_right(self._starts, address)
        if not position:
            return False
        start = self._starts[position - 1]
        return address < start + self._sizes.get(start, 0)


#: For the whole process, as in CUDA: every device and machine sees the same host memory.
PINNED = PinnedRanges()
