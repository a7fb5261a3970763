"""Between PyTorch's tensors and the dispatcher's."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.addresses import locate
from gpufake.machine.graphs import unowned_memory
from gpufake.machine.host_bytes import view_at
from gpufake.machine.runtime import current
from gpufake.machine.storage_bytes import MAX_AXES
from gpufake.machine.values import HostArray, known_values
from gpufake.meta.device import Device
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.aten.base import steps, strided
from gpufake.torch._dtypes import FROM_TORCH, TO_TORCH
from gpufake.torch._loading import shim
from gpufake.torch._state import live

_MAX_LAYOUTS = 50_000
_new = object.__new__
_stage = shim.gpufake_stage
_empty_strided = torch.empty_strided
#: A storage that owns nothing. It is PyTorch's own function, which a patch later replaces.
storage_at = torch._C._construct_storage_from_data_pointer
# A subclass may hide its shape, as a lazy module's parameter does.
_shape = vars(torch._C.TensorBase)["shape"].__get__
_metas: dict[tuple[Any, ...], TensorMeta] = {}
_layouts: dict[TensorMeta, tuple[Any, ...]] = {}
_DEVICES = [torch.device("cuda", index) for index in range(64)]


class DeviceTensor(FakeTensor):
    """What the dispatcher sees of a `cuda` tensor, for the length of one operator."""

    __slots__ = ()

    @classmethod
    def over(cls, meta: TensorMeta, storage: Storage, offset: int) -> Self:
        tensor = _new(cls)
        tensor._layout, tensor._storage, tensor._offset, tensor._base = meta, storage, offset, None
        return tensor

    def _reach_from(self, device: Device) -> None:
        raise mixed_devices(device.name, self._storage.device.name)


def mixed_devices(first: object, second: object) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"{first} and {second}!"
    )


def meta_of(tensor: torch.Tensor) -> TensorMeta:
    key = (_shape(tensor), tensor.stride(), tensor.dtype)
    meta = _metas.get(key)
    if meta is None:
        if len(_metas) >= _MAX_LAYOUTS:
            _metas.clear()
        meta = _metas[key] = strided(key[0], key[1], FROM_TORCH[key[2]])
    return meta


def as_fake(tensor: torch.Tensor) -> DeviceTensor:
    """Of a `cuda` tensor."""
    fake = _new(DeviceTensor)
    meta = _metas.get((_shape(tensor), tensor.stride(), tensor.dtype)) or meta_of(tensor)
    fake._layout = meta
    offset: int = tensor.storage_offset() * meta.dtype.itemsize  # type: ignore[assignment]
    fake._offset = offset
    if (storage := live.get(tensor.data_ptr() - offset)) is None:
        storage, start = _place_of(tensor, meta)
        fake._offset += start
    fake._storage = storage
    return fake


def allocation_of(tensor: torch.Tensor) -> Storage | None:
    """None for a freed storage, and for a fake tensor or a wrapper, which have no memory."""
    return live.get(shim.gpufake_storage_address(tensor._cdata))


def _place_of(tensor: torch.Tensor, meta: TensorMeta) -> tuple[Storage, int]:
    """For a tensor whose data pointer is null, or is another library's: where its storage lies."""
    address = shim.gpufake_storage_address(tensor._cdata)
    if address in live:
        return live[address], 0
    if address:
        nbytes = shim.gpufake_storage_nbytes(tensor._cdata)
        if (unowned := unowned_memory(current().runtime).get((address, nbytes))) is not None:
            return unowned, 0
        if (place := locate(address)) is not None:
            return place
        raise UnsupportedError("a cuda tensor over memory that PyTorch did not allocate")
    if not meta.is_empty:
        if _is_wrapper(tensor):
            raise UnsupportedError(f"this use of a {type(tensor).__name__} that holds no data")
        raise RuntimeError(
            "The tensor has a non-zero number of elements, but its data is not allocated yet. "
            "Its storage may have been resized to zero."
        )
    return current().runtime.gpus[tensor.get_device()].empty_storage(), 0


def _is_wrapper(tensor: torch.Tensor) -> bool:
    keys = torch._C._dispatch_keys(tensor)
    return keys.has(torch._C.DispatchKey.Python) or keys.has(torch._C.DispatchKey.Functionalize)


def as_torch(fake: FakeTensor) -> torch.Tensor:
    """A tensor that takes over a new storage."""
    meta, storage = fake._layout, fake._storage
    layout = _layouts.get(meta)
    if layout is None:
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
        layout = _layouts[meta] = (meta.shape, steps(meta), TO_TORCH[meta.dtype])
    if address := storage.address:
        live[address] = storage
        _stage(address)
    try:
        return _empty_strided(
            layout[0], layout[1], dtype=layout[2], device=_DEVICES[storage.device.index]
        )
    except BaseException:
        _stage(0)
        raise


def on_host(view: HostArray, like: torch.Tensor | torch.dtype) -> torch.Tensor:
    """A CPU tensor over a NumPy view of a storage's values, with a tensor's lazy flags."""
    dtype = like if isinstance(like, torch.dtype) else like.dtype
    if not FROM_TORCH[dtype].in_numpy:
        view = view.view(f"i{view.itemsize}")
    tensor = torch.from_numpy(view if view.size else np.empty(view.shape, view.dtype)).view(dtype)
    if isinstance(like, torch.Tensor):
        tensor = tensor.conj() if like.is_conj() else tensor
        tensor = tensor._neg_view() if like.is_neg() else tensor
    return tensor


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def known(tensor: torch.Tensor) -> torch.Tensor | None:
    """A CPU tensor that shares the values, if all are known. Looking is no download."""
    if not tensor.is_cuda:
        return tensor
    view = known_values(as_fake(tensor))
    return None if view is None else on_host(view, tensor)


def certain(tensor: torch.Tensor) -> torch.Tensor | None:
    """`known`, but for values that were drawn. A check must not fail on those."""
    is_drawn = tensor.is_cuda and as_fake(tensor)._storage.assumption is not None
    return None if is_drawn else known(tensor)


def host_view(tensor: torch.Tensor) -> HostArray:
    """A CPU tensor's elements as opaque items, which says where they are."""
    itemsize = tensor.element_size()
    strides = [stride * itemsize for stride in tensor.stride()]
    if len(strides) > MAX_AXES:
        return host_view(tensor.squeeze() if tensor.numel() else tensor.flatten())
    return view_at(tensor.data_ptr(), tensor.shape, strides, itemsize)
