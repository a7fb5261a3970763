"""The padding kernels that index with 32 bits, and so refuse large tensors."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gpufake.rules.aten.checks import MAX_INT32
from gpufake.torch._execution import handler, run
from gpufake.torch._operators import Operator

_FORWARD = ("reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad2d")
_BACKWARD = ("reflection_pad3d", "replication_pad2d", "replication_pad3d")


def _require_32_bits(role: str, tensor: Tensor) -> None:
    """A small view of a large tensor may still reach too far."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.numel() and max(tensor.numel(), last) >= MAX_INT32:
        raise RuntimeError(f"{role} tensor must fit into 32-bit index math")


@handler(*(name + form for name in _FORWARD for form in ("", ".out")))
def pad(operator: Operator, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    _require_32_bits("input", tensor)
    return run(operator, tensor, *args, **kwargs)


@handler(*(f"{name}_backward{form}" for name in _BACKWARD for form in ("", ".grad_input")))
def pad_backward(
    operator: Operator, gradient: Tensor, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    _require_32_bits("input", tensor)
    _require_32_bits("input" if "reflection" in operator.name else "output gradient", gradient)
    return run(operator, gradient, tensor, *args, **kwargs)
