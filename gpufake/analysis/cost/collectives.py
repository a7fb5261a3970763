"""NCCL's collectives. As NCCL does, it takes the fastest of a few algorithms and protocols.

LL sends a flag with every word, so it never waits for a fence but wastes half of the link. Simple
fills the link, and starts slower. LL128 is so like Simple in the timings that they are one here.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, log2
from typing import Final, NamedTuple

from gpufake.analysis.cost.designs import DesignGroup
from gpufake.analysis.cost.prediction import Cost, sizes_of, traffic_of
from gpufake.analysis.cost.terms import kernel_floor
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile, builtin_profiles
from gpufake.rules.aten.collectives import ALL_TO_ALL, CHAIN, DIRECT, DOUBLE_RING
from gpufake.rules.plan import Plan

#: One way, on 16 lanes of PCIe 6.
_FASTEST_PCIE: Final = 128e9
#: NCCL's kernels hold about this many multiprocessors.
_BLOCKS: Final = 16
#: The most GPUs that share a path through PCIe switches and sockets.
_MOST_SHARERS: Final = 8
#: The most bytes that LL sends straight to one peer.
_MOST_DIRECT_LL: Final = 16_384
_TIMED: Final = frozenset(
    f"nccl::{name}" for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
)


def has_nvlink(profile: GpuProfile) -> bool:
    return profile.peer_bandwidth > min(profile.host_bandwidth, _FASTEST_PCIE)


# Of each GPU:
#   start_cycles        the smallest collective's kernel, without its steps
#   step_cycles         one hop from a GPU to the next
#   efficiency          the share of the peer link that Simple reaches
#   crowding            how many times slower PCIe is for each GPU when twice as many share it
# Of NCCL:
#   ll_share, switch_share   the rates of LL and of sums in the switch, as shares of Simple's
#   simple_start, direct_start, switch_start   starts, as multiples of LL's `start_cycles`
#   fenced_step         a hop of Simple, as a multiple of LL's
#   own_part            what a rank's own part of the data costs, against a part that it sends
COLLECTIVE: Final = DesignGroup(
    "collective",
    lambda profile: "nvlink" if has_nvlink(profile) else "pcie",
    {
        # It depends on the board and not the GPU, so other GPUs get one path that all share.
        "crowding": 2.0,
        # Each GPU is taken to have a network card, which gets a share of its host link.
        "network_latency": 5e-6,
        "network_efficiency": 0.72,
        # The rate of a tree between nodes, as a share of a ring's.
        "tree_share": 0.7,
    },
)


class Exchange(NamedTuple):
    #: The bytes that a rank sends.
    sent: int
    pattern: int
    ranks: int
    nodes: int
    #: The bytes that pass through its network card, and the card's rate, or 0 for the default.
    remote: int
    network: int


def collective(plan: Plan, profile: GpuProfile) -> Cost:
    exchange = Exchange(traffic_of(plan), *sizes_of(plan))
    if exchange.ranks == 1:
        return Cost(kernel_floor(profile), 0.0, 0.0, Basis.SCALED)
    values, basis = COLLECTIVE.of(profile)
    seconds = exchange_seconds(exchange, profile, values)
    is_timed = exchange.nodes == 1 and exchange.ranks <= _MOST_SHARERS and plan.name in _TIMED
    is_timed = is_timed and any(
        (gpu.name, gpu.peer_bandwidth) == (profile.name, profile.peer_bandwidth)
        for gpu in map(builtin_profiles().__getitem__, COLLECTIVE.fitted)
    )
    return Cost(
        seconds,
        min(_BLOCKS / profile.multiprocessors, 1.0),
        min(2 * exchange.sent / profile.memory_bandwidth / seconds, 1.0),
        Basis.SCALED if basis is Basis.MEASURED and not is_timed else basis,
    )


def exchange_seconds(exchange: Exchange, profile: GpuProfile, values: Mapping[str, float]) -> float:
    sent, pattern, ranks, nodes, remote, network = exchange
    start = values["start_cycles"] / profile.clock_hz
    step = values["step_cycles"] / profile.clock_hz
    neighbours = ceil(ranks / nodes)
    rate = values["efficiency"] * _link_rate(neighbours, profile, values)
    is_direct, passes = pattern in (DIRECT, ALL_TO_ALL), 2 if pattern == DOUBLE_RING else 1
    steps = 1 if is_direct else passes * (ranks - 1)
    own = 0.0
    if has_nvlink(profile) and pattern not in (CHAIN, DIRECT):
        # Where two passes meet, one step both ends the first and starts the second.
        own = values["own_part"] * sent / (passes * (ranks - 1)) / passes
    sending = max(
        (sent + own) / rate,
        remote / (values["network_efficiency"] * (network or profile.host_bandwidth)),
    )
    # Each has its steps within nodes, those between nodes, and its time at Simple's rate.
    crossings = ceil(steps * nodes / ranks) if nodes > 1 else 0
    algorithms = [(steps - crossings, crossings, sending)]
    if pattern == DOUBLE_RING and nodes > 1:
        tree = 2 * (neighbours - 1), 2 * ceil(log2(nodes)), sending / values["tree_share"]
        algorithms.append(tree)

    fenced = step * values["fenced_step"]
    if is_direct:
        protocols = [(start * values["direct_start"], fenced, 1.0)]
        if sent <= _MOST_DIRECT_LL * (ranks - 1):
            protocols = [(start, fenced, values["ll_share"])]
    else:
        protocols = [
            (start, step, values["ll_share"]),
            (start * values["simple_start"], fenced, 1.0),
        ]
    seconds = min(
        setup + near * hop + far * values["network_latency"] + moving / share
        for near, far, moving in algorithms
        for setup, hop, share in protocols
    )
    has_switch = has_nvlink(profile) and profile.compute_capability >= (9, 0)
    if pattern == DOUBLE_RING and nodes == 1 and has_switch:
        # The switch adds: a rank sends it the whole once, and then its own part of the sum.
        moving = sent * (ranks + 1) / steps / (rate * values["switch_share"])
        seconds = min(seconds, start * values["switch_start"] + moving)
    return seconds


def _link_rate(neighbours: int, profile: GpuProfile, values: Mapping[str, float]) -> float:
    if has_nvlink(profile):
        return profile.peer_bandwidth
    doublings = log2(min(max(neighbours, 2), _MOST_SHARERS) / 2)
    shared = profile.host_bandwidth / float(values["crowding"] ** doublings)
    return min(profile.peer_bandwidth, shared)
