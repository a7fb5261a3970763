"""Matrix products and the layers of neural networks. About half of the cases also run backward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from gpufake.validate.cases import Array, Call
from gpufake.validate.pytorch.catalogue import (
    DEVICE,
    FLOATS,
    TorchDraw,
    cases_for,
    constant,
    with_backward,
)

_FUNCTIONAL = "torch.nn.functional."


def _floats(draw: TorchDraw, shape: Sequence[int]) -> Array:
    return draw.array(shape, None if draw.invalid() else FLOATS)


def _rank(name: str) -> int:
    return int(name[-2])


@cases_for(
    "mm bmm mv dot vdot matmul addmm baddbmm addmv _addmm_activation", family="matmul", weight=2
)
def product(draw: TorchDraw, name: str) -> Call:
    b, m, k, n = (draw.size() for _ in range(4))
    left, right, result = (m, k), (k, n), (m, n)
    shapes: list[tuple[int, ...]] = [left, right, result]
    if name.endswith(("bmm", "matmul")):
        shapes = [(b, *shape) for shape in shapes]
    elif name.endswith(("mv", "dot")):
        shapes = [left if name.endswith("mv") else (k,), (k,), (m,)]
    first = _floats(draw, shapes[0])
    operands = [first, draw.partner(shapes[1], first.dtype)]
    if "add" in name:
        operands.insert(0, draw.partner(draw.broadcastable(shapes[2]), first.dtype))
    if name.endswith("mm") and draw.chance(0.1):
        return Call(name, *operands, out_dtype=constant("float32"))
    call = Call(name, *operands)
    return call if "activation" in name else draw.sometimes_backward(call)


@cases_for("_int_mm", family="matmul")
def integer_product(draw: TorchDraw, name: str) -> Call:
    m, k, n = (8 * size for size in draw.sizes(3, least=3))
    return Call(
        name, draw.array((m, k), "int8", layout="C"), draw.array((k, n), "int8", layout="F")
    )


@cases_for("_grouped_mm", family="matmul")
def grouped_product(draw: TorchDraw, name: str) -> Call:
    groups, (m, k, n) = draw.size() + 1, (8 * size for size in draw.sizes(3))
    dtype = draw.one_of("float32", "bfloat16")
    shapes = [(groups, *shape)[draw.chance(0.5) :] for shape in ((m, k), (k, n))]
    matrices = [draw.array(shape, dtype, layout="C") for shape in shapes]
    takes_offsets = any(len(shape) == 2 for shape in shapes) != draw.invalid()
    return Call(name, *matrices, offs=draw.zeros([groups], "int32") if takes_offsets else None)


@cases_for(
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
    family="convolution",
    weight=2,
)
def convolution(draw: TorchDraw, name: str) -> Call:
    rank, (batch, groups, inputs, outputs) = _rank(name), draw.sizes(4, most=3)
    x = _floats(draw, (*[batch] * draw.chance(0.9), groups * inputs, *draw.sizes(rank, 3, 7)))
    channels = (groups * inputs, outputs) if "transpose" in name else (groups * outputs, inputs)
    weight = draw.partner((*channels, *draw.sizes(rank, most=3)), x.dtype)
    bias = draw.one_of(None, draw.partner([groups * outputs], x.dtype))
    options = {
        option: draw.maybe(draw.randint(1, 2)) for option in ("stride", "padding", "dilation")
    }
    return draw.sometimes_backward(Call(name, x, weight, bias, groups=groups, **options))


@cases_for(
    " ".join(
        f"{kind}_pool{rank}d"
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
        for rank in (1, 2, 3)
    ),
    family="pooling",
    prefix=_FUNCTIONAL,
)
def pooling(draw: TorchDraw, name: str) -> Call:
    rank = _rank(name)
    x = _floats(draw, (*draw.sizes(draw.randint(1, 2), most=3), *draw.sizes(rank, 2, 7)))
    options = {"stride": draw.maybe(2), "padding": draw.maybe(1), "ceil_mode": draw.maybe(True)}
    call = Call(name, x, draw.sizes(rank, most=3), **{} if "adaptive" in name else options)
    return draw.sometimes_backward(call)


@cases_for("max_unpool2d max_unpool3d", family="pooling", prefix=_FUNCTIONAL)
def unpooling(draw: TorchDraw, name: str) -> Call:
    x = draw.array(draw.sizes(_rank(name) + 2, most=4), FLOATS)
    return draw.sometimes_backward(Call(name, x, draw.zeros(x.shape, "int64"), 2))


@cases_for("interpolate", family="pooling", prefix=_FUNCTIONAL, weight=12)
def upsampling(draw: TorchDraw, name: str) -> Call:
    rank = draw.one_of(1, 2, 2, 2, 3)
    smooth = {1: ["linear"], 2: ["bilinear", "bicubic"] * 2, 3: ["trilinear"]}[rank]
    mode = draw.one_of("nearest", "nearest-exact", *smooth)
    x = draw.array((draw.randint(1, 2), draw.one_of(3, 5, 16), *draw.sizes(rank, 2, 5)), FLOATS)
    options = {"mode": mode, "antialias": mode.startswith("bi") and draw.chance(0.5)}
    return draw.sometimes_backward(Call(name, x, scale_factor=draw.one_of(2.0, 0.5), **options))


@cases_for(
    "layer_norm rms_norm group_norm batch_norm instance_norm",
    family="normalization",
    prefix=_FUNCTIONAL,
    weight=2,
)
def normalization(draw: TorchDraw, name: str) -> Call:
    x = _floats(draw, draw.sizes(draw.randint(2, 4), least=2))
    shape = x.shape[-1:] if name.endswith(("layer_norm", "rms_norm")) else x.shape[1:2]
    weight, bias = (draw.maybe(draw.partner(shape, x.dtype), 0.8) for _ in range(2))
    options: dict[str, Any] = {"weight": weight} | ({} if "rms" in name else {"bias": bias})
    arguments: list[Any] = [draw.one_of(1, 2, shape[0]) if "group" in name else shape]
    if name.endswith(("batch_norm", "instance_norm")):
        arguments = [draw.zeros(shape, x.dtype) for _ in range(2)]
        options["training" if "batch" in name else "use_input_stats"] = draw.chance(0.7)
    return draw.sometimes_backward(Call(name, x, *arguments, **options))


@cases_for("_native_batch_norm_legit", family="normalization")
def batch_statistics(draw: TorchDraw, name: str) -> Call:
    x = _floats(draw, draw.sizes(draw.randint(2, 4), least=2))
    running = [draw.zeros(x.shape[1:2], x.dtype) for _ in range(2)]
    return Call(name, x, None, None, *running, True, 0.1, 1e-5)


@cases_for("dropout", family="normalization", prefix=_FUNCTIONAL)
def dropout(draw: TorchDraw, name: str) -> Call:
    probability = 1.5 if draw.invalid() else draw.one_of(0.0, 0.1, 0.5, 1.0)
    return draw.sometimes_backward(Call(name, draw.array(dtype=FLOATS), probability))


@cases_for("scaled_dot_product_attention", family="attention", prefix=_FUNCTIONAL, weight=4)
def attention(draw: TorchDraw, name: str) -> Call:
    (batch, heads), (queries, keys) = draw.sizes(2, most=3), draw.sizes(2, most=9)
    width, dtype = draw.one_of(5, 8, 16, 64), draw.dtype(FLOATS)
    q, k, v = (
        draw.array((batch, heads, length, width), dtype, layout=draw.one_of("C", "C", "C", None))
        for length in (queries, keys, keys)
    )
    mask = draw.maybe(draw.partner((queries, keys), draw.one_of("bool", dtype)))
    options = draw.one_of({"attn_mask": mask}, {"is_causal": True})
    return draw.sometimes_backward(Call(name, q, k, v, **options))


@cases_for("embedding embedding_bag", family="embedding", prefix=_FUNCTIONAL, weight=2)
def embedding(draw: TorchDraw, name: str) -> Call:
    options = {"mode": draw.one_of("sum", "mean", "max")} if "bag" in name else {}
    indices, weight = draw.indices(draw.sizes(2)), draw.array(draw.sizes(2), FLOATS)
    return draw.sometimes_backward(Call(name, indices, weight, **options))


@cases_for("embedding_renorm_", family="embedding")
def renormalized_rows(draw: TorchDraw, name: str) -> Call:
    table = draw.array(draw.sizes(2), FLOATS, writable=True)
    return Call(name, table, draw.indices(draw.sizes(2)), 1.0, 2.0)


@cases_for("grid_sample", family="embedding", prefix=_FUNCTIONAL, weight=2)
def grid_sample(draw: TorchDraw, name: str) -> Call:
    rank = draw.randint(2, 3)
    x = draw.array(draw.sizes(rank + 2), ("float32", "float64"))
    grid = draw.partner((x.shape[0], *draw.sizes(rank), rank), x.dtype)
    return draw.sometimes_backward(Call(name, x, grid, align_corners=draw.chance(0.5)))


def _reduction(draw: TorchDraw) -> str:
    return draw.one_of("none", "mean", "sum")


@cases_for(
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy",
    family="loss",
    prefix=_FUNCTIONAL,
)
def elementwise_loss(draw: TorchDraw, name: str) -> Call:
    x = draw.array(dtype=FLOATS)
    target = draw.zeros(draw.nearly(x.shape), x.dtype)
    prediction = Call("torch.sigmoid", x) if "entropy" in name else x
    return draw.sometimes_backward(Call(name, prediction, target, reduction=_reduction(draw)))


@cases_for("logsigmoid", family="loss", prefix=_FUNCTIONAL)
def log_sigmoid(draw: TorchDraw, name: str) -> Call:
    return draw.sometimes_backward(Call(name, draw.array(dtype=FLOATS)))


@cases_for("nll_loss cross_entropy", family="loss", prefix=_FUNCTIONAL, weight=2)
def class_loss(draw: TorchDraw, name: str) -> Call:
    x = _floats(draw, draw.sizes(draw.randint(2, 4)))
    target = draw.indices(draw.nearly((x.shape[0], *x.shape[2:])))
    weight = draw.maybe(draw.zeros(x.shape[1:2], x.dtype))
    return draw.sometimes_backward(Call(name, x, target, weight=weight, reduction=_reduction(draw)))


@cases_for("ctc_loss", family="loss", prefix=_FUNCTIONAL)
def ctc_loss(draw: TorchDraw, name: str) -> Call:
    steps, batch, length = draw.randint(6, 9), draw.randint(1, 3), draw.randint(1, 3)
    scores = draw.array((steps, batch, 6), ("float32", "float64"))
    lengths = [steps + draw.invalid()] * batch, [length] * batch
    call = Call(name, scores, draw.array((batch, length), "int64"), *lengths)
    return draw.sometimes_backward(call)


@cases_for("ctc_loss", family="loss", also_calls="torch.tensor")
def ctc_loss_in_cudnn(draw: TorchDraw, name: str) -> Call:
    """cuDNN takes targets that are int32 and joined."""
    steps, batch = draw.randint(6, 9), draw.randint(1, 3)
    scores = draw.array((steps, batch, 6), "float32", layout="C")
    targets, lengths = [1, 2] * batch, [[steps] * batch, [2] * batch]
    integers = partial(Call, "torch.tensor", dtype=constant("int32"))
    if draw.chance(0.5):
        rest = [integers(targets, device="cpu"), *lengths]
    else:
        rest = [integers(each, device=DEVICE) for each in (targets, *lengths)]
    return draw.sometimes_backward(Call(name, scores, *rest))


@cases_for("lstm gru rnn_tanh lstm_cell gru_cell", family="recurrent")
def recurrent(draw: TorchDraw, name: str) -> Call:
    (steps, batch, features, hidden), dtype = draw.sizes(4), draw.dtype(("float32", "float64"))
    gates = hidden * (4 if "lstm" in name else 3 if "gru" in name else 1)
    shapes = [(gates, features), (gates, hidden), (gates,), (gates,)]
    weights = [draw.array(shape, dtype, layout="C") for shape in shapes]
    is_cell = name.endswith("cell")
    x = draw.array((steps, batch, features)[is_cell:], dtype)
    states = [draw.array((1, batch, hidden)[is_cell:], dtype, layout="C") for _ in range(2)]
    state = states if "lstm" in name else states[0]
    if is_cell:
        return draw.sometimes_backward(Call(name, x, state, *weights))
    is_training = draw.chance(0.6)
    call = Call(name, x, state, weights, True, 1, 0.0, is_training, False, False)
    return with_backward(call) if is_training else call
