"""Exact overlap of strided views. Strides and offsets are in bytes, and may be zero or negative.

Python callers use `views_overlap` and `self_overlaps`. Compiled callers use `overlap_verdict` and
`self_overlap_verdict`, which return `NO`, `YES`, `OUT_OF_BUDGET` or `OUT_OF_RANGE` and never raise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from gpufake_kernels.diophantine import NO, OUT_OF_BUDGET, YES, add_term, solve
from gpufake_kernels.on_demand import Routine, jitable

__all__ = [
    "NO",
    "OUT_OF_BUDGET",
    "OUT_OF_RANGE",
    "SEARCH_BUDGET",
    "YES",
    "OverlapTooHard",
    "StridedView",
    "overlap_verdict",
    "self_overlap_verdict",
    "self_overlaps",
    "views_overlap",
]

OUT_OF_RANGE: Final = 3

#: The largest span or offset of a view. It keeps the compiled search inside int64.
MAX_BYTES: Final = 2**60
#: Partial sums tried before giving up: about a second of compiled search.
SEARCH_BUDGET: Final = 50_000_000
# Some tens of milliseconds of Python, against the better part of a second to load numba.
_BUDGET_BEFORE_LOADING: Final = 20_000
_BUDGET_ONCE_LOADED: Final = 50


class StridedView(NamedTuple):
    """Element `index` starts at byte `offset + sum(index * strides)` of a storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    offset: int


class OverlapTooHard(Exception):
    """The question was not settled within the budget, or a view is larger than `MAX_BYTES`."""


@jitable
def _is_empty(shape: Sequence[int], itemsize: int) -> bool:
    return itemsize == 0 or 0 in shape


@jitable
def _extent(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Return the first byte, from the offset, and the span; the span is -1 past `MAX_BYTES`."""
    if itemsize > MAX_BYTES:
        return 0, -1
    first, span = 0, itemsize
    for axis in range(len(shape)):
        last_index, stride = shape[axis] - 1, strides[axis]
        if last_index > 0:
            # Dividing, since the product could wrap around.
            longest_stride = (MAX_BYTES - span) // last_index
            if not -longest_stride <= stride <= longest_stride:
                return 0, -1
            span += abs(stride) * last_index
            if stride < 0:
                first += stride * last_index
    return first, span


@jitable
def overlap_verdict(
    shape_a: Sequence[int],
    strides_a: Sequence[int],
    itemsize_a: int,
    offset_a: int,
    shape_b: Sequence[int],
    strides_b: Sequence[int],
    itemsize_b: int,
    offset_b: int,
    budget: int,
) -> int:
    """Decide whether some byte is in both views. Pad a shape with ones to any rank."""
    if _is_empty(shape_a, itemsize_a) or _is_empty(shape_b, itemsize_b):
        return NO
    first_a, span_a = _extent(shape_a, strides_a, itemsize_a)
    first_b, span_b = _extent(shape_b, strides_b, itemsize_b)
    if span_a < 0 or span_b < 0:
        return OUT_OF_RANGE
    if not (-MAX_BYTES <= offset_a <= MAX_BYTES and -MAX_BYTES <= offset_b <= MAX_BYTES):
        return OUT_OF_RANGE
    # Counting up from a's first byte and down from b's last makes every step positive.
    distance = (offset_b + first_b + span_b - 1) - (offset_a + first_a)
    if distance < 0 or distance > span_a + span_b - 2:
        return NO
    terms = [(1, itemsize_a + itemsize_b - 2)]
    for axis in range(len(shape_a) - 1, -1, -1):
        add_term(terms, abs(strides_a[axis]), shape_a[axis] - 1)
    for axis in range(len(shape_b) - 1, -1, -1):
        add_term(terms, abs(strides_b[axis]), shape_b[axis] - 1)
    return solve(terms, distance, budget)[0]


@jitable
def self_overlap_verdict(
    shape: Sequence[int], strides: Sequence[int], itemsize: int, budget: int
) -> int:
    """Decide whether two different indices share a byte."""
    if _is_empty(shape, itemsize):
        return NO
    if _extent(shape, strides, itemsize)[1] < 0:
        return OUT_OF_RANGE
    axes = [(1, itemsize - 1)]
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] > 1 and strides[axis] == 0:
            return YES
        add_term(axes, abs(strides[axis]), shape[axis] - 1)

    # Take each axis in turn as the coarsest on which the indices differ. They differ by 1 to
    # `most` on it, and by `-most` to `most` on each finer one; both ranges are shifted to zero.
    finer_reach = itemsize - 1
    for coarsest in range(1, len(axes)):
        step, most = axes[coarsest]
        if step <= finer_reach:
            terms = [(axes[finer][0], 2 * axes[finer][1]) for finer in range(coarsest)]
            add_term(terms, step, most - 1)
            verdict, budget = solve(terms, finer_reach - step, budget)
            if verdict != NO:
                return verdict
        finer_reach += step * most
    return NO


_OVERLAP: Final = Routine(overlap_verdict)
_SELF_OVERLAP: Final = Routine(self_overlap_verdict)


def views_overlap(
    a: StridedView, b: StridedView, *, budget: int = SEARCH_BUDGET, compiled: bool | None = None
) -> bool:
    """Return whether some byte is in both views. `compiled` forces one form of the routine."""
    _check_layout(a.shape, a.strides, a.itemsize)
    _check_layout(b.shape, b.strides, b.itemsize)
    return _decide(_OVERLAP, (*a, *b), budget, compiled)


def self_overlaps(
    shape: Sequence[int],
    strides: Sequence[int],
    itemsize: int,
    *,
    budget: int = SEARCH_BUDGET,
    compiled: bool | None = None,
) -> bool:
    """Return whether two different indices share a byte. `compiled` forces one form."""
    _check_layout(shape, strides, itemsize)
    return _decide(_SELF_OVERLAP, (shape, strides, itemsize), budget, compiled)


def _check_layout(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> None:
    if len(shape) != len(strides):
        raise ValueError(f"overlap: shape {shape} and strides {strides} differ in length")
    if itemsize < 0 or (len(shape) and min(shape) < 0):
        raise ValueError(f"overlap: negative size in shape {shape} or itemsize {itemsize}")


def _decide(
    routine: Routine[..., int], arguments: tuple[Any, ...], budget: int, compiled: bool | None
) -> bool:
    if compiled is None:
        trial = _BUDGET_ONCE_LOADED if routine.is_loaded else _BUDGET_BEFORE_LOADING
        verdict = routine.uncompiled(*arguments, min(trial, budget))
        if verdict == OUT_OF_BUDGET and budget > trial:
            verdict = _run_compiled(routine, arguments, budget)
    elif compiled:
        verdict = _run_compiled(routine, arguments, budget)
    else:
        verdict = routine.uncompiled(*arguments, budget)
    if verdict == OUT_OF_BUDGET:
        raise OverlapTooHard(f"overlap: not settled in {budget:,} steps for {arguments}")
    if verdict == OUT_OF_RANGE:
        raise OverlapTooHard(f"overlap: a span or offset exceeds 2**60 bytes in {arguments}")
    return verdict == YES


def _run_compiled(routine: Routine[..., int], arguments: tuple[Any, ...], budget: int) -> int:
    import numpy

    try:
        # Arrays, since numba would compile again for each length of tuple.
        converted = [numpy.array(argument, numpy.int64)[()] for argument in arguments]
    except OverflowError:
        return OUT_OF_RANGE
    return routine.compiled(*converted, min(budget, MAX_BYTES))
