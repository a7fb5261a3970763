"""cuDNN's convolutions. It is taken to choose the fastest algorithm that suits the problem.

The sizes of the work are those of `_Problem`, then the bytes that the bias moves, and whether each
pass is wanted: the output, the input's gradient, and the weight's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import ceil, sqrt
from typing import Final, NamedTuple

from gpufake.analysis.cost.matmul import BATCHED, TENSOR, Product, has_tensor_cores, product_seconds
from gpufake.analysis.cost.parameters import ParameterGroup, has_slow_tensor_cores, vision_group
from gpufake.analysis.cost.prediction import Cost, sizes_of, slower_of, traffic_of
from gpufake.analysis.cost.streaming import POINTWISE
from gpufake.analysis.cost.terms import in_turn, kernel_floor, memory_seconds, pass_over
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.aten.cudnn_workspaces import CHANNEL_BYTES
from gpufake.rules.plan import Engine, Plan

# On ordinary cores. Shares are of the rate of the GPU's batched products.
#   speed       this GPU's speed against the others', where it was timed
#   half_tile   the share that is left when a product's tile is half as wide
#   fused       the share for Winograd's algorithm in one kernel
#   staged      the share for the products between the transforms, when those are kernels too
#   transforms  the share of a pointwise kernel's bandwidth that those transforms reach
#   prologue    filling a tile's pipeline and storing it, as extra depth
#   drain       waves lost while the device fills and empties, as one block cannot keep a
#               multiprocessor busy
PLAIN_CONVOLUTION: Final = vision_group("convolution_plain")
#: On tensor cores, `efficiency` is its speed against a plain product of the same sizes, since it
#: gathers an operand. That is an assumption. Those of GeForce cards are slow enough to hide it.
CONVOLUTION: Final = ParameterGroup("convolution", {"efficiency": 0.8})
# With one channel in each group. Cycles are a multiprocessor's.
#   planar_cycles    for each multiply-add, with channels first
#   last_cycles      the same with channels last, where a thread loads several channels at once
#   element_cycles   to find an element's place, with channels first
#   weight_gradient  how many times as long that pass takes, since it sums over all positions
DEPTHWISE: Final = vision_group("depthwise")

#: The positions and channels in a tile of an implicit product. Each is half of the one before.
_TILES: Final = ((128, 128), (128, 64), (128, 32), (64, 32), (32, 32))
_NARROWEST: Final = 32
#: The fused kernel's block has this many patches by this many channels, and steps through 8.
_FUSED_SIDE, _FUSED_STEP = 32, 8
#: Tensor cores take narrow groups side by side, up to this many channels, as one dense group.
_MERGED_CHANNELS: Final = 32
#: Images have kernels of their own, which pad their few channels only to this many.
_IMAGE_CHANNELS: Final = 4


class _Transform(NamedTuple):
    """Patches are transformed, so that a convolution becomes one product for each point."""

    #: Of the results that a patch gives.
    side: int
    points: int
    #: The real numbers at a point.
    parts: int = 1


_FUSED: Final = _Transform(2, 4 * 4)
_WINOGRAD: Final = {3: _Transform(4, 6 * 6), 5: _Transform(9, 13 * 13)}
_FFT_SIDE: Final = 32


class _Problem(NamedTuple):
    groups: int
    batch: int
    #: Positions in the input and in the output, over the whole batch.
    sources: int
    results: int
    #: A group's channels in the input and in the output.
    taken: int
    made: int
    taps: int
    #: The side of a square window with unit steps, and otherwise 0.
    window: int
    is_planar: int

    def product(self, which: int) -> tuple[int, int, int]:
        """The rows, columns and depth of a pass as an implicit product."""
        if which == 0:
            return self.results, self.made, self.taken * self.taps
        if which == 1:  # With a stride, only some of the taps reach each position of the input.
            depth = ceil(self.made * self.taps * self.results / max(self.sources, 1))
            return self.sources, self.taken, depth
        return self.taken * self.taps, self.made, self.results

    def patches(self, transform: _Transform) -> int:
        return self.batch * ceil(sqrt(self.results / self.batch) / transform.side) ** 2


def convolution(plan: Plan, profile: GpuProfile) -> Cost:
    assert plan.dtype is not None
    *sizes, bias_bytes, forward, to_input, to_weight = sizes_of(plan)
    problem = _Problem(*sizes)
    passes = [which for which, on in enumerate((forward, to_input, to_weight)) if on]
    if not all(problem[:7]):
        passes = []
    parts = [pass_over(2 * int(nbytes), profile) for nbytes in plan.scratch]  # Dense copies.
    if bias_bytes or not passes:
        parts.append(_bias(bias_bytes, plan.dtype.itemsize, profile))
    if plan.engine is not Engine.MATMUL:
        model, basis = _depthwise, DEPTHWISE.of(profile).basis
    elif has_tensor_cores(plan.dtype.name, profile) and plan.dtype.name != "float64":
        model, basis = _on_tensor_cores, CONVOLUTION.of(profile).basis
    else:
        model, basis = _on_ordinary_cores, PLAIN_CONVOLUTION.of(profile).basis
        is_timed = passes == [0] and (problem.groups, problem.window, problem.is_planar) == (
            1,
            3,
            1,
        )
        if basis is Basis.MEASURED and not (is_timed and plan.dtype.name in ("float32", "tf32")):
            basis = Basis.SCALED
    traffic = (traffic_of(plan) - bias_bytes) // max(len(passes), 1)
    peak = profile.peak_flops(plan.dtype.name, matmul=plan.engine is Engine.MATMUL)
    for which in passes:
        seconds = model(problem, which, traffic, plan, profile)
        computing, moving = int(plan.flops) / len(passes) / peak, memory_seconds(traffic, profile)
        parts.append(Cost(seconds, min(computing / seconds, 1), min(moving / seconds, 1), basis))
    return in_turn(parts, basis)


def _bias(nbytes: int, itemsize: int, profile: GpuProfile) -> Cost:
    """A kernel of its own, which finds each element's channel by division."""
    cycles = nbytes / (2 * itemsize) * POINTWISE.of(profile).values["index_cycles"]
    computing = cycles / (profile.multiprocessors * profile.clock_hz)
    moving = memory_seconds(nbytes, profile)
    seconds = kernel_floor(profile) + slower_of(computing, moving)
    return Cost(seconds, computing / seconds, moving / seconds, Basis.SCALED)


