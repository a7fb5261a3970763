"""Refusals that the kernels of neural network layers share."""

from __future__ import annotations

from collections.abc import Collection

from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Host, no_kernel, scalar_type
from gpufake.rules.aten.promotion import FLOATS

MAX_INT32 = 2**31 - 1


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def require_kernel(kernel: str, meta: TensorMeta, dtypes: Collection[DType] = FLOATS) -> None:
    require_on_device(meta)
    if meta.dtype not in dtypes:
        raise no_kernel(kernel, meta.dtype)


def require_on_device(*operands: object) -> None:
    """Only pointwise kernels can take a CPU tensor with no axes."""
    require(
        not any(isinstance(each, Host) for each in operands),
        "Expected all tensors to be on the same device, but found at least two devices, "
        "cuda and cpu!",
    )


def require_dtype(dtype: DType, *operands: TensorMeta | None) -> None:
    require_on_device(*operands)
    for meta in filter(None, operands):
        require(
            meta.dtype is dtype,
            f"expected scalar type {scalar_type(dtype)} but found {scalar_type(meta.dtype)}",
        )


def per_axis(name: str, values: int | tuple[int, ...], count: int) -> tuple[int, ...]:
    """One value stands for every spatial axis."""
    values = (values,) if isinstance(values, int) else values
    require(
        len(values) in (1, count),
        f"expected {name} to be a single integer value or a list of {count} values, "
        f"but got {name}={list(values)}",
    )
    return values * (count // len(values))
