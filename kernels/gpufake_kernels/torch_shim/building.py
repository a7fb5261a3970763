"""Compiles the shim for one build of PyTorch."""

from __future__ import annotations

import re
from pathlib import Path

from gpufake_kernels import dispatch
from gpufake_kernels.native import CXX_COMPILER, BuildError, Library

_SOURCE = Path(__file__).with_name("shim.cpp")
_OLDEST_TORCH = (2, 11)


def built(torch_root: Path) -> Path:
    """The shim uses private interfaces, so each build of PyTorch gets its own."""
    identity = _describe_build(torch_root) + dispatch.PYTHON_BUILD
    # It defines NDEBUG, as the wheels do. That changes the layout of some classes.
    options = [*dispatch.python_options("the PyTorch shim"), "-O2", f"-I{torch_root}/include"]
    return Library(
        "shim",
        "the PyTorch shim",
        CXX_COMPILER,
        [_SOURCE, *sorted(_SOURCE.parent.glob("*.h")), *dispatch.HEADERS],
        [*options, f"-L{torch_root}/lib", "-lc10", "-ltorch_cpu"],
        identity=identity,
        announcement="compiling the PyTorch shim, once for this PyTorch",
    ).built()


def _describe_build(torch_root: Path) -> bytes:
    try:
        description = (torch_root / "version.py").read_bytes()
    except OSError:
        description = b""
    found = re.search(rb"__version__ = ['\"]((\d+)\.(\d+)[^'\"]*)", description)
    if found is None:
        raise BuildError(f"{torch_root} is not an installation of PyTorch")
    if (int(found[2]), int(found[3])) < _OLDEST_TORCH:
        oldest = ".".join(map(str, _OLDEST_TORCH))
        raise BuildError(
            f"gpufake needs PyTorch {oldest} or later, and this is {found[1].decode()}"
        )
    return description
