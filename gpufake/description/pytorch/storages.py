"""The memory behind rebuilt tensors, as one tensor of bytes for each storage."""

# mypy: allow-untyped-calls
from __future__ import annotations

import importlib
import weakref
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, UntypedStorage

from gpufake.description.protocol import Rebuilding
from gpufake.description.pytorch import host_zeros
from gpufake.description.records import StorageId
from gpufake.description.storages import gpu_named
from gpufake.errors import UnsupportedError
from gpufake.torch import _import_hook, _loading

_CPU = torch.device("cpu")
#: By address. The shim frees an address once, so only one storage may stand for it.
_over_cupy: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def storage_for(storage: StorageId, walk: Rebuilding) -> UntypedStorage:
    if walk.is_mixed(storage):
        return _shared_with_other_libraries(storage, walk)
    return walk.storage(storage, lambda: _new_storage(storage, walk))


def new_tensor_filling(
    storage: StorageId, shape: tuple[int, ...], dtype: torch.dtype, walk: Rebuilding
) -> Tensor | None:
    """A contiguous tensor that is all of a storage not yet made. One step costs half of two."""
    if walk.copy_data or walk.is_mixed(storage) or walk.earlier(storage) is not None:
        return None
    tensor = _new_tensor(storage, shape, dtype, walk)
    walk.keep(storage, tensor.untyped_storage())
    return tensor


def read(owner: UntypedStorage) -> NDArray[np.uint8] | None:
    values = _values_of(owner)
    return None if values is None else values.numpy()


def bytes_over(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _has_front_end() -> bool:
    return _loading.autograd_devices > 0


def _require_front_end(device: str) -> None:
    if device != "cpu":
        gpu_named(device)
    if _has_front_end():
        return
    if torch.cuda.is_initialized():
        raise UnsupportedError(
            "fake cuda tensors in a process whose PyTorch uses a real GPU",
            "save the description with to_json, and rebuild it in another process",
        )
    _import_hook.install_import_hook()
    if not _has_front_end():
        torch.cuda._lazy_init()  # This now raises, with the reason that the shim did not load.


def _values_of(owner: UntypedStorage) -> Tensor | None:
    if owner.device.type == "meta":
        return None
    whole = bytes_over(owner)
    if not (whole.is_cuda and _has_front_end()):
        return whole.cpu()
    from gpufake.torch._tensors import known

    return known(whole)


def _new_storage(storage: StorageId, walk: Rebuilding) -> UntypedStorage:
    record = walk.storages[storage]
    whole = _new_tensor(storage, (record.nbytes,), torch.uint8, walk)
    if walk.copy_data and record.device != "meta":
        for owner, start in walk.owners(storage):
            if (values := _values_of(owner)) is not None:
                whole[start : start + len(values)].copy_(values)
    return whole.untyped_storage()


def _new_tensor(
    storage: StorageId, shape: tuple[int, ...], dtype: torch.dtype, walk: Rebuilding
) -> Tensor:
    record = walk.storages[storage]
    if record.pinned or record.device not in ("cpu", "meta"):
        _require_front_end(record.device)
    if record.device != "cpu":
        return torch.empty(size=shape, dtype=dtype, device=record.device)
    if walk.copy_data:
        return torch.empty(size=shape, dtype=dtype, device=_CPU, pin_memory=record.pinned)
    if not _has_front_end():
        if record.nbytes <= host_zeros.MAX_BYTES:
            return host_zeros.zeros(record.nbytes, shape, dtype)
        return _over_pages(walk.bytes_of(storage), shape, dtype)
    # The mark keeps these zeros from passing for true values on the GPU, or in a checkpoint.
    marks = _host_marks()
    try:
        if not record.pinned:
            tensor: Tensor = marks.placeholders(shape, dtype)
            return tensor
        whole = marked = torch.empty(size=shape, dtype=dtype, device=_CPU, pin_memory=True)
    except RuntimeError:  # More than the system will promise to PyTorch's allocator.
        whole = _over_pages(walk.bytes_of(storage), shape, dtype)
        marked = whole.view(-1)[:1]
    marks.fill_with_placeholders(marked)
    return whole


@cache
def _host_marks() -> ModuleType:
    """It can be imported only once the shim is loaded."""
    return importlib.import_module("gpufake.torch._host_marks")


def _over_pages(pages: NDArray[np.uint8], shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(pages, dtype=dtype).resize_(shape)


def _shared_with_other_libraries(storage: StorageId, walk: Rebuilding) -> UntypedStorage:
    device = walk.storages[storage].device
    if device == "cpu":
        return torch.from_numpy(walk.bytes_of(storage)).untyped_storage()
    _require_front_end(device)
    from gpufake.torch._state import collect_released
    from gpufake.torch._tensors import as_torch

    whole: Any = walk.bytes_of(storage)
    collect_released()
    found = _over_cupy.get(whole._storage.address)
    if found is None:
        found = _over_cupy[whole._storage.address] = as_torch(whole).untyped_storage()
    return found
