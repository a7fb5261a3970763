"""Between the host and the device: `cupy.array`, `ndarray.get` and `ndarray.set`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gpufake.cupy._core import copies
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype, numpy_dtype
from gpufake.cupy._core.interchange import described_dtype
from gpufake.cupy._core.operands import as_device_array
from gpufake.cupy._core.queues import DEFAULTS, copy_stream, stream_at
from gpufake.cupy._core.syncdetect import declare_synchronize
from gpufake.machine import reads
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import allocate, infer, launch
from gpufake.machine.gpu import Gpu
from gpufake.machine.host_access import note_access, note_copy
from gpufake.machine.pinned import PINNED
from gpufake.machine.runtime import activated, current
from gpufake.machine.streams import Stream
from gpufake.machine.values import HostArray
from gpufake.rules.cupy.axes import normalize_order
from gpufake.rules.plan import Engine
from gpufake.symbolic.sizes import Symbolic, expect_same

# Past this size a host array is not cast, since the copy could take more RAM than the whole run.
_EAGER_CAST_BYTES = 1 << 20


def upload(target: ndarray, host: HostArray, stream: Stream | None = None) -> None:
    """Copy a host array of the same shape into a dense device array."""
    is_pageable = _is_pageable(host)
    plan = infer("cupy.memcpy", Engine.UPLOAD, is_pageable, target._layout)
    launch(plan, (target,), ndarray, _store, (host,), stream)
    if is_pageable:
        context = current()
        context.runtime.stage(host.nbytes, stream or context.stream)


def _is_pageable(host: HostArray | None) -> bool:
    return host is None or not PINNED or host.ctypes.data not in PINNED


def _note_upload(
    target: ndarray, host: HostArray, stream: Stream, *, is_held: bool = False
) -> None:
    """CuPy copies straight from an array of the right type and order. It first copies any other."""
    if not PINNED or (address := host.ctypes.data) not in PINNED:
        return
    is_in_order = (
        host.flags.c_contiguous if target._layout.c_contiguous else host.flags.f_contiguous
    )
    if is_in_order and host.dtype == target.dtype:
        note_copy(current(), stream, address, host.nbytes, owner=host, is_held=is_held)
    else:
        note_access(host, writes=False)


@overwrites
def _store(host: HostArray, target: HostArray) -> None:
    np.copyto(target, host, casting="unsafe")


def download(
    source: ndarray, reason: str | None, stream: Stream | None = None, into: HostArray | None = None
) -> None:
    """Log a copy to the host and, given a reason, the wait for it. No values are read."""
    plan = infer("cupy.memcpy", Engine.DOWNLOAD, _is_pageable(into), source._layout)
    launch(plan, (source,), stream=stream)
    if reason is not None:
        context = current()
        context.runtime.synchronize(stream or context.stream, reason)


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    *,
    blocking: bool = False,
) -> ndarray:
    if subok:
        raise NotImplementedError("CuPy does not support subok")
    order = "K" if order is None else order
    source = as_device_array(obj)
    if source is not None:
        return _from_device(source, dtype, copy, order, ndmin)
    nesting = _nested_arrays(obj) if isinstance(obj, list | tuple) else None
    if nesting is not None and nesting.on_device:
        result = _from_device_arrays(obj, nesting, dtype, order, ndmin)
    elif nesting is not None and ndmin > len(nesting.shape):
        raise ValueError("Output array has wrong dimensionality")  # CuPy trips over this case.
    elif nesting is not None:
        result = _from_host(obj, dtype, _nested_order(order), ndmin)
    else:
        letter = normalize_order(order)
        if letter in "CF" and len(order) > 1:
            _refuse_long_order(obj, order, ndmin)
        result = _from_host(obj, dtype, letter, ndmin)
        blocking = blocking and result.ndim > 0  # A scalar is filled in, with no copy to wait for.
    if blocking:
        context = current()
        context.runtime.synchronize(context.stream, "a blocking upload")
    return result


def _nested_order(order: Any) -> str:
    return "F" if order[:1] in ("F", "f") else "C"


def _refuse_long_order(obj: Any, order: str, ndmin: int) -> None:
    """CuPy reads only an order's first letter, but NumPy gets all of it when data is staged."""
    if not isinstance(obj, np.ndarray) or ((obj.ndim or ndmin) and obj.ctypes.data not in PINNED):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got '{order}')")


