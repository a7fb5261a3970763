"""Layout logic for many arrays at once, with CuPy's results.

Shapes and byte strides are `(n, rank)` integer arrays, one row for each array. An itemsize is one
integer or `n` of them. Small batches run uncompiled; `compiled` forces one form. The functions
for a single row can be called from other compiled routines.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpufake_kernels.on_demand import Routine, jitable

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Some tens of milliseconds of Python, against the better part of a second to load numba.
_CELLS_BEFORE_LOADING: Final = 20_000
_MAX_BYTES: Final = 2.0**62


def c_contiguous(
    shapes: ArrayLike, strides: ArrayLike, itemsize: ArrayLike, *, compiled: bool | None = None
) -> Mask:
    """Return which rows are C-contiguous. Size-1 axes are ignored; an empty array counts."""
    return _contiguous(shapes, strides, itemsize, False, compiled)


def f_contiguous(
    shapes: ArrayLike, strides: ArrayLike, itemsize: ArrayLike, *, compiled: bool | None = None
) -> Mask:
    """Return which rows are Fortran-contiguous, under the same conventions."""
    return _contiguous(shapes, strides, itemsize, True, compiled)


def broadcast_strides(
    shapes: ArrayLike, strides: ArrayLike, new_shapes: ArrayLike, *, compiled: bool | None = None
) -> tuple[Integers, Mask]:
    """Return the strides that `broadcast_to` gives, and which rows allow it. The rest are zero."""
    return _restride(_BROADCAST, shapes, strides, 1, new_shapes, compiled)


def view_strides(
    shapes: ArrayLike,
    strides: ArrayLike,
    itemsize: ArrayLike,
    new_shapes: ArrayLike,
    *,
    compiled: bool | None = None,
) -> tuple[Integers, Mask]:
    """Return the strides of a C-order reshape, and which rows need no copy. The rest are zero.

    A row whose size would change is not valid. New shapes are given in full, with no -1.
    """
    return _restride(_VIEW, shapes, strides, itemsize, new_shapes, compiled)


@jitable
def is_contiguous(shape: Integers, strides: Integers, itemsize: int, fortran: bool) -> bool:
    rank = len(shape)
    expected = itemsize
    dense = True
    for position in range(rank):
        axis = position if fortran else rank - 1 - position
        if shape[axis] != 1 and strides[axis] != expected:
            dense = False
        expected *= shape[axis]
    return dense or _size(shape) == 0


@jitable
def fill_broadcast_strides(
    shape: Integers, strides: Integers, new_shape: Integers, new_strides: Integers
) -> bool:
    """Write `new_strides` and return True, or return False and leave them unspecified."""
    added = len(new_shape) - len(shape)
    if added < 0:
        return False
    for new_axis in range(len(new_shape)):
        axis = new_axis - added
        if axis >= 0 and shape[axis] == new_shape[new_axis]:
            new_strides[new_axis] = strides[axis]  # Even at size 1, where NumPy gives 0.
        elif axis < 0 or shape[axis] == 1:
            new_strides[new_axis] = 0
        else:
            return False
    return True


@jitable
def fill_view_strides(
    shape: Integers, strides: Integers, itemsize: int, new_shape: Integers, new_strides: Integers
) -> bool:
    """Write `new_strides` and return True, or return False and leave them unspecified."""
    size = _size(shape)
    if size != _size(new_shape):
        return False
    if _equal(shape, new_shape):
        for axis in range(len(shape)):
            new_strides[axis] = strides[axis]
        return True
    if size <= 1:
        stride = itemsize
        for axis in range(len(new_shape) - 1, -1, -1):
            new_strides[axis] = stride
            stride *= max(new_shape[axis], 1)
        return True

    # Each new axis must be carved out of a single run of evenly spaced elements. CuPy gives a
    # size-1 axis the stride of the axis before it, or at the front the length of the first run.
    next_axis, run_size, run_stride = _next_run(shape, strides, 0)
    stride = run_size * run_stride
    for axis in range(len(new_shape)):
        if new_shape[axis] > 1:
            if run_size == 1:
                next_axis, run_size, run_stride = _next_run(shape, strides, next_axis)
            if run_size % new_shape[axis] != 0:
                return False
            run_size //= new_shape[axis]
            stride = run_size * run_stride
        new_strides[axis] = stride
    return True


@jitable
def _next_run(shape: Integers, strides: Integers, axis: int) -> tuple[int, int, int]:
    """Join axes from `axis` on while they act as one. Return the next axis, size and stride."""
    size, stride = 1, 0
    while axis < len(shape):
        if shape[axis] != 1:
            if size > 1 and stride != shape[axis] * strides[axis]:
                break
            size, stride = size * shape[axis], strides[axis]
        axis += 1
    return axis, size, stride


@jitable
def _size(shape: Integers) -> int:
    size = 1
    for axis in range(len(shape)):
        size *= shape[axis]
    return size


@jitable
def _equal(shape: Integers, other: Integers) -> bool:
    if len(shape) != len(other):
        return False
    axis = 0
    while axis < len(shape) and shape[axis] == other[axis]:
        axis += 1
    return axis == len(shape)


@jitable
def _in_range(shape: Integers, strides: Integers, itemsize: int) -> bool:
    """Check, in floats that cannot wrap around, that the products taken above fit in int64."""
    dense_bytes = float(max(itemsize, 1))
    longest_axis = 0.0
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] < 0:
            return False
        if shape[axis] > 1:
            dense_bytes *= float(shape[axis])
            longest_axis = max(longest_axis, abs(float(strides[axis])) * float(shape[axis]))
    return itemsize >= 0 and max(dense_bytes, longest_axis) <= _MAX_BYTES


# The batch routines return the first row that is out of range, or -1.


def _contiguous_rows(
    shapes: Integers, strides: Integers, itemsizes: Integers, fortran: bool, result: Mask
) -> int:
    for row in range(len(shapes)):
        if not _in_range(shapes[row], strides[row], itemsizes[row]):
            return row
        result[row] = is_contiguous(shapes[row], strides[row], itemsizes[row], fortran)
    return -1


def _broadcast_rows(
    shapes: Integers,
    strides: Integers,
    itemsizes: Integers,
    new_shapes: Integers,
    new_strides: Integers,
    valid: Mask,
) -> int:
    for row in range(len(shapes)):
        shape, new_shape, result = shapes[row], new_shapes[row], new_strides[row]
        if not (_in_range(shape, strides[row], itemsizes[row]) and _in_range(new_shape, result, 1)):
            return row
        valid[row] = fill_broadcast_strides(shape, strides[row], new_shape, result)
        if not valid[row]:
            result.fill(0)
    return -1


def _view_rows(
    shapes: Integers,
    strides: Integers,
    itemsizes: Integers,
    new_shapes: Integers,
    new_strides: Integers,
    valid: Mask,
) -> int:
    for row in range(len(shapes)):
        shape, new_shape, result = shapes[row], new_shapes[row], new_strides[row]
        itemsize = itemsizes[row]
        if not (
            _in_range(shape, strides[row], itemsize) and _in_range(new_shape, result, itemsize)
        ):
            return row
        valid[row] = fill_view_strides(shape, strides[row], itemsize, new_shape, result)
        if not valid[row]:
            result.fill(0)
    return -1


_CONTIGUOUS: Final = Routine(_contiguous_rows)
_BROADCAST: Final = Routine(_broadcast_rows)
_VIEW: Final = Routine(_view_rows)


def _contiguous(
    shapes: ArrayLike, strides: ArrayLike, itemsize: ArrayLike, fortran: bool, compiled: bool | None
) -> Mask:
    batch = _as_batch(shapes, strides, itemsize)
    result = np.empty(len(batch[0]), np.bool_)
    _run(_CONTIGUOUS, compiled, *batch, fortran, result)
    return result


def _restride(
    routine: Routine[..., int],
    shapes: ArrayLike,
    strides: ArrayLike,
    itemsize: ArrayLike,
    new_shapes: ArrayLike,
    compiled: bool | None,
) -> tuple[Integers, Mask]:
    batch = _as_batch(shapes, strides, itemsize)
    targets = _as_integers("new_shapes", new_shapes)
    rows = len(batch[0])
    if targets.ndim != 2 or len(targets) != rows:
        raise ValueError(f"layouts: new_shapes must be ({rows}, rank), not {targets.shape}")
    new_strides, valid = np.zeros(targets.shape, np.int64), np.empty(rows, np.bool_)
    _run(routine, compiled, *batch, targets, new_strides, valid)
    return new_strides, valid


def _run(routine: Routine[..., int], compiled: bool | None, shapes: Integers, *rest: Any) -> None:
    if compiled is None:
        compiled = routine.is_loaded or shapes.size + len(shapes) > _CELLS_BEFORE_LOADING
    bad_row = (routine.compiled if compiled else routine.uncompiled)(shapes, *rest)
    if bad_row >= 0:
        raise ValueError(f"layouts: row {bad_row} has a negative size or exceeds 2**62 bytes")


def _as_batch(
    shapes: ArrayLike, strides: ArrayLike, itemsize: ArrayLike
) -> tuple[Integers, Integers, Integers]:
    """Compiled code checks no index, so every length is checked here."""
    shapes, strides = _as_integers("shapes", shapes), _as_integers("strides", strides)
    if shapes.ndim != 2 or shapes.shape != strides.shape:
        raise ValueError(
            f"layouts: shapes and strides must both be (n, rank), not {shapes.shape} "
            f"and {strides.shape}"
        )
    itemsizes = _as_integers("itemsize", itemsize)
    if itemsizes.ndim == 0:
        itemsizes = np.full(len(shapes), itemsizes)
    if itemsizes.shape != (len(shapes),):
        raise ValueError(
            f"layouts: itemsize must be one integer or {len(shapes)}, not {itemsizes.shape}"
        )
    return shapes, strides, itemsizes


def _as_integers(name: str, values: ArrayLike) -> Integers:
    array = np.asarray(values)
    if array.size and not np.can_cast(array.dtype, np.int64):
        raise TypeError(f"layouts: {name} must hold integers that fit int64, not {array.dtype}")
    # One memory layout, so that numba compiles each routine once.
    return np.require(array, np.int64, ("C", "A", "W"))
