"""The terms that the models of libraries' algorithms are built from."""

from __future__ import annotations

from collections.abc import Iterable

from gpufake.analysis.cost.prediction import Cost
from gpufake.analysis.cost.streaming import POINTWISE, moving_seconds
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan
from gpufake.symbolic.sizes import estimate


def kernel_floor(profile: GpuProfile) -> float:
    return POINTWISE.of(profile).values["latency"]


def memory_seconds(nbytes: float, profile: GpuProfile) -> float:
    """At the rate of a pointwise kernel."""
    return moving_seconds(nbytes, profile, POINTWISE.of(profile).values)


def arithmetic_seconds(plan: Plan, profile: GpuProfile, *, matmul: bool = False) -> float:
    """At the data sheet's rate."""
    if plan.dtype is None:
        return 0.0
    return (estimate(plan.flops) or 0) / profile.peak_flops(plan.dtype.name, matmul=matmul)


def overlapped(waiting: float, computing: float, moving: float, basis: Basis) -> Cost:
    """Arithmetic and traffic hide each other, but neither hides the latencies."""
    seconds = waiting + max(computing, moving)
    return Cost(seconds, computing / seconds, moving / seconds, basis)


def pass_over(nbytes: int, profile: GpuProfile) -> Cost:
    moving = memory_seconds(nbytes, profile)
    return overlapped(kernel_floor(profile), 0.0, moving, Basis.SCALED)


def in_turn(parts: Iterable[Cost], basis: Basis) -> Cost:
    seconds = compute = bandwidth = 0.0
    for part in parts:
        seconds += part.seconds
        compute += part.compute * part.seconds
        bandwidth += part.bandwidth * part.seconds
    return Cost(seconds, compute / seconds, bandwidth / seconds, basis)
