"""Loads the shim when, and only when, the program imports torch."""

from __future__ import annotations

import ctypes
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current

#: Autograd can serve no more devices than this, or than the machine has when torch is imported.
_LEAST_AUTOGRAD_DEVICES = 8

shim: ctypes.PyDLL
autograd_devices = 0


def install_import_hook() -> None:
    """For the rest of the process. Calling it again does nothing."""
    if autograd_devices or any(isinstance(finder, _TorchWatcher) for finder in sys.meta_path):
        return
    if "torch" in sys.modules:
        raise RuntimeError("torch is already imported; call gpufake.install() before importing it")
    sys.meta_path.insert(0, _TorchWatcher())


class _TorchWatcher:
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(fullname, path) for finder in others)), None)
        if spec is not None and spec.origin is not None:
            spec.loader = _ShimLoader(spec.loader, Path(spec.origin).parent)  # type: ignore[assignment]
        return spec


class _ShimLoader:
    """Programs may only look torch up, so nothing happens until it is really imported."""

    def __init__(self, loader: Any, torch_root: Path) -> None:
        self._loader = loader
        self._torch_root = torch_root

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        _load_shim(self._torch_root)  # First, because importing torch caches the CUDA hooks.
        self._loader.exec_module(module)
        importlib.import_module("gpufake.torch._attachment").attach()


def _load_shim(torch_root: Path) -> None:
    global shim, autograd_devices
    from gpufake_kernels import torch_shim

    try:
        shim = torch_shim.load(torch_root)
    except torch_shim.ShimError as error:
        raise UnsupportedError("PyTorch on this machine", str(error)) from None
    autograd_devices = max(len(current().runtime.gpus), _LEAST_AUTOGRAD_DEVICES)
    shim.gpufake_install(autograd_devices)
