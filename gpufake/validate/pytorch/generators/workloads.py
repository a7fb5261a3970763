"""Calls as real models make them, at the sizes that choose between CUDA's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from gpufake.validate.cases import Array, Axis, Call, Host
from gpufake.validate.pytorch.catalogue import (
    DEVICE,
    WORKLOADS,
    TorchDraw,
    cases_for,
    constant,
    deterministically,
    with_backward,
)

_FUNCTIONAL = "torch.nn.functional."
_FLOATS = ("float32", "float16", "bfloat16")
_SORTED = (*_FLOATS, "int64", "int32", "float64")
#: Rows and their length. The lengths lie on both sides of where CUDA changes its way of sorting.
_ROWS = (
    (1, 3_000_000), (8, 1_200_000), (64, 50_257), (64, 151_936), (200, 20_000), (4096, 4096),
    (2048, 4097), (16_384, 256), (65_536, 64), (262_144, 8),
)  # fmt: skip
workload = partial(cases_for, family=WORKLOADS)


def _tensor(draw: TorchDraw, shape: Sequence[int], dtype: str, *order: int) -> Array:
    """`order` has the axes from the outermost in memory."""
    number = draw.array((), dtype).number
    return Array(number, dtype, tuple(map(Axis, shape)), order or tuple(range(len(shape))))


def _image(draw: TorchDraw, dtype: str, rank: int = 2) -> Array:
    side = {1: (4096, 16_000), 2: (14, 56, 64, 113), 3: (16, 24)}[rank]
    shape = (draw.one_of(1, 8, 32), draw.one_of(3, 64, 256), *[draw.choice(side)] * rank)
    channels_last = (0, *range(2, rank + 2), 1)
    return _tensor(draw, shape, dtype, *channels_last * draw.chance(0.4))


def _in_some_mode(draw: TorchDraw, call: Call, backward: float = 0.6) -> Call:
    call = with_backward(call) if draw.chance(backward) else call
    return deterministically(call) if draw.chance(0.25) else call


@workload("scaled_dot_product_attention", prefix=_FUNCTIONAL, weight=30)
def attention(draw: TorchDraw, name: str) -> Call:
    dtype, batch, heads = draw.choice(_FLOATS), draw.one_of(1, 2, 4), draw.one_of(8, 16, 32)
    keys = draw.one_of(197, 512, 1001, 2048)
    queries = draw.one_of(keys, keys, keys, keys, 1, 77)
    if draw.chance(0.1):
        batch, queries, keys = 1024, 49, 49
    width = draw.one_of(32, 40, 64, 64, 80, 128, 128, 128, 160, 192, 256, 512, 50)
    key_heads = draw.one_of(heads, heads, heads // 4, 1)
    order = draw.one_of((0, 1, 2, 3), (0, 2, 1, 3))
    q = _tensor(draw, (batch, heads, queries, width), dtype, *order)
    k = _tensor(draw, (batch, key_heads, keys, width), dtype, *order)
    v = _tensor(draw, (*k.shape[:3], 128 if width == 192 else width), dtype, *order)
    mask_shape = draw.one_of(
        (batch, 1, queries, keys), (queries, keys), (batch, 1, 1, keys), (1, heads, queries, keys)
    )
    mask = _tensor(draw, mask_shape, draw.one_of("bool", dtype))
    options: dict[str, Any] = draw.one_of({}, {"is_causal": True}, {"attn_mask": mask})
    options["dropout_p"] = draw.maybe(0.1, 0.15)
    options["enable_gqa"] = draw.maybe(True, {heads: 0, 1: 0.5}.get(key_heads, 1))
    return _in_some_mode(draw, Call(name, q, k, v, **options))


@workload("_native_multi_head_attention _transformer_encoder_layer_fwd", weight=3)
def fast_path(draw: TorchDraw, name: str) -> Call:
    """What `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in evaluation."""
    dtype, batch, length = draw.choice(_FLOATS), draw.one_of(2, 8), draw.one_of(197, 512, 2048)
    width, heads = draw.one_of((512, 8), (1024, 16), (300, 6))

    def linear(outputs: int, inputs: int = width) -> tuple[Array, Array]:
        return _tensor(draw, (outputs, inputs), dtype), _tensor(draw, (outputs,), dtype)

    x, weights = _tensor(draw, (batch, length, width), dtype), (*linear(3 * width), *linear(width))
    kind = draw.one_of(None, None, 1, 2)
    shape = (batch, length) if kind == 1 else (batch, heads, length, length)
    mask = None if kind is None else _tensor(draw, shape, "bool")
    if name.endswith("attention"):
        wants_weights, averages = draw.chance(0.4), draw.chance(0.5)
        return Call(name, x, x, x, width, heads, *weights, mask, wants_weights, averages, kind)
    norms = [_tensor(draw, (width,), dtype) for _ in range(4)]
    options = draw.chance(0.5), draw.chance(0.5), 1e-5
    feed_forward = (*linear(4 * width), *linear(width, 4 * width))
    return Call(name, x, width, heads, *weights, *options, *norms, *feed_forward, mask, kind)


@workload("sort argsort topk median kthvalue cumsum softmax count_nonzero roll", weight=3)
def along_rows(draw: TorchDraw, name: str) -> Call:
    shape, axis = draw.choice(_ROWS), -1
    dtype = draw.choice(_FLOATS if name == "torch.softmax" else _SORTED)
    if draw.chance(0.25):
        shape, axis = shape[::-1], 0
    x = _tensor(draw, shape, dtype, *(1, 0) * draw.chance(0.15))
    if name.endswith(("median", "count_nonzero")) and draw.chance(0.4):
        return Call(name, x)
    if name == "torch.roll":
        return Call(name, x, *draw.one_of((3,), (3, axis), ((3, 2), (0, 1))))
    count = max(shape[axis] // draw.one_of(2, 100, 10_000), 1)
    call = Call(name, x, *[count] * name.endswith(("topk", "kthvalue")), dim=axis)
    return _in_some_mode(draw, call, 0.3)


@workload("unique unique_consecutive", weight=3)
def distinct(draw: TorchDraw, name: str) -> Call:
    """Floats, since integers have bounds here, and the null runtime takes all to be distinct."""
    x = _tensor(draw, draw.one_of((4_000_000,), (500_000, 4)), draw.one_of("float32", "float64"))
    options = {"return_inverse": draw.chance(0.5), "return_counts": draw.chance(0.5)}
    return Call(name, x, **options, dim=draw.maybe(0, 0.5 * (x.ndim - 1)))


@workload("isin", weight=2)
def membership(draw: TorchDraw, name: str) -> Call:
    x = _tensor(draw, draw.one_of((2_000_000,), (64, 8192)), "float32")
    others = _tensor(draw, (draw.one_of(3, 40, 1000, 300_000),), "float32")
    return Call(name, x, others, assume_unique=draw.chance(0.3), invert=draw.chance(0.3))


@workload("cdist", weight=3)
def distances(draw: TorchDraw, name: str) -> Call:
    batch, width = draw.one_of((), (4,)), draw.one_of(3, 64)
    x, y = (_tensor(draw, (*batch, draw.one_of(20, 900, 2048), width), "float32") for _ in "xy")
    return _in_some_mode(draw, Call(name, x, y, draw.one_of(2.0, 2.0, 1.0)))


@workload("interpolate", prefix=_FUNCTIONAL, weight=6)
def upsampling(draw: TorchDraw, name: str) -> Call:
    rank = draw.one_of(1, 2, 2, 2, 3)
    linear = {1: ["linear"], 2: ["bilinear", "bilinear", "bicubic"], 3: ["trilinear"]}[rank]
    mode = draw.one_of("nearest", "nearest-exact", *linear * 2)
    options = {"mode": mode, "antialias": mode.startswith("bi") and draw.chance(0.3)}
    x = _image(draw, draw.choice(_FLOATS), rank)
    return _in_some_mode(draw, Call(name, x, scale_factor=draw.one_of(2.0, 0.5), **options))


@workload("conv2d conv_transpose2d", weight=3)
def convolution(draw: TorchDraw, name: str) -> Call:
    x, side = _image(draw, draw.choice(_FLOATS)), draw.one_of(1, 3, 3, 7)
    channels, outputs = x.shape[1], draw.one_of(64, 128)
    groups, shape = 1, (channels, outputs) if "transpose" in name else (outputs, channels)
    if draw.chance(0.3):
        groups, shape = channels, (channels, 1)
    weight = _tensor(draw, (*shape, side, side), x.dtype, *x.order * draw.chance(0.8))
    bias = draw.one_of(None, _tensor(draw, (channels if groups > 1 else outputs,), x.dtype))
    options = {"stride": draw.one_of(1, 2), "padding": side // 2, "groups": groups}
    return _in_some_mode(draw, Call(name, x, weight, bias, **options))


@workload("batch_norm_stats batch_norm_elemt batch_norm_backward_reduce batch_norm_backward_elemt")
def sync_batch_norm(draw: TorchDraw, name: str) -> Call:
    x = _image(draw, draw.choice(_FLOATS), draw.one_of(2, 2, 3))
    if name.endswith("stats"):
        return Call(name, x, 1e-5)
    mean, invstd, weight, *others = (_tensor(draw, x.shape[1:2], "float32") for _ in range(5))
    if "backward" not in name:
        return Call(name, x, weight, others[0], mean, invstd, 1e-5)
    grad = _tensor(draw, x.shape, x.dtype, *draw.one_of((), (0, *range(2, len(x.shape)), 1)))
    rest = [True] * 3 if name.endswith("reduce") else [*others, _tensor(draw, (8,), "int32")]
    return Call(name, grad, x, mean, invstd, weight, *rest)


@workload("batch_norm group_norm max_pool2d adaptive_avg_pool2d", prefix=_FUNCTIONAL, weight=2)
def on_images(draw: TorchDraw, name: str) -> Call:
    x = _image(draw, draw.choice(_FLOATS))
    if "pool" in name:
        return _in_some_mode(draw, Call(name, x, draw.one_of(1, 2, 7)))
    dtype = draw.one_of(x.dtype, "float32") if "batch" in name else x.dtype
    affine = [_tensor(draw, x.shape[1:2], dtype) for _ in range(2)]
    if "group" in name:
        return _in_some_mode(draw, Call(name, x, min(x.shape[1], 32), *affine))
    running = [draw.zeros(x.shape[1:2], dtype) for _ in range(2)]
    return _in_some_mode(draw, Call(name, x, *running, *affine, draw.chance(0.7)))


@workload("embedding cross_entropy layer_norm rms_norm linear", prefix=_FUNCTIONAL, weight=2)
def on_tokens(draw: TorchDraw, name: str) -> Call:
    dtype, tokens = draw.choice(_FLOATS), (draw.one_of(2, 8, 64), draw.one_of(128, 1024))
    width, vocabulary = draw.one_of(768, 1024, 4096), draw.one_of(1000, 32_000)
    x = _tensor(draw, (*tokens, width), dtype, *(1, 0, 2) * draw.chance(0.15))
    table = _tensor(draw, (vocabulary, width), dtype)
    if name.endswith("embedding"):
        call = Call(name, _tensor(draw, tokens, "int64"), table)
    elif name.endswith("cross_entropy"):
        logits, labels = _tensor(draw, (8192, vocabulary), dtype), _tensor(draw, (8192,), "int64")
        call = Call(name, logits, labels, label_smoothing=draw.maybe(0.1))
    elif name.endswith("linear"):
        weight = _tensor(draw, (1000, width), dtype)
        call = Call(name, x, weight, draw.one_of(None, _tensor(draw, (1000,), dtype)))
    else:
        call = Call(name, x, (width,), _tensor(draw, (width,), dtype))
    return _in_some_mode(draw, call, 0.8)


@workload("index_add index_select index_copy gather scatter scatter_add index_put", weight=2)
def routing(draw: TorchDraw, name: str) -> Call:
    dtype, rows, taken = draw.choice(_FLOATS), 8192, draw.one_of(2048, 16_384)
    width = draw.one_of((), (1024,), (1024,)) if "scatter" in name else (1024,)
    if not width:
        rows, taken = rows << 8, taken << 8
    x, source = (_tensor(draw, (count, *width), dtype) for count in (rows, taken))
    index = _tensor(draw, (taken,) if "index" in name else source.shape, "int64")
    if name.endswith("put"):
        call = Call(name, x, (index,), source, draw.chance(0.5))
    else:
        call = Call(name, x, 0, index, *[source] * (not name.endswith(("select", "gather"))))
    call = draw.sometimes_backward(call)
    return deterministically(call) if draw.chance(0.5) else call


@workload("to copy_", prefix="Tensor.", weight=3)
def transfer(draw: TorchDraw, name: str) -> Call:
    shape, dtype = (1024, 1024), draw.dtype(("float32", "float64", "int64"))
    other = draw.one_of(dtype, "float16", "float64")
    on_device = draw.array(shape, dtype, layout=draw.one_of("C", "F", "stepped"), writable=True)
    options = {"non_blocking": draw.maybe(True)}
    if name.endswith("copy_"):
        pair = on_device, Host(other, shape)
        return Call(name, *pair[:: draw.one_of(1, -1)], **options)
    source, target = draw.one_of((on_device, "cpu"), (Host(dtype, shape), DEVICE))
    return Call(name, source, target, constant(other), **options)


@workload("_grouped_mm", weight=2, also_calls="torch.tensor")
def experts(draw: TorchDraw, name: str) -> Call:
    dtype, count, each = draw.choice(_FLOATS), 8, draw.one_of(64, 512)
    tokens = _tensor(draw, (count * each, 1024), dtype)
    weights = _tensor(draw, (count, 1024, 2048), dtype, *(0, 2, 1) * draw.chance(0.5))
    ends = [each * (number + 1) for number in range(count)]
    offsets = Call("torch.tensor", ends, dtype=constant("int32"), device=DEVICE)
    return draw.sometimes_backward(Call(name, tokens, weights, offsets))


@workload("_weight_int4pack_mm", also_calls="torch._convert_weight_to_int4pack")
def int4_product(draw: TorchDraw, name: str) -> Call:
    rows, depth, group = draw.one_of(1024, 4096), draw.one_of(2048, 4096), draw.one_of(32, 128)
    x = _tensor(draw, (draw.one_of(1, 16, 2048), depth), "bfloat16")
    weight = _tensor(draw, (rows, depth // 2), "uint8")
    packed = Call("torch._convert_weight_to_int4pack", weight, draw.one_of(2, 4, 8))
    return Call(name, x, packed, group, _tensor(draw, (depth // group, rows, 2), "bfloat16"))


@workload("_weight_int8pack_mm")
def int8_product(draw: TorchDraw, name: str) -> Call:
    dtype, rows, depth = draw.choice(_FLOATS), draw.one_of(1024, 4096), draw.one_of(2048, 4096)
    x = _tensor(draw, (draw.one_of(1, 16, 2048), depth), dtype)
    return Call(name, x, _tensor(draw, (rows, depth), "int8"), _tensor(draw, (rows,), dtype))
