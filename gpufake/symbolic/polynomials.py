"""Integer expressions as expanded polynomials over their symbols and nodes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

import sympy

from gpufake.symbolic.errors import SymbolicError
from gpufake.symbolic.nodes import Expr
from gpufake.symbolic.printing import text

#: Pairs of an atom and its exponent. An atom is a symbol or a node.
Monomial: TypeAlias = frozenset[tuple[Expr, int]]
Terms: TypeAlias = Mapping[Monomial, int]
ONE: Monomial = frozenset()

#: Powers of powers would make a short expression cost any amount of arithmetic.
MAX_DEGREE = 256
MAX_PRODUCT_TERMS = 1024

_cached = lru_cache(maxsize=65_536)


@_cached
def terms_of(expr: Expr) -> Terms:
    terms = {}
    for term in sympy.Add.make_args(expr):
        coefficient, factors = term.as_coeff_mul()
        if coefficient:
            powers = ((f.base, int(f.exp)) if f.is_Pow else (f, 1) for f in factors)
            terms[frozenset(powers)] = int(coefficient)
    return terms


def from_terms(terms: Terms) -> Expr:
    return sympy.Add(*(sympy.Mul(k, _product(monomial)) for monomial, k in terms.items() if k))


@_cached
def _product(monomial: Monomial) -> Expr:
    return sympy.Mul(*(atom if power == 1 else sympy.Pow(atom, power) for atom, power in monomial))


def multiply_terms(first: Terms, second: Terms) -> Terms:
    product: defaultdict[Monomial, int] = defaultdict(int)
    for left, a in first.items():
        for right, b in second.items():
            product[frozenset((Counter(dict(left)) + Counter(dict(right))).items())] += a * b
    return product


@_cached
def multiply(first: Expr, second: Expr) -> Expr:
    left, right = terms_of(first), terms_of(second)
    if (
        len(left) * len(right) > MAX_PRODUCT_TERMS
        or degree_of(left) + degree_of(right) > MAX_DEGREE
    ):
        raise SymbolicError("a product of symbols is too large to expand")
    if not (first.is_Add or second.is_Add):
        return first * second
    return from_terms(multiply_terms(left, right))


def degree_of(terms: Terms) -> int:
    return max((sum(power for _, power in monomial) for monomial in terms), default=0)


def substitute(expr: Expr, atom: Expr, replacement: Expr) -> Expr:
    """In the polynomial itself, and not inside its nodes."""
    terms = []
    for monomial, coefficient in terms_of(expr).items():
        power = dict(monomial).get(atom, 0)
        rest = from_terms({monomial - {(atom, power)}: coefficient})
        terms.append(reduce(multiply, [replacement] * power, rest))
    return sympy.Add(*terms)


def atoms_of(expr: Expr) -> list[Expr]:
    """In a fixed order, so that nothing depends on hashing."""
    return sorted({atom for monomial in terms_of(expr) for atom, _ in monomial}, key=text)


def linear_coefficient(expr: Expr, atom: Expr) -> int:
    """Its coefficient, if the atom stands alone in one term and is in no other; else 0."""
    holders = [monomial for monomial in terms_of(expr) if atom in dict(monomial)]
    return terms_of(expr)[holders[0]] if holders == [frozenset([(atom, 1)])] else 0


class Split(NamedTuple):
    """An expression as `factor * core + shift`. Facts about it are kept as facts about its core."""

    factor: int
    core: Expr
    shift: int


@_cached
def split(expr: Expr) -> Split:
    """Of an expression that is not a constant."""
    terms = dict(terms_of(expr))
    shift = terms.pop(ONE, 0)
    leading = min(terms, key=lambda monomial: text(_product(monomial)))
    factor = math.gcd(*terms.values()) * (1 if terms[leading] > 0 else -1)
    if factor == 1:
        return Split(1, expr.as_coeff_Add()[1], shift)
    return Split(factor, from_terms({m: k // factor for m, k in terms.items()}), shift)


@_cached
def cofactors(first: Expr, second: Expr) -> tuple[Expr, Expr, Expr]:
    """The greatest common divisor, and what is left of each."""
    atoms = list(dict.fromkeys(atoms_of(first) + atoms_of(second)))
    ring = sympy.ring([f"x{position}" for position in range(len(atoms))], sympy.ZZ)[0]

    def to_ring(expr: Expr) -> Expr:
        return ring(
            {tuple(dict(m).get(atom, 0) for atom in atoms): k for m, k in terms_of(expr).items()}
        )

    def from_ring(polynomial: Expr) -> Expr:
        return from_terms(
            {
                frozenset(pair for pair in zip(atoms, powers, strict=True) if pair[1]): int(k)
                for powers, k in polynomial.items()
            }
        )

    common, left, right = map(from_ring, to_ring(first).cofactors(to_ring(second)))
    return common, left, right
