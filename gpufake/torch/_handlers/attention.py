"""The choice of an attention kernel, and the fused inference paths of PyTorch's transformer."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpufake.errors import UnsupportedError
from gpufake.rules.aten.attention import MAX_GRID_AXIS
from gpufake.torch._attention_choice import MATH, Problem, choose
from gpufake.torch._cpu_draws import next_seed
from gpufake.torch._execution import handler, run, run_as_passed
from gpufake.torch._operators import Operator
from gpufake.torch._state import enter
from gpufake.torch._versions import RELEASE


@handler("_fused_sdp_choice")
def fused_sdp_choice(operator: Operator, *args: Any, **kwargs: Any) -> int:
    arguments = operator.bind(args, kwargs)
    del arguments["scale"]
    return choose(Problem(*arguments.values()))


@handler("_transform_bias_rescale_qkv")
def split_heads(operator: Operator, *args: Any) -> Any:
    return run(operator, *args)[0].unbind()


def _check_grid(*axes: int) -> None:
    if any(size > MAX_GRID_AXIS for size in axes):
        raise torch.AcceleratorError("CUDA error: invalid configuration argument")


@handler("_scaled_dot_product_flash_attention")
def flash_attention(operator: Operator, query: Tensor, *args: Any, **kwargs: Any) -> Any:
    _check_grid(*query.shape[:2])
    return run_as_passed(operator, query, *args, **kwargs)


@handler("_scaled_dot_product_efficient_attention")
def efficient_attention(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    _check_grid(*args[0].shape[1:2])
    drawn, context = 0, enter(max(args[0].get_device(), 0))
    has_dropout = operator.bind(args, kwargs)["dropout_p"]
    if context.runtime.limits.is_real and has_dropout:
        if context.stream in context.capturing:
            raise UnsupportedError("the values of efficient attention's dropout in a CUDA graph")
        drawn = next_seed(None, context.gpu.index, advances=False)
    output, sums, _, _ = run(operator, *args, **kwargs)
    if RELEASE >= (2, 14) and not has_dropout:
        return output, sums, *(sums.new_empty((), dtype=torch.int64) for _ in range(2))
    return output, sums, _on_host(drawn), _on_host(0)


@cache
def _zero_on_host() -> Tensor:
    """For an argument that nothing looks at."""
    return _on_host(0)


def _on_host(number: int) -> Tensor:
    return torch.full((), number, dtype=torch.int64, device="cpu")


@handler("_scaled_dot_product_efficient_attention_backward")
def efficient_attention_backward(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    if args[4] is None and (args[9] or args[7].is_cpu):
        return run_as_passed(operator, *args, **kwargs)
    if not args[9]:  # Without dropout, the seed and the offset are never written or read.
        args = (*args[:7], _zero_on_host(), _zero_on_host(), *args[9:])
    *gradients, padded = run(operator, *args, **kwargs)
    return *gradients, None if padded is None else padded[..., : args[4].size(-1)]


@handler("_native_multi_head_attention")
def multi_head_attention(
    operator: Operator | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query.ndim != 3 or query.size(2) != width or not query.shape == key.shape == value.shape:
        raise RuntimeError(
            f"expected query, key and value of one shape (batch, length, {width}), but got "
            f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
        )

    def split(x: Tensor) -> Tensor:
        return torch.unflatten(x, 2, (heads, -1)).transpose(1, 2)

    def project(attended: Tensor) -> Tensor:
        return functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias)

    is_self_attention = query is key is value
    if is_self_attention and mask is None and not need_weights:
        sample = split(query)
        if choose(Problem(sample, sample, sample, None, 0.0, False, False)) != MATH:
            q, k, v = map(split, functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1))
            return project(functional.scaled_dot_product_attention(q, k, v)), None

    if is_self_attention:
        packed = functional.linear(query, qkv_weight)
    else:
        pairs = zip((query, key, value), qkv_weight.chunk(3), strict=True)
        packed = torch.cat([functional.linear(x, weight) for x, weight in pairs], 2)
    q, k, v = torch._transform_bias_rescale_qkv(packed, qkv_bias, heads)
    del packed
    weights = q @ k.mT
    if mask is None:
        torch._softmax(weights, -1, False, out=weights)
    else:
        weights = torch._masked_softmax(weights, mask.bool(), 3, mask_type)
    # The queries' memory is reused for the result.
    torch.bmm(weights.flatten(0, 1), v.flatten(0, 1), out=q.flatten(0, 1))
    if not need_weights:
        del weights
        return project(q), None
    return project(q), weights.sum(1).div_(heads) if average_weights else weights


@handler("_transformer_encoder_layer_fwd")
def encoder_layer(operator: Operator, *args: Any) -> Tensor:
    source, width, heads, *rest = operator.bind(args, {}).values()
    projections = (rest[0], rest[1], rest[2], rest[3])
    (use_gelu, norm_first, eps), parameters = rest[4:7], rest[7:15]
    mask, mask_type = rest[15:]
    if not source.numel():
        return source.clone()  # type: ignore[no-any-return]

    def attend(x: Tensor) -> Tensor:
        options = (mask, False, True, mask_type)
        return multi_head_attention(None, x, x, x, width, heads, *projections, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        up, up_bias, down, down_bias = parameters[4:]
        hidden = torch._addmm_activation(up_bias, x.flatten(0, 1), up.t(), use_gelu=use_gelu)
        return torch.addmm(down_bias, hidden, down.t()).view(x.shape)

    x: Tensor = source
    for block, (weight, bias) in ((attend, parameters[:2]), (feed_forward, parameters[2:4])):
        if norm_first:
            x = block(functional.layer_norm(x, (width,), weight, bias, eps)).add_(x)
        else:
            x = functional.layer_norm(block(x).add_(x), (width,), weight, bias, eps)
    return x
