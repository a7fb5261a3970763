"""Boolean masks: counting their set elements, and selecting by them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufake.cupy._core import ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.machine import reads
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, known_values
from gpufake.meta.dtypes import BOOL, INT64
from gpufake.symbolic.sizes import Shape, Size


class Counted(NamedTuple):
    count: Size
    #: The running count on the device, which CuPy holds until the selection is made.
    positions: ndarray


def count_set(
    flags: ndarray,
    source: ndarray,
    operation: str,
    *,
    keep_positions: bool,
    needs_count: bool = True,
) -> Counted:
    """Scan a flat, non-empty mask that was made from `source`, and wait for the total.

    Without `needs_count`, an unknown total is its upper bound, and that is not reported.
    """
    positions = _scan(flags, keep_positions)
    positions[-1]._transfer_to_host(operation)
    known = known_values(source)
    if known is not None:
        return Counted(int(np.count_nonzero(known)), positions)
    if not needs_count:
        return Counted(flags.size, positions)
    return Counted(reads.unknown_size(operation, source, 0, flags.size), positions)


def _scan(flags: ndarray, keep_positions: bool) -> ndarray:
    positions: ndarray = launch(
        infer("cupy.count_set", flags._meta, keep_positions), (flags,), ndarray
    )
    return positions


def argwhere(array: ndarray, operation: str) -> ndarray:
    if array._meta.is_empty:
        return ndarray._empty((0, array.ndim), INT64)
    flags = (array if array._meta.dtype is BOOL else ufuncs.not_equal(array, 0)).ravel()
    count, _positions = count_set(flags, array, operation, keep_positions=False)
    plan = infer("cupy.compact", "cupy_nonzero", (count, array.ndim), INT64, flags._meta)
    result: ndarray = launch(plan, (flags,), ndarray, _list_positions, (array.shape,))
    return result


def _list_positions(shape: Shape, flags: HostArray, out: HostArray) -> None:
    out[...] = np.argwhere(flags.reshape(shape))


def prepare(
    array: ndarray, mask: ndarray, axis: int, *, needs_count: bool = True
) -> tuple[Shape, ndarray | None]:
    """The shape that a mask selects from an axis on, and the scan that CuPy holds meanwhile."""
    masked = infer("cupy.masked_shape", array._meta, mask._meta, axis)
    if mask._meta.is_empty:
        return masked.with_count(0), None
    count, positions = count_set(
        mask.ravel(), mask, "boolean indexing", keep_positions=True, needs_count=needs_count
    )
    if mask.ndim != array.ndim:
        # CuPy scans again, over the mask broadcast to the whole array.
        del positions
        padded = views.reshape(mask, (1,) * axis + mask.shape + (1,) * len(masked.after))
        positions = _scan(views.broadcast_to(padded, array.shape).ravel(), True)
    return masked.with_count(count), positions


def select(array: ndarray, mask: ndarray, axis: int) -> ndarray:
    shape, _positions = prepare(array, mask, axis)
    dtype = array._meta.dtype
    plan = infer("cupy.compact", "cupy_getitem_mask", shape, dtype, array._meta, mask._meta)
    result: ndarray = launch(plan, (array, mask), ndarray, _select, (axis,))
    return result


def _select(axis: int, source: HostArray, mask: HostArray, out: HostArray) -> None:
    out[...] = source[(*(slice(None),) * axis, mask)]
