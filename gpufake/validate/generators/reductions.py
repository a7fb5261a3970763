"""Reductions, statistics, running totals and ReductionKernel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpufake.validate.cases import OMITTED, Array, Call, Case
from gpufake.validate.comparing import Difference
from gpufake.validate.drawing import BOOLS, FLOATS, INTS, REALS, Draw
from gpufake.validate.known_differences import known_difference
from gpufake.validate.operations import cases_for, target_of

_WHOLE = BOOLS + INTS
_PICKING_METHODS = ("lower", "higher", "nearest")


def _functions(names: str) -> list[str]:
    return [f"cupy.{name}" for name in names.split()]


def _with_methods(names: str) -> list[str]:
    return [*_functions(names), *(f"ndarray.{name}" for name in names.split())]


def _reduced(shape: tuple[int, ...], axis: Any, keepdims: Any) -> tuple[int, ...]:
    """The shape of a valid call's result; any shape for an invalid one."""
    listed = range(len(shape)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = {each % max(len(shape), 1) for each in listed}
    sizes = [(1 if i in axes else size, i in axes) for i, size in enumerate(shape)]
    return tuple(size for size, is_reduced in sizes if keepdims is True or not is_reduced)


def _options(draw: Draw, array: Array, result_type: str | None = None) -> dict[str, Any]:
    axis, keepdims = draw.axes(array.ndim), draw.maybe(draw.chance(0.9))
    out = draw.out(_reduced(array.shape, axis, keepdims), result_type or array.dtype)
    return {"axis": axis, "keepdims": keepdims, "out": out}


def _asked_type(draw: Draw, array: Array) -> Any:
    return draw.maybe(draw.one_of(array.dtype, draw.dtype()), 0.25)


@cases_for(
    *_with_methods("sum prod mean"),
    *_functions("nansum nanprod nanmean add.reduce multiply.reduce"),
    family="reduction",
    weight=2,
)
def total(draw: Draw, name: str) -> Call:
    array = draw.array()
    return Call(target_of(name), array, dtype=_asked_type(draw, array), **_options(draw, array))


@cases_for(
    *_with_methods("max min ptp all any"),
    *_functions("amax amin nanmax nanmin"),
    family="reduction",
)
def extreme_or_truth(draw: Draw, name: str) -> Call:
    array = draw.array()
    result_type = "bool" if name.endswith(("all", "any")) else None
    return Call(target_of(name), array, **_options(draw, array, result_type))


@cases_for(
    *_with_methods("argmax argmin"),
    *_functions("nanargmax nanargmin"),
    family="reduction",
    weight=2,
)
def position(draw: Draw, name: str) -> Call:
    array = draw.array()
    dtype = draw.maybe(draw.dtype(None if draw.invalid() else INTS), 0.15)
    return Call(target_of(name), array, dtype=dtype, **_options(draw, array, "int64"))


@cases_for("cupy.count_nonzero", family="reduction")
def count_nonzero(draw: Draw, name: str) -> Call:
    array = draw.array()
    return Call(name, array, axis=draw.axes(array.ndim))


@cases_for(*_with_methods("var std"), *_functions("nanvar nanstd"), family="reduction", weight=2)
def spread(draw: Draw, name: str) -> Call:
    array = draw.array()
    options = {"dtype": _asked_type(draw, array), "ddof": draw.maybe(draw.one_of(1, 1, 2, 9))}
    return Call(target_of(name), array, **options, **_options(draw, array))


def _has_zero_total(call: Call) -> list[int]:
    weights, axis = call.keyword("weights"), call.keyword("axis")
    if weights is None:
        return []
    along = axis if weights.shape == call.args[0].shape else None
    return [int((np.count_nonzero(weights.on_host(), along) == 0).any())]


@cases_for("cupy.average", family="reduction", weight=3, downloads=_has_zero_total)
def average(draw: Draw, name: str) -> Call:
    array = draw.array()
    axis, shape = draw.axes(array.ndim), array.shape
    if isinstance(axis, int) and shape and draw.chance(0.5):
        shape = (shape[axis % array.ndim],)
    weights = draw.maybe(draw.array(draw.nearly(shape), filled=True), 0.6)
    flags = {"returned": draw.maybe(True), "keepdims": draw.maybe(True)}
    return Call(name, array, axis=axis, weights=weights, **flags)


@cases_for("ndarray.trace", family="reduction")
def trace(draw: Draw, name: str) -> Call:
    array = draw.array(draw.shape(min_rank=0 if draw.invalid() else 2))
    axes = draw.sample(range(max(array.ndim, 2)), 2)
    if draw.invalid():
        axes[0] = draw.axis(array.ndim)
    out = draw.out(_reduced(array.shape, tuple(axes), False), array.dtype)
    return Call(
        ".trace", array, draw.randint(-3, 3), *axes, dtype=_asked_type(draw, array), out=out
    )


@cases_for("cupy.median", family="reduction", weight=3)
def median(draw: Draw, name: str) -> Call:
    array = draw.array(writable=True)
    return Call(name, array, overwrite_input=draw.maybe(True, 0.15), **_options(draw, array))


def _counts_in_range(call: Call) -> list[int]:
    """For fractions on the device, CuPy counts those on the right side of each bound."""
    q = call.args[1]
    if not isinstance(q, Array):
        return []
    largest = 100 if call.target == "cupy.percentile" else 1
    return [q.size, int(np.count_nonzero(q.on_host() <= largest))]


@cases_for(
    *_functions("quantile percentile"), family="reduction", weight=3, downloads=_counts_in_range
)
def quantile(draw: Draw, name: str) -> Call:
    array, whole = draw.array(), 100 if name == "cupy.percentile" else 1
    fractions = [whole * draw.one_of(0, 0.25, 0.5, 0.875, 1) for _ in range(draw.randint(1, 3))]
    q: Any = draw.one_of(fractions[0], fractions[0], fractions, tuple(fractions))
    if draw.invalid():
        q = draw.one_of(-1, 101, [], [fractions])
    leading = np.shape(q)
    if draw.chance(0.2):
        q = draw.array(draw.shape(max_rank=1 + draw.invalid()), REALS, filled=True)
        # CuPy lets some fractions above 1 through, and its kernel then reads outside the array.
        q, leading = replace(q, fill="zero") if whole == 1 else q, q.shape
    axis, keepdims = draw.axes(array.ndim), draw.maybe(True)
    shape = _reduced(array.shape, axis, keepdims)
    out = draw.out(leading + shape, array.dtype, 0.15)
    method = draw.maybe(draw.one_of("linear", "midpoint", *_PICKING_METHODS), 0.6)
    if not array.size and (0 not in shape or out is not OMITTED):
        method = draw.choice(_PICKING_METHODS)  # The others would read a null pointer on a GPU.
    return Call(
        name,
        array,
        q,
        axis=axis,
        out=out,
        overwrite_input=draw.maybe(True, 0.15),
        method="closest" if draw.invalid() else method,
        keepdims=keepdims,
    )


@cases_for(
    *_with_methods("cumsum cumprod"),
    *_functions("nancumsum nancumprod add.accumulate multiply.accumulate"),
    family="scan",
    weight=2,
)
def scan(draw: Draw, name: str) -> Call:
    array = draw.array()
    axis = draw.axis(array.ndim) if draw.chance(0.65) else None
    shape = (array.size,) if axis is None and draw.chance(0.7) else array.shape
    is_in_place = all(each.step for each in array.axes) and draw.chance(0.05)
    out = array if is_in_place else draw.out(shape, array.dtype)
    return Call(target_of(name), array, axis=axis, dtype=_asked_type(draw, array), out=out)


@cases_for("cupy.ReductionKernel", family="user kernels", weight=4, in_numpy=False)
def reduction_kernel(draw: Draw, name: str) -> Call:
    shape, bound_to_letter = draw.shape(), draw.dtype(INTS + FLOATS)
    axis, keepdims = draw.axes(len(shape)), draw.maybe(True)
    types = [draw.one_of("T", "T", draw.dtype(INTS + FLOATS)) for _ in range(draw.randint(2, 4))]
    names = [f"x{k}" for k in range(len(types))]
    count = len(types) - 1 - (len(types) > 2 and draw.chance(0.2))
    if "T" not in types[:count] and "T" in types and not draw.invalid():
        types[0] = "T"  # An output's letter has to come from an input.

    def operand(declared: str, sizes: tuple[int, ...]) -> Array:
        dtype = bound_to_letter if declared == "T" else declared
        return draw.array(sizes, draw.dtype(REALS) if draw.invalid() else dtype, writable=True)

    given: list[Any] = [operand(types[0], shape)]
    for k in range(1, count):
        array = operand(types[k], draw.broadcastable(shape))
        given.append(draw.scalar() if draw.chance(0.25) else array)
        types[k] = "raw " * (given[k] is array and draw.chance(0.15)) + types[k]
    outs = [operand(each, draw.nearly(_reduced(shape, axis, keepdims))) for each in types[count:]]
    declared = list(map(" ".join, zip(types, names, strict=True)))
    kernel = Call(
        name,
        *(", ".join(declared[:count]), ", ".join(declared[count:])),
        *("x0", "a + b", f"{names[count]} = a", "0" if draw.chance(0.85) else None),
        reduce_dims=draw.maybe(False, 0.1),
    )
    given += outs * draw.chance(0.25)
    return Call("()", kernel, *given, axis=axis, keepdims=keepdims, out=draw.maybe(outs[0], 0.1))


def _first_input(case: Case) -> Array:
    array: Array = case.call.args[0]
    return array


@known_difference(
    "`overwrite_input` leaves the input in an unspecified order",
    "median,quantile,percentile",
    "numpy",
)
def _overwrites_input(case: Case, difference: Difference) -> bool:
    # The result is array 0, and the input follows it.
    return difference.place == "array 1" and bool(case.call.keyword("overwrite_input"))


@known_difference(
    "With `keepdims`, CuPy drops the axis of a list of one quantile", "quantile,percentile", "numpy"
)
def _keeps_one_quantile(case: Case, difference: Difference) -> bool:
    q = case.call.args[1]
    is_single = (q.shape if isinstance(q, Array) else np.shape(q)) == (1,)
    return difference.aspect == "shape" and is_single and bool(case.call.keyword("keepdims"))


@known_difference("With `keepdims`, CuPy's median of a 0-d array has one axis", "median", "numpy")
def _keeps_flattened_axis(case: Case, difference: Difference) -> bool:
    is_kept = bool(case.call.keyword("keepdims"))
    return difference.aspect == "shape" and is_kept and not _first_input(case).ndim


@known_difference(
    "Given `dtype`, CuPy's variance rounds its mean to an integer input's type, "
    "and its scale to an integer output's",
    "var,std,nanvar,nanstd",
    "numpy",
)
def _rounds_mean(case: Case, difference: Difference) -> bool:
    asked, own = case.call.keyword("dtype"), _first_input(case).dtype
    is_whole = asked is not None and (own in _WHOLE or asked in _WHOLE)
    return difference.aspect == "values" and is_whole


@known_difference("CuPy's nanvar of no elements is 0, and NumPy's is NaN", "nanvar,nanstd", "numpy")
def _spreads_nothing(case: Case, difference: Difference) -> bool:
    return difference.aspect == "values" and not _first_input(case).size


@known_difference(
    "NumPy adds 16-bit floats in their own type, and CuPy in float32", "reduction", "numpy"
)
def _adds_in_float32(case: Case, difference: Difference) -> bool:
    array = _first_input(case)
    is_narrow = not {array.dtype, case.call.keyword("dtype")}.isdisjoint(("float16", "bfloat16"))
    adds = case.operation.endswith(("sum", "mean", "average", "var", "std", "add.reduce"))
    # A short sum is close enough, unless the result's type is held to a tighter tolerance.
    shows = array.size > 32 or any(case.call.keyword(name) for name in ("dtype", "out"))
    return difference.aspect == "values" and is_narrow and adds and shows


@known_difference(
    "For an integer `dtype`, CuPy's mean adds in float64 and NumPy's in that type",
    "mean,nanmean",
    "numpy",
)
def _averages_in_float64(case: Case, difference: Difference) -> bool:
    return difference.aspect == "values" and case.call.keyword("dtype") in _WHOLE


@known_difference(
    "For a scalar quantile, CuPy's `out` has a first axis that the result lacks",
    "quantile,percentile",
    "numpy",
)
def _drops_axis_of_out(case: Case, difference: Difference) -> bool:
    out = case.call.keyword("out")
    return difference.aspect == "shape" and out is not None and out.shape == (1, *difference.actual)


@known_difference("Given `out`, CuPy scans in its type and ignores `dtype`", "scan", "numpy")
def _scans_in_out(case: Case, difference: Difference) -> bool:
    out = case.call.keyword("out")
    own = case.call.keyword("dtype", _first_input(case).dtype)
    return difference.aspect == "values" and out is not None and out.dtype != own


@known_difference(
    "CuPy's block reduction of 128 or more adjacent elements ignores the strides of `out`",
    "reduction",
    "numpy",
)
def _ignores_strides(case: Case, difference: Difference) -> bool:
    array, out = _first_input(case), case.call.keyword("out")
    if difference.aspect != "values" or out is None or array.size < 128 * out.size:
        return False
    read, written = array.on_host().flags, out.on_host().flags
    if read.f_contiguous:
        return not written.f_contiguous
    return bool(read.c_contiguous and not written.c_contiguous)
