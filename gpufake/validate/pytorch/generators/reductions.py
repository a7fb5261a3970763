"""Reductions, and other operators that work along one axis."""

from __future__ import annotations

from typing import Any

from gpufake.validate.cases import Call
from gpufake.validate.pytorch.catalogue import FLOATS, REALS, TorchDraw, cases_for, constant


def _dtype(draw: TorchDraw) -> Any:
    return draw.maybe(constant(draw.dtype(FLOATS)), 0.2)


@cases_for("sum nansum mean linalg.vector_norm", family="reduction", weight=2)
def accumulating(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=draw.one_of(FLOATS, None))
    options = {"dim": draw.axes(x.ndim), "keepdim": draw.maybe(True), "dtype": _dtype(draw)}
    return draw.sometimes_backward(Call(name, x, **options))


@cases_for("ops.aten.norm", family="reduction")
def norm(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=FLOATS)
    dtype = draw.maybe(constant("float64"), 0.5)
    return Call(name, x, draw.one_of(1, 2, 3), [draw.axis(x.ndim)], draw.chance(0.5), dtype=dtype)


@cases_for("all any amax amin var std var_mean std_mean", family="reduction")
def over_axes(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=draw.one_of(FLOATS, None))
    if (axes := draw.axes(x.ndim)) is None:
        return draw.sometimes_backward(Call(name, x))
    return draw.sometimes_backward(Call(name, x, dim=axes, keepdim=draw.maybe(True)))


@cases_for("max min argmax argmin aminmax prod", family="reduction")
def over_one_axis(draw: TorchDraw, name: str) -> Call:
    x = draw.array()
    options: dict[str, Any] = (
        {"dim": draw.axis(x.ndim), "keepdim": draw.maybe(True)} if draw.chance(0.6) else {}
    )
    call = Call(name, x, **options)
    return call if name == "torch.aminmax" else draw.sometimes_backward(call)


@cases_for("cumsum cumprod softmax log_softmax", family="along an axis", weight=2)
def scanning(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=draw.one_of(FLOATS, FLOATS, None))
    return draw.sometimes_backward(Call(name, x, draw.axis(x.ndim), dtype=_dtype(draw)))


@cases_for("sort topk", family="along an axis", weight=2)
def sorting(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=None if draw.invalid() else REALS)
    counts = [draw.one_of(0, 1, 1, 2)] * (name == "torch.topk")
    return draw.sometimes_backward(Call(name, x, *counts, dim=draw.axis(x.ndim)))


@cases_for("median nanmedian mode kthvalue", family="along an axis")
def selecting(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=REALS)
    if "median" in name and draw.chance(0.3):
        return Call(name, x)
    ranks = [draw.one_of(0, 1, 1, 2)] * (name == "torch.kthvalue")
    options: dict[str, Any] = {"dim": draw.axis(x.ndim), "keepdim": draw.chance(0.5)}
    if draw.chance(0.3):
        options["out"] = draw.array((0,), x.dtype), draw.array((0,), "int64")
    return Call(name, x, *ranks, **options)


@cases_for("count_nonzero", family="along an axis")
def counting(draw: TorchDraw, name: str) -> Call:
    x = draw.array()
    return Call(name, x, dim=draw.maybe(draw.axis(x.ndim), 0.6))


@cases_for("cdist pdist", family="along an axis")
def distances(draw: TorchDraw, name: str) -> Call:
    width, dtype = draw.randint(1, 6), draw.one_of("float32", "float64")
    points = [draw.array((draw.randint(2, 7), width), dtype, layout="C") for _ in range(2)]
    return draw.sometimes_backward(Call(name, *points[: 1 + ("cdist" in name)], p=1.0))


@cases_for("segment_reduce", family="along an axis")
def segments(draw: TorchDraw, name: str) -> Call:
    data, lengths = draw.array(draw.sizes(1), "float32"), draw.zeros(draw.sizes(1), "int64")
    return Call(name, data, "sum", lengths=lengths, unsafe=True, initial=0)
