"""The functions that reorder a matrix's axes, and that choose the type of its indices."""

from __future__ import annotations

from typing import Any

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, peek
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse

_INDEX_NAMES = {
    "csr": ("indices", "indptr"),
    "csc": ("indices", "indptr"),
    "coo": ("row", "col"),
    "dia": ("offsets",),
}


def _axes(A: Any, *axes: int) -> list[int]:
    if not issparse(A):
        raise TypeError(f"expected a sparse matrix or array, not a {type(A).__name__}")
    if not all(-2 <= axis < 2 for axis in axes):
        raise ValueError(f"axis out of range: {axes} for a sparse matrix")
    return [axis % 2 for axis in axes]


def matrix_transpose(A: Any) -> Any:
    return permute_dims(A)


def swapaxes(A: Any, axis1: int, axis2: int) -> Any:
    first, second = _axes(A, axis1, axis2)
    return A.copy() if first == second else A.transpose()


def permute_dims(A: Any, axes: Any = None, copy: bool = False) -> Any:
    order = _axes(A, *((1, 0) if axes is None else axes))
    if order == [0, 1]:
        return A.copy() if copy else A
    if order != [1, 0]:
        raise ValueError(f"axes must be a permutation of (0, 1), not {axes}")
    return A.transpose(copy=copy)


def get_index_dtype(arrays: Any = (), maxval: Any = None, check_contents: bool = False) -> Any:
    given = [arrays] if isinstance(arrays, ndarray) else list(map(cp.asarray, arrays))
    choose = _checks.narrowed_index_type if check_contents else _checks.index_type
    return choose([] if maxval is None else [maxval], given)


def safely_cast_index_arrays(A: Any, idx_dtype: Any = np.int32, msg: str = "") -> Any:
    """Unknown indices are taken to fit."""
    if A.format not in _INDEX_NAMES:
        raise TypeError(f"the format {A.format} has no index arrays")
    most, arrays = np.iinfo(idx_dtype).max, []
    for name in _INDEX_NAMES[A.format]:
        array = getattr(A, name)
        if name == "indptr" or max(A.shape) > most:
            is_too_large = ((array[-1] if name == "indptr" else array) > most).any()
            is_too_large._transfer_to_host(f"the index check of {PACKAGE}")
            if peek(bool, [is_too_large]):
                target = msg or f"dtype {np.dtype(idx_dtype)}"
                raise ValueError(f"{name} values too large for {target}")
        arrays.append(array.astype(idx_dtype, copy=False))
    return arrays[0] if A.format == "dia" else tuple(arrays)
