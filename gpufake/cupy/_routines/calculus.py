"""Differences, gradients, integrals and interpolation of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpufake.cupy._core import ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import require_array
from gpufake.cupy._routines import creation, joining, shaping
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.symbolic.sizes import expect

__all__ = ["diff", "gradient", "interp", "trapezoid", "trapz"]

_HEAD, _TAIL = slice(None, -1), slice(1, None)


def _neighbours(array: ndarray, axis: int) -> tuple[ndarray, ndarray]:
    """Every element but the first along an axis, and the one before each."""
    return array[shaping.along(axis, _TAIL)], array[shaping.along(axis, _HEAD)]


def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    array = creation.asarray(a)
    axis = normalize_axis(axis, array.ndim)
    # The pieces stay allocated to the end, as they do in CuPy.
    pieces = [*_border(prepend, array, axis), array, *_border(append, array, axis)]
    if len(pieces) > 1:
        array = joining.concatenate(pieces, axis)
    difference = ufuncs.not_equal if array.dtype == bool else ufuncs.subtract
    for _ in range(n):
        array = difference(*_neighbours(array, axis))
    return array


def _border(values: Any, array: ndarray, axis: int) -> list[ndarray]:
    if values is None:
        return []
    border = creation.asarray(values)
    slab = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    return [border if border.ndim else views.broadcast_to(border, slab)]


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    samples = creation.asarray(f)
    del f  # A temporary argument is freed once it has been cast.
    axes = shaping.as_axes(axis, samples.ndim)
    # Temporaries that CuPy leaves in its local variables until it returns.
    held: dict[str, Any] = {}
    if not varargs or (len(varargs) == 1 and shaping.ndim(varargs[0]) == 0):
        spacings = list(varargs or (1.0,)) * len(axes)
    elif len(varargs) == len(axes):
        pairs = zip(varargs, axes, strict=True)
        spacings = [_spacing(given, samples.shape[place], held) for given, place in pairs]
    else:
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    if samples.dtype.kind in "iu":
        samples = samples.astype(np.float64)
    results = []
    for place, spacing in zip(axes, spacings, strict=True):
        if not expect(samples.shape[place] > int(edge_order)):
            raise ValueError(
                "Shape of array too small to calculate a numerical gradient, "
                "at least (edge_order + 1) elements are required."
            )
        out = creation.empty_like(samples, samples.dtype if samples.dtype.kind in "fc" else float)
        derivative = _Derivative(samples, place, spacing, out, held)
        derivative.fill_interior()
        for end in (0, -1):
            (derivative.fill_end if edge_order == 1 else derivative.fill_end_closely)(end)
        results.append(out)
    return results[0] if len(axes) == 1 else results


def _spacing(coordinates: Any, length: int, held: dict[str, Any]) -> Any:
    """The distances between samples: one for all, if they are equal."""
    held["coordinates"] = coordinates
    rank = shaping.ndim(coordinates)
    if rank == 0:
        return coordinates
    if rank != 1:
        raise ValueError("distances must be either scalars or 1d")
    if not expect(shaping.shape(coordinates)[0] == length):
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    if coordinates.dtype.kind in "iu":
        held["coordinates"] = coordinates = coordinates.astype(np.float64)
    steps = diff(coordinates)
    return steps[0] if (steps == steps[0]).all() else steps


class _Derivative:
    """Finite differences along one axis, written into `out`."""

    def __init__(
        self, samples: ndarray, axis: int, spacing: Any, out: ndarray, held: dict[str, Any]
    ) -> None:
        self._samples, self._axis, self._spacing, self._out = samples, axis, spacing, out
        self._is_even = shaping.ndim(spacing) == 0
        self._held = held

    def _at(self, index: Any) -> ndarray:
        return self._samples[shaping.along(self._axis, index)]

    def _store(self, index: Any, values: ndarray) -> None:
        self._out[shaping.along(self._axis, index)] = values

    def _store_weighted(self, index: Any, points: Sequence[Any]) -> None:
        a, b, c = (self._held[name] for name in "abc")
        first, second, third = map(self._at, points)
        self._store(index, a * first + b * second + c * third)

    def fill_interior(self) -> None:
        before, middle, after = slice(None, -2), slice(1, -1), slice(2, None)
        if self._is_even:
            self._store(middle, (self._at(after) - self._at(before)) / (2.0 * self._spacing))
            return
        held, spacing = self._held, shaping.lying_along(self._spacing, self._axis, self._out.ndim)
        right, left = _neighbours(spacing, self._axis)
        held["width"] = width = left + right
        held["a"] = -right / (left * width)
        held["b"] = (right - left) / (left * right)
        held["c"] = left / (right * width)
        self._store_weighted(middle, (before, middle, after))

    def fill_end(self, end: int) -> None:
        """From the two samples at the first (0) or last (-1) position."""
        step = self._spacing if self._is_even else self._spacing[end]
        self._store(end, (self._at(2 * end + 1) - self._at(2 * end)) / step)

    def fill_end_closely(self, end: int) -> None:
        """From three samples, for second-order accuracy."""
        held = self._held
        if self._is_even:
            for name, weight in zip(
                "abc", (0.5, -2.0, 1.5) if end else (-1.5, 2.0, -0.5), strict=True
            ):
                held[name] = weight / self._spacing
        else:
            left, right = self._spacing[2 * end], self._spacing[2 * end + 1]
            held["width"] = width = left + right
            held["a"] = (right if end else -(2.0 * left + right)) / (left * width)
            held["b"] = (-width if end else width) / (left * right)
            held["c"] = (2.0 * right + left if end else -left) / (right * width)
        self._store_weighted(end, range(3 * end, 3 * end + 3))


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights, widths = require_array(y, "y"), dx
    if x is not None:
        widths = diff(require_array(x, "x"), axis=-1 if x.ndim == 1 else axis)
    place = range(heights.ndim)[axis]
    if x is not None and x.ndim == 1:
        widths = shaping.lying_along(widths, place, heights.ndim)
    # A negative axis counts from the end of the product, which may have more axes than `y`.
    return (widths * ufuncs.add(*_neighbours(heights, place)) / 2.0).sum(axis)


trapz = trapezoid


def _interpolate(x: HostArray, places: HostArray, *operands: HostArray) -> None:
    points, values, left, right, out = operands
    if not ((points[1:] >= points[:-1]) | np.isnan(points[1:])).all():
        raise UndefinedValueError("a search among unsorted points has no defined result")
    out[...] = np.interp(x, points, values, left.item(0), right.item(0))
    if values.dtype.kind in "iu" and values.itemsize >= 4 and values.size > 1:
        # CuPy subtracts neighbours in their own type, which wraps. C++ widens narrower integers.
        points, lower = points.astype(float), np.clip(places - 1, 0, values.size - 2)
        slopes = np.diff(values) / np.diff(points)
        wrapped = slopes[lower] * (x - points[lower]) + values[lower]
        is_between = (points[lower] < x) & (x < points[lower + 1])
        np.copyto(out, wrapped, where=is_between & ~np.isnan(wrapped))


_interp = builtin_kernel(
    "cupy_interp", "V x, U index, raw W xp, raw Y fp, raw Y left, raw Y right", "Z y", _interpolate
)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> ndarray:
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("xp and fp must be 1D arrays")
    if not expect(xp.size == fp.size):
        raise ValueError("fp and xp are not of the same length")
    if not expect(xp.size != 0):
        raise ValueError("array of sample points is empty")
    if not (x._layout.is_surely_contiguous() if isinstance(x, ndarray) else x.flags.c_contiguous):
        raise NotImplementedError("Non-C-contiguous x is currently not supported")
    if any(as_dtype(each.dtype).kind not in "iuf" for each in (x, xp)):
        raise TypeError(f"x and xp must hold real numbers, not {x.dtype} and {xp.dtype}")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, xp = x.astype(np.float64), xp.astype(np.float64)
        x %= period
        xp %= period
        order = xp.argsort()
        xp = xp[order]
        fp = fp[order]
        xp = joining.concatenate((xp[-1:] - period, xp, xp[:1] + period))
        fp = joining.concatenate((fp[-1:], fp, fp[:1]))
    result = creation.empty(x.shape, complex if fp.dtype.kind == "c" else float)
    places = require_array(xp, "xp").searchsorted(x, "right")
    left = fp[0] if left is None else creation.array(left, fp.dtype)
    right = fp[-1] if right is None else creation.array(right, fp.dtype)
    _interp(x, places, xp, fp, left, right, result)
    return result
