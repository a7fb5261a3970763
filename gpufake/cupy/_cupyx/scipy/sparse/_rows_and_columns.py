"""The CSR and CSC formats. Each is the other's transpose, over the same three arrays."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import (
    _arithmetic,
    _checks,
    _comparisons,
    _extremes,
    _patterns,
    _selecting,
    _vectors,
)
from gpufake.cupy._cupyx.scipy.sparse._indexed import Indexed, Tidiness
from gpufake.cupy._cupyx.scipy.sparse._launching import (
    PACKAGE,
    Between,
    Parts,
    assemble,
    peek,
    run,
    wait_for_size,
)
from gpufake.cupy._cupyx.scipy.sparse._matrix import issparse, sparray, spmatrix
from gpufake.cupy._cupyx.scipy.sparse._patterns import Form, Pattern
from gpufake.machine import reads
from gpufake.machine.values import HostArray
from gpufake.symbolic.sizes import Size, expect, guard_or_false, sym_min


class _Compressed(Indexed):
    _index_names = ("indptr", "indices")
    indptr: ndarray
    indices: ndarray
    #: What CuPy has checked or been told. None where it would have to look.
    _sorted: bool | None = None
    _canonical_flag: bool | None = None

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
            is_ready = issparse(arg1) and (shape is None or tuple(shape) == arg1.shape)
            if not (is_ready or (isinstance(arg1, tuple) and len(arg1) == 3)):
                arg1 = self._class("coo")(arg1, shape, dtype)
            arg1, shape = _vectors.row_arguments(arg1, shape)
        shape = None if shape is None else _checks.as_shape(shape)
        swap, tidiness = Form(self.format, (0, 0)).major_first, Tidiness.CANONICAL
        index_dtype = None
        if isinstance(arg1, tuple) and len(arg1) == 2 and not _checks.is_shape(arg1):
            arg1 = self._class("coo")(arg1, shape, dtype)
        if issparse(arg1):
            source, copy = arg1.asformat(self.format), copy and arg1.format == self.format
            parts, shape, tidiness = source._parts(), shape or arg1.shape, source._tidiness
        elif _checks.is_shape(arg1):
            shape, copy = _checks.as_shape(arg1), False
            parts = self._no_entries(swap(*shape)[0] + 1, dtype, _checks.index_type(shape))
        elif _checks.is_from_scipy(arg1):
            source, shape, copy = arg1.asformat(self.format), shape or arg1.shape, False
            parts = Parts(*map(cp.array, (source.data, source.indptr, source.indices)))
            tidiness = tidiness if source.has_canonical_format else Tidiness.UNKNOWN
        elif isinstance(arg1, tuple) and len(arg1) == 3:
            parts, tidiness = _from_arrays(*arg1), Tidiness.UNKNOWN
            is_array = isinstance(self, sparray)
            choose = _checks.index_type if is_array else _checks.narrowed_index_type
            index_dtype = choose(shape or (), parts[1:])
        elif isinstance(arg1, ndarray):
            dense = self._as_matrix(arg1)
            parts, shape, copy = from_dense(self.format, dense), shape or dense.shape, False
        else:
            raise ValueError(f"a sparse matrix cannot be made from a {type(arg1).__name__}")

        data = _checks.with_stored_type(parts.data, dtype, copy)
        indices = (a.astype(index_dtype or parts.second.dtype, copy=copy) for a in parts[1:])
        self._adopt(Parts(data, *indices), tidiness)
        if shape is None:
            self.indices.max()._transfer_to_host(f"the index check of {PACKAGE}")
            shape = swap(self.indptr.size - 1, _checks.length_covering(self.indices))
        if not expect(self.indptr.size == swap(*shape)[0] + 1):
            raise ValueError(f"an indptr of {self.indptr.size} elements does not fit shape {shape}")
        self._shape = shape[is_vector:]

    @classmethod
    def _canonical(cls, parts: Parts, shape: Any) -> Self:
        made = cls._of(parts, shape, Tidiness.CANONICAL)
        made.has_canonical_format = True
        return made

    # The order of the indices

    def _copy_flags(self, source: Any) -> None:
        self._sorted, self._canonical_flag = source._sorted, source._canonical_flag

    def _ascends(self, *, strictly: bool) -> bool | None:
        """CuPy's look at the indices, for which the host waits. None if they are unknown."""
        if self._is_empty():
            return True
        verdicts = ndarray._empty((self.indptr.size - 1,), np.bool_)
        run("sparse_check_order", self._indices, [verdicts], lambda *_: [True])
        verdicts.all()._transfer_to_host(f"the order check of {PACKAGE}")

        def ascend(indptr: HostArray, indices: HostArray) -> bool:
            major = _patterns.expanded(indptr, indices.size)
            return _patterns.ascend(major, indices, strictly=strictly)

        return self._tidiness is Tidiness.CANONICAL or peek(ascend, self._indices)

    def _is_canonical(self) -> bool:
        if self._sorted is False and not self._is_empty():
            return False
        if self._canonical_flag is None and (answer := self._ascends(strictly=True)) is not None:
            self.has_canonical_format = answer
        return bool(self._canonical_flag)

    def _is_sorted(self) -> bool:
        if self._sorted is None:
            self._sorted = self._ascends(strictly=False)
        return bool(self._sorted)

    @property
    def has_canonical_format(self) -> bool:
        answer = self._is_canonical()
        if self._canonical_flag is None and self._sorted is not False:
            reads.note_placeholder_values()
        return answer

    @has_canonical_format.setter
    def has_canonical_format(self, value: bool) -> None:
        self._canonical_flag = bool(value)
        self._sorted = True if value else self._sorted

    @property
    def has_sorted_indices(self) -> bool:
        answer = self._is_sorted()
        if self._sorted is None:
            reads.note_placeholder_values()
        return answer

    @has_sorted_indices.setter
    def has_sorted_indices(self, value: bool) -> None:
        self._sorted = bool(value)

    def sort_indices(self) -> None:
        if not self._is_sorted():
            self._sort()
            self._sorted = True

    def _sort(self) -> None:
        tidiness = Tidiness.CANONICAL if self._tidiness else Tidiness.UNKNOWN

        def in_order(indptr: HostArray, indices: HostArray) -> HostArray:
            return np.lexsort((indices, _patterns.expanded(indptr, indices.size)))

        order = ndarray._empty((self.nnz,), self.indices.dtype)
        run("csrsort", self._indices, [order], lambda *a: [in_order(*a)], workspace=order.nbytes)
        for array in (self.indices, self.data):
            array[...] = array[order]
        self._vouch(tidiness)

    def sorted_indices(self) -> Self:
        result = self.copy()
        result.sort_indices()
        return result

    def eliminate_zeros(self) -> None:
        if self.dtype.kind == "b" and self.indices.dtype == np.int32:
            raise ValueError("cuSPARSE cannot remove the zeros of a boolean matrix")
        self._adopt(self._without_zeros(self.data, "eliminate_zeros"), self._tidiness)

    def _without_zeros(self, data: ndarray, purpose: str, tolerance: Any = 0) -> Parts:
        form = self._form()

        def find(indptr: HostArray, indices: HostArray, data: HostArray) -> Pattern:
            kept = np.flatnonzero(~(abs(data) <= tolerance) if tolerance else data)
            return _patterns.taken(*form.coordinates(indptr, indices), kept)

        count = Between(f"{PACKAGE}'s {purpose}", 0, self.nnz)
        operands, dtypes = (*self._indices, data), (data.dtype, self.indices.dtype)
        return assemble("csr2csr_compress", form, count, find, operands, [data], dtypes)

    def prune(self) -> None:
        if not expect(self.indptr.size == self._form().major_first(*self._form().shape)[0] + 1):
            raise ValueError("index pointer has invalid length")
        end = self.indptr[-1]
        end._transfer_to_host(f"{PACKAGE}'s prune")
        if (count := peek(int, [end])) is None:
            reads.note_assumption(end, "a sparse matrix's indptr is taken to span all of its data")
            return
        for name in ("indices", "data"):
            if not expect((array := getattr(self, name)).size >= count):
                raise ValueError(f"{name} array has fewer than nnz elements")
            setattr(self, name, array if expect(array.size == count) else array[:count].copy())

    # Extremes

    def max(self, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
        return _extremes.extreme(self, "max", axis, out, explicit)

    def min(self, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
        return _extremes.extreme(self, "min", axis, out, explicit)

    def argmax(self, axis: Any = None, out: Any = None) -> Any:
        return _extremes.place_of_extreme(self, "max", axis, out)

    def argmin(self, axis: Any = None, out: Any = None) -> Any:
        return _extremes.place_of_extreme(self, "min", axis, out)

    # Conversion

    def get(self, stream: Any = None) -> Any:
        arrays = tuple(array.get(stream) for array in (self.data, self.indices, self.indptr))
        return self._scipy_class()(arrays, shape=tuple(map(int, self.shape)))

    def tocsr(self, copy: bool = False) -> Any:
        return self._in_format("csr", copy)

    def tocsc(self, copy: bool = False) -> Any:
        self._require_two_axes("the CSC format")
        return self._in_format("csc", copy)

    def _in_format(self, format: str, copy: bool) -> Any:
        if format == self.format:
            return self.copy() if copy else self
        source, target = self._form(), self._form(format)
        parts = assemble(
            "csr2csc",
            target,
            self.nnz,
            lambda *indices: _patterns.ordered(target, *source.coordinates(*indices)),
            self._indices,
            [self.data],
            (self.dtype, self.indices.dtype),
            workspace=4 * self.indices.nbytes,
        )
        tidiness = Tidiness.CANONICAL if self._tidiness else Tidiness.UNKNOWN
        return self._class(format)._of(parts, self.shape, tidiness)

    def _major_indices(self) -> ndarray:
        """The row of each entry, or its column in CSC."""
        major, count = ndarray._empty((self.nnz,), self.indices.dtype), self.nnz
        run("csr2coo", [self.indptr], [major], lambda indptr: [_patterns.expanded(indptr, count)])
        return major

    def tocoo(self, copy: bool = False) -> Any:
        data, minor = (array.copy() if copy else array for array in (self.data, self.indices))
        parts = Parts(data, *self._form().major_first(self._major_indices(), minor))
        is_by_row = self.format == "csr"
        tidiness = self._tidiness if is_by_row else self._distinctness
        result = self._class("coo")._of(parts, self.shape, tidiness)
        result.has_canonical_format = is_by_row and bool(self._canonical_flag)
        # CuPy makes an array from a matrix, and so checks the indices again.
        return type(result)(result) if isinstance(self, sparray) else result

    def toarray(self, order: str | None = None, out: object = None) -> Any:
        order = "C" if order is None else order.upper()
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', not {order!r}")
        if self.ndim == 1:
            return _vectors.from_row(_vectors.as_row(self).toarray(order))
        if self._is_empty():
            return cp.zeros(self.shape, self.dtype, order)
        form, uses_cusparse = self._form(), self.dtype.kind in "fc"
        source = self.copy() if uses_cusparse else self
        if uses_cusparse:  # CuPy merges the copy's duplicates, which changes no element.
            wait_for_size(f"{PACKAGE}'s toarray")
        dense = cp.zeros(self.shape, self.dtype, "F" if uses_cusparse else order)
        operands = (*source._indices, source.data)
        run("sparseToDense", operands, [dense], lambda *a: [form.to_scipy(*a).toarray()])
        return cp.ascontiguousarray(dense) if order == "C" else dense

    def _transposed(self, copy: bool) -> Any:
        other = self._class("csc" if self.format == "csr" else "csr")
        result = other._of(self._parts(copy), self.shape[::-1], self._tidiness)
        result._copy_flags(self)
        return result

    def diagonal(self, k: int = 0) -> ndarray:
        self._require_two_axes("diagonal")
        if self.format == "csc":
            return self.tocsr().diagonal(k)  # type: ignore[no-any-return]
        length: Size = sym_min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0))
        if not expect(length > 0):
            return ndarray._empty((0,), self.dtype)
        self.sum_duplicates()
        form, out = self._form(), ndarray._empty((length,), self.dtype)
        operands = (*self._indices, self.data)
        run("csr_diagonal", operands, [out], lambda *a: [form.to_scipy(*a).diagonal(k)])
        return out

    def setdiag(self, values: Any, k: int = 0) -> None:
        if self.format == "csc":
            changed = self.tocoo()
            changed.setdiag(values, k)
        else:
            # CuPy adds the difference, so the new values are rounded.
            top, left, data = self._new_diagonal(values, k)
            count, index_dtype = data.size, self.indices.dtype
            indptr = cp.arange(-top, self.shape[0] + 1 - top, dtype=index_dtype).clip(0, count)
            indices = cp.arange(left, left + count, dtype=index_dtype)
            parts = Parts(data - self.diagonal(k)[:count], indptr, indices)
            changed = self + self._canonical(parts, self.shape)
        self._adopt(changed.asformat(self.format)._parts(), Tidiness.CANONICAL)

    # Arithmetic and indexing

    def __add__(self, other: Any) -> Any:
        return _arithmetic.add(self, other, (1, 1))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return _arithmetic.add(self, other, (1, -1))

    def __rsub__(self, other: Any) -> Any:
        return _arithmetic.add(self, other, (-1, 1))

    def __truediv__(self, other: Any) -> Any:
        return _arithmetic.divide(self.tocsr(), other)

    def multiply(self, other: Any) -> Any:
        return _arithmetic.multiply(self.tocsr(), other)

    def maximum(self, other: Any) -> Any:
        return _comparisons.extremum(self.tocsr(), other, "maximum")

    def minimum(self, other: Any) -> Any:
        return _comparisons.extremum(self.tocsr(), other, "minimum")

    _compare = _comparisons.compare
    _times = _arithmetic.times
    __getitem__ = _selecting.getitem
    _submatrix = _selecting.submatrix
    __setitem__ = _selecting.setitem


