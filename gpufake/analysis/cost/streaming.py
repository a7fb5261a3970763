"""Kernels that are bound by memory: pointwise ones, reductions, softmax and layer norm."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, NamedTuple

from gpufake.analysis.cost.addressing import stepping_cycles
from gpufake.analysis.cost.parameters import FittedGroup, ParameterGroup, traced_constant
from gpufake.analysis.cost.prediction import (
    Cost,
    distinct_bytes,
    read_once,
    sizes_of,
    slower_of,
    traffic_of,
)
from gpufake.analysis.times import Basis
from gpufake.machine.profiles import GpuProfile
from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import PARTIAL, UPDATE, Plan
from gpufake.symbolic.sizes import estimate

# The constants of the groups:
#   latency        seconds that the smallest kernel takes
#   bandwidth      the share of the peak memory bandwidth
#   cache_speedup  how much faster operands move when they fit in the L2 cache
#   index_cycles   a multiprocessor's cycles for each element whose address takes divisions
#   transposed     how many times its bytes an operand costs when it is walked across its rows
#   cached_row     the row that is half evicted before its next pass, as a share of one
#                  multiprocessor's part of the L2 cache
#   row_cycles     a multiprocessor's cycles to combine the threads that share a row
POINTWISE: Final = FittedGroup("pointwise")
SOFTMAX: Final = FittedGroup("softmax")
LAYER_NORM: Final = FittedGroup("layer_norm")
#: Until `gpufake bench` times them, reductions take the whole rate of pointwise kernels, and the
#: seconds that combining threads adds to the smallest reductions of the H100 traces.
REDUCTION: Final = ParameterGroup(
    "reduction", {"efficiency": 1.0, "combining": traced_constant("reduction.combining")}
)

#: Memory is fetched in sectors of this many bytes.
_SECTOR: Final = 32
#: The most that one block, and so one row, can move.
_BLOCK_BYTES_PER_CYCLE: Final = 32
#: Softmax gives a row up to this long to one warp, which holds it in registers.
_WARP_ROW: Final = 1024


class Rows(NamedTuple):
    rows: int
    row_bytes: int
    traffic: int
    #: How often a row is read again after the first pass.
    rereads: int


def pointwise(plan: Plan, profile: GpuProfile) -> Cost:
    """Also the model of any kernel that passes over its operands once."""
    values, basis = POINTWISE.of(profile)
    traffic: float = traffic_of(plan)
    computing = _arithmetic(plan, profile)
    casts_each = _casts_each(plan)
    if (casts_each or not _is_plain(plan)) and (operands := _walked(plan)):
        result = plan.given[plan.written[0]] if plan.written else operands[-1]
        if not result.symbolic and (casts_each or not _are_alike(operands, result)):
            each = values["index_cycles"] + stepping_cycles(operands, result, profile)
            cycles = result.size * each / profile.multiprocessors
            computing = max(computing, cycles / profile.clock_hz)
            if plan.traffic is None:
                traffic += sum(_wasted(meta, result, values["transposed"]) for meta in operands)
            if basis is Basis.MEASURED:  # Only dense operands of one type were timed.
                basis = Basis.SCALED
    return _cost(values["latency"], computing, moving_seconds(traffic, profile, values), basis)


def reduction(plan: Plan, profile: GpuProfile) -> Cost:
    values, (own, basis) = POINTWISE.of(profile).values, REDUCTION.of(profile)
    traffic: float = traffic_of(plan)
    for meta in _walked(plan):
        if not meta.c_contiguous:
            traffic += _wasted(meta, meta, 1)
    moving = moving_seconds(traffic, profile, values) / own["efficiency"]
    latency = values["latency"] + own["combining"]
    return _cost(latency, _arithmetic(plan, profile), moving, basis)


def softmax(plan: Plan, profile: GpuProfile) -> Cost:
    """The sizes of the work are the number of rows and their length."""
    rows, length = sizes_of(plan)
    return _by_rows(plan, profile, SOFTMAX, rows, length, softmax_rereads(length))


def softmax_rereads(length: int) -> int:
    """After the pass for the maximum come one for the sum and one for the result."""
    return 0 if length <= _WARP_ROW else 2


def outer_softmax(plan: Plan, profile: GpuProfile) -> Cost:
    """Along an outer axis. Each thread walks a line three times, and few lines stay cached."""
    values = POINTWISE.of(profile).values
    traffic = traffic_of(plan)
    if traffic > profile.l2_bytes:
        traffic += 2 * distinct_bytes(plan.given[0])
    moving = moving_seconds(traffic, profile, values) + copying_seconds(plan, profile)
    latency = SOFTMAX.of(profile).values["latency"]
    return _cost(latency, _arithmetic(plan, profile), moving, Basis.SCALED)


def layer_norm(plan: Plan, profile: GpuProfile) -> Cost:
    """The sizes of the work are the number of rows and their length."""
    rows, length = sizes_of(plan)
    return _by_rows(plan, profile, LAYER_NORM, rows, length, 1)


def _by_rows(
    plan: Plan, profile: GpuProfile, group: ParameterGroup, rows: int, length: int, rereads: int
) -> Cost:
    values, basis = group.of(profile)
    work = Rows(rows, length * plan.given[0].dtype.itemsize, traffic_of(plan), rereads)
    computing, moving = row_seconds(work, profile, values)
    moving += copying_seconds(plan, profile)
    return _cost(values["latency"], max(computing, _arithmetic(plan, profile)), moving, basis)


def row_seconds(
    work: Rows, profile: GpuProfile, values: Mapping[str, float]
) -> tuple[float, float]:
    """The time of the multiprocessors, and that of memory."""
    rows, row_bytes, traffic, rereads = work
    cached = values["cached_row"] * profile.l2_bytes / profile.multiprocessors
    evicted = row_bytes**4 / (row_bytes**4 + cached**4 or 1)
    moving = moving_seconds(traffic + rereads * evicted * rows * row_bytes, profile, values)
    cycles = (rereads + 2) * row_bytes / _BLOCK_BYTES_PER_CYCLE
    if rereads:
        cycles = max(cycles, values["row_cycles"] * rows / profile.multiprocessors)
    return cycles / profile.clock_hz, moving


def moving_seconds(traffic: float, profile: GpuProfile, values: Mapping[str, float]) -> float:
    """Operands that fill at most half of the L2 cache are taken to be there from earlier work."""
    seconds = traffic / (profile.memory_bandwidth * values["bandwidth"])
    if traffic >= profile.l2_bytes:
        return seconds
    hits = 2 * (1 - traffic / profile.l2_bytes) if 2 * traffic > profile.l2_bytes else 1.0
    return seconds * (1 - hits + hits / values["cache_speedup"])


def copying_seconds(plan: Plan, profile: GpuProfile) -> float:
    """For a kernel whose scratch blocks are dense copies of operands that it cannot read."""
    if not plan.scratch:
        return 0.0
    values = POINTWISE.of(profile).values
    return sum(
        values["latency"] + moving_seconds(2 * (estimate(size) or 0), profile, values)
        for size in plan.scratch
    )


def _cost(latency: float, computing: float, moving: float, basis: Basis) -> Cost:
    seconds = latency + slower_of(computing, moving)
    return Cost(seconds, computing / seconds, moving / seconds, basis)


def _arithmetic(plan: Plan, profile: GpuProfile) -> float:
    if plan.dtype is None:
        return 0.0
    return (estimate(plan.flops) or 0) / profile.peak_flops(plan.dtype.name, matmul=False)


def _is_plain(plan: Plan) -> bool:
    """A quick test for the usual case of `_are_alike`: all in C order, and none broadcast."""
    if not (plan.written or plan.outputs):
        return False
    result = plan.given[plan.written[0]] if plan.written else plan.outputs[-1]
    if result.symbolic or result.size <= 1:
        return False
    for meta in plan.given + plan.outputs:
        if meta.symbolic or not meta.c_contiguous:
            return False
        if 1 < meta.size < result.size and _is_broadcast(meta, result):
            return False
    return True


def _walked(plan: Plan) -> list[TensorMeta]:
    """The operands whose strides count. Symbolic ones are taken to be dense."""
    whole = plan.given
    if plan.repeated or (plan.modes and max(plan.modes) > UPDATE):
        uses, free = enumerate(zip(whole, plan.modes, strict=True)), read_once(plan)
        whole = tuple(meta for n, (meta, mode) in uses if not mode & PARTIAL and n not in free)
    return [meta for meta in whole + plan.outputs if not meta.symbolic and meta.size > 1]


def _casts_each(plan: Plan) -> bool:
    """PyTorch picks each element's conversion at run time, except from float32 to 16 bits."""
    if plan.name != "aten::copy_" or len(plan.given) != 2:
        return False
    target, source = plan.given[plan.written[0]].dtype, plan.given[1 - plan.written[0]].dtype
    is_halved = source.name == "float32" and target.name in ("float16", "bfloat16")
    return source is not target and not is_halved


