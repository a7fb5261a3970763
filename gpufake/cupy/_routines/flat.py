"""An array's elements in C order, with fewer axes: `ndarray.flat` and `reduced_view`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.indexing import as_bound
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._routines import creation
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.meta.layout import tensor_meta
from gpufake.rules.shapes import slice_range
from gpufake.symbolic.sizes import Size, Symbolic, expect, guard_likely

__all__ = ["flatiter"]


def _read_run(source: HostArray, start: HostArray, step: HostArray, out: HostArray) -> None:
    out[...] = source.flat[int(start) :: int(step)][: out.size]


def _write_run(
    values: HostArray, start: HostArray, step: HostArray, count: HostArray, target: HostArray
) -> None:
    if not values.size:
        raise UndefinedValueError("CuPy's kernel takes a remainder by zero")
    target.flat[start + step * np.arange(int(count))] = values.flatten()


_read = builtin_kernel(
    "cupy_flatiter_getitem_slice", "raw T a, int64 start, int64 step", "T out", _read_run
)
_write = builtin_kernel(
    "cupy_flatiter_setitem_slice",
    "raw T values, int64 start, int64 step, int64 count",
    "raw T a",
    _write_run,
)


class flatiter:
    """Takes an integer, a slice or an ellipsis, and none of NumPy's other indices."""

    def __init__(self, a: ndarray) -> None:
        self._base = a
        self._index = 0

    @property
    def base(self) -> ndarray:
        return self._base

    def copy(self) -> ndarray:
        return self._base.flatten()

    def __len__(self) -> int:
        return int(self._base.size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ndarray:
        if self._index == len(self):
            raise StopIteration
        self._index += 1
        return self[self._index - 1]

    def __getitem__(self, ind: Any) -> ndarray:
        if ind is not Ellipsis and not isinstance(ind, slice):
            return self._base[self._coordinates(ind)].copy()
        start, step, count = self._run(ind)
        result: ndarray = _read(self._base, start, step, size=count)
        return result

    def __setitem__(self, ind: Any, value: Any) -> None:
        if ind is not Ellipsis and not isinstance(ind, slice):
            self._base[self._coordinates(ind)] = value
            return
        start, step, count = self._run(ind)
        values = creation.asarray(value, self._base.dtype)
        _write(values, start, step, count, self._base, size=count)

    def _coordinates(self, index: Any) -> tuple[Size, ...]:
        if isinstance(index, bool) or not is_scalar(index):
            raise IndexError("unsupported iterator index")
        rest: Any = index if isinstance(index, Symbolic) else int(index)
        span, coordinates = self._base.size, []
        for length in self._base.shape:
            span //= length
            coordinates.append(rest // span)
            rest %= span
        return tuple(coordinates)

    def _run(self, key: Any) -> tuple[Size, Size, Size]:
        return run_of(slice(None) if key is Ellipsis else key, self._base.size)


def run_of(key: slice, size: Size) -> tuple[Size, Size, Size]:
    """The first position, the step and the count of what a slice takes from a size."""
    start, stop, step = map(as_bound, (key.start, key.stop, key.step))
    step = 1 if step is None else step
    if not expect(step != 0):
        raise ValueError("Slice step must be nonzero.")
    first, count = slice_range(size, start, stop, step)
    return first, step, count


def reduced_view(array: ndarray) -> ndarray:
    """With every two neighbouring axes merged that one stride can walk."""
    meta = array._layout
    if meta.ndim < 2:
        return array
    if guard_likely(meta.size == 0) or meta.c_contiguous:
        return views.view_as(array, tensor_meta((meta.size,), (array.itemsize,), meta.dtype))
    sizes: list[Size] = []
    strides: list[Size] = []
    for size, stride in zip(meta.shape, meta.strides, strict=True):
        if guard_likely(size == 1):
            continue
        if strides and guard_likely(strides[-1] == size * stride):
            sizes[-1], strides[-1] = sizes[-1] * size, stride
        else:
            sizes.append(size)
            strides.append(stride)
    if len(sizes) == meta.ndim:
        return array
    return views.view_as(array, tensor_meta(tuple(sizes), tuple(strides), meta.dtype))
