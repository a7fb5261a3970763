"""`gpufake ops`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType

import gpufake.cupy
from gpufake.cli.usage import Parser, emit
from gpufake.cupy._missing_table import names_in


def main(arguments: list[str]) -> int:
    description = "List the CuPy functions and classes that are implemented, one a line."
    Parser("gpufake ops", description).parse_args(arguments)
    emit("\n".join(sorted(_callables(gpufake.cupy))), sys.stdout)
    return 0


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
