"""Converting values on the host as a GPU converts them."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.machine.computation import is_computing
from gpufake.machine.storage_bytes import HostArray, UndefinedValueError


def assign(target: HostArray, value: Any) -> None:
    """`target[...] = value`, cast as a GPU casts."""
    value = np.asarray(value)
    if value.dtype != target.dtype:
        if value.dtype.kind == "c" and target.dtype.kind not in "bc":
            value = value.real
        if value.dtype.kind not in "biu" and target.dtype.kind in "iu" and value.size:
            if is_computing() and _cast_fits(target, value):
                return
            limits = np.iinfo(target.dtype)
            if not (limits.min - 1 < float(value.min()) and float(value.max()) < limits.max + 1):
                if not is_computing():
                    raise UndefinedValueError("C++ leaves this conversion to an integer undefined")
                value = _saturated(value, target.dtype)
    np.copyto(target, value, casting="unsafe")


def _cast_fits(target: HostArray, value: HostArray) -> bool:
    """Try the cast, for the types whose overflow the processor flags. It saves two passes."""
    if value.dtype.char not in "fd" or target.dtype.kind != "i" or target.itemsize < 4:
        return False
    try:
        with np.errstate(invalid="raise"):
            np.copyto(target, value, casting="unsafe")
    except FloatingPointError:
        return False
    return True


def _saturated(value: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """What PTX's `cvt.rzi` gives. Narrower integers are cut from its 32-bit result."""
    wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    limits = np.iinfo(wide)
    exact = value.astype(np.float64)
    result = exact.astype(wide)
    result[exact <= limits.min] = limits.min
    result[exact >= float(limits.max)] = limits.max
    top_bit = limits.min or limits.max // 2 + 1
    result[np.isnan(exact)] = top_bit if 8 in (value.itemsize, wide.itemsize) else 0
    return result
