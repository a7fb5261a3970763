"""Losses whose results are not quite what they seem."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.loss import NO_REDUCTION
from gpufake.torch._execution import handler, run, run_named
from gpufake.torch._operators import Operator


@handler("mse_loss", "smooth_l1_loss", "binary_cross_entropy")
def reduced_in_large_storage(operator: Operator, x: Tensor, target: Tensor, *options: Any) -> Any:
    """The reduced loss keeps a storage with room for the loss of every element."""
    arguments = operator.bind((x, target, *options), {})
    if arguments["reduction"] == NO_REDUCTION or not x.is_cuda or x.shape != target.shape:
        return run(operator, x, target, *options)
    total = x.new_empty(x.shape, dtype=torch.result_type(x, target)).resize_(())
    return run_named(f"{operator.name}.out", *arguments.values(), out=total)


@handler(
    "_use_cudnn_ctc_loss",
    "_use_cudnn_ctc_loss.Tensor",
    "_use_miopen_ctc_loss",
    "_use_miopen_ctc_loss.Tensor",
)
def use_library_ctc_loss(operator: Operator, *args: Any) -> bool:
    """PyTorch's own kernel takes every input, and its memory is known."""
    return False


@handler("_ctc_loss.Tensor", "_ctc_loss_backward.Tensor")
def ctc_loss_with_lengths_in_tensors(operator: Operator, *args: Any) -> Any:
    arguments = operator.bind(args, {})
    for name in ("input_lengths", "target_lengths"):
        arguments[name] = arguments[name].reshape(-1).tolist()
    return run_named(operator.name.removesuffix(".Tensor"), *arguments.values())
