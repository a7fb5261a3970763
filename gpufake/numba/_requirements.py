"""NVIDIA's libraries that numba-cuda loads. A missing one is no fault of the program."""

from __future__ import annotations

import functools
import importlib
from typing import Final

from gpufake.errors import UnsupportedError

REMEDY: Final = "pip install 'gpufake[numba]'"


@functools.cache
def require_library(name: str) -> None:
    pathfinder = importlib.import_module("cuda.pathfinder")
    try:
        pathfinder.load_nvidia_dynamic_lib(name)
    except pathfinder.DynamicLibNotFoundError:
        raise UnsupportedError(f"numba.cuda without lib{name}", REMEDY) from None
