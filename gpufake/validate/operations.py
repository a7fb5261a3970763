"""The table of operations that the validator knows, each with its case generator."""

from __future__ import annotations

import importlib
import itertools
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import TypeAlias

from gpufake.validate.cases import Call, Case
from gpufake.validate.drawing import Draw

#: Takes the source of randomness and the operation's name.
Generator: TypeAlias = Callable[[Draw, str], Call]


@dataclass(frozen=True)
class Operation:
    name: str
    family: str
    generate: Generator
    #: Its share of the cases, relative to other operations.
    weight: int = 1
    #: The integers that CuPy downloads during the call, worked out by NumPy. The null device, which
    #: computes nothing, is given them as its answers.
    downloads: Callable[[Call], Sequence[int]] | None = None
    #: Whether NumPy has the operation with the same meaning.
    in_numpy: bool = True
    #: Call targets of its cases that are not operations themselves. A corpus may call no others.
    also_calls: tuple[str, ...] = ()

    def case(self, seed: int, number: int) -> Case:
        return Case(self.name, self.generate(Draw(f"{seed}/{self.name}/{number}"), self.name))


_operations: dict[str, Operation] = {}


def cases_for(
    *names: str,
    family: str,
    weight: int = 1,
    downloads: Callable[[Call], Sequence[int]] | None = None,
    in_numpy: bool = True,
    also_calls: tuple[str, ...] = (),
) -> Callable[[Generator], Generator]:
    """Decorate the generator of one or more operations."""

    def add(generate: Generator) -> Generator:
        for name in names:
            if name in _operations:
                raise ValueError(f"{name} already has a case generator")
            _operations[name] = Operation(
                name, family, generate, weight, downloads, in_numpy, also_calls
            )
        return generate

    return add


def target_of(name: str) -> str:
    """The call target of an operation named `cupy.f`, `operator.f` or `ndarray.method`."""
    return name.removeprefix("ndarray")


@cache
def all_operations() -> dict[str, Operation]:
    package = importlib.import_module("gpufake.validate.generators")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return dict(sorted(_operations.items()))


def matches(operation: Operation, patterns: str) -> bool:
    return name_matches(operation.name, operation.family, patterns)


def name_matches(name: str, family: str, patterns: str) -> bool:
    """Patterns are globs, separated by commas, on the family, the name or the end of the name."""
    parts = name.replace(":", ".").split(".")
    names = [family, *(".".join(parts[start:]) for start in range(len(parts)))]
    globs = [pattern.strip().lower().replace(":", ".") for pattern in patterns.split(",")]
    return any(fnmatchcase(each.lower(), glob) for each in names for glob in globs)


def generate(operations: Sequence[Operation], seed: int, count: int) -> Iterator[Case]:
    """Operations take turns, so a run that is cut short has still covered them evenly."""

    def rounds() -> Iterator[Case]:
        for turn in itertools.count():
            for operation in operations:
                for number in range(turn * operation.weight, (turn + 1) * operation.weight):
                    yield operation.case(seed, number)

    return itertools.islice(rounds(), count if operations else 0)
