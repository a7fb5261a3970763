"""Convolution with cuDNN turned off, when PyTorch's own kernels take only contiguous tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.torch._execution import handler, run
from gpufake.torch._operators import Operator


@handler("convolution", "convolution_backward")
def convolution(operator: Operator, *args: Any) -> Any:
    if torch._C._get_cudnn_enabled():
        return run(operator, *args)
    return run(operator, *map(_contiguous, args))


def _contiguous(value: Any) -> Any:
    # The view settles the strides of axes of size 1, which could still suggest channels last.
    return value.contiguous().view(-1).view(value.shape) if isinstance(value, Tensor) else value
