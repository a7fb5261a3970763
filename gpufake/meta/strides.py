"""Stride arithmetic for one layout at a time. Strides are in bytes."""

from __future__ import annotations

from collections.abc import Sequence

from gpufake.symbolic.sizes import Shape, Size, assume_or_false, known_true, sym_max, sym_min


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps. `order` lists the axes from outermost to innermost; C by default."""
    strides = [0] * len(shape)
    stride = itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride = stride * shape[axis]
    return tuple(strides)


def is_dense(shape: Sequence[Size], strides: Sequence[Size], itemsize: int) -> bool:
    """Whether the axes, innermost first, leave no gaps. Axes of size 1 may have any stride."""
    expected = itemsize
    for size, stride in zip(shape, strides, strict=True):
        matches = stride == expected
        if not (known_true(matches) or assume_or_false(size == 1) or assume_or_false(matches)):
            return False
        expected = expected * size
    return True


def merged_axes(shape: Shape, strides: Shape) -> list[tuple[Size, Size]]:
    """The (size, stride) of each run of axes that one axis could stand for, outermost first."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides, strict=True):
        if assume_or_false(size == 1):
            continue
        if runs and assume_or_false(runs[-1][1] == size * stride):
            runs[-1] = (runs[-1][0] * size, stride)
        else:
            runs.append((size, stride))
    return runs


def view_strides(shape: Shape, strides: Shape, new_shape: Shape, itemsize: int) -> Shape | None:
    """Strides that show the same non-empty data as `new_shape`; None if that takes a copy."""
    runs = merged_axes(shape, strides)
    if len(runs) <= 1:
        return dense_strides(new_shape, runs[0][1] if runs else itemsize)
    pending = iter(runs)
    remaining, unit = next(pending)
    stride = remaining * unit
    new_strides = []
    for size in new_shape:
        if not assume_or_false(size == 1):
            if assume_or_false(remaining == 1):
                remaining, unit = next(pending, (1, unit))
            if not assume_or_false(remaining % size == 0):
                return None
            remaining = remaining // size
            stride = remaining * unit
        new_strides.append(stride)
    return tuple(new_strides)


def byte_extent(shape: Shape, strides: Shape, itemsize: int) -> tuple[Size, Size]:
    """The first byte, and the one past the last, relative to element zero of a non-empty view."""
    low, high = 0, itemsize
    for size, stride in zip(shape, strides, strict=True):
        low = low + (size - 1) * sym_min(stride, 0)
        high = high + (size - 1) * sym_max(stride, 0)
    return low, high
