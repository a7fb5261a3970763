"""What CuPy takes from NumPy unchanged, and functions that launch nothing."""

from __future__ import annotations

import builtins
import sys
from typing import Any

import numpy as np
from numpy import (
    bool_,
    broadcast_shapes,
    byte,
    cdouble,
    complex64,
    complex128,
    complexfloating,
    csingle,
    double,
    dtype,
    e,
    euler_gamma,
    finfo,
    float16,
    float32,
    float64,
    floating,
    generic,
    get_printoptions,
    half,
    iinfo,
    index_exp,
    inexact,
    inf,
    int8,
    int16,
    int32,
    int64,
    int_,
    intc,
    integer,
    intp,
    isdtype,
    issubdtype,
    iterable,
    long,
    longlong,
    mintypecode,
    nan,
    ndindex,
    newaxis,
    number,
    pi,
    printoptions,
    promote_types,
    s_,
    set_printoptions,
    short,
    signedinteger,
    single,
    typename,
    ubyte,
    uint,
    uint8,
    uint16,
    uint32,
    uint64,
    uintc,
    uintp,
    ulong,
    ulonglong,
    unsignedinteger,
    ushort,
)
from numpy import bool_ as bool
from numpy import complex64 as singlecomplex
from numpy import complex128 as cfloat
from numpy import complex128 as complex_
from numpy import float64 as float_

from gpufake.cupy import cuda
from gpufake.cupy._core import hazards, transfers
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dlpack import from_dlpack
from gpufake.cupy._core.operands import as_device_array, is_scalar
from gpufake.cupy._fusion.values import Traced
from gpufake.cupy.cuda import is_available
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.meta.tensor import bounds_overlap
from gpufake_kernels.overlap import OverlapTooHard

__all__ = [
    "NAN",
    "NINF",
    "NZERO",
    "PINF",
    "PZERO",
    "Inf",
    "Infinity",
    "NaN",
    "base_repr",
    "binary_repr",
    "bool",
    "bool_",
    "broadcast_shapes",
    "byte",
    "can_cast",
    "cdouble",
    "cfloat",
    "common_type",
    "complex64",
    "complex128",
    "complex_",
    "complexfloating",
    "csingle",
    "double",
    "dtype",
    "e",
    "euler_gamma",
    "finfo",
    "float16",
    "float32",
    "float64",
    "float_",
    "floating",
    "from_dlpack",
    "generic",
    "get_array_module",
    "get_default_memory_pool",
    "get_default_pinned_memory_pool",
    "get_printoptions",
    "half",
    "iinfo",
    "index_exp",
    "inexact",
    "inf",
    "infty",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "intc",
    "integer",
    "intp",
    "is_available",
    "isdtype",
    "isscalar",
    "issubdtype",
    "iterable",
    "long",
    "longlong",
    "may_share_memory",
    "min_scalar_type",
    "mintypecode",
    "nan",
    "ndindex",
    "newaxis",
    "number",
    "pi",
    "printoptions",
    "promote_types",
    "result_type",
    "s_",
    "set_printoptions",
    "shares_memory",
    "short",
    "signedinteger",
    "single",
    "singlecomplex",
    "typename",
    "ubyte",
    "uint",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uintc",
    "uintp",
    "ulong",
    "ulonglong",
    "unsignedinteger",
    "ushort",
]  # fmt: skip

PINF = Inf = Infinity = infty = inf
NINF = -inf
NAN = NaN = nan
PZERO = 0.0
NZERO = -0.0


def _dtype_if_array(value: Any) -> Any:
    return value.dtype if isinstance(value, ndarray) else value


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*map(_dtype_if_array, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> builtins.bool:
    return np.can_cast(_dtype_if_array(from_), to, casting)


def common_type(*arrays: Any) -> Any:
    if any(array.dtype.kind == "b" for array in arrays):
        raise TypeError("can't get common type for non-numeric array")
    inexact_types = [float64 if array.dtype.kind in "iu" else array.dtype for array in arrays]
    return np.result_type(*inexact_types).type if arrays else float16


def min_scalar_type(a: Any) -> np.dtype[Any]:
    """A device array keeps its type, even with no axes, since its value would need a download."""
    array = as_device_array(a)
    nesting = transfers._nested_arrays(a if array is None else array)
    return np.min_scalar_type(a) if nesting is None or not nesting.on_device else nesting.dtype


def isscalar(element: Any) -> builtins.bool:
    return is_scalar(element)


def binary_repr(num: Any, width: Any = None) -> str:
    return np.binary_repr(num, width)


def base_repr(number: Any, base: Any = 2, padding: Any = 0) -> str:
    return np.base_repr(number, base, padding)


def get_array_module(*args: Any) -> Any:
    is_sparse = getattr(sys.modules.get("gpufake.cupy._cupyx.scipy.sparse"), "issparse", None)
    for arg in args:
        is_traced = isinstance(arg, Traced) and arg.is_array
        if isinstance(arg, ndarray) or is_traced or (is_sparse and is_sparse(arg)):
            return sys.modules["gpufake.cupy"]
    return np


def get_default_memory_pool() -> cuda.MemoryPool:
    return cuda.memory.DEFAULT_POOL


def get_default_pinned_memory_pool() -> cuda.PinnedMemoryPool:
    return cuda.pinned_memory.DEFAULT_POOL


def _require_arrays(*arrays: Any) -> None:
    for array in arrays:
        if not isinstance(array, ndarray):
            raise TypeError(f"expected a cupy.ndarray, not {type(array).__name__}")


def may_share_memory(a: Any, b: Any, max_work: Any = None) -> builtins.bool:
    if max_work is not None:
        raise NotImplementedError("Only supported for `max_work` is `None`")
    _require_arrays(a, b)
    return bounds_overlap(a, b)


def shares_memory(a: Any, b: Any, max_work: Any = None) -> builtins.bool:
    """CuPy sorts every element's address on the GPU. Here the layouts give the answer."""
    if a is b and a.size != 0:
        return True
    if max_work == "MAY_SHARE_BOUNDS":
        return may_share_memory(a, b)
    if max_work not in (None, "MAY_SHARE_EXACT"):
        raise NotImplementedError("Not supported for integer `max_work`.")
    _require_arrays(a, b)
    context = current()
    message = "the figures leave out the kernels and temporary arrays of cupy.shares_memory"
    context.runtime.note("estimate", "note", message)
    context.runtime.synchronize(context.stream, "cupy.shares_memory")
    try:
        return hazards.shares_bytes(a, b)
    except OverlapTooHard:
        raise UnsupportedError("cupy.shares_memory of views with such intricate strides") from None
