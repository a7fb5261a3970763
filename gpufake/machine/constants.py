"""Arrays that hold one value throughout. They stay known at any size, and take no memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpufake.machine import computation
from gpufake.machine.deferral import Later, Spread
from gpufake.machine.storage_bytes import (
    Compute,
    HostArray,
    Uses,
    covers_storage,
    element_of_constant,
    fills_storage,
    hold_constant,
    is_concrete,
)
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import PARTIAL, READ, UNCERTAIN, WRITE

#: Up to this size, code that looks only at `data` finds it there.
_SMALL = 64 << 10
_ZERO = np.zeros(1, np.uint8)
#: The bytes of the one value that a tensor holds, or None if it holds several.
ElementOf: TypeAlias = Callable[[FakeTensor], HostArray | None]


def sole_element(tensor: FakeTensor) -> HostArray | None:
    storage, meta = tensor._storage, tensor._layout
    if storage.constant is not None:
        return element_of_constant(tensor)
    is_one_place = meta.extent == (0, meta.dtype.itemsize)
    if not is_one_place or storage.data is None or computation.cause_of(tensor) is not None:
        return None
    return storage.data[tensor._offset :][: meta.dtype.itemsize]


def zero(tensor: FakeTensor) -> bool:
    """Whether it is the whole of a large storage, which then becomes zeros."""
    if is_whole := is_concrete(tensor) and fills_storage(tensor) and tensor._layout.nbytes > _SMALL:
        tensor._storage.assumption = None
        hold_constant(tensor._storage, _ZERO)
    return is_whole


def compute(uses: Uses, function: Compute, later: Later) -> bool:
    """Whether every result is a constant, which it then is made."""
    results = evaluate(uses, function, later, sole_element)
    for tensor, element in results or ():
        hold_constant(tensor._storage, element)
    return results is not None


def evaluate(
    uses: Uses, function: Compute, later: Later, element_of: ElementOf
) -> list[tuple[FakeTensor, HostArray]] | None:
    """Run a launch on one element of each operand. Gives the bytes of each result's element."""
    if later.spread is Spread.VARIED:
        return None
    elements = []
    for tensor, mode in uses:
        if mode & (PARTIAL | UNCERTAIN) or tensor._layout.is_empty:
            return None
        if mode & WRITE and not covers_storage(tensor):
            return None
        size = tensor._layout.dtype.itemsize
        if (element := element_of(tensor) if mode & READ else np.zeros(size, np.uint8)) is None:
            return None
        elements.append(element.copy())
    views = [
        element.view(tensor._layout.dtype.host).reshape((1,) * tensor._layout.ndim)
        for (tensor, _), element in zip(uses, elements, strict=True)
    ]
    if not computation.succeeds(lambda: function(*later.params, *views)):
        return None
    if later.spread is Spread.SUMMED and not _scale(uses, views[-1]):
        return None
    return [(t, each) for (t, mode), each in zip(uses, elements, strict=True) if mode & WRITE]


def _scale(uses: Uses, total: HostArray) -> bool:
    source, result = uses[0][0]._layout, uses[-1][0]._layout
    if not result.dtype.in_numpy or result.dtype.kind not in "iufc":
        return False
    count = np.int64(source.size // result.size)
    with np.errstate(all="ignore"):
        total[...] = total * (count.astype(total.dtype) if total.dtype.kind in "iu" else count)
    return True
