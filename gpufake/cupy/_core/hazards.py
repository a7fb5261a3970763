"""Kernels that race with themselves, because their operands share bytes."""

from __future__ import annotations

from functools import lru_cache

from gpufake.machine.runtime import current
from gpufake.meta.layout import TensorMeta
from gpufake.meta.tensor import FakeTensor, bounds_overlap
from gpufake_kernels.overlap import OverlapTooHard, StridedView, self_overlaps, views_overlap


def shares_bytes(first: FakeTensor, second: FakeTensor) -> bool:
    """Exactly whether some byte belongs to both. Raises OverlapTooHard rather than guess."""
    return bounds_overlap(first, second) and _layouts_overlap(
        first._layout, second._layout, int(second._offset - first._offset)
    )


def check_output(kernel: str, out: FakeTensor) -> bool:
    """Report an output in which several threads would write one element. True if it is sound."""
    meta = out._layout
    if meta.symbolic or meta.c_contiguous or not _repeats_elements(meta):
        return True
    _report(f"{kernel} writes a view whose elements share memory, so the last thread to write wins")
    return False


def check_in_place(kernel: str, source: FakeTensor, out: FakeTensor) -> bool:
    """Report an input that is overwritten out of step with being read. True if it is sound."""
    if source._storage is not out._storage or source._layout.symbolic or out._layout.symbolic:
        return True
    shift = out._offset - source._offset
    if type(shift) is not int or (shift == 0 and _same_elements(source._layout, out._layout)):
        return True
    try:
        if not shares_bytes(source, out):
            return True
    except OverlapTooHard:
        return False
    _report(
        f"{kernel} writes a view that overlaps one of its inputs, so the result depends on "
        "the order of its threads. Unlike a ufunc, it does not copy that input first"
    )
    return False


def _same_elements(first: TensorMeta, second: TensorMeta) -> bool:
    def walk(meta: TensorMeta) -> list[tuple[int, int]]:
        return [(n, step) for n, step in zip(meta.shape, meta.strides, strict=True) if n != 1]

    return first.dtype.itemsize == second.dtype.itemsize and walk(first) == walk(second)


def _report(message: str) -> None:
    current().runtime.note("overlap", "warning", message)


@lru_cache(maxsize=4096)
def _layouts_overlap(first: TensorMeta, second: TensorMeta, shift: int) -> bool:
    return views_overlap(_strided(first, 0), _strided(second, shift))


@lru_cache(maxsize=4096)
def _repeats_elements(meta: TensorMeta) -> bool:
    try:
        return self_overlaps(meta.shape, meta.strides, meta.dtype.itemsize)
    except OverlapTooHard:
        return False


def _strided(meta: TensorMeta, offset: int) -> StridedView:
    shape, strides = (tuple(map(int, sizes)) for sizes in (meta.shape, meta.strides))
    return StridedView(shape, strides, meta.dtype.itemsize, offset)
