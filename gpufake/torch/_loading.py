"""The shim, once it is loaded."""

from __future__ import annotations

import ctypes
from pathlib import Path
from types import ModuleType

from gpufake.machine.runtime import ACTIVE
from gpufake_kernels import torch_shim

#: Autograd can serve no more devices than this, or than the machine has when torch is imported.
_LEAST_AUTOGRAD_DEVICES = 8

shim: ctypes.PyDLL
autograd_devices = 0


def load_shim(torch: ModuleType) -> None:
    global shim, autograd_devices
    if autograd_devices:  # An earlier import of torch failed halfway.
        return
    shim = torch_shim.load(Path(torch.__file__ or "").parent)
    autograd_devices = max(
        len(ACTIVE.runtime.gpus if ACTIVE.runtime else ()), _LEAST_AUTOGRAD_DEVICES
    )
    shim.gpufake_install(autograd_devices)
