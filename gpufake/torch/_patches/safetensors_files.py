"""safetensors files, where some of what is written is placeholders.

The package is small, and `safetensors.torch` may be the very module that is importing torch. So
its lowest functions are replaced at once, before that module takes its own names for them.
"""

from __future__ import annotations

import functools
import importlib
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine import reads
from gpufake.machine.runtime import current
from gpufake.torch import _diversion, _host_marks, _safekeeping

#: The metadata entry that lists the tensors which hold placeholders.
_PLACEHOLDERS = "gpufake_placeholders"


def apply() -> None:
    try:
        package: Any = importlib.import_module("safetensors")
    except ImportError:
        return
    replacements: dict[str, Callable[..., Any]] = {
        "serialize_file": _write_file,
        "serialize": _write_bytes,
        "safe_open": _open,
    }
    # Modules that were imported earlier have taken their own names already.
    modules = [
        module
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] in ("safetensors", "transformers", "accelerate")
        and "rust" not in name
    ]
    for name, replacement in replacements.items():
        original = getattr(package, name)
        for module in modules:
            if getattr(module, "__dict__", {}).get(name) is original:
                setattr(module, name, functools.partial(replacement, original))


def _placeholder_names(specs: Mapping[str, Any]) -> list[str]:
    if not all(hasattr(spec, "data_ptr") for spec in specs.values()):
        if current().runtime.placeholder_read is None:
            return []
        # These pass copies of the bytes, which no longer show where they came from.
        raise UnsupportedError("saving with safetensors before 0.8", "upgrade safetensors")
    return [
        name
        for name, spec in specs.items()
        if _host_marks.holds_placeholders(spec.data_ptr, spec.data_len)
    ]


def _write_bytes(write: Callable[..., Any], tensor_dict: Any, metadata: Any = None) -> Any:
    if _placeholder_names(tensor_dict):
        remedy = "the bytes could pass for a real checkpoint; use save_file"
        raise UnsupportedError("safetensors.torch.save of placeholder values", remedy)
    return write(tensor_dict, metadata=metadata)


def _write_file(
    write: Callable[..., None], tensor_dict: Any, filename: Any, metadata: Any = None
) -> None:
    names = _placeholder_names(tensor_dict)
    if not names:
        _safekeeping.before_writing(filename)
        write(tensor_dict, filename, metadata=metadata)
        _diversion.forget(filename)
        return
    # Only the layout of a placeholder is kept, in the metadata. Its entry is empty.
    layouts = {name: (tensor_dict[name].dtype, tensor_dict[name].shape) for name in names}
    some = tensor_dict[names[0]]
    empty = type(some)(dtype="uint8", shape=[0], data_ptr=some.data_ptr, data_len=0)
    metadata = {**(metadata or {}), _PLACEHOLDERS: json.dumps(layouts)}
    write(tensor_dict | dict.fromkeys(names, empty), _diversion.divert(filename), metadata=metadata)


def _open(
    open_file: Callable[..., Any], filename: Any, framework: str, *args: Any, **kwargs: Any
) -> Any:
    file = open_file(_diversion.redirected(filename), framework, *args, **kwargs)
    if not _diversion.is_diverted(filename):
        return file
    if framework not in ("pt", "torch", "pytorch"):
        raise UnsupportedError(f"reading a diverted safetensors file as {framework!r}")
    return _DivertedFile(file, args[0] if args else kwargs.get("device", "cpu"))


class _DivertedFile:
    def __init__(self, file: Any, device: Any) -> None:
        self._file = file
        self._device = torch.device(device)
        self._layouts = json.loads(file.metadata()[_PLACEHOLDERS])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.__exit__(*exception)

    def metadata(self) -> dict[str, str] | None:
        return {k: v for k, v in self._file.metadata().items() if k != _PLACEHOLDERS} or None

    def get_slice(self, name: str) -> Any:
        if name not in self._layouts:
            return self._file.get_slice(name)
        return _PlaceholderSlice(*self._layouts[name], device=self._device)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...] if name in self._layouts else self._file.get_tensor(name)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._file.offset_keys()}


class _PlaceholderSlice:
    def __init__(self, dtype: str, shape: list[int], *, device: torch.device) -> None:
        self._dtype, self._shape, self._device = dtype, shape, device

    def get_dtype(self) -> str:
        return self._dtype

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def __getitem__(self, index: Any) -> torch.Tensor:
        dtype = importlib.import_module("safetensors.torch")._getdtype(self._dtype)
        if self._device.type == "cpu":
            reads.note_placeholder_values()
        return _host_marks.placeholders(tuple(self._shape), dtype)[index].to(self._device)
