"""A CUDA kernel that keeps its stream busy, so that a race goes the wrong way every time."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

SOURCE: Final = """
extern "C" __global__ void delay(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""
#: Half a second or more, at any GPU's clock rate.
LONG_DELAY: Final = 1_500_000_000


class Delay:
    """`cupy` is the real module or gpufake's. One thread spins, which leaves the GPU to others."""

    def __init__(self, cupy: Any) -> None:
        self._kernel = cupy.RawKernel(SOURCE, "delay")

    def __call__(self, cycles: int) -> None:
        """Delay the current stream's later work."""
        self._kernel((1,), (1,), (np.int64(cycles),))
