"""The DIA format: a row of data for each diagonal."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _patterns
from gpufake.cupy._cupyx.scipy.sparse._indexed import Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import PACKAGE, Between, assemble, peek
from gpufake.cupy._cupyx.scipy.sparse._matrix import _spbase, sparray, spmatrix
from gpufake.machine import reads
from gpufake.symbolic.sizes import Size, expect, sym_max, sym_min


class _Diagonals(_spbase):
    format = "dia"
    offsets: ndarray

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
        if _checks.is_from_scipy(arg1):
            source = arg1.todia()
            arg1, shape, dtype = (source.data, source.offsets), source.shape, source.dtype
        if not isinstance(arg1, tuple) or shape is None:
            raise ValueError("a DIA matrix is made from (data, offsets) and a shape, or SciPy's")
        data, offsets = arg1
        self._shape = _checks.as_shape(shape)
        self.data = cp.atleast_2d(cp.array(data, dtype, copy=copy or None))
        index_dtype = _checks.index_type(self._shape)
        self.offsets = cp.atleast_1d(cp.array(offsets, index_dtype, copy=copy or None))
        if (self.data.ndim, self.offsets.ndim) != (2, 1):
            raise ValueError("a DIA matrix has 2-D data and 1-D offsets")
        if not expect(self.data.shape[0] == self.offsets.size):
            raise ValueError(f"{self.data.shape[0]} diagonals have {self.offsets.size} offsets")
        in_order = cp.sort(self.offsets)
        repeats = (in_order[:-1] == in_order[1:]).any()
        repeats._transfer_to_host(f"the index check of {PACKAGE}")
        if peek(bool, [repeats]):
            raise ValueError("the offsets of a DIA matrix must all differ")

    def _with_data(self, data: Any, copy: bool = True) -> Self:
        return type(self)((data, self.offsets.copy() if copy else self.offsets), self.shape)

    def _places(self) -> Size | None:
        """How many elements of the data lie inside the matrix, if the offsets are known."""
        offsets, (rows, cols) = peek(np.ndarray.tolist, [self.offsets]), self.shape
        if offsets is None:
            return None
        end = sym_min(self.data.shape[1], cols)
        return sum(sym_max(sym_min(rows + k, end) - max(k, 0), 0) for k in offsets)

    @property
    def nnz(self) -> Size:
        self.offsets.sum()._transfer_to_host(f"{PACKAGE}.dia_matrix.nnz")
        if (places := self._places()) is not None:
            return places
        quantity = f"entries in {self.shape} of {self.data.shape}"
        return reads.unknown_size("dia_matrix.nnz", quantity, self.offsets, 0, self.data.size)

    def _contents(self) -> str:
        return f"{super()._contents()} ({self.offsets.size} diagonals)"

    def count_nonzero(self, axis: object = None) -> Any:
        if axis is not None:
            raise NotImplementedError("CuPy does not count along an axis of a DIA matrix")
        return self.tocsc().nnz

    def get(self, stream: Any = None) -> Any:
        name = "dia_array" if isinstance(self, sparray) else "dia_matrix"
        arrays = self.data.get(stream), self.offsets.get(stream)
        return getattr(_patterns.scipy_sparse(), name)(arrays, shape=tuple(map(int, self.shape)))

    def todia(self, copy: bool = False) -> Self:
        return self.copy() if copy else self

    def tocsc(self, copy: bool = False) -> Any:
        data, places = _checks.with_stored_type(self.data, None, copy=False), self._places()
        parts = assemble(
            "dia_tocsc",
            self._form("csc"),
            Between(f"converting {PACKAGE}.dia_matrix", 0, data.size if places is None else places),
            partial(_patterns.diagonals, self._form().shape),
            (self.offsets, data),
            [data],
            (self.dtype, _checks.index_type(self.shape)),
        )
        return self._class("csc")._of(parts, self.shape, Tidiness.DISTINCT)

    def tocsr(self, copy: bool = False) -> Any:
        return self.tocsc().tocsr()

    def toarray(self, order: str | None = None, out: object = None) -> Any:
        return self.tocsc().toarray(order)

    def diagonal(self, k: int = 0) -> Any:
        rows, cols = self.shape
        if k <= -rows or k >= cols:
            return cp.empty(0, self.dtype)
        (band,) = cp.nonzero(self.offsets == k)
        start, stop = max(k, 0), sym_min(rows + k, cols)
        return self.data[band[0], start:stop] if band.size else cp.zeros(stop - start, self.dtype)


class dia_matrix(spmatrix, _Diagonals):
    pass


class dia_array(_Diagonals, sparray):
    pass


def isspmatrix_dia(x: object) -> bool:
    return isinstance(x, dia_matrix)
