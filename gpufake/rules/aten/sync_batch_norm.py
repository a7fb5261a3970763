"""The stages of batch norm that `SyncBatchNorm` runs, with collectives between them."""

from __future__ import annotations

from gpufake.meta.dtypes import INT32, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten import normalization_buffers as buffers
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense, wrap_axis
from gpufake.rules.aten.checks import require, require_dtype, require_kernel
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.normalization import has_typed_kernel
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.plan import UPDATE
from gpufake.symbolic.sizes import Size

_Optional = TensorMeta | None


def _channels(kernel: str, x: TensorMeta) -> Size:
    channels = x.shape[wrap_axis(1, x.ndim)]
    require_kernel(kernel, x)
    return channels


def _parameter_type(x: TensorMeta, *parameters: _Optional) -> DType:
    """Parameters are of the input's type, or else of the type that it is summed in."""
    first = next(filter(None, parameters), x)
    return x.dtype if first.dtype is x.dtype else opmath_type(x.dtype)


def _has_channels_last_kernel(grad: TensorMeta, x: TensorMeta) -> bool:
    return buffers.has_small_offsets(grad) and all(map(buffers.has_channels_last_kernel, (grad, x)))


@aten_rule("batch_norm_stats")
def local_statistics(call: Call, x: TensorMeta, eps: float) -> Result:
    statistic = dense((_channels("batch_norm_stats_cuda", x),), opmath_type(x.dtype))
    if buffers.has_small_offsets(x) and buffers.has_channels_last_kernel(x):
        scratch = buffers.batch_moments(call, x)
    else:
        scratch = buffers.flattened_copies(x)
    return Result((statistic, statistic), 4 * x.size, statistic.dtype, scratch=scratch)


@aten_rule("batch_norm_gather_stats_with_counts")
def combined_statistics(
    call: Call,
    x: TensorMeta,
    means: TensorMeta,
    invstds: TensorMeta,
    running_mean: _Optional,
    running_var: _Optional,
    momentum: float,
    eps: float,
    counts: TensorMeta,
) -> Result:
    typed = running_mean or x
    require_kernel("batch_norm_update_stats_cuda", typed)
    require(means.ndim == invstds.ndim == 2, "expected a row of statistics for each rank")
    statistic = dense(means.shape[1:], opmath_type(typed.dtype))
    require_dtype(statistic.dtype, means, invstds)
    require_dtype(typed.dtype, running_mean, running_var, counts)
    return Result(
        (statistic, statistic),
        12 * means.size,
        statistic.dtype,
        # The input gives only a type.
        traffic=2 * means.nbytes + 6 * statistic.nbytes,
        modes=(("running_mean", UPDATE), ("running_var", UPDATE)),
    )


@aten_rule("batch_norm_elemt")
def normalize(
    call: Call,
    x: TensorMeta,
    weight: _Optional,
    bias: _Optional,
    mean: TensorMeta,
    invstd: TensorMeta,
    eps: float,
) -> Result:
    _channels("batch_norm_elementwise_cuda", x)
    if has_typed_kernel(x, weight, bias, mean, invstd):
        require_dtype(_parameter_type(x, weight, bias), weight, bias)
        require_dtype(opmath_type(x.dtype), mean, invstd)
    return Result((like(x),), 3 * x.size, opmath_type(x.dtype))


@aten_rule("batch_norm_backward_reduce")
def gradient_sums(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    mean: TensorMeta,
    invstd: TensorMeta,
    weight: _Optional,
    *wanted: bool,
) -> Result:
    channels, wide = _channels("batch_norm_backward_reduce", x), opmath_type(x.dtype)
    total, parameter = dense((channels,), wide), dense((channels,), (weight or x).dtype)
    outputs: tuple[_Optional, ...]
    if _has_channels_last_kernel(grad, x) and not contiguous_copies(weight, mean, invstd):
        # This kernel makes every result, wanted or not.
        parameter = parameter if weight else dense((0,), wide)
        outputs = (total, total, parameter, parameter)
        scratch = buffers.batch_gradient_sums(grad, x)
    else:
        # The parameters' gradients are made like the weight, even if there is none.
        require(weight or not any(wanted[1:]), "tensor does not have a device")
        sums = total if wanted[0] else None
        outputs = (sums, sums, *(parameter if on else None for on in wanted[1:]))
        scratch = buffers.flattened_copies(x, grad)
    require_dtype(x.dtype, grad)
    require_dtype(wide, mean, invstd)
    if any(outputs[2:]):
        require_dtype(_parameter_type(x, weight), weight)
    return Result(outputs, 4 * x.size, wide, scratch=scratch)


@aten_rule("batch_norm_backward_elemt")
def input_gradient(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    mean: TensorMeta,
    invstd: TensorMeta,
    weight: _Optional,
    sum_dy: TensorMeta,
    sum_dy_xmu: TensorMeta,
    counts: TensorMeta,
) -> Result:
    _channels("batch_norm_backward_elemt", x)
    wide = opmath_type(x.dtype)
    require_dtype(x.dtype, grad)
    require_dtype(wide, mean, invstd, sum_dy, sum_dy_xmu)
    require_dtype(INT32, counts)
    if _has_channels_last_kernel(grad, x):
        require_dtype(_parameter_type(x, weight), weight)
        return Result((like(x),), 8 * x.size, wide)
    require_dtype(wide, weight)
    scratch = buffers.flattened_copies(x, grad)
    return Result((dense(x.shape, x.dtype),), 8 * x.size, wide, scratch=scratch)
