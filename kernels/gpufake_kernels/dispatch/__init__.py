"""Builds and loads the compiled part of dispatch, which works on gpufake's own Python objects."""

from __future__ import annotations

import ctypes
import sysconfig
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from gpufake_kernels.native import CXX_COMPILER, BuildError, Library

_Block = TypeVar("_Block")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_TITLE = "compiled dispatch"
HEADERS = sorted(Path(__file__).parent.glob("*.h"))
#: A library that includes Python.h serves one build of Python.
PYTHON_BUILD = str(sysconfig.get_config_var("SOABI")).encode()


class Module(Protocol):
    """blocks.h says what the functions on blocks do."""

    walk_stack: Callable[[], Any]

    def shortcut(self, function: _Function, /) -> _Function: ...
    def insert(self, block: _Block, /) -> None: ...
    def remove(self, block: _Block, /) -> None: ...
    def cut(self, block: _Block, size: int, /) -> _Block: ...
    def absorb_next(self, block: _Block, /) -> None: ...
    def merge(self, block: _Block, /) -> _Block: ...
    def count(self, figures: array[int], figure: int, is_small: bool, amount: int, /) -> None: ...
    def claim(self, figures: array[int], block: _Block, size: int, requested: int, /) -> None: ...
    def take_back(self, figures: array[int], block: _Block, /) -> bool: ...
    def cache(self, figures: array[int], block: _Block, /) -> None: ...


def python_options(purpose: str) -> list[str]:
    if not Path(folder := sysconfig.get_path("include"), "Python.h").exists():
        raise BuildError(f"{purpose} needs Python.h, which is not in {folder}; install python3-dev")
    return ["-std=c++20", f"-I{folder}", "-DNDEBUG"]


def load(shared: dict[str, object]) -> Module:
    """The compiled code finds what it needs of gpufake in `shared`."""
    files = [Path(__file__).with_name("module.cpp"), *HEADERS]
    options = ["-O2", *python_options(_TITLE)]
    path = Library("dispatch", _TITLE, CXX_COMPILER, files, options, PYTHON_BUILD).built()
    try:
        make = ctypes.PyDLL(str(path)).gpufake_module
    except OSError as error:
        raise BuildError(f"{_TITLE} cannot be loaded: {error}") from None
    make.restype, make.argtypes = ctypes.py_object, [ctypes.py_object]
    module: Module = make(shared)
    return module
