"""Symbolic ints, floats and bools, which programs use as they would use Python's own."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufake.sites import is_hashed_by_program
from gpufake.symbolic import nodes
from gpufake.symbolic.errors import SymbolicError
from gpufake.symbolic.nodes import Expr
from gpufake.symbolic.polynomials import multiply
from gpufake.symbolic.printing import text
from gpufake.symbolic.sizes import Symbolic, SymbolicCondition, expect

if TYPE_CHECKING:
    from gpufake.symbolic.decisions import Decisions

_MAX_EXPONENT = 64
_Plain = Callable[[Any, Any], Any]
_Build = Callable[["Decisions", Expr, Expr], Expr]


class SymbolicValue(Symbolic):
    """There is one object for each expression of an environment, so memos can key on identity.

    A result that turns out to be a constant is a plain Python number.
    """

    __slots__ = ("_epoch", "_expr", "env")
    # NumPy's scalars then leave mixed arithmetic to us.
    __array_ufunc__ = None

    def __init__(self, env: Decisions, expr: Expr) -> None:
        self.env = env
        self._expr = expr
        self._epoch = env._facts.epoch

    @property
    def expr(self) -> Expr:
        """The sympy expression, simplified by all that is known so far."""
        if self._epoch != self.env._facts.epoch:
            self._expr, self._epoch = self.env._algebra.simplify(self._expr), self.env._facts.epoch
        return self._expr

    @property
    def hint(self) -> Any:
        """The value at the symbols' hints; None if one has none."""
        return self.env._hint(self.expr)

    def estimate(self) -> Any:
        return self.env._estimate(self.expr)

    def settled(self) -> Any:
        plain = nodes.value_of(self.expr)
        return self if plain is None else plain

    def __hash__(self) -> int:
        """By identity in gpufake's memos. In `n in {1, 2}` that would be a silent wrong answer."""
        return hash(self._specialize()) if is_hashed_by_program() else id(self)

    def __repr__(self) -> str:
        return text(self.expr)

    def __format__(self, format_spec: str) -> str:
        """A formula has no digits to format, and printing one should not fix its value."""
        return repr(self)

    def __deepcopy__(self, memo: Any) -> SymbolicValue:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.python_type, (self._specialize(),)

    def _specialize(self) -> Any:
        return self.env._specialize(self.expr)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __int__(self) -> int:
        return int(self._specialize())

    def __float__(self) -> float:
        return float(self._specialize())

    def __complex__(self) -> complex:
        return complex(self._specialize())


def _as_type(env: Decisions, expr: Expr, wanted: type) -> Expr:
    if nodes.type_of(expr) is bool and wanted is not bool:
        expr = env._algebra.build(nodes.Indicator, expr)
    if nodes.type_of(expr) is int and wanted is float:
        expr = env._algebra.build(nodes.ToFloat, expr)
    return expr


def _operator(
    plain: _Plain, on_ints: _Build | None, on_floats: _Build | None, *, swap: bool = False
) -> Any:
    """Python's promotion, around one way of building for ints and one for floats."""

    def on_value(self: SymbolicValue, other: Any) -> Any:
        """No formula holds a complex number or a host array, so those need the value."""
        if not isinstance(other, numbers.Number | np.ndarray | SymbolicValue):
            return NotImplemented
        value = self._specialize()
        return plain(other, value) if swap else plain(value, other)

    def apply(self: SymbolicValue, other: Any) -> Any:
        env = self.env
        # The environment keeps its values alive, and an id is much quicker to hash.
        key = (apply, id(self), type(other), other)
        try:
            return env._memo[key]
        except KeyError:
            pass
        except TypeError:  # Unhashable.
            return on_value(self, other)
        if isinstance(other, SymbolicValue | int | float | np.integer | np.floating | np.bool_):
            theirs = env._expr_of(other)
        else:
            return on_value(self, other)
        operands = (theirs, self.expr) if swap else (self.expr, theirs)
        has_float = on_ints is None or float in map(nodes.type_of, operands)
        build = on_floats if has_float else on_ints
        if build is None:
            return on_value(self, other)
        result = build(
            env, *(_as_type(env, side, float if has_float else int) for side in operands)
        )
        # 0.0 and -0.0 are one key, so results with floats are not kept.
        return env._wrap(result) if has_float else env._remember(key, result)

    return apply


