"""Turns a condition that holds into facts: narrower ranges, and symbols to eliminate."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from gpufake.symbolic import nodes
from gpufake.symbolic.algebra import Algebra
from gpufake.symbolic.errors import ContradictionError
from gpufake.symbolic.nodes import FALSE, TRUE, Expr, constant, names_in
from gpufake.symbolic.polynomials import atoms_of, linear_coefficient, split
from gpufake.symbolic.printing import text
from gpufake.symbolic.ranges import Range, is_finite


class Learner:
    """`seniority` orders names: a symbol is only ever written in terms of more senior ones."""

    def __init__(self, algebra: Algebra, seniority: Callable[[str], tuple[int, ...]]) -> None:
        self._algebra = algebra
        self._facts = algebra.facts
        self._seniority = seniority

    def learn(self, condition: Expr) -> None:
        simplified = self._algebra.simplify(condition)
        if simplified is FALSE:
            raise ContradictionError(f"{text(condition)} contradicts what is already known")
        if simplified is TRUE:
            return
        operand = simplified.args[0]
        if isinstance(simplified, nodes.And):
            for part in simplified.args:
                self.learn(part)
        elif isinstance(simplified, nodes.NonNegative):
            self.narrow(operand, Range(0, inf))
        elif isinstance(simplified, nodes.IsZero):
            if not self._eliminate(operand):
                self.narrow(operand, Range(0, 0))
        elif isinstance(simplified, nodes.Not):
            self._exclude(operand)
        else:
            self._facts.put(self._facts.truths, simplified, True)

    def narrow(self, expr: Expr, allowed: Range) -> None:
        expr = self._algebra.simplify(expr)
        known = self._facts.bound(expr)
        if known.meet(allowed).is_empty:
            raise ContradictionError(f"{text(expr)} is in {known}, so it cannot be in {allowed}")
        if known.meet(allowed) == known:
            return
        factor, core, shift = split(expr)
        narrowed = known.meet(allowed).unscaled(factor, shift)
        if narrowed.is_empty:
            raise ContradictionError(f"{text(expr)} cannot be in {allowed}")
        self._facts.put(self._facts.ranges, core, narrowed)
        if core.is_Symbol and narrowed.is_single:
            self._replace(core, constant(narrowed.low))
        elif isinstance(core, nodes.Node):
            self._narrow_operands(core, narrowed)
        elif core.is_Symbol:
            for condition, truth in self._facts.about(self._facts.truths, core.name):
                if self._algebra.simplify(condition) is constant(not truth):
                    raise ContradictionError(f"{core} in {narrowed} contradicts a guard")

    def _narrow_operands(self, node: Expr, allowed: Range) -> None:
        if isinstance(node, nodes.FloorDiv) and node.args[1].is_Integer:
            divisor = node.args[1].p
            self.narrow(node.args[0], allowed.scaled(divisor).plus(Range(0, divisor - 1)))
        elif isinstance(node, nodes.Min | nodes.Max):
            shared = Range(allowed.low) if isinstance(node, nodes.Min) else Range(high=allowed.high)
            for side in node.args:
                self.narrow(side, shared)

    def _exclude(self, condition: Expr) -> None:
        if isinstance(condition, nodes.IsZero):
            known = self._facts.bound(condition.args[0])
            if 0 in known:  # Zero is one of its ends, so the range simply shrinks.
                self.narrow(condition.args[0], Range(1) if known.low == 0 else Range(high=-1))
                return
        self._facts.put(self._facts.truths, condition, False)

    def _eliminate(self, zero: Expr) -> bool:
        """Solve for the most junior symbol of an expression that is zero, if that is easy."""
        junior = max(names_in(zero), key=self._seniority)
        target = nodes.symbol(junior)
        coefficient = linear_coefficient(zero, target)
        is_nested = any(junior in names_in(atom) for atom in atoms_of(zero) if atom != target)
        if abs(coefficient) != 1 or is_nested:
            return False
        self._replace(target, target - coefficient * zero)
        return True

    def _replace(self, target: Expr, replacement: Expr) -> None:
        facts = self._facts
        ranges, truths = (facts.about(table, target.name) for table in (facts.ranges, facts.truths))
        facts.put(facts.replacements, target, replacement)
        # What was known of the old symbol now says something about the others.
        for core, allowed in ranges:
            if any(map(is_finite, allowed)):
                self.narrow(core, allowed)
        for condition, truth in truths:
            self.learn(condition if truth else nodes.Not(condition))
