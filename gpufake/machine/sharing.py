"""What the front ends pass to each other: streams by handle, and memory in DLPack's capsules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.meta.tensor import FakeTensor


class Streams(WeakValueDictionary[int, Stream]):
    """A machine's streams, by handle."""


#: For the streams of a library that makes them only when they are first used.
stream_finders: list[Callable[[int], Stream | None]] = []
#: Each consumes a real capsule, which only a library with compiled code can have made.
capsule_openers: list[Callable[[Any], FakeTensor]] = []


def find_stream(handle: int) -> Stream | None:
    """Any library's stream but the default ones, whose handles name no one stream."""
    known = current().runtime.extension(Streams).get(handle)
    return known or next(filter(None, (find(handle) for find in stream_finders)), None)


class Capsule:
    """Stands for a DLPack capsule. It is not a real one, so no compiled library can follow it."""

    def __init__(self, tensor: FakeTensor, *, is_versioned: bool = False) -> None:
        self._tensor: FakeTensor | None = tensor
        self._name = "dltensor_versioned" if is_versioned else "dltensor"

    def __repr__(self) -> str:
        return f'<fake capsule "{"used_" * (self._tensor is None)}{self._name}">'

    def __dlpack_device__(self) -> Any:
        raise foreign_export()

    def __dlpack__(self, **options: Any) -> Any:
        raise foreign_export()

    def take(self) -> FakeTensor | None:
        """None if it has been consumed."""
        tensor, self._tensor = self._tensor, None
        return tensor


def foreign_export() -> UnsupportedError:
    return UnsupportedError("exporting a fake array through DLPack", "it needs real GPU memory")
