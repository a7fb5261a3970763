"""Convolution without cuDNN, when PyTorch's own kernels take only contiguous tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.convolution import suits_cudnn, unfolding_bytes
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._execution import handler, run, run_named
from gpufake.torch._operators import Operator
from gpufake.torch._state import enter
from gpufake.torch._tensors import meta_of


@handler("convolution", "convolution_backward")
def convolution(operator: Operator, *args: Any) -> Any:
    is_backward = operator.name.endswith("backward")
    x, weight, _, *geometry = args[1:-1] if is_backward else args
    capability = enter(max(x.get_device(), 0)).gpu.compute_capability
    is_suited = suits_cudnn(FROM_TORCH[x.dtype], capability, geometry[0], geometry[4])
    if is_suited and torch._C._get_cudnn_enabled():
        return run(operator, *args)
    contiguous = list(map(_contiguous, args))
    if x.is_cuda and weight.is_cuda:
        options = tuple(tuple(each) if isinstance(each, list) else each for each in geometry)
        wanted = args[-1] if is_backward else None
        nbytes = unfolding_bytes(meta_of(x), meta_of(weight), options, wanted)
        _held = x.new_empty(nbytes, dtype=torch.uint8)
    return run(operator, *contiguous)


@handler("slow_conv_transpose3d")
def transposed_in_large_storage(operator: Operator, x: Tensor, *args: Any) -> Any:
    """The output starts with the input's size, and keeps that room if it needs less."""
    if not x.is_cuda:
        return run(operator, x, *args)
    arguments = operator.bind((x, *args), {}).values()
    return run_named(f"{operator.name}.out", *arguments, out=x.new_empty(x.shape).resize_(0))


def _contiguous(value: Any) -> Any:
    # The view settles the strides of axes of size 1, which could still suggest channels last.
    return value.contiguous().view(-1).view(value.shape) if isinstance(value, Tensor) else value
