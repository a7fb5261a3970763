"""Symbols as a traced function sees them: as near to the ints and floats they stand for as can be.

To gpufake's own code they are ordinary symbols.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from gpufake.sites import is_own_file
from gpufake.symbolic.numbers import SymBool, SymFloat, SymInt
from gpufake.symbolic.sizes import fixed
from gpufake.tracing.errors import TRACING
from gpufake.tracing.graph.interception import THREAD
from gpufake.tracing.graph.kernel_scalars import value_for_numpy

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def _program_frame() -> FrameType | None:
    """The frame that is using a symbol, if it is the traced program's."""
    if THREAD.listener is None:
        return None
    frame = sys._getframe(2)
    if frame.f_code.co_name == "__instancecheck__" and frame.f_back is not None:
        frame = frame.f_back
    return None if is_own_file(frame.f_code.co_filename) else frame


def _has_formula(name: str, left: Any, right: Any) -> bool:
    """No formula gives a NumPy scalar or a complex number, or raises where Python would."""
    if any(issubclass(type(side), np.generic) for side in (left, right)):
        return False
    if name in ("truediv", "floordiv", "mod") and isinstance(right, SymFloat):
        return right.hint is None or bool(right != 0)
    is_root = name == "pow" and isinstance(right, float | SymFloat)
    if is_root and isinstance(left, SymInt | SymFloat | int | float):
        return getattr(left, "hint", left) is None or bool(left > 0)
    return True


def _overflows(power: Any) -> bool:
    """It is guarded, since Python raises even for a power that is not used."""
    try:
        return power.hint is not None and not abs(power) < sys.float_info.max
    except OverflowError:
        return True


def _operator(symbolic: Callable[[Any, Any], Any], name: str) -> Callable[[Any, Any], Any]:
    swaps, plain = name.startswith("r"), getattr(operator, name.removeprefix("r"))

    def apply(self: Any, other: Any) -> Any:
        if _program_frame() is None:
            return symbolic(self, other)
        if not _has_formula(name.removeprefix("r"), *((other, self) if swaps else (self, other))):
            value = self._specialize()
            return plain(other, value) if swaps else plain(value, other)
        result = symbolic(self, other)
        if name.endswith("pow") and isinstance(result, SymFloat) and _overflows(result):
            return plain(fixed(other), fixed(self)) if swaps else plain(fixed(self), fixed(other))
        return bool(result) if isinstance(result, SymBool) and result.hint is not None else result

    return apply


def _disguised(base: Any) -> Any:
    def claimed_class(self: Any) -> Any:
        return type(self) if _program_frame() is None else base.python_type

    def missing(self: Any, name: str) -> Any:
        if _program_frame() is not None:
            if name == "__array__":
                return lambda dtype=None, copy=None: np.array(
                    value_for_numpy(self, sys._getframe(1)), dtype
                )
            if hasattr(base.python_type, name):
                return getattr(self._specialize(), name)
        raise AttributeError(f"{base.python_type.__name__!r} object has no attribute {name!r}")

    def show(self: Any, spec: str | None = None) -> str:
        attempt = TRACING.attempt
        if attempt is not None and attempt.output.is_rendering:
            return attempt.output.placeholder(self, "")
        if attempt is None or (frame := _program_frame()) is None:
            return str(base.__repr__(self))
        return attempt.output.formatted(self, spec, frame)

    names = (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_COMPARISONS)
    members = {f"__{name}__": _operator(getattr(base, f"__{name}__"), name) for name in names}
    return type(
        base.__name__,
        (base,),
        {
            **members,
            "__slots__": (),
            "__hash__": base.__hash__,
            "__class__": property(claimed_class),
            "__getattr__": missing,
            "__repr__": show,
            "__format__": show,
        },
    )


CLASSES = {int: _disguised(SymInt), float: _disguised(SymFloat), bool: SymBool}
