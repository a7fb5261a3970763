"""A CUDA runtime with no device, on which PyTorch's CUDA wheel runs its own host code."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from gpufake_kernels.driver import alias, refuse_if_loaded
from gpufake_kernels.native import C_COMPILER, BuildError, Library
from gpufake_kernels.null_runtime import stubs

_FOLDER = Path(__file__).parent
_TITLE = "the null runtime"
_HEADERS = {
    "cu13": ("cublas_api", "cublasLt", "cusolverDn", "cusparse", "cufft", "cufftXt", "nvrtc"),
    "cudnn": ("cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_adv"),
}
_FIGURES = (
    "major minor multiprocessors threads_per_multiprocessor shared_memory_per_block "
    "shared_memory_per_multiprocessor l2_bytes total_memory free_memory "
    "waits reads launches answer truth"
)


class State(ctypes.Structure):
    """`null_runtime.h` explains the fields."""

    _fields_ = (
        ("name", ctypes.c_char * 256),
        *((name, ctypes.c_int64) for name in _FIGURES.split()),
        ("lacking", ctypes.c_char_p),
    )


def load() -> State:
    """Call it before importing torch, whose libraries then find its functions first."""
    if sys.platform != "linux":
        raise BuildError(f"{_TITLE} needs Linux")
    refuse_if_loaded()
    path = _build()
    # What is "compiled" here must never reach the cache that real runs read.
    os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"
    os.environ["NUMBA_DISABLE_CUDA"] = "1"  # It would take this for a whole driver.
    try:
        library = ctypes.CDLL(str(path), os.RTLD_GLOBAL)
        for soname in ("libnvidia-ml.so.1", "libnvrtc.so.13"):
            ctypes.CDLL(str(alias(soname, path)))
    except OSError as error:
        raise BuildError(f"{_TITLE} cannot be loaded: {error}") from None
    return State.in_dll(library, "gpufake_null")


def _build() -> Path:
    includes = {name: _in_package("nvidia", name, "include") for name in _HEADERS}
    generated = stubs.source(
        includes[name] / f"{each}.h" for name in _HEADERS for each in _HEADERS[name]
    ).encode()
    # NVIDIA's wheel of the runtime lacks the compiler's headers, which Triton's has.
    compilers = _in_package("triton", "backends", "nvidia", "include")
    runtime_header = (includes["cu13"] / "driver_types.h").read_bytes()
    options = (
        f"-I{includes['cu13']}",
        f"-I{compilers}",
        "-Wl,-soname,libcuda.so.1",
        "-Wl,-Bsymbolic",
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "stubs.c")).write_bytes(generated)
        files = [path, *(_FOLDER / name for name in ("runtime.c", "libraries.c", "null_runtime.h"))]
        identity = hashlib.sha256(runtime_header).digest()
        return Library("null-runtime", _TITLE, C_COMPILER, files, options, identity).built()


def _in_package(package: str, *parts: str) -> Path:
    spec = importlib.util.find_spec(package)
    for root in (spec and spec.submodule_search_locations) or ():
        if (path := Path(root, *parts)).is_dir():
            return path
    raise BuildError(
        f"{_TITLE} needs PyTorch's wheel for CUDA 13, which brings {package}/{'/'.join(parts)}"
    )
