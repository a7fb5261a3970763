"""`ShapeEnv`: the symbols of one run, and all that the run has assumed about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from math import inf
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpufake.symbolic import evaluation, nodes
from gpufake.symbolic.decisions import Decisions
from gpufake.symbolic.errors import (
    ContradictionError,
    EventError,
    SymbolicError,
)
from gpufake.symbolic.nodes import Expr
from gpufake.symbolic.ranges import Range
from gpufake.symbolic.records import Event, Guard, Snapshot, StateDifference, SymbolInfo
from gpufake.symbolic.state import RECORDED


class ShapeEnv(Decisions):
    """With `specialize_zero_one`, a size declared by its hint alone is fixed if that is 0 or 1,
    and is otherwise at least 2.
    """

    def __init__(self, *, specialize_zero_one: bool = True, check_replay: bool = False) -> None:
        super().__init__(specialize_zero_one)
        #: Replay each event into a second environment at once, and raise if the two then differ.
        self.check_replay = check_replay
        self._shadow: ShapeEnv | None = None

    # Symbols

    def dim(
        self, name: str, min: int | None = None, max: int | None = None, hint: int | None = None
    ) -> Any:
        """A size. With a hint, questions about it are answered by the hint, and become guards."""
        if not isinstance(name, str):
            raise SymbolicError(f"a symbol's name is a string, not {name!r}")
        low, high, hint = (None if n is None else operator.index(n) for n in (min, max, hint))
        return self._wrap(self._record_dim(name=name, low=low, high=high, hint=hint))

    def dims(self, name: str, hints: Sequence[int], *, duck: bool = False) -> tuple[Any, ...]:
        """A size for each hint: name0, name1 and so on. With `duck`, equal hints share a symbol."""
        sizes = self._record_dims(
            name=name, hints=tuple(map(operator.index, hints)), duck=bool(duck)
        )
        return tuple(map(self._wrap, sizes))

    def symbol(self, name: str) -> Any:
        if name not in self._symbols:
            raise SymbolicError(f"there is no symbol named {name!r}")
        return self._wrap(self._algebra.simplify(nodes.symbol(name, self._symbols[name].kind)))

    @property
    def symbols(self) -> Mapping[str, SymbolInfo]:
        return MappingProxyType(self._symbols)

    def range_of(self, value: Any) -> Range:
        """The least and the most that an integer is known to be. Either may be infinite."""
        return self._facts.bound(self._integer(value))

    def constrain(self, value: Any, min: int | None = None, max: int | None = None) -> None:
        """Narrow an integer's range. It becomes a guard, or an assertion where there is no hint."""
        known, hint = self.range_of(value), self._hint(self._integer(value))
        condition = (min is None or value >= min) & (max is None or value <= max)
        expr = self._expr_of(condition)
        if self._hint(expr) is False or not self._expect(expr):
            hinted = "" if hint is None else f" with hint {hint}"
            wanted = Range(-inf if min is None else min, inf if max is None else max)
            raise ContradictionError(f"{value} is in {known}{hinted}, so it cannot be in {wanted}")

    def track(self, name: str, array: Any) -> None:
        """Remember a fake array's layout, so that `bind` can read symbols off another array."""
        shape, strides = (tuple(map(self._integer, part)) for part in (array.shape, array.strides))
        offset = self._integer(getattr(array, "_offset", 0))
        self._record_track(name=name, snapshot=Snapshot(shape, strides, offset))

    def bind(self, /, **arrays: Any) -> dict[str, int]:
        """The sizes that make each tracked array's shape that of the array given under its name."""
        return evaluation.bind(self, arrays)

    # What the run rests on

    @property
    def guards(self) -> tuple[Guard, ...]:
        """Guards, assertions and assumptions, in the order made."""
        return tuple(self._guards.values())

    def evaluate(self, value: Any, /, **sizes: float) -> Any:
        """A formula, or a tuple of them, at these sizes; hints stand in for any that are left out.

        Raises GuardError if the run is not valid for the sizes.
        """
        return evaluation.evaluate(self, value, sizes)

    def compile_guards(self, *, assumptions: bool = True) -> Callable[..., bool]:
        """One function of the sizes, by keyword, that says whether the run is valid for them."""
        return evaluation.compile_guards(self, assumptions)

    def satisfied(
        self, /, *, assumptions: bool = True, **candidates: ArrayLike
    ) -> NDArray[np.bool_]:
        """`compile_guards` for many candidates at once. The arrays are broadcast together."""
        return evaluation.satisfied(self, candidates, assumptions)

    # Recording

    @property
    def events(self) -> tuple[Event, ...]:
        return tuple(self._events)

    def diff(self, other: ShapeEnv) -> list[StateDifference]:
        """Every difference between two environments, sorted; [] when they are equal."""
        ours, theirs = self._describe(), other._describe()
        subjects = sorted(
            key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)
        )
        return [StateDifference(key, ours.get(key), theirs.get(key)) for key in subjects]

    def _apply(self, event: Event, number: int) -> None:
        """Replay one event other than the first."""
        self._replayed_site = event.site
        try:
            if event.name not in RECORDED:
                raise SymbolicError("there is no such event, or it may only come first")
            for symbol in _symbols_in(list(event.arguments.values())):
                info = self._symbols.get(symbol.name)
                if info is None or info.kind is not nodes.type_of(symbol):
                    raise SymbolicError(f"no earlier event makes the symbol {symbol.name}")
            RECORDED[event.name](self, **event.arguments)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise EventError(f"event {number}, {event}, cannot be replayed: {error}") from error
        finally:
            self._replayed_site = None

    def _after_event(self) -> None:
        if not self.check_replay:
            return
        shadow = self._shadow = self._shadow or ShapeEnv(**self._events[0].arguments)
        for number in range(len(shadow._events), len(self._events)):
            shadow._apply(self._events[number], number)
        if differences := self.diff(shadow):
            number = len(self._events) - 1
            raise EventError(
                f"replay differs after event {number}, {self._events[-1]}: {differences}"
            )


def _symbols_in(value: Any) -> set[Expr]:
    if isinstance(value, tuple | list):
        return set().union(*map(_symbols_in, value))
    found = getattr(value, "free_symbols", ())
    return {symbol for symbol in found if not isinstance(symbol, nodes.FloatConstant)}