def _node(kind: type) -> _Build:
    return lambda env, first, second: env._algebra.build(kind, first, second)


def _division(kind: type) -> _Build:
    def build(env: Decisions, dividend: Expr, divisor: Expr) -> Expr:
        checked = divisor.args[0] if isinstance(divisor, nodes.ToFloat) else divisor
        is_checkable = nodes.type_of(checked) is int or nodes.value_of(checked) is not None
        if is_checkable and not expect(env._wrap(checked) != 0):
            raise ZeroDivisionError("division by zero")
        return env._algebra.build(kind, *map(env._algebra.simplify, (dividend, divisor)))

    return build


def _difference(kind: type, shift: int = 0) -> _Build:
    return lambda env, first, second: env._algebra.build(kind, second - first + shift)


def _negated(build: _Build) -> _Build:
    return lambda env, first, second: env._algebra.build(nodes.Not, build(env, first, second))


def _power(env: Decisions, base: Expr, exponent: Expr) -> Expr:
    times = env._specialize(exponent)
    base = env._algebra.simplify(base)
    if times < 0:
        if not expect(env._wrap(base) != 0):
            raise ZeroDivisionError("0 cannot be raised to a negative power")
        floats = (_as_type(env, side, float) for side in (base, nodes.constant(times)))
        return env._algebra.build(nodes.FloatPow, *floats)
    if times > _MAX_EXPONENT and not base.is_Integer:
        raise SymbolicError(f"a symbol cannot be raised to a power above {_MAX_EXPONENT}")
    return base**times if base.is_Integer else reduce(multiply, [base] * times, nodes.constant(1))


def _shift(combine: _Build) -> _Build:
    return lambda env, value, bits: combine(env, value, nodes.constant(1 << env._specialize(bits)))


def _add(env: Decisions, first: Expr, second: Expr) -> Expr:
    return first + second


def _subtract(env: Decisions, first: Expr, second: Expr) -> Expr:
    return first - second


def _multiply(env: Decisions, first: Expr, second: Expr) -> Expr:
    return multiply(first, second)


def _both_ways(plain: _Plain, on_ints: _Build | None, on_floats: _Build | None) -> tuple[Any, Any]:
    return _operator(plain, on_ints, on_floats), _operator(plain, on_ints, on_floats, swap=True)


class _Number(SymbolicValue):
    __slots__ = ()

    __add__, __radd__ = _both_ways(operator.add, _add, _node(nodes.FloatAdd))
    __sub__, __rsub__ = _both_ways(operator.sub, _subtract, _node(nodes.FloatSub))
    __mul__, __rmul__ = _both_ways(operator.mul, _multiply, _node(nodes.FloatMul))
    __truediv__, __rtruediv__ = _both_ways(operator.truediv, None, _division(nodes.FloatDiv))
    __floordiv__, __rfloordiv__ = _both_ways(
        operator.floordiv, _division(nodes.FloorDiv), _division(nodes.FloatFloorDiv)
    )
    __mod__, __rmod__ = _both_ways(operator.mod, _division(nodes.Mod), _division(nodes.FloatMod))
    __pow__, __rpow__ = _both_ways(operator.pow, _power, _node(nodes.FloatPow))
    __lshift__, __rlshift__ = _both_ways(operator.lshift, _shift(_multiply), None)
    __rshift__, __rrshift__ = _both_ways(operator.rshift, _shift(_node(nodes.FloorDiv)), None)
    __lt__, __gt__ = _both_ways(
        operator.lt, _difference(nodes.NonNegative, -1), _node(nodes.FloatLt)
    )
    __le__, __ge__ = _both_ways(operator.le, _difference(nodes.NonNegative), _node(nodes.FloatLe))
    __eq__: Any = _operator(operator.eq, _difference(nodes.IsZero), _node(nodes.FloatEq))
    __ne__: Any = _operator(
        operator.ne, _negated(_difference(nodes.IsZero)), _negated(_node(nodes.FloatEq))
    )
    __hash__ = SymbolicValue.__hash__

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self * 1

    def _apply(self, kind: type) -> Any:
        return self.env._wrap(self.env._algebra.build(kind, self.expr))


