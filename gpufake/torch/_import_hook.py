"""Loads the shim when, and only when, the program imports torch."""

from __future__ import annotations

import importlib
import sys
import warnings
from types import ModuleType
from typing import NoReturn

from gpufake.errors import UnsupportedError
from gpufake.sites import program_stack_level
from gpufake.torch._importing import when_imported
from gpufake.torch._loading import load_shim
from gpufake_kernels.native import BuildError

_WITHOUT_SHIM = "PyTorch on this machine"
_is_installed = False


def install_import_hook() -> None:
    """For the rest of the process. Calling it again does nothing."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    if (torch := sys.modules.get("torch")) is not None:
        _join_late(torch)
    else:
        # The shim comes first, because importing torch caches the CUDA hooks.
        when_imported("torch", _attach, before=_load_or_refuse)


def _load_or_refuse(torch: ModuleType) -> None:
    try:
        load_shim(torch)
    except BuildError as error:
        raise UnsupportedError(_WITHOUT_SHIM, str(error)) from None


def _attach(torch: ModuleType) -> None:
    importlib.import_module("gpufake.torch._attachment").attach()


def _join_late(torch: ModuleType) -> None:
    """It never raises, since the program may want only CuPy."""
    if torch.cuda.is_initialized():
        _warn("PyTorch has already started a real GPU, and goes on using it")
        return
    try:
        load_shim(torch)
    except BuildError as error:
        reason = str(error)

        def refuse() -> NoReturn:
            raise UnsupportedError(_WITHOUT_SHIM, reason)

        torch.cuda._lazy_init = refuse
        _warn(reason)
    else:
        _attach(torch)


def _warn(reason: str) -> None:
    message = f"gpufake models CuPy here, but not PyTorch: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=program_stack_level())
