"""DLPack, to and from CuPy. Between tensors, PyTorch's own code needs no help."""

from __future__ import annotations

import functools
from typing import Any
from weakref import WeakValueDictionary

import torch
import torch.utils.dlpack

from gpufake.errors import UnsupportedError
from gpufake.machine import sharing
from gpufake.machine.addresses import expose, is_hidden
from gpufake.meta.storage import Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.aten.base import steps
from gpufake.torch._dtypes import TO_TORCH
from gpufake.torch._state import live
from gpufake.torch._tensors import as_fake, storage_at

_from_real_capsule = torch._C._from_dlpack
_from_producer = torch.utils.dlpack.from_dlpack


def apply() -> None:
    sharing.capsule_openers.append(_open)
    torch._C._from_dlpack = _from_capsule  # type: ignore[assignment]
    torch.from_dlpack = torch.utils.dlpack.from_dlpack = _from_dlpack  # type: ignore[attr-defined]


def _open(capsule: Any) -> FakeTensor:
    tensor = _from_real_capsule(capsule)
    if not tensor.is_cuda:
        raise RuntimeError("CuPy cannot take a DLPack tensor that is not on a CUDA device")
    with torch._C.DisableTorchFunction():
        return as_fake(tensor)


@functools.wraps(_from_producer)
def _from_dlpack(ext_tensor: Any, **options: Any) -> torch.Tensor:
    """PyTorch would take our capsule for an array."""
    if isinstance(ext_tensor, sharing.Capsule) and not any(options.values()):
        return _from_capsule(ext_tensor)
    return _from_producer(ext_tensor, **options)


class _TakenAddress:
    """While it lives, an address means the array that CuPy's allocator has put in a tensor."""

    def __init__(self, storage: Storage) -> None:
        self._address, self._lender = storage.address, live[storage.address]
        live[storage.address] = storage

    def __del__(self, live: dict[int, Storage] = live) -> None:
        live[self._address] = self._lender


_taken: WeakValueDictionary[int, _TakenAddress] = WeakValueDictionary()


def _take_address(storage: Storage) -> _TakenAddress | None:
    taken = _taken.get(storage.address)
    if is_hidden(storage):
        taken = _taken[storage.address] = _TakenAddress(storage)
    return taken


def _from_capsule(capsule: Any) -> torch.Tensor:
    if not isinstance(capsule, sharing.Capsule):
        return _from_real_capsule(capsule)
    if (array := capsule.take()) is None:
        raise RuntimeError("from_dlpack received an invalid capsule: it was already consumed")
    meta, device = array._layout, torch.device("cuda", array._storage.device.index)
    if meta.dtype not in TO_TORCH or any(stride % meta.dtype.itemsize for stride in meta.strides):
        raise BufferError(f"DLPack cannot give PyTorch this array of {meta.dtype.name}")
    if any(stride < 0 for stride in meta.strides):
        raise UnsupportedError("a tensor over an array with negative strides", "PyTorch has none")
    address = 0 if meta.is_empty else expose(array._storage) + array._offset
    with torch._C.DisableTorchFunction():
        storage = storage_at(address, device, meta.extent[1])
        # PyTorch keeps a storage's Python object for as long as any tensor uses that storage.
        storage._lender = array, _take_address(array._storage)  # type: ignore[attr-defined]
        tensor = torch.empty(0, dtype=TO_TORCH[meta.dtype], device=device)
        return tensor.set_(storage, 0, meta.shape, steps(meta))
