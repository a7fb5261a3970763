"""Operators that TensorIterator runs element by element.

On CUDA, operands of other types are converted inside the kernel, so promotion takes no memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from gpufake.meta.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, UINT8, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Host, Operand, Result, aten_rule, dense, scalar_type
from gpufake.rules.aten.checks import require_on_device
from gpufake.rules.aten.layout import CONTIGUOUS, in_format, iterator_output, like, suggested_format
from gpufake.rules.aten.operands import check_fits, check_kernel
from gpufake.rules.aten.promotion import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    ORDINARY,
    REALS,
    dtype_of,
    floating_type,
    opmath_type,
    real_type,
    result_type,
)
from gpufake.rules.registry import DECLINE

_WIDE_FLOATS = frozenset({FLOAT32, FLOAT64})
_INEXACT = FLOATS | COMPLEXES
_BITS = INTEGERS | {BOOL}
_ORDERED = REALS | {BOOL}
_NUMBERS = REALS | COMPLEXES
_SCALAR = dense((), BOOL)
#: Unlike comparisons, they write only bools.
_SIGN_TESTS = ("isposinf", "isneginf", "signbit")

#: Kinds of type that an operator refuses itself, before it looks at shapes or for a kernel.
_EARLY_REFUSALS: dict[tuple[str, str], type[Exception]] = {
    (name, kind): error
    for names, kind, error in [
        ("sign signbit ceil floor trunc clamp", "c", NotImplementedError),
        ("isposinf isneginf maximum minimum fmax fmin", "c", RuntimeError),
    ]
    for name in names.split()
}


class _Gives(Enum):
    COMMON = auto()
    #: The common type, but the default float for integers.
    FLOAT = auto()
    BOOL = auto()


class _Family(NamedTuple):
    #: How many of the first arguments are operands. The rest are options, which change only values.
    arity: int
    #: The common types that CUDA has a kernel for; None for all.
    types: frozenset[DType] | None
    gives: _Gives
    names: str


_FAMILIES = (
    _Family(1, ORDINARY, _Gives.COMMON, "sgn"),
    _Family(1, _ORDERED, _Gives.COMMON, "sign"),
    _Family(1, _NUMBERS, _Gives.COMMON, "neg"),
    _Family(1, _BITS, _Gives.COMMON, "bitwise_not"),
    _Family(1, REALS, _Gives.COMMON, "ceil floor round trunc relu threshold"),
    _Family(1, _INEXACT, _Gives.COMMON, "silu"),
    _Family(
        1, FLOATS, _Gives.COMMON,
        """frac round.decimals mish elu hardsigmoid hardswish hardshrink leaky_relu softplus""",
    ),
    _Family(
        1, _INEXACT, _Gives.FLOAT,
        """acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log10 log1p log2 reciprocal
        rsqrt sigmoid sin sinc sinh sqrt tan tanh""",
    ),
    _Family(
        1, FLOATS, _Gives.FLOAT,
        "digamma erf erfc erfinv i0 lgamma logit special_entr special_i0e special_i1 special_i1e",
    ),
    _Family(1, _WIDE_FLOATS, _Gives.FLOAT, "special_erfcx special_log_ndtr special_ndtri"),
    _Family(1, None, _Gives.BOOL, "isnan"),
    _Family(1, ORDINARY, _Gives.BOOL, "logical_not"),
    _Family(1, _ORDERED, _Gives.BOOL, " ".join(_SIGN_TESTS)),
    _Family(2, ORDINARY, _Gives.COMMON, "mul.Tensor"),
    _Family(2, _NUMBERS, _Gives.COMMON, "pow.Tensor_Tensor"),
    _Family(
        2, _ORDERED, _Gives.COMMON, "maximum minimum fmax fmin clamp_min.Tensor clamp_max.Tensor"
    ),
    _Family(
        2, REALS, _Gives.COMMON, "floor_divide fmod.Tensor remainder.Tensor remainder.Scalar_Tensor"
    ),
    _Family(2, _BITS, _Gives.COMMON, "bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor"),
    _Family(
        2, INTEGERS, _Gives.COMMON,
        """gcd lcm bitwise_left_shift.Tensor bitwise_right_shift.Tensor __lshift__.Scalar
        __lshift__.Tensor __rshift__.Scalar __rshift__.Tensor""",
    ),
    _Family(
        2, _INEXACT, _Gives.COMMON, "logaddexp sigmoid_backward tanh_backward"
    ),
    _Family(
        2, FLOATS, _Gives.COMMON,
        """hypot logaddexp2 nextafter gelu_backward silu_backward mish_backward logit_backward
        hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward
        softplus_backward softshrink_backward""",
    ),
    _Family(2, _INEXACT, _Gives.FLOAT, "div.Tensor"),
    _Family(2, FLOATS, _Gives.FLOAT, "atan2 copysign.Tensor xlogy.Tensor special_xlog1py"),
    _Family(2, None, _Gives.BOOL, "eq.Tensor eq.Scalar ne.Tensor ne.Scalar"),
    _Family(2, ORDINARY, _Gives.BOOL, "logical_and logical_or logical_xor"),
    _Family(
        2, _ORDERED, _Gives.BOOL,
        "lt.Tensor lt.Scalar le.Tensor le.Scalar gt.Tensor gt.Scalar ge.Tensor ge.Scalar",
    ),
    _Family(3, _NUMBERS, _Gives.COMMON, "addcmul"),
)  # fmt: skip


def _iterate(
    call: Call,
    operands: Sequence[Operand | None],
    types: frozenset[DType] | None,
    gives: _Gives = _Gives.COMMON,
    common: DType | None = None,
) -> Result:
    common = common or result_type(call, *operands)
    if gives is _Gives.FLOAT:
        common = floating_type(call, common)
    name = call.name.partition(".")[0]
    if name in ("neg", "relu") and common is BOOL:
        raise _refusal_of_bool(call, f"{name} is not supported for Bool inputs")
    if error := _EARLY_REFUSALS.get((name, common.kind)):
        raise error(f"{name} is not supported for {scalar_type(common)} inputs")
    # Elsewhere a number becomes a tensor with no axes, and so weighs in the layout.
    is_option = call.name in ("pow.Tensor_Scalar", "lerp.Scalar")
    metas = [
        each if isinstance(each, TensorMeta) else _SCALAR
        for each in operands
        if isinstance(each, TensorMeta) or not (each is None or is_option)
    ]
    output = iterator_output(BOOL if gives is _Gives.BOOL else common, *metas)
    # Which kernels take the wider unsigned types changes with each release, so those all pass.
    is_missing = not (types is None or common in types or (common.kind == "u" and UINT8 in types))
    if is_missing and call.form == "functional":
        check_kernel(call.name, common, ())
    keeps_type = call.name in _SIGN_TESTS or (len(operands) == 1 and gives is _Gives.COMMON)
    return Result(
        (output,),
        flops=output.size * max(len(operands) - 1, 1),
        dtype=opmath_type(common),
        casts_result=not (keeps_type and call.form == "out"),
        missing_kernel=(call.name, common) if is_missing else None,
    )


def _by_family(family: _Family, call: Call, *arguments: Any) -> Result:
    return _iterate(call, arguments[: family.arity], family.types, family.gives)


for _family in _FAMILIES:
    aten_rule(*_family.names.split())(partial(_by_family, _family))


@aten_rule("abs", "angle")
def _complex_to_real(call: Call, tensor: TensorMeta) -> Any:
    if tensor.dtype.kind != "c":
        gives = _Gives.COMMON if call.name == "abs" else _Gives.FLOAT
        return _iterate(call, [tensor], ORDINARY, gives)
    if call.form == "in-place":
        raise RuntimeError(f"In-place {call.name} is not supported for complex tensors.")
    # The kernel writes complex numbers, whose real parts are then copied out.
    output = like(tensor, real_type(tensor.dtype), CONTIGUOUS if call.name == "angle" else None)
    return Result((output,), tensor.size, output.dtype, scratch=(tensor.nbytes,), casts_result=True)


def _refusal_of_bool(call: Call, message: str) -> RuntimeError:
    return (NotImplementedError if call.release >= (2, 14) else RuntimeError)(message)


@aten_rule("add.Tensor", "sub.Tensor")
def _add(call: Call, first: Operand, second: Operand, alpha: complex) -> Result:
    if call.name == "sub.Tensor" and BOOL in (dtype_of(call, first), dtype_of(call, second)):
        raise _refusal_of_bool(
            call,
            "Subtraction, the `-` operator, with a bool tensor is not supported. "
            "To invert a mask, use `~` or `logical_not()`.",
        )
    common = result_type(call, first, second)
    if isinstance(alpha, bool) and common is not BOOL:
        raise RuntimeError("Boolean alpha only supported for Boolean results.")
    if isinstance(alpha, float | complex) and common.kind not in "fc":
        raise RuntimeError(
            "For integral input tensors, argument alpha must not be a floating point number."
        )
    if isinstance(alpha, complex) and common.kind != "c":
        raise RuntimeError(
            "For non-complex input tensors, argument alpha must not be a complex number."
        )
    return _iterate(call, (first, second), ORDINARY, common=common)


@aten_rule("div.Tensor_mode")
def _divide(call: Call, first: Operand, second: Operand, rounding_mode: str | None) -> Result:
    if rounding_mode is None:
        return _iterate(call, (first, second), _INEXACT, _Gives.FLOAT)
    if rounding_mode not in ("trunc", "floor"):
        raise RuntimeError(
            "div expected rounding_mode to be one of None, 'trunc', or 'floor' "
            f"but found '{rounding_mode}'"
        )
    return _iterate(call, (first, second), REALS)


@aten_rule("pow.Tensor_Scalar")
def _power(call: Call, base: TensorMeta, exponent: complex) -> Result:
    if base.dtype.kind in "biu" and isinstance(exponent, int) and exponent < 0:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    common = result_type(call, base, exponent)
    cast = base if common is base.dtype else like(base, common)
    result = _iterate(call, (cast, exponent), ORDINARY)
    return result._replace(scratch=() if cast is base else (cast.nbytes,))


@aten_rule("pow.Scalar")
def _power_of_number(call: Call, base: complex, exponent: TensorMeta) -> Result:
    result = _iterate(call, (base, exponent), ORDINARY)
    return result._replace(outputs=(dense(exponent.shape, result.outputs[0].dtype),))


@aten_rule("clamp", "clamp_min", "clamp_max", "clamp.Tensor")
def _clamp(call: Call, tensor: Operand, *bounds: Operand | None) -> Result:
    if all(bound is None for bound in bounds):
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    common = result_type(call, tensor, *bounds)
    if call.name == "clamp.Tensor":
        return _iterate(call, (tensor, *bounds), _ORDERED if None in bounds else REALS)
    result = _iterate(call, (tensor,), REALS, common=common)
    for bound in bounds:
        if isinstance(bound, float):
            check_fits(bound, opmath_type(common))
    return result._replace(scratch=_casts(common, tensor))


@aten_rule("gelu")
def _gelu(call: Call, tensor: TensorMeta, approximate: str) -> Result:
    if approximate not in ("none", "tanh"):
        raise RuntimeError("approximate argument must be either none or tanh.")
    return _iterate(call, (tensor,), FLOATS)


@aten_rule("softshrink")
def _softshrink(call: Call, tensor: TensorMeta, width: float) -> Result:
    if not width >= 0:
        raise RuntimeError(f"lambda must be greater or equal to 0, but found {width}")
    check_fits(width, tensor.dtype)
    return _iterate(call, (tensor,), FLOATS)


@aten_rule("ldexp.Tensor")
def _times_power_of_two(call: Call, tensor: TensorMeta, exponents: Operand) -> Result:
    """The handler brings only integer exponents of floats, which have a kernel of their own."""
    return _iterate(call, (tensor, exponents), FLOATS, common=tensor.dtype)


@aten_rule("complex", "polar")
def _from_parts(call: Call, first: Operand, second: Operand) -> Any:
    dtype, other = dtype_of(call, first), dtype_of(call, second)
    if other is not dtype:
        raise RuntimeError(
            f"Expected object of scalar type {scalar_type(dtype)} but got scalar type "
            f"{scalar_type(other)} for second argument"
        )
    if dtype is FLOAT16:
        if call.name == "polar" and call.release < (2, 14):  # Half had no kernel before that.
            check_kernel(call.name, dtype, _WIDE_FLOATS)
        return DECLINE  # Its type has no name in the core.
    if dtype not in _WIDE_FLOATS:
        raise RuntimeError(f"{call.name} does not take tensors of type {scalar_type(dtype)}")
    common = next(each for each in COMPLEXES if real_type(each) is dtype)
    return _iterate(call, (first, second), None, common=common)._replace(casts_result=False)


@aten_rule("hardtanh")
def _hardtanh(call: Call, tensor: TensorMeta, low: float, high: float) -> Result:
    if tensor.dtype is UINT8 and min(low, high) < 0:
        raise RuntimeError("cannot do hardtanh on an unsigned type with negative limits")
    return _iterate(call, (tensor,), REALS)._replace(outputs=(like(tensor),))


@aten_rule("addcdiv")
def _addcdiv(call: Call, tensor: Operand, top: Operand, bottom: Operand, value: complex) -> Result:
    if all(dtype_of(call, each).kind in "biu" for each in (top, bottom)):
        raise RuntimeError("Integer division with addcdiv is no longer supported")
    return _iterate(call, (tensor, top, bottom), _NUMBERS)


@aten_rule("lerp.Scalar", "lerp.Tensor")
def _lerp(call: Call, start: Operand, end: Operand, weight: Operand) -> Result:
    dtype = dtype_of(call, start)
    must_match = {"end": end}
    if isinstance(weight, TensorMeta) and weight.ndim:
        must_match["weight"] = weight
    for name, operand in must_match.items():
        if (found := dtype_of(call, operand)) is not dtype:
            raise RuntimeError(f"expected dtype {dtype} for `{name}` but got dtype {found}")
    common = dtype if call.name == "lerp.Scalar" else None
    return _iterate(call, (start, end, weight), _INEXACT, common=common)


@aten_rule("where.self")
def _where(call: Call, condition: Operand, first: Operand, second: Operand) -> Result:
    if (found := dtype_of(call, condition)) not in (BOOL, UINT8):
        raise RuntimeError(
            "where expected condition to be a boolean tensor, "
            f"but got a tensor with dtype {scalar_type(found)}"
        )
    common = result_type(call, first, second)
    result = _iterate(call, (condition, first, second), None, common=common)
    scratch = _casts(common, first, second) + _casts(BOOL, condition)
    return result._replace(scratch=scratch, casts_result=False)


def _casts(dtype: DType, *operands: Operand) -> tuple[int, ...]:
    """The copies made by an operator that brings its operands to one type and device first."""
    return tuple(
        dtype.itemsize * (each.size if isinstance(each, TensorMeta) else 1)
        for each in operands
        if isinstance(each, Host) or (isinstance(each, TensorMeta) and each.dtype is not dtype)
    )


@aten_rule("threshold_backward")
def _threshold_backward(call: Call, grad: Operand, tensor: Operand, threshold: float) -> Result:
    return _iterate(call, (tensor, grad), REALS)


@aten_rule("leaky_relu_backward")
def _leaky_relu_backward(
    call: Call, grad: Operand, tensor: Operand, slope: float, is_result: bool
) -> Result:
    if is_result and slope < 0:
        raise RuntimeError("In-place leakyReLu with a negative slope has no backward pass")
    return _iterate(call, (tensor, grad), FLOATS)


@aten_rule("elu_backward")
def _elu_backward(call: Call, grad: Operand, alpha: float, *rest: Any) -> Result:
    *_, is_result, tensor = rest
    if is_result and alpha < 0:
        raise RuntimeError("In-place elu with a negative slope has no backward pass")
    return _iterate(call, (grad, tensor), FLOATS)


@aten_rule("masked_fill_.Scalar", "masked_fill_.Tensor")
def _masked_fill(call: Call, tensor: TensorMeta, mask: TensorMeta, value: Operand) -> Result:
    require_on_device(mask)
    if mask.dtype is not BOOL:
        raise RuntimeError(
            f"masked_fill_ only supports boolean masks, but got mask with dtype {mask.dtype}"
        )
    if isinstance(value, TensorMeta) and value.ndim:
        raise RuntimeError(
            "masked_fill_ only supports a 0-dimensional value tensor, "
            f"but got tensor with {value.ndim} dimension(s)."
        )
    if not isinstance(value, TensorMeta | Host):
        check_fits(value, tensor.dtype)
    output = iterator_output(tensor.dtype, tensor, mask)
    return Result((output,), output.size, opmath_type(tensor.dtype))


@aten_rule("native_dropout")
def _dropout(call: Call, tensor: TensorMeta, probability: float, train: bool | None) -> Any:
    if call.form != "functional":
        return DECLINE
    if train is not False and probability != 1:
        check_kernel("fused_dropout", tensor.dtype, FLOATS)
    return Result((like(tensor), like(tensor, BOOL)), 2 * tensor.size, opmath_type(tensor.dtype))


@aten_rule("native_dropout_backward")
def _dropout_backward(call: Call, grad: TensorMeta, mask: TensorMeta, scale: float) -> Result:
    require_on_device(grad, mask)
    if mask.dtype is not BOOL:
        raise RuntimeError(f"Mask should be Bool Scalar Type {scalar_type(mask.dtype)}")
    result = _iterate(call, (grad, mask), FLOATS, common=grad.dtype)
    output = in_format(result.outputs[0].shape, grad.dtype, suggested_format(grad))
    return result._replace(outputs=(output,))
