"""Host buffers that may exceed this host's RAM, since a page is committed only when written."""

from __future__ import annotations

import ctypes
import mmap
import sys
from weakref import WeakKeyDictionary

from gpufake.errors import UnsupportedError

_IS_LINUX = sys.platform == "linux"
# Lets a mapping exceed this host's RAM. Python names it only from 3.13.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if _IS_LINUX else 0)

_addresses: WeakKeyDictionary[mmap.mmap, int] = WeakKeyDictionary()


def map_zeros(size: int, purpose: str) -> mmap.mmap:
    try:
        if sys.platform == "win32":
            mapping = mmap.mmap(-1, size)
        else:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
            mapping = mmap.mmap(-1, size, flags=flags)
    except (OSError, OverflowError):
        name = f"{size:,} bytes of {purpose}"
        raise UnsupportedError(name, "this host cannot map that much") from None
    _addresses[mapping] = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    return mapping


def address_of(mapping: mmap.mmap) -> int:
    return _addresses[mapping]


def drop_pages(address: int, nbytes: int) -> bool:
    """Zero a range by giving its pages back. False, with nothing done, if it is not mapped here."""
    if not _IS_LINUX or nbytes < 2 * mmap.PAGESIZE:
        return False
    for reference in _addresses.keyrefs():  # A copy, since other threads may be mapping.
        if (mapping := reference()) is None:
            continue
        offset = address - _addresses[mapping]
        if 0 <= offset <= len(mapping) - nbytes:
            head, tail = -offset % mmap.PAGESIZE, (offset + nbytes) % mmap.PAGESIZE
            ctypes.memset(address, 0, head)
            mapping.madvise(mmap.MADV_DONTNEED, offset + head, nbytes - head - tail)
            ctypes.memset(address + nbytes - tail, 0, tail)
            return True
    return False
