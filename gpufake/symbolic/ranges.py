"""Interval arithmetic on integers. Every result holds all the values that could arise."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import Any, NamedTuple, TypeAlias

#: An int, or plus or minus infinity.
Bound: TypeAlias = Any


class Range(NamedTuple):
    """From `low` to `high`, both included."""

    low: Bound = -inf
    high: Bound = inf

    def __str__(self) -> str:
        return f"[{self.low}, {self.high}]"

    @property
    def is_empty(self) -> bool:
        return bool(self.low > self.high)

    @property
    def is_single(self) -> bool:
        return bool(self.low == self.high)

    def holds(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)

    def meet(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high))

    def plus(self, other: Range) -> Range:
        return Range(_sum(self.low, other.low), _sum(self.high, other.high))

    def times(self, other: Range) -> Range:
        return hull(_product(a, b) for a in self for b in other)

    def scaled(self, factor: int, shift: int = 0) -> Range:
        return self.times(Range(factor, factor)).plus(Range(shift, shift))

    def unscaled(self, factor: int, shift: int = 0) -> Range:
        """The integers x for which `factor * x + shift` is in this range."""
        low, high = self.plus(Range(-shift, -shift)).scaled(1 if factor > 0 else -1)
        return Range(-_quotient(-low, abs(factor)), _quotient(high, abs(factor)))

    def power(self, exponent: int) -> Range:
        ends = hull(end**exponent for end in self)
        return Range(0, ends.high) if exponent % 2 == 0 and self.holds(0) else ends

    def floor_divided(self, divisor: Range) -> Range:
        """For the divisors that are not zero."""
        sides = [divisor.meet(Range(1, inf)), divisor.meet(Range(-inf, -1))]
        ends = [_quotient(a, b) for side in sides if not side.is_empty for a in self for b in side]
        return hull(ends) if ends else EVERYTHING

    def modulo(self, divisor: Range) -> Range:
        """Python's remainder, which has the divisor's sign."""
        if divisor.is_single and divisor.low:
            quotients = self.floor_divided(divisor)
            if quotients.is_single:
                return self.scaled(1, -quotients.low * divisor.low)
        result = Range(min(divisor.low + 1, 0), max(divisor.high - 1, 0))
        return result.meet(Range(0, self.high)) if self.low >= 0 and divisor.low >= 0 else result

    def minimum(self, other: Range) -> Range:
        return Range(min(self.low, other.low), min(self.high, other.high))

    def maximum(self, other: Range) -> Range:
        return Range(max(self.low, other.low), max(self.high, other.high))


EVERYTHING = Range()


def hull(values: Iterable[Bound]) -> Range:
    listed = list(values)
    return Range(min(listed), max(listed))


def is_finite(bound: Bound) -> bool:
    return bool(-inf < bound < inf)


# Mixing an int past 1e308 with a float overflows, so infinities are handled by their signs.


def _sum(first: Bound, second: Bound) -> Bound:
    if not is_finite(first):
        return first
    return first + second if is_finite(second) else second


def _product(first: Bound, second: Bound) -> Bound:
    if not first or not second:
        return 0
    if is_finite(first) and is_finite(second):
        return first * second
    return inf if (first > 0) == (second > 0) else -inf


def _quotient(dividend: Bound, divisor: Bound) -> Bound:
    same_sign = (dividend > 0) == (divisor > 0)
    if not is_finite(divisor):
        return 0 if same_sign or not dividend else -1
    if not is_finite(dividend):
        return inf if same_sign else -inf
    return dividend // divisor
