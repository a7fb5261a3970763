"""Functions that give an array another shape or order of axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.meta.dtypes import BY_NAME
from gpufake.validate.cases import Array, Call, Case, flatten
from gpufake.validate.comparing import Difference
from gpufake.validate.drawing import Draw
from gpufake.validate.generators import views
from gpufake.validate.generators.creation import array_like, shape_argument
from gpufake.validate.known_differences import known_difference
from gpufake.validate.operations import cases_for


@cases_for("cupy.swapaxes", "cupy.squeeze", "cupy.diagonal", family="shaping")
def like_method(draw: Draw, name: str) -> Call:
    call = getattr(views, name.removeprefix("cupy."))(draw, name)
    return Call(name, *call.args, **dict(call.kwargs))


@cases_for("cupy.reshape", family="shaping", weight=2)
def reshape(draw: Draw, name: str) -> Call:
    array = draw.array()
    options = {"order": draw.maybe(draw.order("CFA")), "copy": draw.maybe(draw.chance(0.5), 0.2)}
    return Call(name, array, shape_argument(draw, views.new_shape(draw, array.size)), **options)


@cases_for("cupy.ravel", family="shaping")
def ravel(draw: Draw, name: str) -> Call:
    return Call(name, array_like(draw), order=draw.maybe(draw.order(), 0.7))


@cases_for("cupy.transpose", "cupy.permute_dims", family="shaping")
def transpose(draw: Draw, name: str) -> Call:
    array = draw.array()
    axes = views.permutation(draw, array.ndim)
    return Call(name, array, axes=draw.maybe(draw.one_of(axes, list(axes), None), 0.8))


@cases_for("cupy.matrix_transpose", "cupy.shape", "cupy.ndim", family="shaping")
def of_one_array(draw: Draw, name: str) -> Call:
    return Call(name, array_like(draw))


@cases_for("cupy.size", family="shaping")
def size(draw: Draw, name: str) -> Call:
    shape = draw.shape()
    return Call(name, array_like(draw, shape), axis=draw.maybe(draw.axis(len(shape)), 0.6))


@cases_for("cupy.moveaxis", family="shaping", weight=2)
def moveaxis(draw: Draw, name: str) -> Call:
    array = draw.array()
    count = draw.randint(0, array.ndim)
    ends: list[Any] = [views.permutation(draw, array.ndim)[:count] for _ in range(2)]
    if draw.chance(0.5):
        ends = [draw.axis(array.ndim) for _ in ends]
        ends = [[end] if draw.chance(0.15) else end for end in ends]
    return Call(name, array, *ends)


@cases_for("cupy.rollaxis", family="shaping")
def rollaxis(draw: Draw, name: str) -> Call:
    array = draw.array()
    start = draw.maybe(draw.axis(array.ndim + 1), 0.8)
    return Call(name, array, draw.axis(array.ndim), start=start)


@cases_for("cupy.expand_dims", family="shaping", weight=2)
def expand_dims(draw: Draw, name: str) -> Call:
    array, count = draw.array(), draw.randint(0, 3)
    several = views.permutation(draw, array.ndim + count)[:count]
    axis = list(several) if draw.invalid() else draw.one_of(several, draw.axis(array.ndim + 1))
    return Call(name, draw.host() if draw.invalid() else array, axis)


@cases_for(*(f"cupy.atleast_{rank}d" for rank in (1, 2, 3)), family="shaping")
def at_least(draw: Draw, name: str) -> Call:
    return Call(name, *(array_like(draw) for _ in range(draw.one_of(0, 1, 1, 1, 1, 2, 3))))


@cases_for("cupy.broadcast_arrays", family="shaping", weight=2)
def broadcast_arrays(draw: Draw, name: str) -> Call:
    shape = draw.shape()
    return Call(name, *(array_like(draw, draw.broadcastable(shape)) for _ in range(draw.size())))


@cases_for("cupy.broadcast", family="shaping", in_numpy=False, also_calls=(":values", ":size"))
def broadcast(draw: Draw, name: str) -> Call:
    return Call(draw.one_of(":values", ":values", ":size"), broadcast_arrays(draw, name))


@cases_for("cupy.broadcast_to", family="shaping", weight=2)
def broadcast_to(draw: Draw, name: str) -> Call:
    shape = draw.shape()
    source = draw.host() if draw.invalid() else draw.array(draw.broadcastable(shape))
    return Call(name, source, shape_argument(draw, shape))


@cases_for("cupy.lib.stride_tricks.as_strided", family="shaping")
def as_strided(draw: Draw, name: str) -> Call:
    """The views stay within the array's memory, since their values may be read."""
    array = draw.array()
    if draw.chance(0.4):
        smaller = tuple(draw.randint(min(size, 1), size) for size in array.shape)
        return Call(name, array, shape=draw.maybe(smaller, 0.8))
    shape = draw.shape(max_rank=4)
    steps = [draw.randint(0, 3) for _ in shape]
    reach = sum(step * max(size - 1, 0) for step, size in zip(steps, shape, strict=True))
    flat = draw.array((reach + draw.randint(1, 3),), layout=draw.one_of("C", "offset"))
    strides = [step * BY_NAME[flat.dtype].numpy.itemsize for step in steps]
    return Call(name, flat, shape=shape, strides=strides + [0] * draw.invalid())


def _window_signs(call: Call) -> list[int]:
    return [int(length < 0) for length in np.ravel(call.args[1])]


@cases_for(
    "cupy.lib.stride_tricks.sliding_window_view",
    family="shaping",
    weight=2,
    downloads=_window_signs,
)
def sliding_window_view(draw: Draw, name: str) -> Call:
    shape = draw.shape()
    axis = draw.axes(len(shape))
    axes = range(len(shape)) if axis is None else np.ravel(axis)
    lengths = [shape[each % len(shape)] if shape else 1 for each in axes] + [1] * draw.invalid()
    window = tuple(
        draw.one_of(-1, 0, n + 1) if draw.invalid() else draw.randint(min(n, 1), min(n, 7))
        for n in lengths
    )
    return Call(
        name,
        array_like(draw, shape),
        window[0] if len(window) == 1 and draw.chance(0.7) else window,
        axis=axis,
        subok=draw.maybe(True, 0.02),
        writeable=draw.maybe(True, 0.02),
    )


@known_difference(
    "CuPy broadcasts to a negative size and returns a corrupt array; gpufake raises ValueError",
    "broadcast_to",
)
def _negative_size(case: Case, difference: Difference) -> bool:
    sizes = [getattr(each, "value", each) for each in flatten(case.call.args[1])]
    return difference.expected == "no error" and any(each < 0 for each in sizes)


@known_difference("CuPy broadcasts only the arrays on the device", "broadcast_arrays", "numpy")
def _host_operand(case: Case, difference: Difference) -> bool:
    return not all(isinstance(operand, Array) for operand in case.call.args)


@known_difference(
    "Given only a shape, NumPy recomputes a dense array's strides and CuPy keeps them",
    "as_strided",
    "numpy",
)
def _kept_strides(case: Case, difference: Difference) -> bool:
    return difference.aspect == "values" and case.call.keyword("strides") is None


@known_difference("CuPy sorts a window's axes, but not its sizes", "sliding_window_view", "numpy")
def _sorted_axes(case: Case, difference: Difference) -> bool:
    axis = case.call.keyword("axis")
    if not isinstance(axis, tuple):
        return False
    source = case.call.args[0]
    rank = len(source.shape) if hasattr(source, "shape") else np.ndim(source)
    places = [each % rank for each in axis]
    return places != sorted(places)
