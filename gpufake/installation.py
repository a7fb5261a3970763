"""Puts a machine behind CuPy, PyTorch and numba.cuda for the rest of the process."""

from __future__ import annotations

import os

from gpufake.cupy._imports import install_import_hook
from gpufake.machine import driver
from gpufake.machine.profiles import GpuProfile
from gpufake.numba import _import_hook as numba_hook
from gpufake.session import Machine
from gpufake.torch import _import_hook


def install(
    gpu: str | os.PathLike[str] | GpuProfile = "h100", gpus: int = 1, values: str = "placeholder"
) -> Machine:
    """Do for a notebook or a test what `gpufake run` does for a script.

    Call it before `import cupy`. It may come after `import torch`, but not after a backward pass
    or any use of a real GPU. A second call starts a new machine, which cannot use the arrays of
    the first.
    """
    machine = Machine(gpu, gpus, values)
    install_import_hook()
    machine.__enter__()
    driver.stand_in()
    _import_hook.install_import_hook()
    numba_hook.install_import_hook()
    return machine
