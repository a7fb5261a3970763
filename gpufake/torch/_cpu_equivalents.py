"""CPU code for the values of operators whose CPU kernel is missing, or returns something else.

Each gets float32 in the place of half precision. One for a random operator also gets `draw`, and
one that has a parameter `shapes` gets those of the new tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gpufake.torch import (
    _cpu_attention,
    _cpu_draws,
    _cpu_recurrent,
    _cpu_regions,
    _cpu_sync_batch_norm,
)

_aten = torch.ops.aten
_BILINEAR_WITH_ZEROS = (0, 0, True)


def _cudnn_batch_norm(*args: Any) -> Any:
    return *_aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8, device="cpu")


def _cudnn_batch_norm_backward(x: Tensor, grad: Tensor, *rest: Any) -> Any:
    *saved, eps, _ = rest
    return _aten.native_batch_norm_backward(grad, x, *saved, True, eps, [True] * 3)


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    training, _, eps = rest
    output, *saved = _aten.native_batch_norm(x, weight, bias, mean, variance, *rest)
    return output, *(saved if training else (mean, (variance + eps).rsqrt()))


def _into_out(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The CPU's `out=` form would resize its output to hold every element's loss."""
    return lambda *args, out: out.copy_(loss(*args))


def _rms_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], rstd: Tensor, weight: Any, wanted: list[bool]
) -> Any:
    unit, axes = x * rstd, list(range(-len(shape), 0))
    scaled = grad if weight is None else grad * weight
    grad_x = (scaled - unit * (scaled * unit).mean(axes, keepdim=True)) * rstd
    return grad_x, (grad * unit).sum_to_size(shape)


def _group_norm(x: Tensor, *rest: Any) -> Any:
    return _aten.native_group_norm(x.contiguous(), *rest)


def _group_norm_backward(grad: Tensor, x: Tensor, *rest: Any) -> Any:
    """The CPU's kernel assumes, unchecked, that these two have one layout."""
    return _aten.native_group_norm_backward(grad.contiguous(), x.contiguous(), *rest)


def _least_squares(matrix: Tensor, targets: Tensor, *_: Any, **outs: Any) -> Any:
    results = torch.linalg.lstsq(matrix, targets, driver="gels")  # The only one that CUDA has.
    return tuple(outs[name].copy_(getattr(results, name)) for name in ("solution", "residuals"))


def _singular_values(*args: Any, driver: str | None = None, **outs: Tensor) -> Any:
    """The CPU has no drivers, and cannot write to a `Vh` that is lazily conjugated."""
    results = dict(zip(("U", "S", "Vh"), _aten._linalg_svd(*args), strict=True))
    return tuple(outs[name].copy_(each) if outs else each for name, each in results.items())


def _embedding_bag(
    table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any, shapes: Sequence[tuple[int, ...]]
) -> Any:
    """The CPU leaves out whichever of the other results its own backward pass can do without."""
    output, _, sizes, largest = _aten._embedding_bag(table, indices, offsets, *rest)
    positions = torch.arange(len(indices), device="cpu")
    bags = torch.searchsorted(offsets.contiguous(), positions, right=True) - 1
    sizes = torch.constant_pad_nd(sizes, (0, len(offsets) - len(sizes)))
    largest = largest if largest.shape == shapes[3] else largest.new_zeros(shapes[3])
    return output, bags.to(sizes.dtype), sizes, largest


def _cudnn_ctc_loss(x: Tensor, *rest: Any) -> Any:
    *problem, blank, _, zero_infinity = rest
    losses, alpha = _aten._ctc_loss(x, *problem, blank)
    saved = (losses, alpha, blank, zero_infinity)
    return losses, _aten._ctc_loss_backward(torch.ones_like(losses), x, *problem, *saved)


def _log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    """CUDA keeps no buffer."""
    return grad * (-x).sigmoid()


def _in_float32(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For the overloads whose last positional argument is the result's type."""
    return lambda *args, **options: product(*args[:-1], **options)


def _with_out(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args, out, **options: out.copy_(function(*args, **options))


_PRODUCTS = {name: _in_float32(getattr(torch, name)) for name in ("mm", "bmm", "addmm", "baddbmm")}

EQUIVALENTS: dict[str, Callable[..., Any]] = {
    **_cpu_attention.EQUIVALENTS,
    **_cpu_draws.EQUIVALENTS,
    **_cpu_recurrent.EQUIVALENTS,
    **_cpu_regions.EQUIVALENTS,
    **_cpu_sync_batch_norm.EQUIVALENTS,
    **{f"{name}.dtype": product for name, product in _PRODUCTS.items()},
    **{f"{name}.dtype_out": _with_out(product) for name, product in _PRODUCTS.items()},
    "linalg_lstsq.out": _least_squares,
    "_linalg_svd": _singular_values,
    "_linalg_svd.U": _singular_values,
    "cudnn_batch_norm": _cudnn_batch_norm,
    "cudnn_batch_norm_backward": _cudnn_batch_norm_backward,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "_softmax": lambda x, axis, widens: x.softmax(axis),
    "_log_softmax": lambda x, axis, widens: x.log_softmax(axis),
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_forward_only": _embedding_bag,
    "_cudnn_ctc_loss": _cudnn_ctc_loss,
    "_cudnn_ctc_loss.Tensor": _cudnn_ctc_loss,
    "log_sigmoid_forward": lambda x: (_aten.log_sigmoid_forward(x)[0], x.new_empty(0)),
    "log_sigmoid_backward": _log_sigmoid_backward,
    "mse_loss.out": _into_out(_aten.mse_loss),
    "smooth_l1_loss.out": _into_out(_aten.smooth_l1_loss),
    "binary_cross_entropy.out": _into_out(_aten.binary_cross_entropy),
    "cudnn_grid_sampler": lambda *args: _aten.grid_sampler_2d(*args, *_BILINEAR_WITH_ZEROS),
    "cudnn_grid_sampler_backward": lambda x, grid, grad: _aten.grid_sampler_2d_backward(
        grad, x, grid, *_BILINEAR_WITH_ZEROS, [True, True]
    ),
}
