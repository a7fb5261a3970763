"""How long one launch takes: predicted by a roofline on the GPU's data sheet."""

from __future__ import annotations

from gpufake.machine.profiles import GpuProfile
from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Engine, Plan

#: Host time to enqueue one operation from Python.
LAUNCH_SECONDS = 8e-6
#: Device time of the smallest kernel or copy.
LATENCY_SECONDS = 2e-6


def duration(plan: Plan, profile: GpuProfile) -> float:
    traffic = plan.traffic
    if traffic is None:
        traffic = sum(map(_distinct_bytes, plan.given + plan.outputs))
    engine = plan.engine
    if engine is Engine.UPLOAD or engine is Engine.DOWNLOAD:
        return LATENCY_SECONDS + traffic / profile.host_bandwidth
    if engine is Engine.PEER_COPY:
        return LATENCY_SECONDS + traffic / profile.peer_bandwidth
    seconds = traffic / profile.memory_bandwidth
    if plan.dtype is not None:
        peak = profile.peak_flops(plan.dtype.name, matmul=engine is Engine.MATMUL)
        seconds = max(seconds, plan.flops / peak)
    return LATENCY_SECONDS + seconds


def _distinct_bytes(meta: TensorMeta) -> int:
    """Broadcast elements come from the cache, so they count once."""
    if 0 not in meta.strides:
        return meta.nbytes
    low, high = meta.extent
    return min(meta.nbytes, high - low)
