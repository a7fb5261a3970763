"""Operators over lists of tensors: `_foreach_*`, the fused optimizers, and gradient scaling."""

from __future__ import annotations

from typing import Any

from gpufake.validate.cases import Array, Call
from gpufake.validate.pytorch.catalogue import FLOATS, TorchDraw, cases_for

_PREFIX = "torch._foreach_"


def _tensors(draw: TorchDraw) -> list[Array]:
    dtype = draw.dtype(None if draw.chance(0.15) else FLOATS)
    count = 0 if draw.invalid() else draw.randint(1, 3)
    return [draw.array(draw.sizes(draw.randint(0, 3)), dtype, writable=True) for _ in range(count)]


def _partners(draw: TorchDraw, tensors: list[Array]) -> list[Array]:
    return [draw.partner(each.shape, each.dtype) for each in tensors][draw.invalid() :]


def _numbers(draw: TorchDraw, tensors: list[Array]) -> Any:
    number = draw.one_of(2, 0.5)
    return draw.one_of(number, [number] * len(tensors))


@cases_for(
    """abs acos asin atan ceil clone cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
    log2 max neg norm powsum reciprocal round rsqrt sigmoid sign sin sinh sqrt sqrt_ tan tanh trunc
    zero_""",
    family="foreach",
    prefix=_PREFIX,
)
def unary(draw: TorchDraw, name: str) -> Call:
    return Call(name, _tensors(draw))


@cases_for(
    "add add_ sub mul mul_ div div_ pow maximum minimum clamp_min clamp_max",
    family="foreach",
    prefix=_PREFIX,
    weight=2,
)
def binary(draw: TorchDraw, name: str) -> Call:
    tensors = _tensors(draw)
    if name.endswith("pow") and draw.chance(0.2):
        return Call(name, 2.0, tensors)
    if name.rstrip("_").endswith(("add", "mul", "div")) and draw.chance(0.25):
        # Without alpha, a tensor with no axes would be read as a number.
        options = {"alpha": 1} if "add" in name else {}
        return Call(name, tensors, draw.partner((), "float32"), **options)
    return Call(
        name, tensors, draw.one_of(_partners(draw, tensors), *[_numbers(draw, tensors)] * 2)
    )


@cases_for("addcmul addcmul_ addcdiv lerp lerp_ copy_", family="foreach", prefix=_PREFIX)
def of_several_lists(draw: TorchDraw, name: str) -> Call:
    tensors = _tensors(draw)
    others, numbers = _partners(draw, tensors), _numbers(draw, tensors)
    if "addc" in name:
        return Call(name, tensors, others, _partners(draw, tensors), numbers)
    return Call(name, tensors, others, *[draw.one_of(numbers, numbers, others)] * ("lerp" in name))


@cases_for("_fused_adam_ _fused_adamw_ _fused_sgd_", family="foreach")
def fused_step(draw: TorchDraw, name: str) -> Call:
    """Only alike, dense tensors: the CPU's kernels check nothing, and write past any others."""
    dtype, shapes = draw.dtype(FLOATS), [draw.sizes(2) for _ in range(draw.randint(1, 3))]
    lists = [[draw.array(shape, dtype, layout="C") for shape in shapes] for _ in range(5)]
    options: dict[str, Any] = {"weight_decay": 0.1, "maximize": draw.chance(0.5)}
    options["lr"] = draw.one_of(0.1, draw.array((), "float32"))
    if "sgd" in name:
        options |= {"momentum": 0.9, "dampening": 0.0, "nesterov": False}
        return Call(name, *lists[:3], **options, is_first_step=draw.chance(0.5))
    amsgrad, steps = draw.chance(0.5), [draw.array((), "float32") for _ in shapes]
    options |= {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": amsgrad}
    return Call(name, *lists[:4], lists[4] * amsgrad, steps, **options)


@cases_for("_amp_foreach_non_finite_check_and_unscale_ _amp_update_scale_", family="foreach")
def scaling(draw: TorchDraw, name: str) -> Call:
    scale, found = draw.partner((), "float32"), draw.zeros((), "float32")
    if "update" in name:
        return Call(name, scale, draw.partner((), "int32"), found, 2.0, 0.5, 100)
    return Call(name, _tensors(draw), found, scale)
