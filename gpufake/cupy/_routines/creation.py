"""New arrays: of a shape, like another, over a range, or from existing data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.fusing import current_tracer
from gpufake.cupy._core.operands import convert_scalar, require_array
from gpufake.cupy._core.transfers import array, without_symbols
from gpufake.cupy._core.ufunc_values import counted_blocks
from gpufake.machine import reads
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import allocate, infer
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import UINT8
from gpufake.meta.layout import TensorMeta, tensor_meta
from gpufake.rules.cupy.layout import resolve_order
from gpufake.rules.shapes import expect_unstretched, stretches
from gpufake.symbolic.sizes import (
    Size,
    Symbolic,
    as_size,
    assume_or_false,
    expect,
    guard_or_false,
    known_true,
    sym_max,
)

__all__ = [
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "asnumpy",
    "astype",
    "copy",
    "copyto",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "ones",
    "ones_like",
    "require",
    "zeros",
    "zeros_like",
]

# Of a shape


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    return ndarray(shape, dtype, None, None, order)


def zeros(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    result = empty(shape, dtype, order)
    copies.memset(result)
    return result


def ones(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    result = empty(shape, dtype, order)
    result.fill(1)
    return result


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> ndarray:
    if dtype is None:
        sample = without_symbols(fill_value)
        dtype = (sample if isinstance(sample, ndarray) else np.asarray(sample)).dtype
    result = empty(shape, dtype, order)
    copyto(result, fill_value, "unsafe")
    return result


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> ndarray:
    result = zeros((N, N if M is None else M), dtype, order)
    result.diagonal(k).fill(1)
    return result


def identity(n: Any, dtype: Any = float) -> ndarray:
    return eye(n, dtype=dtype)


# Like another


def empty_like(
    prototype: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> ndarray:
    if subok is not None:
        raise TypeError("subok is not supported yet")
    dtype = prototype.dtype if dtype is None else dtype
    order = order.upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order not understood: {order}")
    sizes = None if shape is None else views.unpack_sizes(shape)
    if order == "K" and sizes is not None and len(sizes) != prototype.ndim:
        order = "C"
    # CuPy tests `shape` for truth, so () and 0 stand for the prototype's.
    if sizes is None or not (isinstance(shape, Symbolic) or shape):
        sizes = prototype.shape
    is_on_device = isinstance(prototype, ndarray)
    order = resolve_order(prototype._layout if is_on_device else prototype.flags, order)
    meta: TensorMeta = infer("cupy.empty", as_dtype(dtype), order, *sizes)
    if order == "K":
        if is_on_device:
            like = prototype._layout
        else:  # Only the order of its strides counts.
            like = tensor_meta(prototype.shape, prototype.strides, UINT8)
        meta = infer("cupy.empty_like", like, meta.dtype, "K", meta.shape)
    return allocate(meta, ndarray)


def zeros_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> ndarray:
    result = empty_like(a, dtype, order, subok, shape)
    copies.memset(result)
    return result


def ones_like(
    a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
) -> ndarray:
    result = empty_like(a, dtype, order, subok, shape)
    result.fill(1)
    return result


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = None,
    shape: Any = None,
) -> ndarray:
    result = empty_like(a, dtype, order, subok, shape)
    copyto(result, fill_value, "unsafe")
    return result


# Over a range


@overwrites
def _count_up(start: HostArray, step: HostArray, out: HostArray) -> None:
    # Integers wrap as they do on the device, and half precision is computed in single.
    working = out.dtype if out.dtype.kind in "iu" or out.itemsize > 2 else np.dtype(np.float32)
    for counts, block in counted_blocks(out):
        steps = counts.astype(working, copy=False)
        steps *= step.astype(working)
        np.add(steps, start.astype(working), out=block, casting="unsafe")


_arange = builtin_kernel("cupy_arange", "T start, T step", "T out", _count_up)


def _is_kind(value: Any, python_type: type, numpy_type: type) -> bool:
    if isinstance(value, Symbolic):
        return value.python_type is python_type
    return isinstance(value, (python_type, numpy_type))


def range_length(start: Any, stop: Any, step: Any) -> Size:
    """How many steps fit before `stop`. Negative if they lead away from it."""
    if not any(isinstance(bound, Symbolic) for bound in (start, stop, step)):
        return int(np.ceil((stop - start) / step))
    span = _span(start, stop)
    are_integers = _is_kind(span, int, np.integer) and _is_kind(step, int, np.integer)
    length: Size = -(-as_size(span) // as_size(step)) if are_integers else math.ceil(span / step)
    return length


def _span(start: Any, stop: Any) -> Any:
    """`stop - start`. With a NumPy integer that can wrap or fail, and then needs the value."""
    for fixed, other in ((start, stop), (stop, start)):
        is_narrow = isinstance(fixed, np.integer) and fixed.dtype != np.int64
        if is_narrow and isinstance(other, Symbolic) and other.python_type is int:
            limits = np.iinfo(fixed.dtype)
            ends: tuple[Any, Any] = (other, stop - start)
            if not all(expect(end >= limits.min) and expect(end <= limits.max) for end in ends):
                return _span(*(x if x is fixed else int(x) for x in (start, stop)))
    return stop - start


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> ndarray:
    if stop is None:
        start, stop = 0, start
    bounds = (start, stop, 1 if step is None else step)
    step = bounds[2]
    if dtype is None:
        dtype = float if any(_is_kind(bound, float, np.floating) for bound in bounds) else int
    length, element = sym_max(range_length(*bounds), 0), as_dtype(dtype)
    if guard_or_false(length == 0):
        return empty(length, element)
    if element.kind == "b":
        if not expect(length <= 2):
            raise TypeError(
                "arange() is only supported for booleans when the result has at most length 2."
            )
        return array([start, start - step][:length], bool)
    result = empty(length, element)
    _arange(*(convert_scalar(x, element, (length,)) for x in (start, step)), result)
    if element.kind in "iu" and all(_is_kind(bound, int, np.integer) for bound in bounds):
        _promise_range(result, *map(as_size, bounds))
    return result


def _promise_range(result: ndarray, start: Size, stop: Size, step: Size) -> None:
    """A range too long to compute still bounds the sizes that depend on its values."""
    last = start + (result.size - 1) * step
    fits = known_true(stop <= np.iinfo(result.dtype).max)
    if fits and known_true(start >= 0) and known_true(step > 0):
        reads.promise_below(result, last + 1)


# From existing data


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, blocking: bool = False
) -> ndarray:
    return array(a, dtype, copy, order, blocking=blocking)


def asanyarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, blocking: bool = False
) -> ndarray:
    return array(a, dtype, copy, order, blocking=blocking)


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    return copies.as_contiguous(require_array(a), dtype, "C")


def asfortranarray(a: Any, dtype: Any = None) -> ndarray:
    return copies.as_contiguous(require_array(a), dtype, "F")


def astype(x: Any, dtype: Any, /, *, copy: Any = True) -> ndarray:
    if not isinstance(x, ndarray):
        raise TypeError(f"Input should be a CuPy array. It is a {type(x)} instead.")
    return x.astype(dtype, copy=copy)


def copy(a: Any, order: Any = "K") -> Any:
    if current_tracer():
        if order != "K":
            raise NotImplementedError("cupy.copy does not support `order` in fusion yet.")
        return copies.elementwise_copy(a)
    return a.copy(order=order)


_REQUIREMENTS = {
    "C": "C",
    "C_CONTIGUOUS": "C",
    "CONTIGUOUS": "C",
    "F": "F",
    "F_CONTIGUOUS": "F",
    "FORTRAN": "F",
    "O": "O",
    "OWNDATA": "O",
}


def require(a: Any, dtype: Any = None, requirements: Any = None) -> ndarray:
    wanted = set()
    for flag in requirements or ():
        if flag.upper() not in _REQUIREMENTS:
            raise ValueError(f'Incorrect flag "{flag}" in requirements')
        wanted.add(_REQUIREMENTS[flag.upper()])
    if {"C", "F"} <= wanted:
        raise ValueError('Cannot specify both "C" and "F" order')
    # CuPy passes the long name on, which fails for most data on the host.
    order = next((f"{flag}_CONTIGUOUS" for flag in wanted - {"O"}), "A" if wanted else "K")
    try:
        return array(a, dtype, True if "O" in wanted else None, order)
    except TypeError as error:
        raise ValueError(f'Incorrect dtype "{dtype}" provided') from error


def asnumpy(
    a: Any, stream: Any = None, order: Any = "C", out: Any = None, *, blocking: bool = True
) -> Any:
    if isinstance(a, ndarray):
        return a.get(stream, order, out, blocking)
    if hasattr(a, "__cuda_array_interface__"):
        return array(a).get(stream, order, out, blocking)
    host = np.asarray(a, order=order)
    if out is None:
        return host
    out[...] = host
    return out


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    source = _as_source(src, dst, casting)
    if current_tracer():
        if where is None:
            copies.elementwise_copy(source, dst)
        else:
            copies.where(where, source, dst, dst)
    elif where is not None:
        copies.elementwise_copy(source, dst, _where=where)
    elif assume_or_false(dst.size == 0):
        return
    elif not isinstance(source, ndarray):
        copies.elementwise_copy(source, dst)
    elif not isinstance(dst, ndarray):
        raise AttributeError("copyto cannot write to a host array; use ndarray.get(out=...)")
    elif _has_same_bytes_layout(source._layout, dst._layout):
        copies.memcpy(source, dst)
    else:
        home = dst._storage.device
        with current().on_device(home.index):
            local = source if source._storage.device is home else source.copy()
            copies.elementwise_copy(local, dst)


def _as_source(src: Any, dst: Any, casting: Any) -> Any:
    """A scalar, or an array that broadcasts to `dst`, once the cast is known to be allowed."""
    if isinstance(src, Symbolic) or type(src) in (bool, int, float, complex):
        # NumPy decides what a Python scalar may become, by its value.
        probe = src.python_type() if isinstance(src, Symbolic) else src
        np.copyto(np.empty((), dst.dtype), probe, casting=casting)
        return src
    if isinstance(src, np.ndarray):
        if src.size != 1:
            raise ValueError("non-scalar numpy.ndarray cannot be used for copyto")
        src = src.flat[0]
    is_scalar = np.isscalar(src)
    if not np.can_cast(src if is_scalar else src.dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast {src.dtype} to {dst.dtype} in {casting} casting mode")
    if is_scalar or current_tracer():
        return src
    extra = src.ndim - dst.ndim
    wanted = ((1,) * extra + dst.shape)[max(-extra, 0) :]
    for size, target in zip(src.shape, wanted, strict=True):
        if not (known_true(size == target) or stretches(size) or expect_unstretched(size, target)):
            raise ValueError(
                f"could not broadcast input array from shape {src.shape} into shape {dst.shape}"
            )
    return src.squeeze(tuple(range(extra))) if extra > 0 else src


def _has_same_bytes_layout(source: TensorMeta, target: TensorMeta) -> bool:
    if source.dtype is not target.dtype or not assume_or_false(source.size == target.size):
        return False
    return (source.c_contiguous and target.c_contiguous) or (
        source.f_contiguous and target.f_contiguous
    )
