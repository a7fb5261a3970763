"""The members of `cupy.ndarray`. They only pass calls on; each family's module has the logic."""

from __future__ import annotations

import warnings
from typing import Any, Self, TypeVar

import numpy as np

import gpufake.rules.cupy.layout  # noqa: F401
from gpufake.cupy import cuda
from gpufake.cupy._core import (
    construction,
    copies,
    dlpack,
    indexing,
    interchange,
    operands,
    structs,
    transfers,
    ufuncs,  # noqa: F401 (it defines the operators)
    views,
)
from gpufake.cupy._core.array import ndarray as bare
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.flags import Flags
from gpufake.cupy._core.operators import OPERATOR_UFUNCS, apply_foreign
from gpufake.cupy._core.protocols import Protocols
from gpufake.cupy._routines import (
    arithmetic,
    choosing,
    converting,
    counting,
    joining,
    legacy,
    products,
    reductions,
    scans,
    segments,
    selection,
    sorting,
    statistics,
)
from gpufake.cupy._routines.flat import flatiter, reduced_view
from gpufake.errors import PerformanceWarning
from gpufake.machine.dispatcher import allocate, infer
from gpufake.machine.gpu import Gpu
from gpufake.machine.values import HostArray
from gpufake.meta.device import Device
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Storage
from gpufake.sites import program_stack_level
from gpufake.symbolic.sizes import Shape, Size

_Class = TypeVar("_Class", bound=type)


def _attached(members: _Class) -> _Class:
    """Gives the members to the bare class that the routines import, and stands for that class."""
    for name, member in vars(members).items():
        if name not in vars(bare):
            setattr(bare, name, member)
    return bare  # type: ignore[return-value]


