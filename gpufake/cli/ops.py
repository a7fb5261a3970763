"""`gpufake ops`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType

import gpufake.cupy
from gpufake.cli.usage import Parser, emit
from gpufake.cupy._missing_table import names_in
from gpufake.errors import UnsupportedError
from gpufake.torch import _loading


def main(arguments: list[str]) -> int:
    description = (
        "List the CuPy functions and classes that are implemented, and PyTorch's CUDA operators "
        "with the source of each one's shapes, one a line."
    )
    parser = Parser("gpufake ops", description)
    parser.add_argument(
        "library", nargs="?", choices=["cupy", "torch"], help="by default, both where possible"
    )
    library = parser.parse_args(arguments).library
    if library != "torch":
        emit("\n".join(sorted(_callables(gpufake.cupy))), sys.stdout)
    if library == "cupy":
        return 0
    if importlib.util.find_spec("torch") is None:
        if library == "torch":
            parser.error("PyTorch is not installed")
        return 0
    try:
        emit("\n".join(_torch_operators()), sys.stdout)
    except UnsupportedError as error:
        parser.error(str(error))
    return 0


def _torch_operators() -> list[str]:
    _loading.install_import_hook()
    importlib.import_module("torch")
    sources = sorted(importlib.import_module("gpufake.torch._listing").sources())
    return [f"{name:<55} {source}" for name, source in sources]


def _callables(module: ModuleType) -> Iterator[str]:
    """Those of CuPy's names that a module defines, and those that its public submodules do."""
    prefix = module.__name__.removeprefix("gpufake.")
    members = vars(module)
    # `__all__` adds the names that CuPy itself loads on first use.
    offered = {*(names_in(prefix) or ()), *members.get("__all__", ())}
    for name, member in list(members.items()):
        if name.startswith("_"):
            continue
        if isinstance(member, ModuleType):
            if member.__name__ == f"{module.__name__}.{name}":
                yield from _callables(member)
        elif callable(member) and name in offered:
            yield f"{prefix}.{name}"
