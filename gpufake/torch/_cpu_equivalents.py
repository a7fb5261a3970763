"""CPU code for the values of operators whose CPU kernel is missing, or returns something else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gpufake.machine.values import UndefinedValueError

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


def _into_out(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The CPU's `out=` form would resize its output to hold every element's loss."""
    return lambda *args, out: out.copy_(loss(*args))


def _rms_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], rstd: Tensor, weight: Any, wanted: list[bool]
) -> Any:
    unit, axes = x * rstd, list(range(-len(shape), 0))
    scaled = _wide(grad) if weight is None else _wide(grad) * weight
    grad_x = (scaled - unit * (scaled * unit).mean(axes, keepdim=True)) * rstd
    return grad_x.to(x.dtype), (grad * unit).sum_to_size(shape).to(x.dtype)


def _least_squares(matrix: Tensor, targets: Tensor, *_: Any, **outs: Any) -> Any:
    results = torch.linalg.lstsq(matrix, targets, driver="gels")  # The only one that CUDA has.
    return tuple(outs[name].copy_(getattr(results, name)) for name in ("solution", "residuals"))


def _cudnn_grid_sampler(x: Tensor, grid: Tensor) -> Any:
    return _aten.grid_sampler_2d(x, grid, 0, 0, True)


def _split_heads(qkv: Tensor, bias: Tensor, heads: int) -> Any:
    q, k, v = torch.unflatten(qkv + bias, 2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return q * q.size(3) ** -0.5, k, v


def _attend(
    qkv: Sequence[Tensor], bias: Tensor | None, dropout: float, is_causal: bool, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The output, and the logarithm of each row's sum of exponentials."""
    if dropout:
        raise UndefinedValueError("its dropout is random")
    heads, dtype = qkv[0].size(1), qkv[0].dtype
    q, k, v = (_wide(x).repeat_interleave(heads // x.size(1), 1) for x in qkv)
    scores = q @ k.mT * (q.size(3) ** -0.5 if scale is None else scale)
    if bias is not None:
        scores += bias
    if is_causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return (_aten._safe_softmax(scores, -1) @ v).to(dtype), scores.logsumexp(-1)


def _flash(*args: Any, scale: float | None = None) -> Any:
    dropout, is_causal = _with_defaults(args[3:])
    output, sums = _attend(args[:3], None, dropout, is_causal, scale)
    state = sums.new_zeros(2, dtype=torch.uint64)
    return output, sums, None, None, 0, 0, state, state[0], output.new_empty(0)


def _efficient(*args: Any, scale: float | None = None) -> Any:
    output, sums = _attend(args[:3], args[3], *_with_defaults(args[5:]), scale)
    padded = torch.constant_pad_nd(sums, (0, -sums.size(2) % 32))
    return output, padded if args[4] else padded[..., :0], None, None


def _cudnn_attention(*args: Any, scale: float | None = None) -> Any:
    output, sums = _attend(args[:3], args[3], *_with_defaults(args[5:]), scale)
    seed = sums.new_zeros((), dtype=torch.int64)
    return output, sums[..., None], None, None, 0, 0, seed, seed, None


def _with_defaults(options: tuple[Any, ...]) -> tuple[float, bool]:
    """`dropout_p` and `is_causal`, which PyTorch leaves out where they have their defaults."""
    return (options[0] if options else 0.0), len(options) > 1 and options[1]


#: One for a random operator must raise UndefinedValueError where it would really draw.
EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "linalg_lstsq.out": _least_squares,
    "cudnn_batch_norm": _cudnn_batch_norm,
    "cudnn_batch_norm_backward": _cudnn_batch_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "mse_loss.out": _into_out(_aten.mse_loss),
    "smooth_l1_loss.out": _into_out(_aten.smooth_l1_loss),
    "binary_cross_entropy.out": _into_out(_aten.binary_cross_entropy),
    "cudnn_grid_sampler": _cudnn_grid_sampler,
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_cudnn_attention": _cudnn_attention,
    "_transform_bias_rescale_qkv": _split_heads,
}
