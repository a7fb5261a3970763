"""CPU code for the values of operators whose CPU kernel is missing, or returns something else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _cudnn_batch_norm(*args: Any) -> Any:
    return *_aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8, device="cpu")


def _cudnn_batch_norm_backward(x: Tensor, grad: Tensor, *rest: Any) -> Any:
    *saved, eps, _ = rest
    return _aten.native_batch_norm_backward(grad, x, *saved, True, eps, [True] * 3)


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    training, _, eps = rest
    output, *saved = _aten.native_batch_norm(x, weight, bias, mean, variance, *rest)
    return output, *map(_wide, saved if training else (mean, (_wide(variance) + eps).rsqrt()))


def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    parameters = (each if each is None else _wide(each) for each in (weight, bias))
    output, mean, rstd = _aten.native_layer_norm(_wide(x), shape, *parameters, eps)
    return output.to(x.dtype), mean, rstd


EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "cudnn_batch_norm": _cudnn_batch_norm,
    "cudnn_batch_norm_backward": _cudnn_batch_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_layer_norm": _layer_norm,
    "cudnn_grid_sampler": lambda x, grid: _aten.grid_sampler_2d(x, grid, 0, 0, True),
}