@_attached
class ndarray(Protocols):
    __slots__ = ()

    _base: ndarray | None

    def __new__(
        cls,
        shape: Any,
        dtype: Any = float,
        memptr: Any = None,
        strides: Any = None,
        order: Any = "C",
    ) -> Self:
        array = construction.construct(cls, shape, dtype, memptr, strides, order)
        if cls is not ndarray:
            array.__array_finalize__(None)
        return array

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Subclasses may pass their arguments on; `__new__` has done the work."""

    def __array_finalize__(self, obj: Any) -> None:
        """For subclasses."""

    # For the modules that these two functions are themselves built on.
    _from_object = staticmethod(transfers.array)
    _concatenate = staticmethod(joining.concatenate)

    @staticmethod
    def _empty(shape: Shape, dtype: Any, order: str = "C") -> ndarray:
        """A new array, for callers whose shape is already a tuple of sizes."""
        return allocate(infer("cupy.empty", as_dtype(dtype), order, *shape), ndarray)

    @classmethod
    def _over(cls, meta: TensorMeta, storage: Storage, offset: Size) -> Self:
        """An array over existing memory that counts as no other array's view."""
        array = object.__new__(cls)
        array._layout, array._storage, array._offset, array._base = meta, storage, offset, None
        return array

    def _reach_from(self, device: Device) -> None:
        message = (
            f"The device where the array resides ({self._storage.device.index}) is different "
            f"from the current device ({device.index})."
        )
        if not (isinstance(device, Gpu) and device.profile.peer_access):
            raise ValueError(f"{message} Peer access is unavailable between these devices.")
        message += " Peer access has been activated automatically."
        warnings.warn(message, PerformanceWarning, stacklevel=program_stack_level())

    # Attributes

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        views.set_shape(self, shape)

    @property
    def strides(self) -> Shape:
        return self._layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype.numpy

    @property
    def ndim(self) -> int:
        return self._layout.ndim

    @property
    def size(self) -> Size:
        return self._layout.size

    @property
    def itemsize(self) -> int:
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self._layout.nbytes

    @property
    def base(self) -> ndarray | None:
        return self._base

    @property
    def flags(self) -> Flags:
        return Flags(self._layout, self._base is None)

    @property
    def _shape(self) -> list[Size]:
        return list(self.shape)

    @property
    def _strides(self) -> list[Size]:
        return list(self.strides)

    # Libraries read these two, which are quicker than `flags` in CuPy.
    @property
    def _c_contiguous(self) -> bool:
        return bool(self.flags.c_contiguous)

    @property
    def _f_contiguous(self) -> bool:
        return bool(self.flags.f_contiguous)

    @property
    def data(self) -> Any:
        return cuda.MemoryPointer._into(self._storage, self._offset)

    @property
    def device(self) -> Any:
        return cuda.Device(self._storage.device.index)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return interchange.array_interface(self)

    @property
    def cstruct(self) -> structs.ArrayStruct:
        return structs.ArrayStruct(self)

    def mdspan(self, *, index_type: Any, allow_unsafe: Any = False) -> structs.ArrayStruct:
        return structs.mdspan(self, index_type, allow_unsafe)

    # Views

    def reduced_view(self, dtype: Any = None) -> ndarray:
        if dtype is None:
            return reduced_view(self)
        legacy.warn_deprecated("calling reduced_view with dtype", "`view`")
        return reduced_view(self).view(dtype)

    @property
    def T(self) -> ndarray:
        meta = self._layout
        return self if meta.ndim < 2 else views.view_as(self, infer("cupy.transpose", meta))

    @property
    def mT(self) -> ndarray:
        if self.ndim < 2:
            raise ValueError("matrix transpose with ndim < 2 is undefined")
        return views.swapaxes(self, -1, -2)

    @property
    def real(self) -> ndarray:
        return views.complex_part(self, imaginary=False) if self._layout.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        copies.elementwise_copy(value, self.real)

    @property
    def imag(self) -> ndarray:
        if self._layout.dtype.kind == "c":
            return views.complex_part(self, imaginary=True)
        zeros = type(self).__new__(type(self), self.shape, self.dtype)
        zeros.fill(0)
        return zeros

    @imag.setter
    def imag(self, value: Any) -> None:
        if self._layout.dtype.kind != "c":
            raise TypeError("cupy.ndarray does not have imaginary part to set")
        copies.elementwise_copy(value, self.imag)

    def view(self, dtype: Any = None, type: Any = None) -> ndarray:
        return views.reinterpret(self, dtype, type)

    def reshape(self, *shape: Any, order: Any = "C", copy: Any = None) -> ndarray:
        sizes = views.unpack_sizes(shape[0] if len(shape) == 1 else shape)
        if order == "C" and copy is None:
            return views.reshape(self, sizes)
        return views.reshape_in_order(self, sizes, order, copy)

    def transpose(self, *axes: Any) -> ndarray:
        order = axes[0] if len(axes) == 1 else axes or None
        return views.transpose(self, () if order is None else views.unpack_sizes(order))

    def swapaxes(self, axis1: Any, axis2: Any) -> ndarray:
        return views.swapaxes(self, axis1, axis2)

    def ravel(self, order: Any = "C") -> ndarray:
        walked = self if order == "C" else views.in_walking_order(self, order)
        return copies.contiguous(views.reshape(walked, (self._layout.size,)))

    def squeeze(self, axis: Any = None) -> ndarray:
        return views.squeeze(self, axis)

    def diagonal(self, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> ndarray:
        return views.diagonal(self, offset, axis1, axis2)

    # Copies and transfers

    def astype(
        self, dtype: Any, order: Any = "K", casting: Any = None, subok: Any = None, copy: Any = True
    ) -> ndarray:
        if casting is not None or subok is not None:
            raise TypeError(f"{'subok' if casting is None else 'casting'} is not supported yet")
        return copies.astype(self, as_dtype(dtype), order, True if copy else None)

    def copy(self, order: Any = "C") -> ndarray:
        return copies.copy(self, order)

    def flatten(self, order: Any = "C") -> ndarray:
        return copies.flatten(self, order)

    def byteswap(self, inplace: Any = False) -> ndarray:
        return converting.byteswap(self, inplace)

    def fill(self, value: Any) -> None:
        copies.fill(self, value)

    def get(
        self, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = True
    ) -> HostArray:
        return transfers.get(self, stream, order, out, blocking)

    def set(self, arr: Any, stream: Any = None) -> None:
        transfers.set_from_host(self, arr, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def toDlpack(self) -> object:
        return legacy.to_capsule(self)

    def _read(self, reason: str) -> HostArray:
        return transfers.get(self, reason=reason)

    def _transfer_to_host(self, reason: str) -> None:
        """A download that CuPy makes for itself, where the outcome is known without the values."""
        transfers.stage_download(self, None, "C", reason)

    # Indexing

    def __getitem__(self, key: Any) -> ndarray:
        return indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.setitem(self, key, value)

    def _scatter_op(self, key: Any, value: Any, operation: str) -> None:
        indexing.scatter(self, key, value, operation)

    def scatter_add(self, slices: Any, value: Any) -> None:
        legacy.warn_deprecated("`ndarray.scatter_add`", "`cupy.add.at`")
        indexing.scatter(self, slices, value, "add")

    def scatter_max(self, slices: Any, value: Any) -> None:
        legacy.warn_deprecated("`ndarray.scatter_max`", "`cupy.maximum.at`")
        indexing.scatter(self, slices, value, "max")

    def scatter_min(self, slices: Any, value: Any) -> None:
        legacy.warn_deprecated("`ndarray.scatter_min`", "`cupy.minimum.at`")
        indexing.scatter(self, slices, value, "min")

    @property
    def flat(self) -> flatiter:
        return flatiter(self)

    def choose(self, choices: Any, out: Any = None, mode: str = "raise") -> Any:
        return choosing.choose(self, choices, out, mode)

    def take(self, indices: Any, axis: Any = None, out: Any = None) -> ndarray:
        return selection.take(self, indices, axis, out)

    def put(self, indices: Any, values: Any, mode: str = "wrap") -> None:
        selection.put(self, indices, values, mode)

    def compress(self, condition: Any, axis: Any = None, out: Any = None) -> ndarray:
        return selection.compress(condition, self, axis, out)

    def nonzero(self) -> tuple[ndarray, ...]:
        return selection.nonzero(self)

    def repeat(self, repeats: Any, axis: Any = None) -> ndarray:
        return counting.repeat(self, repeats, axis)

    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None) -> ndarray:
        return sorting.searchsorted(self, v, side, sorter)

    # Sorting

    def sort(self, axis: Any = -1, kind: Any = None) -> None:
        sorting.sort_in_place(self, axis, kind)

    def argsort(self, axis: Any = -1, kind: Any = None) -> ndarray:
        return sorting.argsort(self, axis, kind)

    def partition(self, kth: Any, axis: Any = -1) -> None:
        sorting.partition_in_place(self, kth, axis)

    def argpartition(self, kth: Any, axis: Any = -1) -> ndarray:
        return sorting.argpartition(self, kth, axis)

    # Reductions and scans

    def sum(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> ndarray:
        return reductions.sum(self, axis, dtype, out, keepdims)

    def prod(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = None
    ) -> ndarray:
        return reductions.prod(self, axis, dtype, out, keepdims)

    def max(self, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
        return reductions.amax(self, axis, out, keepdims)

    def min(self, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
        return reductions.amin(self, axis, out, keepdims)

    def ptp(self, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
        return reductions.ptp(self, axis, out, keepdims)

    def argmax(
        self, axis: Any = None, out: Any = None, dtype: Any = None, keepdims: Any = False
    ) -> ndarray:
        return reductions.argmax(self, axis, dtype, out, keepdims)

    def argmin(
        self, axis: Any = None, out: Any = None, dtype: Any = None, keepdims: Any = False
    ) -> ndarray:
        return reductions.argmin(self, axis, dtype, out, keepdims)

    def all(self, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
        return reductions.all(self, axis, out, keepdims)

    def any(self, axis: Any = None, out: Any = None, keepdims: Any = False) -> ndarray:
        return reductions.any(self, axis, out, keepdims)

    def mean(
        self, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> ndarray:
        return statistics.mean(self, axis, dtype, out, keepdims)

    def var(
        self,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
    ) -> ndarray:
        return statistics.var(self, axis, dtype, out, ddof, keepdims)

    def std(
        self,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
    ) -> ndarray:
        return statistics.std(self, axis, dtype, out, ddof, keepdims)

    def trace(
        self, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
    ) -> ndarray:
        return self.diagonal(offset, axis1, axis2).sum(-1, dtype, out)

    def cumsum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
        return scans.cumsum(self, axis, dtype, out)

    def cumprod(self, axis: Any = None, dtype: Any = None, out: Any = None) -> ndarray:
        return scans.cumprod(self, axis, dtype, out)

    def _add_reduceat(self, indices: Any, axis: Any, dtype: Any, out: Any) -> Any:
        return segments.sum_segments(self, indices, axis, dtype, out)

    # Arithmetic

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return arithmetic.clip(self, min, max, out)

    def round(self, decimals: Any = 0, out: Any = None) -> Any:
        return arithmetic.around(self, decimals, out)

    def conj(self) -> ndarray:
        if self._layout.dtype.kind != "c":
            return self
        result: ndarray = OPERATOR_UFUNCS["conjugate"](self)
        return result

    conjugate = conj

    def dot(self, b: Any, out: Any = None) -> Any:
        return products.dot(self, b, out)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, ndarray):
            return products.multiply_matrices(self, other)
        return apply_foreign("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return products.multiply_matrices(operands.require_array(other), self)
