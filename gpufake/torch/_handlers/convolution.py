"""Convolution without cuDNN, when PyTorch's own kernels take only contiguous tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.convolution import is_padded_beyond_cudnn, unfolding_bytes
from gpufake.torch._execution import handler, run
from gpufake.torch._operators import Operator
from gpufake.torch._tensors import meta_of


@handler("convolution", "convolution_backward")
def convolution(operator: Operator, *args: Any) -> Any:
    is_backward = operator.name.endswith("backward")
    x, weight, _, *geometry = args[1:-1] if is_backward else args
    if torch._C._get_cudnn_enabled() and not is_padded_beyond_cudnn(geometry[0], geometry[4]):
        return run(operator, *args)
    contiguous = list(map(_contiguous, args))
    if x.is_cuda and weight.is_cuda:
        options = tuple(tuple(each) if isinstance(each, list) else each for each in geometry)
        wanted = args[-1] if is_backward else None
        nbytes = unfolding_bytes(meta_of(x), meta_of(weight), options, wanted)
        _held = x.new_empty(nbytes, dtype=torch.uint8)
    return run(operator, *contiguous)


def _contiguous(value: Any) -> Any:
    # The view settles the strides of axes of size 1, which could still suggest channels last.
    return value.contiguous().view(-1).view(value.shape) if isinstance(value, Tensor) else value
