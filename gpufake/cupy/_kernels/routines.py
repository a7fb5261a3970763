"""The CUDA source of each ufunc's loops, which `cupyx.jit` puts into kernels.

Most are in the wheel's Python files, which are run here just to hear what they define.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import numpy as np

from gpufake.cupy._core import ufunc
from gpufake.cupy._wheel import loader
from gpufake.errors import UnsupportedError

_DEFINING_MODULES = (
    *(f"cupy._logic.{each}" for each in ("comparison", "content", "ops")),
    *(f"cupy._math.{each}" for each in ("arithmetic", "explog", "floating", "hyperbolic")),
    *(f"cupy._math.{each}" for each in ("misc", "rational", "rounding", "special")),
    "cupy._math.trigonometric",
)
_WHOLE_POWER = """
template <typename T> __device__ T _whole_power(T base, T exponent) {
  if (exponent < 0) return base == 1 || (base == -1 && !(exponent & 1)) ? 1 : base == -1 ? -1 : 0;
  T result = 1;
  for (; exponent; exponent >>= 1, base *= base) if (exponent & 1) result *= base;
  return result;
}
"""
_REMAINDER = "in0 - _floor_divide(in0, in1) * in1"
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_BIT_OPERATORS = {
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
}
#: Those that the wheel has only in compiled form: by the codes of the first input, "" for the rest.
_COMPILED: dict[str, dict[str, str]] = {
    **{name: {"": f"in0 {sign} in1"} for name, sign in _BIT_OPERATORS.items()},
    "absolute": {
        "?BHILQ": "in0",
        "ef": "fabsf(in0)",
        "dFD": "abs(in0)",
        "": "in0 < 0 ? -in0 : in0",
    },
    "add": {"?": "in0 | in1", "": "in0 + in1"},
    "conjugate": {"FD": "conj(in0)", "": "in0"},
    "floor_divide": {"": "_floor_divide(in0, in1)"},
    "invert": {"?": "!in0", "": "~in0"},
    "multiply": {"?": "in0 & in1", "": "in0 * in1"},
    "negative": {"": "-in0"},
    "positive": {"": "+in0"},
    "power": {
        "ef": "powf(in0, in1)",
        "d": "pow(in0, in1)",
        "FD": "in1 == in1_type(0) ? in0_type(1) : pow(in0, in1)",
        "": "_whole_power<out0_type>(in0, in1)",
    },
    "remainder": {"efd": _REMAINDER, "": f"in1 == 0 ? 0 : {_REMAINDER}"},
    "sqrt": {"": "sqrt(in0)"},
    "subtract": {"": "in0 - in1"},
    "true_divide": {"": "out0_type(in0) / out0_type(in1)"},
}


class _Op(NamedTuple):
    in_types: tuple[np.dtype[Any], ...]
    out_types: tuple[np.dtype[Any], ...]
    routine: str | None
    error_func: Callable[[], object] | None


class SourceUfunc:
    """A ufunc with the private members that the transpiler uses."""

    def __init__(self, name: str, ops: Sequence[_Op], preamble: str, promote: Any = None) -> None:
        self.name, self._preamble, self._promote, self._all = name, preamble, promote, ops
        self.nin, self.nout = len(ops[0].in_types), len(ops[0].out_types)
        self._ops = self

    def _guess_routine_from_dtype(self, dtype: Any) -> _Op | None:
        return next((op for op in self._all if all(each == dtype for each in op.out_types)), None)

    def _guess_routine_from_in_types(self, types: Any, weaks: Any, can_cast: Any) -> _Op | None:
        if self._promote is not None:
            types, _ = self._promote(types, weaks or (False,) * len(types))
        return next((op for op in self._all if all(map(can_cast, types, op.in_types))), None)


def _op(signature: str, routine: Any) -> _Op:
    inputs, _, outputs = signature.partition("->")
    ins, outs = (tuple(map(np.dtype, side)) for side in (inputs, outputs or inputs))
    return _Op(ins, outs, *((None, routine) if callable(routine) else (routine, None)))


def create_ufunc(
    name: str, ops: Iterable[Any], routine: Any = None, preamble: str = "", *_: Any, **__: Any
) -> SourceUfunc:
    pairs = (each[:2] if isinstance(each, tuple) else (each, routine) for each in ops)
    return SourceUfunc(name, [_op(*pair) for pair in pairs], preamble)


def create_comparison(
    name: str, op: str, doc: str = "", no_complex_dtype: bool = True, **_: Any
) -> SourceUfunc:
    ops: list[Any] = [f"{code}{code}->?" for code in "?qQefd" + "FD" * (not no_complex_dtype)]
    # C++ would take a negative number for a large one, beside one with no sign.
    ops[3:3] = [
        ("qQ->?", f"out0 = in0 < 0 ? -1 {op} 0 : in0 {op} in1"),
        ("Qq->?", f"out0 = in1 < 0 ? 0 {op} -1 : in0 {op} in1"),
    ]
    return create_ufunc(f"cupy_{name}", ops, f"out0 = in0 {op} in1")


@cache
def _defined_in_python() -> dict[str, SourceUfunc]:
    cupy = MagicMock()
    cupy._core.create_ufunc = cupy._core._kernel.create_ufunc = create_ufunc
    cupy._core.create_comparison = cupy._core._routines_logic.create_comparison = create_comparison
    cupy._util.bf16_loop = lambda *args, **kwargs: ()  # The transpiler has no bfloat16.

    def resolve(name: str) -> Any:
        found: Any = SimpleNamespace(cupy=cupy)
        for part in name.split("."):
            found = getattr(found, part, cupy)
        return found

    cupy._math.ufunc = loader.run_apart("cupy._math.ufunc", resolve)
    modules = (loader.run_apart(name, resolve) for name in _DEFINING_MODULES)
    members = (each for module in modules for each in vars(module).values())
    return {each.name: each for each in members if isinstance(each, SourceUfunc)}


@cache
def with_source(function: ufunc | SourceUfunc) -> SourceUfunc:
    if isinstance(function, SourceUfunc):
        return function
    name = function.name
    if (sign := _COMPARISONS.get(name.removeprefix("cupy_"))) is not None:
        return create_comparison(name.removeprefix("cupy_"), sign, no_complex_dtype=False)
    if (texts := _COMPILED.get(name.removeprefix("cupy_"))) is None:
        if name not in _defined_in_python():
            raise UnsupportedError(f"the ufunc {name} in a cupyx.jit kernel")
        return _defined_in_python()[name]
    ops = []
    for loop in function._table.loops:
        if "E" not in loop.signature:
            text = next((texts[codes] for codes in texts if loop.signature[0] in codes), texts[""])
            ops.append(_op(loop.signature, loop.refuse or f"out0 = {text}"))
    return SourceUfunc(name, ops, _WHOLE_POWER * (name == "cupy_power"), function._table.promote)
