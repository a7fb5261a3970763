"""The kinds of expression, as sympy classes, and what each means on Python numbers.

Integer expressions are sympy's own sums and products, kept expanded, over symbols and the nodes
here. sympy's floor, Mod, Min and Max are made for reals, and are slow and weak on integers. Floats
and conditions have nodes of their own, because sympy would reorder float arithmetic, and would take
`x == x` to be true of a NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import sympy

Expr: TypeAlias = Any

#: Every node class, by the name that event files use.
NODES: dict[str, type[Node]] = {}


class Node(sympy.Expr):  # type: ignore[misc]
    is_commutative = True

    #: The Python types of the result and of each operand.
    result: ClassVar[type]
    operands: ClassVar[tuple[type, ...]]
    compute: ClassVar[Callable[..., Any]]
    #: Python source, with {} for each operand.
    template: ClassVar[str]

    def __init_subclass__(
        cls, *, result: type, operands: tuple[type, ...], compute: Callable[..., Any], template: str
    ) -> None:
        super().__init_subclass__()
        cls.result, cls.operands, cls.template = result, operands, template
        cls.compute = staticmethod(compute)
        NODES[cls.__name__] = cls


_INTS, _FLOATS, _BOOLS = (int, int), (float, float), (bool, bool)


# fmt: off
class FloorDiv(Node, result=int, operands=_INTS, compute=operator.floordiv, template="{} // {}"): ...
class Mod(Node, result=int, operands=_INTS, compute=operator.mod, template="{} % {}"): ...
class Min(Node, result=int, operands=_INTS, compute=min, template="min({}, {})"): ...
class Max(Node, result=int, operands=_INTS, compute=max, template="max({}, {})"): ...
class Floor(Node, result=int, operands=(float,), compute=math.floor, template="floor({})"): ...
class Ceil(Node, result=int, operands=(float,), compute=math.ceil, template="ceil({})"): ...
class Trunc(Node, result=int, operands=(float,), compute=math.trunc, template="int({})"): ...
class Round(Node, result=int, operands=(float,), compute=round, template="round({})"): ...
class Indicator(Node, result=int, operands=(bool,), compute=int, template="int({})"): ...

class ToFloat(Node, result=float, operands=(int,), compute=float, template="float({})"): ...
class FloatAdd(Node, result=float, operands=_FLOATS, compute=operator.add, template="{} + {}"): ...
class FloatSub(Node, result=float, operands=_FLOATS, compute=operator.sub, template="{} - {}"): ...
class FloatMul(Node, result=float, operands=_FLOATS, compute=operator.mul, template="{} * {}"): ...
class FloatDiv(Node, result=float, operands=_FLOATS, compute=operator.truediv, template="{} / {}"): ...
class FloatPow(Node, result=float, operands=_FLOATS, compute=math.pow, template="pow({}, {})"): ...
class FloatAbs(Node, result=float, operands=(float,), compute=abs, template="abs({})"): ...

class IsZero(Node, result=bool, operands=(int,), compute=operator.not_, template="{} == 0"): ...
class NonNegative(Node, result=bool, operands=(int,), compute=lambda x: x >= 0, template="{} >= 0"): ...
class FloatEq(Node, result=bool, operands=_FLOATS, compute=operator.eq, template="{} == {}"): ...
class FloatLt(Node, result=bool, operands=_FLOATS, compute=operator.lt, template="{} < {}"): ...
class FloatLe(Node, result=bool, operands=_FLOATS, compute=operator.le, template="{} <= {}"): ...
class Not(Node, result=bool, operands=(bool,), compute=operator.not_, template="not {}"): ...
class And(Node, result=bool, operands=_BOOLS, compute=operator.and_, template="{} and {}"): ...
class Or(Node, result=bool, operands=_BOOLS, compute=operator.or_, template="{} or {}"): ...
# fmt: on


class FloatConstant(sympy.Symbol):  # type: ignore[misc]
    """Named by its repr. sympy's Float has no NaN, infinity or negative zero."""


TRUE, FALSE = sympy.true, sympy.false


def symbol(name: str, kind: type = int) -> Expr:
    return sympy.Symbol(name, integer=True) if kind is int else sympy.Symbol(name, real=True)


def constant(value: float) -> Expr:
    if isinstance(value, bool):
        return TRUE if value else FALSE
    return sympy.Integer(value) if isinstance(value, int) else FloatConstant(repr(value))


def value_of(expr: Expr) -> Any:
    """The Python number that an expression is; None if it is not a constant."""
    if expr is TRUE or expr is FALSE:
        return expr is TRUE
    if expr.is_Integer:
        return expr.p
    return float(expr.name) if isinstance(expr, FloatConstant) else None


def type_of(expr: Expr) -> type:
    if isinstance(expr, Node):
        return expr.result
    if expr is TRUE or expr is FALSE:
        return bool
    return float if expr.is_Symbol and not expr.is_integer else int


@lru_cache(maxsize=65_536)
def names_in(expr: Expr) -> frozenset[str]:
    if expr.is_Symbol and not isinstance(expr, FloatConstant):
        return frozenset([expr.name])
    return frozenset().union(*map(names_in, expr.args))


def compute(expr: Expr, values: Mapping[str, Any]) -> Any:
    """The value of an expression, in Python's own arithmetic."""
    if not expr.args:
        known = value_of(expr)
        return values[expr.name] if known is None else known
    operands = [compute(argument, values) for argument in expr.args]
    if expr.is_Add:
        return sum(operands)
    if expr.is_Mul:
        return math.prod(operands)
    return operands[0] ** operands[1] if expr.is_Pow else expr.compute(*operands)
