"""Operators for which PyTorch has no meta kernel, so that only our rules give their sizes."""

from __future__ import annotations

from typing import Any

from gpufake.validate.cases import Array, Call
from gpufake.validate.pytorch.catalogue import (
    DEVICE,
    TorchDraw,
    cases_for,
    constant,
    with_backward,
)

_ATEN = "torch.ops.aten."


def _floats(draw: TorchDraw, *shape: int) -> Array:
    return draw.array(shape, "float32")


def _plain(draw: TorchDraw, *shape: int) -> Array:
    return draw.array(shape, "float32", layout="C")


@cases_for("full", family="creation")
def filled(draw: TorchDraw, name: str) -> Call:
    return _full(draw.sizes(2), draw.randint(0, 9), draw.dtype())


def _full(shape: tuple[int, ...], value: float, dtype: str = "float32") -> Call:
    return Call("torch.full", shape, value, dtype=constant(dtype), device=DEVICE)


@cases_for("cummax cummin logcumsumexp", family="along an axis")
def cumulative(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(draw.randint(1, 3))
    axis = len(shape) if draw.invalid() else draw.randint(0, len(shape) - 1)
    return draw.sometimes_backward(Call(name, _floats(draw, *shape), axis))


@cases_for("fake_quantize_per_tensor_affine", family="data-dependent", weight=2)
def fake_quantization(draw: TorchDraw, name: str) -> Call:
    grid: tuple[Any, ...] = (0.5, -1 if draw.invalid() else 3)
    if draw.chance(0.5):
        grid = (_full((1,), 0.5), _full((1,), 3, "int32"))
    return draw.sometimes_backward(Call(name, _floats(draw, *draw.sizes(2)), *grid, 0, 255))


@cases_for(
    "fake_quantize_per_channel_affine _fake_quantize_learnable_per_channel_affine "
    "_fake_quantize_learnable_per_tensor_affine",
    family="data-dependent",
)
def fake_quantization_by_tensors(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(2)
    axes = [draw.randint(0, 1)] * ("channel" in name)
    count = (shape[axes[0]] + draw.invalid(),) if axes else (1,)
    grid = _full(count, 0.5), _full(count, 3, "float32" if "learnable" in name else "int32")
    return draw.sometimes_backward(Call(name, _floats(draw, *shape), *grid, *axes, 0, 255))


@cases_for(
    "binomial _sample_dirichlet _standard_gamma_grad _dirichlet_grad", family="data-dependent"
)
def distribution(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(2)
    values: dict[str, list[float]] = {
        "_sample_dirichlet": [2],
        "_standard_gamma_grad": [2, 1],
        "binomial": [9, 0.5],
    }
    chosen = values.get(name.removeprefix("torch."), [0.5, 1, 2])
    return Call(name, *(_full(shape, value) for value in chosen))


@cases_for("_masked_softmax", family="attention")
def masked_softmax(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(4)
    mask = _full(shape, False, "bool")
    return draw.sometimes_backward(Call(name, _plain(draw, *shape), mask, draw.randint(1, 3), 2))


@cases_for(
    "thnn_conv2d slow_conv_dilated2d slow_conv_dilated3d slow_conv_transpose3d",
    family="convolution",
    prefix=_ATEN,
)
def unfolded_convolution(draw: TorchDraw, name: str) -> Call:
    axes = 3 if "3d" in name else 2
    (batch, inputs, outputs), kernel = draw.sizes(3), draw.sizes(axes, most=3)
    channels = (inputs, outputs) if "transpose" in name else (outputs, inputs)
    x = _plain(draw, batch, inputs, *draw.sizes(axes, least=3))
    call = Call(name, x, _plain(draw, *channels, *kernel), kernel, _plain(draw, outputs))
    return draw.sometimes_backward(call)


@cases_for("_slow_conv2d_backward.grad_input", family="convolution", prefix=_ATEN)
def unfolded_gradients(draw: TorchDraw, name: str) -> Call:
    image = (*draw.sizes(1), 2, *draw.sizes(2))
    operands = _plain(draw, *image), _plain(draw, *image), _plain(draw, 2, 2, 1, 1)
    outs = {f"grad_{each}": _full((0,), 0) for each in ("input", "weight", "bias")}
    return Call(name, *operands, (1, 1), (1, 1), (0, 0), **outs)


@cases_for("adaptive_avg_pool2d.out adaptive_avg_pool3d.out", family="pooling", prefix=_ATEN)
def pooling_into(draw: TorchDraw, name: str) -> Call:
    axes = 3 if "3d" in name else 2
    return Call(name, _plain(draw, *draw.sizes(2 + axes)), draw.sizes(axes), out=_full((0,), 0))


@cases_for("adaptive_avg_pool3d_backward.grad_input", family="pooling", prefix=_ATEN)
def pooling_gradient_into(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(5)
    grad = _plain(draw, *shape[:2], *draw.sizes(3))
    return Call(name, grad, _plain(draw, *shape), grad_input=_full(shape, 0))


@cases_for("fractional_max_pool3d", family="pooling", prefix=_ATEN)
def fractional_pooling(draw: TorchDraw, name: str) -> Call:
    planes = draw.sizes(2)
    x = _plain(draw, *planes, *draw.sizes(3, least=4))
    return with_backward(Call(name, x, (2, 2, 2), (2, 2, 2), _full((*planes, 3), 0.5)))


@cases_for("multi_margin_loss multilabel_margin_loss", family="loss", prefix="torch.nn.functional.")
def margin_loss(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(2)
    targets = draw.zeros(shape if "label" in name else shape[:1], "int64")
    return with_backward(Call(name, _floats(draw, *shape), targets))


@cases_for("glu_jvp", family="pointwise", prefix=_ATEN)
def glu_tangent(draw: TorchDraw, name: str) -> Call:
    rows, half = draw.sizes(2)
    x, tangent = (_plain(draw, rows, 2 * half) for _ in range(2))
    return Call(name, _plain(draw, rows, half), x, tangent, 1)


@cases_for("batch_norm_update_stats", family="normalization")
def batch_statistics(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(3, least=2)
    return Call(name, _floats(draw, *shape), _plain(draw, shape[1]), _plain(draw, shape[1]), 0.1)


@cases_for("_compute_linear_combination", family="matmul")
def linear_combination(draw: TorchDraw, name: str) -> Call:
    results, terms, size = draw.sizes(3)
    return Call(name, _floats(draw, terms, size, size), _floats(draw, results, terms))


@cases_for("geqrf", family="matmul")
def householder_factors(draw: TorchDraw, name: str) -> Call:
    return Call(name, _floats(draw, *draw.sizes(1 if draw.invalid() else draw.randint(2, 3))))


@cases_for("_fused_adagrad_", family="foreach", weight=2)
def fused_adagrad(draw: TorchDraw, name: str) -> Call:
    shape = draw.sizes(2)
    lists = [[_plain(draw, *shape)], [_plain(draw, *shape)], [_full(shape, 1)], [_full((), 1)]]
    rate = _full((), 0.1) if draw.chance(0.5) else 0.1
    return Call(name, *lists, lr=rate, lr_decay=0.0, weight_decay=0.0, eps=1e-8, maximize=False)
