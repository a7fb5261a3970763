"""Shape logic that every dialect shares. Callers turn a None into their own library's error."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

from gpufake.meta.layout import TensorMeta
from gpufake.symbolic.sizes import (
    Shape,
    Size,
    Symbolic,
    assume_or_false,
    expect,
    guard_or_false,
    known_true,
    sym_max,
    sym_min,
)


def assume_same(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """`assume_or_false` for the equality of two shapes."""
    return first is second or (
        len(first) == len(second) and all(map(assume_or_false, map(operator.eq, first, second)))
    )


def from_end(index: Size, size: Size) -> Size:
    """An index, with `size` added if it is negative. With no hint, a formula for either sign."""
    is_negative = index < 0
    if isinstance(is_negative, Symbolic) and getattr(is_negative, "hint", None) is None:
        return index + size * is_negative
    return index + size if is_negative else index


def stretches(size: Size) -> bool:
    """Whether an axis broadcasts. One that is at most 1, like that of `x[:1]`, is meant to."""
    return expect(size == 1) if known_true(size <= 1) else guard_or_false(size == 1)


def expect_unstretched(size: Size, wanted: Size) -> bool:
    """Whether a size, so far only assumed not to be 1, is as wanted. No error rests on that."""
    if expect(size == wanted):
        return True
    expect(size != 1)
    return False


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if not result or shape is result:
            result = shape
            continue
        longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
        merged = list(longer)
        for axis, size in enumerate(shorter, len(longer) - len(shorter)):
            other = merged[axis]
            if known_true(size == other) or known_true(size == 1):
                continue
            if stretches(other):
                merged[axis] = size
            elif not (stretches(size) or expect_unstretched(size, other)):
                expect(other != 1)
                return None
        result = tuple(merged)
    return result


def broadcast_strides(meta: TensorMeta, shape: Shape) -> Shape | None:
    """The strides that show `meta` as `shape`, which has at least as many axes."""
    added = len(shape) - meta.ndim
    strides = [0] * added
    for size, stride, wanted in zip(meta.shape, meta.strides, shape[added:], strict=True):
        if known_true(size == wanted):
            strides.append(stride)
        elif stretches(size):
            strides.append(stride if assume_or_false(wanted == 1) else 0)
        elif expect_unstretched(size, wanted):
            strides.append(stride)
        else:
            return None
    return tuple(strides)


def slice_range(size: Size, start: Size | None, stop: Size | None, step: Size) -> tuple[Size, Size]:
    """The first index and the length of a slice, by Python's rules. `step` is not zero."""
    if step > 0:
        first = 0 if start is None else _clamp(start, size, 0, size)
        last = size if stop is None else _clamp(stop, size, 0, size)
        return first, sym_max((last - first + step - 1) // step, 0)
    first = size - 1 if start is None else _clamp(start, size, -1, size - 1)
    last = -1 if stop is None else _clamp(stop, size, -1, size - 1)
    return first, sym_max((first - last - step - 1) // -step, 0)


def _clamp(index: Size, size: Size, lowest: Size, highest: Size) -> Size:
    # min and max hold at every size, where a guard would hold at only some.
    if known_true(index >= 0):
        return sym_min(index, highest)
    if known_true(index < 0):
        return sym_max(index + size, lowest)
    return sym_min(sym_max(from_end(index, size), lowest), highest)


def wrap_index(index: Size, size: Size) -> Size | None:
    """The position that an integer index selects; None if it is out of bounds."""
    if not (expect(index >= -size) and expect(index < size)):
        return None
    return from_end(index, size)
