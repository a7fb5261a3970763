"""What a rule may ask of a size that could be a symbol. Plain ints never load sympy.

A bare `if n == 1` on a symbol adds a guard, or raises where the symbol has no hint. Rules say what
they mean instead:

* `expect`, for a condition that a valid call must meet;
* `guard_or_false`, for a special case whose shapes the general path also gets right;
* `assume_or_false`, for a choice between two paths that both get the shapes right;
* `guard_likely`, for such a choice where one of the paths ends in an error;
* `known_true`, for a short cut that changes no result.
"""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias


class Symbolic:
    """Base of symbolic ints, floats and bools."""

    __slots__ = ()

    #: The Python type that the symbol stands for.
    python_type: ClassVar[type]

    @abstractmethod
    def estimate(self) -> Any:
        """The value with sizes at their hints and data at its upper bounds, or None."""

    @abstractmethod
    def settled(self) -> Any:
        """The plain number, if what has been learnt since leaves only one; else the symbol."""


# Not an ABCMeta class, since isinstance on one is several times slower.
class SymbolicCondition(Symbolic):
    __slots__ = ()

    @abstractmethod
    def known_true(self) -> bool: ...

    @abstractmethod
    def guard_or(self, default: bool) -> bool: ...

    @abstractmethod
    def assume_or(self, default: bool) -> bool: ...

    @abstractmethod
    def expect(self, message: str = "") -> bool: ...


# A size is `int | SymInt`. SymInt has int's operators, so type checkers are shown the int alone.
if TYPE_CHECKING:
    Size: TypeAlias = int
else:
    Size = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]
Condition: TypeAlias = bool | SymbolicCondition


def as_size(value: Any) -> Size:
    """`operator.index`, except that a symbol stays a symbol."""
    if type(value) is int or isinstance(value, Symbolic):
        return value  # type: ignore[return-value]
    return operator.index(value)


def fixed(number: Any) -> Any:
    """A symbol's value, which is guarded from then on. Anything else is given back."""
    given: Any = number
    return given._specialize() if isinstance(number, Symbolic) else number


def known_true(condition: Condition) -> bool:
    """True only if it holds at every size. Adds no guard."""
    return condition.known_true() if isinstance(condition, SymbolicCondition) else bool(condition)


def guard_or_false(condition: Condition) -> bool:
    """The answer, guarded if it rests on a hint; False where it cannot be decided."""
    return (
        condition.guard_or(False) if isinstance(condition, SymbolicCondition) else bool(condition)
    )


def guard_or_true(condition: Condition) -> bool:
    """The answer, guarded if it rests on a hint; True where it cannot be decided."""
    return condition.guard_or(True) if isinstance(condition, SymbolicCondition) else bool(condition)


def assume_or_false(condition: Condition) -> bool:
    """The answer by the hints, or False. It adds no guard, only an assumption."""
    if isinstance(condition, SymbolicCondition):
        return condition.assume_or(False)
    return bool(condition)


def expect(condition: Condition) -> bool:
    """The answer, guarded if it rests on a hint. If undecidable, it is asserted from now on."""
    return condition.expect() if isinstance(condition, SymbolicCondition) else bool(condition)


def guard_likely(condition: Condition) -> bool:
    """The answer of `assume_or_false`, guarded or asserted, so that an error may rest on it."""
    answer = assume_or_false(condition)
    if isinstance(condition, SymbolicCondition):
        expect(operator.xor(condition, not answer))
    return answer


def expect_same(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """`expect` for the equality of two shapes."""
    return first is second or (
        len(first) == len(second) and all(map(expect, map(operator.eq, first, second)))
    )


def guard_same(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """`guard_or_false` for the equality of two shapes."""
    return first is second or (
        len(first) == len(second) and all(map(guard_or_false, map(operator.eq, first, second)))
    )


def sym_max(first: Any, second: Any) -> Size:
    """`max` that needs no guard."""
    if isinstance(second, Symbolic):
        first, second = second, first
    larger: Size = first.maximum(second) if hasattr(first, "maximum") else max(first, second)
    return larger


def sym_min(first: Any, second: Any) -> Size:
    """`min` that needs no guard."""
    if isinstance(second, Symbolic):
        first, second = second, first
    smaller: Size = first.minimum(second) if hasattr(first, "minimum") else min(first, second)
    return smaller


def estimate(size: Any) -> int | None:
    """A number for analyses that need one. Asking adds no guard."""
    likely: int | None = size.estimate() if isinstance(size, Symbolic) else size
    return likely


def settled(size: Any) -> Size:
    plain: Size = size.settled() if isinstance(size, Symbolic) else size
    return plain


def ceil_div(numerator: Size, denominator: Size) -> Size:
    return (numerator + denominator - 1) // denominator
