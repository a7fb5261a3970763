"""The CPU forms of sparse operations.

Where a result's entries lie is worked out from indices alone, apart from what they hold. So a
matrix with known indices and unknown data, such as a random one, still gives exact sizes.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpufake.errors import UnsupportedError
from gpufake.machine import host_budget
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.symbolic.sizes import Size


def scipy_sparse() -> Any:
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError:
        raise UnsupportedError("cupyx.scipy.sparse without SciPy", "pip install scipy") from None


class Pattern(NamedTuple):
    """A result's entries, in the order in which they are stored."""

    row: HostArray
    col: HostArray
    #: Takes the operands' data, and gives the result's.
    values: Callable[..., HostArray]


class Form(NamedTuple):
    """How to read a matrix's two index arrays: (row, col) for COO, otherwise (indptr, indices)."""

    format: str
    shape: tuple[Size, Size]

    def major_first(self, row: Any, col: Any) -> tuple[Any, Any]:
        return (col, row) if self.format == "csc" else (row, col)

    def coordinates(self, first: HostArray, second: HostArray) -> tuple[HostArray, HostArray]:
        if self.format != "coo":
            first = expanded(first, second.size)
        row, col = self.major_first(first, second)
        for indices, length in zip((row, col), self.shape, strict=True):
            check_range(indices, length)
        return row, col

    def index_arrays(self, pattern: Pattern) -> tuple[HostArray, HostArray]:
        major, minor = self.major_first(pattern.row, pattern.col)
        if self.format == "coo":
            return major, minor
        return compressed(major, self.major_first(*self.shape)[0]), minor

    def to_scipy(self, first: HostArray, second: HostArray, data: HostArray) -> Any:
        # SciPy trusts indices as a GPU does, and would crash on bad ones.
        if self.format == "coo":
            return scipy_sparse().coo_array((data, self.coordinates(first, second)), self.shape)
        _check_offsets(first, second.size)
        check_range(second, self.major_first(*self.shape)[1])
        return getattr(scipy_sparse(), f"{self.format}_array")((data, second, first), self.shape)


def check_range(indices: HostArray, length: Size) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= length):
        raise UndefinedValueError("an index lies outside the matrix")


def _check_offsets(indptr: HostArray, count: int) -> None:
    if indptr[0] or indptr[-1] != count or (indptr[1:] < indptr[:-1]).any():
        raise UndefinedValueError("indptr does not rise from 0 to the number of entries")


def expanded(indptr: HostArray, count: int) -> HostArray:
    _check_offsets(indptr, count)
    return np.repeat(np.arange(indptr.size - 1), np.diff(indptr))


def compressed(major: HostArray, length: int) -> HostArray:
    return np.concatenate([[0], np.bincount(major, minlength=length).cumsum()])


def ascend(major: HostArray, minor: HostArray, *, strictly: bool) -> bool:
    """Whether the entries of each row, or column, of a compressed matrix are in order."""
    rises = minor[1:] > minor[:-1] if strictly else minor[1:] >= minor[:-1]
    return bool((rises | (major[1:] != major[:-1])).all())


def taken(row: HostArray, col: HostArray, positions: HostArray) -> Pattern:
    return Pattern(row[positions], col[positions], lambda data: data[positions])


def ordered(target: Form, row: HostArray, col: HostArray) -> Pattern:
    return taken(row, col, np.lexsort(target.major_first(row, col)[::-1]))


def merged(target: Form, row: HostArray, col: HostArray) -> Pattern:
    """In order, with entries at the same place added together."""
    row, col, in_order = ordered(target, row, col)
    is_first = np.ones(row.size, bool)
    is_first[1:] = (row[1:] != row[:-1]) | (col[1:] != col[:-1])
    starts = np.flatnonzero(is_first)
    return Pattern(
        row[starts],
        col[starts],
        lambda data: np.add.reduceat(in_order(data), starts, 0, data.dtype),
    )


def nonzeros(target: Form, dense: HostArray) -> Pattern:
    row, col = target.major_first(*np.nonzero(dense.T if target.format == "csc" else dense))
    return Pattern(row, col, lambda source: source[row, col])


def union(a: Form, factors: tuple[Any, Any], *indices: HostArray) -> Pattern:
    """A sum keeps the entries that cancel, as cuSPARSE does and SciPy does not."""
    places = zip(a.coordinates(*indices[:2]), a.coordinates(*indices[2:]), strict=True)
    row, col, add = merged(a, *map(np.concatenate, places))
    return Pattern(row, col, lambda x, y: add(np.concatenate([factors[0] * x, factors[1] * y])))


def _flat(form: Form, row: HostArray, col: HostArray) -> HostArray:
    return np.asarray(np.ravel_multi_index((row, col), form.shape) if row.size else row)


