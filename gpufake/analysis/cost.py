"""How long one launch takes: predicted by a roofline on the GPU's data sheet."""

from __future__ import annotations

from math import prod

from gpufake.machine.profiles import GpuProfile
from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Engine, Plan
from gpufake.symbolic.sizes import estimate

#: Host time to enqueue one operation from Python.
LAUNCH_SECONDS = 8e-6
#: Device time of the smallest kernel or copy.
LATENCY_SECONDS = 2e-6


def duration(plan: Plan, profile: GpuProfile) -> float:
    """Symbolic sizes count at their hints. Work whose size has none takes the least time."""
    traffic = estimate(plan.traffic)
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
        seconds = max(seconds, (estimate(plan.flops) or 0) / peak)
    return LATENCY_SECONDS + seconds


def _distinct_bytes(meta: TensorMeta) -> int:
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
