"""Losses whose results are not quite what they seem."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.loss import MAX_CUDNN_LABELS, NO_REDUCTION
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


@handler("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def use_miopen_ctc_loss(operator: Operator, *args: Any) -> bool:
    return False


def _suits_cudnn(x: Tensor, targets: Tensor, blank: int) -> bool:
    is_typed = x.dtype is torch.float32 and targets.dtype is torch.int32
    is_shaped = x.ndim == 3 and targets.ndim == 1 and targets.is_contiguous()
    return torch._C._get_cudnn_enabled() and x.is_cuda and is_typed and is_shaped and not blank


def _is_short(frames: int, labels: int) -> bool:
    return labels <= min(frames, MAX_CUDNN_LABELS)


@handler("_use_cudnn_ctc_loss")
def use_cudnn_ctc_loss(operator: Operator, x: Tensor, targets: Tensor, *rest: Any) -> bool:
    lengths, target_lengths, blank = rest
    if targets.is_cuda or not _suits_cudnn(x, targets, blank):
        return False
    return all(each == len(x) for each in lengths) and all(map(_is_short, lengths, target_lengths))


@handler("_use_cudnn_ctc_loss.Tensor")
def use_cudnn_ctc_loss_with_lengths_in_tensors(
    operator: Operator, x: Tensor, targets: Tensor, *rest: Any
) -> bool:
    lengths, target_lengths, blank = rest
    are_typed = lengths.dtype is target_lengths.dtype is torch.int32
    if not (are_typed and _suits_cudnn(x, targets, blank)):
        return False
    if torch.cuda.is_current_stream_capturing():
        return True
    # PyTorch fetches both tensors again for every sample.
    return all(
        _is_short(_listed(lengths)[number], _listed(target_lengths)[number])
        for number in range(min(len(_listed(target_lengths)), lengths.numel()))
    )


def _listed(lengths: Tensor) -> list[int]:
    return lengths.reshape(-1).tolist()


@handler("_cudnn_ctc_loss.Tensor")
def cudnn_ctc_loss_with_lengths_in_tensors(operator: Operator, x: Tensor, *rest: Any) -> Any:
    return run(operator, x, *(each.to(x.device) for each in rest[:3]), *rest[3:])


@handler("_cudnn_ctc_loss")
def cudnn_ctc_loss(operator: Operator, x: Tensor, targets: Tensor, *rest: Any) -> Any:
    """cuDNN copies the targets into its workspace."""
    return run(operator, x, targets.to(x.device, non_blocking=True), *rest)


@handler("_ctc_loss", "_ctc_loss.Tensor", "_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def ctc_loss(operator: Operator, *args: Any) -> Any:
    """The host checks the lengths, and uploads them and where each target starts."""
    arguments = operator.bind(args, {})
    for name in ("input_lengths", "target_lengths"):
        if isinstance(arguments[name], Tensor):
            arguments[name] = _listed(arguments[name])
    host = torch.tensor(arguments["input_lengths"], dtype=torch.int64, device="cpu")
    _uploaded = [host.to(arguments["log_probs"].device) for _ in range(3)]
    return run_named(operator.name.removesuffix(".Tensor"), *arguments.values())
