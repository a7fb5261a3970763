"""Ranges of host addresses: a checksum of their bytes, and a search for those that overlap."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Final, Generic, TypeVar

import numpy as np

from gpufake.machine.values import HostArray

_T = TypeVar("_T")

#: A longer range is sampled, so that a huge buffer is neither paged in nor slow to check.
WHOLE_BYTES: Final = 1 << 18
SAMPLES: Final = 256
SAMPLE_BYTES: Final = 256


def view_at(
    address: int, shape: Sequence[int], strides: Sequence[int] | None = None, itemsize: int = 1
) -> HostArray:
    """A read-only array of opaque items over memory that it does not keep alive."""
    if 0 in shape:
        return np.empty(shape, f"V{itemsize}")
    interface = {
        "data": (address, True),
        "shape": tuple(shape),
        "strides": tuple(strides) if strides else None,
        "typestr": f"|V{itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def checksum(low: int, high: int) -> int:
    if high - low <= WHOLE_BYTES:
        return zlib.crc32(view_at(low, (high - low,)).data)
    step = (high - low) // SAMPLES
    samples = view_at(low, (SAMPLES,), (step,), SAMPLE_BYTES)
    return zlib.crc32(samples.tobytes(), checksum(high - SAMPLE_BYTES, high))


class RangeIndex(Generic[_T]):
    """Ranges of like length share a grid with cells of that length, so a search sees few others."""

    def __init__(self) -> None:
        self._grids: dict[int, dict[int, dict[_T, tuple[int, int]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._grids)

    def add(self, item: _T, low: int, high: int) -> None:
        bits = (high - low).bit_length()
        self._grids.setdefault(bits, {}).setdefault(low >> bits, {})[item] = low, high

    def remove(self, item: _T, low: int, high: int) -> None:
        bits = (high - low).bit_length()
        grid = self._grids[bits]
        del grid[low >> bits][item]
        if not grid[low >> bits]:
            del grid[low >> bits]
        if not grid:
            del self._grids[bits]

    def overlapping(self, low: int, high: int) -> Iterator[_T]:
        for bits, grid in self._grids.items():
            near = range((low >> bits) - 1, (high >> bits) + 1)
            for cell in near if len(near) < len(grid) else grid:
                for item, (start, end) in grid.get(cell, {}).items():
                    if start < high and low < end:
                        yield item
