"""Imports a program's heavy libraries once, before its ranks are forked."""

from __future__ import annotations

import ast
import importlib
import itertools
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from gpufake.cli.program import Program

#: As they are imported, these start no thread and read nothing that differs between ranks.
_SAFE = ("numpy", "scipy", "torch", "torchvision", "transformers", "cupy")
#: PyTorch imports these when an optimizer or a sharded model is first made.
_WITH_TORCH = ("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.tensor")


def import_ahead(program: Program) -> bool:
    """Only those that come before any other statement, which might change how they load.

    False if one fails. A second try here could crash, so each rank has to meet the error afresh.
    """
    try:
        for name, members in _leading_imports(program.source()):
            package = name.partition(".")[0]
            if package in _SAFE and not program.has_own_module(package) and find_spec(package):
                __import__(name, fromlist=members)
        for name in _WITH_TORCH if "torch" in sys.modules else ():
            importlib.import_module(name)
    except Exception:
        return False
    return True


def _leading_imports(source: bytes) -> Iterator[tuple[str, list[str]]]:
    try:
        module = ast.parse(source)
    except SyntaxError:  # A forked rank reports it, with its line.
        return
    statements = module.body[ast.get_docstring(module) is not None :]
    for each in itertools.takewhile(
        lambda s: isinstance(s, ast.Import | ast.ImportFrom), statements
    ):
        if isinstance(each, ast.Import):
            yield from ((alias.name, []) for alias in each.names)
        elif isinstance(each, ast.ImportFrom) and each.module and not each.level:
            yield each.module, [alias.name for alias in each.names]


def reseed() -> None:
    """A new process would have seeds of its own. Python sees to that of `random`."""
    if (generators := sys.modules.get("numpy.random")) is not None:
        generators.seed()
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.seed()
