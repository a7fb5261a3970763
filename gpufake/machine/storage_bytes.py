"""Where a tensor's elements lie among its storage's bytes, and which of those bytes are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from weakref import WeakSet, WeakValueDictionary, finalize

import numpy as np
from numpy.typing import NDArray

from gpufake.meta.storage import UNWRITTEN, Cause, Storage
from gpufake.meta.strides import is_dense
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import PARTIAL, WRITE

HostArray: TypeAlias = NDArray[Any]
#: Takes the launch's parameters, then a NumPy view of each operand, and writes into those views.
Compute: TypeAlias = Callable[..., object]
#: Each operand of a launch, and how it is used.
Uses: TypeAlias = Sequence[tuple[FakeTensor, int]]

#: The most that a NumPy array has. PyTorch allows more, and such a tensor's values are unknown.
MAX_AXES = 64
#: Up to this size, a copy costs less than keeping track.
_COPIED_BYTES = 4 << 10


class UndefinedValueError(ArithmeticError):
    """Raised by a CPU implementation where the GPU's result is undefined. It becomes unknown."""

    def __init__(self, reason: str, cause: Cause | None = None) -> None:
        super().__init__(reason)
        #: Given where a GPU's result is well defined, and only gpufake does not know it.
        self.cause = cause


_watched: WeakValueDictionary[int, WeakSet[Storage]] = WeakValueDictionary()
_held = 0


def watch_segment(segment: int) -> WeakSet[Storage]:
    """The storages there that come to have values, from now on and for as long as this is held."""
    return _watched.setdefault(segment, WeakSet())


def attach(storage: Storage, data: NDArray[np.uint8]) -> None:
    """The caller says next which of these bytes are known."""
    storage.data, storage.shares_data = data, False
    storage.constant = storage.deferred = storage.garbage = None
    _watch(storage)


def _watch(storage: Storage) -> None:
    if _watched and (watchers := _watched.get(storage.segment)) is not None:
        watchers.add(storage)


def hold(storage: Storage, data: NDArray[np.uint8]) -> None:
    """Make these the storage's bytes, all known."""
    attach(storage, data)
    storage.unknown = storage.cause = storage.assumption = None


def hold_constant(storage: Storage, element: NDArray[np.uint8]) -> None:
    assumption = storage.assumption
    forget_storage(storage, UNWRITTEN)
    is_one_byte = len(set(element.tobytes())) == 1  # It then suits a view of any type.
    storage.constant, storage.cause = element[:1] if is_one_byte else element, None
    storage.assumption = assumption
    _watch(storage)


def element_of_constant(tensor: FakeTensor) -> NDArray[np.uint8] | None:
    """None if the tensor's elements cut across the storage's, and so may differ."""
    element, meta = tensor._storage.constant, tensor._layout
    assert element is not None
    if any(step % len(element) for n, step in zip(meta.shape, meta.strides, strict=True) if n > 1):
        return None
    return np.resize(np.roll(element, -tensor._offset), meta.dtype.itemsize)


def share(source: Storage, target: Storage) -> None:
    """Give the target what the source holds now, which later writes to either leave alone."""
    data = source.data
    if data is not None and len(data) <= _COPIED_BYTES:
        data = data.copy()
    elif data is not None:
        source.shares_data = True
    target.data, target.shares_data = data, data is not None and data is source.data
    target.unknown = None if source.unknown is None else source.unknown.copy()
    target.constant, target.deferred = source.constant, source.deferred
    target.cause, target.assumption = source.cause, source.assumption
    _watch(target)


def counted(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Include a buffer in `held_bytes` for as long as it lives."""
    if len(data) > _COPIED_BYTES:
        _count(len(data))
        finalize(data, _count, -len(data)).atexit = False
    return data


def _count(nbytes: int) -> None:
    global _held
    _held += nbytes


def held_bytes() -> int:
    return _held


def forget_storage(storage: Storage, cause: Cause) -> None:
    storage.data = storage.unknown = storage.constant = storage.deferred = None
    storage.assumption = storage.garbage = None
    storage.cause, storage.committed, storage.shares_data = cause, 0, False


def forget_tensor(tensor: FakeTensor, cause: Cause) -> None:
    """The rest of the storage, which must have data, stays as it is."""
    storage = tensor._storage
    if storage.unknown is None:
        storage.unknown = np.zeros(storage.nbytes, np.bool_)
    byte_view(tensor, storage.unknown)[...] = True
    storage.cause = cause
    if storage.unknown.all():
        forget_storage(storage, cause)


def compute_and_mark(uses: Uses, run: Callable[[], object]) -> None:
    """Run a CPU implementation, and mark what it wrote as known."""
    gapped = [(t, mode) for t, mode in uses if mode & WRITE and t._storage.unknown is not None]
    scattered = [t._storage for t, mode in gapped if mode & PARTIAL]
    if scattered:
        _trace_scatter(scattered, run)
    else:
        run()
    for tensor, mode in gapped:
        storage = tensor._storage
        if not mode & PARTIAL and storage.unknown is not None:
            if fills_storage(tensor):
                storage.unknown = None
            else:
                byte_view(tensor, storage.unknown)[...] = False
                storage.unknown = storage.unknown if storage.unknown.any() else None
        if storage.unknown is None:
            storage.cause = None


def _trace_scatter(storages: list[Storage], run: Callable[[], object]) -> None:
    """Learn which unknown bytes a scatter writes: those that end the same whatever they held."""
    buffers = [(s.data, s.unknown) for s in storages if s.data is not None]
    originals = [data.copy() for data, _ in buffers]
    outcomes = []
    for filler in (0xFF, 0x00):
        for (data, unknown), original in zip(buffers, originals, strict=True):
            data[:] = original
            data[unknown] = filler
        run()
        outcomes.append([data.copy() for data, _ in buffers])
    for storage, first, second in zip(storages, *outcomes, strict=True):
        untouched = first != second
        storage.unknown = untouched if untouched.any() else None


def is_concrete(tensor: FakeTensor) -> bool:
    return (
        not tensor._layout.symbolic
        and type(tensor._offset) is int
        and type(tensor._storage.nbytes) is int
    )


def is_inside(tensor: FakeTensor) -> bool:
    """Stride tricks can make a view that reaches outside its storage."""
    low, high = tensor._layout.extent
    offset = tensor._offset
    return high == low or (offset + low >= 0 and offset + high <= tensor._storage.nbytes)


def fills_storage(tensor: FakeTensor) -> bool:
    meta = tensor._layout
    return meta.nbytes == tensor._storage.nbytes and (meta.c_contiguous or meta.f_contiguous)


def covers_storage(tensor: FakeTensor) -> bool:
    """`fills_storage`, with the axes in any order."""
    meta = tensor._layout
    if meta.nbytes != tensor._storage.nbytes:
        return False
    order = sorted(range(meta.ndim), key=meta.strides.__getitem__)
    sizes, strides = ([each[axis] for axis in order] for each in (meta.shape, meta.strides))
    return bool(is_dense(sizes, strides, meta.dtype.itemsize))


def byte_view(tensor: FakeTensor, mask: HostArray) -> HostArray:
    """The entries of a storage's mask that belong to a tensor, leaving out broadcast repeats."""
    meta = tensor._layout
    if meta.is_empty:
        return mask[:0]
    axes = [(n, step) for n, step in zip(meta.shape, meta.strides, strict=True) if n > 1 and step]
    shape, strides = zip(*axes, (meta.dtype.itemsize, 1), strict=True)
    return np.ndarray(shape, mask.dtype, mask, tensor._offset, strides)
