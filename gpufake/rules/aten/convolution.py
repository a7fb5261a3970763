"""Convolution, as cuDNN runs it."""

from __future__ import annotations

from itertools import compress
from math import prod
from operator import lt
from typing import Any, NamedTuple

from gpufake.meta.dtypes import BFLOAT16, FLOAT16, FLOAT64, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten import cudnn_workspaces
from gpufake.rules.aten.base import Call, Result, aten_rule, dense, scalar_type
from gpufake.rules.aten.checks import per_axis, require, require_kernel, require_on_device
from gpufake.rules.aten.layout import CONTIGUOUS, in_format, is_contiguous, suggested_format
from gpufake.rules.aten.promotion import opmath_type
from gpufake.rules.aten.reduction_buffers import partial_results
from gpufake.rules.aten.sort_buffers import fullest
from gpufake.rules.plan import Engine, Work
from gpufake.symbolic.sizes import Shape

_Ints = tuple[int, ...]


class _Geometry(NamedTuple):
    stride: _Ints
    padding: _Ints
    dilation: _Ints
    transposed: bool
    output_padding: _Ints
    groups: int


@aten_rule("convolution")
def convolution(
    call: Call, x: TensorMeta, weight: TensorMeta, bias: TensorMeta | None, *geometry: object
) -> Result:
    shape = _output_shape(x, weight, bias, options := _Geometry(*geometry))  # type: ignore[arg-type]
    memory_format = _format(x, weight)
    output = in_format(shape, x.dtype, memory_format)
    # A kernel of its own adds the bias.
    bias_bytes = 2 * output.nbytes if bias else 0
    return Result(
        (output,),
        flops=_flops(x, weight, output, options),
        dtype=x.dtype,
        engine=_engine(x, options),
        traffic=x.nbytes + weight.nbytes + output.nbytes + bias_bytes,
        work=_work(x, weight, output, options, (True, False, False), bias_bytes),
        scratch=_copies(memory_format, x, weight),
        cudnn_workspaces=(_workspace(call, x, weight, output, options),),
    )


@aten_rule("convolution_backward")
def convolution_backward(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    weight: TensorMeta,
    bias_sizes: _Ints | None,
    *rest: object,
) -> Result:
    options = _Geometry(*rest[:-1])  # type: ignore[arg-type]
    wanted: tuple[bool, ...] = rest[-1]  # type: ignore[assignment]
    shape = _output_shape(x, weight, None, options)
    require(
        grad.shape == shape,
        f"Expected grad_output of size {list(shape)}, but got {list(grad.shape)}",
    )
    memory_format = _format(x, weight)
    gradients = (
        in_format(x.shape, x.dtype, memory_format),
        in_format(weight.shape, x.dtype, memory_format),
        dense((shape[1],), x.dtype),
    )
    bias_bytes = grad.nbytes if wanted[2] else 0
    workspace = _workspace(call, x, weight, grad, options)
    workspaces = (workspace, workspace and workspace + cudnn_workspaces.for_weight_gradient(weight))
    return Result(
        tuple(meta if on else None for meta, on in zip(gradients, wanted, strict=True)),
        flops=_flops(x, weight, grad, options) * sum(wanted[:2]),
        dtype=x.dtype,
        engine=_engine(x, options),
        traffic=(x.nbytes + weight.nbytes + grad.nbytes) * sum(wanted[:2]) + bias_bytes,
        work=_work(x, weight, grad, options, (False, *wanted[:2]), bias_bytes),
        scratch=_backward_scratch(call, grad, x, weight, options, wanted),
        cudnn_workspaces=tuple(compress(workspaces, wanted)),
    )


def _format(x: TensorMeta, weight: TensorMeta) -> str:
    """Either operand can ask for channels last."""
    if x.dtype is FLOAT64 or x.is_empty:
        return CONTIGUOUS
    formats = (suggested_format(x), suggested_format(weight))
    return next((each for each in formats if each != CONTIGUOUS), CONTIGUOUS)


def _copies(memory_format: str, *operands: TensorMeta) -> tuple[int, ...]:
    return tuple(meta.nbytes for meta in operands if not is_contiguous(meta, memory_format))


