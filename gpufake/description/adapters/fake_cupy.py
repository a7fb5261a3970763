"""gpufake's own CuPy arrays, which every array on a GPU but PyTorch's comes back as."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.description import symbols
from gpufake.description.adapters.spans import dtype_name, extent, offset_within
from gpufake.description.dtypes import numpy_dtype
from gpufake.description.records import ArrayRecord, NodeId, StorageRecord
from gpufake.machine import computation, deferral
from gpufake.machine.storage_bytes import is_concrete
from gpufake.machine.values import PLACEHOLDER_LIMITS
from gpufake.meta.dtypes import COMMON
from gpufake.meta.layout import tensor_meta
from gpufake.meta.storage import UNWRITTEN, Storage

if TYPE_CHECKING:
    from gpufake.description.describing import Describer
    from gpufake.description.rebuilding import Rebuilder


def describe(array: ndarray, walk: Describer, known_as: Any = None) -> ArrayRecord:
    """`known_as` is the object that the program gave, if that only wraps the array."""
    meta, storage = array._layout, array._storage
    placed: Any = symbols.Placement(meta.shape, meta.strides, array._offset, storage.nbytes)
    base = None if array._base is None else walk.add(array._base)
    given = array if known_as is None else known_as
    own: Any = ()
    address = None
    if not is_concrete(array):
        walk.formulas[id(given)] = placed
        placed, own = symbols.at_hints(placed)
    else:
        address = storage.address
    shape, strides, offset, nbytes = placed
    offset = offset_within(nbytes, offset, extent(shape, strides, meta.dtype.itemsize))
    dtype = meta.dtype.name if meta.dtype.name in COMMON else dtype_name(meta.dtype.numpy)
    record = StorageRecord(nbytes, storage.device.name)
    storage_id = walk.storage(("gpufake", storage.id), record, storage, address)
    axes = walk.axes(given, shape, own)
    return ArrayRecord("cupy", dtype, shape, strides, storage_id, offset, base, axes)


def rebuild(node: NodeId, record: ArrayRecord, walk: Rebuilder) -> ndarray:
    placed = walk.placement(node)
    dtype = COMMON.get(record.dtype) or as_dtype(numpy_dtype(record.dtype), for_view=True)
    meta = tensor_meta(placed.shape, placed.strides, dtype)
    source = walk.sources[node]
    kind = type(source) if isinstance(source, ndarray) else ndarray
    array = kind._over(meta, walk.device_storage(record.storage, placed.nbytes), placed.offset)
    if record.base is not None and isinstance(base := walk.build(record.base), ndarray):
        array._base = base
    if kind is not ndarray:
        array.__array_finalize__(source)
    return array


def read(owner: Storage) -> NDArray[np.uint8] | None:
    if owner.cause is UNWRITTEN and owner.device.has_real_values:
        return np.broadcast_to(np.uint8(0), int(owner.nbytes))
    if owner.assumption is not None:
        return None
    deferral.settle(owner)
    if owner.nbytes <= PLACEHOLDER_LIMITS.integer_bytes:
        computation.hold_as_bytes(owner)
    if owner.data is None or owner.unknown is None:
        return owner.data
    return np.ma.MaskedArray(owner.data, owner.unknown)
