"""Python's operators on arrays."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpufake.meta.tensor import FakeTensor
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Symbolic

if TYPE_CHECKING:
    from gpufake.cupy._core.array import ndarray
    from gpufake.cupy._core.ufunc import ufunc

_Operator: TypeAlias = "Callable[[Any, Any], ndarray]"

#: Filled as the ufuncs are defined, which is after the array class that they need.
OPERATOR_UFUNCS: dict[str, ufunc] = {}

_OWN_OPERANDS = (FakeTensor, int, float, complex, np.generic, Symbolic)
_POWER_SHORT_CUTS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}


def apply_foreign(name: str, array: Any, other: Any) -> Any:
    """Give an unknown right operand its chance, by NumPy's protocols."""
    if hasattr(other, "__array_ufunc__"):
        if other.__array_ufunc__ is None:
            return NotImplemented
    elif getattr(other, "__array_priority__", 0) > array.__array_priority__:
        return NotImplemented
    return getattr(np, name)(array, other)


def _forward(name: str) -> _Operator:
    def method(self: Any, other: Any) -> Any:
        if isinstance(other, _OWN_OPERANDS):
            return OPERATOR_UFUNCS[name]._binary(self, other)
        return apply_foreign(name, self, other)

    return method


def _reflected(name: str) -> _Operator:
    return lambda self, other: OPERATOR_UFUNCS[name]._binary(other, self)


def _in_place(name: str) -> _Operator:
    return lambda self, other: OPERATOR_UFUNCS[name]._run((self, other), (self,))


def _comparison(name: str) -> _Operator:
    forward = _forward(name)

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, np.ndarray) and not other.ndim:
            other = other.item()
        if name in ("equal", "not_equal") and _has_no_equality(other, name == "not_equal"):
            result = self._empty(self.shape, bool)
            result.fill(name == "not_equal")
            return result
        return forward(self, other)

    return method


def _has_no_equality(value: object, is_negated: bool) -> bool:
    if is_negated and value is not None and type(value).__ne__ is not object.__ne__:
        return False
    return value is None or type(value).__eq__ is object.__eq__


_general_power = _forward("power")


class Operators(FakeTensor):
    __slots__ = ()
    __array_priority__ = 100

    __add__, __radd__, __iadd__ = _forward("add"), _reflected("add"), _in_place("add")
    __sub__ = _forward("subtract")
    __rsub__, __isub__ = _reflected("subtract"), _in_place("subtract")
    __mul__ = _forward("multiply")
    __rmul__, __imul__ = _reflected("multiply"), _in_place("multiply")
    __truediv__ = _forward("true_divide")
    __rtruediv__, __itruediv__ = _reflected("true_divide"), _in_place("true_divide")
    __floordiv__ = _forward("floor_divide")
    __rfloordiv__, __ifloordiv__ = _reflected("floor_divide"), _in_place("floor_divide")
    __mod__ = _forward("remainder")
    __rmod__, __imod__ = _reflected("remainder"), _in_place("remainder")
    __divmod__, __rdivmod__ = _forward("divmod"), _reflected("divmod")
    __rpow__, __ipow__ = _reflected("power"), _in_place("power")
    __lshift__ = _forward("left_shift")
    __rlshift__, __ilshift__ = _reflected("left_shift"), _in_place("left_shift")
    __rshift__ = _forward("right_shift")
    __rrshift__, __irshift__ = _reflected("right_shift"), _in_place("right_shift")
    __and__ = _forward("bitwise_and")
    __rand__, __iand__ = _reflected("bitwise_and"), _in_place("bitwise_and")
    __or__ = _forward("bitwise_or")
    __ror__, __ior__ = _reflected("bitwise_or"), _in_place("bitwise_or")
    __xor__ = _forward("bitwise_xor")
    __rxor__, __ixor__ = _reflected("bitwise_xor"), _in_place("bitwise_xor")

    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __eq__: Any = _comparison("equal")
    __ne__: Any = _comparison("not_equal")
    __hash__: Any = None

    def __pow__(self, other: Any, modulo: Any = None) -> Any:
        # CuPy's short cuts have their own loops, so they change the result's type for some arrays.
        is_int, is_float = type(other) is int, type(other) is float
        if (is_float and other in _POWER_SHORT_CUTS) or (is_int and other == 2):
            dtype = self._layout.dtype.numpy
            keeps_type = dtype.kind in ("ifc" if is_int else "fc")
            function = OPERATOR_UFUNCS[_POWER_SHORT_CUTS[other]]
            return (
                function(self) if keeps_type else function(self, dtype=np.result_type(dtype, other))
            )
        return _general_power(self, other)

    def __neg__(self) -> Any:
        return OPERATOR_UFUNCS["negative"](self)

    def __pos__(self: Any) -> Any:
        if self._layout.dtype.kind != "b":
            return OPERATOR_UFUNCS["positive"](self)
        message = "Applying '+' to a non-numerical array is ill-defined. Returning a copy."
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
        return self.copy()

    def __abs__(self) -> Any:
        return OPERATOR_UFUNCS["absolute"](self)

    def __invert__(self) -> Any:
        return OPERATOR_UFUNCS["invert"](self)
