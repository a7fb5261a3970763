"""Ufuncs, operators and ElementwiseKernel."""

from __future__ import annotations

from typing import Any

import gpufake.cupy as fake
from gpufake.cupy._core import ufuncs
from gpufake.validate.cases import OMITTED, Array, Call, Case
from gpufake.validate.comparing import Difference
from gpufake.validate.drawing import FLOATS, INTS, Draw
from gpufake.validate.known_differences import known_difference
from gpufake.validate.operations import cases_for

_CASTINGS = ("no", "safe", "same_kind", "unsafe")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


@cases_for(*(f"cupy.{name}" for name in ufuncs.__all__), family="pointwise")
def ufunc_call(draw: Draw, name: str) -> Call:
    ufunc = getattr(fake, name.removeprefix("cupy."))
    first = draw.array()
    inputs = [first, *(draw.operand(first.shape, first.dtype) for _ in range(ufunc.nin - 1))]
    draw.shuffle(inputs)
    outs = [_output(draw, first) for _ in range(ufunc.nout)]
    options = {"dtype": draw.maybe(draw.dtype(), 0.15)}
    if not draw.chance(0.3):
        return Call(name, *inputs, **options)
    options["casting"] = draw.maybe(draw.choice(_CASTINGS))
    if draw.chance(0.3):
        return Call(name, *inputs, *outs, **options)
    return Call(name, *inputs, out=outs[0] if len(outs) == 1 else tuple(outs), **options)


def _output(draw: Draw, source: Array) -> Any:
    """A separate array, the input itself, or a view that overlaps it."""
    is_writable = all(axis.step for axis in source.axes)
    if is_writable and draw.chance(0.3):
        return (
            Call("operator.getitem", source, slice(None, None, -1)) if draw.chance(0.5) else source
        )
    return draw.out(source.shape, source.dtype, 1)


@cases_for(
    *(f"operator.{name}" for name in (*_ARITHMETIC, "and_", "or_", *_COMPARISONS)),
    family="pointwise",
)
def binary_operator(draw: Draw, name: str) -> Call:
    array = draw.array()
    other = draw.operand(array.shape, array.dtype)
    return Call(name, other, array) if draw.chance(0.3) else Call(name, array, other)


@cases_for(*(f"operator.i{name}" for name in (*_ARITHMETIC, "and", "or")), family="pointwise")
def in_place_operator(draw: Draw, name: str) -> Call:
    array = draw.array(writable=True)
    other = _output(draw, array) if draw.chance(0.3) else draw.operand(array.shape, array.dtype)
    return Call(name, array, other)


@cases_for("operator.neg", "operator.pos", "operator.abs", "operator.invert", family="pointwise")
def unary_operator(draw: Draw, name: str) -> Call:
    return Call(name, draw.array())


@cases_for("numpy.add", "numpy.maximum", "numpy.less", family="pointwise")
def numpy_ufunc_on_device_arrays(draw: Draw, name: str) -> Call:
    array = draw.array()
    return Call(name, array, draw.operand(array.shape), out=draw.out(array.shape, array.dtype))


@cases_for("cupy.add.outer", "cupy.less.outer", family="pointwise")
def outer(draw: Draw, name: str) -> Call:
    return Call(name, draw.array(draw.shape(max_rank=2)), draw.array((draw.size(),)))


@cases_for("cupy.ElementwiseKernel", family="user kernels", weight=4, in_numpy=False)
def elementwise_kernel(draw: Draw, name: str) -> Call:
    shape, letter_type = draw.shape(), draw.dtype(INTS + FLOATS)
    all_raw = draw.chance(0.1)

    def parameter(label: str, *, is_output: bool) -> tuple[str, Any]:
        declared = draw.one_of("T", "T", draw.dtype(INTS + FLOATS))
        dtype = draw.dtype() if draw.invalid() else letter_type if declared == "T" else declared
        text = f"{'raw ' * (all_raw or draw.chance(0.1))}{declared} {label}"
        if is_output:
            return text, draw.array(draw.nearly(shape), dtype, writable=True)
        return text, draw.scalar() if draw.chance(0.2) else draw.array(
            draw.broadcastable(shape), dtype
        )

    inputs = [parameter(f"in{k}", is_output=False) for k in range(draw.randint(1, 3))]
    outputs = [parameter(f"out{k}", is_output=True) for k in range(draw.randint(1, 2))]
    kernel = Call(name, *(", ".join(text for text, _ in side) for side in (inputs, outputs)), "")
    given = inputs + outputs * draw.chance(0.4)
    size = draw.size() if all_raw != draw.invalid() else OMITTED
    return Call("()", kernel, *(value for _, value in given), size=size)


@known_difference(
    "given `dtype=`, CuPy casts the inputs to the first loop with that result, even one on bools",
    "pointwise",
    oracles="numpy",
)
def _first_loop_with_that_result(case: Case, difference: Difference) -> bool:
    return difference.aspect == "values" and case.call.keyword("dtype") in ("bool", "int8")


@known_difference(
    "One array given as both outputs keeps whichever is written last", "pointwise", oracles="numpy"
)
def _repeats_an_output(case: Case, difference: Difference) -> bool:
    out = case.call.keyword("out")
    return difference.aspect == "values" and isinstance(out, tuple) and len(set(out)) < len(out)


@known_difference(
    "NumPy's vectorised loops write wrong values to some outputs that are not contiguous",
    "signbit,isnan,isinf,isfinite,negative",
    oracles="numpy",
)
def _has_a_strided_output(case: Case, difference: Difference) -> bool:
    has_out = len(case.call.args) > 1 or case.call.keyword("out") is not None
    is_strided = any(any(array.view_steps()) for array in case.inputs())
    return difference.aspect == "values" and has_out and is_strided


@known_difference("the integer reciprocal of zero is 0 in CuPy", "reciprocal", oracles="numpy")
def _reciprocal_of_zero(case: Case, difference: Difference) -> bool:
    return difference.aspect == "values" and case.call.keyword("dtype", case.inputs()[0].dtype) in (
        *INTS,
        "bool",
    )
