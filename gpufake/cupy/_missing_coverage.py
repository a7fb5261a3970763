"""Which of real CuPy's public names gpufake has, namespace by namespace."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from gpufake.cupy import _missing
from gpufake.cupy import _missing_table as table
from gpufake.cupy._missing_stand_ins import MissingClass, MissingFunction, MissingProperty
from gpufake.cupy._wheel import loader
from gpufake.errors import UnsupportedError

NAMESPACES = """
    cupy cupy.ndarray cupy.linalg cupy.fft cupy.random cupy.random.RandomState
    cupy.polynomial.polynomial cupy.lib.stride_tricks cupy.cuda cupy.cuda.runtime cupy.cuda.nvtx
    cupy.testing cupyx cupyx.profiler cupyx.signal cupyx.scipy.fft cupyx.scipy.fftpack
    cupyx.scipy.interpolate cupyx.scipy.linalg cupyx.scipy.ndimage cupyx.scipy.signal
    cupyx.scipy.signal.windows cupyx.scipy.sparse cupyx.scipy.sparse.csgraph
    cupyx.scipy.sparse.linalg cupyx.scipy.spatial cupyx.scipy.special cupyx.scipy.stats
"""
_STAND_INS = (MissingClass, MissingFunction, MissingProperty)


class Coverage(NamedTuple):
    namespace: str
    total: int
    missing: list[str]


def coverage() -> Iterator[Coverage]:
    for namespace in NAMESPACES.split():
        owner: object
        if members := table.class_members().get(namespace):
            module, _, name = namespace.rpartition(".")
            owner = getattr(_missing.own_module(module), name)
            names = {member for member in members if not member.startswith("_")}
        else:
            owner, names = _missing.own_module(namespace), public_names(namespace)
        missing = sorted(name for name in names if not _has(owner, name))
        yield Coverage(namespace, len(names), missing)


def public_names(module: str) -> set[str]:
    """Those recorded from the wheel, and any more that the installed one imports by name."""
    names = set(table.names_in(module) or ())
    if file := loader.source_file(module):
        statements = ast.parse(Path(file).read_bytes()).body
        names.update(
            alias.asname or alias.name
            for statement in statements
            if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("cupy")
            for alias in statement.names
        )
    return {name for name in names if name[0] not in "_*"}


def _has(owner: object, name: str) -> bool:
    try:
        member = (inspect.getattr_static if isinstance(owner, type) else getattr)(owner, name)
    except (AttributeError, UnsupportedError):
        return False
    if isinstance(member, ModuleType):
        return "__file__" in vars(member)
    return not isinstance(member, _STAND_INS)
