"""Reading and writing through arrays of indices. As in CuPy, an index out of range wraps around."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, masks, transfers, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import has_symbols, is_scalar
from gpufake.machine.computation import is_computing, overwrites
from gpufake.machine.deferral import repeatable
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, UndefinedValueError, known_values
from gpufake.meta.dtypes import BOOL
from gpufake.rules.cupy.index import replace_axes
from gpufake.symbolic.sizes import Shape, Symbolic, expect, guard_or_false, sym_min

_WORDS = {"int32", "int64", "uint32", "uint64"}
#: For each way of combining: the ufunc, and the types for which CUDA has that atomic operation.
COMBINERS: dict[str, tuple[np.ufunc, set[str]]] = {
    "add": (np.add, _WORDS | {"float16", "float32", "float64"}),
    "sub": (np.subtract, {"int32", "uint32"}),
    "max": (np.maximum, _WORDS | {"float32", "float64"}),
    "min": (np.minimum, _WORDS | {"float32", "float64"}),
    "and": (np.bitwise_and, _WORDS),
    "or": (np.bitwise_or, _WORDS),
    "xor": (np.bitwise_xor, _WORDS),
}


def take(
    array: ndarray, indices: Any, start: int, stop: int, out: ndarray | None = None
) -> ndarray:
    """Gather along the axes start to stop, taken as one."""
    is_single = is_scalar(indices)
    if not is_single and not isinstance(indices, ndarray):
        indices = transfers.array(indices, int)
    index_meta = None if is_single else indices._layout
    plan = infer(
        "cupy.take", array._layout, index_meta, start, stop, None if out is None else out._layout
    )
    given = [each for each in (array, indices, out) if isinstance(each, ndarray)]
    compute = None if isinstance(indices, Symbolic) else _take
    made: ndarray = launch(
        plan, given, ndarray, compute, (start, stop, indices if is_single else None)
    )
    return made if out is None else out


@repeatable
@overwrites
def _take(start: int, stop: int, single: Any, source: HostArray, *rest: HostArray) -> None:
    indices, out = np.asarray(rest[0] if single is None else single), rest[-1]
    if start < stop and source.flags.c_contiguous and source.dtype == out.dtype:
        length = prod(source.shape[start:stop])
        merged = source.reshape(*source.shape[:start], length, *source.shape[stop:])
        # NumPy checks the shape of `out`, and in this mode writes to it with no buffer.
        merged.take(_wrapped(indices, length), start, out, "clip")
    else:
        out[...] = source[_host_key(source.shape, start, stop, indices)]


def _wrapped(indices: HostArray, length: int) -> HostArray:
    positions = indices.astype(np.int64, copy=False)
    is_in_range = not positions.size or positions.view(np.uint64).max() < length
    return positions if is_in_range else np.asarray(positions % length)


def _host_key(shape: Shape, start: int, stop: int, indices: HostArray) -> tuple[Any, ...]:
    """A NumPy index for flat positions in the axes start to stop."""
    sizes = shape[start:stop]
    positions = _wrapped(indices, int(prod(sizes)))
    coordinates: Sequence[Any] = (positions,) if sizes else (None,) * positions.ndim
    if len(sizes) > 1:
        coordinates = np.unravel_index(positions, sizes)
    return (*(slice(None),) * start, *coordinates, ...)


def combine_indices(array: ndarray, start: int, indices: Sequence[ndarray]) -> tuple[ndarray, int]:
    """One array of flat positions for several index arrays, and the axis after those they cover."""
    columns: list[ndarray] = []
    shapes: list[Shape] = []
    for index in indices:
        if index._layout.dtype is BOOL:
            positions = masks.argwhere(index, masks.INDEXING)
            columns.extend(positions.T)
            # A 0-d mask covers no axis, but its count of 0 or 1 still takes part in broadcasting.
            shapes.append(positions.shape[:1])
        else:
            columns.append(index)
            shapes.append(index.shape)
    stop = start + len(columns)
    plan = infer("cupy.combine_indices", tuple(shapes), *(column._layout for column in columns))
    lengths = array.shape[start:stop]
    return launch(
        plan, columns, ndarray, None if has_symbols(lengths) else _combine, (lengths,)
    ), stop


def _combine(lengths: Sequence[int], *operands: HostArray) -> None:
    *columns, out = operands
    out[...] = 0
    for length, column in zip(lengths, columns, strict=True):
        if length:
            out *= length
            out += _wrapped(column, length)


def scatter(
    array: ndarray, indices: ndarray, value: Any, start: int, stop: int, operation: str
) -> None:
    """Write or combine `value` at flat positions in the axes start to stop."""
    shape = replace_axes(array.shape, start, stop, indices.shape)
    values = views.broadcast_to(_as_values(array, value), shape)
    dtype = array._layout.dtype
    if operation != "update" and dtype.name not in (supported := COMBINERS[operation][1]):
        name = COMBINERS[operation][0].__name__
        raise TypeError(f"cupy.{name}.at only supports {', '.join(sorted(supported))} as data type")
    plan = infer("cupy.scatter", array._layout, indices._layout, values._layout, operation)
    launch(plan, (array, indices, values), ndarray, _scatter, (start, stop, operation))


def _scatter(
    start: int, stop: int, operation: str, target: HostArray, indices: HostArray, values: HostArray
) -> None:
    if stop - start > 1 and target.flags.c_contiguous:
        length = prod(target.shape[start:stop])
        target, stop = (
            target.reshape(*target.shape[:start], length, *target.shape[stop:]),
            start + 1,
        )
    key = _host_key(target.shape, start, stop, indices)
    key = key[:-1] if indices.ndim else key  # NumPy's fast paths take no ellipsis.
    if operation != "update":
        COMBINERS[operation][0].at(target, key, values)
        return
    if is_computing():  # The last write wins, as it may on a GPU.
        target[key] = values
        return
    values = values.copy()
    target[key] = values
    if np.asarray(target[key]).tobytes() != values.tobytes():
        raise UndefinedValueError("which of several writes to one element wins is undefined")


def scatter_by_mask(array: ndarray, mask: ndarray, value: Any, axis: int, operation: str) -> None:
    is_known = known_values(mask) is not None
    # No array of the mask's count is made, so nothing that follows rests on a guess of it.
    count = masks.INDEXING if is_known else masks.INDEXING._replace(value=mask.size)
    shape, _positions = masks.prepare(array, mask, axis, count)
    if any(guard_or_false(size == 0) for size in shape):
        return
    try:
        values = _as_values(array, value)
        wanted = shape if is_known else _fitted(shape, axis, values.shape)
        values = views.broadcast_to(values, wanted)
    except (OverflowError, TypeError, ValueError):
        for size in shape:
            expect(size != 0)  # An empty selection never looks at the value.
        raise
    plan = infer("cupy.scatter", array._layout, mask._layout, values._layout, operation)
    launch(plan, (array, mask, values), ndarray, _scatter_by_mask, (axis, operation))


def _fitted(largest: Shape, axis: int, given: Shape) -> Shape:
    """An unknown mask is taken to select as many elements as it is given, if it has that many."""
    from_end = len(largest) - axis
    if len(given) < from_end or guard_or_false(given[-from_end] == 1):
        return largest
    return (*largest[:axis], sym_min(given[-from_end], largest[axis]), *largest[axis + 1 :])


def _scatter_by_mask(
    axis: int, operation: str, target: HostArray, mask: HostArray, values: HostArray
) -> None:
    key = masks.host_key(axis, mask)
    target[key] = values if operation == "update" else COMBINERS[operation][0](target[key], values)


def _as_values(array: ndarray, value: Any) -> ndarray:
    if isinstance(value, ndarray):
        return copies.astype(value, array._layout.dtype, "K", None)
    return transfers.array(value, array.dtype)
