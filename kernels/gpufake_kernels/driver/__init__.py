"""Builds and loads the stand-in for CUDA's driver and NVML. `stand_in.c` says how it works."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

from gpufake_kernels.native import C_COMPILER, BuildError, Library

_FOLDER = Path(__file__).parent
_TITLE = "the stand-in for CUDA's driver"
_SONAME = "libcuda.so.1"
_ALIASES = ("libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so")


class Call(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("arguments", ctypes.c_size_t * 4),
        ("depth", ctypes.c_int),
        ("frames", ctypes.c_void_p * 32),
    )


Answer = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Call), ctypes.c_int)
OnExit = ctypes.CFUNCTYPE(None)


def load() -> ctypes.CDLL:
    """From now on, the loader gives it to whatever asks for the driver or NVML by name."""
    if sys.platform != "linux":
        raise BuildError(f"{_TITLE} needs Linux")
    refuse_if_loaded()
    files = [_FOLDER / "stand_in.c", _FOLDER / "names.h"]
    options = (f"-Wl,-soname,{_SONAME}", "-Wl,-Bsymbolic", "-ldl")
    path = Library("driver", _TITLE, C_COMPILER, files, options).built()
    aliases = [alias(soname, path) for soname in _ALIASES]
    try:
        library = ctypes.CDLL(str(path), os.RTLD_GLOBAL)
        for each in aliases:
            ctypes.CDLL(str(each))
    except OSError as error:
        raise BuildError(f"{_TITLE} cannot be loaded: {error}") from None
    library.gpufake_file_at.argtypes = (ctypes.c_void_p,)
    library.gpufake_file_at.restype = ctypes.c_char_p
    return library


def alias(soname: str, target: Path) -> Path:
    """A library that answers to another name with the target's functions."""
    options = (f"-Wl,-soname,{soname}", "-Wl,--no-as-needed", str(target))
    files = [_FOLDER / "alias.c"]
    return Library("driver-alias", _TITLE, C_COMPILER, files, options, soname.encode()).built()


def refuse_if_loaded() -> None:
    try:
        ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
    except OSError:
        return
    raise BuildError("the real driver is already loaded")
