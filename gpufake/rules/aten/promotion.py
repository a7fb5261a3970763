"""PyTorch's type promotion."""

from __future__ import annotations

from functools import partial, reduce

from gpufake.meta.dtypes import (
    BFLOAT16,
    BOOL,
    BY_NAME,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    DType,
)
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Host, Operand, scalar_type

COMPLEX32 = BY_NAME.get("complex32") or DType("complex32", "c", 4, in_numpy=False)
#: PyTorch 2.14 promotes bfloat16 to it, though hardly any kernel takes it.
BCOMPLEX32 = BY_NAME.get("bcomplex32") or DType("bcomplex32", "c", 4, in_numpy=False)

INTEGERS = frozenset({UINT8, INT8, INT16, INT32, INT64})
HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
REALS = INTEGERS | FLOATS
COMPLEXES = frozenset({COMPLEX32, COMPLEX64, COMPLEX128})
#: The types with full support. The float8 and wider unsigned types can do little but be stored.
ORDINARY = INTEGERS | FLOATS | COMPLEXES | {BOOL}

_COMPLEX_OF = {FLOAT16: COMPLEX32, BFLOAT16: COMPLEX64, FLOAT32: COMPLEX64, FLOAT64: COMPLEX128}
_REAL_OF = {COMPLEX32: FLOAT16, BCOMPLEX32: BFLOAT16, COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}
_OPMATH = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, COMPLEX32: COMPLEX64}
_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def real_type(dtype: DType) -> DType:
    return _REAL_OF.get(dtype, dtype)


def complex_type(dtype: DType) -> DType:
    return _COMPLEX_OF.get(dtype, dtype)


def opmath_type(dtype: DType) -> DType:
    """The type that kernels compute in."""
    return _OPMATH.get(dtype, dtype)


def floating_type(call: Call, dtype: DType) -> DType:
    """The result of an operator that takes integers to the default float."""
    return dtype if dtype.kind in "fc" else call.default_float


def promote_types(first: DType, second: DType) -> DType:
    if first is second:
        return first
    if BCOMPLEX32 in (first, second):
        real = promote_types(real_type(first), real_type(second))
        return BCOMPLEX32 if real is BFLOAT16 else complex_type(real)
    low, high = sorted((first, second), key=lambda dtype: (_CATEGORY[dtype.kind], dtype.itemsize))
    if high not in ORDINARY or (low not in ORDINARY and not (low.kind == "u" and high in FLOATS)):
        is_float8 = any(each.name.startswith("float8") for each in (low, high))
        family = "Float8 Types" if is_float8 else "uint16, uint32, uint64 types"
        raise RuntimeError(
            f"Promotion for {family} is not supported, attempted to promote "
            f"{scalar_type(first)} and {scalar_type(second)}"
        )
    if high.kind == "c" and low.kind == "f":
        return complex_type(promote_types(low, real_type(high)))
    if {low, high} == HALVES:
        return FLOAT32
    return INT16 if {low, high} == {INT8, UINT8} else high


def dtype_of(call: Call, operand: Operand) -> DType:
    if isinstance(operand, TensorMeta):
        return operand.dtype
    if isinstance(operand, Host):
        return operand.meta.dtype
    if isinstance(operand, int):
        return BOOL if isinstance(operand, bool) else INT64
    return call.default_float if isinstance(operand, float) else complex_type(call.default_float)


def result_type(call: Call, *operands: Operand | None) -> DType:
    """`torch.result_type`. Operands that are None are left out.

    Tensors with axes outrank those with none, which outrank Python's numbers. A lower rank counts
    only if it is of a higher category, such as a float among integers.
    """
    ranks: tuple[list[DType], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, TensorMeta):
            ranks[2 if operand.ndim else 1].append(operand.dtype)
        elif operand is not None:
            ranks[isinstance(operand, Host)].append(dtype_of(call, operand))
    across = partial(_across_ranks, call)
    return reduce(across, [reduce(promote_types, rank) for rank in ranks if rank])


def _across_ranks(call: Call, lower: DType, higher: DType) -> DType:
    if _CATEGORY[lower.kind] <= _CATEGORY[higher.kind]:
        return higher
    if lower.kind == "c" and higher is BFLOAT16 and call.release >= (2, 14):
        return BCOMPLEX32
    if lower.kind == "c":
        return complex_type(higher) if higher.kind == "f" else lower
    return promote_types(higher, lower)
