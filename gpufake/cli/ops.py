"""`gpufake ops`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType

import gpufake.cupy
from gpufake.cli.usage import Parser, emit


def main(arguments: list[str]) -> int:
    description = "List the CuPy functions and classes that are implemented, one a line."
    Parser("gpufake ops", description).parse_args(arguments)
    emit("\n".join(sorted(_callables(gpufake.cupy))), sys.stdout)
    return 0


def _callables(module: ModuleType) -> Iterator[str]:
    """What a module exports, and what its public submodules do."""
    prefix = module.__name__.removeprefix("gpufake.")
    members = vars(module)
    exported = members.get("__all__")
    for name, member in list(members.items()):
        if name.startswith("_"):
            continue
        if isinstance(member, ModuleType):
            if member.__name__ == f"{module.__name__}.{name}":
                yield from _callables(member)
        elif callable(member) and (name in exported if exported else _is_offered(member, module)):
            yield f"{prefix}.{name}"


def _is_offered(member: object, module: ModuleType) -> bool:
    """Tells a module's own names from those that it imports for its own use."""
    home = (getattr(member, "__module__", None) or "").removeprefix("gpufake.")
    if hasattr(module, "__path__"):
        return home.partition(".")[0] in ("cupy", "numpy")
    return f"gpufake.{home}" == module.__name__ or home.startswith(
        f"{module.__package__}._".removeprefix("gpufake.")
    )
