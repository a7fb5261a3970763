"""Compiles CUDA with NVRTC and launches it in the PTX engine, on NumPy arrays."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path

import numpy as np

from gpufake import ptx

FIRST_ADDRESS = 0x7F00_0000_0000


@functools.cache
def _nvrtc():
    import nvidia

    root = next(found for each in nvidia.__path__ if (found := Path(each, "cu13")).exists())
    for name in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
        library = ctypes.CDLL(str(next((root / "lib").glob(name))))
    return library, root / "include"


@functools.cache
def to_ptx(source: str, *options: str) -> str:
    nvrtc, include = _nvrtc()
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k.cu", 0, None, None)
    words = [each.encode() for each in ("-arch=compute_90", "-lineinfo", f"-I{include}", *options)]
    failed = nvrtc.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*words))
    what = "ProgramLog" if failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, text.value.decode()
    return text.value.decode()


def source_of(parameters: str, body: str, before: str = "") -> str:
    """The body starts on line 1. It has `t`, its index in the block, and `i`, in the grid."""
    indices = "int t = threadIdx.x; int i = blockIdx.x * blockDim.x + t;"
    return f'{before}\n#line 1\nextern "C" __global__ void k({parameters}) {{ {indices} {body} }}'


def kernel(parameters: str, body: str, before: str = "", *options: str) -> ptx.Kernel:
    return ptx.load(to_ptx(source_of(parameters, body, before), *options)).kernels["k"]


def unknown(count: int, itemsize: int = 4) -> ptx.Buffer:
    return ptx.Buffer(0, count * itemsize)


def unwritten(array: np.ndarray) -> ptx.Buffer:
    return ptx.Buffer(0, array.nbytes, array.view(np.uint8), np.ones(array.nbytes, np.uint8))


def launch(kernel, grid, block, *arguments, shared=0, how=ptx.run, extra=(), **options):
    """Arrays lie side by side, so that running off one lands in the next."""
    parameters, buffers, address = bytearray(kernel.parameter_bytes), [], FIRST_ADDRESS
    for parameter, argument in zip(kernel.parameters, arguments, strict=True):
        if isinstance(argument, np.ndarray):
            argument = ptx.Buffer(0, argument.nbytes, argument.reshape(-1).view(np.uint8))
        if isinstance(argument, ptx.Buffer):
            if not argument.address:
                argument.address, address = address, address + -(-argument.size // 16) * 16
            buffers.append(argument)
            argument = argument.address
        if isinstance(argument, int):
            argument = argument.to_bytes(parameter.size, "little", signed=argument < 0)
        content = argument if isinstance(argument, bytes) else argument.tobytes()
        parameters[parameter.offset : parameter.offset + parameter.size] = content
    grid, block = (each if isinstance(each, tuple) else (each,) for each in (grid, block))
    return how(kernel, grid, block, shared, bytes(parameters), [*buffers, *extra], **options)


sample = functools.partial(launch, how=ptx.sample)


def kinds(outcome: ptx.Outcome) -> list[str]:
    return [each.kind for each in outcome.faults]
