"""Copies, casts and fills on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.rules.cupy.transfer  # noqa: F401
from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import as_device_array
from gpufake.cupy._core.ufunc import create_ufunc, warn_of_dropped_imaginary
from gpufake.cupy._core.ufunc_values import unchanged
from gpufake.machine.computation import overwrites, zero_fill
from gpufake.machine.deferral import Later, Spread, deferrable, pointwise
from gpufake.machine.dispatcher import allocate, infer, launch
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream, StreamKind
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import DType
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.cupy.axes import normalize_order
from gpufake.rules.cupy.records import copy_loop
from gpufake.rules.plan import Engine, Plan
from gpufake.symbolic.sizes import Symbolic

elementwise_copy = create_ufunc(
    "cupy_copy",
    list("?bBhHiIlLqQeEfdFD"),
    default_casting="unsafe",
    on_host=unchanged,
    for_records=copy_loop,
)
where = create_ufunc(
    "cupy_where", [f"?{code * 2}->{code}" for code in "?bBhHiIlLqQefdFD"], on_host=np.where
)
_fill = builtin_kernel(
    "cupy_fill", "T x", "T y", overwrites(lambda value, out: np.copyto(out, value))
)


def copy_as(source: ndarray, meta: TensorMeta) -> ndarray:
    """A new array of a dense layout, filled from `source`."""
    result = allocate(meta, ndarray)
    elementwise_copy._run((source,), (result,))
    return result


def _for_later(plan: Plan) -> Later:
    is_alike = len({meta.dtype.itemsize for meta in plan.given}) == 1
    return Later(Spread.SAME if is_alike else Spread.VARIED, ())


def memcpy(source: ndarray, target: ndarray, stream: Stream | None = None) -> None:
    """Copy between two dense arrays of the same size in bytes, on any devices."""
    is_local = source._storage.device is target._storage.device
    engine = Engine.DEVICE_COPY if is_local else Engine.PEER_COPY
    plan = infer("cupy.memcpy", engine, False, source._layout, target._layout)
    if is_local or (queue := stream or current().stream).kind is not StreamKind.LEGACY:
        launch(plan, (source, target), ndarray, _copy_bytes, (), stream)
        return
    # CUDA's guide orders a copy between devices on the default stream against both devices' work.
    runtime = current().runtime
    homes = (source._storage.device, target._storage.device)
    others = [
        gpu.default_stream for gpu in runtime.gpus if gpu in homes and gpu is not queue.device
    ]
    for other in others:
        runtime.wait_for_mark(queue, runtime.mark(other))
    launch(plan, (source, target), ndarray, _copy_bytes, (), stream)
    for other in others:
        runtime.wait_for_mark(other, runtime.mark(queue))


@deferrable(_for_later)
def _copy_bytes(source: HostArray, target: HostArray) -> None:
    target.ravel("K").view(np.uint8)[:] = source.ravel("K").view(np.uint8)


def memset(target: ndarray, byte: int = 0, stream: Stream | None = None) -> None:
    """Set every byte of a dense array."""
    compute, params = (_set_bytes, [byte]) if byte else (zero_fill, [])
    launch(infer("cupy.memset", target._layout), (target,), ndarray, compute, params, stream)


@pointwise
def _set_bytes(byte: int, target: HostArray) -> None:
    target.ravel("K").view(np.uint8)[:] = byte & 0xFF


def astype(array: ndarray, dtype: DType, order: Any = "K", copy: bool | None = True) -> ndarray:
    """`copy` is as in `cupy.array`: None copies only if needed, and False refuses to."""
    order = "K" if order is None else normalize_order(order)
    meta = array._layout
    if not copy:
        if copy is not None and order != "K":
            meta.is_surely_contiguous("CF" if order == "A" else order)  # An error rests on it.
        if dtype is meta.dtype and _is_in_order(meta, order):
            return array
        if copy is not None:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
    result_meta = infer("cupy.empty_like", meta, dtype, order)
    if not meta.is_empty:
        return copy_as(array, result_meta)
    if meta.dtype.kind == "c" and dtype.kind not in "bc":
        warn_of_dropped_imaginary()
    return allocate(result_meta, ndarray)


def _is_in_order(meta: TensorMeta, order: str) -> bool:
    if order == "K":
        return True
    return (order != "F" and meta.c_contiguous) or (order != "C" and meta.f_contiguous)


def copy(array: ndarray, order: Any = "C") -> ndarray:
    """A copy on the current device, wherever the array is."""
    context, meta = current(), array._layout
    home = array._storage.device
    if home is context.gpu or meta.is_empty or home not in context.runtime.gpus:
        return astype(array, meta.dtype, order)
    with context.on_device(home.index):
        staged = astype(array, meta.dtype, order, None)
    if not staged._layout.is_surely_contiguous("CF"):
        raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
    result = allocate(staged._layout, ndarray)
    memcpy(staged, result)
    return result


def contiguous(array: ndarray, order: str = "C") -> ndarray:
    """The array itself if it is dense in that order, else a copy that is."""
    return astype(array, array._layout.dtype, order, None)


def as_contiguous(array: ndarray, dtype: Any, order: str) -> ndarray:
    """`ascontiguousarray` and `asfortranarray`, which never return a 0-d array."""
    target = array._layout.dtype if dtype is None else as_dtype(dtype)
    if array.ndim:
        return astype(array, target, order, None)
    if target is array._layout.dtype:
        return views.reshape(array, (1,))
    return copy_as(array, infer("cupy.empty", target, order, 1))


def flatten(array: ndarray, order: Any) -> ndarray:
    result = copy(views.in_walking_order(array, order))
    dtype = array._layout.dtype
    result._layout = tensor_meta((array._layout.size,), (dtype.itemsize,), dtype)
    return result


def fill(array: ndarray, value: Any) -> None:
    source = as_device_array(value)
    if source is not None:
        if source.ndim:
            raise ValueError("non-scalar cupy.ndarray cannot be used for fill")
        value = astype(source, array._layout.dtype, "K", None)
        # CuPy tests the value against zero on the host, which waits for the GPU.
        equals_zero = value == 0
        equals_zero._transfer_to_host("ndarray.fill")
        del equals_zero
    elif not isinstance(value, Symbolic):
        value = np.asarray(value, dtype=array.dtype)
        if value.ndim:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        value = value[()]
        if array._layout.dtype.kind != "V" and value == 0 and array._layout.c_contiguous:
            memset(array)
            return
    _fill(value, array)
