"""Linear algebra and Fourier transforms, on both sides of where CUDA changes its library."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from gpufake.validate.cases import OMITTED, Array, Call
from gpufake.validate.pytorch.catalogue import DEVICE, TorchDraw, cases_for
from gpufake.validate.pytorch.generators.workloads import workload

_LINALG = "torch.linalg."
_TYPES = ("float32", "float32", "float64", "complex64")
_ORDERS = (3, 8, 9, 16, 17, 32, 33, 64, 100, 128, 129, 256, 257, 1000)
_MOST_ELEMENTS = 1 << 25


def _operand(draw: TorchDraw, shape: Sequence[int], dtype: str) -> Array:
    return draw.array(tuple(shape), dtype, layout=draw.one_of("C", "C", "C", "F", "stepped"))


def _matrices(draw: TorchDraw, *, is_square: bool = True) -> Array:
    rows = draw.choice(_ORDERS)
    columns = rows if is_square or draw.chance(0.2) else draw.choice(_ORDERS)
    filling = (1 << 21) // (rows * columns) + 1
    batch = draw.one_of((), (2,), (3,), (16,), (17,), (filling,), (filling,), (2, filling))
    if prod(batch) * max(rows, columns) ** 2 > _MOST_ELEMENTS:
        batch = ()
    return _operand(draw, (*batch, rows, columns), draw.choice(_TYPES))


def _sides(
    draw: TorchDraw, matrices: Array, *, is_left: bool = True, spreads: bool = True
) -> Array:
    *batch, rows, _ = matrices.shape
    shape = (rows, draw.one_of(1, 2, 3, 8, 9, 64, 65, rows))
    spread = (2,) * (spreads and draw.chance(0.2))
    return _operand(draw, (*spread, *batch, *shape[:: 1 if is_left else -1]), matrices.dtype)


@workload("inv det slogdet cholesky eigh eigvalsh eig eigvals ldl_factor", prefix=_LINALG)
def of_square_matrices(draw: TorchDraw, name: str) -> Call:
    call = Call(name, _matrices(draw))
    return call if "ldl" in name else draw.sometimes_backward(call)


@workload("lu lu_factor qr svd svdvals pinv", prefix=_LINALG, weight=2)
def of_any_matrices(draw: TorchDraw, name: str) -> Call:
    choices: dict[str, dict[str, Sequence[Any]]] = {
        "qr": {"mode": ("reduced", "complete", "r")},
        "svd": {"full_matrices": (True, False), "driver": (None, None, "gesvd", "gesvda")},
        "svdvals": {"driver": (None, None, "gesvd", "gesvda")},
        "lu": {"pivot": (True, True, False)},
    }
    options = {k: draw.choice(v) for k, v in choices.get(name.removeprefix(_LINALG), {}).items()}
    call = Call(name, _matrices(draw, is_square=False), **options)
    return draw.sometimes_backward(call)


@workload("solve solve_triangular lu_solve", prefix=_LINALG, weight=3)
def systems(draw: TorchDraw, name: str) -> Call:
    matrices, is_left = _matrices(draw), draw.chance(0.75)
    sides = _sides(draw, matrices, is_left=is_left)
    if name.endswith("lu_solve"):
        pivots = draw.zeros(matrices.shape[:-1], "int32")
        return Call(name, matrices, pivots, sides, left=is_left, adjoint=draw.chance(0.3))
    options = {"upper": draw.chance(0.5)} if name.endswith("triangular") else {}
    return draw.sometimes_backward(Call(name, matrices, sides, left=is_left, **options))


@workload("cholesky_solve cholesky_inverse")
def with_cholesky_factors(draw: TorchDraw, name: str) -> Call:
    factors = _matrices(draw)
    sides = [_sides(draw, factors)] * name.endswith("solve")
    return draw.sometimes_backward(Call(name, *sides, factors, upper=draw.chance(0.5)))


@workload("lstsq", prefix=_LINALG)
def least_squares(draw: TorchDraw, name: str) -> Call:
    matrices = _matrices(draw, is_square=False)
    return Call(name, matrices, _sides(draw, matrices, spreads=False))


@workload("fftn rfftn irfftn hfftn", prefix="torch.fft.", weight=2)
def transforms(draw: TorchDraw, name: str) -> Call:
    shape = draw.one_of((2048, 1024), (16, 256, 513), (8, 16, 128, 128), (4, 8, 16, 64, 65))
    real, complex_ = draw.one_of(("float32", "complex64"), ("float64", "complex128"))
    dtype = {"rfftn": real, "fftn": draw.one_of(real, complex_)}.get(name.split(".")[-1], complex_)
    axes = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
    dim = tuple(sorted(axes) if draw.chance(0.7) else axes)
    return draw.sometimes_backward(Call(name, _operand(draw, shape, dtype), dim=dim))


@workload("linalg.householder_product ormqr")
def with_reflections(draw: TorchDraw, name: str) -> Call:
    matrices = _matrices(draw)
    scales = _operand(draw, matrices.shape[:-1], matrices.dtype)
    sides = [_sides(draw, matrices, spreads=False)] * name.endswith("ormqr")
    return Call(name, matrices, scales, *sides)


@workload("triangular_solve linalg.ldl_solve")
def with_other_factors(draw: TorchDraw, name: str) -> Call:
    factors = _matrices(draw)
    sides = _sides(draw, factors, spreads=False)
    if name.endswith("ldl_solve"):
        return Call(name, factors, draw.zeros(factors.shape[:-1], "int32"), sides)
    return Call(name, sides, factors, upper=draw.chance(0.5))


@cases_for("linalg.matrix_exp linalg.eigvals cholesky", family="matmul")
def of_small_matrices(draw: TorchDraw, name: str) -> Call:
    matrix = Call("torch.eye", draw.randint(2, 5), device=DEVICE)
    return Call(name, matrix, out=draw.zeros((0,), "complex64") if "eig" in name else OMITTED)


@cases_for("renorm", family="along an axis")
def renorm(draw: TorchDraw, name: str) -> Call:
    x = draw.array(draw.sizes(draw.randint(2, 3)), ("float32", "float64"))
    return Call(name, x, draw.one_of(1, 2), draw.axis(x.ndim), 1.0)
