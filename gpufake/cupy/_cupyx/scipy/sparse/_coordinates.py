"""The COO format: a row and a column for each entry."""

from __future__ import annotations

from math import prod
from typing import Any, Self

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core import ufuncs
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _selecting, _vectors
from gpufake.cupy._cupyx.scipy.sparse._indexed import Indexed, Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, Parts, peek
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse, sparray, spmatrix
from gpufake.symbolic.sizes import expect, guard_or_false


class _Coordinates(Indexed):
    format = "coo"
    _index_names = ("row", "col")
    row: ndarray
    col: ndarray

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        made.has_canonical_format = False
        return made

    def __init__(
        self,
        arg1: Any,
        shape: Any = None,
        dtype: Any = None,
        copy: bool = False,
        *,
        maxprint: int | None = None,
    ) -> None:
        self.maxprint = self.maxprint if maxprint is None else maxprint
        if is_vector := _vectors.makes_vector(self, arg1, shape):
            arg1, shape = _vectors.row_arguments(arg1, shape)
        shape = None if shape is None else _checks.as_shape(shape)
        tidiness = Tidiness.UNKNOWN
        if issparse(arg1):
            source, copy = arg1.tocoo(), copy and arg1.format == "coo"
            parts, shape, tidiness = source._parts(), shape or arg1.shape, source._tidiness
            self._copy_flags(source)
        elif _checks.is_shape(arg1) and len(arg1) == 2:
            shape, self.has_canonical_format = _checks.as_shape(arg1), True
            parts = self._no_entries(0, dtype, _checks.index_type(shape))
        elif _checks.is_from_scipy(arg1):
            source, shape, copy = arg1.tocoo(), shape or arg1.shape, False
            parts = Parts(*map(cp.array, (source.data, source.row, source.col)))
            self._copy_flags(source)
        elif isinstance(arg1, tuple) and len(arg1) == 2:
            parts = _from_triples(*arg1)
        elif isinstance(arg1, ndarray):
            dense = self._as_matrix(arg1)
            row, col = dense.nonzero()
            parts, shape = Parts(dense[row, col], row, col), dense.shape
            self.has_canonical_format = True
        elif (
            isinstance(self, sparray)
            and isinstance(arg1, tuple)
            and all(map(_checks.is_scalar, arg1))
        ):
            raise ValueError(f"CuPy has 1-D and 2-D sparse arrays, and none of shape {arg1}")
        else:
            raise TypeError(f"a COO matrix cannot be made from a {type(arg1).__name__}")

        data = _checks.with_stored_type(parts.data, dtype, copy)
        choose = _checks.index_type if isinstance(self, sparray) else _checks.narrowed_index_type
        index_dtype = choose(shape or (), parts[1:])
        row, col = (array.astype(index_dtype, copy=copy) for array in parts[1:])
        self._shape = _checked_shape(shape, row, col)[is_vector:]
        self._adopt(Parts(data, row, col), Tidiness.CANONICAL if self._is_canonical() else tidiness)

    def _copy_flags(self, source: Any) -> None:
        self.has_canonical_format = source.has_canonical_format

    @property
    def coords(self) -> tuple[ndarray, ...]:
        return self._indices[-self.ndim :]

    @coords.setter
    def coords(self, value: tuple[ndarray, ...]) -> None:
        if not isinstance(value, tuple) or len(value) != self.ndim:
            raise ValueError(f"coords must be a tuple of {self.ndim} arrays")
        self.row, self.col = value if self.ndim == 2 else (cp.zeros_like(value[0]), value[0])

    def get(self, stream: Any = None) -> Any:
        data, *coords = (array.get(stream) for array in (self.data, *self.coords))
        return self._scipy_class()((data, tuple(coords)), shape=tuple(map(int, self.shape)))

    def tocoo(self, copy: bool = False) -> Any:
        return self.copy() if copy else self

    def tocsr(self, copy: bool = False) -> Any:
        return self._compressed("csr")

    def tocsc(self, copy: bool = False) -> Any:
        self._require_two_axes("the CSC format")
        return self._compressed("csc")

    def _compressed(self, format: str) -> Any:
        if self._is_empty():
            form = self._form(format)
            leading = form.major_first(*form.shape)[0] + 1
            parts = self._no_entries(leading, self.dtype, self.row.dtype)
        else:
            parts = self._merged(format)
        return self._class(format)._canonical(parts, self.shape)

    def _transposed(self, copy: bool) -> Any:
        data, row, col = self._parts(copy)
        return self._of(Parts(data, col, row), self.shape[::-1], self._distinctness)

    def _reshaped(self, shape: tuple[int, ...], order: str) -> Self:
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', not {order!r}")
        # In Fortran's order, columns take the part that rows have in C's.
        step, old, new = (1 if order == "C" else -1), self._form().shape, (1, *shape)[-2:]
        slow, fast = self._indices[::step]
        wide_enough = _checks.index_type([prod(shape) - 1])
        places = ufuncs.multiply(slow, old[::step][1], dtype=wide_enough) + fast
        indices = divmod(places, new[::step][1])[::step]
        return self._of(Parts(self.data, *indices), shape, self._distinctness)

    def setdiag(self, values: Any, k: int = 0) -> None:
        top, left, data = self._new_diagonal(values, k)
        if guard_or_false(data.size == 0):
            return
        kept = self._where((self.col - self.row != k) | (self.row >= top + data.size))
        places = (cp.arange(n, n + data.size, dtype=self.row.dtype) for n in (top, left))
        joined = map(cp.concatenate, zip(kept, (data, *places), strict=True))
        self._adopt(Parts(*joined), self._distinctness)
        self.has_canonical_format = False

    def dot(self, other: Any) -> Any:
        return self._with_data(self.data * other) if _checks.is_scalar(other) else self @ other

    def _where(self, is_kept: ndarray) -> Parts:
        return Parts(*(array[is_kept] for array in self._parts()))

    def eliminate_zeros(self) -> None:
        self._adopt(self._where(self.data != 0), self._tidiness)


