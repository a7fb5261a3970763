"""`array[key]`, `array[key] = value` and `ufunc.at`."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.cupy._core import copies, gather, masks, transfers, ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.operands import as_device_array
from gpufake.cupy._core.views import squeeze, view_as
from gpufake.machine.dispatcher import infer
from gpufake.meta.dtypes import BOOL
from gpufake.rules.cupy.records import field_layout
from gpufake.rules.shapes import assume_same
from gpufake.symbolic.sizes import Symbolic, assume_or_false, expect, guard_same, known_true

_PLAIN = frozenset({int, type(None), type(Ellipsis)})


def getitem(array: ndarray, key: Any) -> ndarray:
    if array._layout.dtype.kind == "V" and _names_fields(array, key):
        return _fields(array, key)
    view, axis, indices = _select(array, key)
    if axis is None:
        return view
    if len(indices) > 1:
        combined, stop = gather.combine_indices(view, axis, indices)
        return gather.take(view, combined, axis, stop)
    if indices[0]._layout.dtype is BOOL:
        return masks.select(view, indices[0], axis)
    return gather.take(view, indices[0], axis, axis + 1)


def setitem(array: ndarray, key: Any, value: Any) -> None:
    if array._layout.dtype.kind == "V" and _names_fields(array, key):
        array, key = _fields(array, key), ...
    if isinstance(value, np.ndarray) and _uploads_by_slice(key):
        if (array.shape, array.dtype) != (value.shape, value.dtype) or not array.flags.forc:
            raise ValueError("an upload by `[:]` needs a dense array of the same shape and dtype")
        array.set(value)
    else:
        scatter(array, key, value, "update")


def _uploads_by_slice(key: Any) -> bool:
    from gpufake.cupy import _util  # It reads the environment, which the program may set first.

    return _util.ENABLE_SLICE_COPY and type(key) is slice and key == slice(None)


def _names_fields(array: ndarray, key: Any) -> bool:
    names = key if isinstance(key, list) else [key]
    return array.dtype.fields is not None and all(isinstance(name, str) for name in names)


def _fields(array: ndarray, key: str | list[str]) -> ndarray:
    if isinstance(key, list):
        return array.view(array.dtype[key])
    fields: Any = array.dtype.fields or {}
    if key not in fields:
        raise ValueError(f"no field name of {key}")
    dtype, shift, *_ = fields[key]
    if dtype.shape:
        raise ValueError("CuPy does not yet support accessing nested subarrays")
    return view_as(
        array, field_layout(array._layout, as_dtype(dtype), array._offset + shift), shift
    )


def _without_leading_ones(value: ndarray, view: ndarray, indices: list[ndarray]) -> ndarray:
    """CuPy drops them all. Only those beyond the target's rank have to be ones."""
    rank = view.ndim
    if indices:
        rank -= sum(each.ndim if each._layout.dtype is BOOL else 1 for each in indices)
        rank += max(1 if each._layout.dtype is BOOL else each.ndim for each in indices)
    leading = 0
    for size in value.shape:
        if not (expect if value.ndim - leading > rank else known_true)(size == 1):
            break
        leading += 1
    return squeeze(value, tuple(range(leading))) if leading else value


def scatter(array: ndarray, key: Any, value: Any, operation: str) -> None:
    """Write `value` at `key`, or combine it with what is there."""
    view, axis, indices = _select(array, key)
    if operation == "update" and isinstance(value, ndarray):
        value = _without_leading_ones(value, view, indices)
    if axis is None:
        if operation == "update":
            _assign(view, value)
        else:
            getattr(ufuncs, gather.COMBINERS[operation][0].__name__)(view, value, view)
    elif len(indices) > 1:
        combined, stop = gather.combine_indices(view, axis, indices)
        gather.scatter(view, combined, value, axis, stop, operation)
    elif indices[0]._layout.dtype is BOOL:
        gather.scatter_by_mask(view, indices[0], value, axis, operation)
    else:
        gather.scatter(view, indices[0], value, axis, axis + 1, operation)


def _assign(target: ndarray, value: Any) -> None:
    source = as_device_array(value)
    if source is None:
        copies.fill(target, value)
        return
    ours, theirs = target._layout, source._layout
    if guard_same(ours.shape, theirs.shape) and assume_same(ours.strides, theirs.strides):
        if source._storage is target._storage and assume_or_false(source._offset == target._offset):
            return  # The second half of `a[i] += x`.
        if ours.dtype is theirs.dtype and ours.c_contiguous:
            copies.memcpy(source, target)
            return
    copies.elementwise_copy(source, target)


def _select(array: ndarray, key: Any) -> tuple[ndarray, int | None, list[ndarray]]:
    """The view that the key's integers and slices leave, where its arrays apply, and those."""
    items: list[Any] = []
    indices = []
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is slice:
            bounds = (item.start, item.stop, item.step)
            item = bounds if _PLAIN.issuperset(map(type, bounds)) else tuple(map(as_bound, bounds))
        elif type(item) not in _PLAIN:
            item = _as_index(item)
            if isinstance(item, ndarray):
                indices.append(item)
                item = item._layout
        items.append(item)
    meta, shift, axis = infer("cupy.index", array._layout, *items)
    return view_as(array, meta, shift), axis, indices


def as_bound(bound: Any) -> Any:
    """CuPy takes anything that converts to an int, so an array here is read on the host."""
    if bound is None or isinstance(bound, Symbolic):
        return bound
    if isinstance(bound, ndarray):
        value = bound._read_scalar("a slice's bound")
        return value if isinstance(value, Symbolic) else int(value)
    return int(bound.__index__() if hasattr(bound, "__index__") else bound)


def _as_index(item: Any) -> Any:
    """An integer, a symbol or a device array."""
    if isinstance(item, ndarray | Symbolic):
        return item
    if np.isscalar(item) and not isinstance(item, bool | np.bool_):
        return int(item)  # type: ignore[arg-type]
    try:
        index = transfers.array(item, copy=None)
    except ValueError:
        if isinstance(item, np.ndarray):
            message = "arrays used as indices must be of integer or boolean type"
            raise IndexError(f"{message} (actual: {item.dtype.type})") from None
        np.asarray(item)  # A ragged list keeps its ValueError.
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
            "and integer or boolean arrays are valid indices"
        ) from None
    is_empty_list = isinstance(item, list | tuple) and index._layout.is_empty
    return index.astype(np.int32) if is_empty_list else index
