"""Batch norm and pooling, which pass over feature maps more slowly than pointwise kernels do."""

from __future__ import annotations

from typing import Final

from gpufake.analysis.cost.parameters import vision_group
from gpufake.analysis.cost.prediction import Cost, sizes_of, slower_of, traffic_of
from gpufake.analysis.cost.terms import kernel_floor, memory_seconds
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan

#: Shares of a pointwise kernel's bandwidth, for the kernels that sum over the batch:
#: `planar_sums` for 16-bit types with channels first, and `last_sums` with channels last.
BATCH_NORM: Final = vision_group("batch_norm")
#: A multiprocessor's cycles: `element_cycles` to find a window, and `load_cycles` for each load.
POOLING: Final = vision_group("pooling")


def batch_norm(plan: Plan, profile: GpuProfile) -> Cost:
    """The sizes of the work say whether it sums over the batch, and whether channels are first."""
    has_sums, is_planar = sizes_of(plan)
    values, basis = BATCH_NORM.of(profile)
    if not has_sums:
        share = 1.0
    elif is_planar:  # A thread loads one element at a time, so wider types move more bytes.
        share = min(values["planar_sums"] * plan.given[0].dtype.itemsize / 2, 1.0)
    else:
        share = values["last_sums"]
    moving = memory_seconds(traffic_of(plan), profile)
    seconds = (1 + has_sums) * kernel_floor(profile) + moving / share
    return Cost(seconds, 0.0, min(moving / seconds, 1.0), basis)


def pooling(plan: Plan, profile: GpuProfile) -> Cost:
    """The sizes of the work are the elements written, with a thread each, and all their loads."""
    elements, loads = sizes_of(plan)
    values, basis = POOLING.of(profile)
    cycles = elements * values["element_cycles"] + loads * values["load_cycles"]
    computing = cycles / (profile.multiprocessors * profile.clock_hz)
    moving = memory_seconds(traffic_of(plan), profile)
    seconds = kernel_floor(profile) + slower_of(computing, moving)
    return Cost(seconds, computing / seconds, moving / seconds, basis)
