"""The CUDA array interface and DLPack. Fake memory may pass between fakes, and nowhere else."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.meta.layout import tensor_meta
from gpufake.meta.storage import Storage
from gpufake.rules.cupy.layout import new_meta

# Libraries that would hand the address to a real driver or a compiled kernel.
_NATIVE_CONSUMERS = frozenset(
    {
        "cuda",
        "cudf",
        "cuml",
        "jax",
        "mpi4py",
        "numba",
        "numba_cuda",
        "pycuda",
        "rmm",
        "triton",
        "warp",
    }
)
_LEGACY_STREAM = 1

#: Storages whose address the program has seen, so that a bare address can be traced back.
exposed: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


def expose(storage: Storage) -> int:
    """The address of a storage, for handing to the program."""
    exposed[storage.address] = storage
    return storage.address


def locate(address: int) -> tuple[Storage, int] | None:
    """The live storage that holds an exposed address, and the offset in it."""
    if (storage := exposed.get(address)) is not None:
        return storage, 0
    for start, storage in list(exposed.items()):
        if start <= address <= start + storage.nbytes:
            return storage, address - start
    return None


def array_interface(array: ndarray) -> dict[str, Any]:
    consumer = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    if consumer in _NATIVE_CONSUMERS:
        raise UnsupportedError(f"passing a fake array to {consumer}", "it needs real GPU memory")
    meta = array._meta
    return {
        "shape": meta.shape,
        "typestr": meta.dtype.numpy.str,
        "descr": meta.dtype.numpy.descr,
        "stream": (current().stream.number and current().stream.number + 2) or _LEGACY_STREAM,
        "version": 3,
        "strides": None if meta.c_contiguous else meta.strides,
        "data": (0 if meta.is_empty else expose(array._storage) + array._offset, False),
    }


def from_array_interface(source: Any) -> ndarray:
    """An array over the memory that another object describes."""
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("CuPy currently does not support masked arrays.")
    shape, dtype = tuple(interface["shape"]), as_dtype(interface["typestr"])
    strides = interface.get("strides")
    meta = new_meta(shape, dtype) if strides is None else tensor_meta(shape, tuple(strides), dtype)
    place = (current().gpu.empty_storage(), 0) if meta.is_empty else locate(interface["data"][0])
    if place is None:
        raise UnsupportedError(f"GPU memory owned by {type(source).__name__}")
    if interface.get("stream") is not None:
        context = current()
        context.runtime.synchronize(context.stream, "__cuda_array_interface__")
    return ndarray._over(meta, *place)
