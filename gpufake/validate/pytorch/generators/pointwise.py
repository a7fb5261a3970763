"""Pointwise operators, in their functional, in-place and `out=` forms."""

from __future__ import annotations

from typing import Any

from gpufake.validate.cases import Call
from gpufake.validate.pytorch.catalogue import FLOATS, INTS, UNKNOWN_NUMBER, TorchDraw, cases_for

_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh digamma erf erfc erfinv
    exp exp2 expm1 floor frac i0 lgamma log log10 log1p log2 logical_not logit neg reciprocal round
    rsqrt sgn sigmoid sign sin sinc sinh sqrt tan tanh trunc"""
_UNARY_NEVER_IN_PLACE = """angle isneginf isposinf signbit special.entr special.erfcx special.i0e
    special.i1 special.i1e special.log_ndtr special.ndtri"""
_BINARY = """add sub mul div pow remainder fmod floor_divide eq ne lt le gt ge copysign xlogy
    clamp_min clamp_max"""
_OF_TENSORS = "atan2 hypot nextafter logical_and logical_or logical_xor"
_OF_TENSORS_NEVER_IN_PLACE = "maximum minimum fmax fmin logaddexp logaddexp2 special.xlog1py"
_OF_PARTS = "complex polar"
_OF_INTEGERS = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm"


def _in_place(names: str) -> str:
    return " ".join(f"{name}_" for name in names.split())


def _finish(draw: TorchDraw, name: str, first: Any, *rest: Any, **options: Any) -> Call:
    if name.startswith("Tensor."):
        return Call(name, first, *rest, **options)
    if draw.chance(0.2):
        return Call(name, first, *rest, **options, out=draw.out(first.shape, first.dtype, 1))
    return draw.sometimes_backward(Call(name, first, *rest, **options))


@cases_for(f"{_UNARY} {_UNARY_NEVER_IN_PLACE}", family="pointwise")
@cases_for(f"{_in_place(_UNARY)} isnan", family="pointwise", prefix="Tensor.")
def unary(draw: TorchDraw, name: str) -> Call:
    options = {"decimals": draw.maybe(1, 0.5)} if "round" in name else {}
    return _finish(draw, name, draw.array(dtype=draw.one_of(FLOATS, None)), **options)


@cases_for(_BINARY, family="pointwise", weight=3)
@cases_for(_in_place(_BINARY), family="pointwise", prefix="Tensor.")
def binary(draw: TorchDraw, name: str) -> Call:
    first, options = draw.array(), {}
    if name.endswith(("add", "sub", "add_", "sub_")):
        options = {"alpha": draw.maybe(draw.one_of(2, 0.5))}
    elif name.endswith(("div", "div_")):
        options = {"rounding_mode": draw.maybe(draw.one_of("floor", "trunc"), 0.5)}
    other = draw.operand(first.shape, first.dtype)
    if name in ("torch.pow", "torch.remainder") and draw.chance(0.2):
        return Call(name, draw.scalar(), first)
    return _finish(draw, name, first, other, **options)


@cases_for(f"{_OF_PARTS} {_OF_TENSORS} {_OF_TENSORS_NEVER_IN_PLACE}", family="pointwise")
@cases_for(_in_place(_OF_TENSORS), family="pointwise", prefix="Tensor.")
def of_two_tensors(draw: TorchDraw, name: str) -> Call:
    first = draw.array(dtype=draw.one_of(FLOATS, None))
    other = draw.array(draw.broadcastable(first.shape), draw.one_of(first.dtype, None))
    return _finish(draw, name, first, other)


@cases_for(_OF_INTEGERS, family="pointwise")
@cases_for("__lshift__ __rshift__", family="pointwise", prefix="Tensor.")
def of_integers(draw: TorchDraw, name: str) -> Call:
    first = draw.array(dtype=None if draw.invalid() else INTS)
    if "_" in name and draw.chance(0.4):
        return _finish(draw, name, first, 2)
    return _finish(draw, name, first, draw.array(draw.broadcastable(first.shape), INTS))


@cases_for("addcmul addcdiv lerp clamp where", family="pointwise", weight=2)
def ternary(draw: TorchDraw, name: str) -> Call:
    first = draw.array(dtype=draw.one_of(FLOATS, FLOATS, None))
    second, third = (draw.partner(draw.broadcastable(first.shape), first.dtype) for _ in range(2))
    if name == "torch.where":
        mask = draw.partner(first.shape, "bool")
        return draw.sometimes_backward(Call(name, mask, first, draw.operand(first.shape)))
    if name == "torch.clamp" and draw.chance(0.5):
        return _finish(draw, name, first, draw.one_of(None, 1, 0.5), 2)
    is_by_number = name == "torch.lerp" and draw.chance(0.5)
    return _finish(draw, name, first, second, 0.5 if is_by_number else third)


@cases_for(
    """relu gelu silu mish elu leaky_relu hardtanh hardsigmoid hardswish hardshrink softshrink
    softplus threshold""",
    family="pointwise",
    prefix="torch.nn.functional.",
)
def activation(draw: TorchDraw, name: str) -> Call:
    limits = (1, 2) if name.endswith("threshold") else ()
    operand = draw.array(dtype=None if draw.chance(0.15) else FLOATS)
    return draw.sometimes_backward(Call(name, operand, *limits))


@cases_for("masked_fill_ fill_", family="pointwise", prefix="Tensor.")
def fill(draw: TorchDraw, name: str) -> Call:
    target = draw.array(writable=True)
    value = draw.one_of(draw.scalar(), draw.partner((), target.dtype), UNKNOWN_NUMBER)
    masks = [draw.partner(draw.broadcastable(target.shape), "bool")] * ("masked" in name)
    return Call(name, target, *masks, value)


@cases_for("ldexp", family="pointwise")
def times_power_of_two(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=FLOATS, layout="C")
    return Call(name, x, draw.array(x.shape, draw.one_of("int32", x.dtype), layout="C"))
