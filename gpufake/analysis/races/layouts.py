"""Layouts and plans in the flat form that the race pass reads."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import Final

from gpufake.meta.layout import TensorMeta
from gpufake.rules.plan import PARTIAL, UNCERTAIN, UNCHANGED, WRITE, Plan
from gpufake.symbolic.sizes import estimate
from gpufake_kernels.history import AXES, RANK
from gpufake_kernels.races import NO_LAYOUT, WRITES

#: With WRITES: it is through a pointer that the kernel may only be reading.
PERHAPS: Final = 2
#: It touches only some of the view's elements, chosen by data.
SCATTERED: Final = 4
#: With WRITES: it puts back the values that are there.
RESTORES: Final = 8

# With fewer places than this in a period, there is little to gain by filing views by place.
_LEAST_PLACES: Final = 8
_LONGEST_PERIOD: Final = 1 << 48


class Catalogue:
    def __init__(self) -> None:
        self.layouts = array("q", [0])
        self.usages = array("q", [0])
        #: Where each plan's usage starts, by its id.
        self.codes: dict[int, int] = {}
        self._places: dict[tuple[int, ...], int] = {}

    def add_plan(self, plan: Plan) -> int:
        modes = [*(_mode(mode, plan) for mode in plan.modes), *[WRITES] * len(plan.outputs)]
        code = self.codes[plan.id] = len(self.usages)
        self.usages.append(len(modes))
        for meta, mode in zip(plan.given + plan.outputs, modes, strict=True):
            row = _row(meta)
            self.usages.extend((NO_LAYOUT if row is None else self._add_row(row), mode))
        return code

    def add_layouts(self, source: Catalogue, places: Iterable[int]) -> list[int]:
        """Take over some of another catalogue's layouts, and return their new places."""
        layouts = source.layouts
        return [
            self._add_row(tuple(layouts[at : at + AXES + 2 * layouts[at + RANK]])) for at in places
        ]

    def _add_row(self, row: tuple[int, ...]) -> int:
        if row not in self._places:
            self._places[row] = len(self.layouts)
            self.layouts.extend(row)
        return self._places[row]


def _mode(mode: int, plan: Plan) -> int:
    if mode & UNCERTAIN:
        # A kernel's results must go somewhere, so its only writable pointer is surely written.
        is_alone = sum(bool(other & UNCERTAIN) for other in plan.modes) == 1
        return WRITES if is_alone else WRITES | PERHAPS
    if mode & UNCHANGED:
        return WRITES | RESTORES
    return (WRITES if mode & WRITE else 0) | (SCATTERED if mode & PARTIAL else 0)


def _row(meta: TensorMeta) -> tuple[int, ...] | None:
    """The set of bytes, with no repeats, and adjoining axes merged. Symbols count at hints."""
    start, run = 0, meta.dtype.itemsize
    axes: list[tuple[int, int]] = []
    for size, stride in zip(map(estimate, meta.shape), map(estimate, meta.strides), strict=True):
        if size is None or stride is None or size <= 0:
            return None
        if size > 1 and stride:
            start += (size - 1) * min(stride, 0)
            axes.append((abs(stride), size))
    merged: list[tuple[int, int]] = []
    for stride, size in sorted(axes):
        if not merged and stride <= run:
            run += (size - 1) * stride
        elif merged and stride == merged[0][0] * merged[0][1]:
            merged[0] = (merged[0][0], merged[0][1] * size)
        else:
            merged.insert(0, (stride, size))
    span = run + sum((size - 1) * stride for stride, size in merged)
    if span >= 1 << 60:
        return None
    period = merged[0][0] if merged else 0
    width = span - (merged[0][1] - 1) * period if merged else span
    if not _LEAST_PLACES * width <= period < _LONGEST_PERIOD:
        period, width = 0, 1
    bits = ((span - 1).bit_length(), (width - 1).bit_length())
    sizes, strides = [size for _, size in merged], [stride for stride, _ in merged]
    return (start, span, run, period, *bits, len(merged), *sizes, *strides)