def _depthwise(
    problem: _Problem, which: int, traffic: int, plan: Plan, profile: GpuProfile
) -> float:
    """There is a load for each multiply-add, so the multiprocessors set the pace."""
    values = DEPTHWISE.of(profile).values
    if problem.is_planar:
        each = values["element_cycles"] + problem.taps * values["planar_cycles"]
    else:
        each = problem.taps * values["last_cycles"]
    positions = problem.sources if which == 1 else problem.results
    cycles = positions * problem.groups * problem.made * each
    computing = cycles / (profile.multiprocessors * profile.clock_hz)
    seconds = slower_of(computing, memory_seconds(traffic, profile))
    return kernel_floor(profile) + seconds * (values["weight_gradient"] if which == 2 else 1)


def _on_tensor_cores(
    problem: _Problem, which: int, traffic: int, plan: Plan, profile: GpuProfile
) -> float:
    assert plan.dtype is not None
    itemsize = plan.dtype.itemsize
    merged = max(min(problem.groups, _MERGED_CHANNELS // max(problem.taken, problem.made)), 1)
    groups = ceil(problem.groups / merged)
    taken, made = (
        _rounded(n, _IMAGE_CHANNELS if n <= _IMAGE_CHANNELS else CHANNEL_BYTES // itemsize)
        for n in (problem.taken * merged, problem.made * merged)
    )
    rows, columns, depth = problem._replace(taken=taken, made=made).product(which)
    if columns <= _NARROWEST:  # Its narrowest tile is half as wide as a plain product's.
        rows, columns = ceil(rows / 2), 2 * _NARROWEST
    rate = profile.peak_flops(plan.dtype.name, matmul=True) / 2
    if not has_slow_tensor_cores(profile):
        rate *= CONVOLUTION.of(profile).values["efficiency"]
    product = Product(groups, rows, columns, depth, traffic, rate, itemsize)
    seconds = product_seconds(product, profile, TENSOR.of(profile).values)
    if problem.is_planar and problem.window == 1:  # Each image is a matrix as it stands.
        return seconds

    # Tensor cores want channels last, in whole runs. Other tensors are copied on the way.
    converted = [
        itemsize * groups * positions * (padded + channels * merged)
        for positions, channels, padded in (
            (problem.sources, problem.taken, taken),
            (problem.results, problem.made, made),
            (problem.taps * made, problem.taken, taken),
        )
        if problem.is_planar or padded != channels * merged
    ]
    moving = sum(memory_seconds(nbytes, profile) for nbytes in converted)
    return seconds + len(converted) * kernel_floor(profile) + moving


def _on_ordinary_cores(
    problem: _Problem, which: int, traffic: int, plan: Plan, profile: GpuProfile
) -> float:
    assert plan.dtype is not None
    values = PLAIN_CONVOLUTION.of(profile).values
    rate = profile.peak_flops(plan.dtype.name, matmul=True) / 2
    rate *= BATCHED.of(profile).values["efficiency"] * values["speed"]
    cores = _Cores(profile, rate, values)
    seconds = min(_algorithms(problem, which, traffic, plan.dtype.itemsize, cores))
    if problem.taps > 1:
        return seconds
    # With one tap there is nothing to gather, so a plain product's kernels serve.
    peak = profile.peak_flops(plan.dtype.name, matmul=True) / 2
    product = Product(problem.groups, *problem.product(which), traffic, peak)
    return min(seconds, product_seconds(product, profile, BATCHED.of(profile).values))


class _Cores(NamedTuple):
    profile: GpuProfile
    #: Multiply-adds a second in batched products.
    rate: float
    values: Mapping[str, float]

    def waves(self, blocks: int, area: float, depth: int, splits: bool) -> float:
        """Seconds for tiles of a product. Only the weight's gradient is split along its depth."""
        count = self.profile.multiprocessors
        places = blocks if splits else _rounded(blocks, count) + self.values["drain"] * count
        return places * area * (depth + self.values["prologue"]) / self.rate

    def product(self, batch: int, rows: int, columns: int, depth: int, splits: bool) -> float:
        return min(
            self.waves(
                batch * ceil(rows / down) * ceil(columns / across), down * across, depth, splits
            )
            / self.values["half_tile"] ** halved
            for halved, (down, across) in enumerate(_TILES)
        )


def _algorithms(
    problem: _Problem, which: int, traffic: int, itemsize: int, cores: _Cores
) -> Iterator[float]:
    """The seconds of each one that cuDNN has for the problem."""
    profile, _, values = cores
    floor, moving = kernel_floor(profile), memory_seconds(traffic, profile)
    groups, window, splits = problem.groups, problem.window, which == 2
    computing = cores.product(groups, *problem.product(which), splits)
    yield floor + slower_of(computing, moving)
    if window < 3 or itemsize > 4:
        return

    taken, made = (problem.made, problem.taken) if which == 1 else (problem.taken, problem.made)
    if window == 3 and not splits:
        blocks = groups * ceil(problem.patches(_FUSED) / _FUSED_SIDE) * ceil(made / _FUSED_SIDE)
        area, depth = _FUSED.points * _FUSED_SIDE**2, _rounded(taken, _FUSED_STEP)
        computing = cores.waves(blocks, area, depth, splits) / values["fused"]
        filters = itemsize * groups * taken * made * (problem.taps + _FUSED.points)
        transforming = memory_seconds(filters, profile) / values["transforms"]
        yield 2 * floor + transforming + slower_of(computing, moving)

    transforms = [_WINOGRAD[window]] if window in _WINOGRAD else []
    if window < _FFT_SIDE:
        transforms.append(_Transform(_FFT_SIDE + 1 - window, _FFT_SIDE * (_FFT_SIDE // 2 + 1), 2))
    for transform in transforms:
        patches, batch = problem.patches(transform), groups * transform.points
        sizes = (taken, made, patches) if splits else (made, patches, taken)
        computing = transform.parts**2 * cores.product(batch, *sizes, splits) / values["staged"]
        staged = itemsize * transform.parts * batch * (patches * (taken + made) + taken * made)
        transforming = memory_seconds(traffic + staged, profile) / values["transforms"]
        yield 4 * floor + transforming + slower_of(computing, memory_seconds(staged, profile))


def _rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit
