"""Package attributes that load on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def export_lazily(
    namespace: dict[str, Any], names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. A module listed with no names is itself exported."""
    package = namespace["__name__"]
    homes = {name: home for home, names in names_by_module.items() for name in names or [home]}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{homes[name]}")
        namespace[name] = getattr(module, name) if names_by_module[homes[name]] else module
        return namespace[name]

    return load, lambda: sorted({*namespace, *homes})
