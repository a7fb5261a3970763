"""Fused attention. A block holds a tile of queries and walks over the tiles of keys that it sees.

Tiles are computed whole, so short and causal sequences pay for scores that are masked. The backward
pass is alike, with the roles of queries and keys exchanged and five products in place of two.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil
from typing import Final, NamedTuple

from gpufake.analysis.cost.designs import DesignGroup, designed_constants
from gpufake.analysis.cost.parameters import ParameterGroup
from gpufake.analysis.cost.prediction import Cost, sizes_of, slower_of, traffic_of
from gpufake.analysis.cost.streaming import moving_seconds
from gpufake.analysis.cost.terms import kernel_floor
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan

#: By major capability, the GPUs whose matrix instructions run beside the softmax and the loads.
_ASYNCHRONOUS: Final = {9: "hopper", 10: "blackwell"}


def is_asynchronous(profile: GpuProfile) -> bool:
    return profile.compute_capability[0] in _ASYNCHRONOUS


# Of the kernel that was written for each GPU:
#   start_cycles    the smallest call, without its one block
#   efficiency      the share of the tensor cores' peak within the products, when all are busy
#   bandwidth       the share of the peak memory bandwidth
#   block_cycles    a multiprocessor's cycles to start and end a block
#   query_cycles    its cycles to load an element of the queries, and to store one of the result
#   combining       seconds to combine the results of blocks that shared out the keys
# Of them all:
#   softmax_cycles  a multiprocessor's cycles for each score
#   alone           the efficiency of a block that has the cache and the power to itself
#   tail            the share of the longest block that runs on after the others have ended
ATTENTION: Final = DesignGroup(
    "attention",
    lambda profile: "hopper" if is_asynchronous(profile) else "ampere",
    {"cache_speedup": 2.0},
)
#: Speeds within the products. "hopper" and "blackwell" are those of Ampere's instructions on these
#: GPUs, "efficient" is against flash attention, and "backward", an assumption, against forward.
BACKENDS: Final = ParameterGroup(
    "attention_backends", {"backward": 0.85, **designed_constants("attention_backends")["shared"]}
)


class _Kernel(NamedTuple):
    #: The queries in a tile.
    tile: int
    #: Whether it has the matrix instructions of Hopper and later, and loads ahead across blocks.
    is_native: bool
    #: Whether it shares out the keys when there are too few tiles of queries to fill the device.
    splits_keys: bool


KERNELS: Final = {
    "flash attention": _Kernel(64, is_native=False, splits_keys=True),
    "cudnn attention": _Kernel(128, is_native=True, splits_keys=True),
    "efficient attention": _Kernel(64, is_native=False, splits_keys=False),
}
_SMALLEST_TILE: Final = 64
_KEYS_IN_A_TILE: Final = 128
_OF_A_BLOCK: Final = ("efficiency", "block_cycles", "query_cycles")
_WIDTH_UNIT: Final = 32
#: A multiprocessor with fewer operations a cycle, as a GeForce's, sums in float32 at half rate.
_FULL_RATE: Final = 768
_MOST_EFFICIENCY: Final = 0.95


class Problem(NamedTuple):
    family: str
    dtype: str
    traffic: int
    #: Heads in the whole batch, queries, keys, their width, that of values, is causal, is backward.
    sizes: tuple[int, ...]


def attention(plan: Plan, profile: GpuProfile) -> Cost:
    assert plan.work is not None
    assert plan.dtype is not None
    problem = Problem(plan.work.family, plan.dtype.name, traffic_of(plan), sizes_of(plan))
    return attention_cost(problem, profile)


def attention_cost(problem: Problem, profile: GpuProfile) -> Cost:
    values, basis = ATTENTION.of(profile)
    speeds, is_backward = BACKENDS.of(profile).values, problem.sizes[-1]
    speed = speeds["backward"] if is_backward else 1.0
    if problem.family == "efficient attention":
        speed *= speeds["efficient"]
    if is_asynchronous(profile) and not KERNELS[problem.family].is_native:
        speed *= speeds[_ASYNCHRONOUS[profile.compute_capability[0]]]
        if problem.sizes[1] > _SMALLEST_TILE:  # Decoding waits for memory in either design.
            values = {**values, **{name: ATTENTION.designs["ampere"][name] for name in _OF_A_BLOCK}}
    # Of PyTorch's kernels, only the forward pass of FlashAttention 2 was timed itself.
    is_timed = problem.family == "flash attention" and not (is_backward or is_asynchronous(profile))
    if basis is Basis.MEASURED and not is_timed:
        basis = Basis.SCALED
    seconds, busy, moving = attention_seconds(problem, profile, values, speed)
    return Cost(seconds, busy / seconds, moving / seconds, basis)


def attention_seconds(
    problem: Problem, profile: GpuProfile, values: Mapping[str, float], speed: float = 1.0
) -> tuple[float, float, float]:
    """The whole time, that of the multiprocessors, and that of memory."""
    kernel, processors = KERNELS[problem.family], profile.multiprocessors
    heads, queries, keys, width, value_width, is_causal, is_backward = problem.sizes
    rows = _SMALLEST_TILE if queries <= _SMALLEST_TILE else kernel.tile
    columns = rows if is_causal else _SMALLEST_TILE if keys <= _SMALLEST_TILE else _KEYS_IN_A_TILE
    down, across = ceil(queries / rows), ceil(keys / columns)
    tiles = heads * (_causal_tiles(down, across) if is_causal else down * across)
    blocks, longest = (across, down) if is_backward else (down, across)
    blocks, longest = heads * blocks, min(down, across) if is_causal else longest
    waiting = values["start_cycles"] / profile.clock_hz
    if is_backward:  # Row sums come before, and a conversion after.
        waiting += 2 * kernel_floor(profile)
    elif kernel.splits_keys and not is_causal and blocks:
        splits = min(processors // blocks, longest)
        if splits > 1:
            blocks, longest = blocks * splits, ceil(longest / splits)
            waiting += values["combining"]

    width, value_width = (ceil(each / _WIDTH_UNIT) * _WIDTH_UNIT for each in (width, value_width))
    flops = 2 * (3 * width + 2 * value_width if is_backward else width + value_width)
    products = rows * columns * flops * processors / (speed * _peak(problem.dtype, profile))
    softmax = rows * columns * (1 + is_backward) * values["softmax_cycles"] / profile.clock_hz
    held = 2 * min(keys, columns) if is_backward else min(queries, rows)
    block = (values["block_cycles"] + values["query_cycles"] * held * width) / profile.clock_hz
    efficiency = _efficiency(profile, values)
    busy = (tiles * (products / efficiency + softmax) + blocks * block) / processors
    slowest = longest * (products / max(efficiency, values["alone"]) + softmax) + block
    computing = max(busy + values["tail"] * slowest, slowest)
    moving = moving_seconds(problem.traffic, profile, values)
    return waiting + slower_of(computing, moving), busy, moving


def _causal_tiles(down: int, across: int) -> int:
    side = min(down, across)
    return side * (side + 1) // 2 + (down - side) * across


def _peak(dtype: str, profile: GpuProfile) -> float:
    if dtype == "float32" and "tf32" in profile.flops:
        return profile.flops["tf32"] / 3  # Three TF32 products give float32's accuracy.
    return profile.peak_flops(dtype, matmul=True)


def _efficiency(profile: GpuProfile, values: Mapping[str, float]) -> float:
    each = profile.peak_flops("bfloat16", matmul=True) / profile.multiprocessors
    if profile.compute_capability >= (8, 0) and each < _FULL_RATE * profile.clock_hz:
        # The same loads and the same power feed half the arithmetic.
        return min(2 * values["efficiency"], _MOST_EFFICIENCY)
    return values["efficiency"]
