"""`gpufake ops`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType

import gpufake.cupy
from gpufake.cli.usage import Parser, emit
from gpufake.cupy._missing_coverage import coverage
from gpufake.cupy._missing_table import names_in
from gpufake.cupy._wheel import loader
from gpufake.errors import UnsupportedError
from gpufake.torch import _import_hook


def main(arguments: list[str]) -> int:
    description = (
        "List the CuPy functions and classes that are implemented, and PyTorch's CUDA operators "
        "with the source of each one's shapes, one a line. The share of each of CuPy's "
        "namespaces that is present follows, on standard error."
    )
    parser = Parser("gpufake ops", description)
    parser.add_argument(
        "library", nargs="?", choices=["cupy", "torch"], help="by default, both where possible"
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--coverage", action="store_true", help="print only those shares")
    only.add_argument("--missing", action="store_true", help="list CuPy's names that are missing")
    options = parser.parse_args(arguments)
    library = options.library
    if options.coverage or options.missing:
        if library == "torch":
            parser.error("--coverage and --missing are for CuPy")
        emit(_coverage_table() if options.coverage else _missing_names(), sys.stdout)
        return 0
    if library != "torch":
        emit("\n".join(sorted(_callables(gpufake.cupy))), sys.stdout)
    if library != "cupy" and importlib.util.find_spec("torch") is not None:
        try:
            emit("\n".join(_torch_operators()), sys.stdout)
        except UnsupportedError as error:
            parser.error(str(error))
    elif library == "torch":
        parser.error("PyTorch is not installed")
    if library != "torch":
        emit(_coverage_table(), sys.stderr)
    return 0


def _coverage_table() -> str:
    lines = [f"{f'CuPy {loader.SERIES} namespace':<28} present  names   share"]
    for namespace, total, missing in coverage():
        if total:
            present = total - len(missing)
            lines.append(f"{namespace:<28} {present:>7} {total:>6} {present / total:>7.1%}")
    if obstacle := loader.obstacle():
        lines.append(f"Much of cupy.testing and cupyx.scipy is missing, because {obstacle}")
    return "\n".join(lines)


def _missing_names() -> str:
    return "\n".join(f"{row.namespace}.{name}" for row in coverage() for name in row.missing)


def _torch_operators() -> list[str]:
    _import_hook.install_import_hook()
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