def intersection(a: Form, b: Form, *indices: HostArray) -> Pattern:
    """Of two canonical CSR matrices. The second may be broadcast."""
    row, col = a.coordinates(*indices[:2])
    wanted = _flat(b, row % b.shape[0], col % b.shape[1])
    held = _flat(b, *b.coordinates(*indices[2:]))
    left = np.flatnonzero(np.isin(wanted, held))
    right = np.searchsorted(held, wanted[left])
    return Pattern(row[left], col[left], lambda x, y: x[left] * y[right])


def spread(a: Form, shape: tuple[Size, Size], *indices: HostArray) -> Pattern:
    """A CSR matrix, broadcast to a shape."""
    row, col = a.coordinates(*indices)
    sources, (height, width) = np.arange(row.size), shape
    if a.shape[1] != width:
        col = np.tile(np.arange(width), row.size)
        row, sources = row.repeat(width), sources.repeat(width)
    if a.shape[0] != height:
        row = np.arange(height).repeat(col.size)
        col, sources = np.tile(col, height), np.tile(sources, height)
    return Pattern(row, col, lambda data: data[sources])


def paired(a: Form, operation: Callable[..., Any], *arrays: HostArray) -> Pattern:
    """Where an operation on two matrices' entries is not zero. Both data follow their indices."""
    (row, col, add), (x, y) = union(a, (1, 1), *arrays[:4]), arrays[4:]
    found = operation(add(x, np.zeros_like(y)), add(np.zeros_like(x), y))
    kept = np.flatnonzero(found)
    return Pattern(row[kept], col[kept], lambda: found[kept])


def product(a: Form, b: Form, work_limit: float, *indices: HostArray) -> Pattern:
    """Of two CSR matrices. It too keeps the entries that cancel."""
    if b.shape[1] > max(indices[3].size, 1):
        # SciPy takes memory for every column, and a wide matrix may have billions of empty ones.
        used, renumbered = np.unique(b.coordinates(*indices[2:])[1], return_inverse=True)
        narrow = Form("csr", (b.shape[0], used.size))
        found = product(a, narrow, work_limit, *indices[:3], renumbered)
        return found._replace(col=used[found.col])
    target = Form("csr", (a.shape[0], b.shape[1]))
    if (products := int(np.diff(indices[2])[indices[1]].sum())) > work_limit:
        raise UndefinedValueError("the product is too much work to compute")
    # A row and a column for each entry that there may be.
    most = min(products, int(a.shape[0]) * int(b.shape[1]))
    host_budget.require(8 * most, "a product of sparse matrices")

    def multiply(x: HostArray, y: HostArray) -> Any:
        result = a.to_scipy(indices[0], indices[1], x) @ b.to_scipy(indices[2], indices[3], y)
        result.sort_indices()
        return result.tocoo()

    places = multiply(np.ones(indices[1].size, bool), np.ones(indices[3].size, bool))

    def values(x: HostArray, y: HostArray) -> HostArray:
        result = multiply(x, y)
        data = np.zeros(places.nnz, result.dtype)
        slots = np.searchsorted(_flat(target, *places.coords), _flat(target, *result.coords))
        data[slots] = result.data
        return data

    return Pattern(places.row, places.col, values)


def selection(a: Form, keys: tuple[slice | None, ...], *indices: HostArray) -> Pattern:
    """Rows and columns of a compressed matrix. A key of None is the next of `indices`."""
    arrays = iter(indices[2:])
    rows, cols = (next(arrays) if key is None else key for key in keys)
    (major, minor), held = a.major_first(rows, cols), indices[1]
    if not isinstance(minor, slice):
        # As in `product`, SciPy is shown only the lines that matter.
        a.coordinates(*indices[:2])  # It checks them, before they are renumbered.
        used, renumbered = np.unique(np.concatenate([held, minor]), return_inverse=True)
        held, minor = np.split(renumbered, [held.size])
        rows, cols = a.major_first(major, minor)
        a = Form(a.format, a.major_first(indices[0].size - 1, used.size))
    numbered = a.to_scipy(indices[0], held, np.arange(1, held.size + 1))
    chosen = (
        numbered[rows, :][:, cols] if a.format == "csr" else numbered[:, cols][rows, :]
    ).tocoo()
    return Pattern(chosen.row, chosen.col, lambda data: data[chosen.data - 1])


def diagonals(shape: tuple[Size, Size], offsets: HostArray, data: HostArray) -> Pattern:
    """The entries of a DIA matrix that are not zero, a column at a time."""
    columns = np.arange(min(data.shape[1], shape[1]))
    rows = columns[:, None] - offsets
    col, band = np.nonzero((rows >= 0) & (rows < shape[0]) & (data.T[: columns.size] != 0))
    return Pattern(rows[col, band], col, lambda source: source[band, col])
