"""`--values symbolic`: symbols for the sizes and scalars that depend on unknown values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufake.machine.reads import promised_limit
from gpufake.machine.values import UnknownSize
from gpufake.meta.tensor import FakeTensor
from gpufake.sites import SITES
from gpufake.symbolic.sizes import Size

if TYPE_CHECKING:
    from gpufake.symbolic.environment import ShapeEnv


class Unknowns:
    """`shape_env` is called only once a symbol is needed, since making one loads sympy."""

    def __init__(self, shape_env: Callable[[], ShapeEnv]) -> None:
        self._shape_env = shape_env

    def size(self, size: UnknownSize) -> Size:
        def make() -> Any:
            origin = f"the size of the result of {size.operation}"
            return self._shape_env().unknown(origin, int, size.low, size.high)

        symbol: Size = _memoised(size.source, (size.quantity, size.low), make)
        return symbol

    def value(self, tensor: FakeTensor) -> Any:
        """None for a complex number, which no symbol stands for."""
        dtype, made = tensor._layout.dtype, tensor._storage.allocation
        if dtype.kind == "c":
            return None
        origin = "the value of an array" + (f" allocated at {SITES[made.site]}" if made else "")

        def make() -> Any:
            if dtype.kind not in "iu":
                return self._shape_env().unknown(origin, bool if dtype.kind == "b" else float)
            limits, limit = np.iinfo(dtype.numpy), promised_limit(tensor)
            ends = (limits.min, limits.max) if limit is None else (0, limit - 1)
            return self._shape_env().unknown(origin, int, *ends)

        return _memoised(tensor, "value", make)


def _memoised(tensor: FakeTensor, question: Any, make: Callable[[], Any]) -> Any:
    """The same symbol for the same question, until the storage is written through any view."""
    storage, meta = tensor._storage, tensor._layout
    if storage.symbols is None or storage.symbols[0] != storage.version:
        storage.symbols = (storage.version, {})
    symbols = storage.symbols[1]
    key = (question, meta.shape, meta.strides, meta.dtype, tensor._offset)
    if key not in symbols:
        symbols[key] = make()
    return symbols[key]
