"""The methods of a `cuda` storage that would touch its address, done through a tensor instead."""

# mypy: allow-untyped-calls
from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from gpufake.errors import UnsupportedError
from gpufake.torch._tensors import bytes_of

_UNSUPPORTED = ("_share_cuda_", "_share_fd_cpu_", "_share_filename_cpu_")


def apply() -> None:
    UntypedStorage.__new__ = staticmethod(_new)  # type: ignore[assignment]
    methods: dict[str, Callable[..., Any]] = {
        "__getitem__": _get,
        "__setitem__": _set,
        "fill_": _fill,
        "tolist": lambda storage: bytes_of(storage).tolist(),
        "__iter__": lambda storage: iter(storage.tolist()),
        "resize_": _resize,
        "_byteswap": _byteswap,
        "_write_file": lambda storage, *args: storage.cpu()._write_file(*args),
        "_set_from_file": _set_from_file,
        **{name: functools.partial(_refuse, name) for name in _UNSUPPORTED},
    }
    for name, method in methods.items():
        _replace_for_cuda(name, method)
    UntypedStorage._new_shared_cuda = functools.partial(_refuse, "_new_shared_cuda")  # type: ignore[method-assign, assignment]


def _replace_for_cuda(name: str, method: Callable[..., Any]) -> None:
    original = getattr(UntypedStorage, name)

    @functools.wraps(original)
    def by_device(storage: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():  # The program's modes must not see our own calls.
            return (method if storage.is_cuda else original)(storage, *args, **kwargs)

    setattr(UntypedStorage, name, by_device)


def _new(cls: type[UntypedStorage], *args: Any, **kwargs: Any) -> UntypedStorage:
    """PyTorch's own would ask the real CUDA allocator."""
    device = kwargs.get("device")
    if device is None or len(kwargs) > 1 or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    if cls is not UntypedStorage:
        raise UnsupportedError("a subclass of torch.UntypedStorage on a cuda device")
    if args and not hasattr(args[0], "__index__"):
        host = UntypedStorage(*args)
        return _new(cls, host.nbytes(), device=device).copy_(host)
    with torch._C.DisableTorchFunction():
        return torch.empty(args or (0,), dtype=torch.uint8, device=device).untyped_storage()


def _byte(storage: UntypedStorage, index: Any) -> Tensor:
    if isinstance(index, slice):
        if index.step not in (None, 1):
            raise RuntimeError(
                f"Trying to slice with a step of {index.step}, but only 1 is supported"
            )
        return bytes_of(storage)[index]
    return bytes_of(storage)[operator.index(index)]


def _get(storage: UntypedStorage, index: Any) -> Any:
    if isinstance(index, slice):
        raise UnsupportedError("a slice of a cuda storage", "slice a tensor over it instead")
    return _byte(storage, index).item()


def _set(storage: UntypedStorage, index: Any, value: int) -> None:
    if not isinstance(value, int):
        raise RuntimeError(f"can only set storage content with an int, not {type(value).__name__}")
    _byte(storage, index).fill_(value % 256)


def _fill(storage: UntypedStorage, value: int) -> UntypedStorage:
    _set(storage, slice(None), value)
    return storage


def _resize(storage: UntypedStorage, nbytes: int) -> UntypedStorage:
    if operator.index(nbytes) < 0:
        raise RuntimeError(f"Requested storage size ({nbytes}) cannot be represented as a size_t")
    torch.ops.gpufake.resize_storage.default(storage, nbytes)
    return storage


def _byteswap(storage: UntypedStorage, itemsize: int) -> None:
    host = storage.cpu()
    host._byteswap(itemsize)
    storage.copy_(host)


def _set_from_file(storage: UntypedStorage, *args: Any) -> UntypedStorage:
    storage.copy_(UntypedStorage(storage.nbytes())._set_from_file(*args))
    return storage


def _refuse(name: str, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedError(f"UntypedStorage.{name}", "cuda memory cannot go to another process")
