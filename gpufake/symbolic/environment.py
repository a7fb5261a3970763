"""`ShapeEnv`: the symbols of one run, and all that the run has assumed about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import inf
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpufake.sites import call_site
from gpufake.symbolic import evaluation, nodes
from gpufake.symbolic.errors import (
    ContradictionError,
    DataDependentError,
    EventError,
    SymbolicError,
)
from gpufake.symbolic.nodes import Expr, constant, names_in, value_of
from gpufake.symbolic.numbers import CLASSES, SymbolicValue
from gpufake.symbolic.printing import text
from gpufake.symbolic.ranges import Range, is_finite
from gpufake.symbolic.records import Event, Guard, Snapshot, StateDifference, SymbolInfo
from gpufake.symbolic.state import RECORDED, State

# A running total of unknown values would otherwise grow without end.
MAX_DEPTH = 24
MAX_TERMS = 200
_MAX_MEMO = 200_000


class ShapeEnv(State):
    """With `specialize_zero_one`, a size declared by its hint alone is fixed if that is 0 or 1,
    and is otherwise at least 2.
    """

    def __init__(self, *, specialize_zero_one: bool = True, check_replay: bool = False) -> None:
        super().__init__(specialize_zero_one)
        #: Replay each event into a second environment at once, and raise if the two then differ.
        self.check_replay = check_replay
        self._shadow: ShapeEnv | None = None
        self._values: dict[Expr, SymbolicValue] = {}
        self._memo: dict[tuple[Any, ...], Any] = {}
        self._unknown_count = 0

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

    def unknown(self, origin: str, kind: type = int, min: Any = None, max: Any = None) -> Any:
        """A fresh int, float or bool that depends on data. `origin` says what it stands for."""
        if kind is bool:
            return self.unknown(origin, int, 0, 1) == 1
        low, high = (None if limit is None else self._integer(limit) for limit in (min, max))
        with self._lock:
            while (
                name := f"{'z' if kind is float else 'u'}{self._unknown_count}"
            ) in self._symbols:
                self._unknown_count += 1
            made = self._record_unknown(
                name=name, is_float=kind is float, low=low, high=high, origin=origin
            )
        return self._wrap(made)

    def symbol(self, name: str) -> Any:
        if name not in self._symbols:
            raise SymbolicError(f"there is no symbol named {name!r}")
        return self._wrap(self._algebra.simplify(nodes.symbol(name, self._symbols[name].kind)))

    @property
    def symbols(self) -> Mapping[str, SymbolInfo]:
        return MappingProxyType(self._symbols)

    def range_of(self, value: Any) -> Range:
        """The least and the most that an integer can be, as far as is known. Either may be infinite."""
        return self._facts.bound(self._integer(value))

    def constrain(self, value: Any, min: int | None = None, max: int | None = None) -> None:
        """Narrow an integer's range. It becomes a guard, or an assertion where there is no hint."""
        self._integer(value)
        condition: Any = True
        for within in ([] if min is None else [value >= min]) + (
            [] if max is None else [value <= max]
        ):
            condition = condition & within
        expr = self._expr_of(condition)
        if expr is nodes.FALSE or self._hint(expr) is False or not self._expect(expr):
            raise ContradictionError(
                f"{value} is in {self.range_of(value)}"
                + (
                    ""
                    if (hint := self._hint(self._integer(value))) is None
                    else f" with hint {hint}"
                )
                + f", so it cannot be from {min} to {max}"
            )

    def track(self, name: str, array: Any) -> None:
        """Remember a fake array's layout, so that `bind` can read symbols off another array."""
        shape, strides = (tuple(map(self._integer, part)) for part in (array.shape, array.strides))
        offset = self._integer(getattr(array, "_offset", 0))
        self._record_track(name=name, snapshot=Snapshot(shape, strides, offset))

    def bind(self, **arrays: Any) -> dict[str, int]:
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

    def satisfied(self, /, **candidates: ArrayLike) -> NDArray[np.bool_]:
        """`compile_guards()` for many candidates at once. The arrays broadcast against each other."""
        return evaluation.satisfied(self, candidates)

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
        except (ValueError, TypeError, ArithmeticError) as error:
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

    # For symbolic values

    def _expr_of(self, value: Any) -> Expr:
        if not isinstance(value, SymbolicValue):
            return constant(value.item() if isinstance(value, np.generic) else value)
        if value.env is not self:
            raise SymbolicError(
                f"{value} belongs to another shape environment; symbols of two cannot be mixed"
            )
        return value.expr

    def _integer(self, value: Any) -> Expr:
        expr = self._expr_of(value if isinstance(value, SymbolicValue) else operator.index(value))
        if nodes.type_of(expr) is not int:
            raise TypeError(f"{value} is not an integer")
        return expr

    def _wrap(self, expr: Expr) -> Any:
        """A simplified expression as a Python number, or else as its one symbolic value."""
        if (found := self._values.get(expr)) is not None:
            return found
        if (plain := value_of(expr)) is not None:
            return plain
        kind = nodes.type_of(expr)
        if kind is not bool and (len(expr.args) > MAX_TERMS or _depth(expr) > MAX_DEPTH):
            return self._stand_in(expr, kind)
        return self._values.setdefault(expr, CLASSES[kind](self, expr))

    def _stand_in(self, expr: Expr, kind: type) -> Any:
        if self._hint(expr) is not None:
            return self._specialize(expr)
        limits = (
            [end if is_finite(end) else None for end in self._facts.bound(expr)]
            if kind is int
            else []
        )
        return self.unknown("a formula too long to keep", kind, *limits)

    def _remember(self, key: tuple[Any, ...], expr: Expr) -> Any:
        if len(self._memo) >= _MAX_MEMO:
            self._memo.clear()
        result = self._memo[key] = self._wrap(expr)
        return result

    def _estimate(self, expr: Expr, *, needs_hints: bool = True) -> Any:
        """The value with sizes at their hints and data at its upper bound; None if one is missing.

        Unless it `needs_hints`, a size with no hint counts at its upper bound too.
        """
        values = {name: self._likely(self._symbols[name], needs_hints) for name in names_in(expr)}
        try:
            return None if None in values.values() else nodes.compute(expr, values)
        except (ArithmeticError, ValueError):
            return None

    def _likely(self, info: SymbolInfo, needs_hints: bool) -> int | None:
        if info.hint is not None or info.kind is float or (needs_hints and info.origin is None):
            return info.hint
        most = self._facts.bound(nodes.symbol(info.name)).high
        if info.high is not None and not info.high.is_Integer:
            declared = self._estimate(self._algebra.simplify(info.high), needs_hints=needs_hints)
            most = inf if declared is None else min(most, declared)
        return most if is_finite(most) else None

    def _decide(self, condition: Expr, answer: bool, kind: str, message: str = "") -> bool:
        holding = condition if answer else self._algebra.build(nodes.Not, condition)
        if (kind, holding) not in self._guards and holding is not nodes.TRUE:
            self._record_guard(kind=kind, condition=holding, message=message)
        return answer

    def _specialize(self, expr: Expr) -> Any:
        if (plain := value_of(expr)) is not None:
            return plain
        hint = self._hint(expr)
        if hint is None:
            raise DataDependentError(self._why_undecidable(expr))
        if isinstance(hint, bool):
            return self._decide(expr, hint, "guard")
        if isinstance(hint, int):
            self._decide(self._algebra.build(nodes.IsZero, expr - hint), True, "guard")
        else:
            self._decide(
                nodes.FloatEq(expr, constant(hint) if hint == hint else expr), hint == hint, "guard"
            )
        return hint

    def _guard_or(self, condition: Expr, default: bool) -> bool:
        """The default path suits every size, so only leaving it takes a guard."""
        if self._hint(condition) is (not default):
            return self._decide(condition, not default, "guard")
        return self._decide(condition, default, "assumption")

    def _assume_or(self, condition: Expr, default: bool) -> bool:
        """With no hint, a threshold is decided at the largest sizes, where memory matters most."""
        is_threshold = isinstance(condition, nodes.NonNegative)
        likely = (
            self._estimate(condition, needs_hints=False) if is_threshold else self._hint(condition)
        )
        return self._decide(condition, default if likely is None else likely, "assumption")

    def _expect(self, condition: Expr, message: str = "") -> bool:
        hint = self._hint(condition)
        if hint is not None:
            return self._decide(condition, hint, "guard", message if hint else "")
        try:
            return self._decide(condition, True, "assertion", message)
        except ContradictionError:
            return False

    def _why_undecidable(self, expr: Expr) -> str:
        is_condition = nodes.type_of(expr) is bool
        need = (
            f"branches on whether {text(expr)}"
            if is_condition
            else f"needs the value of {text(expr)}"
        )
        lines = [f"{call_site()} {need}, which is not known."]
        unhinted = [self._symbols[name] for name in sorted(names_in(expr))]
        unhinted = [info for info in unhinted if info.hint is None]
        for info in unhinted:
            meaning = info.origin or "a size with no hint"
            lines.append(f"  {info.name} is {meaning}, made at {info.site}.")
        remedies = ["give the size a hint"] if all(info.origin is None for info in unhinted) else []
        remedies.append(
            "state what holds with gpufake.check(condition) before that line"
            if is_condition
            else "keep it symbolic: use .item() and .shape, not int(), float(), len() or range()"
        )
        remedies.append("or use --values placeholder to follow one path")
        return "\n".join([*lines, f"  Remedy: {'; '.join(remedies)}."])


@lru_cache(maxsize=65_536)
def _depth(expr: Expr) -> int:
    return isinstance(expr, nodes.Node) + max(map(_depth, expr.args), default=0)


def _symbols_in(value: Any) -> set[Expr]:
    if isinstance(value, tuple | list):
        return set().union(*map(_symbols_in, value))
    found = getattr(value, "free_symbols", ())
    return {symbol for symbol in found if not isinstance(symbol, nodes.FloatConstant)}
