"""Operators that make, copy, join, select or scatter elements."""

from __future__ import annotations

from collections.abc import Sequence

from gpufake.validate.cases import Call
from gpufake.validate.pytorch.catalogue import (
    DEVICE,
    FLOATS,
    REALS,
    UNKNOWN_NUMBER,
    TorchDraw,
    cases_for,
    constant,
)


@cases_for("arange linspace", family="creation", weight=2)
def ranges(draw: TorchDraw, name: str) -> Call:
    limits = [draw.one_of(0, 1, -2.5), draw.one_of(5, 7.5, 100), draw.one_of(1, 2, 3, 3, 0, -1)]
    if name == "torch.arange":
        limits = draw.one_of(limits, limits[:2], limits[1:2])
    return Call(name, *limits, dtype=draw.maybe(constant(draw.dtype(REALS))), device=DEVICE)


@cases_for("rand eye", family="creation")
def of_a_shape(draw: TorchDraw, name: str) -> Call:
    return Call(name, *draw.sizes(2, least=0), device=DEVICE)


@cases_for("zeros_like ones_like empty_like clone", family="creation")
def like(draw: TorchDraw, name: str) -> Call:
    layout = constant(draw.one_of("contiguous_format", "preserve_format", "channels_last"))
    return Call(name, draw.array(), memory_format=draw.maybe(layout))


@cases_for("to copy_", family="creation", prefix="Tensor.")
def copying(draw: TorchDraw, name: str) -> Call:
    x = draw.array()
    if name == "Tensor.to":
        return draw.sometimes_backward(Call(name, x, constant(draw.dtype())))
    return Call(name, x, draw.array(draw.broadcastable(x.shape)))


@cases_for(
    "zero_ normal_ uniform_ cauchy_ exponential_ geometric_ log_normal_ bernoulli_ random_",
    family="creation",
    prefix="Tensor.",
)
def filling(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=draw.one_of(FLOATS, FLOATS, None), writable=True)
    arguments: dict[str, Sequence[object]] = {
        "Tensor.geometric_": [0.5],
        "Tensor.bernoulli_": [draw.one_of(0.5, draw.zeros(x.shape, "float32"))],
        "Tensor.random_": [1, 5][draw.randint(0, 2) :],
    }
    return Call(name, x, *arguments.get(name, ()))


@cases_for("cat stack", family="joining", weight=3)
def joining(draw: TorchDraw, name: str) -> Call:
    first = draw.array(draw.shape(1))
    dtypes = [draw.one_of(first.dtype, first.dtype, None) for _ in range(draw.randint(0, 3))]
    pieces = [first, *(draw.array(draw.nearly(first.shape), dtype) for dtype in dtypes)]
    return draw.sometimes_backward(Call(name, pieces, draw.axis(first.ndim)))


@cases_for("tril triu", family="indexing")
def triangle(draw: TorchDraw, name: str) -> Call:
    return draw.sometimes_backward(Call(name, draw.array(draw.shape(1)), draw.randint(-2, 2)))


