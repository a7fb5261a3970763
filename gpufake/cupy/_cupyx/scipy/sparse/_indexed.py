"""What CSR, CSC and COO share: an array of data, and two arrays that say where it lies."""

from __future__ import annotations

from enum import IntEnum
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks, _patterns
from gpufake.cupy._cupyx.scipy.sparse._launching import (
    PACKAGE,
    Between,
    Parts,
    assemble,
    run,
    wait_for_size,
)
from gpufake.cupy._cupyx.scipy.sparse._matrix import _spbase, sparray
from gpufake.machine.values import HostArray
from gpufake.symbolic.sizes import Size, expect, sym_min


class Tidiness(IntEnum):
    """What is certain of a matrix's indices from how it was made, though they may be unknown.

    CuPy's own flags say only what it has checked. This spares a placeholder where it checks again.
    """

    UNKNOWN = 0
    #: No two entries are at one place.
    DISTINCT = 1
    #: They are in order too.
    CANONICAL = 2


class Indexed(_spbase):
    _index_names: ClassVar[tuple[str, str]]
    #: With the state of the index arrays for which it holds.
    _promise: tuple[Tidiness, object] = (Tidiness.UNKNOWN, None)
    has_canonical_format: bool

    @classmethod
    def _of(cls, parts: Parts, shape: Any, tidiness: Tidiness = Tidiness.UNKNOWN) -> Self:
        made = cls.__new__(cls)
        made._shape = shape
        made._adopt(parts, tidiness)
        return made

    def _adopt(self, parts: Parts, tidiness: Tidiness) -> None:
        self.data = parts.data
        for name, array in zip(self._index_names, parts[1:], strict=True):
            setattr(self, name, array)
        self._vouch(tidiness)

    @property
    def _indices(self) -> tuple[ndarray, ndarray]:
        return getattr(self, self._index_names[0]), getattr(self, self._index_names[1])

    def _parts(self, copy: bool = False) -> Parts:
        return Parts(*(array.copy() if copy else array for array in (self.data, *self._indices)))

    def _index_state(self) -> object:
        return [(id(array), array._storage.id, array._storage.version) for array in self._indices]

    def _vouch(self, tidiness: Tidiness) -> Self:
        self._promise = (tidiness, self._index_state())
        return self

    @property
    def _tidiness(self) -> Tidiness:
        tidiness, state = self._promise
        return tidiness if state == self._index_state() else Tidiness.UNKNOWN

    @property
    def _distinctness(self) -> Tidiness:
        """What still holds after the entries are put in another order."""
        return min(self._tidiness, Tidiness.DISTINCT)

    def _copy_flags(self, source: Any) -> None:
        raise NotImplementedError

    def _with_data(self, data: ndarray, copy: bool = True) -> Self:
        indices = (array.copy() if copy else array for array in self._indices)
        made = self._of(Parts(data, *indices), self._shape, self._tidiness)
        made._copy_flags(self)
        return made

    def _merged(self, format: str) -> Parts:
        """The entries in a format's order, with those at one place added together."""
        source, target, count = self._form(), self._form(format), self.nnz
        most = sym_min(count, prod(self.shape))
        bounds = Between(f"{PACKAGE}'s sum_duplicates", sym_min(most, 1), most)
        index_bytes = self._indices[1].itemsize
        # CuPy converts to another format from a copy.
        copied = 0 if format == self.format else 2 * index_bytes + self.data.itemsize
        return assemble(
            "sparse_sum_duplicates",
            target,
            bounds._replace(low=count, high=count) if self._tidiness else bounds,
            lambda *indices: _patterns.merged(target, *source.coordinates(*indices)),
            self._indices,
            [self.data],
            (self.dtype, self._indices[1].dtype),
            flops=count,
            # The keys of the sort, the order it finds, and the sort's own copy of that.
            workspace=(copied + 2 * index_bytes + 16) * count,
        )

    def sum_duplicates(self) -> None:
        if not self._is_canonical():
            self._adopt(self._merged(self.format), Tidiness.CANONICAL)
            self.has_canonical_format = True

    def _is_canonical(self) -> bool:
        return self.has_canonical_format

    def count_nonzero(self, axis: Any = None) -> Any:
        self.sum_duplicates()
        if (axis := _checks.reduced_axis(axis, self.ndim)) is None:
            return cp.count_nonzero(self.data).item()
        form, counts = self._form(), ndarray._empty((self.shape[1 - axis],), np.intp)

        def count(data: HostArray, *indices: HostArray) -> list[HostArray]:
            lines = form.coordinates(*indices)[1 - axis]
            return [np.bincount(lines[data != 0], minlength=form.shape[1 - axis])]

        wait_for_size(f"{PACKAGE}'s count_nonzero")
        run("sparse_count_nonzero", (self.data, *self._indices), [counts], count)
        return counts

    def _new_diagonal(self, values: Any, k: int) -> tuple[int, int, ndarray]:
        """For `setdiag`: the row and the column where it starts, and its values."""
        self._require_two_axes("setdiag")
        top, left = max(-k, 0), max(k, 0)
        length = sym_min(self.shape[0] - top, self.shape[1] - left)
        if (k or self.format == "csr") and not expect(length > 0):
            raise ValueError("k exceeds matrix dimensions")
        values = cp.asarray(values, self.dtype)
        if values.ndim > 1:
            raise ValueError("values must be 0-d or 1-d")
        return top, left, values[:length] if values.ndim else cp.full(length, values, self.dtype)

    def _scipy_class(self) -> Any:
        kind = "array" if isinstance(self, sparray) else "matrix"
        return getattr(_patterns.scipy_sparse(), f"{self.format}_{kind}")

    def _as_matrix(self, dense: ndarray) -> ndarray:
        if dense.ndim > 2:
            error = TypeError if self.format == "coo" else ValueError
            raise error(f"a sparse matrix has 2 axes, and this array has {dense.ndim}")
        if dense.ndim == 0 and isinstance(self, sparray):
            error = ValueError if self.format == "csc" else TypeError
            raise error("a sparse array cannot be made from a 0-d array")
        return dense.reshape((1,) * (2 - dense.ndim) + dense.shape) if dense.ndim < 2 else dense

    @staticmethod
    def _no_entries(leading: Size, dtype: Any, index_dtype: Any) -> Parts:
        data = cp.zeros(0, np.float64 if dtype is None else dtype)
        return Parts(data, cp.zeros(leading, index_dtype), cp.zeros(0, index_dtype))
