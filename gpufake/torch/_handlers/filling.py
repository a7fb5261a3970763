"""Fills whose value is a tensor."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from gpufake.rules.aten.operands import check_fits
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._execution import handler, run
from gpufake.torch._handlers.transfers import download
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import known


@handler("masked_fill_.Tensor")
def masked_fill(operator: Operator, tensor: Tensor, mask: Tensor, value: Any) -> Any:
    """CUDA's kernel takes the value as a number, so the host reads it first."""
    if isinstance(value, Tensor) and value.is_cuda and not value.ndim:
        download(value, "masked_fill with a value on the GPU")
        if (number := known(value)) is not None:
            check_fits(number.item(), FROM_TORCH[tensor.dtype])
    return run(operator, tensor, mask, value)
