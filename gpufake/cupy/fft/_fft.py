"""Turns a transform into casts, copies and cuFFT plans.

`cupyx.scipy.fft` imports from this module, so the names and parameters that it uses are CuPy's.
A `value_type` is "C2C", "R2C" or "C2R": from complex or real numbers, to complex or real ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._routines import creation, shaping
from gpufake.cupy.cuda import cufft
from gpufake.cupy.fft._cache import get_plan_cache
from gpufake.cupy.fft._config import config
from gpufake.symbolic.sizes import (
    Shape,
    Size,
    assume_or_false,
    expect,
    expect_same,
    guard_or_false,
    guard_same,
)

_FFT_TYPES = {
    ("C2C", "F"): cufft.CUFFT_C2C, ("R2C", "f"): cufft.CUFFT_R2C, ("C2R", "F"): cufft.CUFFT_C2R,
    ("C2C", "D"): cufft.CUFFT_Z2Z, ("R2C", "d"): cufft.CUFFT_D2Z, ("C2R", "D"): cufft.CUFFT_Z2D,
}  # fmt: skip
_VALUE_TYPES = {fft_type: value_type for (value_type, _), fft_type in _FFT_TYPES.items()}
_OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _output_dtype(dtype: Any, value_type: str) -> np.dtype[Any]:
    """The type in which cuFFT is given data of this type."""
    code = "f" if np.dtype(dtype).char in "efF" else "d"
    return np.dtype(code if value_type == "R2C" else code.upper())


def _convert_fft_type(dtype: Any, value_type: str) -> int:
    fft_type = _FFT_TYPES.get((value_type, np.dtype(dtype).char))
    if fft_type is None:
        raise ValueError(f"cuFFT has no {value_type} transform of {dtype}")
    return fft_type


def _checked_norm(norm: Any) -> str:
    if norm not in (None, *_OPPOSITE_NORMS):
        raise ValueError(f'Invalid norm value {norm}, should be "backward", "ortho", or "forward".')
    return norm or "backward"


def _swap_direction(norm: Any) -> str:
    return _OPPOSITE_NORMS[_checked_norm(norm)]


def _check_input(a: Any) -> None:
    if not isinstance(a, ndarray):
        raise TypeError("The input array a must be a cupy.ndarray")


def _check_points(count: Size) -> None:
    if not expect(count >= 1):
        raise ValueError(f"Invalid number of FFT data points ({count}) specified.")


def _listed_axes(ndim: int, s: Any, axes: Any) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(-(ndim if s is None else len(s)), 0))
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return tuple(axes)


def _planned_axes(ndim: int, s: Any, axes: Any, value_type: str) -> tuple[int, ...]:
    """In rising order, except that the axis which a real transform halves stays last."""
    listed = _listed_axes(ndim, s, axes)
    if axes is None:
        return tuple(axis + ndim for axis in listed)
    if not all(-ndim <= axis < ndim for axis in listed):
        raise ValueError("The specified axes exceed the array dimensions.")
    places = [axis % ndim for axis in listed]
    return tuple(sorted(places) if value_type == "C2C" else sorted(places[:-1]) + places[-1:])


def _fits_one_plan(axes: Sequence[int], ndim: int) -> bool:
    """Up to three adjacent axes, at one end of the array."""
    is_run = 0 < len(axes) <= 3 and list(axes) == list(range(axes[0], axes[0] + len(axes)))
    return is_run and (0 in axes or ndim - 1 in axes)


def _untransformed(a: ndarray, value_type: str) -> ndarray:
    if value_type != "C2C":
        raise IndexError("a real transform needs at least one axis")
    return a


def _cook_shape(a: ndarray, s: Any, axes: Any, value_type: str, order: str = "C") -> ndarray:
    """Cut each axis to its size in `s`, or pad it with zeros."""
    # CuPy takes this short cut whatever the axes, and even if the last should be halved.
    if s is None or (
        isinstance(s, tuple) and all(n is not None for n in s) and guard_same(s, a.shape)
    ):
        return a
    sizes = list(s)
    if value_type == "C2R" and sizes[-1] is not None:
        sizes[-1] = sizes[-1] // 2 + 1
    for size, axis in zip(sizes, axes, strict=False):
        if size is None or guard_or_false(size == a.shape[axis]):
            continue
        shape = list(a.shape)
        if shape[axis] > size:
            a = a[shaping.along(axis % a.ndim, slice(0, size))]
        else:
            filled, shape[axis] = shaping.along(axis % a.ndim, slice(0, shape[axis])), size
            padded = creation.zeros(shape, a.dtype, order)
            padded[filled] = a
            a = padded
    return a


def _get_fftn_out_size(in_shape: Shape, s: Any, last_axis: int, value_type: str) -> Any:
    """The result's length on the last transformed axis; None where that does not change."""
    if value_type == "R2C":
        return in_shape[last_axis] // 2 + 1
    if value_type == "C2R":
        return 2 * (in_shape[last_axis] - 1) if s is None or s[-1] is None else s[-1]
    return None


