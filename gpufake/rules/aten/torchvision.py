"""torchvision's compiled operators, whose rules are given and answer what ATen's are."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

from gpufake.meta.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Result, contiguous_copies, dense, scalar_type
from gpufake.rules.aten.checks import require, require_dtype, require_on_device
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.indexed import indexed_work
from gpufake.rules.plan import PARTIAL, READ, UNKNOWN_WORK, Engine, Plan, Work
from gpufake.rules.registry import register

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

NAMESPACE = "torchvision::"
POOLS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
#: A bin's cost depends on its region's size. It is taken as 2 x 2 samples, as detectors ask for.
_SAMPLES, _CORNERS = 4, 4
_OVERLAP_FLOPS, _BOXES_IN_WORD = 14, 64
_MOST_IMAGES_AT_ONCE = 32


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def add(rule: _Rule) -> _Rule:
        for name in names:
            register(NAMESPACE + name)(rule)
        return rule

    return add


def require_kernel(name: str, meta: TensorMeta) -> None:
    """No kernel takes bfloat16, and the refusal is not PyTorch's own NotImplementedError."""
    require_on_device(meta)
    require(
        meta.dtype in (FLOAT16, FLOAT32, FLOAT64),
        f"\"{name.removeprefix(NAMESPACE)}\" not implemented for '{scalar_type(meta.dtype)}'",
    )


