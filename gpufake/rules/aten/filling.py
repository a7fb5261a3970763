"""Operators that overwrite a tensor, or make one from numbers alone."""

from __future__ import annotations

import math
from typing import Any

from gpufake.meta.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten.base import Call, Host, Operand, Result, aten_rule, dense, scalar_type
from gpufake.rules.aten.layout import broadcast, is_permuted_dense
from gpufake.rules.aten.operands import check_fits, check_kernel
from gpufake.rules.aten.promotion import (
    COMPLEXES,
    FLOATS,
    REALS,
    complex_type,
    opmath_type,
)
from gpufake.rules.plan import WRITE, Engine
from gpufake.rules.registry import DECLINE

_OVERWRITES = (("self", WRITE),)


@aten_rule("fill_.Scalar", "fill_.Tensor")
def _fill(call: Call, tensor: TensorMeta, value: Operand) -> Result:
    if isinstance(value, TensorMeta) and value.ndim:
        raise RuntimeError(
            f"fill_ only supports 0-dimension value tensor but got tensor with {value.ndim} "
            "dimensions."
        )
    if not isinstance(value, TensorMeta | Host):
        check_fits(value, tensor.dtype)
    return Result((tensor,), modes=_OVERWRITES)


@aten_rule("zero_")
def _zero(call: Call, tensor: TensorMeta) -> Result:
    engine = Engine.MEMSET if is_permuted_dense(tensor) else Engine.KERNEL
    return Result((tensor,), engine=engine, modes=_OVERWRITES)


def _draw(call: Call, tensor: TensorMeta, types: frozenset[DType], problem: str = "") -> Result:
    if problem:
        raise RuntimeError(f"{call.name.partition('.')[0]} expects {problem}")
    if not tensor.is_empty:
        check_kernel(call.name, tensor.dtype, types)
    dtype = opmath_type(tensor.dtype)
    return Result((tensor,), tensor.size, dtype, modes=_OVERWRITES, casts_result=True)


@aten_rule("uniform_")
def _uniform(call: Call, tensor: TensorMeta, low: float, high: float, generator: None) -> Result:
    problem = "" if low <= high else f"to return a [from, to) range, but found {low=} > {high=}"
    if tensor.dtype.kind == "f":
        for value in (low, high, high - low):
            check_fits(value, tensor.dtype)
    return _draw(call, tensor, FLOATS | COMPLEXES, problem)


@aten_rule("normal_")
def _normal(call: Call, tensor: TensorMeta, mean: float, std: float, generator: None) -> Result:
    problem = "" if std >= 0 else f"std >= 0.0, but found std {std}"
    return _draw(call, tensor, FLOATS | COMPLEXES, problem)


@aten_rule("exponential_", "cauchy_", "log_normal_")
def _draw_with_scale(call: Call, tensor: TensorMeta, *arguments: Any) -> Result:
    *_, scale, _generator = arguments
    is_checked = call.name == "cauchy_" or (call.name == "exponential_" and not tensor.is_empty)
    if is_checked and tensor.dtype.kind != "f":
        raise RuntimeError(
            f"{call.name.strip('_').title()} distribution is a continuous probability "
            f"distribution. dtype must be a floating point but you specified "
            f"{scalar_type(tensor.dtype)}"
        )
    return _draw(call, tensor, FLOATS, "" if scale > 0 else f"a scale > 0.0, but found {scale}")


@aten_rule("geometric_")
def _geometric(call: Call, tensor: TensorMeta, p: float, generator: None) -> Result:
    return _draw(call, tensor, REALS, "" if 0 < p < 1 else f"p to be in (0, 1), but got {p=}")


@aten_rule("bernoulli_.float")
def _bernoulli(call: Call, tensor: TensorMeta, p: float, generator: None) -> Result:
    problem = "" if 0 <= p <= 1 else f"p to be in [0, 1], but got {p=}"
    return _draw(call, tensor, REALS | {BOOL}, problem)


@aten_rule("bernoulli_.Tensor")
def _bernoulli_each(call: Call, tensor: TensorMeta, p: TensorMeta | Host, generator: None) -> Any:
    if isinstance(p, Host) or broadcast(tensor.shape, p.shape) != tensor.shape:
        return DECLINE
    problem = "" if p.dtype.kind == "f" else f"floating probabilities, but got {p.dtype}"
    wanted = FLOAT64 if tensor.dtype is FLOAT64 else FLOAT32
    cast = (p.size * wanted.itemsize,) * (p.dtype is not wanted)
    return _draw(call, tensor, REALS | {BOOL}, problem)._replace(scratch=cast)


@aten_rule("random_", "random_.to", "random_.from")
def _integers(call: Call, tensor: TensorMeta, *arguments: Any) -> Result:
    low, high = (0, None) if call.name == "random_" else (0, *arguments)[-3:-1]
    problem = ""
    if high is not None and low >= high:
        problem = f"'from' to be less than 'to', but got from={low} >= to={high}"
    elif high is not None:
        check_fits(low, tensor.dtype)
        check_fits(high - 1, tensor.dtype)
    wide = {tensor.dtype} if tensor.dtype.kind == "u" else set()
    return _draw(call, tensor, REALS | {BOOL} | wide, problem)


# These factories are composites that resize an empty `out=`, whose type a rule does not see.


@aten_rule("arange", "arange.start", "arange.start_step")
def _arange(call: Call, *arguments: Any) -> Any:
    *numbers, dtype, layout, _device, pin_memory = arguments
    start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    are_integers = all(isinstance(number, int) for number in numbers)
    dtype = dtype or (INT64 if are_integers else call.default_float)
    _check_options(layout, pin_memory)
    check_kernel("arange", dtype, REALS)
    if not (math.isfinite(start) and math.isfinite(end)):
        raise RuntimeError(f"unsupported range: {start} -> {end}")
    if not step:
        raise RuntimeError("step must be nonzero")
    if (end - start) * step < 0:
        raise RuntimeError("upper bound and lower bound inconsistent with step sign")
    counts_in_integers = dtype is INT64 and (are_integers or call.release < (2, 14))
    if counts_in_integers:
        start, end, step = int(start), int(end), int(step)
        if not step:
            raise ValueError("step must be nonzero once it is rounded to an integer")
    count = -((start - end) // step) if counts_in_integers else math.ceil((end - start) / step)
    return Result((dense((count,), dtype),), count, opmath_type(dtype))


@aten_rule("linspace")
def _linspace(
    call: Call, start: complex, end: complex, count: int, dtype: DType | None, *options: Any
) -> Result:
    layout, _device, pin_memory = options
    _check_options(layout, pin_memory)
    if count < 0:
        raise RuntimeError("number of steps must be non-negative")
    if isinstance(start, complex) or isinstance(end, complex):
        dtype = dtype or complex_type(call.default_float)
        if dtype.kind != "c":
            raise RuntimeError(f"linspace(): complex ends can't be safely cast to {dtype}")
    dtype = dtype or call.default_float
    if count > 1:
        check_kernel("linspace", dtype, REALS | COMPLEXES)
    for limit in (start, end)[:count]:
        check_fits(limit, dtype)
    return Result((dense((count,), dtype),), count, opmath_type(dtype))


def _check_options(layout: str | None, pin_memory: bool | None) -> None:
    if pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    if layout not in (None, "strided"):
        raise NotImplementedError(f"a range cannot be made in the layout {layout}")
