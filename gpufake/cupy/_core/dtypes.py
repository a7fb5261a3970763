"""From whatever a program passes as a dtype to the ones that CuPy supports."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.errors import UnsupportedError
from gpufake.meta.dtypes import BFLOAT16, BY_NAME, DType, record_type

_resolved: dict[Any, DType] = {}


def numpy_dtype(spec: Any) -> np.dtype[Any]:
    """NumPy knows names like "bfloat16" once ml_dtypes is loaded, which CuPy does on import."""
    if isinstance(spec, str) and spec in BY_NAME:
        return BY_NAME[spec].numpy
    described: np.dtype[Any] = np.dtype(spec)
    return described


def as_dtype(spec: Any, *, for_view: bool = False) -> DType:
    """CuPy allocates no float8 arrays, but it lets a view be of any type."""
    try:
        return _resolved[spec]
    except KeyError:  # A list of fields raises TypeError, as in CuPy. Dask's `unique` needs that.
        pass
    if isinstance(spec, DType):
        return spec
    described = numpy_dtype(spec)
    dtype = BY_NAME.get(described.name) if described.isnative else None
    if dtype is not None and (dtype.in_numpy or dtype is BFLOAT16):
        if isinstance(spec, str | type | np.dtype | None):
            _resolved[spec] = dtype
        return dtype
    if dtype is not None and for_view:
        return dtype
    is_record = issubclass(described.type, np.void) and not described.hasobject
    if is_record and described.itemsize and described.subdtype is None:
        return record_type(described)
    if not described.isnative and not for_view:
        raise ValueError(f"Unsupported dtype {described} with big-endian byte-order")
    if for_view and described.kind in "mMSU" and described.isnative and described.itemsize:
        return record_type(described)  # It can be viewed and downloaded, but no kernel takes it.
    if for_view:
        raise UnsupportedError(f"cupy arrays of dtype {described}")
    raise ValueError(f"Unsupported dtype {described}")


def promote(first: DType, second: DType) -> DType:
    return first if first is second else as_dtype(np.promote_types(first.numpy, second.numpy))
