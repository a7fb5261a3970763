"""Kernels that ordinary calls seldom reach. They check little, so their cases are all valid."""

from __future__ import annotations

from dataclasses import replace

from gpufake.validate.cases import Array, Call
from gpufake.validate.pytorch.catalogue import DEVICE, TorchDraw, cases_for, constant


def _plain(draw: TorchDraw, *shape: int, dtype: str = "float32") -> Array:
    return draw.array(shape, dtype, layout="C")


@cases_for("_scaled_mm", family="matmul")
def scaled_product(draw: TorchDraw, name: str) -> Call:
    m, k, n = (16 * size for size in draw.sizes(3, most=3))
    matrices = _plain(draw, m, k), draw.array((k, n), "float32", layout="F")
    narrow = [Call("Tensor.to", each, constant("float8_e4m3fn")) for each in matrices]
    return Call(name, *narrow, _plain(draw), _plain(draw), out_dtype=constant("bfloat16"))


@cases_for("linalg.lstsq", family="matmul")
def least_squares(draw: TorchDraw, name: str) -> Call:
    (rows, targets), columns = draw.sizes(2, least=3), draw.randint(1, 3)
    # A matrix that is not of full rank would be an error.
    matrix = Call("torch.eye", rows, columns, device=DEVICE)
    return Call(name, matrix, draw.array((rows, targets), "float32"), driver="gels")


@cases_for("_transform_bias_rescale_qkv", family="attention")
def split_heads(draw: TorchDraw, name: str) -> Call:
    batch, length, heads, width = draw.sizes(4)
    packed = 3 * heads * width
    return Call(name, _plain(draw, batch, length, packed), _plain(draw, packed), heads)


@cases_for(
    "_flash_attention_forward _cudnn_attention_forward",
    family="attention",
    prefix="torch.ops.aten.",
)
def packed_attention(draw: TorchDraw, name: str) -> Call:
    (count, heads), length = draw.sizes(2, most=3), draw.randint(129, 160)
    q, k, v = (_plain(draw, count * length, heads, 64, dtype="float16") for _ in range(3))
    end = count * length + 1
    starts = Call("torch.arange", 0, end, length, dtype=constant("int32"), device=DEVICE)
    sequences, options = (starts, starts, length, length), (0.0, draw.chance(0.5), False)
    rest = (*sequences, *options) if "flash" in name else (None, *sequences, True, *options)
    return draw.sometimes_backward(Call(name, q, k, v, *rest))


@cases_for("_efficient_attention_forward", family="attention", prefix="torch.ops.aten.")
def bare_efficient_attention(draw: TorchDraw, name: str) -> Call:
    shape, dtype = (*draw.sizes(3), draw.one_of(64, 160)), draw.one_of("float16", "float32")
    q, k, v = (_plain(draw, *shape, dtype=dtype) for _ in range(3))
    return draw.sometimes_backward(Call(name, q, k, v, *[None] * 5, 0.0, 0, True))


@cases_for("ops.aten._embedding_bag_dense_backward", family="embedding")
def bag_gradient(draw: TorchDraw, name: str) -> Call:
    count, width, rows = draw.sizes(3)
    indices, bags, sizes, largest = (
        replace(_plain(draw, size, dtype="int64"), fill="zero") for size in (count, count, 1, 1)
    )
    return Call(name, _plain(draw, 1, width), indices, bags, sizes, largest, rows, False, 0, None)


@cases_for(
    "_jagged_to_padded_dense_forward _padded_dense_to_jagged_forward",
    family="data-dependent",
    prefix="torch.ops.aten.",
)
def jagged(draw: TorchDraw, name: str) -> Call:
    count, length, width = draw.sizes(3)
    offsets = [Call("torch.arange", count + 1, device=DEVICE)]
    if name.endswith("dense_forward"):
        return Call(name, _plain(draw, count, width), offsets, [length])
    return Call(name, _plain(draw, count, length, width), offsets)


@cases_for("nonzero_static", family="data-dependent")
def nonzero_static(draw: TorchDraw, name: str) -> Call:
    return Call(name, draw.array(draw.shape(1)), size=-1 if draw.invalid() else draw.randint(0, 6))
