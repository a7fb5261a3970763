"""NCCL's collectives, as one rank sees them."""

from __future__ import annotations

from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Engine, Plan, Work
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
#: NCCL makes these of sends between pairs of ranks, which all start at once.
_DIRECT = ("all_to_all", "gather", "scatter", "send", "recv")
#: The patterns of a collective's work: once or twice round a ring, along a chain from or to a root,
#: straight to each peer, and the same with a part that stays on the rank.
RING, DOUBLE_RING, CHAIN, DIRECT, ALL_TO_ALL = range(5)


@register("nccl.collective")
def collective(
    name: str,
    ranks: int,
    nodes: int,
    network: int,
    given: tuple[TensorMeta, ...],
    modes: tuple[int, ...],
) -> Plan:
    """The larger of what is read and what is written sets the traffic.

    `network` is the bytes a second that each GPU can send to other nodes, or 0 for the default.
    """
    uses = list(zip(given, modes, strict=True))
    nbytes = max(sum(meta.nbytes for meta, mode in uses if mode == each) for each in set(modes))
    if name in _RING_PASSES:
        nbytes = nbytes * _RING_PASSES[name] * (ranks - 1) // ranks
    traffic = nbytes if ranks > 1 else 0
    if name in _DIRECT:
        pattern = ALL_TO_ALL if name == "all_to_all" else DIRECT
    else:
        pattern = (CHAIN, RING, DOUBLE_RING)[_RING_PASSES.get(name, 0)]
    # A ring enters each node once, through all of its network cards. Direct sends go rank to rank.
    if nodes == 1:
        remote = 0
    elif name in _DIRECT:
        remote = traffic * (ranks - ranks // nodes) // (ranks - 1)
    else:
        remote = traffic * nodes // ranks
    return Plan(
        f"nccl::{name}",
        given,
        (),
        modes,
        traffic=traffic,
        engine=Engine.PEER_COPY,
        work=Work("collective", (pattern, ranks, nodes, remote, network)),
    )
