"""Boolean masks: counting their set elements, and selecting by them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpufake.cupy._core import ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.machine import reads
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, known_values, store
from gpufake.meta.dtypes import BOOL, INT64
from gpufake.symbolic.sizes import Shape, Size


class Count(NamedTuple):
    """How many elements of a mask are set."""

    #: The function that the user called.
    operation: str
    #: Given, where the caller has worked it out or does not depend on it.
    value: Size | None = None

    def of(self, mask: ndarray) -> Size:
        if self.value is not None:
            return self.value
        known = known_values(mask)
        if known is not None:
            return int(np.count_nonzero(known))
        return reads.unknown_size(self.operation, "nonzero elements", mask, 0, mask.size)


INDEXING = Count("boolean indexing")


def _scan(flags: ndarray, *, keep_positions: bool) -> ndarray:
    plan = infer("cupy.count_set", flags._layout, keep_positions)
    positions: ndarray = launch(plan, (flags,), ndarray)
    return positions


def argwhere(array: ndarray, count: Count) -> ndarray:
    if array._layout.is_empty:
        return ndarray._empty((0, array.ndim), INT64)
    flags = (array if array._layout.dtype is BOOL else ufuncs.not_equal(array, 0)).ravel()
    positions = _scan(flags, keep_positions=False)
    views.last_element(positions)._transfer_to_host(count.operation)
    shape = (count.of(array), array.ndim)
    plan = infer("cupy.compact", "cupy_nonzero", shape, INT64, flags._layout)
    result: ndarray = launch(plan, (flags,), ndarray, _list_positions, (array.shape,))
    return result


def _list_positions(shape: Shape, flags: HostArray, out: HostArray) -> None:
    store(out, np.argwhere(flags.reshape(shape)))


def prepare(array: ndarray, mask: ndarray, axis: int, count: Count) -> tuple[Shape, ndarray | None]:
    """The shape that a mask selects from an axis on, and the scan that CuPy holds meanwhile."""
    before, after = array.shape[:axis], array.shape[axis + mask.ndim :]
    if mask._layout.is_empty:
        return (*before, 0, *after), None
    positions = _scan(mask.ravel(), keep_positions=True)
    views.last_element(positions)._transfer_to_host(count.operation)
    if mask.ndim != array.ndim:
        # CuPy scans again, over the mask broadcast to the whole array.
        del positions
        padded = views.reshape(mask, (1,) * axis + mask.shape + (1,) * len(after))
        positions = _scan(views.broadcast_to(padded, array.shape).ravel(), keep_positions=True)
    return (*before, count.of(mask), *after), positions


def select(array: ndarray, mask: ndarray, axis: int = 0, count: Count = INDEXING) -> ndarray:
    shape, _positions = prepare(array, mask, axis, count)
    dtype = array._layout.dtype
    plan = infer("cupy.compact", "cupy_getitem_mask", shape, dtype, array._layout, mask._layout)
    result: ndarray = launch(plan, (array, mask), ndarray, _select, (axis,))
    return result


def _select(axis: int, source: HostArray, mask: HostArray, out: HostArray) -> None:
    store(out, source[host_key(axis, mask)])


def host_key(axis: int, mask: HostArray) -> tuple[Any, ...]:
    return (*(slice(None),) * axis, mask)
