"""Elementwise routines that are not ufuncs themselves, and the cross product."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from gpufake.cupy._core import transfers, ufuncs, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.fusing import current_tracer
from gpufake.cupy._core.ufunc import create_ufunc
from gpufake.cupy._routines import creation, shaping
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.meta.dtypes import real_part
from gpufake.rules.cupy.axes import normalize_axis
from gpufake.sites import program_stack_level

__all__ = ["angle", "around", "clip", "cross", "imag", "nan_to_num", "real", "round", "round_"]

_INTS = "bBhHiIlLqQ"


def _clamp(value: HostArray, low: HostArray, high: HostArray) -> Any:
    # Unlike NumPy's, CuPy's kernel ignores a bound that is NaN.
    if value.dtype.kind != "b" and (low < high).all():
        return np.clip(value, low, high)
    return np.where(
        low > high, high, np.where(value < low, low, np.where(value > high, high, value))
    )


_clip = create_ufunc("cupy_clip", [f"{c * 3}->{c}" for c in f"?{_INTS}efd"], on_host=_clamp)


def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    if current_tracer():
        return _clip(a, a_min, a_max, out=out)
    if not isinstance(a, ndarray):
        return a.clip(a_min, a_max, out=out)
    if a_min is None or a_max is None:
        lowest, highest = _limits(a.dtype)
        a_min, a_max = lowest if a_min is None else a_min, highest if a_max is None else a_max
    return _clip(a, a_min, a_max, out=out)


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """CuPy knows none for other kinds, so its kernel then refuses the missing bound."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (dtype.type("-inf"), dtype.type("inf")) if dtype.kind == "f" else (None, None)


def _round_fraction(value: HostArray, decimals: HostArray) -> Any:
    """CuPy scales in double precision, whatever the type."""
    if value.dtype.kind not in "fc":
        return value
    scale = 10.0 ** np.abs(decimals)

    def rounded(part: HostArray) -> Any:
        part = part.astype(np.float64)
        return np.where(decimals < 0, np.rint(part / scale) * scale, np.rint(part * scale) / scale)

    if value.dtype.kind == "f":
        return rounded(value)
    result = np.array(rounded(value.real), value.dtype)
    result.imag = rounded(value.imag)
    return result


def _round_whole(value: HostArray, places: HostArray) -> Any:
    """To a multiple of a power of ten, with ties to even, and not through floating point."""
    # Past these, CuPy's kernel overflows a C int or loses digits in single precision.
    if (places > 7).any() or (value > np.iinfo(np.int64).max).any():
        raise UndefinedValueError("the rounding is not exact on the device")
    unit = 10**places
    quotient, remainder = np.divmod(value.astype(np.int64), unit)
    return (quotient + (2 * remainder + quotient % 2 > unit)) * unit


_WHOLE_LOOPS = ["?q->e", *(f"{code}q->{code}" for code in _INTS)]
_round = create_ufunc(
    "cupy_round", _WHOLE_LOOPS + [f"{c}q->{c}" for c in "efdFD"], on_host=_round_fraction
)
_round_to_tens = create_ufunc("cupy_round_neg_uint", _WHOLE_LOOPS, on_host=_round_whole)


def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if current_tracer():
        return _round(a, decimals, out=out)
    array = a if isinstance(a, ndarray) else transfers.array(a, copy=False)
    if decimals < 0 and array.dtype.kind in "iu":
        return _round_to_tens(array, -decimals, out=out)
    return _round(array, decimals, out=out)


def round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    return around(a, decimals, out)


def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    warnings.warn("Please use `round` instead.", DeprecationWarning, stacklevel=2)
    return around(a, decimals, out)


_PART_LOOPS = [*f"?{_INTS}eEfd", "F->f", "D->d"]
_real = create_ufunc("cupy_real", _PART_LOOPS, on_host=np.real)
_imag = create_ufunc("cupy_imag", _PART_LOOPS, on_host=np.imag)


