"""Stand-ins for cuBLAS, cuSOLVER, cuSPARSE, cuRAND and cuFFT."""

from __future__ import annotations

import ctypes
import importlib
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gpufake.validate.null_device.capsules import immortal_callback, redirect
from gpufake.validate.null_device.device import NullDevice
from gpufake.validate.null_device.elf import load_library

WORKSPACE = 256  # Invented answer to every library workspace query.

# Library functions with an output argument: its position, its type and the answer.
_OUTPUTS: dict[str, tuple[int, Any, int]] = {
    "cublasGetVersion": (1, ctypes.c_int, 130000),
    "cublasGetPointerMode": (1, ctypes.c_int, 0),
    "cublasGetMathMode": (1, ctypes.c_int, 0),
    "cusparseGetVersion": (1, ctypes.c_int, 12600),
    "cusolverGetProperty": (1, ctypes.c_int, 12),
    "curandGetVersion": (0, ctypes.c_int, 10400),
    "cufftGetVersion": (0, ctypes.c_int, 12000),
    # A plan outlives its call, so an invented work area would spoil later figures.
    "cufftMakePlan1d": (4, ctypes.c_size_t, 0),
    "cufftMakePlanMany": (11, ctypes.c_size_t, 0),
    "cufftXtMakePlanMany": (12, ctypes.c_size_t, 0),
    # The rounds of refinement, which CuPy takes for a failure if they are negative.
    **{
        f"cusolverDn{types}{solver}": (12, ctypes.c_int, 1)
        for types in ("SS", "DD", "CC", "ZZ")
        for solver in ("gels", "gesv")
    },
}
_SONAMES = {
    "cublas": 13, "cusolver": 12, "cusparse": 12, "curand": 10, "cufft": 12,
    "cublasLt": 13, "nvJitLink": 13,  # Only looked for, as dependencies of the others.
}  # fmt: skip


def _library_function(device: NullDevice, name: str) -> Callable[..., int]:
    """A stand-in for the C function ``name`` of a maths library; always succeeds."""
    stem = name.removesuffix("_v2")
    creates = "Create" in stem and stem != "cusparseCreateIdentityPermutation"
    output = _OUTPUTS.get(stem)
    does_work = not re.search("Set|Get|Destroy|Free", stem)

    def call(*args: int) -> int:
        handle = args[0] & 0xFFFFFFFF  # A cuFFT handle is a 32-bit int.
        if creates:
            ctype = ctypes.c_int if stem == "cufftCreate" else ctypes.c_size_t
            ctype.from_address(args[0]).value = device.new_handle()
        elif stem.endswith("SetStream"):
            device.library_streams[handle] = args[1]
        elif output:
            position, output_type, value = output
            output_type.from_address(args[position]).value = value
        elif does_work:
            if stem.endswith("getrsBatched"):  # Its status is on the host.
                ctypes.c_int.from_address(args[9]).value = 0
            device.log("library", stem, device.library_streams.get(handle, 0))
        return 0

    return call


def install_libraries(device: NullDevice, site: Path) -> None:
    def stub(name: str) -> Any:
        # Reading more arguments than the caller passed is harmless.
        return immortal_callback(
            _library_function(device, name), ctypes.c_int, [ctypes.c_size_t] * 13
        )

    class Library(ctypes.CDLL):
        def __getattr__(self, name: str) -> Any:
            return stub(name) if name.startswith(tuple(_SONAMES)) else super().__getattr__(name)

    # The newer library functions are not linked but looked up through ctypes.
    softlink: Any = importlib.import_module("cupy_backends.cuda._softlink")
    softlink.ctypes = SimpleNamespace(CDLL=Library, addressof=ctypes.addressof)

    pattern = re.compile(rb"\0((?:%b)[A-Z]\w+)(?=\0)" % "|".join(_SONAMES).encode())
    wrappers = [*site.glob("cupy_backends/cuda/libs/cu*.so"), *site.glob("cupy/cuda/cufft.*so")]
    names = {n.decode() for path in wrappers for n in pattern.findall(path.read_bytes())}
    # The symbols get a library of their own: glibc may insist on symbol versions
    # from a library that carries the name the wrapper was linked against.
    symbols = {name: ctypes.cast(stub(name), ctypes.c_void_p).value or 0 for name in names}
    load_library("libnull_device.so", symbols)
    for library, version in _SONAMES.items():
        load_library(f"lib{library}.so.{version}", {})
    for library in ("cublas", "cusolver", "cusparse", "curand"):
        module = importlib.import_module(f"cupy_backends.cuda.libs.{library}")
        # Workspace queries are answered one level up, where the size is a return value.
        for name in [n for n in vars(module) if "buffersize" in n.lower()]:
            if name in ("xsyevd_bufferSize", "xgeev_bufferSize"):  # Device and host sizes.
                setattr(module, name, lambda *args: (0, 0))
            elif library == "cusolver":  # gpufake's estimates are left out of comparisons too.
                redirect(device, module, name, lambda *args: 0)
            else:
                redirect(device, module, name, lambda *args: WORKSPACE)
