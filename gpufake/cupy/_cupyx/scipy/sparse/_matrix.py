"""What every sparse format shares, and the difference between a matrix and an array."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

import gpufake.cupy as cp
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._cupyx.scipy.sparse import _checks
from gpufake.cupy._cupyx.scipy.sparse._patterns import Form
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Size, expect, guard_or_false

_FORMAT_NAMES = {
    "csr": "Compressed Sparse Row",
    "csc": "Compressed Sparse Column",
    "coo": "COOrdinate",
    "dia": "DIAgonal",
}
#: By name, as in "csr_matrix". Each format converts to the others, so none can import them all.
CLASSES: dict[str, Any] = {}


def class_for(format: str, *, is_array: bool) -> Any:
    return CLASSES[f"{format}_{'array' if is_array else 'matrix'}"]


def _of_each_entry(name: str) -> Callable[[_spbase], Any]:
    return lambda self: self._with_data(getattr(cp, name)(self.data))


def _as_csr(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.tocsr(), name)(*args, **kwargs)


def _comparison(name: str) -> Callable[..., Any]:
    return lambda self, other: self.tocsr()._compare(other, name)


def _not_in_cupy(self: object, /, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f"CuPy does not implement this for a {type(self).__name__}")


class _spbase:
    __array_priority__ = 101
    __class_getitem__: Any = classmethod(types.GenericAlias)
    maxprint = 50
    format: ClassVar[str]
    data: ndarray
    #: A CSR or COO array may have one axis, and is then stored as one row.
    _shape: tuple[Size, ...]

    def __init_subclass__(cls) -> None:
        CLASSES.setdefault(cls.__name__, cls)

    def _class(self, format: str) -> Any:
        return class_for(format, is_array=isinstance(self, sparray))

    def _form(self, format: str | None = None) -> Form:
        return Form(format or self.format, (prod(self._shape[:-1]), self._shape[-1]))

    def _with_data(self, data: ndarray, copy: bool = True) -> Self:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[Size, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def _require_two_axes(self, operation: str) -> None:
        if self.ndim != 2:
            raise ValueError(f"{operation} requires two dimensions, and this array is 1-D")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def nnz(self) -> Size:
        return self.data.size

    @property
    def size(self) -> Size:
        return self.nnz

    def __len__(self) -> int:
        raise TypeError("the length of a sparse matrix is ambiguous; use shape[0] or nnz")

    def __bool__(self) -> bool:
        if self.shape != (1, 1):
            raise ValueError("the truth value of more than one element is ambiguous")
        return bool(self.nnz != 0)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(self.shape[0]))  # type: ignore[index]

    def _contents(self) -> str:
        return f"{self.nnz} stored elements"

    def __repr__(self) -> str:
        kind = "array" if isinstance(self, sparray) else "matrix"
        return (
            f"<{_FORMAT_NAMES[self.format]} sparse {kind} of dtype '{self.dtype}'\n"
            f"\twith {self._contents()} and shape {self.shape}>"
        )

    def __str__(self) -> str:
        return str(self.get())

    # Conversion

    get = tocsr = tobsr = todia = todok = tolil = setdiag = _not_in_cupy
    device = property(_not_in_cupy)

    def tocoo(self, copy: bool = False) -> Any:
        return self.tocsr().tocoo()

    def toarray(self, order: str | None = None, out: object = None) -> Any:
        return self.tocsr().toarray(order)

    def todense(self, order: str | None = None, out: object = None) -> Any:
        return self.toarray(order)

    def asformat(self, format: str | None) -> Any:
        return self if format in (None, self.format) else getattr(self, f"to{format}")()

    def copy(self) -> Self:
        return self._with_data(self.data.copy())

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        if self.dtype != np.dtype(dtype):
            return self._with_data(self.data.astype(dtype))
        return self.copy() if copy else self

    def transpose(self, axes: object = None, copy: bool = False) -> Any:
        if axes is not None:
            raise ValueError("a sparse matrix's transpose takes no axes")
        if self.ndim == 1:
            return self.copy() if copy else self
        return self._transposed(copy)

    def _transposed(self, copy: bool) -> Any:
        return self.tocsr().transpose()

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        self._require_two_axes("mT")
        return self.transpose()

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        wanted = _checks.reshaped(self.shape, shape)
        if len(wanted) != 2 and (len(wanted) != 1 or not self._may_have_one_axis()):
            raise ValueError(f"this sparse format's shape must have length 2, unlike {wanted}")
        return self if wanted == self.shape else self.tocoo()._reshaped(wanted, order)

    def _may_have_one_axis(self) -> bool:
        return isinstance(self, sparray) and self.format in ("csr", "coo")

    # Each entry by itself

    def conj(self, copy: bool = True) -> Self:
        if self.dtype.kind == "c":
            return self._with_data(self.data.conj(), copy)
        return self.copy() if copy else self

    conjugate = conj

    @property
    def real(self) -> Self:
        return self._with_data(self.data.real)

    @property
    def imag(self) -> Self:
        return self._with_data(self.data.imag)

    def __neg__(self) -> Self:
        if self.dtype.kind == "b":
            raise NotImplementedError("a boolean sparse matrix cannot be negated")
        return self._with_data(-self.data)

    def __round__(self, ndigits: int = 0) -> Self:
        return self._with_data(cp.around(self.data, ndigits))

    def power(self, n: Any, dtype: Any = None) -> Self:
        if not _checks.is_scalar(n) or n == 0:
            raise NotImplementedError("the power must be a scalar other than zero")
        data = self.data.astype(self.dtype if dtype is None else dtype)
        data **= n
        return self._with_data(data)

    __abs__ = _of_each_entry("absolute")
    arcsin, arcsinh, arctan, arctanh = map(
        _of_each_entry, ("arcsin", "arcsinh", "arctan", "arctanh")
    )
    sin, sinh, tan, tanh = map(_of_each_entry, ("sin", "sinh", "tan", "tanh"))
    ceil, floor, rint, trunc, sign = map(_of_each_entry, ("ceil", "floor", "rint", "trunc", "sign"))
    deg2rad, rad2deg = map(_of_each_entry, ("deg2rad", "rad2deg"))
    expm1, log1p, sqrt = map(_of_each_entry, ("expm1", "log1p", "sqrt"))

    # Arithmetic

    __add__, __radd__, __sub__, __rsub__, __truediv__ = map(
        _as_csr, ("__add__", "__radd__", "__sub__", "__rsub__", "__truediv__")
    )
    multiply, diagonal, _times = map(_as_csr, ("multiply", "diagonal", "_times"))
    maximum, minimum = map(_as_csr, ("maximum", "minimum"))

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other)

    __rmul__ = __mul__

    def __pow__(self, other: Any) -> Any:
        return self.power(other)

    def _scaled_type(self, factor: Any) -> Any:
        dtype = cp.result_type(self.dtype, factor)
        return dtype if _checks.can_be_stored(dtype) else np.float64

    def __imul__(self, other: Any) -> Any:
        if not _checks.is_scalar(other):
            return NotImplemented
        if (dtype := self._scaled_type(other)) == self.dtype:
            self.data *= other
        else:
            self.data = self.data.astype(dtype) * other
        return self

    def __itruediv__(self, other: Any) -> Any:  # type: ignore[misc]
        return self.__imul__(1.0 / other) if _checks.is_scalar(other) else NotImplemented

    def _times_from_left(self, other: Any) -> Any:
        if _checks.is_scalar(other):
            return self._times(other)
        product = self.T._times(other.T) if hasattr(other, "T") else NotImplemented
        return product if product is NotImplemented else product.T

    def __matmul__(self, other: Any) -> Any:
        return self._times(_not_scalar(other))

    def __rmatmul__(self, other: Any) -> Any:
        return self._times_from_left(_not_scalar(other))

    def dot(self, other: Any) -> Any:
        return self * other if _checks.is_number(other) else self @ other

    # Reductions

    def _flags_as_floats(self) -> Self:
        merged: Any = self if self.format == "dia" else self.copy()
        if merged is not self:
            merged.sum_duplicates()
        converted: Self = merged._with_data(merged.data.astype(np.float64), copy=False)
        return converted

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if self.dtype.kind == "b":
            return self._flags_as_floats().sum(axis, np.int64 if dtype is None else dtype, out)
        axis = _checks.reduced_axis(axis, self.ndim)
        if self.ndim == 1:
            return self.data.sum(dtype=dtype, out=out)
        rows = self.T if axis == 0 else self
        totals = rows @ cp.ones(rows.shape[1], self.dtype)
        if axis is None:
            return totals.sum(dtype=dtype, out=out)
        if not isinstance(self, sparray):
            totals = totals.reshape((1, totals.size) if axis == 0 else (totals.size, 1))
        if out is None:
            return totals if dtype is None else totals.astype(dtype, copy=False)
        if out.shape != totals.shape:
            raise ValueError(f"out has shape {out.shape}, and the sum {totals.shape}")
        out[...] = totals
        return out

    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if self.dtype.kind == "b":
            return self._flags_as_floats().mean(axis, dtype, out)
        axis = _checks.reduced_axis(axis, self.ndim)
        if self.ndim == 1:
            return (self.data.sum() * (1.0 / self.shape[0])).sum(dtype=dtype, out=out)
        count = prod(self.shape) if axis is None else self.shape[axis]
        return self._with_data(self.data * (1.0 / count)).sum(axis, dtype, out)

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def nonzero(self) -> tuple[ndarray, ...]:
        entries = self.tocoo()
        entries.sum_duplicates()
        is_set = entries.data != 0
        return tuple(indices[is_set] for indices in entries.coords)

    def _is_empty(self) -> bool:
        return guard_or_false(self.data.size == 0)

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
    )


def _not_scalar(other: Any) -> Any:
    if _checks.is_scalar(other):
        raise ValueError("a scalar cannot be an operand of @; use * instead")
    return other


class sparray:
    """Marks the classes whose `*` multiplies entry by entry."""


class spmatrix:
    """Comes first among the bases of the classes whose `*` is the matrix product."""

    def __mul__(self: Any, other: Any) -> Any:
        return self._times(other)

    def __rmul__(self: Any, other: Any) -> Any:
        return self._times_from_left(other)

    def __pow__(self: Any, other: Any) -> Any:
        if not expect(self.shape[0] == self.shape[1]):
            raise TypeError(f"a matrix of shape {self.shape} is not square, so it has no powers")
        if not isinstance(other, int | np.integer):
            raise ValueError(f"the exponent must be an integer, not a {type(other).__name__}")
        if other < 0:
            raise ValueError(f"the exponent must be >= 0, and this is {other}")
        if other == 0:
            indptr = cp.arange(self.shape[0] + 1, dtype=_checks.index_type(self.shape))
            arrays = cp.ones(self.shape[0], self.dtype), indptr[:-1].copy(), indptr
            return self._class("csr")(arrays, self.shape)
        if other == 1:
            return self.copy()
        half = self ** (other // 2)
        return self @ half @ half if other % 2 else half @ half

    def set_shape(self: Any, shape: Any) -> None:
        self.__dict__ = vars(self.reshape(shape).asformat(self.format))

    def get_shape(self: Any) -> Any:
        return self._shape

    shape: Any = property(get_shape, set_shape)

    def _deprecated(self, name: str, instead: str) -> None:
        message = f"`spmatrix.{name}` is deprecated; use `{instead}` instead."
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())

    @property
    def A(self: Any) -> Any:
        self._deprecated("A", ".toarray()")
        return self.toarray()

    @property
    def H(self: Any) -> Any:
        self._deprecated("H", ".T.conj()")
        return self.getH()

    def getH(self: Any) -> Any:
        return self.T.conj()

    def asfptype(self: Any) -> Any:
        return self if self.dtype.kind == "f" else self.astype(np.promote_types(self.dtype, "f"))

    def getformat(self: Any) -> Any:
        return self.format

    def getmaxprint(self: Any) -> Any:
        return self.maxprint

    def getnnz(self: Any, axis: object = None) -> Any:
        return self.nnz if axis is None else _not_in_cupy(self)

    def getrow(self: Any, i: int) -> Any:
        return self._submatrix(slice(i, i + 1), slice(None)).tocsr()

    def getcol(self: Any, j: int) -> Any:
        return self._submatrix(slice(None), slice(j, j + 1))


def issparse(x: object) -> bool:
    return isinstance(x, _spbase)


def isspmatrix(x: object) -> bool:
    return isinstance(x, spmatrix)