@register("torchvision.suppress")
def suppress(boxes: TensorMeta, order: TensorMeta, kept: int) -> Plan:
    """A bit for each pair of sorted boxes says whether they overlap. One block walks the bits."""
    count = order.size
    pairs = INT64.itemsize * count * -(-count // _BOXES_IN_WORD)
    output = dense((kept,), INT64)
    return Plan(
        NAMESPACE + "nms",
        (boxes, order),
        (output,),
        flops=_OVERLAP_FLOPS * count * count // 2,
        traffic=pairs + boxes.nbytes + order.nbytes,
        dtype=opmath_type(boxes.dtype),
        scratch=(pairs, count, output.nbytes),
    )


@_rule("box_iou_rotated")
def rotated_overlaps(call: Call, first: TensorMeta, second: TensorMeta) -> Result:
    require_kernel(call.name, first)
    require(first.dtype is not FLOAT16, "\"box_iou_rotated\" not implemented for 'Half'")
    require_dtype(first.dtype, second)
    require(first.shape[1:] == second.shape[1:] == (5,), "boxes must have shape as Tensor[N, 5]")
    output = dense((first.shape[0], second.shape[0]), FLOAT32)
    return Result((output,), output.size, first.dtype, work=UNKNOWN_WORK)


@_rule(*POOLS)
def pool(
    call: Call,
    x: TensorMeta,
    regions: TensorMeta,
    scale: float,
    height: int,
    width: int,
    *sampling: Any,
) -> Result:
    require_on_device(x, regions)
    require(x.ndim == 4, "input must have shape as Tensor[N, C, H, W]")
    require(regions.shape[1:] == (5,), "rois must have shape as Tensor[K, 5]")
    require(x.dtype is regions.dtype, "input should have the same type as rois")
    require(height > 0 and width > 0, "the pooled height and width must be positive")
    channels = x.shape[1]
    if "ps_" in call.name:  # Each bin has channels of its own.
        channels, rest = divmod(channels, height * width)
        require(not rest, "input channels must be a multiple of pooling height * pooling width")
    output = dense((regions.shape[0], channels, height, width), x.dtype)
    sources = () if call.name == NAMESPACE + "roi_align" else (dense(output.shape, INT32),)
    if output.is_empty:
        return Result((output, *sources))
    require_kernel(call.name, x)
    reads = _SAMPLES * _CORNERS * output.size
    return Result(
        (output, *sources),
        flops=2 * reads,
        dtype=opmath_type(x.dtype),
        traffic=min(x.nbytes, reads * x.dtype.itemsize) + output.nbytes,
        scratch=contiguous_copies(x, regions),
        modes=(("input", READ | PARTIAL),),
    )


@_rule(*(f"_{name}_backward" for name in POOLS))
def pool_backward(call: Call, grad: TensorMeta, regions: TensorMeta, *rest: Any) -> Result:
    is_aligned = call.name == NAMESPACE + "_roi_align_backward"
    output = dense(rest[3:7] if is_aligned else rest[-4:], grad.dtype)
    if grad.is_empty:
        return Result((output,))
    require_kernel(call.name, grad)
    require_dtype(grad.dtype, regions)
    sums = grad.size * (1 if "::_roi_pool" in call.name else _SAMPLES * _CORNERS)
    return Result(
        (output,),
        flops=2 * sums,
        dtype=opmath_type(grad.dtype),
        traffic=grad.nbytes + output.nbytes + min(2 * output.nbytes, sums * grad.dtype.itemsize),
        scratch=contiguous_copies(regions, grad if "ps_" in call.name else None),
        work=indexed_work("atomic scatter", output, sums, grad.shape[-1]),
    )


@_rule("deform_conv2d")
def deformable_convolution(
    call: Call,
    x: TensorMeta,
    weight: TensorMeta,
    offset: TensorMeta,
    mask: TensorMeta,
    bias: TensorMeta,
    *geometry: int,
) -> Result:
    """It samples columns for a group of images, and multiplies them by the weights."""
    output = dense(_deformed_shape(x, weight, offset, mask, geometry), x.dtype)
    if not x.shape[0]:
        return Result((output,))
    require_kernel("deformable_im2col", x)
    require_dtype(x.dtype, weight, offset, bias, mask if geometry[-1] else None)
    groups, positions = geometry[6], prod(output.shape[2:])
    at_once = _images_at_once(x)
    columns = x.shape[1] * prod(weight.shape[2:]) * at_once * positions * x.dtype.itemsize
    blocks, depth = x.shape[0] // at_once, prod(weight.shape[1:])
    copies = contiguous_copies(x, offset, weight, mask, bias)
    return Result(
        (output,),
        flops=2 * output.size * depth,
        dtype=x.dtype,
        engine=Engine.MATMUL,
        traffic=x.nbytes + offset.nbytes + mask.nbytes + 2 * blocks * columns + 7 * output.nbytes,
        # The products are transposed into a second buffer, to which the bias is added.
        scratch=(*copies, output.nbytes, output.nbytes, columns),
        libraries=("cublas",),
        work=Work(
            "matmul", (blocks * groups, weight.shape[0] // groups, at_once * positions, depth)
        ),
    )


@_rule("_deform_conv2d_backward")
def deformable_convolution_backward(call: Call, grad: TensorMeta, *arguments: Any) -> Result:
    """The peak comes with the weight's gradient, which needs the columns and `grad` transposed."""
    x, weight, *_ = operands = arguments[:5]
    forward = deformable_convolution(call, *arguments)
    require(grad.shape == forward.outputs[0].shape, "grad does not have the output's shape")
    gradients = tuple(dense(each.shape, x.dtype) for each in operands)
    if not x.shape[0]:
        return Result(gradients)
    *copies, _, _, columns = forward.scratch
    transposed = grad.nbytes * (_images_at_once(x) > 1)
    partial_sums = (weight.nbytes // arguments[11],) * 2
    return forward._replace(
        outputs=gradients,
        flops=2 * forward.flops,
        traffic=3 * (forward.traffic or 0),
        scratch=(*contiguous_copies(grad), *copies, transposed, columns, *partial_sums),
        work=forward.work and Work("matmul", (2 * forward.work.sizes[0], *forward.work.sizes[1:])),
    )


def _images_at_once(x: TensorMeta) -> int:
    return next(n for n in range(_MOST_IMAGES_AT_ONCE, 0, -1) if not x.shape[0] % n)


def _deformed_shape(
    x: TensorMeta,
    weight: TensorMeta,
    offset: TensorMeta,
    mask: TensorMeta,
    geometry: tuple[int, ...],
) -> tuple[int, ...]:
    strides, pads, gaps = geometry[0:2], geometry[2:4], geometry[4:6]
    groups, offset_groups, uses_mask = geometry[6:]
    require_on_device(x, weight, offset, mask)
    require(x.ndim == weight.ndim == offset.ndim == 4, "input, weight and offset must be 4-D")
    require(
        min(*strides, *gaps, *weight.shape[2:], groups, offset_groups) > 0 and min(pads) >= 0,
        f"invalid stride {strides}, padding {pads}, dilation {gaps} or number of groups",
    )
    require(
        weight.shape[1] * groups == x.shape[1]
        and not (weight.shape[0] % groups or x.shape[1] % offset_groups),
        f"weight of size {list(weight.shape)} does not fit {x.shape[1]} channels in {groups} "
        f"groups and {offset_groups} offset groups",
    )
    axes = zip(x.shape[2:], weight.shape[2:], strides, pads, gaps, strict=True)
    sizes = tuple((n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes)
    require(min(sizes) > 0, f"Calculated output size too small: {sizes}")
    taps = offset_groups * prod(weight.shape[2:])
    for name, meta, channels in (("offset", offset, 2 * taps), ("mask", mask, taps))[
        : 1 + uses_mask
    ]:
        wanted = [x.shape[0], channels, *sizes]
        require(list(meta.shape) == wanted, f"{name} has size {list(meta.shape)}, not {wanted}")
    return (x.shape[0], weight.shape[0], *sizes)
