"""The array's own views, casts, copies and transfers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpufake.validate.cases import Call
from gpufake.validate.drawing import COMPLEXES, FLOATS, Draw
from gpufake.validate.operations import cases_for, target_of


def new_shape(draw: Draw, size: int) -> tuple[int, ...]:
    """Nearly always a shape with that many elements, perhaps with one size left as -1."""
    sizes = []
    for _ in range(draw.randint(0 if size == 1 else 1, 4) - 1):
        factor = draw.choice([n for n in range(1, 8) if size % n == 0])
        sizes.append(factor)
        size //= factor
    sizes.append(size + draw.invalid())
    draw.shuffle(sizes)
    for _ in range(draw.chance(0.4) + draw.invalid()):
        sizes[draw.randrange(len(sizes))] = -1
    return tuple(sizes)


def permutation(draw: Draw, ndim: int) -> tuple[int, ...]:
    axes = [axis - ndim * draw.chance(0.2) for axis in draw.sample(range(ndim), ndim)]
    return (*axes[draw.invalid() :], *[draw.axis(ndim)] * draw.invalid())


@cases_for("ndarray.reshape", family="view", weight=4)
def reshape(draw: Draw, name: str) -> Call:
    array = draw.array()
    shape = new_shape(draw, array.size)
    return Call(
        ".reshape",
        array,
        *(shape if draw.chance(0.5) else [shape]),
        order=draw.maybe(draw.order("CFA")),
        copy=draw.maybe(draw.chance(0.5), 0.15),
    )


@cases_for("ndarray.transpose", family="view")
def transpose(draw: Draw, name: str) -> Call:
    array = draw.array()
    axes = permutation(draw, array.ndim)
    return Call(".transpose", array, *draw.choice([(), axes, (axes,), (list(axes),)]))


@cases_for("ndarray.swapaxes", family="view")
def swapaxes(draw: Draw, name: str) -> Call:
    array = draw.array()
    return Call(".swapaxes", array, draw.axis(array.ndim), draw.axis(array.ndim))


@cases_for("ndarray.squeeze", family="view")
def squeeze(draw: Draw, name: str) -> Call:
    array = draw.array([1 if draw.chance(0.5) else size for size in draw.shape()])
    return Call(".squeeze", array, draw.axes(array.ndim))


@cases_for("ndarray.diagonal", family="view")
def diagonal(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(min_rank=2 - draw.invalid()))
    axes = {key: draw.maybe(draw.axis(array.ndim), 0.5) for key in ("axis1", "axis2")}
    return Call(".diagonal", array, draw.randint(-3, 3), **axes)


@cases_for("ndarray.view", family="view", weight=2)
def reinterpret(draw: Draw, name: str) -> Call:
    return Call(".view", draw.array(), dtype=draw.maybe(draw.dtype(), 0.9))


@cases_for("ndarray:T", "ndarray:mT", "ndarray:real", "ndarray:imag", "ndarray.conj", family="view")
def attribute(draw: Draw, name: str) -> Call:
    return Call(target_of(name), draw.array(dtype=FLOATS + COMPLEXES))


@cases_for("ndarray.shape", family="view", also_calls=(".__setattr__",), in_numpy=False)
def set_shape(draw: Draw, name: str) -> Call:
    array = draw.array()
    done = Call(".__setattr__", array, "shape", new_shape(draw, array.size))
    return Call("operator.getitem", (done, array), 1)


@cases_for("ndarray.ravel", "ndarray.flatten", "ndarray.copy", family="copy", weight=2)
def copy_in_order(draw: Draw, name: str) -> Call:
    return Call(target_of(name), draw.array(), order=draw.maybe(draw.order(), 0.7))


@cases_for("ndarray.astype", family="copy", weight=3)
def astype(draw: Draw, name: str) -> Call:
    array = draw.array()
    dtype = array.dtype if draw.chance(0.3) else draw.dtype()
    options = {"order": draw.maybe(draw.order(), 0.6), "copy": draw.maybe(False, 0.4)}
    return Call(".astype", array, dtype, **options)


@cases_for("ndarray.fill", family="copy")
def fill(draw: Draw, name: str) -> Call:
    value = draw.array(draw.nearly(())) if draw.chance(0.2) else draw.scalar()
    return Call(".fill", draw.array(writable=True), value)


@cases_for("cupy.ndarray", family="creation", in_numpy=False)
def construct(draw: Draw, name: str) -> Call:
    shape: Any = draw.one_of(-1, (2, -2), 1.5, (1,) * 65, 2**63) if draw.invalid() else draw.shape()
    return Call(name, shape, draw.dtype(), order=draw.maybe(draw.order()))


@cases_for("ndarray.get", family="transfer", in_numpy=False)
def download(draw: Draw, name: str) -> Call:
    array = draw.array()
    out = draw.host(draw.nearly(array.shape), None if draw.invalid() else array.dtype)
    return Call(".get", array, order=draw.maybe(draw.order("CFA")), out=draw.maybe(out))


@cases_for("ndarray.set", family="transfer", in_numpy=False)
def upload(draw: Draw, name: str) -> Call:
    array = draw.array(writable=True)
    return Call(
        ".set", array, draw.host(draw.nearly(array.shape), None if draw.invalid() else array.dtype)
    )


@cases_for("ndarray.item", "ndarray.tobytes", family="transfer")
def read(draw: Draw, name: str) -> Call:
    return Call(target_of(name), draw.array(draw.nearly((1,) * draw.randint(0, 2))))


@cases_for("peer.copy", "peer.astype", family="transfer", in_numpy=False)
def across_devices(draw: Draw, name: str) -> Call:
    remote = replace(draw.array(), device=1)
    if name == "peer.copy":
        return Call(".copy", remote, order=draw.order())
    return Call(".astype", remote, draw.dtype())
