"""Triton's kernels, whose traffic and arithmetic are counted from their IR.

The sizes of the work are the number of programs, and the operations outside matrix products in
single and in double precision. A kernel with products also gives the two sides of their tile.
No such kernel was timed alone. The rates are those of PyTorch's own kernels, but for a share of
their bandwidth that is fitted to whole compiled models.
"""

from __future__ import annotations

from math import ceil
from typing import Final

from gpufake.analysis.cost.matmul import PLAIN, TENSOR, Product, has_tensor_cores, product_seconds
from gpufake.analysis.cost.parameters import vision_group
from gpufake.analysis.cost.prediction import Cost, sizes_of, slower_of, traffic_of
from gpufake.analysis.cost.terms import arithmetic_seconds, kernel_floor, memory_seconds
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan

#: `bandwidth` is the share of a pointwise kernel's.
TRITON: Final = vision_group("triton")
#: The most that one multiprocessor takes from the L2 cache.
_BYTES_PER_CYCLE: Final = 64


def triton(plan: Plan, profile: GpuProfile) -> Cost:
    programs, single, double = sizes_of(plan)
    computing = _plain_seconds(single, double, profile)
    values, basis = TRITON.of(profile)
    moving = memory_seconds(traffic_of(plan), profile) / values["bandwidth"]
    share = min(programs / profile.multiprocessors, 1.0)
    fetching = traffic_of(plan) / (_BYTES_PER_CYCLE * profile.clock_hz * profile.multiprocessors)
    seconds = kernel_floor(profile) + slower_of(computing / share, max(moving, fetching / share))
    return Cost(seconds, computing / seconds, moving / seconds, basis)


def triton_products(plan: Plan, profile: GpuProfile) -> Cost:
    """As a batch of products with one tile each, which cannot be shared among multiprocessors."""
    assert plan.dtype is not None
    programs, single, double, rows, columns = sizes_of(plan)
    peak = profile.peak_flops(plan.dtype.name, matmul=True)
    on_tensor_cores = has_tensor_cores(plan.dtype.name, profile)
    values = (TENSOR if on_tensor_cores else PLAIN).of(profile).values
    depth = ceil(int(plan.flops) / (2 * programs * rows * columns))
    itemsize = plan.dtype.itemsize if on_tensor_cores else 0
    product = Product(programs, rows, columns, depth, traffic_of(plan), peak / 2, itemsize)
    computing = arithmetic_seconds(plan, profile, matmul=True) / values["efficiency"]
    plain = _plain_seconds(single, double, profile)
    moving = memory_seconds(traffic_of(plan), profile)
    # A multiprocessor takes whole programs, so the busiest has this many times the average.
    waves = programs / profile.multiprocessors
    unevenness = ceil(waves) / waves
    seconds = max(
        product_seconds(product, profile, values) + plain,
        values["latency"] + max((computing + plain) * unevenness, moving),
    )
    return Cost(seconds, (computing + plain) / seconds, moving / seconds, Basis.SCALED)


def _plain_seconds(single: int, double: int, profile: GpuProfile) -> float:
    return single / profile.flops["float32"] + double / profile.flops["float64"]
