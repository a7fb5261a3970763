"""The stages of `SyncBatchNorm`. Their kernels check few sizes, so only types are ever wrong."""

from __future__ import annotations

from gpufake.validate.cases import Array, Call
from gpufake.validate.pytorch.catalogue import FLOATS, TorchDraw, cases_for

_EPS = 1e-5


def _input(draw: TorchDraw) -> Array:
    return draw.array(draw.sizes(draw.randint(2, 5), least=2, most=4), FLOATS)


def _wide(x: Array) -> str:
    return "float64" if x.dtype == "float64" else "float32"


def _vectors(draw: TorchDraw, x: Array, count: int, dtype: str) -> list[Array]:
    dtype = draw.dtype(FLOATS) if draw.invalid() else dtype
    return [draw.array(x.shape[1:2], dtype, layout="C") for _ in range(count)]


def _parameter(draw: TorchDraw, x: Array) -> Array | None:
    return _vectors(draw, x, 1, draw.one_of(x.dtype, _wide(x)))[0] if draw.chance(0.8) else None


@cases_for("batch_norm_stats", family="normalization")
def local_statistics(draw: TorchDraw, name: str) -> Call:
    return Call(name, _input(draw), _EPS)


@cases_for("batch_norm_gather_stats batch_norm_gather_stats_with_counts", family="normalization")
def combined_statistics(draw: TorchDraw, name: str) -> Call:
    x, ranks = _input(draw), draw.randint(1, 4)
    gathered = [draw.array((ranks, x.shape[1]), _wide(x)) for _ in range(2)]
    dtype = draw.one_of(x.dtype, _wide(x))
    running = _vectors(draw, x, 2, dtype) if draw.chance(0.7) else [None, None]
    counts = draw.array((ranks,), dtype) if name.endswith("counts") else 8
    return Call(name, x, *gathered, *running, 0.1, _EPS, counts)


@cases_for("batch_norm_elemt", family="normalization")
def normalize(draw: TorchDraw, name: str) -> Call:
    x = _input(draw)
    affine = _parameter(draw, x), _parameter(draw, x)
    return Call(name, x, *affine, *_vectors(draw, x, 2, _wide(x)), _EPS)


@cases_for("batch_norm_backward_reduce batch_norm_backward_elemt", family="normalization")
def gradients(draw: TorchDraw, name: str) -> Call:
    x = _input(draw)
    common = draw.array(x.shape, x.dtype), x, *_vectors(draw, x, 2, _wide(x)), _parameter(draw, x)
    if name.endswith("reduce"):
        return Call(name, *common, *(draw.chance(0.7) for _ in range(3)))
    counts = draw.array((2,), "int64" if draw.invalid() else "int32", layout="C")
    return Call(name, *common, *_vectors(draw, x, 2, _wide(x)), counts)
