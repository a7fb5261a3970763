"""Single operators of other families, for which PyTorch has no meta kernel to borrow."""

from __future__ import annotations

from typing import Any

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense, wrap_axis
from gpufake.rules.aten.checks import require, require_dtype, require_kernel
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.pooling import adaptive_pool, pool_backward
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.plan import UPDATE

aten_rule("adaptive_avg_pool2d.out", "adaptive_avg_pool3d.out")(adaptive_pool)
aten_rule("adaptive_avg_pool3d_backward.grad_input")(pool_backward)


@aten_rule("multi_margin_loss_backward", "multilabel_margin_loss_backward")
def margin_loss_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, target: TensorMeta, *options: Any
) -> Result:
    require_kernel(f"{call.name}_cuda", x)
    require_dtype(x.dtype, grad)
    scratch = contiguous_copies(grad, x, target)
    return Result((dense(x.shape, x.dtype),), 3 * x.size, opmath_type(x.dtype), scratch=scratch)


@aten_rule("fractional_max_pool3d_backward")
def fractional_pool_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, kernel: Any, sizes: Any, indices: TensorMeta
) -> Result:
    require_kernel("fractional_max_pool3d_backward_out_frame", x)
    require_dtype(x.dtype, grad)
    require(grad.shape[-3:] == sizes, "fractional_max_pool3d_backward: gradOutput size unexpected")
    return Result((dense(x.shape, x.dtype),), grad.size, opmath_type(x.dtype))


@aten_rule("glu_jvp")
def glu_tangent(
    call: Call, output: TensorMeta, x: TensorMeta, tangent: TensorMeta, dim: int
) -> Result:
    wrap_axis(dim, x.ndim)
    require_kernel("glu_cuda", output)
    require_dtype(output.dtype, x, tangent)
    return Result((like(output),), 8 * output.size, opmath_type(x.dtype))


@aten_rule("batch_norm_update_stats")
def batch_statistics(
    call: Call, x: TensorMeta, mean: TensorMeta | None, variance: TensorMeta | None, momentum: float
) -> Result:
    require_kernel("batch_norm_stats_cuda", x)
    channels = x.shape[wrap_axis(1, x.ndim)]
    require(not x.is_empty, "input tensor must have at least one element")
    for running in filter(None, (mean, variance)):
        require(running.size == channels, f"expected {channels} elements, not {running.size}")
    moment = dense((channels,), opmath_type(x.dtype))
    modes = (("running_mean", UPDATE), ("running_var", UPDATE))
    return Result((moment, moment), 4 * x.size, moment.dtype, modes=modes)


@aten_rule("_compute_linear_combination")
def linear_combination(call: Call, terms: TensorMeta, coefficients: TensorMeta) -> Result:
    require(terms.ndim and not terms.is_empty, "Empty tensor not supported")
    require(coefficients.shape[1:] == terms.shape[:1], "expected a coefficient for each term")
    output = dense((coefficients.shape[0], *terms.shape[1:]), terms.dtype)
    # The `out=` form adds to what is there.
    flops = 2 * output.size * terms.shape[0]
    return Result((output,), flops, opmath_type(terms.dtype), modes=(("out", UPDATE),))
