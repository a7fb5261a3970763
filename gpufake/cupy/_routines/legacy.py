"""Names that NumPy 2 removed or moved, and that CuPy keeps."""

from __future__ import annotations

import warnings
from typing import Any, NoReturn

import numpy as np
from numpy.lib.npyio import DataSource
from numpy.rec import format_parser

from gpufake.cupy._core import dlpack
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.interchange import expose
from gpufake.cupy._routines import creation, reductions, scans, sorting
from gpufake.cupy._routines.reductions import all as alltrue
from gpufake.cupy._routines.reductions import any as sometrue
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Size

__all__ = [
    "DataSource",
    "alltrue",
    "asfarray",
    "byte_bounds",
    "cumproduct",
    "disp",
    "find_common_type",
    "format_parser",
    "fromDlpack",
    "get_array_wrap",
    "issctype",
    "issubclass_",
    "issubsctype",
    "msort",
    "obj2sctype",
    "product",
    "safe_eval",
    "sctype2char",
    "set_string_function",
    "sometrue",
]


def warn_deprecated(name: str, instead: str, category: type[Warning] = DeprecationWarning) -> None:
    message = f"{name} is deprecated. Please use {instead} instead."
    warnings.warn(message, category, stacklevel=program_stack_level())


def product(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> ndarray:
    warn_deprecated("product", "`prod`")
    return reductions.prod(a, axis, dtype, out, keepdims)


def cumproduct(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
    warn_deprecated("cumproduct", "`cumprod`")
    return scans.cumprod(a, axis, dtype, out)


def msort(a: Any) -> ndarray:
    warn_deprecated("msort", "cupy.sort(a, axis=0)")
    return sorting.sort(a, axis=0)


def asfarray(a: Any, dtype: Any = np.float64) -> ndarray:
    return creation.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def byte_bounds(a: Any) -> tuple[Size, Size]:
    if not isinstance(a, ndarray):
        raise TypeError(f"expected a cupy.ndarray, not {type(a).__name__}")
    start, (low, high) = expose(a._storage) + a._offset, a._layout.extent
    return start + low, start + high


def to_capsule(array: ndarray) -> object:
    warn_deprecated("toDlpack", "cupy.from_dlpack()", np.exceptions.VisibleDeprecationWarning)
    return dlpack.capsule_of(array)


def fromDlpack(dltensor: Any) -> ndarray:
    warn_deprecated("fromDlpack", "cupy.from_dlpack()", np.exceptions.VisibleDeprecationWarning)
    return dlpack.consume(dltensor)


def issubclass_(arg1: Any, arg2: Any) -> bool:
    try:
        return issubclass(arg1, arg2)
    except TypeError:
        return False


def obj2sctype(rep: Any, default: Any = None) -> Any:
    if issubclass_(rep, np.generic):
        return rep
    try:
        return (rep.dtype if isinstance(rep, np.ndarray) else np.dtype(rep)).type
    except (TypeError, ValueError, SyntaxError):
        return default


def issubsctype(arg1: Any, arg2: Any) -> bool:
    return issubclass(obj2sctype(arg1), obj2sctype(arg2))


def issctype(rep: Any) -> bool:
    return isinstance(rep, type | np.dtype) and obj2sctype(rep) not in (None, np.object_)


def sctype2char(sctype: Any) -> str:
    scalar_type = obj2sctype(sctype)
    if scalar_type is None:
        raise ValueError("unrecognized type")
    return str(np.dtype(scalar_type).char)


def _removed(instead: str) -> RuntimeError:
    """CuPy's own refusal, which the program would meet on a real GPU too."""
    return RuntimeError(f"This function has been removed in NumPy v2.\nUse {instead} instead.\n")


def find_common_type(*args: Any, **kwds: Any) -> NoReturn:
    raise _removed("`promote_types` or `result_type`")


def set_string_function(*args: Any, **kwds: Any) -> NoReturn:
    raise _removed("`np.set_printoptions`")


def get_array_wrap(*args: Any, **kwds: Any) -> NoReturn:
    raise _removed("<no replacement>")


def disp(*args: Any, **kwds: Any) -> NoReturn:
    raise _removed("your own print function")


def safe_eval(*args: Any, **kwds: Any) -> NoReturn:
    raise _removed("`ast.literal_eval`")