def _from_device(source: ndarray, dtype: Any, copy: Any, order: Any, ndmin: int) -> ndarray:
    target = source._layout.dtype if dtype is None else as_dtype(dtype)
    if source._storage.device is current().gpu:
        result = copies.astype(source, target, order, copy)
    else:
        result = copies.astype(source.copy(order), target, "K", None)
    if ndmin > result.ndim:
        result = result.view() if result is source else result
        result.shape = (1,) * (ndmin - result.ndim) + result.shape
    return result


def _from_host(obj: Any, dtype: Any, order: str, ndmin: int) -> ndarray:
    dtype = None if dtype is None else numpy_dtype(dtype)
    is_host_array = isinstance(obj, np.ndarray)
    is_known = current().runtime.shape_env is None or not holds_symbols(obj)
    given, obj = obj, obj if is_known else without_symbols(obj)
    if order in "KA":
        order = "F" if is_host_array and obj.flags.fnc else "C"
    casts_later = is_host_array and obj.nbytes > _EAGER_CAST_BYTES and obj.dtype.kind in "biuf"
    host = np.array(obj, dtype=None if casts_later else dtype, copy=None, ndmin=ndmin)
    if is_host_array and (host.dtype != obj.dtype or not host.ndim):
        note_access(np.asarray(obj), writes=False)
    described = host.dtype if dtype is None else dtype
    target = as_dtype(described if described.isnative else described.newbyteorder("="))
    result = allocate(infer("cupy.empty", target, order, *host.shape), ndarray)
    if not host.ndim:
        result.fill(host if is_known else given)
    elif is_known:
        # CuPy first copies pageable memory to a pinned buffer of its own.
        if _is_pageable(host):
            current().runtime.stage(result.nbytes, None)
        plan = infer("cupy.memcpy", Engine.UPLOAD, False, result._layout)
        launch(plan, (result,), ndarray, _store, (host,))
        _note_upload(result, host, current().stream, is_held=True)
    else:
        current().runtime.stage(result.nbytes, None)
        launch(infer("cupy.memcpy", Engine.UPLOAD, False, result._layout), (result,))
    return result


def holds_symbols(obj: Any) -> bool:
    if isinstance(obj, list | tuple):
        return any(map(holds_symbols, obj))
    return isinstance(obj, Symbolic)


def without_symbols(obj: Any) -> Any:
    """Data of the same shape and type, from which NumPy can work those out."""
    if isinstance(obj, list | tuple):
        return list(map(without_symbols, obj))
    return obj.python_type() if isinstance(obj, Symbolic) else obj


def specialized(obj: Any) -> Any:
    """Data for NumPy to compute with: each symbol gives way to its value, under a guard."""
    if isinstance(obj, list | tuple):
        return list(map(specialized, obj))
    return obj.python_type(obj) if isinstance(obj, Symbolic) else obj


class _Nesting(NamedTuple):
    shape: tuple[int, ...]
    on_device: bool
    dtype: np.dtype[Any]


def _nested_arrays(obj: Any) -> _Nesting | None:
    """What nested lists make, if they hold only arrays of one shape, on one side."""
    if isinstance(obj, ndarray | np.ndarray):
        return _Nesting(obj.shape, isinstance(obj, ndarray), obj.dtype)
    if not isinstance(obj, list | tuple):
        if hasattr(obj, "__cupy_get_ndarray__"):
            return _Nesting(obj.shape, True, obj.dtype)
        interface = getattr(obj, "__cuda_array_interface__", None)
        return interface and _Nesting(interface["shape"], True, described_dtype(interface))
    if not obj:
        return None
    first = _nested_arrays(obj[0])
    if first is None:
        return None
    parts = [first, *map(_nested_arrays, obj[1:])]
    alike = [
        part
        for part in parts
        if part is not None
        and part.on_device == first.on_device
        and expect_same(part.shape, first.shape)
    ]
    if len(alike) < len(parts):
        return None
    dtype = reduce(np.promote_types, (part.dtype for part in alike))
    return _Nesting((len(obj), *first.shape), first.on_device, dtype)


def _leaves(obj: Any) -> Iterator[ndarray]:
    if (leaf := as_device_array(obj)) is not None:
        yield leaf if leaf.ndim else leaf.reshape(1)
    else:
        for item in obj:
            yield from _leaves(item)


