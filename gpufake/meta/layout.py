"""Interned tensor metadata: shape, strides and dtype."""

from __future__ import annotations

from functools import cached_property
from math import prod

from gpufake.meta.dtypes import DType
from gpufake.meta.strides import byte_extent, is_dense
from gpufake.symbolic.sizes import Shape, Size, as_size, guard_or_false

_MAX_INTERNED = 50_000


class TensorMeta:
    """An immutable layout, made by `tensor_meta`. Strides are in bytes.

    It hashes by identity, which is what makes memo keys cheap. Equal layouts are nearly always one
    object, but the table is bounded, so `is not` proves nothing. The offset lives in the tensor, so
    that the rows of a matrix share one layout.
    """

    def __init__(self, shape: Shape, strides: Shape, dtype: DType, symbolic: bool) -> None:
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.symbolic = symbolic
        self.ndim = len(shape)
        self.size: Size = prod(shape)
        self.nbytes: Size = self.size * dtype.itemsize

    # These are lazy because, for symbolic sizes, asking may add a guard.

    @cached_property
    def is_empty(self) -> bool:
        return guard_or_false(self.size == 0)

    @cached_property
    def c_contiguous(self) -> bool:
        return is_dense(self.shape[::-1], self.strides[::-1], self.dtype.itemsize) or self.is_empty

    @cached_property
    def f_contiguous(self) -> bool:
        return is_dense(self.shape, self.strides, self.dtype.itemsize) or self.is_empty

    @cached_property
    def extent(self) -> tuple[Size, Size]:
        """The bytes spanned, relative to element zero."""
        if self.is_empty:
            return 0, 0
        return byte_extent(self.shape, self.strides, self.dtype.itemsize)

    def __repr__(self) -> str:
        return f"TensorMeta({self.shape}, {self.strides}, {self.dtype})"


_interned: dict[tuple[Shape, Shape, DType], TensorMeta] = {}
_ONLY_INTS = {int}


def tensor_meta(shape: Shape, strides: Shape, dtype: DType) -> TensorMeta:
    key = (shape, strides, dtype)
    meta = _interned.get(key)
    if meta is None:
        symbolic = False
        if not _ONLY_INTS.issuperset(map(type, shape + strides)):
            # NumPy's integers equal Python's as keys, and would be handed to every later caller.
            shape, strides = tuple(map(as_size, shape)), tuple(map(as_size, strides))
            symbolic = not _ONLY_INTS.issuperset(map(type, shape + strides))
        if len(_interned) >= _MAX_INTERNED:
            _interned.clear()
        meta = _interned[key] = TensorMeta(shape, strides, dtype, symbolic)
    return meta
