"""Builds and loads the C++ shim that gives PyTorch a `cuda` device. It never imports torch."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_SOURCE = Path(__file__).with_name("shim.cpp")
_SIGNATURES = {
    "install": (None, ctypes.c_int),
    "forward_to_cpu": (None, ctypes.c_char_p),
    "current_device": (ctypes.c_int,),
    "current_stream": (ctypes.c_int64, ctypes.c_int),
    "stage": (None, ctypes.c_int64),
    "pop_released": (ctypes.c_int64,),
    "storage_address": (ctypes.c_int64, ctypes.c_void_p),
    "storage_nbytes": (ctypes.c_int64, ctypes.c_void_p),
}


class ShimError(RuntimeError):
    """The shim cannot be built or loaded. The message says why."""


def load(torch_root: Path) -> ctypes.PyDLL:
    """`torch_root` is the folder of the torch package."""
    path = _built(torch_root)
    # A CUDA wheel registers its own device first, so that the shim's then takes its place.
    ctypes.CDLL(str(torch_root / "lib" / "libtorch_global_deps.so"), mode=ctypes.RTLD_GLOBAL)
    ctypes.CDLL(str(torch_root / "lib" / "libtorch.so"))
    library = ctypes.PyDLL(str(path))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"gpufake_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _built(torch_root: Path) -> Path:
    """The shim uses private interfaces, so each build of PyTorch gets its own."""
    identity = _SOURCE.read_bytes() + (torch_root / "version.py").read_bytes()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpufake")
    path = folder / f"shim-{hashlib.sha256(identity).hexdigest()[:16]}.so"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _compile(torch_root, path)
    return path


def _compile(torch_root: Path, path: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if shutil.which(compiler[0]) is None:
        raise ShimError(f"PyTorch programs need a C++ compiler, and {compiler[0]} was not found")
    print("gpufake: compiling the PyTorch shim, once for this PyTorch", file=sys.stderr)
    partial = path.with_suffix(f".{os.getpid()}.tmp")
    options = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-I{torch_root}/include"]
    libraries = [f"-L{torch_root}/lib", "-lc10", "-ltorch_cpu"]
    command = [*compiler, *options, str(_SOURCE), "-o", str(partial), *libraries]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ShimError(f"the PyTorch shim did not compile:\n{done.stderr[-3000:]}")
    partial.replace(path)
