"""The values of the stages of `SyncBatchNorm`, which PyTorch has only for CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _local_statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, _other_axes(x), correction=0)
    spread = variance + eps
    return mean, spread.rsqrt().masked_fill(spread == 0, 0)


def _combined_statistics(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    rows = counts[: len(means), None]
    total = rows.sum()
    mean = (rows * means).sum(0) / total
    squares = (rows * (invstds**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, latest in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.lerp_(latest, momentum)
    return mean, (squares / total + eps).rsqrt()


def _normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    out: Tensor | None = None,
) -> Tensor:
    scale = invstd if weight is None else invstd * weight
    result = (x - _by_channel(mean, x)) * _by_channel(scale, x)
    result = result if bias is None else result + _by_channel(bias, x)
    return result.to(x.dtype) if out is None else out.copy_(result)


def _gradient_sums(grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, *_: Any) -> Any:
    sum_dy = grad.sum(_other_axes(x))
    sum_dy_xmu = (grad * (x - _by_channel(mean, x))).sum(_other_axes(x))
    return sum_dy, sum_dy_xmu, sum_dy_xmu * invstd, sum_dy


def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _by_channel(invstd**2 * sum_dy_xmu / total, x)
    centred = grad - _by_channel(sum_dy / total, x) - (x - _by_channel(mean, x)) * slope
    return centred * _by_channel(invstd if weight is None else invstd * weight, x)


EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "batch_norm_stats": _local_statistics,
    "batch_norm_gather_stats_with_counts": _combined_statistics,
    "batch_norm_elemt": _normalize,
    "batch_norm_elemt.out": _normalize,
    "batch_norm_backward_reduce": _gradient_sums,
    "batch_norm_backward_elemt": _input_gradient,
}