@cases_for("index_select index_add index_copy index_fill index_reduce", family="indexing")
def by_slices(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(draw.randint(1, 4))
    x, axis = draw.array(shape, draw.one_of(FLOATS, None)), draw.randrange(len(shape))
    source = draw.partner(shape, x.dtype)
    rest: list[object] = {
        "torch.index_select": [],
        "torch.index_fill": [draw.one_of(1, draw.partner((), x.dtype), UNKNOWN_NUMBER)],
        "torch.index_reduce": [source, "amax"],
    }.get(name, [source])
    return draw.sometimes_backward(Call(name, x, axis, draw.indices([shape[axis]]), *rest))


@cases_for("gather scatter scatter_add scatter_reduce", family="indexing", weight=2)
def by_elements(draw: TorchDraw, name: str) -> Call:
    x = draw.array(draw.sizes(draw.randint(1, 4)), draw.one_of(FLOATS, None))
    start = x, draw.axis(x.ndim), draw.indices([draw.randint(1, size) for size in x.shape])
    source = draw.partner(x.shape, x.dtype)
    if name == "torch.scatter":
        return Call(name, *start, draw.one_of(source, 1), reduce=draw.maybe("add", 0.5))
    rest = {"torch.gather": 0, "torch.scatter_add": 1}.get(name, 2)
    return draw.sometimes_backward(Call(name, *start, *[source, "sum"][:rest]))


@cases_for("take put", family="indexing")
def by_flat_positions(draw: TorchDraw, name: str) -> Call:
    x, indices = draw.array(draw.sizes(2)), draw.indices(draw.shape(max_rank=2))
    return Call(name, x, indices, *[draw.partner(indices.shape, x.dtype)] * (name == "torch.put"))


@cases_for("__getitem__ index_put", family="indexing", prefix="Tensor.", weight=2)
def advanced(draw: TorchDraw, name: str) -> Call:
    x, shape = draw.array(draw.sizes(draw.randint(2, 4))), draw.shape(1, 2)
    key = tuple(draw.indices(draw.broadcastable(shape)) for _ in range(draw.randint(1, 2)))
    if draw.chance(0.2):
        key = (draw.array(x.shape[:1], "bool", filled=True),)
    if name == "Tensor.index_put":
        return Call(name, x, key, draw.partner((), x.dtype), draw.chance(0.3))
    return draw.sometimes_backward(Call(name, x, (*[slice(None)] * draw.chance(0.3), *key)))


@cases_for("masked_select masked_scatter", family="indexing")
def by_mask(draw: TorchDraw, name: str) -> Call:
    x = draw.array(draw.sizes(draw.randint(0, 3)))
    mask = draw.array(draw.broadcastable(x.shape), "bool", filled=True)
    sources = [draw.array([max(x.size, mask.size) * 8], x.dtype)] * ("scatter" in name)
    return draw.sometimes_backward(Call(name, x, mask, *sources))


@cases_for("nonzero unique unique_consecutive histc", family="data-dependent")
def counting(draw: TorchDraw, name: str) -> Call:
    dtypes = ("float32", "float64") if name == "torch.histc" else REALS
    return Call(name, draw.array(draw.sizes(draw.randint(0, 3)), dtypes, filled=True))


@cases_for("bincount repeat_interleave", family="data-dependent")
def of_counts(draw: TorchDraw, name: str) -> Call:
    return Call(name, draw.array(draw.nearly(draw.sizes(1)), "int64", filled=True))


@cases_for("bucketize", family="along an axis")
def bucketize(draw: TorchDraw, name: str) -> Call:
    boundaries = draw.array(draw.sizes(1 + draw.invalid()), REALS)
    return Call(name, draw.array(dtype=REALS), boundaries, out_int32=draw.maybe(True))


@cases_for("multinomial", family="data-dependent")
def sampling(draw: TorchDraw, name: str) -> Call:
    weights = draw.array(draw.sizes(draw.randint(1, 2)), FLOATS)
    return Call(name, weights, draw.randint(1, 3), draw.chance(0.5))


@cases_for("searchsorted isin", family="along an axis")
def looking_up(draw: TorchDraw, name: str) -> Call:
    table, values = (draw.array(draw.sizes(rank), REALS) for rank in (1, draw.randint(1, 2)))
    return Call(name, *(table, values)[:: 1 if "search" in name else -1])


@cases_for("roll", family="indexing")
def rolling(draw: TorchDraw, name: str) -> Call:
    x = draw.array(draw.shape(1))
    axes = [draw.axis(x.ndim) for _ in range(draw.randint(0, 2))]
    return draw.sometimes_backward(Call(name, x, [2] * max(len(axes), 1), axes))


@cases_for("_chunk_cat", family="indexing")
def chunks(draw: TorchDraw, name: str) -> Call:
    return Call(name, [draw.array(draw.sizes(2), "float32") for _ in range(2)], 0, 2)


@cases_for("normal", family="data-dependent")
def drawn_around(draw: TorchDraw, name: str) -> Call:
    return Call(name, draw.array(dtype=FLOATS), 1.0)
