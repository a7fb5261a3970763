"""Interned tensor metadata: shape, strides and dtype."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, Generic, TypeVar

from gpufake.meta.dtypes import DType
from gpufake.meta.strides import byte_extent, dense_condition, is_dense
from gpufake.symbolic.sizes import Shape, Size, as_size, expect, guard_or_false

_MAX_INTERNED = 50_000
_T = TypeVar("_T")


class _lazy(Generic[_T]):
    """`functools.cached_property`, without the lock that triples its cost in Python 3.11."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        value = self._compute(instance)
        setattr(instance, self._name, value)
        return value


class TensorMeta:
    """An immutable layout, made by `tensor_meta`. Strides are in bytes.

    It hashes by identity, which is what makes memo keys cheap. Equal layouts are nearly always one
    object, but the table is bounded, so `is not` proves nothing. The offset lives in the tensor, so
    that the rows of a matrix share one layout.
    """

    __slots__ = ("__dict__", "__weakref__", "dtype", "nbytes", "shape", "symbolic")

    def __init__(self, shape: Shape, strides: Shape, dtype: DType, symbolic: bool) -> None:
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.symbolic = symbolic
        self.ndim = len(shape)
        self.size: Size = prod(shape)
        self.nbytes: Size = self.size * dtype.itemsize
        if not symbolic:
            self.is_empty = not self.size

    # These are lazy because, for symbolic sizes, asking may add a guard.

    @_lazy
    def is_empty(self) -> bool:
        return guard_or_false(self.size == 0)

    @_lazy
    def c_contiguous(self) -> bool:
        return is_dense(self.shape[::-1], self.strides[::-1], self.dtype.itemsize) or self.is_empty

    @_lazy
    def f_contiguous(self) -> bool:
        return is_dense(self.shape, self.strides, self.dtype.itemsize) or self.is_empty

    @_lazy
    def extent(self) -> tuple[Size, Size]:
        """The bytes spanned, relative to element zero."""
        if self.is_empty:
            return 0, 0
        return byte_extent(self.shape, self.strides, self.dtype.itemsize)

    def is_surely_contiguous(self, orders: str = "C") -> bool:
        """Contiguous in one of `orders`. It is guarded, not assumed, so an error may rest on it."""
        answer = ("C" in orders and self.c_contiguous) or ("F" in orders and self.f_contiguous)
        if self.symbolic:
            holds: Any = False
            for step in (-1 if order == "C" else 1 for order in orders):
                holds |= dense_condition(
                    self.shape[::step], self.strides[::step], self.dtype.itemsize
                )
            expect(holds if answer else holds ^ True)
        return answer

    def equals(self, other: object) -> bool:
        own = self.shape, self.strides, self.dtype
        return isinstance(other, TensorMeta) and own == (other.shape, other.strides, other.dtype)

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
