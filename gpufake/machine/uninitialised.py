"""Under `--values real`, which bytes come from memory that was never written.

Such memory holds zeros. A launch that reads any is first tried with other values there, and
whatever it then writes differently depends on them.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.machine.storage_bytes import HostArray, Uses, byte_view
from gpufake.meta.storage import Garbage, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import PARTIAL, READ, WRITE
from gpufake.sites import SITES

#: Marks double the memory. Filling a part of a new array is common, and reading it is not.
_MAX_PARTLY_WRITTEN, _MAX_READ = 1 << 20, 64 << 20
_NEVER_WRITTEN, _COMPUTED = 1, 2
_ONLY_MOVES = re.compile(
    r"copy|memcpy|cat|stack|take|gather|index(?!_add|_reduce)|scatter(?!_add|_reduce)|put|where"
    r"|select|masked_fill|pad|roll|flip|tri[lu]"
)


def begin(storage: Storage, mode: int) -> None:
    """For a new storage that is about to be used, but not overwritten whole."""
    if storage.nbytes <= (_MAX_READ if mode & READ else _MAX_PARTLY_WRITTEN):
        marks = np.full(int(storage.nbytes), _NEVER_WRITTEN, np.uint8)
        storage.garbage = Garbage(marks, storage.allocation and SITES[storage.allocation.site])


def computed_from(tensor: FakeTensor) -> Garbage | None:
    """Its marks, if any of its elements was computed from unwritten bytes."""
    marks = _marks(tensor)
    return tensor._storage.garbage if marks is not None and (marks == _COMPUTED).any() else None


def follow(
    name: str, uses: Uses, run: Callable[[], object], trial: Callable[[], bool] | None
) -> None:
    """Run a launch of which some operand has marks. `trial` runs it too, where that is harmless."""
    suspects = [t for t, mode in uses if mode & READ and (m := _marks(t)) is not None and m.any()]
    written = [
        (tensor, mode) for tensor, mode in uses if mode & WRITE and not tensor._layout.is_empty
    ]
    can_try = all(tensor._storage.nbytes <= _MAX_READ for tensor, _ in written)
    others = _tried(suspects, written, trial) if suspects and trial and can_try else None
    run()
    if others is None:
        for tensor, _ in written:
            if (marks := _marks(tensor)) is not None:
                marks[...] = 0
    else:
        source: Any = suspects[0]._storage.garbage
        level = max(int(_marks(each).max()) for each in suspects)  # type: ignore[union-attr]
        level = level if _ONLY_MOVES.search(name) else _COMPUTED
        for (tensor, mode), other in zip(written, others, strict=True):
            _mark_differences(tensor, mode, other, Garbage(np.uint8(level), source.site))  # type: ignore[arg-type]
    for tensor, _ in written:
        if (garbage := tensor._storage.garbage) is not None and not garbage.marks.any():
            tensor._storage.garbage = None


def _tried(
    suspects: list[FakeTensor], written: Uses, trial: Callable[[], bool]
) -> list[HostArray] | None:
    """The bytes of each result when the marked elements are changed. Nothing stays changed."""
    storages = {each._storage for each in (*suspects, *(tensor for tensor, _ in written))}
    saved = [(each.data, each.data.copy()) for each in storages if each.data is not None]
    try:
        changed = [_changed(each) for each in suspects]
        for tensor, values in zip(suspects, changed, strict=True):
            _bytes(tensor)[...] = values
        return [_bytes(tensor).copy() for tensor, _ in written] if trial() else None
    finally:
        for data, copy in saved:
            data[:] = copy


def _changed(tensor: FakeTensor) -> HostArray:
    """A float gets another exponent, so that no sum absorbs the change. An integer moves by one."""
    values, marks = _bytes(tensor).copy(), _marks(tensor)
    assert marks is not None
    position, bits = (-1, 0x3F) if tensor._layout.dtype.kind in "fc" else (0, 1)
    values[..., position] ^= marks.any(-1) * np.uint8(bits)
    return values


def _mark_differences(tensor: FakeTensor, mode: int, other: HostArray, found: Garbage) -> None:
    storage = tensor._storage
    marks = (
        np.zeros(int(storage.nbytes), np.uint8)
        if storage.garbage is None
        else storage.garbage.marks
    )
    storage.garbage = Garbage(marks, found.site)
    own = byte_view(tensor, marks)
    differs = (_bytes(tensor) != other).any(-1, keepdims=True)
    # What a scatter left alone differs too, and is no more computed than it was.
    own[...] = differs * (np.where(own, own, found.marks) if mode & PARTIAL else found.marks)


def _marks(tensor: FakeTensor) -> HostArray | None:
    garbage = tensor._storage.garbage
    return None if garbage is None or tensor._layout.is_empty else byte_view(tensor, garbage.marks)


def _bytes(tensor: FakeTensor) -> HostArray:
    assert tensor._storage.data is not None
    return byte_view(tensor, tensor._storage.data)
