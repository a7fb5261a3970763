"""Streams, by CUDA's handles for them."""

from __future__ import annotations

from typing import Any, Self

from gpufake.cupy._core import queues
from gpufake.machine.streams import Stream


def stream_at(handle: Any) -> Stream:
    """It may be numba's own, CuPy's or PyTorch's."""
    return queues.stream_at(int(handle))


class CoreStream:
    """In the place of `cuda.core.Stream`, which numba makes for each launch."""

    def __init__(self, handle: Any) -> None:
        self.handle = int(handle)

    @classmethod
    def from_handle(cls, handle: Any) -> Self:
        return cls(handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle
