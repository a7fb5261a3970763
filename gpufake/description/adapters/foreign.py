"""Arrays known only by `__cuda_array_interface__` or DLPack.

Neither tells of the allocation, so a storage is the bytes that the array spans, merged with any
others that those overlap.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpufake.cupy._core import dlpack as fake_dlpack
from gpufake.cupy._core import interchange
from gpufake.cupy._core.array import ndarray
from gpufake.description.adapters import capsules, fake_cupy, real_cupy
from gpufake.description.adapters.capsules import Exported
from gpufake.description.adapters.spans import dense_strides, dtype_name, extent, host_bytes
from gpufake.description.dtypes import itemsize_of
from gpufake.description.protocol import Declined, type_name
from gpufake.description.records import ArrayRecord, StorageRecord
from gpufake.machine.runtime import ACTIVE
from gpufake.machine.sharing import Capsule
from gpufake.meta.dtypes import COMMON, record_type
from gpufake.meta.layout import tensor_meta
from gpufake.meta.storage import Storage

if TYPE_CHECKING:
    from gpufake.description.describing import Describer

#: Asks a DLPack producer to order nothing.
_NO_STREAM = -1


class _Memory(NamedTuple):
    keeper: Any
    address: int
    nbytes: int
    #: None on the host.
    device: int | None


def describe(value: Any, walk: Describer) -> ArrayRecord:
    try:
        interface = getattr(value, "__cuda_array_interface__", None)
        found = _from_dlpack(value) if interface is None else _from_interface(value, interface)
    except (AttributeError, BufferError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise Declined(f"a {type_name(type(value))} that does not export: {error!r}") from None
    if isinstance(found, ndarray):
        return fake_cupy.describe(found, walk, value)
    itemsize = itemsize_of(found.dtype)
    strides = found.strides or _c_strides(found.shape, itemsize)
    if len(strides) != len(found.shape) or min(found.shape, default=0) < 0:
        raise Declined(f"an array of shape {found.shape} with strides {strides}")
    low, high = extent(found.shape, strides, itemsize)
    memory = _Memory(found.keeper, found.address + low, high - low, found.device)
    on_host = found.device is None
    record = StorageRecord(memory.nbytes, "cpu" if on_host else f"cuda:{found.device}")
    key = ("foreign", id(value), memory.address)
    storage = walk.storage(key, record, memory, memory.address, witness=value)
    return ArrayRecord(
        "numpy" if on_host else "cupy",
        found.dtype,
        found.shape,
        strides,
        storage,
        -low,
        axes=walk.axes(value, found.shape),
        readonly=on_host and found.readonly,  # CuPy has no such flag.
    )


def _c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(map(int, dense_strides(shape, itemsize, range(len(shape)))))


def _from_interface(value: Any, interface: dict[str, Any]) -> Exported | ndarray:
    if interface.get("mask") is not None:
        raise Declined("a masked array")
    dtype, address = (
        interchange.described_dtype(interface),
        operator.index(interface["data"][0] or 0),
    )
    shape = tuple(map(operator.index, interface["shape"]))
    strides = tuple(map(operator.index, interface.get("strides") or ()))
    if ACTIVE.runtime is not None and (place := interchange.locate(address)) is not None:
        element = COMMON.get(dtype.name) or record_type(dtype)
        meta = tensor_meta(shape, strides or _c_strides(shape, dtype.itemsize), element)
        return ndarray._over(meta, *place)
    return Exported(value, address, dtype_name(dtype), shape, strides, _device_of(value))


def _device_of(value: Any) -> int:
    """The interface does not say, so it is device 0 unless the object tells in another way."""
    if hasattr(value, "__dlpack_device__"):
        return int(value.__dlpack_device__()[1])
    device = getattr(value, "device", None)
    told = (device, getattr(device, "id", None), getattr(device, "index", None))
    return next((index for index in told if type(index) is int and index >= 0), 0)


def _from_dlpack(value: Any) -> Exported | ndarray:
    on_gpu = capsules.is_gpu(value.__dlpack_device__()[0])
    options = {"stream": _NO_STREAM} if on_gpu else {}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # A producer of the older protocol.
        capsule = value.__dlpack__(**options)
    if isinstance(capsule, Capsule):
        return fake_dlpack.consume(capsule)
    return capsules.inspect(capsule)


def read(owner: _Memory | Storage) -> NDArray[np.uint8] | None:
    if isinstance(owner, Storage):
        return fake_cupy.read(owner)
    if owner.device is None:
        return host_bytes(owner.keeper, owner.address, owner.nbytes)
    return real_cupy.download(owner.keeper, owner.address, owner.nbytes, owner.device)
