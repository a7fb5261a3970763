"""Shape logic that every dialect shares. Callers turn a None into their own library's error."""

from __future__ import annotations

from collections.abc import Iterable

from gpufake.meta.layout import TensorMeta
from gpufake.symbolic.sizes import (
    Shape,
    Size,
    assume_or_false,
    expect,
    guard_or_false,
    known_true,
    sym_max,
    sym_min,
)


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
            if guard_or_false(other == 1):
                merged[axis] = size
            elif not (guard_or_false(size == 1) or expect(size == other)):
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
        elif guard_or_false(size == 1):
            strides.append(stride if assume_or_false(wanted == 1) else 0)
        elif expect(size == wanted):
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
    return sym_max(index + size, lowest) if index < 0 else sym_min(index, highest)


def wrap_index(index: Size, size: Size) -> Size | None:
    """The position that an integer index selects; None if it is out of bounds."""
    if not (expect(index >= -size) and expect(index < size)):
        return None
    if guard_or_false(index >= 0):
        return index
    return index + size if guard_or_false(index < 0) else index % size
