"""Bags of embeddings, and the gradients of tables. A plain lookup is PyTorch's own index_select."""

from __future__ import annotations

from typing import Any

from gpufake.meta.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import (
    Borrowed,
    Call,
    Result,
    aten_rule,
    contiguous_copies,
    dense,
    scalar_type,
)
from gpufake.rules.aten.checks import require, require_dtype, require_kernel, require_on_device
from gpufake.rules.aten.promotion import HALVES, opmath_type, promote_types
from gpufake.rules.aten.sort_buffers import fullest, radix_sort
from gpufake.rules.indexed import indexed_work
from gpufake.rules.plan import PARTIAL, READ

_SUM, _MEAN, _MAX = range(3)
#: Up to this many indices, the gradient is summed without sorting them.
_MAX_UNSORTED = 3072
_ROWS_IN_PARTIAL_SUM = 10
_WARP, _BLOCK_THREADS = 32, 1024


@aten_rule("embedding_dense_backward")
def embedding_backward(
    call: Call,
    grad: TensorMeta,
    indices: TensorMeta,
    rows: int,
    padding_index: int,
    scales_by_frequency: bool,
) -> Result:
    _check_indices(indices)
    require_kernel("embedding_backward", grad)
    table = dense((rows, grad.shape[-1]), grad.dtype)
    scratch = contiguous_copies(indices, grad)
    if indices.size > _MAX_UNSORTED or scales_by_frequency:
        scratch += _sorting_scratch(call, table, indices, scales_by_frequency)
    return _table_gradient(table, grad, indices, scratch)


@aten_rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    table: TensorMeta,
    indices: TensorMeta,
    offsets: TensorMeta,
    scales_by_frequency: bool,
    mode: int,
    sparse: bool,
    sample_weights: TensorMeta | None,
    includes_last_offset: bool,
    padding_index: int,
) -> Result:
    _check_indices(indices)
    _check_indices(offsets)
    require_kernel("embedding_bag_cuda", table)
    require(table.ndim == 2, f"weight has to be a 2D Tensor, but got dimension {table.ndim}")
    require(indices.ndim in (1, 2) and offsets.ndim == 1, "input and offsets must be 1D Tensors")
    require_dtype(table.dtype, sample_weights)
    bags, width = offsets.size - includes_last_offset, table.shape[1]
    require(bags >= 0, "include_last_offset: numBags should be at least 1")
    index_type = promote_types(indices.dtype, offsets.dtype)
    output = dense((bags, width), table.dtype)
    return Result(
        (
            output,
            dense(indices.shape[:1], index_type),
            dense(offsets.shape, index_type),
            dense(output.shape if mode == _MAX else (0,), index_type),
        ),
        flops=indices.size * width,
        dtype=table.dtype,
        traffic=indices.size * width * table.dtype.itemsize + indices.nbytes + output.nbytes,
        work=indexed_work("gather", table, indices.size * width, width),
        modes=(("weight", READ | PARTIAL),),
    )


@aten_rule("_embedding_bag_backward", "_embedding_bag_dense_backward")
def embedding_bag_backward(call: Call, grad: TensorMeta, indices: TensorMeta, *rest: Any) -> Any:
    if call.name == "_embedding_bag_backward":
        rows, scales_by_frequency, mode = rest[4:7]
    else:
        rows, scales_by_frequency, mode = rest[3:6]
    table = dense((rows, grad.shape[1]), grad.dtype)
    scratch = contiguous_copies(grad)
    if mode == _MAX:
        require_kernel("embedding_bag_backward_cuda_max", grad, (FLOAT16, FLOAT32, FLOAT64))
    else:
        scratch += _sorting_scratch(call, table, indices, scales_by_frequency)
    return _table_gradient(table, grad, indices, scratch)


def _table_gradient(
    table: TensorMeta, grad: TensorMeta, indices: TensorMeta, scratch: tuple[int, ...]
) -> Result:
    """The table is zeroed, and then a row is added to it for each index."""
    width = table.shape[1]
    count = indices.size * width
    return Result(
        (table,),
        flops=count,
        dtype=grad.dtype,
        traffic=table.nbytes + 3 * count * grad.dtype.itemsize + indices.nbytes,
        scratch=scratch,
        work=indexed_work("scatter", table, count, width),
    )


def _check_indices(indices: TensorMeta) -> None:
    require_on_device(indices)
    require(
        indices.dtype in (INT64, INT32),
        "Expected tensor for argument 'indices' to have one of the following scalar types: "
        f"Long, Int; but got torch.cuda.{scalar_type(indices.dtype)}Tensor instead",
    )


def _sorting_scratch(
    call: Call, table: TensorMeta, indices: TensorMeta, scales_by_frequency: bool
) -> tuple[int, ...]:
    """Equal indices form a segment, and each segment is summed in parts of a few rows."""
    (rows, width), size = table.shape, indices.dtype.itemsize
    segments = min(indices.size, rows)
    parts = indices.size // _ROWS_IN_PARTIAL_SUM + segments
    sum_bytes = width * opmath_type(table.dtype).itemsize
    if _adds_atomically(call, segments, parts, width):
        sums = (parts * size, rows * sum_bytes * (table.dtype in HALVES))
    else:
        sums = (0, parts * sum_bytes)
    kept = (indices.nbytes,) * (3 + scales_by_frequency)
    # Only the bits that an index can have are sorted. The table does not exist yet.
    sorting = 0 if rows < 256 else max(radix_sort(indices.size, size, size) - table.nbytes, 0)
    return fullest(
        (*kept[:3], sorting),
        (*kept, indices.nbytes),
        (*kept, segments * size, segments * size, parts * size, *sums),
    )


def _adds_atomically(call: Call, segments: int, parts: int, width: int) -> bool:
    """Few, long segments would leave most of the GPU idle."""
    if call.name != "embedding_dense_backward" or call.avoids_atomics or call.release < (2, 13):
        return False
    threads = max(width + -width % _WARP, _WARP)
    blocks = -(-segments * threads // min(threads, _BLOCK_THREADS))
    return blocks < 4 * call.multiprocessors and parts > 4 * blocks


@aten_rule("embedding_renorm_")
def renormalize(call: Call, table: TensorMeta, indices: TensorMeta, *norm: float) -> Borrowed:
    """The indices are sorted, so that each row is scaled once."""
    _check_indices(indices)
    positions = indices.size * INT64.itemsize
    sorting = radix_sort(indices.size, indices.dtype.itemsize)
    copies = contiguous_copies(indices) + (indices.nbytes,) * 2
    return Borrowed((*copies, positions, positions, sorting))