def _chosen_plan(plan: Any) -> Any:
    ambient = cufft.get_current_plan()
    if ambient is not None and plan is not None:
        raise RuntimeError("Use the cuFFT plan either as a context manager or as an argument.")
    return ambient if plan is None else plan


def _cached_plan(key: tuple[Any, ...], make: Callable[[], Any], *, keep: bool = True) -> Any:
    cache = get_plan_cache()
    plan = cache.get(key)
    if plan is None:
        plan = make()
        if keep:
            cache[key] = plan
    return plan


def _check_plan(plan: Any, kind: type, fft_type: int) -> None:
    if not isinstance(plan, kind):
        raise ValueError(f"expected plan to have type cufft.{kind.__name__}")
    if fft_type != plan.fft_type:  # type: ignore[attr-defined]
        raise ValueError("cuFFT plan dtype mismatch.")


def _scale(out: ndarray, points: Size, norm: str, direction: int) -> None:
    if norm == "ortho":
        out /= points**0.5
    elif (norm == "forward") == (direction == cufft.CUFFT_FORWARD):
        out /= points


def _fft(
    a: Any,
    s: Any,
    axes: Any,
    norm: Any,
    direction: int,
    value_type: str = "C2C",
    overwrite_x: bool = False,
    plan: Any = None,
) -> ndarray:
    """One axis at a time. Each array is held for as long as CuPy holds it."""
    _check_input(a)
    axes = _listed_axes(a.ndim, s, axes)
    if not axes:
        return _untransformed(a, value_type)
    norm = _checked_norm(norm)
    a = a.astype(_output_dtype(a.dtype, value_type), copy=False)
    a = _cook_shape(a, s, axes, value_type)

    def along(array: ndarray, axis: int, kind: str, length: Any = None) -> ndarray:
        given = plan if value_type == "C2C" else None  # CuPy drops it for real transforms.
        return _transform_axis(array, axis, kind, length, norm, direction, overwrite_x, given)

    def along_each(array: ndarray, complex_axes: Sequence[int]) -> ndarray:
        for axis in complex_axes:
            array = along(array, axis, "C2C")
        return array

    if value_type == "C2C":
        return along_each(a, axes)
    if value_type == "R2C":
        a = along(a, axes[-1], value_type)
        return along_each(a, axes[:-1])
    a = along_each(a, axes[:-1])
    return along(a, axes[-1], value_type, _get_fftn_out_size(a.shape, s, axes[-1], value_type))


def _transform_axis(
    a: ndarray,
    axis: int,
    value_type: str,
    length: Any,
    norm: str,
    direction: int,
    overwrite_x: bool,
    plan: Any,
) -> ndarray:
    fft_type = _convert_fft_type(a.dtype, value_type)
    is_last = axis % a.ndim == a.ndim - 1
    rows = a if is_last else a.swapaxes(axis, -1)
    is_spoilt = value_type == "C2R" and not overwrite_x
    if is_spoilt or rows.base is not None or not rows._layout.c_contiguous:
        rows = rows.copy()
    _check_points(rows.shape[-1])
    length = rows.shape[-1] if length is None else length
    batch = prod(rows.shape[:-1])

    plan = _chosen_plan(plan)
    if plan is None:
        devices = config.devices
        plan = _cached_plan(
            (length, fft_type, batch, devices),
            lambda: cufft.Plan1d(length, fft_type, batch, devices=devices),
        )
    else:
        _check_plan(plan, cufft.Plan1d, fft_type)
        if not expect(length == plan.nx):
            raise ValueError("Target array size does not match the plan.", length, plan.nx)
        if not expect(batch == plan.batch):
            raise ValueError("Batch size does not match the plan.")
        if config.use_multi_gpus != (plan.gpus is not None):
            raise ValueError("Unclear if multiple GPUs are to be used or not.")

    out = rows if overwrite_x and value_type == "C2C" else plan.get_output_array(rows)
    if not assume_or_false(batch == 0):
        plan.fft(rows, out, direction)
    _scale(out, length, norm, direction)
    return out if is_last else out.swapaxes(axis, -1)


