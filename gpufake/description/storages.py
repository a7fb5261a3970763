"""The memory behind fakes: lazy zeros on the host, and the machine's own on a GPU."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpufake.description.describing import Piece
from gpufake.description.records import StorageRecord
from gpufake.machine import host_budget
from gpufake.machine.gpu import Gpu
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import hold
from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import tensor_meta
from gpufake.meta.storage import Cause, Storage
from gpufake.symbolic.sizes import Size

#: The pieces to copy values from, each with where it starts; None for no values.
Contents = list[tuple[Piece, int]] | None

NO_DATA = Cause("a fake made by fakeify", "it has no values without copy_data=True")


def on_host(record: StorageRecord, contents: Contents) -> NDArray[np.uint8]:
    data = host_budget.zeroed(record.nbytes)
    if contents is not None:
        _fill(data, contents)
    if record.pinned and record.nbytes:
        PINNED.add(data.ctypes.data, record.nbytes)
        weakref.finalize(data, PINNED.remove, data.ctypes.data)
    return data


def gpu_named(device: str) -> Gpu:
    gpus = current().runtime.gpus
    for gpu in gpus:
        if gpu.name == device:
            return gpu
    remedy = f"; use Machine(gpus={int(device[5:]) + 1})" if device[5:].isdecimal() else ""
    raise ValueError(f"fakeify: an array is on {device}, which this machine lacks{remedy}")


def on_gpu(record: StorageRecord, nbytes: Size, contents: Contents) -> Storage:
    from gpufake.cupy._core.array import ndarray

    with current().on_device(gpu_named(record.device).index):
        storage = ndarray._empty((nbytes,), np.uint8)._storage
    if contents is not None and record.nbytes:
        data = host_budget.zeroed(record.nbytes)
        unknown = _fill(data, contents)
        if unknown is None or not unknown.all():
            hold(storage, data)
            storage.unknown, storage.committed = unknown, record.nbytes
    if storage.data is None or storage.unknown is not None:
        storage.cause = NO_DATA
    return storage


def as_bytes(storage: Storage) -> Any:
    from gpufake.cupy._core.array import ndarray

    return ndarray._over(tensor_meta((storage.nbytes,), (1,), UINT8), storage, 0)


def _fill(data: NDArray[np.uint8], contents: list[tuple[Piece, int]]) -> NDArray[np.bool_] | None:
    """Copy the sources' bytes. Returns a mask of those that are not known, if there are any."""
    unknown = None
    for piece, start in contents:
        nbytes = piece.record.nbytes
        known = piece.adapter.read(piece.owner)
        if known is not None:
            host_budget.require(nbytes, "a copy of an array's data")
            data[start : start + nbytes] = np.asarray(known)[:nbytes]
        if known is None or hasattr(known, "mask"):
            unknown = np.zeros(len(data), np.bool_) if unknown is None else unknown
            unknown[start : start + nbytes] = getattr(known, "mask", True)
    return unknown