def real(val: Any) -> Any:
    if current_tracer():
        return _real(val)
    return (val if isinstance(val, ndarray) else transfers.array(val)).real


def imag(val: Any) -> Any:
    if current_tracer():
        return _imag(val)
    return (val if isinstance(val, ndarray) else transfers.array(val)).imag


def _phase(value: HostArray) -> Any:
    return np.angle(value) if value.dtype.kind == "c" else np.where(value >= 0, 0.0, np.pi)


_ANGLE_LOOPS = ["?->d", "e->e", "E->E", "f->f", "d->d", "F->f", "D->d"]
_angle = create_ufunc("cupy_angle", _ANGLE_LOOPS, on_host=_phase)
_angle_deg = create_ufunc("cupy_angle_deg", _ANGLE_LOOPS, on_host=lambda z: np.degrees(_phase(z)))


def angle(z: Any, deg: Any = False) -> Any:
    return (_angle_deg if deg else _angle)(z)


def _replace_non_finite(value: HostArray, *stand_ins: HostArray) -> Any:
    result = np.array(value)
    for part in (result.real, result.imag) if value.dtype.kind == "c" else (result,):
        masks = np.isnan(part), part == np.inf, part == -np.inf
        for mask, stand_in in zip(masks, stand_ins, strict=True):
            np.copyto(part, stand_in, where=mask)
    return result


_nan_to_num = create_ufunc(
    "cupy_nan_to_num_",
    [*(f"{code * 4}->{code}" for code in f"?{_INTS}eEfd"), "Ffff->F", "Dddd->D"],
    on_host=_replace_non_finite,
)


def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if isinstance(x, ndarray):
        out = creation.empty_like(x) if copy else x
    else:
        out = creation.full((), x)
    dtype = real_part(out._layout.dtype).numpy
    stand_ins = [0, 0, 0]
    if dtype.kind == "f":
        largest = np.finfo(dtype).max
        stand_ins = [
            nan,
            largest if posinf is None else posinf,
            -largest if neginf is None else neginf,
        ]
    return _nan_to_num(x, *(creation.asarray(value, dtype) for value in stand_ins), out=out)


def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> ndarray:
    if axis is not None:
        axisa = axisb = axisc = axis
    first, second = creation.asarray(a), creation.asarray(b)
    first, second = views.move_axis(first, axisa, -1), views.move_axis(second, axisb, -1)
    if first.shape[-1] not in (2, 3) or second.shape[-1] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    u, v = ([each[..., i] for i in range(each.shape[-1])] for each in (first, second))
    if 2 in (len(u), len(v)):
        message = "Arrays of 2-dimensional vectors are deprecated. Use 3-dimensional ones."
        warnings.warn(message, DeprecationWarning, stacklevel=program_stack_level())
    shape, dtype = shaping.broadcast(u[0], v[0]).shape, np.promote_types(first.dtype, second.dtype)
    if len(u) == len(v) == 2:
        result = creation.empty(shape, dtype)
        _cross_component(u, v, 2, result, None)
        return result
    axisc = normalize_axis(axisc, len(shape) + 1)
    result, scratch = creation.empty((*shape, 3), dtype), None
    for component in range(3):
        scratch = _cross_component(u, v, component, result[..., component], scratch)
    return views.move_axis(result, -1, axisc)


def _cross_component(
    u: list[ndarray], v: list[ndarray], component: int, out: ndarray, scratch: ndarray | None
) -> ndarray | None:
    """A vector of two has zero for its third part. Returns the scratch array, for reuse."""
    i, j = (component + 1) % 3, (component + 2) % 3
    if i >= len(u) or j >= len(v):
        ufuncs.negative(ufuncs.multiply(u[j], v[i], out), out)
        return scratch
    ufuncs.multiply(u[i], v[j], out)
    if j < len(u) and i < len(v):
        scratch = ufuncs.multiply(u[j], v[i], out=scratch)
        out -= scratch
    return scratch