def _get_cufft_plan_nd(
    shape: Shape,
    fft_type: int,
    axes: Any = None,
    order: str = "C",
    out_size: Any = None,
    to_cache: bool = True,
) -> Any:
    value_type = _VALUE_TYPES[fft_type]
    axes = _planned_axes(len(shape), None, axes, value_type)
    if not _fits_one_plan(axes, len(shape)):
        raise ValueError(
            "An n-dimensional cuFFT plan could not be created. It takes up to three adjacent "
            f"axes that include the first or the last, not {axes}."
        )
    if order not in ("C", "F"):
        raise ValueError("order must be 'C' or 'F'")
    given = made = tuple(shape[axis] for axis in (axes if order == "C" else axes[::-1]))
    if value_type != "C2C" and out_size is not None:
        made = (*given[:-1], out_size)
    lengths = made if value_type == "C2R" else given
    for length in lengths:
        _check_points(length)

    batch = prod(size for axis, size in enumerate(shape) if axis not in axes)
    # The transforms of a batch lie one after another, or else are interleaved.
    is_stacked = len(axes) < len(shape) and (0 in axes) == (order == "F")
    reading, writing = (
        (sizes, 1, prod(sizes)) if is_stacked else (sizes, batch, 1) for sizes in (given, made)
    )
    key = (lengths, *reading, *writing, fft_type, batch, order, axes[-1], out_size)
    return _cached_plan(key, lambda: cufft.PlanNd(*key), keep=to_cache)


def _fftn(
    a: Any,
    s: Any,
    axes: Any,
    norm: Any,
    direction: int,
    value_type: str = "C2C",
    order: str = "A",
    plan: Any = None,
    overwrite_x: bool = False,
    out: Any = None,
) -> ndarray:
    """All the axes by one plan."""
    _check_input(a)
    norm = _checked_norm(norm)
    planned = _planned_axes(a.ndim, s, axes, value_type)
    if not planned:
        return _untransformed(a, value_type)
    if order not in ("A", "C", "F"):
        raise ValueError(f"Unsupported order: {order}")
    a = a.astype(_output_dtype(a.dtype, value_type), copy=False)
    if order == "A":
        order = "F" if a._layout.f_contiguous else "C"
        a = a.astype(a.dtype, order, copy=False)
    a = _cook_shape(a, s, planned if axes is None else axes, value_type, order)
    for size in a.shape:
        _check_points(size)
    a = a.astype(a.dtype, order, copy=False)
    out_size = _get_fftn_out_size(a.shape, s, planned[-1], value_type)

    order = "C" if a._layout.c_contiguous else "F"
    source = a.copy() if value_type == "C2R" and not overwrite_x else a
    fft_type = _convert_fft_type(a.dtype, value_type)
    plan = cufft.get_current_plan() or plan
    if plan is None:
        plan = _get_cufft_plan_nd(a.shape, fft_type, planned, order, out_size)
    else:
        _check_plan(plan, cufft.PlanNd, fft_type)
        _check_geometry(plan, source, planned, order, out_size)

    if overwrite_x and value_type == "C2C":
        out = a
    elif out is None:
        out = plan.get_output_array(source, order)
    else:
        plan.check_output_array(source, out)
    plan.fft(source, out, direction)
    signal = a if value_type == "R2C" else out
    _scale(out, prod(signal.shape[axis] for axis in planned), norm, direction)
    result: ndarray = out
    return result


def _check_geometry(plan: Any, a: ndarray, axes: Sequence[int], order: str, out_size: Any) -> None:
    if order != plan.order:
        raise ValueError(f"array orders mismatch (plan: {plan.order}, input: {order})")
    lengths = [a.shape[axis] for axis in (axes if a._layout.c_contiguous else axes[::-1])]
    if _VALUE_TYPES[plan.fft_type] == "C2R" and a._layout.c_contiguous:
        lengths[-1] = out_size
    if not expect_same(lengths, plan.shape):
        raise ValueError(f"The cuFFT plan and a.shape do not match: {plan.shape} and {a.shape}")
    if out_size is not None and axes[-1] != plan.last_axis:
        raise ValueError("The last axis for R2C/C2R mismatch")
    if out_size is not None and not expect(out_size == plan.last_size):
        raise ValueError("The size along the last R2C/C2R axis mismatch")


def _default_fft_func(
    a: Any, s: Any = None, axes: Any = None, plan: Any = None, value_type: str = "C2C"
) -> Callable[..., ndarray]:
    plan = _chosen_plan(plan)
    if isinstance(plan, cufft.PlanNd):
        return _fftn
    if isinstance(plan, cufft.Plan1d) or a.ndim == 1 or not config._enable_nd_planning.get():
        return _fft
    is_fortran = a._layout.f_contiguous if isinstance(a, ndarray) else a.flags.f_contiguous
    if is_fortran and value_type != "C2C":
        return _fft
    planned = _planned_axes(a.ndim, s, axes, value_type)
    return _fftn if len(planned) > 1 and _fits_one_plan(planned, a.ndim) else _fft
