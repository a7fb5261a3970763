"""`torch.save` and `torch.load`, where some of what is saved is placeholders.

A storage of placeholders is pickled as a call to `placeholder_storage`, with no data. The result is
small, and cannot be loaded without gpufake, wherever it ends up. Plain `pickle` saves storages
through `torch.save`, so the same holds there.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import functools
import inspect
import math
import threading
import types
import warnings
from typing import Any

import numpy as np
import torch
from torch import TypedStorage, UntypedStorage, serialization

from gpufake.machine import reads
from gpufake.machine.values import HostArray
from gpufake.torch import _host_marks
from gpufake.torch._handlers.transfers import download
from gpufake.torch._patches.checkpoint_guard import before_saving
from gpufake.torch._tensors import bytes_of, known

_save, _load = serialization.save, serialization.load
_SAVE_SIGNATURE = inspect.signature(_save)


class _Loading(threading.local):
    map_location: Any = None


_loading = _Loading()


def apply() -> None:
    torch.save = serialization.save = save
    torch.load = serialization.load = load
    # Another process of the program may have written the file.
    serialization.add_safe_globals([placeholder_storage, typed_storage])


@functools.wraps(_save)
def save(*args: Any, **kwargs: Any) -> None:
    call = _SAVE_SIGNATURE.bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    target = given["f"]
    serialization._check_save_filelike(target)
    has_placeholders = _has_placeholders(
        given["obj"], given["pickle_module"], given["pickle_protocol"]
    )
    before_saving(target, has_placeholders=has_placeholders)
    if has_placeholders:
        given["pickle_module"] = _leaving_out_placeholders(given["pickle_module"])
    _save(*call.args, **call.kwargs)


@functools.wraps(_load)
def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    outer, _loading.map_location = _loading.map_location, map_location
    try:
        return _load(f, map_location, *args, **kwargs)
    finally:
        _loading.map_location = outer


def placeholder_storage(nbytes: int, location: str) -> UntypedStorage:
    host = _host_marks.placeholders((nbytes,), torch.uint8).untyped_storage()
    restored: UntypedStorage = serialization._get_restore_location(_loading.map_location)(
        host, location
    )
    if restored.device.type == "cpu":
        reads.note_placeholder_values()
    return restored


def placeholder_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    reads.note_placeholder_values()
    memory = _host_marks.placeholders((math.prod(shape) * dtype.itemsize,), torch.uint8)
    return memory.numpy().view(dtype).reshape(shape)


def typed_storage(storage: UntypedStorage, dtype: torch.dtype) -> TypedStorage:
    return TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _is_placeholder_storage(value: Any) -> bool:
    storage = value._untyped_storage if isinstance(value, TypedStorage) else value
    if not isinstance(storage, UntypedStorage) or not storage.nbytes():
        return False
    if storage.is_cuda:
        with torch._C.DisableTorchFunction():  # The program's modes must not see our own calls.
            return known(bytes_of(storage)) is None
    is_on_host = storage.device.type == "cpu"
    return is_on_host and _host_marks.holds_placeholders(storage.data_ptr(), storage.nbytes())


def _is_placeholder_array(array: HostArray) -> bool:
    return bool(array.size) and _host_marks.holds_placeholders(array.ctypes.data, 1)


def _has_placeholders(saved: Any, pickle_module: Any, protocol: int) -> bool:
    """By a trial pickling, since the answer is needed before the file is opened."""
    found = False

    class Searcher(pickle_module.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            nonlocal found
            if isinstance(value, TypedStorage | UntypedStorage):
                found = found or _is_placeholder_storage(value)
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                found = found or _is_placeholder_array(value)
            else:
                return None
            return 0

    with warnings.catch_warnings(action="ignore"):
        Searcher(types.SimpleNamespace(write=lambda data: None), protocol=protocol).dump(saved)
    return found


def _leaving_out_placeholders(pickle_module: Any) -> types.ModuleType:
    class Pickler(pickle_module.Pickler):  # type: ignore[misc]
        def __init_subclass__(cls) -> None:
            # PyTorch's subclass claims every storage, to write its data.
            claim = cls.persistent_id
            cls.persistent_id = lambda self, value: (
                None if _is_placeholder_storage(value) else claim(self, value)
            )

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, TypedStorage):
                return typed_storage, (value._untyped_storage, value.dtype)
            if isinstance(value, UntypedStorage):
                if value.is_cuda:
                    with torch._C.DisableTorchFunction():
                        download(bytes_of(value), "torch.save")
                return placeholder_storage, (value.nbytes(), serialization.location_tag(value))
            if isinstance(value, np.ndarray) and _is_placeholder_array(value):
                return placeholder_array, (value.shape, value.dtype)
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(value)

    module = types.ModuleType(pickle_module.__name__)
    vars(module).update(vars(pickle_module), Pickler=Pickler)
    return module
