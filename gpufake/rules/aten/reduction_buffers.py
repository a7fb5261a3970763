"""The memory in which the blocks of a reduction leave partial results for one another.

It is a few kilobytes for the sum of a vector, but can exceed the input for sums down columns, such
as the gradient of a bias.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, steps
from gpufake.rules.aten.promotion import opmath_type

_WARP = 32
_MAX_OFFSET = 2**31 - 1
#: A thread takes at least the first number of values, and at most the second.
_FEWEST_VALUES, _MOST_VALUES = 16, 256


class _Axis(NamedTuple):
    size: int
    step: int
    is_reduced: bool


def partial_results(
    call: Call, source: TensorMeta, reduced: Collection[int], accumulator_bytes: int
) -> tuple[int, ...]:
    """The buffer and the counters, or nothing if one block serves each output."""
    if source.size < _MOST_VALUES:
        return ()
    axes = _first_piece(_walk(source, reduced), source.dtype.itemsize)
    inner = [axis for axis in axes if axis.is_reduced]
    outer = [axis for axis in axes if not axis.is_reduced]
    if not inner:
        return ()
    values, outputs = _count(inner), _count(outer)
    is_along_rows = not outer or inner[0].step < outer[0].step
    lanes = 1
    if not is_along_rows and outer[0].step == 1:
        lanes = math.gcd(4, outer[0].size, *(axis.step for axis in (*inner, *outer[1:])))
    across, down = (values, outputs) if is_along_rows else (outputs // lanes, values)
    width, height = _block(across, down, (256 if source.dtype.itemsize == 16 else 512) // lanes)

    each = _divide_up(values, height * (width if is_along_rows else 1))
    blocks = outputs if is_along_rows else _divide_up(across, width)
    resident = call.multiprocessors * (call.threads_per_multiprocessor // (width * height))
    if each < _MOST_VALUES or blocks > resident:
        return ()
    sharing = max(
        min(_divide_up(resident, blocks), _divide_up(each, _FEWEST_VALUES)),
        _divide_up(each, _MOST_VALUES),
    )
    if sharing == 1:
        return ()
    slots = outputs * sharing * (1 if is_along_rows else width * lanes)
    return slots * accumulator_bytes, 4 * blocks


def column_sums(call: Call, matrix: TensorMeta) -> tuple[int, ...]:
    """Those of `matrix.sum(0)`, for the kernels that end with one."""
    return partial_results(call, matrix, (0,), opmath_type(matrix.dtype).itemsize)


def _walk(source: TensorMeta, reduced: Collection[int]) -> list[_Axis]:
    """Innermost first, with the reduced axes before the others, and merged where they can be."""
    axes = [
        _Axis(size, step, number in reduced)
        for number, (size, step) in enumerate(zip(source.shape, steps(source), strict=True))
        if size != 1
    ][::-1]
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: axis.step if axis.is_reduced else math.inf):
        last = merged[-1] if merged else None
        if last and last.is_reduced == axis.is_reduced and last.size * last.step == axis.step:
            merged[-1] = last._replace(size=last.size * axis.size)
        else:
            merged.append(axis)
    return merged


def _first_piece(axes: list[_Axis], itemsize: int) -> list[_Axis]:
    """Offsets have 32 bits, so a large input is halved until they fit, and reduced in pieces."""
    while max(_count(axes), 1 + sum(map(_span, axes)) * itemsize) > _MAX_OFFSET:
        widest = max(range(len(axes)), key=lambda i: (_span(axes[i]), axes[i].size))
        axes[widest] = axes[widest]._replace(size=axes[widest].size // 2)
    return axes


def _block(across: int, down: int, threads: int) -> tuple[int, int]:
    across, down = (min(1 << size.bit_length() - 1, threads) for size in (across, down))
    height = min(down, threads // min(across, _WARP))
    return min(across, threads // height), height


def _span(axis: _Axis) -> int:
    return (axis.size - 1) * axis.step


def _count(axes: list[_Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _divide_up(total: int, part: int) -> int:
    return -(-total // part)
