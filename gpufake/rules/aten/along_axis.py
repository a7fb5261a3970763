"""Operators that work on each line along one axis: softmax, scans and sorting."""

from __future__ import annotations

from math import prod
from typing import Any

from gpufake.meta.dtypes import BOOL, FLOAT16, FLOAT32, INT64, DType
from gpufake.meta.layout import TensorMeta
from gpufake.rules.aten import sort_buffers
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
from gpufake.rules.aten.checks import MAX_INT32, require, require_on_device
from gpufake.rules.aten.layout import iterator_output, like, moved
from gpufake.rules.aten.lines import (
    LONGEST_SORTED_IN_PLACE,
    scan_work,
    selection_effort,
    sort_effort,
)
from gpufake.rules.aten.operands import check_kernel
from gpufake.rules.aten.promotion import COMPLEXES, FLOATS, REALS, opmath_type
from gpufake.rules.aten.reduction import accumulated_type, check_has_elements
from gpufake.rules.plan import REDUCTION, Work
from gpufake.rules.registry import DECLINE


def _line_length(tensor: TensorMeta, dim: int) -> int:
    axis = wrap_axis(dim, tensor.ndim)
    return int(tensor.shape[axis]) if tensor.ndim else 1


def _softmax_work(tensor: TensorMeta, dim: int) -> Work:
    """Along an outer axis, threads take whole lines, and share nothing."""
    if not tensor.ndim:
        return REDUCTION
    if wrap_axis(dim, tensor.ndim) < tensor.ndim - 1:
        return Work("outer softmax", ())
    return Work("softmax", (prod(tensor.shape[:-1]), tensor.shape[-1]))


@aten_rule("_softmax", "_log_softmax")
def _softmax(call: Call, tensor: TensorMeta, dim: int, half_to_float: bool) -> Result:
    wrap_axis(dim, tensor.ndim)
    if half_to_float and tensor.dtype is not FLOAT16:
        raise RuntimeError("conversion is supported for Half type only")
    if not tensor.is_empty:
        check_kernel(call.name, tensor.dtype, FLOATS)
    output = dense(tensor.shape, FLOAT32 if half_to_float else tensor.dtype)
    scratch = contiguous_copies(tensor)
    return Result(
        (output,),
        5 * tensor.size,
        opmath_type(tensor.dtype),
        scratch=scratch,
        work=_softmax_work(tensor, dim),
    )


@aten_rule("_softmax_backward_data", "_log_softmax_backward_data")
def _softmax_backward(
    call: Call, grad: TensorMeta, output: TensorMeta, dim: int, input_dtype: DType
) -> Result:
    require_on_device(grad, output)
    wrap_axis(dim, grad.ndim)
    if grad.dtype is not input_dtype and (grad.dtype, input_dtype) != (FLOAT32, FLOAT16):
        raise RuntimeError(
            "expected input and grad types to match, or input to be at::Half and grad to be "
            f"at::Float, but got {scalar_type(input_dtype)} and {scalar_type(grad.dtype)}"
        )
    scratch = contiguous_copies(grad, output)
    if call.name == "_softmax_backward_data":
        # CUDA multiplies the two in a kernel of its own.
        product = iterator_output(grad.dtype, grad, output)
        scratch = (product.nbytes, *contiguous_copies(product, output))
    result = dense(grad.shape, input_dtype)
    return Result(
        (result,),
        4 * grad.size,
        opmath_type(grad.dtype),
        scratch=scratch,
        work=_softmax_work(grad, dim),
    )


@aten_rule("cumsum", "cumprod")
def _scan(call: Call, tensor: TensorMeta, dim: int, dtype: DType | None) -> Any:
    if call.form == "out" and dtype is None:  # The type of `out=` then decides.
        return DECLINE
    work = scan_work(tensor, wrap_axis(dim, tensor.ndim))
    dtype = accumulated_type(tensor, dtype or (tensor.dtype if call.form == "in-place" else None))
    scratch: tuple[int, ...] = ()
    if tensor.ndim and not tensor.is_empty:
        check_kernel(call.name, dtype, REALS | COMPLEXES)
        cast = tensor if dtype is tensor.dtype else like(tensor, dtype)
        scratch = (cast.nbytes,) * (cast is not tensor) + contiguous_copies(cast)
    output = dense(tensor.shape, dtype)
    traffic = tensor.nbytes + 2 * sum(scratch) + output.nbytes
    return Result(
        (output,), tensor.size, opmath_type(dtype), traffic=traffic, scratch=scratch, work=work
    )


