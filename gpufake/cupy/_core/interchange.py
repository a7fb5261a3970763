"""The CUDA array interface. Fake memory may pass between fakes, and nowhere else."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from gpufake.cupy._core import queues
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.errors import UnsupportedError
from gpufake.machine.addresses import expose as expose
from gpufake.machine.addresses import exposed_storages as exposed_storages
from gpufake.machine.addresses import is_hidden
from gpufake.machine.addresses import locate as locate
from gpufake.machine.runtime import current
from gpufake.meta.layout import tensor_meta
from gpufake.rules.cupy.layout import new_meta

_SYNC_VARIABLE = "CUPY_CUDA_ARRAY_INTERFACE_SYNC"
# Libraries that would hand the address to a real driver or a compiled kernel.
NATIVE_CONSUMERS = frozenset(
    {
        "cuda",
        "cudf",
        "cuml",
        "jax",
        "mpi4py",
        "pycuda",
        "rmm",
        "triton",
        "warp",
    }
)


def array_interface(array: ndarray) -> dict[str, Any]:
    from gpufake.cupy import _util  # It reads the environment, which the program may set first.

    consumer = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    if consumer in NATIVE_CONSUMERS:
        raise UnsupportedError(f"passing a fake array to {consumer}", "it needs real GPU memory")
    if is_hidden(array._storage):
        name = "__cuda_array_interface__ of an array in memory that PyTorch lent to CuPy"
        raise UnsupportedError(name, "pass it through DLPack")
    meta, version = array._layout, _util.CUDA_ARRAY_INTERFACE_EXPORT_VERSION
    if version not in (2, 3):
        raise ValueError("CUPY_CUDA_ARRAY_INTERFACE_EXPORT_VERSION can only be 3 (default) or 2")
    stream = {"stream": queues.handle_of(current().stream)} if version == 3 else {}
    return {
        "shape": meta.shape,
        "typestr": meta.dtype.numpy.str,
        "descr": meta.dtype.numpy.descr,
        **stream,
        "version": version,
        "strides": None if meta.c_contiguous else meta.strides,
        "data": (0 if meta.is_empty else expose(array._storage) + array._offset, False),
    }


def described_dtype(interface: dict[str, Any]) -> Any:
    """The fields of a structured type are in `descr`, where those with no name are padding."""
    described, fields = np.dtype(interface["typestr"]), interface.get("descr")
    if not described.isnative:
        raise ValueError("CuPy does not support the big-endian byte-order")
    if described.kind != "V" or not isinstance(fields, list):
        return described
    return np.lib.format.descr_to_dtype(fields)


def from_array_interface(source: Any) -> ndarray:
    """An array over the memory that another object describes."""

    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("CuPy currently does not support masked arrays.")
    shape, dtype = tuple(interface["shape"]), as_dtype(described_dtype(interface), for_view=True)
    strides = interface.get("strides")
    meta = new_meta(shape, dtype) if strides is None else tensor_meta(shape, tuple(strides), dtype)
    place = (current().gpu.empty_storage(), 0) if meta.is_empty else locate(interface["data"][0])
    if place is None:
        raise UnsupportedError(f"GPU memory owned by {type(source).__name__}")
    if interface.get("stream") is not None and os.environ.get(_SYNC_VARIABLE, "1") != "0":
        producer = queues.stream_at(interface["stream"])
        current().runtime.synchronize(producer, "__cuda_array_interface__")
    return ndarray._over(meta, *place)
