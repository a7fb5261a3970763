"""What is known of an environment's symbols, and the range that follows for any expression."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

from gpufake.symbolic import nodes, polynomials
from gpufake.symbolic.nodes import Expr
from gpufake.symbolic.polynomials import (
    ONE,
    Terms,
    atoms_of,
    degree_of,
    linear_coefficient,
    split,
    terms_of,
)
from gpufake.symbolic.printing import text
from gpufake.symbolic.ranges import EVERYTHING, Range, hull, is_finite

_MISSING = object()
# Each way of tightening a range recurses, and some branch, so their depth is limited.
_DEPTH = 3
_FEW_NODES, _MANY_TERMS = 3, 6
_MAX_SHIFTED_TERMS = 256


class Facts:
    """Facts only grow, and each change can be undone until `commit`."""

    def __init__(self) -> None:
        #: By the core of an integer expression; a symbol is its own core.
        self.ranges: dict[Expr, Range] = {}
        #: Symbols that an equality has eliminated.
        self.replacements: dict[Expr, Expr] = {}
        #: The conditions that hold and that no range expresses.
        self.truths: dict[Expr, bool] = {}
        #: Changes whenever an old expression may have become simpler.
        self.epoch = 0
        self._undo: list[tuple[dict[Expr, Any], Expr, Any]] = []
        #: For each name, the keys that have held it. Some may have been rolled back since.
        self._mentions: defaultdict[str, dict[Expr, None]] = defaultdict(dict)
        self._bounds: dict[tuple[Expr, int], Range] = {}

    def put(self, table: dict[Any, Any], key: Any, value: Any, *, is_new: bool = False) -> None:
        """`is_new` says that the fact is about a symbol which no expression holds yet."""
        self._undo.append((table, key, table.get(key, _MISSING)))
        table[key] = value
        if table is self.ranges or table is self.truths:
            for name in nodes.names_in(key):
                self._mentions[name][key] = None
        if not is_new:
            self._advance()

    def about(self, table: dict[Expr, Any], name: str) -> list[tuple[Expr, Any]]:
        """The ranges, or the truths, that involve a symbol. Failed calls don't affect the order."""
        return [(key, table[key]) for key in sorted(self._mentions[name], key=text) if key in table]

    def commit(self) -> None:
        self._undo.clear()

    def roll_back(self) -> None:
        while self._undo:
            table, key, old = self._undo.pop()
            if old is _MISSING:
                del table[key]
            else:
                table[key] = old
        self._advance()

    def _advance(self) -> None:
        self.epoch += 1
        self._bounds.clear()

    def bound(self, expr: Expr, depth: int = _DEPTH) -> Range:
        """A range that holds every value of an integer expression."""
        if expr.is_Integer:
            return Range(expr.p, expr.p)
        if expr.is_Symbol:
            return self.ranges.get(expr, EVERYTHING)
        known = self._bounds.get((expr, depth))
        if known is None:
            factor, core, shift = split(expr)
            found = self._bound_core(core, depth).meet(self.ranges.get(core, EVERYTHING))
            known = self._bounds[expr, depth] = found.scaled(factor, shift)
        return known

    def _bound_core(self, core: Expr, depth: int) -> Range:
        if core.is_Symbol:
            return EVERYTHING
        if isinstance(core, nodes.Node):
            return self._bound_node(core, depth)
        result = Range(0, 0)
        for monomial, coefficient in terms_of(core).items():
            term = Range(coefficient, coefficient)
            for atom, power in monomial:
                term = term.times(self.bound(atom, depth).power(power))
            result = result.plus(term)
        if not core.is_Add:
            return result
        # Terms that share a symbol move together, which term-by-term arithmetic cannot see.
        if degree_of(terms_of(core)) > 1:
            result = result.meet(self._bound_shifted(core, depth))
        atoms = [atom for atom in atoms_of(core) if not atom.is_Symbol]
        if len(atoms) > _FEW_NODES:
            depth = min(depth, 1) if len(core.args) <= _MANY_TERMS else 0
        for atom in atoms if depth else ():
            if coefficient := linear_coefficient(core, atom):
                result = result.meet(self._bound_through(core, atom, coefficient, depth - 1))
        return result

    def _bound_node(self, node: Expr, depth: int) -> Range:
        if node.operands == (int, int):
            combine = {
                nodes.FloorDiv: Range.floor_divided,
                nodes.Mod: Range.modulo,
                nodes.Min: Range.minimum,
                nodes.Max: Range.maximum,
            }[type(node)]
            return combine(*(self.bound(argument, depth) for argument in node.args))
        if isinstance(node, nodes.Indicator):
            return Range(0, 1)
        floats = self.bound_float(node.args[0])
        return EVERYTHING if floats is None else Range(*map(node.compute, floats))

    def _bound_shifted(self, core: Expr, depth: int) -> Range:
        """Count each atom from its least value. If every term then rises, or falls, 0 is an end."""
        lows = {atom: self.bound(atom, depth).low for atom in atoms_of(core)}
        if not all(map(is_finite, lows.values())):
            return EVERYTHING
        total: defaultdict[Any, int] = defaultdict(int)
        for monomial, coefficient in terms_of(core).items():
            product: Terms = {ONE: coefficient}
            for atom, power in monomial:
                for _ in range(power):
                    shifted = {frozenset([(atom, 1)]): 1, ONE: lows[atom]}
                    product = polynomials.multiply_terms(product, shifted)
                    if len(product) > _MAX_SHIFTED_TERMS:
                        return EVERYTHING
            for part, value in product.items():
                total[part] += value
        start = total.pop(ONE, 0)
        rises, falls = (all(sign * k >= 0 for k in total.values()) for sign in (1, -1))
        return Range(start if rises else -math.inf, start if falls else math.inf)

    def _bound_through(self, core: Expr, atom: Expr, coefficient: int, depth: int) -> Range:
        """Look inside a node that stands alone in one term."""
        rest = core - coefficient * atom
        if isinstance(atom, nodes.Min | nodes.Max):
            first, second = (self.bound(rest + coefficient * side, depth) for side in atom.args)
            is_lesser = isinstance(atom, nodes.Min) == (coefficient > 0)
            return first.minimum(second) if is_lesser else first.maximum(second)
        if isinstance(atom, nodes.FloorDiv) and atom.args[1].is_Integer:
            dividend, divisor = atom.args[0], atom.args[1].p
            remainder = Range(0, divisor - 1).scaled(-coefficient)
            scaled = self.bound(divisor * rest + coefficient * dividend, depth)
            return scaled.plus(remainder).unscaled(divisor)
        return EVERYTHING

    def bound_float(self, expr: Expr) -> Range | None:
        """The finite range of a float expression; None if it could be anything, NaN included."""
        ends: list[float] = []
        try:
            if isinstance(expr, nodes.FloatConstant):
                ends = [nodes.value_of(expr)]
            elif isinstance(expr, nodes.ToFloat):
                ends = list(map(float, self.bound(expr.args[0])))
            elif isinstance(
                expr, nodes.FloatAdd | nodes.FloatSub | nodes.FloatMul | nodes.FloatDiv
            ):
                # Rounding keeps order, so the ends come from the operands' ends.
                first, second = map(self.bound_float, expr.args)
                if first and second and not (isinstance(expr, nodes.FloatDiv) and second.holds(0)):
                    ends = [expr.compute(a, b) for a in first for b in second]
        except OverflowError:
            return None
        return hull(ends) if ends and all(map(is_finite, ends)) else None