def _are_alike(operands: list[TensorMeta], result: TensorMeta) -> bool:
    """Whether one flat index serves them all, so that loads are wide and need no divisions."""
    for meta in operands:
        if meta.size < result.size and _is_broadcast(meta, result):
            return False
    for meta in operands:
        if not meta.c_contiguous:
            break
    else:
        return True
    first = operands[0]
    low, high = first.extent
    steps = _steps(first)
    return high - low == first.nbytes and all(_steps(meta) == steps for meta in operands)


def _is_broadcast(meta: TensorMeta, result: TensorMeta) -> bool:
    if meta.ndim > result.ndim:
        return False
    axis = result.ndim - meta.ndim
    for size in meta.shape:
        if size != 1 and size != result.shape[axis]:
            return False
        axis += 1
    return True


def _steps(meta: TensorMeta) -> list[tuple[int, int, int]]:
    """The stride in elements, place from the end and length of each axis that moves."""
    itemsize, axes = meta.dtype.itemsize, zip(meta.shape, meta.strides, strict=True)
    return [
        (abs(int(stride)) // itemsize, axis - meta.ndim, int(n))
        for axis, (n, stride) in enumerate(axes)
        if n > 1 and stride
    ]


def _has_dense_rows(meta: TensorMeta) -> bool:
    return meta.ndim > 0 and meta.strides[-1] == meta.dtype.itemsize and meta.shape[-1] > 1


def _wasted(meta: TensorMeta, result: TensorMeta, transposed: float) -> float:
    """Bytes that are fetched beyond the operand's own, in partly used sectors."""
    if _has_dense_rows(meta) and _has_dense_rows(result):
        return 0.0
    steps, itemsize = _steps(meta), meta.dtype.itemsize
    if not steps:
        return 0.0
    step, axis, _ = min(steps)
    factor = max(1.0, min(step, _SECTOR / itemsize))
    if meta is not result and meta.shape == result.shape:
        _, walked, length = min(_steps(result), default=(0, axis, 0))
        if walked != axis and meta.strides[walked] and length * itemsize >= _SECTOR:
            factor = max(factor, transposed)
    return (factor - 1) * distinct_bytes(meta)
