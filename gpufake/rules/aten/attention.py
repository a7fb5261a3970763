"""The fused attention kernels. Queries, keys and values are (batch, heads, length, width).

Packed sequences, as `varlen_attn` takes them, are (tokens, heads, width).
"""

from __future__ import annotations

from math import prod
from operator import itemgetter
from typing import Any

from gpufake.meta.dtypes import FLOAT32, INT32, INT64, UINT64
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.aten import attention_buffers as buffers
from gpufake.rules.aten.attention_buffers import round_up
from gpufake.rules.aten.base import Borrowed, Call, Result, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import require, require_dtype, require_kernel
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.promotion import HALVES
from gpufake.rules.aten.sort_buffers import fullest
from gpufake.rules.plan import Engine, Work
from gpufake.rules.registry import DECLINE
from gpufake.symbolic.sizes import Shape

#: The kernels work on (batch, length, heads, width).
_HEADS_INSIDE = (0, 2, 1, 3)
_PREFIX = "_scaled_dot_product_"
#: The most blocks on the second or third axis of a grid.
MAX_GRID_AXIS = 65535
_FLASH_RANDOM_STATE = (dense((2,), UINT64), dense((), UINT64))


@aten_rule(_PREFIX + "flash_attention")
def flash(
    call: Call,
    q: TensorMeta,
    k: TensorMeta,
    v: TensorMeta,
    dropout: float,
    is_causal: bool,
    returns_debug_mask: bool,
    scale: float | None,
) -> Any:
    if returns_debug_mask:
        return DECLINE
    _check(q, k, v)
    _check_flash(call, q)
    _check_groups(q.shape[1], k.shape[1])
    is_regrouped = q.shape[2] == 1 and q.shape[1] > k.shape[1] and not dropout
    output = dense(q.shape, q.dtype, _HEADS_INSIDE) if is_regrouped else like(q)
    outputs = (output, dense(q.shape[:3], FLOAT32), *_lengths(q, k), *_FLASH_RANDOM_STATE)
    scratch = () if dropout else buffers.flash_forward(call, q, v)
    return _forward(call, (*outputs, dense((0,), q.dtype)), q, v, is_causal, scratch=scratch)


@aten_rule(_PREFIX + "flash_attention_backward")
def flash_backward(
    call: Call, grad: TensorMeta, q: TensorMeta, k: TensorMeta, v: TensorMeta, *saved: Any
) -> Result:
    output, is_causal = saved[0], saved[7]
    scratch = _flash_scratch(call, grad, output, q, k, v)
    return _backward(call, (like(q), like(k), like(v)), q, v, is_causal, scratch=scratch)


@aten_rule(_PREFIX + "efficient_attention")
def efficient(
    call: Call,
    q: TensorMeta,
    k: TensorMeta,
    v: TensorMeta,
    bias: TensorMeta | None,
    keeps_sums: bool,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Result:
    """The seed and offset are CPU tensors, which the handler adds."""
    _check(q, k, v)
    require_kernel("efficient_attention_forward", q, HALVES | {FLOAT32})
    require(
        bias is None or bias.dtype is q.dtype, "invalid dtype for bias - should match query's dtype"
    )
    # A larger batch is done in parts, which cannot share one seed.
    require(
        q.shape[0] <= MAX_GRID_AXIS or not dropout,
        "Efficient attention cannot produce valid seed and offset outputs when the batch size "
        f"exceeds ({MAX_GRID_AXIS}).",
    )
    output = dense(q.shape[:3] + v.shape[3:], q.dtype, _HEADS_INSIDE)
    sums = dense((*q.shape[:2], round_up(q.shape[2], 32) if keeps_sums else 0), FLOAT32)
    scratch = buffers.efficient_forward(q, v)
    if q.shape[0] > MAX_GRID_AXIS:
        scratch = fullest(scratch, (output.nbytes, sums.nbytes))
    return _forward(call, (output, sums, None, None), q, v, is_causal, scratch=scratch)


@aten_rule(_PREFIX + "efficient_attention_backward")
def efficient_backward(
    call: Call, grad: TensorMeta, q: TensorMeta, k: TensorMeta, v: TensorMeta, *saved: Any
) -> Result:
    """The bias's gradient has padded rows, which the handler trims."""
    bias, (dropout, wanted, is_causal) = saved[0], saved[5:8]
    gradients: list[TensorMeta | None] = [
        dense(meta.shape, meta.dtype, _HEADS_INSIDE) for meta in (q, k, v)
    ]
    if bias is not None and wanted[3]:
        gradients.append(dense((*bias.shape[:-1], round_up(bias.shape[-1], 16)), bias.dtype))
    else:
        gradients.append(None)
    if q.shape[0] > MAX_GRID_AXIS:
        parts = tuple(meta.nbytes for meta in _first_part(*gradients))
        scratch = parts + _efficient_scratch(call, dropout, *_first_part(grad, q, k, v))
    else:
        scratch = _efficient_scratch(call, dropout, grad, q, k, v)
    return _backward(call, tuple(gradients), q, v, is_causal, scratch=scratch)


@aten_rule(_PREFIX + "cudnn_attention")
def cudnn(
    call: Call,
    q: TensorMeta,
    k: TensorMeta,
    v: TensorMeta,
    bias: TensorMeta | None,
    keeps_sums: bool,
    dropout: float,
    is_causal: bool,
    *options: object,
) -> Result:
    _check(q, k, v)
    require(q.dtype in HALVES, "cuDNN attention only supports float16 and bfloat16")
    if q.shape[3] == v.shape[3]:
        output = like(q)
    else:
        order = sorted(range(4), key=lambda axis: q.strides[axis] or float("inf"))[::-1]
        output = dense(q.shape[:3] + v.shape[3:], q.dtype, tuple(order))
    sums = dense((*q.shape[:3], 1), FLOAT32) if keeps_sums else None
    seed = dense((), INT64)
    outputs = (output, sums, *_lengths(q, k), seed, seed, None)
    return _forward(call, outputs, q, v, is_causal, libraries=("cudnn",))


@aten_rule(_PREFIX + "cudnn_attention_backward")
def cudnn_backward(
    call: Call, grad: TensorMeta, q: TensorMeta, k: TensorMeta, v: TensorMeta, *saved: Any
) -> Result:
    scratch = _cudnn_scratch(call, grad, q.shape)
    return _backward(call, (like(q), like(k), like(v)), q, v, saved[-2], scratch=scratch)


@aten_rule("_flash_attention_forward")
def packed_flash(
    call: Call, q: TensorMeta, k: TensorMeta, v: TensorMeta, starts: TensorMeta | None, *rest: Any
) -> Any:
    most_queries, most_keys, dropout, is_causal, returns_debug_mask = rest[1:6]
    if starts is None or returns_debug_mask:
        return Borrowed(() if dropout else buffers.flash_forward(call, *_heads_first(q, v)))
    _check_flash(call, q)
    batch = _as_batch(q, k, v, starts, most_keys)
    require(q.shape[2] <= 256, "FlashAttention forward only supports head dimension at most 256")
    require(not q.shape[2] % 8, "head_size must be a multiple of 8")
    outputs = (like(q), _packed_sums(q), *_FLASH_RANDOM_STATE, dense((0,), q.dtype))
    scratch: tuple[int, ...] = ()
    if most_queries == 1 and q.shape[1] > k.shape[-2] and not dropout:
        longest = dense((*batch[1].shape[:2], most_keys, v.shape[-1]), v.dtype)
        # The queries are regrouped by key head, and so is the result, there and back.
        scratch = (q.nbytes,) * 2 + buffers.flash_forward(call, batch[0], longest)
    return _forward(call, outputs, *batch, is_causal, scratch=scratch)


@aten_rule("_flash_attention_backward")
def packed_flash_backward(
    call: Call, grad: TensorMeta, q: TensorMeta, k: TensorMeta, v: TensorMeta, *saved: Any
) -> Any:
    output, _, starts, _, _, most_keys, _, is_causal = saved[:8]
    if starts is None:
        return Borrowed(_flash_scratch(call, *_heads_first(grad, output, q, k, v)))
    batch = _as_batch(q, k, v, starts, most_keys)
    count, (tokens, heads, width) = starts.size - 1, q.shape
    # Each sequence may end in a tile that is nearly empty.
    sums = buffers.flash_backward(call, count * heads, heads * (tokens + 128 * count), width)
    scratch = (*contiguous_copies(grad, output), *sums, *_unshared(q, k, v))
    return _backward(call, (like(q), like(k), like(v)), *batch, is_causal, scratch=scratch)


@aten_rule("_efficient_attention_forward")
def bare_efficient(call: Call, q: TensorMeta, k: TensorMeta, v: TensorMeta, *rest: Any) -> Borrowed:
    """What xFormers and `causal_lower_right` call."""
    return Borrowed(buffers.efficient_forward(*_heads_first(q, v)))


@aten_rule("_efficient_attention_backward")
def bare_efficient_backward(
    call: Call, grad: TensorMeta, q: TensorMeta, k: TensorMeta, v: TensorMeta, *saved: Any
) -> Borrowed:
    """There is room for every packed sequence to be the longest."""
    starts, _, most_queries, most_keys, _, dropout = saved[2:8]
    grad, q, k, v = _heads_first(grad, q, k, v)
    if starts is None:
        return Borrowed(_efficient_scratch(call, dropout, grad, q, k, v))
    q, v = (
        dense((starts.size - 1, meta.shape[1], length, meta.shape[3]), meta.dtype)
        for meta, length in ((q, most_queries), (v, most_keys))
    )
    return Borrowed(_copies(grad) + buffers.efficient_backward(call, q, v, bool(dropout)))


@aten_rule("_cudnn_attention_forward")
def packed_cudnn(call: Call, q: TensorMeta, k: TensorMeta, v: TensorMeta, *rest: Any) -> Any:
    _, starts, key_starts, most_queries, most_keys, keeps_sums, _, is_causal = rest[:8]
    if starts is None:
        return DECLINE
    require(q.dtype in HALVES, "cuDNN attention only supports float16 and bfloat16")
    require(call.capability >= (8, 0), "cuDNN attention only supports Ampere GPUs or newer.")
    require(
        most_queries > 128 or call.release < (2, 14),
        "cuDNN varlen attention does not support query sequence length <= 128.",
    )
    batch = _as_batch(q, k, v, starts, most_keys)
    output = dense((*q.shape[:2], v.shape[-1]), q.dtype)
    sums, seed = _packed_sums(q) if keeps_sums else None, dense((), INT64)
    outputs = (output, sums, starts, key_starts, most_queries, most_keys, seed, seed, None)
    return _forward(call, outputs, *batch, is_causal, libraries=("cudnn",))


@aten_rule("_cudnn_attention_backward")
def packed_cudnn_backward(
    call: Call, grad: TensorMeta, q: TensorMeta, k: TensorMeta, v: TensorMeta, *saved: Any
) -> Any:
    starts, _, most_queries, most_keys, _, is_causal = saved[5:11]
    if starts is None:
        return DECLINE
    require(
        call.capability[0] not in (8, 12) or call.release < (2, 14),
        "cuDNN Frontend error: Packed/ragged LSE is not supported for bprop thd on SM8X and "
        "SM12X GPUs",
    )
    batch = _as_batch(q, k, v, starts, most_keys)
    # There is room for every sequence to be the longest.
    scratch = _cudnn_scratch(call, grad, (starts.size - 1, most_queries, *q.shape[1:]))
    return _backward(call, (like(q), like(k), like(v)), *batch, is_causal, scratch=scratch)


@aten_rule("_transform_bias_rescale_qkv")
def split_heads(call: Call, qkv: TensorMeta, bias: TensorMeta, heads: int) -> Result:
    """The one buffer that holds all three results. The handler cuts it into them."""
    batch, length, packed = qkv.shape
    require(heads > 0 and not packed % (3 * heads), "the heads must divide the embedding's size")
    parts = dense((3, batch, heads, length, packed // (3 * heads)), qkv.dtype)
    return Result((parts, None, None), flops=2 * qkv.size, dtype=qkv.dtype)


def _check(q: TensorMeta, k: TensorMeta, v: TensorMeta) -> None:
    require_dtype(q.dtype, k, v)
    require(q.ndim == k.ndim == v.ndim == 4, "query, key and value must have 4 dimensions")
    require(
        k.shape[::2] == v.shape[::2] and q.shape[::3] == k.shape[::3],
        f"the sizes of query {list(q.shape)}, key {list(k.shape)} and value {list(v.shape)} "
        "do not match",
    )


def _check_flash(call: Call, q: TensorMeta) -> None:
    require(call.capability >= (8, 0), "FlashAttention only supports Ampere GPUs or newer.")
    require(q.dtype in HALVES, "FlashAttention only support fp16 and bf16 data type")


def _check_groups(heads: int, key_heads: int) -> None:
    require(
        key_heads and not heads % key_heads,
        "Number of heads in key/value must divide number of heads in query",
    )


def _as_batch(
    q: TensorMeta, k: TensorMeta, v: TensorMeta, starts: TensorMeta, most_keys: int
) -> tuple[TensorMeta, TensorMeta]:
    """The queries and values for counting work, in which sequences are taken to be equally long."""
    require_dtype(q.dtype, k, v)
    require(starts.dtype is INT32, "cu_seqlens_q must have dtype int32")
    require(starts.size > 1, "batch size must be positive")
    require(q.ndim == 3 and k.ndim == v.ndim >= 3, "packed sequences must have 3 dimensions")
    require(q.shape[2] == k.shape[-1], "query and key must have one head size")
    _check_groups(q.shape[1], k.shape[-2])
    count = starts.size - 1
    # A cache of pages has a fourth axis, and its size says nothing of the sequences.
    keys = -(-v.shape[0] // count) if v.ndim == 3 else most_keys
    return (
        dense((count, q.shape[1], -(-q.shape[0] // count), q.shape[2]), q.dtype),
        dense((count, v.shape[-2], keys, v.shape[-1]), v.dtype),
    )


def _packed_sums(q: TensorMeta) -> TensorMeta:
    return dense((q.shape[1], q.shape[0]), FLOAT32)


def _lengths(q: TensorMeta, k: TensorMeta) -> tuple[Any, ...]:
    """Dense batches have no cumulative lengths, only the longest."""
    return None, None, q.shape[2], k.shape[2]


def _flash_scratch(call: Call, *operands: TensorMeta) -> tuple[int, ...]:
    grad, output, q, k, v = operands
    batch, heads, length, width = q.shape
    sums = buffers.flash_backward(call, batch * heads, batch * heads * round_up(length, 128), width)
    return *_copies(grad, output), *sums, *_unshared(q, k, v)


def _efficient_scratch(call: Call, dropout: float, *operands: TensorMeta) -> tuple[int, ...]:
    grad, q, k, v = operands
    sums = buffers.efficient_backward(call, q, v, bool(dropout))
    return *_copies(grad), *_unshared(q, k, v), *sums


def _heads_first(*operands: TensorMeta) -> list[TensorMeta]:
    """Views of tensors that are (batch, length, heads, width)."""
    require(all(meta.ndim == 4 for meta in operands), "attention takes tensors of 4 dimensions")
    swap = itemgetter(*_HEADS_INSIDE)
    return [tensor_meta(swap(meta.shape), swap(meta.strides), meta.dtype) for meta in operands]


def _first_part(*operands: TensorMeta | None) -> list[TensorMeta]:
    """Efficient attention takes a batch that is too large for one grid in parts."""
    return [
        tensor_meta((MAX_GRID_AXIS, *meta.shape[1:]), meta.strides, meta.dtype)
        for meta in filter(None, operands)
    ]


def _cudnn_scratch(call: Call, grad: TensorMeta, queries: Shape) -> tuple[int, ...]:
    """Like flash attention, it adds up each row, and the query's gradient, in float32."""
    # For the widest heads, Blackwell has a kernel that writes the query's gradient once.
    columns = 0 if call.capability[0] == 10 and queries[-1] == 256 else queries[-1]
    sums = prod(queries[:-1]) * (columns + 1) * FLOAT32.itemsize
    return (sums,) if grad.strides[-1] == grad.dtype.itemsize else (grad.nbytes, sums)


def _unshared(q: TensorMeta, *shared: TensorMeta) -> tuple[int, ...]:
    """With shared keys, each query head gets gradients of its own, which are then added up."""
    heads = q.shape[1]
    return tuple(meta.nbytes // meta.shape[1] * heads for meta in shared if meta.shape[1] != heads)


def _copies(*operands: TensorMeta) -> tuple[int, ...]:
    def is_in_order(meta: TensorMeta) -> bool:
        wanted = dense(meta.shape, meta.dtype, _HEADS_INSIDE).strides
        axes = zip(meta.shape, meta.strides, wanted, strict=True)
        return all(size == 1 or stride == expected for size, stride, expected in axes)

    return tuple(meta.nbytes for meta in operands if not is_in_order(meta))


def _scores(q: TensorMeta, v: TensorMeta, is_causal: bool) -> int:
    """How many pairs of a query and a key are looked at."""
    queries, keys = q.shape[2], v.shape[2]
    side = min(queries, keys)
    pairs = side * (side + 1) // 2 + (queries - side) * keys if is_causal else queries * keys
    return int(q.shape[0] * q.shape[1] * pairs)


def _work(call: Call, q: TensorMeta, v: TensorMeta, is_causal: bool) -> Work:
    kernel = call.name.removeprefix(_PREFIX).lstrip("_").partition("_")[0]
    is_backward = call.name.endswith("backward")
    batch, heads, queries, width = q.shape
    if queries == 1 and not (is_causal or is_backward) and v.shape[1]:
        # In decoding, the heads that share keys are taken as the queries of one head.
        heads, queries = v.shape[1], heads // v.shape[1]
    sizes = (batch * heads, queries, v.shape[2], width, v.shape[3], is_causal, is_backward)
    return Work(f"{kernel} attention", tuple(map(int, sizes)))


def _forward(
    call: Call, outputs: tuple[Any, ...], q: TensorMeta, v: TensorMeta, is_causal: bool, **more: Any
) -> Result:
    flops = 2 * _scores(q, v, is_causal) * (q.shape[3] + v.shape[3])
    return Result(outputs, flops, q.dtype, Engine.MATMUL, work=_work(call, q, v, is_causal), **more)


def _backward(
    call: Call, outputs: tuple[Any, ...], q: TensorMeta, v: TensorMeta, is_causal: bool, **more: Any
) -> Result:
    """Five products: the scores again, and two for each product of the forward pass."""
    flops = 2 * _scores(q, v, is_causal) * (3 * q.shape[3] + 2 * v.shape[3])
    return Result(outputs, flops, q.dtype, Engine.MATMUL, work=_work(call, q, v, is_causal), **more)
