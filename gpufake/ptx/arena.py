"""Zeroed host memory for a launch. Pages cost nothing until they are touched."""

from __future__ import annotations

import ctypes
import mmap
import sys

#: The runtime reads whole words, a little past the end of what it was given.
_SLACK = 64
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
#: Smaller pieces come from the heap, which needs no call to the system.
_SMALL = 1 << 16


class Arena:
    def __init__(self) -> None:
        self._kept: list[object] = []

    def zeros(self, size: int) -> int:
        size += _SLACK
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        memory = bytearray(size) if size < _SMALL else mmap.mmap(-1, size, flags)
        self._kept.append(memory)
        return ctypes.addressof(ctypes.c_char.from_buffer(memory))

    def holding(self, content: bytes) -> int:
        address = self.zeros(len(content))
        ctypes.memmove(address, content, len(content))
        return address
