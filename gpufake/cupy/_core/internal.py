"""The helpers in `cupy._core.internal` that CuPy's upper layers and other libraries call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpufake.rules.cupy.axes import normalize_axes, normalize_axis


def prod(args: Iterable[Any]) -> Any:
    return math.prod(args)


prod_sequence = prod


def _normalize_axis_index(axis: Any, ndim: int) -> int:
    return normalize_axis(axis, ndim)


def _normalize_axis_indices(axes: Any, ndim: int, sort_axes: bool = True) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim))
    normalized = normalize_axes(axes if isinstance(axes, tuple) else (axes,), ndim)
    return tuple(sorted(normalized)) if sort_axes else normalized


def _contig_axes(axes: tuple[int, ...]) -> bool:
    return bool(axes) and all(second == first + 1 for first, second in pairwise(axes))


def _broadcast_shapes(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


def get_size(size: Any) -> tuple[Any, ...]:
    """A shape argument as a tuple."""
    if size is None:
        raise TypeError("Use () not None as shape arguments")
    is_sequence = isinstance(size, Sequence) or getattr(size, "ndim", 0) > 0
    sizes = tuple(size) if is_sequence else (size,)
    if any(isinstance(each, bool | np.bool_) for each in sizes):
        raise TypeError("an integer is required")
    return sizes


def complete_slice(slc: slice, dim: int) -> slice:
    """With its bounds inside the axis, and its stop never behind its start."""
    start, stop, step = slc.indices(dim)
    return slice(start, max(start, stop) if step > 0 else min(start, stop), step)


def clp2(x: int) -> int:
    """The least power of two that is at least `x`, and 0 for 0."""
    return x and 1 << (int(x) - 1).bit_length()
