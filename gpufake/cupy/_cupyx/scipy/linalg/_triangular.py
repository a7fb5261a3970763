"""Triangular systems."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.transfers import array
from gpufake.cupy._routines import creation
from gpufake.cupy.linalg import _library as library
from gpufake.cupy.linalg import _on_host as on_host
from gpufake.cupy.linalg._arguments import require_arrays, require_finite
from gpufake.cupy.linalg._library import flipped
from gpufake.errors import UnsupportedError
from gpufake.symbolic.sizes import expect, expect_same

_NAME = "cupyx.scipy.linalg.solve_triangular"
_OPERATIONS = {"N": 0, "T": 1, "C": 2, 0: 0, 1: 1, 2: 2}


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = False,
) -> ndarray:
    require_arrays(a, b)
    if a.ndim < 2 or not expect(a.shape[-2] == a.shape[-1]):
        raise ValueError("expected one square matrix or a batch of square matrices")
    if a.ndim == 2 and not b.ndim:
        raise TypeError("len() of unsized object")
    if not expect_same(a.shape[:-1], b.shape[: a.ndim - 1]) or b.ndim > a.ndim:
        raise ValueError(f"incompatible dimensions: {a.shape} and {b.shape}")
    if a.ndim > 2 and a._layout.is_empty:
        raise UnsupportedError(f"{_NAME} of an empty stack")
    if trans not in _OPERATIONS:
        raise TypeError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    operation, dtype = _OPERATIONS[trans], np.promote_types(a.dtype.char, np.float32)
    for each in (a, b):
        if check_finite and each.dtype.kind == "f":
            require_finite(each)

    def substitute(matrices: ndarray, columns: ndarray) -> None:
        is_lower = bool(lower) != bool(operation)
        compute = partial(on_host.trsm, is_lower, bool(unit_diagonal), operation == 2)
        used = flipped(matrices) if operation else matrices
        library.run("trsm", compute, "ru", used, columns, k=columns.shape[-1])

    if a.ndim == 2:
        a = array(a, dtype, None, "F")
        solution = b = array(b, dtype, None if overwrite_b else True, "F")
        substitute(a, library.as_columns(solution))
        return solution
    count, k = prod(a.shape[:-2]), b.shape[-1] if b.ndim == a.ndim else 1
    if operation == 2 and dtype.kind == "c":
        stack = flipped(creation.ascontiguousarray(flipped(library.as_stack(a)), dtype))
    else:
        stack = creation.ascontiguousarray(library.as_stack(a), dtype)
    rows = creation.ascontiguousarray(flipped(b.reshape(count, a.shape[-1], k)), dtype)
    if rows._storage is b._storage and not overwrite_b:
        rows = rows.copy()
    library.require_right_sides(k)
    _tables = library.addresses(count), library.addresses(count)
    substitute(stack, flipped(rows))
    return flipped(rows).reshape(b.shape)
