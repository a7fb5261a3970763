"""Builds expressions in their simplest form, given the facts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy

from gpufake.symbolic import nodes
from gpufake.symbolic.facts import Facts
from gpufake.symbolic.nodes import FALSE, TRUE, Expr, constant, value_of
from gpufake.symbolic.polynomials import (
    ONE,
    atoms_of,
    cofactors,
    from_terms,
    linear_coefficient,
    multiply,
    split,
    substitute,
    terms_of,
)
from gpufake.symbolic.printing import text


class Algebra:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._simplified: dict[Expr, Expr] = {}
        self._epoch = facts.epoch
        self._builders: dict[type, Callable[..., Expr]] = {
            nodes.FloorDiv: self._floor_divide,
            nodes.Mod: self._modulo,
            nodes.Min: lambda a, b: self._extreme(nodes.Min, a, b),
            nodes.Max: lambda a, b: self._extreme(nodes.Max, a, b),
            nodes.IsZero: self._is_zero,
            nodes.NonNegative: self._non_negative,
            nodes.Not: self._negate,
            nodes.And: lambda a, b: self._connect(nodes.And, a, b, FALSE),
            nodes.Or: lambda a, b: self._connect(nodes.Or, a, b, TRUE),
            nodes.FloatLt: lambda a, b: self._order_floats(nodes.FloatLt, a, b),
            nodes.FloatLe: lambda a, b: self._order_floats(nodes.FloatLe, a, b),
            nodes.Indicator: self._indicator,
            nodes.Floor: lambda a: self._round(nodes.Floor, a),
            nodes.Ceil: lambda a: self._round(nodes.Ceil, a),
            nodes.Trunc: lambda a: self._round(nodes.Trunc, a),
        }

    def simplify(self, expr: Expr) -> Expr:
        """Build an expression again, with all that has been learnt since."""
        if self._epoch != self.facts.epoch:
            self._simplified, self._epoch = {}, self.facts.epoch
        if not expr.args:
            replacement = self.facts.replacements.get(expr)
            return expr if replacement is None else self.simplify(replacement)
        if (result := self._simplified.get(expr)) is None:
            parts = [self.simplify(argument) for argument in expr.args]
            if isinstance(expr, nodes.Node):
                result = self.build(type(expr), *parts)
            elif expr.is_Add:
                result = sympy.Add(*parts)
            else:
                result = reduce(multiply, [parts[0]] * parts[1].p if expr.is_Pow else parts)
            self._simplified[expr] = result
        return result

    def build(self, kind: Any, *operands: Expr) -> Expr:
        """A node of that kind over simplified operands, or something simpler that equals it."""
        values = list(map(value_of, operands))
        if None not in values:
            return constant(kind.compute(*values))
        result = self._builders.get(kind, kind)(*operands)
        if not isinstance(result, nodes.Node):
            return result
        if result.result is bool:
            truth = self.facts.truths.get(result)
            return result if truth is None else constant(truth)
        if result.result is int and (found := self.facts.bound(result)).is_single:
            return constant(found.low)
        return result

    # Integers

    def _floor_divide(self, dividend: Expr, divisor: Expr) -> Expr:
        if not divisor.is_Integer:
            _, dividend, divisor = self._cancel(dividend, divisor)
            if not divisor.is_Integer:
                return nodes.FloorDiv(dividend, divisor)
        if divisor.p < 0:
            dividend, divisor = -dividend, -divisor
        whole, rest = _divide_terms(dividend, divisor.p)
        if rest.is_Integer:
            return whole
        factor, core, shift = split(rest)
        common = math.gcd(factor, divisor.p)
        factor, shift, size = factor // common, shift // common, divisor.p // common
        if factor == 1 and isinstance(core, nodes.FloorDiv) and core.args[1].is_Integer:
            inner, step = core.args
            return whole + self.build(nodes.FloorDiv, inner + shift * step, step * size)
        node = nodes.FloorDiv(factor * core + shift, sympy.Integer(size))
        return whole + self._constant_or(node)

    def _cancel(self, dividend: Expr, divisor: Expr) -> tuple[Expr, Expr, Expr]:
        """`cofactors`, knowing that n is `2 * (n // 2)` where n is even, and the like."""
        for atom in atoms_of(divisor):
            is_quotient = isinstance(atom, nodes.FloorDiv) and atom.args[0].is_Symbol
            if is_quotient and self.build(nodes.IsZero, self.build(nodes.Mod, *atom.args)) is TRUE:
                expanded = substitute(dividend, atom.args[0], multiply(atom, atom.args[1]))
                if atom in atoms_of((parts := cofactors(expanded, divisor))[0]):
                    return parts
        return cofactors(dividend, divisor)

    def _modulo(self, dividend: Expr, divisor: Expr) -> Expr:
        if not divisor.is_Integer:
            common, rest, reduced = self._cancel(dividend, divisor)
            if common != 1:
                return multiply(common, self.build(nodes.Mod, rest, reduced))
            is_inside = self._is_at_least(dividend, 0) and self._is_at_least(divisor - dividend, 1)
            return dividend if is_inside else nodes.Mod(dividend, divisor)
        if divisor.p < 0:
            return -self.build(nodes.Mod, -dividend, -divisor)
        size = divisor.p
        for atom in atoms_of(dividend):
            is_coarser = isinstance(atom, nodes.Mod) and (value_of(atom.args[1]) or 0) % size == 0
            if is_coarser and atom.args[1].is_Integer and (k := linear_coefficient(dividend, atom)):
                return self.build(nodes.Mod, dividend + k * (atom.args[0] - atom), divisor)
        if (
            quotients := self.facts.bound(dividend).floor_divided(self.facts.bound(divisor))
        ).is_single:
            return dividend - quotients.low * size
        rest = from_terms({monomial: k % size for monomial, k in terms_of(dividend).items()})
        if rest.is_Integer:
            return rest
        factor, core, shift = split(rest)
        if (common := math.gcd(factor, size)) == 1:
            return nodes.Mod(rest, divisor)
        reduced = factor // common * core + shift // common
        return common * self.build(nodes.Mod, reduced, divisor // common) + shift % common

    def _extreme(self, kind: Any, first: Expr, second: Expr) -> Expr:
        sign = 1 if kind is nodes.Max else -1
        if self._is_at_least(sign * (first - second), 0):
            return first
        if self._is_at_least(sign * (second - first), 0):
            return second
        return kind(*sorted([first, second], key=lambda side: (side.is_Integer, text(side))))

    def _round(self, kind: Any, value: Expr) -> Expr:
        """`ceil(n / 4)` is integer arithmetic, wherever floats are exact enough to agree."""
        if isinstance(value, nodes.FloatDiv) and isinstance(value.args[0], nodes.ToFloat):
            dividend, divisor = value.args[0].args[0], value_of(value.args[1])
            low, high = self.facts.bound(dividend)
            is_exact = low >= 0 and high < 2**52 and divisor is not None and 0 < divisor < 2**52
            if is_exact and divisor.is_integer():
                carry = int(divisor) - 1 if kind is nodes.Ceil else 0
                return self.build(nodes.FloorDiv, dividend + carry, constant(int(divisor)))
        return kind(value)

    def _indicator(self, condition: Expr) -> Expr:
        """A bool that stands for data is `u == 1`, for a `u` that is 0 or 1."""
        if isinstance(condition, nodes.IsZero) and self.facts.bound(condition.args[0]) == (-1, 0):
            return condition.args[0] + 1
        return nodes.Indicator(condition)

    def _constant_or(self, expr: Expr) -> Expr:
        found = self.facts.bound(expr)
        return constant(found.low) if found.is_single else expr

    def _is_at_least(self, expr: Expr, least: int) -> bool:
        return bool(self.facts.bound(expr).low >= least)

    # Conditions

    def _is_zero(self, expr: Expr) -> Expr:
        expr = self._with_remainders(expr)
        found = self.facts.bound(expr)
        if not found.holds(0) or found.is_single:
            return constant(found.holds(0))
        factor, core, shift = split(expr)
        if shift % factor:
            return FALSE
        expr = core + shift // factor
        # A factor of every term that cannot be zero plays no part.
        for atom in atoms_of(expr):
            is_common = all(atom in dict(monomial) for monomial in terms_of(expr))
            if is_common and atom != expr and self.build(nodes.IsZero, atom) is FALSE:
                return self.build(nodes.IsZero, cofactors(expr, atom)[1])
        for atom in atoms_of(expr):
            k = linear_coefficient(expr, atom)
            if isinstance(atom, nodes.Min | nodes.Max) and abs(k) == 1:
                # min(a, b) == a says that a <= b.
                target, sign = atom - k * expr, 1 if isinstance(atom, nodes.Max) else -1
                if target in atom.args:
                    return self.build(nodes.NonNegative, sign * (2 * target - sum(atom.args)))
        return nodes.IsZero(expr)

    def _non_negative(self, expr: Expr) -> Expr:
        expr = self._with_remainders(expr)
        low, high = self.facts.bound(expr)
        if low >= 0 or high < 0:
            return constant(low >= 0)
        factor, core, shift = split(expr)
        return nodes.NonNegative((core if factor > 0 else -core) + shift // abs(factor))

    def _with_remainders(self, expr: Expr) -> Expr:
        """Write `b * (a // b)` as `a - a % b` if that is shorter, so `2*(n//2) == n` is parity."""
        for atom in atoms_of(expr):
            if not isinstance(atom, nodes.FloorDiv):
                continue
            dividend, divisor = atom.args
            holders = {m: k for m, k in terms_of(expr).items() if (atom, 1) in m}
            part = from_terms(holders)
            _, multiple, left_over = cofactors(part, multiply(atom, divisor))
            if holders and left_over == 1:
                exact = dividend - self.build(nodes.Mod, dividend, divisor)
                rewritten = expr - part + multiply(multiple, exact)
                if len(terms_of(rewritten)) < len(terms_of(expr)):
                    expr = rewritten
        return expr

    def _negate(self, condition: Expr) -> Expr:
        if isinstance(condition, nodes.Not):
            return condition.args[0]
        if isinstance(condition, nodes.NonNegative):
            return self.build(nodes.NonNegative, -condition.args[0] - 1)
        if isinstance(condition, nodes.And | nodes.Or):
            opposite = nodes.Or if isinstance(condition, nodes.And) else nodes.And
            return self.build(opposite, *(self.build(nodes.Not, side) for side in condition.args))
        return nodes.Not(condition)

    def _order_floats(self, kind: Any, first: Expr, second: Expr) -> Expr:
        left, right = self.facts.bound_float(first), self.facts.bound_float(second)
        if left and right:
            if kind.compute(left.high, right.low):
                return TRUE
            if not kind.compute(left.low, right.high):
                return FALSE
        return kind(first, second)

    def _connect(self, kind: Any, first: Expr, second: Expr, decisive: Expr) -> Expr:
        if first is decisive or second is decisive:
            return decisive
        if value_of(first) is not None or first == second:
            return second
        if value_of(second) is not None:
            return first
        # Negating a compound would rebuild all of it, at every level of a chain.
        are_simple = not any(isinstance(side, nodes.And | nodes.Or) for side in (first, second))
        return decisive if are_simple and self._negate(first) == second else kind(first, second)


def _divide_terms(dividend: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`whole` and `rest`, where `dividend == divisor * whole + rest`."""
    whole = {m: k // divisor for m, k in terms_of(dividend).items() if m == ONE or k % divisor == 0}
    return from_terms(whole), dividend - divisor * from_terms(whole)
