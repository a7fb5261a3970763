"""Matrix products: tiles of the result, run in waves over the multiprocessors.

The sizes of the work are the batch, m, n and k. The library is taken to choose the fastest tile.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from math import ceil, inf
from typing import Final, NamedTuple

from gpufake.analysis.cost.parameters import (
    ArithmeticGroup,
    ParameterGroup,
    TensorGroup,
    traced_constant,
)
from gpufake.analysis.cost.prediction import Cost, sizes_of, slower_of, traffic_of
from gpufake.analysis.cost.streaming import copying_seconds
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import Engine, Plan
from gpufake.symbolic.sizes import estimate

# The constants of each group:
#   latency     seconds that the smallest product takes
#   efficiency  the share of the peak rate that a 128 by 128 tile reaches
#   half_tile   the share of that which is left when a side of the tile is halved
#   prologue    filling a tile's pipeline and storing it, as extra depth
#   tail        the share of a last wave's idle places that is lost
#   drain       waves lost while the device fills and empties
#   spill       the slowdown of very deep products, whose panels fall out of the cache
#   burst       seconds at full clocks, before the power limit
#   throttle    the slowdown after that
#   bandwidth   the share of the peak memory bandwidth
#   split       seconds to add up the parts of a product that is split along k
#   ramp        seconds of an event-timed call's fixed time that are counted as the kernel's;
#               the timings of tensor cores hold none
TENSOR: Final = TensorGroup("matmul_tensor")
PLAIN: Final = ArithmeticGroup("matmul_plain")
BATCHED: Final = ArithmeticGroup("matmul_batched")
#: Types with no timings borrow those constants. `rate` scales their peak, for `gpufake bench`.
_UNTIMED: Final = {
    kind: ParameterGroup(f"matmul_{kind}", {"rate": 1.0})
    for kind in ("float64", "tf32", "float8", "other")
}

#: Rows, columns, and how many sides are halved.
_TILES: Final = ((128, 128, 0), (64, 128, 1), (128, 64, 1), (64, 64, 2))
#: Products with no more rows than this have kernels of their own.
_SKINNY_ROWS: Final = 32
_SKINNY_RATE: Final = 0.5
#: Ordinary cores also have a small tile, at the same rate, for products of a few waves of it.
_SMALL_SIDE: Final = 32
_SMALL_WAVES: Final = 2
#: The most that `ramp` adds, as a share of the kernel's work. A profiler shows none in short ones.
_MOST_RAMP: Final = 0.3
#: float64 units that are this much slower than float32's are kept busy, and draw little power.
_SCARCE_UNITS: Final = 8
_SCARCE_CONSTANTS: Final = {"efficiency": 0.9, "prologue": 1.0, "spill": 0.0, "throttle": 0.0}
_LEAST_SPLIT_DEPTH: Final = 256
_HALF_SPILLED_DEPTH: Final = 16_384
#: Tensor cores load 16 bytes at a time. Other rows take an older, slower kernel.
_ALIGNMENT: Final = 16
MISALIGNED: Final = ParameterGroup(
    "misaligned", {"slowdown": traced_constant("misaligned.slowdown")}
)


class Product(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    traffic: int
    #: Multiply-adds a second, by the data sheet.
    peak: float
    #: The bytes of an element on tensor cores, or 0 on ordinary cores.
    tensor_itemsize: int = 0
    is_aligned: bool = True


def matmul(plan: Plan, profile: GpuProfile) -> Cost:
    assert plan.dtype is not None
    dtype = plan.dtype
    batch, m, n, k = sizes_of(plan)
    peak = profile.peak_flops(dtype.name, matmul=plan.engine is Engine.MATMUL)
    on_tensor_cores = plan.engine is Engine.MATMUL and has_tensor_cores(dtype.name, profile)
    group = TENSOR if on_tensor_cores else BATCHED if batch > 1 else PLAIN
    values, basis = group.of(profile)
    if dtype.name not in (("bfloat16", "float16") if on_tensor_cores else ("float32",)):
        own, basis = _UNTIMED.get(dtype.name.partition("_")[0], _UNTIMED["other"]).of(profile)
        if peak * _SCARCE_UNITS < profile.flops["float32"]:
            values = {**values, **_SCARCE_CONSTANTS}
        peak *= own["rate"]
    product = Product(
        batch or 1,
        m or 1,
        n or 1,
        k,
        traffic_of(plan),
        peak / (8 if dtype.kind == "c" else 2),
        dtype.itemsize if on_tensor_cores else 0,
        not on_tensor_cores or all(map(_is_aligned, plan.given + plan.outputs)),
    )
    is_skinny = m <= _SKINNY_ROWS or n <= _SKINNY_ROWS
    has_untimed_kernel = not product.is_aligned if on_tensor_cores else is_skinny
    if has_untimed_kernel and basis is Basis.MEASURED:
        basis = Basis.SCALED
    seconds = product_seconds(product, profile, values)
    if plan.scratch:
        seconds += copying_seconds(plan, profile)
    compute = batch * m * n * k / (product.peak * values["efficiency"] * seconds)
    bandwidth = product.traffic / (profile.memory_bandwidth * values["bandwidth"] * seconds)
    if compute > 1 or bandwidth > 1:
        compute, bandwidth = min(1.0, compute), min(1.0, bandwidth)
    return Cost(seconds, compute, bandwidth, basis)


def has_tensor_cores(name: str, profile: GpuProfile) -> bool:
    """For this type. A GeForce card's TF32 runs on them, though its peak is only float32's."""
    if name == "tf32":
        return name in profile.flops
    return profile.peak_flops(name, matmul=True) > profile.peak_flops(name, matmul=False)


def product_seconds(product: Product, profile: GpuProfile, values: Mapping[str, float]) -> float:
    k = product.k
    computing = _computing(product, profile.multiprocessors, values)
    computing *= 1 + values["spill"] * k / (k + _HALF_SPILLED_DEPTH)
    moving = product.traffic / (profile.memory_bandwidth * values["bandwidth"])
    seconds = slower_of(computing, moving)
    if computing > values["burst"]:
        seconds += values["throttle"] * (computing - values["burst"])
    if not product.is_aligned:
        seconds *= MISALIGNED.of(profile).values["slowdown"]
    ramp, most_ramp = values.get("ramp", 0.0), _MOST_RAMP * seconds
    return values["latency"] + seconds + (ramp if ramp < most_ramp else most_ramp)


def _computing(product: Product, multiprocessors: int, values: Mapping[str, float]) -> float:
    batch, m, n, k, _, peak, itemsize, _ = product
    if m > n:
        m, n = n, m
    tail, drain = values["tail"], values["drain"]
    # Tensor cores take as long over a byte of depth, whatever the type.
    prologue = values["prologue"] * (2 / itemsize if itemsize else 1)
    step = multiprocessors / (peak * values["efficiency"])
    choices = _tiles(values["half_tile"])
    if m <= _SKINNY_ROWS:
        padded = max(m, min(64, 128 // itemsize)) if itemsize else m / _SKINNY_RATE
        choices += ((m, 64, padded * 64),)
    if not itemsize:
        tiles = batch * -(-m // _SMALL_SIDE) * -(-n // _SMALL_SIDE)
        if tiles <= _SMALL_WAVES * multiprocessors:
            choices += ((_SMALL_SIDE, _SMALL_SIDE, _SMALL_SIDE**2 / _SKINNY_RATE),)
    best, least_step = inf, step * (k + prologue) / multiprocessors
    for rows, columns, area in choices:
        tiles = batch * -(-m // rows) * -(-n // columns)
        if tiles * area * least_step > best:  # It would lose even with no place ever idle.
            continue
        most_parts = multiprocessors // tiles
        if most_parts > 1:
            most_parts = min(most_parts, k // _LEAST_SPLIT_DEPTH)
        for parts in (1, most_parts) if most_parts > 1 else (1,):
            waves = tiles * parts / multiprocessors
            waves += tail * (ceil(waves) - waves) + drain * (waves / 2 if waves < 2 else 1)
            seconds = (waves if waves > 1 else 1) * area * step * (k / parts + prologue)
            if parts > 1:
                seconds += values["split"]
            if seconds < best:
                best = seconds
    return best


@lru_cache(maxsize=64)
def _tiles(half_tile: float) -> tuple[tuple[int, int, float], ...]:
    """Rows, columns, and the area that would take as long at the rate of the largest tile."""
    return tuple(
        (rows, columns, rows * columns / half_tile**halved) for rows, columns, halved in _TILES
    )


def _is_aligned(meta: TensorMeta) -> bool:
    if meta.ndim < 2:
        return True
    sizes = meta.shape[-2:] + meta.strides[-2:]
    rows, columns, down, across = [estimate(n) or 0 for n in sizes] if meta.symbolic else sizes
    return rows == 1 or columns == 1 or not (down if down > across else across) % _ALIGNMENT
