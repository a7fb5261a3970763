"""NCCL's collectives, as one rank sees them."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Engine, Plan
from gpufake.rules.registry import register

# How often a ring passes the other ranks' share of the data over each link.
_RING_PASSES = {
    "all_reduce": 2,
    "barrier": 2,
    "all_gather": 1,
    "reduce_scatter": 1,
    "all_to_all": 1,
    "gather": 1,
    "scatter": 1,
}


@register("nccl.collective")
def collective(
    name: str, ranks: int, given: tuple[TensorMeta, ...], modes: tuple[int, ...]
) -> Plan:
    """The larger of what is read and what is written sets the traffic."""
    uses = list(zip(given, modes, strict=True))
    nbytes = max(sum(meta.nbytes for meta, mode in uses if mode == each) for each in set(modes))
    if name in _RING_PASSES:
        nbytes = nbytes * _RING_PASSES[name] * (ranks - 1) // ranks
    traffic = nbytes if ranks > 1 else 0
    return Plan(f"nccl::{name}", given, (), modes, traffic=traffic, engine=Engine.PEER_COPY)
