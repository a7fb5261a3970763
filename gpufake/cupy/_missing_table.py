"""The names that real CuPy has. `python -m gpufake.validate.cupy_names` writes the tables."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any, Final

FOLDER: Final = os.path.dirname(__file__)
#: Every module's names.
NAMES_FILE: Final = "_missing_names.json"
#: The members of classes.
MEMBERS_FILE: Final = "_missing_members.json"

#: Real CuPy's top-level packages, and the modules that stand for them.
ROOTS: Final = {
    "cupyx": "gpufake.cupy._cupyx",
    "cupy_backends": "gpufake.cupy._backends",
    "cupy": "gpufake.cupy",
}
_SHARED_MODULES = {
    "cupy_backends.cuda.api.runtime": "gpufake.cupy.cuda.runtime",
    "cupy_backends.cuda.api.driver": "gpufake.cupy.cuda.driver",
    "cupy_backends.cuda.libs.nccl": "gpufake.cupy.cuda.nccl",
    "cupy_backends.cuda.libs.nvtx": "gpufake.cupy.cuda.nvtx",
}


def own_name(real: str) -> str:
    """The module of ours that stands for one of CuPy's."""
    root, dot, rest = real.partition(".")
    return _SHARED_MODULES.get(real) or ROOTS[root] + dot + rest


def real_name(own: str) -> str | None:
    for root, prefix in ROOTS.items():
        if own == prefix or own.startswith(prefix + "."):
            return root + own.removeprefix(prefix)
    return None


@cache
def _read(file: str) -> Any:
    with open(os.path.join(FOLDER, file), encoding="utf-8") as stream:
        return json.load(stream)


def has_module(module: str) -> bool:
    return module in _read(NAMES_FILE)


@cache
def names_in(module: str) -> dict[str, str] | None:
    """Each name's kind, or None if the module needs a library that the wheel does not bring.

    A kind is function, class, exception, warning or constant; or `=MODULE` for the object of the
    same name there; or `@MODULE` for that module itself.
    """
    by_kind = _read(NAMES_FILE).get(module, {})
    if by_kind is None:
        return None
    # A module of ours that stands for two of CuPy's has the names of both.
    twins = [real for real, own in _SHARED_MODULES.items() if real_name(own) == module]
    return {**((twins and names_in(twins[0])) or {}), **_by_name(by_kind)}


@cache
def class_members() -> dict[str, dict[str, str]]:
    """For each class's dotted name, its members' kinds: function or constant."""
    return {name: _by_name(by_kind) for name, by_kind in _read(MEMBERS_FILE).items()}


def _by_name(by_kind: dict[str, str]) -> dict[str, str]:
    return {name: kind for kind, names in by_kind.items() for name in names.split()}
