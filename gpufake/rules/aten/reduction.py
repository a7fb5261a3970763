"""Reductions. Their results are contiguous, whatever the input's layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from gpufake.meta.dtypes import BOOL, FLOAT32, INT64, UINT8, DType
from gpufake.meta.layout import TensorMeta
from gpufake.meta.strides import merged_axes
from gpufake.rules.aten.base import (
    Borrowed,
    Call,
    Result,
    aten_rule,
    contiguous_copies,
    dense,
    scalar_type,
    wrap_axis,
)
from gpufake.rules.aten.checks import require
from gpufake.rules.aten.layout import like
from gpufake.rules.aten.operands import check_kernel
from gpufake.rules.aten.promotion import (
    COMPLEXES,
    FLOATS,
    HALVES,
    INTEGERS,
    ORDINARY,
    opmath_type,
    promote_types,
    real_type,
)
from gpufake.rules.aten.reduction_buffers import partial_results
from gpufake.rules.plan import REDUCTION
from gpufake.rules.registry import DECLINE

_Dims: TypeAlias = Sequence[int] | int | None
_ORDERED = ORDINARY - COMPLEXES
#: PyTorch marks the chosen axes in a set of this many bits.
_MASK_BITS = 64


def _axes(tensor: TensorMeta, dims: _Dims) -> list[int]:
    """The axes to reduce. An empty list means all of them, like None."""
    if dims or dims == 0:
        require(
            tensor.ndim <= _MASK_BITS, f"only tensors with up to {_MASK_BITS} dims are supported"
        )
    listed = [dims] if isinstance(dims, int) else dims or range(tensor.ndim)
    axes = [wrap_axis(dim, tensor.ndim) for dim in listed]
    for axis in axes:
        if axes.count(axis) > 1:
            raise RuntimeError(f"dim {axis} appears multiple times in the list of dims")
    return axes if tensor.ndim else []


def _reduce(
    call: Call,
    tensor: TensorMeta,
    dims: _Dims,
    keepdim: bool,
    *dtypes: DType,
    through: DType | None = None,
) -> Result:
    """One output for each type. `through` is the type that the kernel wants its input in."""
    axes = _axes(tensor, dims)
    shape = tuple(
        1 if axis in axes else size
        for axis, size in enumerate(tensor.shape)
        if keepdim or axis not in axes
    )
    through = through or tensor.dtype
    # Only the step from a half to a float happens in the kernel; any other takes a whole copy.
    is_direct = through is tensor.dtype or (tensor.dtype in HALVES and through is FLOAT32)
    source = tensor if is_direct else like(tensor, through)
    buffers = partial_results(call, source, axes, _accumulator_bytes(call, through))
    return Result(
        tuple(dense(shape, dtype) for dtype in dtypes),
        tensor.size,
        opmath_type(through),
        scratch=buffers if is_direct else (source.nbytes, *buffers),
        work=REDUCTION,
    )


def _accumulator_bytes(call: Call, dtype: DType) -> int:
    name = call.name.partition(".")[0]
    if name.startswith("arg") or call.name in ("max.dim", "min.dim"):
        return 2 * INT64.itemsize  # A value, padded, and its index.
    if name.startswith(("var", "std")):
        return 4 * opmath_type(real_type(dtype)).itemsize  # Welford's moments and counts.
    if name in ("amax", "amin", "max", "min", "aminmax"):
        return dtype.itemsize * (2 if name == "aminmax" else 1)
    if name in ("all", "any"):
        return BOOL.itemsize
    return opmath_type(real_type(dtype) if "norm" in name else dtype).itemsize


def check_has_elements(call: Call, tensor: TensorMeta, dims: _Dims) -> None:
    """For reductions that have no identity."""
    name = call.name.partition(".")[0]
    if tensor.is_empty and not (dims or dims == 0):
        is_index = name.startswith("arg")
        raise (IndexError if is_index else RuntimeError)(
            f"{name}(): Expected reduction dim to be specified for input.numel() == 0."
        )
    for axis in _axes(tensor, dims):
        if not tensor.shape[axis]:
            raise IndexError(f"{name}(): Expected reduction dim {axis} to have non-zero size.")


def _refuse_complex(call: Call, tensor: TensorMeta) -> None:
    name = call.name.partition(".")[0]
    require(tensor.dtype.kind != "c", f"{name}(): does not support complex input")


def accumulated_type(tensor: TensorMeta, dtype: DType | None) -> DType:
    return dtype or (tensor.dtype if tensor.dtype.kind in "fc" else INT64)


@aten_rule("sum.dim_IntList", "nansum", "prod.dim_int")
def _sum(call: Call, tensor: TensorMeta, dims: _Dims, keepdim: bool, dtype: DType | None) -> Any:
    if call.form == "out" and dtype is None:  # The type of `out=` then decides.
        return Borrowed(_reduce(call, tensor, dims, keepdim).scratch)
    dtype = accumulated_type(tensor, dtype)
    if not tensor.is_empty and dtype.kind != "u":
        check_kernel(call.name, dtype, ORDINARY)
    return _reduce(call, tensor, dims, keepdim, dtype, through=dtype)


@aten_rule("prod")
def _product(call: Call, tensor: TensorMeta, dtype: DType | None) -> Any:
    return _sum(call, tensor, None, False, dtype)


@aten_rule("mean.dim")
def _mean(call: Call, tensor: TensorMeta, dims: _Dims, keepdim: bool, dtype: DType | None) -> Any:
    if (found := dtype or tensor.dtype).kind not in "fc":
        raise RuntimeError(
            "mean(): could not infer output dtype. Input dtype must be either a floating point "
            f"or complex dtype. Got: {scalar_type(found)}"
        )
    return _sum(call, tensor, dims, keepdim, dtype)


@aten_rule("amax", "amin", "max.dim", "min.dim", "aminmax")
def _extreme(call: Call, tensor: TensorMeta, dims: _Dims, keepdim: bool) -> Result:
    check_has_elements(call, tensor, dims)
    if call.name in ("max.dim", "min.dim"):
        _refuse_complex(call, tensor)
    if not tensor.is_empty:
        check_kernel(call.name, tensor.dtype, _ORDERED)
    second = {"max.dim": [INT64], "min.dim": [INT64], "aminmax": [tensor.dtype]}.get(call.name, [])
    if call.name == "aminmax" and dims is None and not tensor.c_contiguous:
        result = _extreme(call, dense(tensor.shape, tensor.dtype), dims, keepdim)
        return result._replace(scratch=(tensor.nbytes, *result.scratch))
    return _reduce(call, tensor, dims, keepdim, tensor.dtype, *second)


@aten_rule("count_nonzero.dim_IntList")
def _count_nonzero(call: Call, tensor: TensorMeta, dims: _Dims) -> Result:
    """It sums a mask."""
    mask = like(tensor, BOOL)
    result = _reduce(call, mask, dims, False, INT64, through=INT64)
    return result._replace(scratch=(mask.nbytes, *result.scratch))


@aten_rule("max", "min")
def _overall_extreme(call: Call, tensor: TensorMeta) -> Result:
    result = _extreme(call, dense(tensor.shape, tensor.dtype), None, False)
    return result._replace(scratch=contiguous_copies(tensor) + result.scratch)


@aten_rule("argmax", "argmin")
def _position(call: Call, tensor: TensorMeta, dim: int | None, keepdim: bool) -> Result:
    _refuse_complex(call, tensor)
    require(tensor.dtype is not BOOL, f"{call.name}(): does not support bool input")
    check_has_elements(call, tensor, dim)
    check_kernel(call.name, tensor.dtype, INTEGERS | FLOATS)
    is_copied_flat = dim is None and len(merged_axes(tensor.shape, tensor.strides)) > 1
    result = _reduce(call, tensor, dim, keepdim, INT64)
    return result._replace(scratch=(tensor.nbytes,) * is_copied_flat + result.scratch)


@aten_rule("all", "all.dim", "all.dims", "any", "any.dim", "any.dims")
def _truth(call: Call, tensor: TensorMeta, dims: _Dims = None, keepdim: bool = False) -> Any:
    if call.form == "out":  # It may be of either of two types.
        return DECLINE
    dtype = UINT8 if tensor.dtype is UINT8 else BOOL
    if dims == ():  # Here alone, an empty list means no axis.
        return Result((dense(tensor.shape, dtype),), tensor.size, dtype)
    return _reduce(call, tensor, dims, keepdim, dtype)


@aten_rule("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def _spread(
    call: Call, tensor: TensorMeta, dims: _Dims, correction: float | None, keepdim: bool
) -> Any:
    if tensor.dtype.kind not in "fc":
        raise RuntimeError("std and var only support floating point and complex dtypes")
    if call.form == "out":
        return DECLINE
    check_kernel(call.name, tensor.dtype, ORDINARY)
    mean = [tensor.dtype] if "_mean" in call.name else []
    result = _reduce(call, tensor, dims, keepdim, real_type(tensor.dtype), *mean)
    return result._replace(flops=3 * tensor.size)


@aten_rule("linalg_vector_norm")
def _vector_norm(
    call: Call, tensor: TensorMeta, order: float, dims: _Dims, keepdim: bool, dtype: DType | None
) -> Result:
    if tensor.dtype.kind not in "fc":
        raise RuntimeError(
            "linalg.vector_norm: Expected a floating point or complex tensor as input. "
            f"Got {scalar_type(tensor.dtype)}"
        )
    dtype = dtype or tensor.dtype
    if dtype.kind != tensor.dtype.kind or promote_types(tensor.dtype, dtype) is not dtype:
        raise RuntimeError(
            f"linalg.vector_norm: the dtype of the input ({scalar_type(tensor.dtype)}) should be "
            f"convertible without narrowing to the specified dtype ({scalar_type(dtype)})"
        )
    if isinstance(order, complex):
        raise RuntimeError(
            "linalg.vector_norm: Expected a non-complex scalar as the order of norm."
        )
    has_identity = 0 <= order < math.inf
    if not (has_identity or all(tensor.shape[axis] for axis in _axes(tensor, dims))):
        raise RuntimeError(
            f"linalg.vector_norm cannot compute the {order} norm on an empty dimension "
            "because the operation does not have an identity"
        )
    check_kernel(call.name, dtype, ORDINARY)
    result = _reduce(call, tensor, dims, keepdim, real_type(dtype), through=dtype)
    return result._replace(flops=2 * tensor.size)


@aten_rule("norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype")
def _norm(
    call: Call,
    tensor: TensorMeta,
    order: float | None,
    dims: _Dims,
    keepdim: bool,
    dtype: DType | None = None,
) -> Result:
    dtype = dtype or tensor.dtype
    if dtype.kind not in "fc":
        raise RuntimeError(
            "norm(): input dtype should be either floating point or complex. "
            f"Got {scalar_type(dtype)} instead."
        )
    result = _reduce(call, tensor, dims, keepdim, real_type(dtype), through=dtype)
    return result._replace(flops=2 * tensor.size)
