"""NumPy's arrays. A fake is an ordinary array over zeros that take no RAM until written."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpufake.description.adapters.spans import dtype_name, extent, host_bytes, offset_within
from gpufake.description.dtypes import numpy_dtype
from gpufake.description.protocol import Declined, Describing, Rebuilding
from gpufake.description.records import ArrayRecord, NodeId, StorageRecord
from gpufake.machine.pinned import PINNED
from gpufake.machine.pinned_array import PinnedArray

_MAX_CHAIN = 10_000


class _Fence(np.ndarray[Any, Any]):
    """NumPy's search for a view's base stops at a change of type, so a fake can be a base."""


def describe(array: NDArray[Any], walk: Describing) -> ArrayRecord:
    if hasattr(array, "_mask"):
        raise Declined("a masked array")
    dtype, root = dtype_name(array.dtype), _root(array)
    start, end = _span(root)
    reach = extent(array.shape, array.strides, array.itemsize)
    offset = offset_within(end - start, _address(array) - start, reach)
    base = _base(array)
    base_id = None if base is None else walk.add(base)
    record = StorageRecord(end - start, pinned=start in PINNED)
    return ArrayRecord(
        "numpy",
        dtype,
        array.shape,
        array.strides,
        walk.storage(("numpy", id(root)), record, root, start),
        offset,
        base_id,
        walk.axes(array, array.shape),
        readonly=not array.flags.writeable,
    )


def _address(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def _span(array: NDArray[Any]) -> tuple[int, int]:
    low, high = extent(array.shape, array.strides, array.itemsize)
    return _address(array) + low, _address(array) + high


def _root(array: NDArray[Any]) -> NDArray[Any]:
    """The last array among those that keep this one's memory alive."""
    link: Any = array
    for _ in range(_MAX_CHAIN):
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
        if link is None:
            break
        if isinstance(link, np.ndarray):
            array = link
    return array


def _base(array: NDArray[Any]) -> NDArray[Any] | None:
    """`array.base`, where NumPy lets a view of that be made again. Sharing does not rest on it."""
    base = array.base
    if type(array) is not np.ndarray or type(base) is not np.ndarray:
        return None
    if type(base.base) is np.ndarray or not (base.flags.forc and base.nbytes and array.nbytes):
        return None
    if base.dtype.hasobject or array.flags.writeable > base.flags.writeable:
        return None
    (start, end), (low, high) = _span(base), _span(array)
    return base if start <= low and high <= end else None


def rebuild(node: NodeId, record: ArrayRecord, walk: Rebuilding) -> NDArray[Any]:
    if walk.storages[record.storage].device != "cpu":
        raise ValueError(
            f"fakeify: a NumPy array cannot be on {walk.storages[record.storage].device}"
        )
    dtype, whole = numpy_dtype(record.dtype), walk.bytes_of(record.storage)
    shape, strides = record.shape, record.strides
    base = None if record.base is None else walk.build(record.base)
    if isinstance(base, np.ndarray) and base.flags.forc and 0 not in shape:
        shift = _address(whole) + record.offset - _address(base)
        array = np.ndarray(shape, dtype, base, shift, strides)
    else:
        array = np.ndarray(shape, dtype, whole.view(_Fence).view(_Fence), record.offset, strides)
    if record.readonly:
        array.flags.writeable = False
    source = walk.sources[node]
    is_special = type(source) is np.ndarray or isinstance(source, np.memmap | PinnedArray)
    return array.view(type(source)) if isinstance(source, np.ndarray) and not is_special else array


def read(owner: NDArray[Any]) -> NDArray[np.uint8]:
    start, end = _span(owner)
    return host_bytes(owner, start, end - start)