def _backward_scratch(
    call: Call,
    grad: TensorMeta,
    x: TensorMeta,
    weight: TensorMeta,
    options: _Geometry,
    wanted: tuple[bool, ...],
) -> tuple[int, ...]:
    """The gradients are made in turn, and a copy may take the room of one that is yet to come."""
    memory_format = _format(x, weight)
    of_grad, of_x, of_weight = (sum(_copies(memory_format, each)) for each in (grad, x, weight))
    of_x, of_weight = of_x * (wanted[1] or x.ndim == 3), of_weight * wanted[0]
    stages: list[tuple[int, ...]]
    if memory_format == CONTIGUOUS and _has_own_depthwise_kernel(x, weight, options):
        # It starts with the weight's gradient, and an image's copy is freed after that.
        first = (of_grad, max(of_x - x.nbytes * wanted[0], 0))
        of_x *= x.ndim != 4
        stages = [first, (of_x, of_grad, of_weight)]
    else:
        stages = [(of_x, of_grad, max(of_weight - weight.nbytes * wanted[1], 0))]
    if wanted[2]:
        positions = (0, *range(2, grad.ndim))
        sums = partial_results(call, grad, positions, opmath_type(grad.dtype).itemsize)
        stages.append((of_x, *sums))
    return tuple(filter(None, fullest(*stages)))


def _has_own_depthwise_kernel(x: TensorMeta, weight: TensorMeta, options: _Geometry) -> bool:
    """PyTorch may prefer cuDNN's for the usual small windows in float16."""
    is_usual = x.dtype is FLOAT16 and {*weight.shape[2:]} in ({1}, {3}, {5})
    return options.groups == x.shape[1] > 1 and not (options.transposed or is_usual)


def suits_cudnn(
    dtype: DType, capability: tuple[int, int], stride: _Ints, output_padding: _Ints
) -> bool:
    if dtype is BFLOAT16 and capability < (8, 0):
        return False
    if not any(output_padding):
        return True
    count = max(len(stride), len(output_padding))
    steps, extras = (each * count if len(each) == 1 else each for each in (stride, output_padding))
    return all(map(lt, extras, steps))


