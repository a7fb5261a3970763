"""cuFFT's transforms."""

from __future__ import annotations

from gpufake.meta.dtypes import real_part
from gpufake.meta.layout import TensorMeta
from gpufake.rules.fourier import transform_effort
from gpufake.rules.plan import READ, UPDATE, WRITE, Plan
from gpufake.rules.registry import register


@register("cupy.fft")
def transform(source: TensorMeta, target: TensorMeta) -> Plan:
    """Over every axis but the first, which counts the transforms of the batch."""
    to_real = target.dtype.kind == "f"
    signal, spectrum = (target, source) if to_real else (source, target)
    effort = transform_effort(signal, spectrum, range(1, signal.ndim))
    return Plan(
        "cufft",
        (source, target),
        (),
        # A transform to real numbers uses its input as scratch.
        (UPDATE if to_real else READ, WRITE),
        flops=effort.flops,
        traffic=effort.traffic,
        work=effort.work,
        dtype=real_part(signal.dtype),
        is_empty=target.is_empty,
    )
