"""Type resolution: which of an operation's typed loops CuPy picks for its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from gpufake.meta import dtypes
from gpufake.meta.dtypes import DType

#: NumPy's one-letter codes, and ml_dtypes' for bfloat16.
BY_CODE: dict[str, DType] = {
    code: dtypes.BY_NAME[np.dtype(code).name] for code in "?bBhHiIlLqQefdFD"
} | {"E": dtypes.BFLOAT16}

#: The Python type of a scalar that gives way to arrays, or False.
Weakness: TypeAlias = type | bool
#: Takes NumPy dtypes and weaknesses, as CuPy's `promote_types` argument does, and returns both.
Promoter: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Scalar:
    """A scalar operand as rules see it. Its value is left out, so it cannot flood the memo."""

    dtype: DType
    weak: Weakness = False
    #: It gives way to operands of a lower category too, as in `cupy.fuse`.
    always_yields: bool = False
    #: It decides a kernel's type letter as an array would. A texture does.
    decides_type: bool = False


@dataclass(frozen=True, eq=False)
class Loop:
    #: As in "ff->f".
    signature: str
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    #: Called when the loop is picked, to raise why it may not be used.
    refuse: Callable[[], object] | None = None

    @classmethod
    def parse(cls, signature: str, refuse: Callable[[], object] | None = None) -> Loop:
        inputs, _, outputs = signature.partition("->")
        codes = (inputs, outputs or inputs)
        ins, outs = (tuple(BY_CODE[code] for code in side) for side in codes)
        return cls("->".join(codes), ins, outs, refuse)


@dataclass(frozen=True, eq=False)
class LoopTable:
    name: str
    loops: tuple[Loop, ...]
    #: The loops that `dtype=` chooses from, if they differ.
    output_loops: tuple[Loop, ...] | None = None
    promote: Promoter | None = None
    #: Makes the loop for structured inputs, from their types and that of the given output.
    for_records: Callable[[Sequence[DType], DType | None], Loop] | None = None


@lru_cache(maxsize=8192)
def pick_loop(table: LoopTable, dtype: DType | None, *operands: DType | Scalar) -> Loop:
    """The first loop that the operands safely fit, or the first that yields `dtype`."""
    if dtype is not None:
        candidates = table.output_loops or table.loops
        loop = next((each for each in candidates if set(each.outputs) == {dtype}), None)
    else:
        loop = _first_fit(table, operands)
    if loop is None:
        found = dtype or tuple(getattr(operand, "dtype", operand) for operand in operands)
        raise TypeError(f"Wrong type ({found}) of arguments for {table.name}")
    if loop.refuse is not None:
        loop.refuse()
    return loop


def _first_fit(table: LoopTable, operands: tuple[DType | Scalar, ...]) -> Loop | None:
    kinds = [item if isinstance(item, Scalar) else Scalar(item) for item in operands]
    weak_ranks = [_RANKS[kind.dtype.kind] for kind in kinds if kind.weak]
    strong_ranks = [_RANKS[kind.dtype.kind] for kind in kinds if not kind.weak]
    # A Python scalar gives way only to an array of its own category or a higher one.
    yields = weak_ranks and strong_ranks and max(strong_ranks) >= max(weak_ranks)
    yields = yields or any(kind.always_yields for kind in kinds)
    weaks = tuple(kind.weak if yields else False for kind in kinds)
    given = tuple(kind.dtype.numpy for kind in kinds)
    if table.promote is not None:
        given, weaks = table.promote(given, weaks)
    # Whatever else fits bfloat16 fits the float16 loop before it, so ml_dtypes can stay unloaded.
    has_bfloat16 = any(kind.dtype is dtypes.BFLOAT16 for kind in kinds)
    for loop in table.loops:
        is_candidate = has_bfloat16 or dtypes.BFLOAT16 not in loop.inputs
        if is_candidate and all(map(_fits, given, weaks or (False,) * len(given), loop.inputs)):
            return loop
    return None


_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 2, "V": 3}


def _fits(given: np.dtype[Any], weak: Any, wanted: DType) -> bool:
    if np.can_cast(given, wanted.numpy):
        return True
    try:
        return bool(weak) and np.result_type(weak(0), wanted.numpy) == wanted.numpy
    except TypeError:
        return False


def check_cast(source: DType, target: DType, casting: Any, what: str = "array data") -> bool:
    """Raise unless CuPy allows the cast. Returns whether it warns of a dropped imaginary part."""
    if source is target:
        return False
    # CuPy lets any two types of one NumPy kind through, which leaves bfloat16 out.
    if casting == "same_kind" and source.numpy.kind == target.numpy.kind:
        return False
    if not np.can_cast(source.numpy, target.numpy, casting):
        raise TypeError(
            f"Cannot cast {what} from {source.numpy!r} to {target.numpy!r} "
            f"according to the rule '{casting}'"
        )
    return bool(casting == "unsafe" and source.kind == "c" and target.numpy.kind in "iuf")
