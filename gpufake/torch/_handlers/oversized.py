"""Operators whose results keep more memory than they show."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gpufake.torch._execution import handler, run_named
from gpufake.torch._operators import Operator


@handler("im2col", "col2im")
def rearrange_patches(operator: Operator, tensor: Tensor, *args: Any) -> Any:
    """The result starts as large as the input, and a storage never shrinks."""
    out = tensor.new_empty(tensor.numel()).resize_(0)
    return run_named(f"{operator.name}.out", tensor, *args, out=out)
