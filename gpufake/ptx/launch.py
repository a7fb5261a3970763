"""Launches: whole, or sampled."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping, Sequence

from gpufake.ptx.execution import Execution, Shape
from gpufake.ptx.memory_map import MemoryMap
from gpufake.ptx.module import Kernel
from gpufake.ptx.outcome import Buffer, Index, Outcome

_MAX_THREADS, _MAX_SHARED_BYTES = 1024, 1 << 20
#: Instructions that a launch must be likely to run for more cores to be worth starting.
_WORTH_SHARING = 1_000_000
_ASSUMED_TURNS = 16
#: A grid of so many blocks is sampled whole.
_FEW_BLOCKS = 6
_MAX_ENDS = 4
_INNER, _SHUFFLES = 8, (1, 3, 5)


def run(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    dynamic_shared_bytes: int,
    parameter_bytes: bytes,
    buffers: Sequence[Buffer],
    *,
    variables: Mapping[str, Buffer] | None = None,
    cooperative: bool = False,
    max_steps: int | None = None,
) -> Outcome:
    """Run every block. With `max_steps` (about one a loop turn or thread), give up after so many:
    the outcome is then `partial`, and the written buffers hold nothing of use. It is `partial` too
    if the kernel read a buffer whose values are unknown."""
    shape = _shape(kernel, grid, block, dynamic_shared_bytes, parameter_bytes, cooperative)
    memory = MemoryMap(kernel, dynamic_shared_bytes, parameter_bytes, buffers, variables or {}, ())
    workers = _workers(kernel, shape) if max_steps is None else 1
    if workers > 1 and not memory.mixes_atomics():
        written = [memory.buffers[index] for index in memory.may_write]
        arrays = [
            each
            for buffer in written
            for each in (buffer.data, buffer.unwritten)
            if each is not None
        ]
        originals = [each.copy() for each in arrays]
        execution = Execution(kernel, shape, memory)
        execution.side_by_side(workers)
        if not (outcome := execution.outcome()).faults:
            return outcome
        # Which thread meets a fault first, and what a race leaves, must not vary from run to run.
        for array, original in zip(arrays, originals, strict=True):
            array[...] = original
    execution = Execution(kernel, shape, memory)
    execution.in_order(max_steps)
    return execution.outcome()


def sample(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    dynamic_shared_bytes: int,
    parameter_bytes: bytes,
    buffers: Sequence[Buffer],
    *,
    variables: Mapping[str, Buffer] | None = None,
    cooperative: bool = False,
    unknown_parameters: Sequence[tuple[int, int]] = (),
) -> Outcome:
    """Run a few blocks, changing no buffer. `unknown_parameters` holds offsets and sizes."""
    shape = _shape(kernel, grid, block, dynamic_shared_bytes, parameter_bytes, cooperative)
    memory = MemoryMap(
        kernel, dynamic_shared_bytes, parameter_bytes, buffers, variables or {}, unknown_parameters
    )
    execution = Execution(
        kernel, shape, memory, _picks(shape.grid, _ends(kernel, shape, parameter_bytes, memory))
    )
    execution.in_order()
    return execution.outcome()


def _extents(name: str, given: Sequence[int]) -> Index:
    if not 1 <= len(given) <= 3 or min(given) < 1 or math.prod(given) >= 1 << 63:
        raise ValueError(f"a {name} needs one to three positive extents, not {tuple(given)}")
    x, y, z = (*map(int, given), 1, 1)[:3]
    return x, y, z


def _shape(
    kernel: Kernel,
    grid: Sequence[int],
    block: Sequence[int],
    shared_bytes: int,
    parameters: bytes,
    cooperative: bool,
) -> Shape:
    shape = Shape(_extents("grid", grid), _extents("block", block), shared_bytes, cooperative)
    if math.prod(shape.block) > _MAX_THREADS:
        raise ValueError(f"a block has at most {_MAX_THREADS} threads, not {math.prod(block)}")
    if shared_bytes < 0 or shared_bytes + kernel.shared_bytes > _MAX_SHARED_BYTES:
        raise ValueError(
            f"no block has {shared_bytes + kernel.shared_bytes} bytes of shared memory"
        )
    if len(parameters) < kernel.parameter_bytes:
        raise ValueError(
            f"{kernel.name} takes {kernel.parameter_bytes} bytes, not {len(parameters)}"
        )
    return shape


def _workers(kernel: Kernel, shape: Shape) -> int:
    summary, blocks = kernel.code[1], math.prod(shape.grid)
    work = blocks * math.prod(shape.block) * summary.instruction_count
    if summary.is_ordered or work * (_ASSUMED_TURNS if summary.has_loops else 1) < _WORTH_SHARING:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(blocks, cores or 1)


def _ends(kernel: Kernel, shape: Shape, parameters: bytes, memory: MemoryMap) -> set[int]:
    """The blocks in which a thread's index would reach an integer parameter, such as a size."""
    ends: list[int] = []
    strides = (1, shape.grid[0], shape.grid[0] * shape.grid[1])
    for each in kernel.parameters:
        if each.type[0] != "f" and each.size in (4, 8) and each.offset not in memory.pointers:
            size = int.from_bytes(parameters[each.offset : each.offset + each.size], "little")
            ends += [
                size // threads % blocks * stride
                for threads, blocks, stride in zip(shape.block, shape.grid, strides, strict=True)
            ]
    return set([each for each in dict.fromkeys(ends) if each][:_MAX_ENDS])


def _picks(grid: Index, ends: set[int]) -> list[tuple[int, int]]:
    """The blocks to sample, each with the number of blocks that it stands for."""
    count = math.prod(grid)
    if count <= _FEW_BLOCKS:
        return [(number, 1) for number in range(count)]
    strides = (1, grid[0], grid[0] * grid[1])
    # Bounds are overrun at the corners, and races are mostly between neighbours.
    corners = itertools.product(
        *((0, (extent - 1) * stride) for extent, stride in zip(grid, strides, strict=True))
    )
    edges = {*ends, *map(sum, corners), *(stride for stride in strides if stride < count)}
    # One in each eighth of each axis, since a grid may be far larger than its work.
    axes = list(zip(grid, strides, _SHUFFLES, strict=True))
    inner = {
        sum((k * step % _INNER * 2 + 1) * size // (2 * _INNER) * by for size, by, step in axes)
        for k in range(_INNER)
    } - edges
    weights = dict.fromkeys(edges, 1)
    share, rest = divmod(count - len(edges), len(inner) or 1)
    for number in inner or [0]:
        weights[number] = weights.get(number, 0) + share + rest
        rest = 0
    return sorted(weights.items())