def _from_device_arrays(obj: Any, nesting: _Nesting, dtype: Any, order: Any, ndmin: int) -> ndarray:
    joined = ndarray._concatenate(list(_leaves(obj)))
    joined = joined.reshape((1,) * (ndmin - len(nesting.shape)) + nesting.shape)
    return joined.astype(
        nesting.dtype if dtype is None else dtype, _nested_order(order), copy=False
    )


def get(
    source: ndarray,
    stream: Any = None,
    order: Any = "C",
    out: Any = None,
    blocking: bool = True,
    reason: str = "ndarray.get",
) -> HostArray:
    home = source._storage.device
    assert isinstance(home, Gpu)
    if home.runtime is not current().runtime:  # Looking at a result after its machine's block.
        with activated(home.runtime):
            return get(source, stream, order, out, blocking, reason)
    if out is not None:
        order = _order_for_out(source, out)
    elif source._layout.is_empty:
        return np.empty(tuple(map(int, source.shape)), source.dtype)
    elif (order := order.upper()) == "A":
        order = "F" if source._layout.f_contiguous else "C"
    elif order not in ("C", "F"):
        raise ValueError(f"unsupported order: {order}")
    # Only a copy into pinned memory can return before it is done.
    waits = blocking or out is None or out.ctypes.data not in PINNED
    staged = stage_download(source, stream, order, reason if waits else None, out)
    if out is None:
        return reads.read_array(staged, order)
    plain = np.asarray(out)
    queue = None if waits else _stream_on(home.index, stream)
    deliver(staged, plain, queue, owner=plain)
    result: HostArray = out
    return result


def deliver(source: ndarray, host: HostArray, queue: Stream | None, owner: object = None) -> None:
    """Write a download's values. Give its `queue` if the host has not waited for it."""
    store = partial(reads.read_into, source, host)
    if queue is None:
        note_access(host, writes=True)
        store()
    else:
        note_copy(current(), queue, host.ctypes.data, host.nbytes, store=store, owner=owner)


def stage_download(
    source: ndarray, stream: Any, order: str, reason: str | None, into: HostArray | None = None
) -> ndarray:
    """All the device does for a download. Returns the dense array that was copied."""
    context, home = current(), source._storage.device
    queue = _stream_on(home.index, stream)
    meta = source._layout
    if not (meta.c_contiguous if order == "C" else meta.f_contiguous):
        if queue.device is not home:
            raise RuntimeError(
                f"The device that the stream is created on ({queue.device.index}) "
                f"does not match with the current device ({home.index})"
            )
        with context.on_device(home.index), context.on_stream(queue):
            source = copies.contiguous(source, order)
    declare_synchronize()
    download(source, reason, queue, into)
    return source


def _stream_on(device: int, stream: Any) -> Stream:
    """CuPy picks the stream first. On the array's device, a default one means that device's."""
    context = current()
    if stream is None and context.gpu.index == device:
        return context.stream
    chosen = context.stream
    with context.on_device(device):
        if stream is not None:
            return copy_stream(stream)
        return stream_at(DEFAULTS[chosen.kind]) if chosen.kind in DEFAULTS else chosen


def _order_for_out(source: ndarray, out: Any) -> str:
    _check_host_array(source, out, "obtained from")
    if out.flags.f_contiguous and source._layout.f_contiguous:
        return "F"
    if not out.flags.forc:
        raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
    return "C" if out.flags.c_contiguous else "F"


def set_from_host(target: ndarray, host: Any, stream: Any = None) -> None:
    _check_host_array(target, host, "set to")
    if not target._layout.is_surely_contiguous("CF"):
        raise RuntimeError("Cannot set to non-contiguous array")
    host, queue = np.asarray(host), _stream_on(target._storage.device.index, stream)
    upload(target, host, queue)
    _note_upload(target, host, queue)


def _check_host_array(device_array: ndarray, host: Any, relation: str) -> None:
    if not isinstance(host, np.ndarray):
        raise TypeError(f"Only numpy.ndarray can be {relation} cupy.ndarray")
    if host.dtype != device_array.dtype:
        raise TypeError(f"{host.dtype} array cannot be {relation} {device_array.dtype} array")
    if not expect_same(host.shape, device_array.shape):
        raise ValueError(f"Shape mismatch. Device shape: {device_array.shape}, host: {host.shape}")