def _from_arrays(data: Any, indices: Any, indptr: Any) -> Parts:
    """CuPy downloads the ends of `indptr`. Unknown ones are taken to span all the data."""
    _checks.check_vectors("data, indices and indptr", data, indices, indptr)
    if not expect(data.size == indices.size):
        raise ValueError(f"data has {data.size} elements, and indices {indices.size}")
    if not expect(indptr.size > 0):
        raise ValueError("indptr cannot be empty")
    ends = cp.stack([indptr[0], indptr[-1]])
    ends._transfer_to_host(f"the index check of {PACKAGE}")
    found = peek(lambda values: tuple(map(int, values)), [ends])
    if found is None and not guard_or_false(data.size == 0):
        reads.note_assumption(ends, "a sparse matrix's indptr is taken to span all of its data")
    first, last = found or (0, data.size)
    if first or not expect(last <= data.size):
        raise ValueError(
            f"an index pointer should start with 0 and end by {data.size}, not {first} and {last}"
        )
    if not expect(last == data.size):
        data, indices = data[:last], indices[:last]
    return Parts(data, indptr, indices)


def from_dense(format: str, dense: ndarray) -> Parts:
    uses_cusparse = dense.dtype.char in "fdFD"
    if uses_cusparse:
        dense = cp.asfortranarray(dense)
    target = Form(format, (dense.shape[0], dense.shape[1]))
    count = Between(f"{PACKAGE}.{format}_matrix of a dense array", 0, dense.size)
    dtypes = dense.dtype, np.int32 if uses_cusparse else _checks.index_type([dense.size])
    find = partial(_patterns.nonzeros, target)
    return assemble("denseToSparse", target, count, find, [dense], [dense], dtypes)


class csr_matrix(spmatrix, _Compressed):
    format = "csr"


class csr_array(_Compressed, sparray):
    format = "csr"


class csc_matrix(spmatrix, _Compressed):
    format = "csc"


class csc_array(_Compressed, sparray):
    format = "csc"


def isspmatrix_csr(x: object) -> bool:
    return isinstance(x, csr_matrix)


def isspmatrix_csc(x: object) -> bool:
    return isinstance(x, csc_matrix)
