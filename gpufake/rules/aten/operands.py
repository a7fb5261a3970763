"""Checks of the types and ranges of operands."""

from __future__ import annotations

import math
from collections.abc import Collection

from gpufake.meta.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType
from gpufake.rules.aten.base import no_kernel
from gpufake.rules.aten.promotion import ORDINARY, real_type

_LARGEST = {FLOAT16: 65504.0, BFLOAT16: (2 - 2**-7) * 2.0**127, FLOAT32: (2 - 2**-23) * 2.0**127}
_CPP_NAMES = {
    "float16": "c10::Half", "bfloat16": "c10::BFloat16", "float32": "float", "float64": "double",
    "uint8": "uint8_t", "int8": "int8_t", "int16": "int16_t", "int32": "int", "int64": "int64_t",
}  # fmt: skip


def check_kernel(name: str, dtype: DType, types: Collection[DType]) -> None:
    """Raise unless the CUDA kernel of the operator `name` is compiled for a type."""
    if dtype not in types:
        raise no_kernel(f"{name.partition('.')[0].strip('_')}_cuda", dtype)


def check_fits(value: complex, dtype: DType) -> None:
    """Raise where a kernel's conversion of a Python number to its own type would overflow."""
    if dtype is BOOL or dtype not in ORDINARY:
        return
    parts_fit = _fits(value.real, real_type(dtype)) and _fits(value.imag, real_type(dtype))
    if not parts_fit or (value.imag and dtype.kind != "c"):
        name = _CPP_NAMES.get(dtype.name, dtype.name)
        raise RuntimeError(f"value cannot be converted to type {name} without overflow")


def _fits(value: float, dtype: DType) -> bool:
    if dtype.kind == "f":
        return not math.isfinite(value) or abs(value) <= _LARGEST.get(dtype, math.inf)
    count: int = 256**dtype.itemsize
    if dtype.kind == "i":
        return -count // 2 <= value <= count // 2 - 1
    # A negative integer wraps around, so that -1 means all ones.
    return (1 - count if isinstance(value, int) else 0) <= value <= count - 1
