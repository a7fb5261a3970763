"""Max, average and adaptive pooling, and sampling on a grid."""

from __future__ import annotations

from math import prod
from typing import Any

from gpufake.meta.dtypes import INT64
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Borrowed, Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import (
    MAX_INT32,
    per_axis,
    require,
    require_dtype,
    require_kernel,
    require_on_device,
)
from gpufake.rules.aten.layout import CONTIGUOUS, in_format, is_contiguous, suggested_format
from gpufake.rules.plan import Work
from gpufake.symbolic.sizes import Shape

_Ints = int | tuple[int, ...]
_MAX = ("max_pool2d_with_indices", "max_pool3d_with_indices")
_AVERAGE = ("avg_pool2d", "avg_pool3d")
_ADAPTIVE = (
    "_adaptive_avg_pool2d",
    "_adaptive_avg_pool3d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
)


@aten_rule(*_MAX)
def max_pool(
    call: Call,
    x: TensorMeta,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    ceil_mode: bool,
) -> Result:
    count = _spatial_axes(call, x)
    kernel = per_axis("kernel_size", kernel, count)
    axes = zip(
        x.shape[-count:],
        kernel,
        per_axis("stride", kernel if stride == () else stride, count),
        per_axis("padding", padding, count),
        per_axis("dilation", dilation, count),
        strict=True,
    )
    sizes = tuple(_windows(*axis, ceil_mode) for axis in axes)
    require(
        min(sizes) > 0,
        f"Given input size: {list(x.shape)}. Calculated output size: {list(sizes)}. "
        "Output size is too small",
    )
    return _pooled(call, x, sizes, prod(x.shape[:-count]) * prod(sizes) * prod(kernel))


