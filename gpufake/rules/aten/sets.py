"""`unique` and `isin`, which sort their input and then compare neighbours."""

from __future__ import annotations

from typing import Any

from gpufake.meta.dtypes import BOOL, FLOAT32, INT64
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten import sort_buffers
from gpufake.rules.aten.base import Borrowed, Call, aten_rule, contiguous_copies, dense
from gpufake.rules.aten.checks import MAX_INT32, require
from gpufake.rules.aten.layout import moved
from gpufake.rules.aten.lines import sort_effort
from gpufake.rules.aten.promotion import result_type
from gpufake.rules.aten.sort_buffers import INDEX_BYTES, radix_sort
from gpufake.rules.plan import Effort, Plan, Work
from gpufake.rules.registry import DECLINE, register


@register("aten.unique")
def unique(
    source: TensorMeta, axis: int | None, count: int, sorts: bool, inverse: bool, counts: bool
) -> Plan:
    """Without an axis, the values and counts have room for every element, and are then shrunk."""
    length = source.size if axis is None else source.shape[axis]
    shape: tuple[int, ...]
    if axis is None:
        require(length <= MAX_INT32, f"num_inp {length} is too big for CUB")
        is_counted = source.dtype is BOOL and sorts  # Counting the true ones needs no sort.
        count = 2 if is_counted and length else length
        shape, inverse_shape = (count,), source.shape
        held, busiest = _flat_buffers(source, sorts and not is_counted, inverse)
        sorts &= not is_counted
    else:
        require(
            source.shape.count(0) == (not length),
            "unique cannot be applied: the only dimension of size 0 must be the selected one",
        )
        shape, inverse_shape = (*source.shape[:axis], count, *source.shape[axis + 1 :]), (length,)
        held = (*contiguous_copies(moved(source, axis, 0)), length * INDEX_BYTES)
        busiest = length * INDEX_BYTES * max(sorts, 2 * inverse, inverse + 2 * counts)
    outputs = (
        dense(shape, source.dtype),
        dense(inverse_shape if inverse else (0,), INT64),
        dense((count if counts else 0,), INT64),
    )
    made = sum(each.nbytes for each in outputs)
    effort = sort_effort(source, length) if sorts else Effort(0, 0, Work("scan", (2, 0)))
    return Plan(
        "aten::unique",
        (source,),
        outputs,
        flops=source.size + effort.flops,
        traffic=effort.traffic + source.nbytes + made,
        dtype=FLOAT32,
        work=effort.work,
        # CUDA makes the results last, so the busiest stage counts only as far as it passes them.
        scratch=(*held, max(busiest - made, 0)),
        is_empty=source.is_empty,
    )


def _flat_buffers(source: TensorMeta, sorts: bool, inverse: bool) -> tuple[tuple[int, ...], int]:
    """What is held throughout, and the most that any stage before the last takes beside that."""
    copy, count = contiguous_copies(source), source.size
    positions, key = count * INDEX_BYTES, source.dtype.itemsize
    if not sorts:
        return copy, (positions + 4 * count) * (inverse and source.dtype is not BOOL)
    if not inverse:
        return (*copy, source.nbytes), radix_sort(count, key, 0)
    return (*copy, source.nbytes, positions), positions + max(radix_sort(count, key), positions)


def is_found_by_sorting(elements: int, candidates: int) -> bool:
    """Few candidates are compared with every element instead."""
    return bool(elements) and candidates >= int(10 * elements**0.145)


@aten_rule("isin.Tensor_Tensor")
def _is_in(call: Call, x: TensorMeta, others: TensorMeta, are_unique: bool, invert: bool) -> Any:
    if not (isinstance(x, TensorMeta) and isinstance(others, TensorMeta)):
        return DECLINE
    dtype = result_type(call, x, others)
    if dtype.kind in "bc":
        return DECLINE
    if not is_found_by_sorting(x.size, others.size):
        return Borrowed((x.size * others.size, x.size))
    joined = dense((x.size + others.size,), dtype)
    both = (joined.nbytes, joined.nbytes, joined.size * INDEX_BYTES, *sort_buffers.sort(joined, 0))
    if are_unique:
        return Borrowed(both)
    # As elsewhere, values that are not looked at count as all distinct.
    held, busiest = _flat_buffers(x, True, True)
    return Borrowed(sort_buffers.fullest((*held, busiest), (x.size * INDEX_BYTES, *both)))