def unfolding_bytes(
    x: TensorMeta,
    weight: TensorMeta,
    geometry: tuple[Any, ...],
    wanted: tuple[bool, ...] | None,
) -> int:
    """What PyTorch's own kernels take beside their results. `wanted` is for the backward pass.

    They unfold one sample at a time. Groups are copied out, convolved one by one, and joined.
    """
    options = _Geometry(*geometry)
    output, groups = dense(_output_shape(x, weight, None, options), x.dtype), options.groups
    if x.is_empty or (groups == x.shape[1] > 1 and not options.transposed):
        return 0
    positions = prod((x if options.transposed else output).shape[2:])
    is_pointwise = {*weight.shape[2:], *options.stride} == {1} and not any(options.padding)
    is_read_in_place = is_pointwise and not (options.transposed or (wanted and wanted[0]))
    columns = 0 if is_read_in_place else prod(weight.shape[1:]) * positions * x.dtype.itemsize
    if wanted is None and options.transposed:  # A plane of ones spreads the bias.
        columns += prod(output.shape[2:]) * x.dtype.itemsize
    if groups == 1:
        return columns
    if wanted is None:
        copies, results = x.nbytes, output.nbytes
    else:
        copies, results = x.nbytes + output.nbytes, x.nbytes * wanted[0] + weight.nbytes * wanted[1]
    return int(max(columns + copies // groups * (x.shape[0] > 1), results))


def _workspace(
    call: Call, x: TensorMeta, weight: TensorMeta, output: TensorMeta, options: _Geometry
) -> int:
    if not suits_cudnn(x.dtype, call.capability, options.stride, options.output_padding):
        return 0
    return cudnn_workspaces.for_convolution(
        call,
        x,
        weight,
        output,
        groups=options.groups,
        is_planar=_format(x, weight) == CONTIGUOUS,
        has_unit_steps={*options.stride, *options.dilation} == {1},
    )


def _flops(x: TensorMeta, weight: TensorMeta, output: TensorMeta, options: _Geometry) -> int:
    return int(2 * (x if options.transposed else output).size * prod(weight.shape[1:]))


def _work(
    x: TensorMeta,
    weight: TensorMeta,
    output: TensorMeta,
    options: _Geometry,
    passes: tuple[bool, ...],
    bias_bytes: int,
) -> Work:
    """`passes` says which it computes: the output, the input's gradient, and the weight's."""
    groups, taps = options.groups, prod(weight.shape[2:])
    if options.transposed:  # This is the gradient of the convolution that goes the other way.
        x, output, passes = output, x, (passes[1], passes[0], passes[2])
    sources, results = (each.shape[0] * prod(each.shape[2:]) for each in (x, output))
    channels = (weight.shape[1], weight.shape[0] // groups)
    is_planar = _format(x, weight) == CONTIGUOUS
    is_square = weight.ndim == 4 and weight.shape[2] == weight.shape[3]
    window = weight.shape[2] if is_square and {*options.stride, *options.dilation} == {1} else 0
    sizes = (groups, x.shape[0], sources, results, *channels, taps, window, is_planar, bias_bytes)
    return Work("convolution", tuple(map(int, (*sizes, *passes))))


def _engine(x: TensorMeta, options: _Geometry) -> Engine:
    is_depthwise = options.groups == x.shape[1] > 1
    return Engine.KERNEL if is_depthwise else Engine.MATMUL


def _output_shape(
    x: TensorMeta, weight: TensorMeta, bias: TensorMeta | None, options: _Geometry
) -> Shape:
    require_on_device(x, weight, bias)
    channels = _output_channels(x, weight, options)
    require(
        bias is None or bias.shape == (channels,),
        f"Given weight of size {list(weight.shape)}, expected bias to be 1-dimensional with "
        f"{channels} elements, but got bias of size {bias and list(bias.shape)} instead",
    )
    sizes = _output_sizes(x.shape[2:], weight.shape[2:], options)
    if not (x.shape[0] and x.shape[1]):
        return (x.shape[0], channels if x.shape[1] else 0, *sizes)
    require(
        not x.is_empty,
        f"Only zero batch or zero channel inputs are supported, but got shape {list(x.shape)}",
    )
    for role, meta in (("bias", bias), ("weight", weight)):
        if meta is not None and meta.dtype is not x.dtype:
            raise RuntimeError(
                f"Input type (torch.cuda.{scalar_type(x.dtype)}Tensor) and {role} type "
                f"(torch.cuda.{scalar_type(meta.dtype)}Tensor) should be the same"
            )
    require_kernel("convolution_cuda", x)
    return (x.shape[0], channels, *sizes)


def _output_channels(x: TensorMeta, weight: TensorMeta, options: _Geometry) -> int:
    groups, size = options.groups, list(weight.shape)
    require(weight.ndim >= 3, "weight should have at least three dimensions")
    require(groups > 0, "non-positive groups is not supported")
    require(
        x.ndim == weight.ndim,
        f"Expected {weight.ndim}-dimensional input for {weight.ndim}-dimensional weight {size}, "
        f"but got {x.ndim}-dimensional input of size {list(x.shape)} instead",
    )
    require(
        size[0] >= groups and not size[0] % groups,
        f"Given groups={groups}, expected weight to be a positive multiple of {groups} at "
        f"dimension 0, but got weight of size {size} instead",
    )
    taken = size[0] if options.transposed else size[1] * groups
    given = "transposed=1" if options.transposed else f"groups={groups}"
    require(
        x.shape[1] == taken,
        f"Given {given}, weight of size {size}, expected input{list(x.shape)} to have "
        f"{taken} channels, but got {x.shape[1]} channels instead",
    )
    return int(size[1] * groups if options.transposed else size[0])


def _output_sizes(sizes: Shape, kernel: Shape, options: _Geometry) -> Shape:
    stride, padding, dilation, extra = (
        per_axis(name, getattr(options, name), len(sizes))
        for name in ("stride", "padding", "dilation", "output_padding")
    )
    require(min(padding) >= 0, "negative padding is not supported")
    require(min(extra) >= 0, "negative output_padding is not supported")
    require(min(stride) > 0, "non-positive stride is not supported")
    require(min(dilation) > 0, "dilation should be greater than zero")
    spans = [gap * (n - 1) + 1 for gap, n in zip(dilation, kernel, strict=True)]
    if options.transposed:
        require(
            all(n < max(step, gap) for n, step, gap in zip(extra, stride, dilation, strict=True)),
            "output padding must be smaller than either stride or dilation",
        )
        axes = zip(sizes, stride, padding, spans, extra, strict=True)
        result = tuple((n - 1) * step - 2 * pad + span + more for n, step, pad, span, more in axes)
        require(min(result) > 0, f"Calculated output size {list(result)} is too small")
        return result
    padded = [n + 2 * pad for n, pad in zip(sizes, padding, strict=True)]
    require(
        all(n >= span for n, span in zip(padded, spans, strict=True)),
        f"Calculated padded input size per channel: ({' x '.join(map(str, padded))}). "
        f"Kernel size: ({' x '.join(map(str, spans))}). "
        "Kernel size can't be greater than actual input size",
    )
    return tuple(
        (n - span) // step + 1 for n, span, step in zip(padded, spans, stride, strict=True)
    )