@aten_rule(*_AVERAGE)
def average_pool(
    call: Call,
    x: TensorMeta,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Result:
    require(divisor != 0, "divisor must be not zero")
    result = max_pool(call, x, kernel, stride, padding, 1, ceil_mode)
    require(
        call.name == "avg_pool3d" or result.outputs[0].size <= MAX_INT32,
        "value cannot be converted to type int32_t without overflow",
    )
    if call.name == "avg_pool3d":  # It alone leaves the padding out of this check.
        image, window = x.shape[-3:], per_axis("kernel_size", kernel, 3)
        require(
            all(size >= n for size, n in zip(image, window, strict=True)),
            f"input image {list(image)} smaller than kernel size {list(window)}",
        )
    return result


@aten_rule(*_ADAPTIVE)
def adaptive_pool(call: Call, x: TensorMeta, sizes: tuple[int, ...]) -> Result:
    count = _spatial_axes(call, x)
    require(len(sizes) == count, f"{call.name}: output_size must have {count} elements")
    require(min(sizes) >= 0, f"{call.name}: elements of output_size must not be negative")
    return _pooled(call, x, sizes, x.size)


@aten_rule(*(f"{name}_backward" for name in (*_MAX, *_AVERAGE, *_ADAPTIVE)))
def pool_backward(call: Call, grad: TensorMeta, x: TensorMeta, *options: object) -> Result:
    _spatial_axes(call, x)
    require_dtype(x.dtype, grad)
    require(grad.ndim == x.ndim, f"{call.name}: expected a gradient of dimension {x.ndim}")
    memory_format = _format(call, x)
    output = in_format(x.shape, x.dtype, memory_format)
    read = [grad, *(each for each in options if isinstance(each, TensorMeta))]
    if call.name.startswith(("max_pool2d", "avg_pool2d")):
        read.append(x)
    elif call.name.startswith("adaptive_max"):
        read, memory_format = [*read, output], CONTIGUOUS
    scratch = tuple(meta.nbytes for meta in read if not is_contiguous(meta, memory_format))
    work = Work("pooling", (x.size, x.size))
    return Result((output,), flops=x.size, dtype=x.dtype, scratch=scratch, work=work)


def _spatial_axes(call: Call, x: TensorMeta) -> int:
    count = 3 if "3d" in call.name else 2
    require_kernel(f"{call.name}_cuda", x)
    # Only the batch may be empty, and for adaptive averages the channels too.
    filled = count if "adaptive_avg_pool2d" in call.name else count + 1
    require(
        x.ndim in (count + 1, count + 2) and 0 not in x.shape[-filled:],
        f"{call.name}: Expected {count + 1}D or {count + 2}D (batch mode) tensor with optional "
        f"0 dim batch size for input, but got: {list(x.shape)}",
    )
    return count


def _windows(size: int, kernel: int, stride: int, pad: int, dilation: int, ceil_mode: bool) -> int:
    require(kernel > 0, "kernel size should be greater than zero")
    require(stride > 0, "stride should be greater than zero")
    require(dilation > 0, "dilation should be greater than zero")
    require(pad >= 0, f"pad must be non-negative, but got pad: {pad}")
    require(
        pad <= kernel // 2,
        f"pad should be at most half of effective kernel size, but got pad={pad}, "
        f"kernel_size={kernel} and dilation={dilation}",
    )
    room = size + 2 * pad - dilation * (kernel - 1) - 1
    if not ceil_mode:
        return room // stride + 1
    # The last window must start before the padding at the end.
    last = -(-room // stride)
    return last if last * stride >= size + pad else last + 1


def _format(call: Call, x: TensorMeta) -> str:
    """Of the kernels for volumes, only max pooling has one for channels last."""
    if "3d" in call.name and not (call.name.startswith("max") and x.ndim == 5):
        return CONTIGUOUS
    return suggested_format(x)


def _pooled(call: Call, x: TensorMeta, sizes: Shape, flops: int) -> Result:
    shape, memory_format = x.shape[: -len(sizes)] + sizes, _format(call, x)
    dtypes = (x.dtype, INT64) if "max" in call.name else (x.dtype,)
    outputs = tuple(in_format(shape, dtype, memory_format) for dtype in dtypes)
    if "adaptive" in call.name and x.ndim == len(sizes) + 1:
        scratch: tuple[int, ...] = ()  # A single image is read by its strides.
    elif call.name.startswith("adaptive_max"):
        scratch = contiguous_copies(*outputs, x)  # It has no kernel for channels last.
    else:
        scratch = () if is_contiguous(x, memory_format) else (x.nbytes,)
    work = Work("pooling", (outputs[0].size, flops))
    return Result(outputs, flops=flops, dtype=x.dtype, scratch=scratch, work=work)


@aten_rule("max_unpool2d", "max_unpool3d")
def max_unpool(call: Call, x: TensorMeta, indices: TensorMeta, *options: object) -> Borrowed:
    require_on_device(x, indices)
    return Borrowed(contiguous_copies(x, indices))


@aten_rule("grid_sampler_2d", "grid_sampler_3d", "cudnn_grid_sampler")
def grid_sampler(call: Call, x: TensorMeta, grid: TensorMeta, *options: object) -> Result:
    count = 3 if "3d" in call.name else 2
    require(
        x.ndim == grid.ndim == count + 2 and grid.shape[-1] == count,
        f"grid_sampler(): expected {count + 2}D input and grid, with size {count} in the grid's "
        f"last dimension, but got sizes {list(x.shape)} and {list(grid.shape)}",
    )
    require(x.shape[0] == grid.shape[0], "grid_sampler(): expected the same batch size")
    require(0 not in x.shape[2:], "grid_sampler(): expected non-empty spatial dimensions")
    require(count == 2 or options[0] != 2, "grid_sampler(): bicubic only supports 4D input")
    require_kernel(f"{call.name}_cuda", x)
    require_dtype(x.dtype, grid)
    output = dense(x.shape[:2] + grid.shape[1:-1], x.dtype)
    scratch = () if options else _cudnn_copies(x, grid)
    return Result((output,), flops=output.size * 2 ** (count + 1), dtype=x.dtype, scratch=scratch)


@aten_rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sampler_backward(
    call: Call, grad: TensorMeta, x: TensorMeta, grid: TensorMeta, *options: Any
) -> Result:
    wants_input = not options or options[-1][0]
    outputs = (dense(x.shape, x.dtype) if wants_input else None, dense(grid.shape, grid.dtype))
    return Result(outputs, flops=grad.size * 2**x.ndim, dtype=x.dtype)


@aten_rule("cudnn_grid_sampler_backward")
def cudnn_grid_sampler_backward(
    call: Call, x: TensorMeta, grid: TensorMeta, grad: TensorMeta
) -> Result:
    scratch = _cudnn_copies(x, grid, grad)
    return grid_sampler_backward(call, grad, x, grid)._replace(scratch=scratch)


def _cudnn_copies(x: TensorMeta, grid: TensorMeta, *grad: TensorMeta) -> tuple[int, ...]:
    """cuDNN takes images with any strides but 0."""
    return contiguous_copies(*(image for image in (x, *grad) if 0 in image.strides), grid)