def _check_sortable(tensor: TensorMeta) -> None:
    if tensor.dtype.kind == "c":
        raise RuntimeError("sort does not support complex dtypes on CUDA")
    if tensor.dtype.kind != "u":
        check_kernel("sort", tensor.dtype, REALS | {BOOL})


@aten_rule("sort.stable")
def _sort(
    call: Call, tensor: TensorMeta, stable: bool | None, dim: int, descending: bool
) -> Result:
    length = _line_length(tensor, dim)
    _check_sortable(tensor)
    values = like(tensor)
    effort = sort_effort(values, length)
    return Result(
        (values, like(values, INT64)),
        effort.flops,
        FLOAT32,
        traffic=effort.traffic,
        work=effort.work,
        scratch=sort_buffers.sort(tensor, wrap_axis(dim, tensor.ndim)),
    )


@aten_rule("topk")
def _topk(call: Call, tensor: TensorMeta, k: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    if not 0 <= k <= _line_length(tensor, dim):
        raise RuntimeError("selected index k out of range")
    if tensor.dtype is BOOL and call.release >= (2, 14):
        raise RuntimeError("topk does not support bool dtypes")
    check_kernel(call.name, tensor.dtype, REALS)
    axis = wrap_axis(dim, tensor.ndim)
    shape = tuple(k if each == axis else size for each, size in enumerate(tensor.shape))
    values = dense(shape, tensor.dtype)
    selecting = contiguous_copies(tensor) + sort_buffers.selection(
        call, tensor, _line_length(tensor, dim)
    )
    sorting: tuple[int, ...] = ()
    if is_sorted and k > LONGEST_SORTED_IN_PLACE:
        sorting = values.size * INT64.itemsize, values.nbytes, *sort_buffers.sort(values, axis)
    efforts = [selection_effort(tensor, _line_length(tensor, dim))]
    efforts += [sort_effort(values, k)] * (is_sorted and k > 1)
    return Result(
        (values, dense(shape, INT64)),
        sum(each.flops for each in efforts),
        FLOAT32,
        traffic=sum(each.traffic for each in efforts),
        work=Work("sort", (sum(each.work.sizes[0] for each in efforts),)),
        scratch=sort_buffers.fullest(selecting, sorting),
    )


# The rules below add only checks and temporaries to the meta kernels. As on CUDA, a call that needs
# no kernel takes any type.


@aten_rule("median", "nanmedian")
def _overall_median(call: Call, tensor: TensorMeta) -> Any:
    if not tensor.is_empty:
        _check_sortable(tensor)
    flat = dense((tensor.size,), tensor.dtype)
    results = flat.nbytes, flat.size * INT64.itemsize
    return Borrowed(contiguous_copies(tensor) + results + sort_buffers.sort(flat, 0))


@aten_rule("median.dim", "nanmedian.dim")
def _median(call: Call, tensor: TensorMeta, dim: int, keepdim: bool) -> Any:
    check_has_elements(call, tensor, dim)
    if not tensor.is_empty:
        check_kernel(call.name, tensor.dtype, REALS)
    return Borrowed(contiguous_copies(tensor))


@aten_rule("kthvalue")
def _kth_value(call: Call, tensor: TensorMeta, k: int, dim: int, keepdim: bool) -> Any:
    check_has_elements(call, tensor, dim)
    if not 1 <= k <= _line_length(tensor, dim):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    require(
        _line_length(tensor, dim) <= MAX_INT32,
        f"kthvalue(): dimension {dim} is too large ({_line_length(tensor, dim)}). The current "
        f"CUDA implementation supports dimension sizes up to {MAX_INT32}",
    )
    if tensor.ndim and not tensor.is_empty:
        check_kernel(call.name, tensor.dtype, REALS)
    return Borrowed(contiguous_copies(tensor))


@aten_rule("mode", "mode.values")  # The second is declared as a composite, but calls a kernel.
def _mode(call: Call, tensor: TensorMeta, dim: int, keepdim: bool) -> Any:
    check_has_elements(call, tensor, dim)
    if not tensor.is_empty and _line_length(tensor, dim) > 1:
        check_kernel(call.name, tensor.dtype, REALS | {BOOL})
    # The kernel wants each line dense, and the lines one after another.
    lines = moved(tensor, wrap_axis(dim, tensor.ndim), tensor.ndim - 1) if tensor.ndim else tensor
    return Borrowed(contiguous_copies(lines) if _line_length(tensor, dim) > 1 else ())
