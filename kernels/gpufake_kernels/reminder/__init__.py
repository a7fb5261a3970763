"""Builds and loads what repeats a signal until Python has handled it. `reminder.c` says why."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path

from gpufake_kernels.native import C_COMPILER, BuildError, Library, declare

_TITLE = "the reminder of signals"
_SIGNATURES = {"remind": (None, ctypes.c_int, ctypes.c_int), "acknowledge": (None, ctypes.c_int)}


def load() -> ctypes.PyDLL:
    if sys.platform != "linux":
        raise BuildError(f"{_TITLE} needs Linux")
    files = [Path(__file__).with_name("reminder.c")]
    path = Library("reminder", _TITLE, C_COMPILER, files, ["-lrt"]).built()
    try:
        library = ctypes.PyDLL(str(path))
    except OSError as error:
        raise BuildError(f"{_TITLE} cannot be loaded: {error}") from None
    declare(library, _SIGNATURES)
    return library
