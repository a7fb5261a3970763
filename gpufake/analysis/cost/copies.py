"""Copies: a latency, and then bytes at a share of the link's rate."""

from __future__ import annotations

from typing import Final

from gpufake.analysis.cost.parameters import ParameterGroup
from gpufake.analysis.cost.prediction import Cost, traffic_of
from gpufake.analysis.cost.terms import kernel_floor, memory_seconds, overlapped
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Engine, Plan

#: Over PCIe, to or from pinned memory. Packet headers take the rest of the rate.
PINNED: Final = ParameterGroup("pinned", {"latency": 2.3e-6, "efficiency": 0.8})
#: One host thread moves pageable memory through a pinned buffer, at `bandwidth` bytes a second.
PAGEABLE: Final = ParameterGroup("pageable", {"latency": 2.3e-6, "bandwidth": 12e9})
PEER: Final = ParameterGroup("peer", {"latency": 2.5e-6, "efficiency": 0.85})


def copy(plan: Plan, profile: GpuProfile) -> Cost:
    """Within one device, or between two, or with pinned memory."""
    nbytes = traffic_of(plan)
    if plan.engine is Engine.DEVICE_COPY or plan.engine is Engine.MEMSET:
        return overlapped(kernel_floor(profile), 0.0, memory_seconds(nbytes, profile), Basis.SCALED)
    is_peer = plan.engine is Engine.PEER_COPY
    values, basis = (PEER if is_peer else PINNED).of(profile)
    rate = values["efficiency"] * (profile.peer_bandwidth if is_peer else profile.host_bandwidth)
    return _over_link(values["latency"] + nbytes / rate, nbytes, profile, basis)


def pageable_copy(plan: Plan, profile: GpuProfile) -> Cost:
    """The two legs overlap, so the slower one counts."""
    values, basis = PAGEABLE.of(profile)
    link = PINNED.of(profile).values["efficiency"] * profile.host_bandwidth
    nbytes = traffic_of(plan)
    seconds = values["latency"] + nbytes / min(values["bandwidth"], link)
    return _over_link(seconds, nbytes, profile, basis)


def _over_link(seconds: float, nbytes: int, profile: GpuProfile, basis: Basis) -> Cost:
    """`nbytes` also pass through the device's memory."""
    return Cost(seconds, 0.0, min(nbytes / profile.memory_bandwidth / seconds, 1.0), basis)