class SymInt(_Number):
    __slots__ = ()
    python_type = int

    maximum = _operator(max, _node(nodes.Max), None)
    minimum = _operator(min, _node(nodes.Min), None)

    def __index__(self) -> int:
        return int(self)

    def __abs__(self) -> Any:
        return self.maximum(-self)

    def __invert__(self) -> Any:
        return -self - 1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __and__(self, other: Any) -> Any:
        """A mask of low bits is a remainder. Any other needs the value."""
        is_low_mask = type(other) is int and other >= 0 and not other & (other + 1)
        return self % (other + 1) if is_low_mask else int(self) & other

    def __or__(self, other: Any) -> Any:
        return int(self) | other

    def __xor__(self, other: Any) -> Any:
        return int(self) ^ other

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __round__(self, digits: int | None = None) -> Any:
        return self if (digits or 0) >= 0 else round(int(self), digits)

    def __floor__(self) -> SymInt:
        return self

    __ceil__ = __trunc__ = __floor__

    def bit_length(self) -> int:
        return int(self).bit_length()


class SymFloat(_Number):
    __slots__ = ()
    python_type = float

    def __int__(self) -> int:
        return int(self.__trunc__())

    def __abs__(self) -> Any:
        return self._apply(nodes.FloatAbs)

    def __floor__(self) -> Any:
        return self._apply(nodes.Floor)

    def __ceil__(self) -> Any:
        return self._apply(nodes.Ceil)

    def __trunc__(self) -> Any:
        return self._apply(nodes.Trunc)

    def __round__(self, digits: int | None = None) -> Any:
        return self._apply(nodes.Round) if digits is None else round(float(self), digits)


class SymBool(_Number, SymbolicCondition):
    """`&`, `|` and `^` build conditions. `and`, `or` and `not` need the value."""

    __slots__ = ()
    python_type = bool

    def __bool__(self) -> bool:
        return bool(self._specialize())

    def __index__(self) -> int:
        return int(self)

    def _connect(self, kind: type, other: Any) -> Any:
        if not isinstance(other, bool | np.bool_ | SymBool):
            return NotImplemented
        theirs = self.env._expr_of(other if isinstance(other, SymBool) else bool(other))
        return self.env._wrap(self.env._algebra.build(kind, self.expr, theirs))

    def __and__(self, other: Any) -> Any:
        return self._connect(nodes.And, other)

    def __or__(self, other: Any) -> Any:
        return self._connect(nodes.Or, other)

    def __xor__(self, other: Any) -> Any:
        if not isinstance(other, bool | np.bool_ | SymBool):
            return NotImplemented
        negation = self._apply(nodes.Not)
        return (negation & other) | (self & (other ^ True))

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Any:
        """A condition that is decided is a plain bool, on which `~` could not mean "not"."""
        raise SymbolicError(f"~ does not negate a bool; write ({self}) ^ True")

    def __abs__(self) -> Any:
        return +self

    def known_true(self) -> bool:
        return self.expr is nodes.TRUE

    def guard_or(self, default: bool) -> bool:
        return self.env._guard_or(self.expr, default)

    def assume_or(self, default: bool) -> bool:
        return self.env._assume_or(self.expr, default)

    def expect(self, message: str = "") -> bool:
        return self.env._expect(self.expr, message)


CLASSES: dict[type, type[SymbolicValue]] = {int: SymInt, float: SymFloat, bool: SymBool}
