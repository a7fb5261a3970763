"""Loads the C++ shim that gives PyTorch a `cuda` device. It never imports torch."""

from __future__ import annotations

import ctypes
from pathlib import Path

from gpufake_kernels.native import BuildError, declare
from gpufake_kernels.torch_shim.building import built

_SIGNATURES = {
    "install": (None, ctypes.c_int),
    "forward_to_cpu": (None, ctypes.c_char_p),
    "set_cudnn_version": (None, ctypes.c_long),
    "current_device": (ctypes.c_int,),
    "current_stream": (ctypes.c_int64, ctypes.c_int),
    "save_selection": (None, ctypes.c_void_p),
    "restore_selection": (None, ctypes.c_void_p),
    "watch_host": (None, ctypes.c_bool),
    "free_pinned": (None, ctypes.c_void_p),
    "stage": (None, ctypes.c_int64),
    "memoise": (None, ctypes.c_char_p),
    "module": (ctypes.py_object, ctypes.py_object),
    "storage_address": (ctypes.c_int64, ctypes.c_void_p),
    "storage_nbytes": (ctypes.c_int64, ctypes.c_void_p),
    "is_owning": (ctypes.c_bool, ctypes.c_void_p),
    "set_owning": (ctypes.c_int64, ctypes.c_void_p, ctypes.c_bool),
    "forbid_tensor": (None, ctypes.c_void_p, ctypes.c_char_p),
    "forbid_storage": (None, ctypes.c_void_p, ctypes.c_char_p),
}


def load(torch_root: Path) -> ctypes.PyDLL:
    """`torch_root` is the folder of the torch package."""
    path = built(torch_root)
    try:
        # A CUDA wheel registers its own device first, so that the shim's then takes its place.
        ctypes.CDLL(str(torch_root / "lib" / "libtorch_global_deps.so"), mode=ctypes.RTLD_GLOBAL)
        ctypes.CDLL(str(torch_root / "lib" / "libtorch.so"))
        library = ctypes.PyDLL(str(path))
    except OSError as error:
        raise BuildError(f"the shim cannot be loaded: {error}") from None
    declare(library, _SIGNATURES)
    return library
