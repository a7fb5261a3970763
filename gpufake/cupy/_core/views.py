"""Views of one array, and the copies that reshaping falls back on."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import gpufake.rules.cupy.view  # noqa: F401
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.machine.dispatcher import allocate, infer
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.cupy.axes import normalize_axis, normalize_order
from gpufake.rules.cupy.layout import new_meta, resolve_order
from gpufake.symbolic.sizes import Size, Symbolic, as_size, assume_or_false

_new = object.__new__


def view_as(
    array: ndarray, meta: TensorMeta, shift: Size = 0, cls: type[ndarray] | None = None
) -> ndarray:
    """Another layout over the array's storage, `shift` bytes on from its first element."""
    cls = cls or type(array)
    view = _new(cls)
    view._layout = meta
    view._storage = array._storage
    view._offset = array._offset + shift
    view._base = array if array._base is None else array._base
    if cls is not ndarray:
        view.__array_finalize__(array)
    return view


def last_element(vector: ndarray) -> ndarray:
    """`vector[-1]`, on a path that only assumes it is not empty, and so must not assert that."""
    meta = vector._layout
    return view_as(vector, tensor_meta((), (), meta.dtype), (meta.size - 1) * meta.strides[0])


def unpack_sizes(sizes: Any) -> tuple[Any, ...]:
    """A size, or a sequence of sizes, as hashable arguments for a rule."""
    if type(sizes) is int or isinstance(sizes, Symbolic):
        return (sizes,)
    try:
        items = tuple(sizes) if hasattr(sizes, "__getitem__") else (sizes,)
    except TypeError:  # A 0-d array.
        items = (sizes,)
    for item in items:
        if type(item) is not int:
            return tuple(map(_as_size_argument, items))
    return items


def _as_size_argument(item: Any) -> Any:
    # Cython reads a C integer through __index__ alone, which CuPy's arrays do not have.
    is_bool = isinstance(item, bool) or getattr(item, "dtype", None) == "bool"
    return bool(item) if is_bool and not isinstance(item, ndarray) else as_size(item)


def reshape(array: ndarray, shape: Sequence[Any], copy: bool | None = None) -> ndarray:
    """In C order. `shape` is a tuple of sizes."""
    meta, needs_copy = infer(
        "cupy.reshape_without_copy" if copy is False else "cupy.reshape", array._layout, *shape
    )
    if not needs_copy:
        view = view_as(array, meta)
        return view.copy() if copy else view
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    result = array.copy()
    result._layout = meta
    return result


def reshape_in_order(array: ndarray, shape: Sequence[Any], order: Any, copy: Any) -> ndarray:
    if isinstance(copy, str):
        raise ValueError("strings are not allowed for 'copy' keyword. Use True/False/None instead.")
    copy = None if copy is None else bool(copy)
    if resolve_order(array._layout, normalize_order(order, allow_k=False)) == "C":
        return reshape(array, shape, copy)
    return transpose(reshape(transpose(array), shape[::-1], copy))


def set_shape(array: ndarray, shape: Any) -> None:
    array._layout = infer("cupy.set_shape", array._layout, *unpack_sizes(shape))


def transpose(array: ndarray, axes: Sequence[int] = ()) -> ndarray:
    return view_as(array, infer("cupy.transpose", array._layout, *axes))


def swapaxes(array: ndarray, first: Any, second: Any) -> ndarray:
    first, second, axes = operator.index(first), operator.index(second), list(range(array.ndim))
    if not all(-array.ndim <= axis < array.ndim for axis in (first, second)):
        raise ValueError("Axis out of range")
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(array, axes)


def move_axis(array: ndarray, source: int, destination: int) -> ndarray:
    """The array itself, if the axis is already there."""
    source, destination = (normalize_axis(axis, array.ndim) for axis in (source, destination))
    if source == destination:
        return array
    axes = [axis for axis in range(array.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(array, axes)


def in_walking_order(array: ndarray, order: Any) -> ndarray:
    """A view whose C order is the array's C, F, A or K order."""
    order = normalize_order(order)
    if order == "K":
        return transpose(array, infer("cupy.memory_order", array._layout))
    return array if resolve_order(array._layout, order) == "C" else transpose(array)


def squeeze(array: ndarray, axis: Any) -> ndarray:
    if isinstance(axis, tuple):
        axis = tuple(map(operator.index, axis))
    elif axis is not None:
        axis = operator.index(axis)
        axis = () if not array.ndim and axis in (0, -1) else (axis,)
    meta = infer("cupy.squeeze", array._layout, axis)
    return array if meta.ndim == array.ndim else view_as(array, meta)


def broadcast_to(array: ndarray, shape: Any) -> ndarray:
    return view_as(array, infer("cupy.broadcast_to", array._layout, *unpack_sizes(shape)))


def reinterpret(array: ndarray, dtype: Any, cls: Any) -> ndarray:
    if isinstance(dtype, type) and issubclass(dtype, ndarray):
        if cls is not None:
            raise ValueError("Cannot specify output type twice.")
        dtype, cls = None, dtype
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, ndarray)):
        raise ValueError("Type must be a sub-type of ndarray type")
    meta = array._layout
    if dtype is not None:
        meta = infer("cupy.view", meta, as_dtype(dtype, for_view=True))
    return view_as(array, meta, 0, cls)


def complex_part(array: ndarray, *, imaginary: bool) -> ndarray:
    meta = infer("cupy.complex_part", array._layout)
    return view_as(array, meta, meta.dtype.itemsize if imaginary and array._storage.address else 0)


def diagonal(array: ndarray, offset: Any, axis1: Any, axis2: Any) -> ndarray:
    axes = operator.index(axis1), operator.index(axis2)
    meta, shift = infer("cupy.diagonal", array._layout, as_size(offset), *axes)
    if assume_or_false(meta.shape[-1] == 0):
        return allocate(new_meta(meta.shape, meta.dtype), ndarray)
    return view_as(array, meta, shift)
