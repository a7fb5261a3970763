"""Copies and fills that move bytes without a kernel of CuPy's."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import READ, WRITE, Engine, Plan
from gpufake.rules.registry import register


@register("cupy.memcpy")
def memcpy(engine: Engine, *operands: TensorMeta) -> Plan:
    """The operands are those on a device: the source, the destination, or both in that order."""
    modes = {Engine.UPLOAD: (WRITE,), Engine.DOWNLOAD: (READ,)}.get(engine, (READ, WRITE))
    passes = 2 if engine is Engine.DEVICE_COPY else 1
    return Plan(
        engine.value,
        operands,
        (),
        modes,
        traffic=operands[0].nbytes * passes,
        engine=engine,
        is_empty=operands[0].is_empty,
    )


@register("cupy.memset")
def memset(target: TensorMeta) -> Plan:
    return Plan("memset", (target,), (), (WRITE,), engine=Engine.MEMSET, is_empty=target.is_empty)
