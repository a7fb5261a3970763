"""Operators whose meta kernels give the right results, but know nothing of CUDA's temporaries."""

from __future__ import annotations

from math import prod
from typing import Any

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Borrowed, Call, Host, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.promotion import result_type
from gpufake.rules.aten.reduction_buffers import partial_results
from gpufake.rules.aten.sort_buffers import INDEX_BYTES


@aten_rule("roll")
def _roll(call: Call, tensor: TensorMeta, shifts: tuple[int, ...], dims: Any) -> Borrowed:
    """Each axis is rolled in turn, and every result lives until the last is made."""
    return Borrowed((tensor.nbytes,) * max(len(dims) - 1, not tensor.c_contiguous))


@aten_rule("_cdist_forward")
def _distances(call: Call, first: TensorMeta, second: TensorMeta, *options: Any) -> Borrowed:
    return Borrowed(contiguous_copies(first, second))


@aten_rule("_cdist_backward")
def _distances_backward(
    call: Call, grad: TensorMeta, first: TensorMeta, second: TensorMeta, p: float, result: Any
) -> Borrowed:
    """Every pair's gradient is written out in full, and then summed."""
    *batch, rows, width = first.shape
    pairs = dense((prod(batch), second.shape[-2], rows, width), first.dtype)
    summing = (pairs.nbytes, *partial_results(call, pairs, [1], first.dtype.itemsize))
    return Borrowed(contiguous_copies(grad, first, second, result) + summing * (p != 0))


@aten_rule("_pdist_backward")
def _pairwise_backward(call: Call, grad: TensorMeta, x: TensorMeta, p: float, _: Any) -> Borrowed:
    return Borrowed((max(x.shape[0] - 1, 0) * x.nbytes * (p != 0),))


@aten_rule("normal.Tensor_float")
def _normal_around(call: Call, mean: TensorMeta, std: float, generator: None) -> Borrowed:
    return Borrowed((mean.nbytes,))


@aten_rule("_chunk_cat")
def _chunk_cat(call: Call, tensors: tuple[TensorMeta, ...], dim: int, chunks: int) -> Borrowed:
    """Unless all are contiguous, each is padded and copied before they are joined."""
    is_direct = all(each.c_contiguous for each in tensors)
    return Borrowed(() if is_direct else tuple(each.nbytes for each in tensors))


@aten_rule("segment_reduce")
def _segment_reduce(
    call: Call, data: TensorMeta, reduce: str, lengths: Any, _: Any, offsets: Any, *options: Any
) -> Borrowed:
    """The kernel takes both, so the one that is missing is made from the other."""
    given = lengths or offsets
    return Borrowed((given.nbytes,) if isinstance(given, TensorMeta) else ())


@aten_rule("bucketize.Tensor")
def _bucketize(
    call: Call, values: TensorMeta, boundaries: TensorMeta | Host, out_int32: bool, right: bool
) -> Borrowed:
    ndim = 0 if isinstance(boundaries, Host) else boundaries.ndim
    if ndim != 1:
        raise RuntimeError(f"boundaries tensor must be 1 dimension, but got dim({ndim})")
    return _search(call, boundaries, values)


@aten_rule("searchsorted.Tensor")
def _search(call: Call, table: Any, values: Any, *options: Any) -> Borrowed:
    """Both are made contiguous, and then cast to a common type."""
    operands = [each for each in (values, table) if isinstance(each, TensorMeta)]
    common = result_type(call, values, table)
    casts = tuple(like(each, common).nbytes for each in operands if each.dtype is not common)
    sorters = [each for each in options if isinstance(each, TensorMeta) and not each.c_contiguous]
    sorted_copies = tuple(each.size * INDEX_BYTES for each in sorters)
    return Borrowed(contiguous_copies(*operands) + sorted_copies + casts)
