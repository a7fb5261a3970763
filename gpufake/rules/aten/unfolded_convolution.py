"""PyTorch's own convolutions, called by name. They unfold one sample at a time for cuBLAS."""

from __future__ import annotations

from math import prod
from typing import Any

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import per_axis, require
from gpufake.rules.aten.convolution import convolution
from gpufake.rules.plan import Engine

_Ints = tuple[int, ...]


def _unfolded(
    call: Call,
    x: TensorMeta,
    weight: TensorMeta,
    kernel: _Ints,
    bias: TensorMeta | None,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints = (1,),
    output_padding: _Ints | None = None,
) -> Result:
    axes = 3 if "3d" in call.name else 2
    require(
        weight.shape[2:] == per_axis("kernel_size", kernel, axes),
        f"weight of size {list(weight.shape)} does not match kernel_size {list(kernel)}",
    )
    is_batched, is_transposed = x.ndim != axes + 1, output_padding is not None
    batch = x if is_batched else dense((1, *x.shape), x.dtype)
    geometry = (stride, padding, dilation, is_transposed, output_padding or (0,), 1)
    by_cudnn = convolution(call, batch, weight, bias, *geometry)
    shape = by_cudnn.outputs[0].shape
    positions = prod((batch.shape if is_transposed else shape)[2:])
    is_pointwise = "conv2d" in call.name and {*kernel, *stride} == {1} and not any(padding)
    columns = 0 if is_pointwise else prod(weight.shape[1:]) * positions * x.dtype.itemsize
    return Result(
        (dense(shape if is_batched else shape[1:], x.dtype),),
        flops=by_cudnn.flops,
        dtype=x.dtype,
        engine=by_cudnn.engine,
        traffic=by_cudnn.traffic,
        work=by_cudnn.work,
        scratch=(*contiguous_copies(x, weight), columns),
        libraries=("cublas",),
    )


aten_rule("_slow_conv2d_forward", "slow_conv_dilated2d", "slow_conv_dilated3d")(_unfolded)


@aten_rule("slow_conv_transpose3d")
def transposed(call: Call, x: TensorMeta, *arguments: Any) -> Result:
    *rest, output_padding, dilation = arguments
    result = _unfolded(call, x, *rest, dilation=dilation, output_padding=output_padding)  # type: ignore[misc]
    ones = prod(result.outputs[0].shape[-3:]) * x.dtype.itemsize * (rest[2] is not None)
    return result._replace(scratch=(*result.scratch, ones))


@aten_rule("_slow_conv2d_backward.output_mask", "_slow_conv2d_backward.grad_input")
def gradients(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    weight: TensorMeta,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    *rest: Any,
) -> Result:
    wanted = rest[0] if call.name.endswith("mask") else (True,) * 3
    forward = _unfolded(call, x, weight, kernel, None, stride, padding)
    require(grad.shape == forward.outputs[0].shape, "grad_output does not match the output's size")
    shapes = (x.shape, weight.shape, weight.shape[:1])
    *copies, columns = forward.scratch
    if wanted[0]:  # Its gradient is folded from columns, even where the input needed none.
        columns = prod(weight.shape[1:]) * prod(grad.shape[-2:]) * x.dtype.itemsize
    return forward._replace(
        outputs=tuple(
            dense(shape, x.dtype) if on else None for shape, on in zip(shapes, wanted, strict=True)
        ),
        flops=forward.flops * sum(wanted[:2]),
        traffic=None,
        work=None,
        engine=Engine.KERNEL,
        scratch=(*contiguous_copies(grad), *copies, columns),
    )
