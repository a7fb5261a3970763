"""What the host gets when it looks at device values, whether or not they are known."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, known_values
from gpufake.meta.tensor import FakeTensor
from gpufake.sites import call_site
from gpufake.symbolic.sizes import Size


def read_array(tensor: FakeTensor, order: Any = "C") -> HostArray:
    """A host copy of the values; zeros, and a finding, unless all are known."""
    known = known_values(tensor)
    if known is not None:
        return known.copy(order)
    _note_placeholder("the values read here are not computed, so the program got zeros")
    meta = tensor._meta
    shape = tuple(map(int, meta.shape))
    try:
        # The system hands out zero pages lazily, so this takes no RAM until it is written.
        return np.zeros(shape, meta.dtype.numpy, order)
    except MemoryError:
        name = f"a download of {meta.nbytes:,} bytes"
        raise UnsupportedError(name, "this host has too little memory") from None


def read_into(tensor: FakeTensor, target: HostArray) -> None:
    """`read_array`, into an existing host array of the same shape."""
    known = known_values(tensor)
    if known is None:
        _note_placeholder("the values read here are not computed, so the program got zeros")
    # Writing zeros over untouched zero pages would make them take RAM.
    if known is not None or target.any():
        target[...] = 0 if known is None else known


def unknown_size(operation: str, source: FakeTensor, low: Size, high: Size | None) -> Size:
    """A size that depends on values of `source` that are not known. It takes its upper bound."""
    if high is None:
        raise UnsupportedError(
            f"{operation} of values that are not computed", "the size of its result has no bound"
        )
    _note_placeholder(
        f"the size of the result of {operation} depends on values that are not computed, "
        "so it took its upper bound"
    )
    return high


def _note_placeholder(message: str) -> None:
    runtime = current().runtime
    runtime.placeholder_read = site = call_site()
    runtime.note("placeholder", "warning", message, site)
