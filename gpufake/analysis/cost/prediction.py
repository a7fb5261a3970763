"""What a model answers, and the sizes that every model starts from."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from gpufake.analysis.times import Basis
from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import UPDATE, Plan
from gpufake.symbolic.sizes import estimate

_ONLY_INTS = {int}
#: These finish with one operand before they start on the next.
_JOINS = ("aten::cat", "aten::stack", "cupy_concatenate")


class Cost(NamedTuple):
    #: Device time when nothing else runs.
    seconds: float
    #: The shares, from 0 to 1, of the device's arithmetic and memory bandwidth that it then uses.
    compute: float
    bandwidth: float
    basis: Basis


def sizes_of(plan: Plan) -> tuple[int, ...]:
    """The sizes in a plan's `work`. A symbol counts at its hint, or as 1 if it has none."""
    sizes = plan.work.sizes if plan.work else ()
    if _ONLY_INTS.issuperset(map(type, sizes)):
        return sizes
    return tuple([1 if (known := estimate(size)) is None else known for size in sizes])


def traffic_of(plan: Plan) -> int:
    """Bytes moved to and from memory. An operand that is updated in place moves both ways."""
    traffic = None if plan.traffic is None else estimate(plan.traffic)
    if traffic is None:
        traffic = 0
        for meta in plan.given + plan.outputs:
            traffic += distinct_bytes(meta) if meta.symbolic or 0 in meta.strides else meta.nbytes
        for position in plan.written:
            if plan.modes[position] == UPDATE:
                traffic += distinct_bytes(plan.given[position])
        if plan.repeated:
            traffic -= sum(distinct_bytes(plan.given[position]) for position in read_once(plan))
    return traffic


def read_once(plan: Plan) -> tuple[int, ...]:
    """The given tensors that cost no traffic, as the kernel has just read the same elements."""
    is_attention = plan.work is not None and plan.work.family.endswith("attention")
    return () if is_attention or plan.name in _JOINS else plan.repeated


def distinct_bytes(meta: TensorMeta) -> int:
    """Broadcast elements come from the cache, so they count once."""
    if meta.symbolic:
        axes = zip(meta.shape, meta.strides, strict=True)
        return (
            prod(estimate(n) or 0 for n, step in axes if estimate(step) != 0) * meta.dtype.itemsize
        )
    if 0 not in meta.strides:
        return meta.nbytes
    low, high = meta.extent
    return min(meta.nbytes, high - low)


def slower_of(computing: float, moving: float) -> float:
    """Arithmetic and memory overlap, but not perfectly when they take about as long."""
    longer, shorter = (computing, moving) if computing > moving else (moving, computing)
    return longer * float((1 + (shorter / longer) ** 2.5) ** 0.4) if shorter else longer
