"""Batch, layer, RMS and group normalisation. Statistics of 16-bit inputs are float32 on CUDA."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten import normalization_buffers as buffers
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import require, require_dtype, require_kernel
from gpufake.rules.aten.layout import in_format, is_contiguous, like, suggested_format
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.plan import READ, UPDATE, Work
from gpufake.symbolic.sizes import Shape

_Optional = TensorMeta | None
# Per element: the moments, then a shift and a scale; the backward pass has two sums and more terms.
_FORWARD_FLOPS, _BACKWARD_FLOPS = 7, 12


def _forward(x: TensorMeta, *outputs: TensorMeta, **more: Any) -> Result:
    return Result(outputs, flops=_FORWARD_FLOPS * x.size, dtype=opmath_type(x.dtype), **more)


def _backward(
    x: TensorMeta, gradients: Sequence[_Optional], wanted: Sequence[bool], scratch: tuple[int, ...]
) -> Result:
    return Result(
        tuple(meta if on else None for meta, on in zip(gradients, wanted, strict=True)),
        flops=_BACKWARD_FLOPS * x.size,
        dtype=opmath_type(x.dtype),
        # The input and the gradient are read once for the sums, and again for the input's gradient.
        traffic=(3 * wanted[0] + 2 * any(wanted[1:])) * x.nbytes + 2 * sum(scratch),
        scratch=scratch,
    )


def _suggested(x: TensorMeta) -> TensorMeta:
    return in_format(x.shape, x.dtype, suggested_format(x))


def _over_batch(x: TensorMeta, has_sums: bool) -> Work:
    return Work("batch norm", (int(has_sums), int(x.ndim > 2 and x.c_contiguous)))


def has_typed_kernel(x: TensorMeta, *parameters: _Optional) -> bool:
    """Otherwise batch norm falls back on a pointwise kernel, which converts its operands."""
    if x.c_contiguous and x.strides[1] != x.dtype.itemsize:
        return True
    is_dense = x.c_contiguous or is_contiguous(x, "channels_last")
    return is_dense and not contiguous_copies(*parameters)


@aten_rule("native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm")
def batch_norm(
    call: Call,
    x: TensorMeta,
    weight: _Optional,
    bias: _Optional,
    mean: _Optional,
    variance: _Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> Result:
    require_kernel("batch_norm_cuda", x)
    require(x.ndim >= 2, f"batch_norm: expected at least 2 dimensions, but got {x.ndim}")
    require(
        (mean is None) == (variance is None),
        "running_mean and running_var must either both be None or neither be None",
    )
    require(training or mean, "running_mean must be defined in evaluation mode")
    channels, wide = x.shape[1], opmath_type(x.dtype)
    for pair, is_typed in (
        ((weight, bias), has_typed_kernel(x, weight, bias)),
        ((mean, variance), training),
    ):
        present = list(filter(None, pair))
        for meta in present:
            require(meta.size == channels, f"expected {channels} elements, not {meta.size}")
            if is_typed:
                require_dtype(wide if present[0].dtype is wide else x.dtype, meta)
    if variance and not training:
        require_kernel("batch_norm_invert_std_cuda", variance)
    mode = UPDATE if training else READ
    common = {
        "modes": (("running_mean", mode), ("running_var", mode)),
        # Training reads the input once for its moments, and again to normalise it.
        "traffic": (3 if training else 2) * x.nbytes,
        "work": _over_batch(x, training),
    }
    if call.name == "cudnn_batch_norm":
        saved = dense((channels if training else 0,), wide)
        return _forward(x, _suggested(x), saved, saved, dense((0,), UINT8), **common)
    saved = dense((channels,), wide)
    scratch = buffers.batch_moments(call, x) if training else ()
    return _forward(x, like(x), saved, saved, scratch=scratch, **common)


@aten_rule("cudnn_batch_norm_backward")
def cudnn_batch_norm_backward(
    call: Call, x: TensorMeta, grad: TensorMeta, weight: TensorMeta, *saved: object
) -> Result:
    scratch = () if is_contiguous(grad, suggested_format(x)) else (grad.nbytes,)
    result = _backward(x, (_suggested(x), like(weight), like(weight)), (True,) * 3, scratch)
    return result._replace(work=_over_batch(x, True))


@aten_rule("native_batch_norm_backward")
def batch_norm_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, weight: _Optional, *rest: Any
) -> Result:
    training, _, wanted = rest[-3:]
    # The gradient of the bias is made like the weight, even if there is none.
    require(weight or not wanted[2], "batch_norm cannot differentiate a bias without a weight")
    parameter = dense((x.shape[1],), (weight or x).dtype)
    has_sums = training or any(wanted[1:])
    is_fused = has_sums and wanted[0] and buffers.has_small_offsets(x, grad)
    is_fused = is_fused and not buffers.has_channels_last_kernel(x)
    if is_fused and (typed := list(filter(None, (weight, *rest[:2])))):
        require_dtype(x.dtype if typed[0].dtype is x.dtype else opmath_type(x.dtype), *typed)
    grad_x = _suggested(x) if training and not is_fused else dense(x.shape, x.dtype)
    sums = buffers.batch_gradient_sums(grad, x) if has_sums else ()
    if wanted[0] and not is_fused:  # The sums are finished before the input's gradient is made.
        totals = 2 * has_sums * parameter.size * opmath_type(x.dtype).itemsize
        sums = (totals, max(sum(sums) - x.nbytes, 0))
    result = _backward(x, (grad_x, parameter, parameter), wanted, sums)
    return result._replace(work=_over_batch(x, has_sums))


def _statistic(x: TensorMeta, normalized: Shape, *parameters: _Optional) -> TensorMeta:
    """One value for each row, after checking the operands of a layer or RMS norm."""
    require(normalized, "Expected normalized_shape to be at least 1-dimensional")
    for meta in filter(None, parameters):
        require(
            meta.shape == normalized,
            "Expected weight and bias to be of same shape as normalized_shape, but got shape "
            f"{list(meta.shape)} and normalized_shape = {list(normalized)}",
        )
    count = len(normalized)
    require(
        x.shape[-count:] == normalized,
        f"Given normalized_shape={list(normalized)}, expected input with shape "
        f"[*, {', '.join(map(str, normalized))}], but got input of size{list(x.shape)}",
    )
    require_kernel("LayerNormKernelImpl", x)
    require_dtype(x.dtype, *parameters)
    return dense(x.shape[:-count] + (1,) * count, opmath_type(x.dtype))


def _by_rows(x: TensorMeta, normalized: Shape) -> Work:
    return Work("layer norm", (prod(x.shape[: -len(normalized)]), prod(normalized)))


@aten_rule("native_layer_norm")
def layer_norm(
    call: Call, x: TensorMeta, normalized: Shape, weight: _Optional, bias: _Optional, eps: float
) -> Result:
    statistic = _statistic(x, normalized, weight, bias)
    scratch = contiguous_copies(x, weight, bias)
    return _forward(
        x,
        dense(x.shape, x.dtype),
        statistic,
        statistic,
        scratch=scratch,
        work=_by_rows(x, normalized),
    )


@aten_rule("_fused_rms_norm")
def rms_norm(
    call: Call, x: TensorMeta, normalized: Shape, weight: _Optional, eps: float | None
) -> Result:
    statistic = _statistic(x, normalized, weight)
    return _forward(
        x,
        dense(x.shape, x.dtype),
        statistic,
        scratch=contiguous_copies(x, weight),
        work=_by_rows(x, normalized),
    )


@aten_rule("native_layer_norm_backward", "_fused_rms_norm_backward")
def layer_norm_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, normalized: Shape, *rest: Any
) -> Result:
    wanted = rest[-1]
    parameters = rest[-len(wanted) : -1]
    gradients = [meta and dense(meta.shape, meta.dtype) for meta in (x, *parameters)]
    sums = buffers.layer_parameter_sums(call, x, prod(normalized), sum(wanted[1:]))
    result = _backward(x, gradients, wanted, contiguous_copies(x, *parameters, grad) + sums)
    return result._replace(work=_by_rows(x, normalized))


@aten_rule("native_group_norm")
def group_norm(
    call: Call,
    x: TensorMeta,
    weight: _Optional,
    bias: _Optional,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> Result:
    require(groups > 0, f"Expected num groups to be greater than 0, got {groups}")
    require(not channels % groups, "Expected number of channels to be divisible by num_groups")
    require_kernel("GroupNormKernelImpl", x)
    require_dtype(x.dtype, weight, bias)
    statistic = dense((batch, groups), x.dtype)
    # The statistics and the parameters are first folded into a scale and a shift.
    folded = batch * channels * opmath_type(x.dtype).itemsize
    return _forward(
        x,
        dense(x.shape, x.dtype),
        statistic,
        statistic,
        scratch=contiguous_copies(x) + ((folded, folded) if area != 1 and (weight or bias) else ()),
        traffic=3 * x.nbytes,
    )


@aten_rule("native_group_norm_backward")
def group_norm_backward(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    mean: TensorMeta,
    rstd: TensorMeta,
    weight: _Optional,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: tuple[bool, ...],
) -> Result:
    # Before 2.14, the gradient of the bias is made like the weight, even if there is none.
    require(weight or not wanted[2] or call.release >= (2, 14), "tensor does not have a device")
    counts = [channels, channels] if area != 1 else []
    if wanted[0]:
        counts += [channels] * bool(weight and area != 1) + [groups, groups]
    sums = tuple(batch * count * opmath_type(x.dtype).itemsize for count in counts)
    parameter = dense((channels,), (weight or x).dtype)
    scratch = contiguous_copies(grad, x) + sums
    return _backward(x, (dense(x.shape, x.dtype), parameter, parameter), wanted, scratch)
