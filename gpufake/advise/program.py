"""A surveyed program: what it does, and where in its source a change belongs."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cache
from typing import TypeVar

from gpufake.advise.source import NotApplicableError, Source, Statement
from gpufake.machine.profiles import GpuProfile
from gpufake.torch._survey.notes import (
    Alias,
    AnyNote,
    Habit,
    Model,
    Place,
    Seen,
    Trainer,
)

_Note = TypeVar("_Note")


class Program:
    def __init__(self, notes: Sequence[AnyNote], gpu: GpuProfile) -> None:
        self._notes, self.gpu = notes, gpu
        self.source = cache(Source)
        self.trains = self.has(Habit.DIFFERENTIATING)

    def all(self, kind: type[_Note]) -> list[_Note]:
        return [each for each in self._notes if isinstance(each, kind)]

    def has(self, habit: Habit) -> bool:
        return Seen(habit) in self._notes

    def trainers(self, library: str) -> list[Trainer]:
        """A library may make settings of its own as well, which the user cannot edit."""
        found = [each for each in self.all(Trainer) if each.library == library]
        return [each for each in found if each.place or each.is_from_command_line] or found

    def locate(self, place: Place) -> tuple[Source, Statement]:
        source = self.source(place.file)
        return source, source.statement_at(place)

    def models(self) -> list[Model]:
        if not (models := self.all(Model)):
            raise NotApplicableError("no call of an `nn.Module` with parameters was found")
        return models

    def set_up_of(self, model: Model, *, unwrapped: bool = False) -> tuple[Source, Statement, str]:
        """The statement before which the model is ready and unused, and its name there.

        With `unwrapped`, that is before DistributedDataParallel lays out its buckets.
        """
        if not model.aliases:
            raise NotApplicableError("no variable in a file of yours holds the model")
        for alias in model.aliases:
            source, use = self.locate(alias.place)
            if (assignment := _assignment(source, use, alias)) is None:
                continue
            if unwrapped and model.is_data_parallel and (inner := _wrapped(assignment.node)):
                return source, assignment, inner
            if (meeting := assignment.meeting(use)) is not None:
                return source, meeting[1], alias.expression
        source, use = self.locate((alias := model.aliases[0]).place)
        outermost = next(each for each in use.lineage() if each.scope() is use.scope())
        return source, outermost, alias.expression


def _assignment(source: Source, use: Statement, alias: Alias) -> Statement | None:
    """The last one to the alias, before its use and in the same function."""
    for each in reversed(source.statements[: source.statements.index(use)]):
        if isinstance(each.node, ast.Assign | ast.AnnAssign) and each.scope() is use.scope():
            for node in ast.walk(each.node):
                is_target = isinstance(getattr(node, "ctx", None), ast.Store)
                if is_target and ast.unparse(node) == alias.expression:
                    return each
    return None


def _wrapped(assignment: ast.stmt) -> str | None:
    match assignment:
        case ast.Assign(value=ast.Call(args=[ast.Name() | ast.Attribute() as inner, *_])):
            return ast.unparse(inner)
        case ast.Assign(
            value=ast.Call(args=[ast.Call(func=ast.Attribute(value=ast.Name(id=name))), *_])
        ):  # As in `DDP(model.cuda())`.
            return name
    return None
