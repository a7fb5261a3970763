"""NVIDIA's runtime compiler, which needs no GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

INSTALL = "pip install 'gpufake[cupy]', which needs no GPU"
#: What the compiler calls the source, in its messages and its line information.
SOURCE_NAME = "gpufake_kernel.cu"


class Compiled(NamedTuple):
    ptx: str
    log: str
    #: The symbol for each name expression.
    symbols: dict[str, str]


class CompileError(Exception):
    """The compiler refused the source. The message is its log."""


class MissingCompilerError(Exception):
    """The source cannot be compiled here, through no fault of its own. The message says why."""


@cache
def _library() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError):
        return None


def _loaded() -> Any:
    if (library := _library()) is None:
        raise MissingCompilerError(f"NVRTC is not installed: {INSTALL}")
    return library


@cache
def header_folder() -> str:
    """Where cuda_fp16.h and the like are."""
    _loaded()
    from cuda.pathfinder import find_nvidia_header_directory

    if (folder := find_nvidia_header_directory("cudart")) is None:
        raise MissingCompilerError(f"CUDA's headers are not installed: {INSTALL}")
    return str(folder)


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _loaded().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@cache
def architectures() -> tuple[int, ...]:
    """Those that it can compile for, such as 90."""
    count = ctypes.c_int()
    _loaded().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    found = (ctypes.c_int * count.value)()
    _loaded().nvrtcGetSupportedArchs(found)
    return tuple(found)


def compile_program(source: str, options: Sequence[str], expressions: Sequence[str]) -> Compiled:
    library, program = _loaded(), ctypes.c_void_p()
    name = SOURCE_NAME.encode()
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name, 0, None, None)
    try:
        for expression in expressions:
            library.nvrtcAddNameExpression(program, expression.encode())
        encoded = (ctypes.c_char_p * len(options))(*(each.encode() for each in options))
        status = library.nvrtcCompileProgram(program, len(options), encoded)
        log = _text(program, "ProgramLog")
        if status:
            raise CompileError(log or f"NVRTC failed with status {status}")
        symbols = {each: _symbol(program, each) for each in expressions}
        return Compiled(_text(program, "PTX"), log, symbols)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def _text(program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(_loaded(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(_loaded(), f"nvrtcGet{what}")(program, text)
    return text.value.decode(errors="replace")


def _symbol(program: ctypes.c_void_p, expression: str) -> str:
    symbol = ctypes.c_char_p()
    _loaded().nvrtcGetLoweredName(program, expression.encode(), ctypes.byref(symbol))
    return (symbol.value or b"").decode()