def _from_triples(data: Any, coords: Any) -> Parts:
    if not np.iterable(coords) or getattr(coords, "ndim", 2) != 2:
        raise TypeError("a COO matrix is made from (data, (row, col))")
    if len(coords := tuple(coords)) != 2:
        raise ValueError(f"a COO matrix takes 2 arrays of coordinates, not {len(coords)}")
    _checks.check_vectors("data, row and col", data, *coords)
    if not all(expect(array.size == data.size) for array in coords):
        raise ValueError("data, row and col must have the same length")
    return Parts(data, *coords)


def _checked_shape(shape: Any, row: ndarray, col: ndarray) -> Any:
    """CuPy downloads the extreme indices. Unknown ones are taken to be valid."""
    if guard_or_false(row.size == 0):
        if shape is None:
            raise ValueError("a sparse matrix with no entries needs a shape")
        return shape
    extremes = cp.stack([row.max(), col.max(), row.min(), col.min()])
    extremes._transfer_to_host(f"the index check of {PACKAGE}")
    shape = shape or (_checks.length_covering(row), _checks.length_covering(col))
    for name, indices, length in zip(("row", "column"), (row, col), shape, strict=True):
        ends = peek(lambda values: (int(values.min()), int(values.max())), [indices])
        if ends is not None and not (ends[0] >= 0 and expect(ends[1] < length)):
            raise ValueError(f"{name} indices from {ends[0]} to {ends[1]} do not fit shape {shape}")
    return shape


class coo_matrix(spmatrix, _Coordinates):
    pass


class coo_array(_Coordinates, sparray):
    def __getitem__(self, key: Any) -> Any:
        found = _selecting.getitem(self.tocsr(), key)
        if issparse(found):
            return found.tocoo()
        return type(self)(found) if found.ndim else found


def isspmatrix_coo(x: object) -> bool:
    return isinstance(x, coo_matrix)
