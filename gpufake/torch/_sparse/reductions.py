"""Sums and softmaxes over the entries in each line of a sparse tensor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.base import no_kernel, wrap_axis
from gpufake.rules.aten.checks import require
from gpufake.rules.aten.sparse import Needs
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._operators import Operator
from gpufake.torch._sparse import on_cpu
from gpufake.torch._sparse.launching import (
    COMPRESSED,
    COO,
    kernel,
    new,
    refuse,
    restructured,
    run_kernel,
    wait,
)
from gpufake.torch._sparse.parts import coo, is_plain_matrix, parts_of

_INDEX_BYTES = 8


@kernel(COO, "_sparse_sum_backward")
def sum_backward(operator: Operator, grad: Tensor, tensor: Tensor, dims: list[int]) -> Tensor:
    """Each entry takes the gradient of the sum that it went into."""
    tensor = tensor.coalesce()
    indices, values = parts_of(tensor)
    summed, axes = {wrap_axis(each, tensor.ndim) for each in dims}, len(indices)
    shape, kept = values.shape, [axis for axis in range(axes) if axis not in summed]
    narrow = [1 if axis in summed else tensor.shape[axis] for axis in range(axes, tensor.ndim)]
    if not kept:
        return coo(indices.clone(), grad.reshape(narrow).expand(shape).clone(), tensor.shape, False)
    require(grad.is_sparse, "_sparse_sum_backward: expected grad_ Tensor to be sparse")

    def spread(sums_at: Tensor, sums: Tensor, wanted: Tensor) -> Tensor:
        return on_cpu.looked_up(sums_at, sums, wanted[kept]).view(shape[0], *narrow)

    wait(operator, indices)
    operands = [*parts_of(grad.coalesce()), indices]
    needs = Needs(32 * len(values), scratch=(_INDEX_BYTES * len(values),) * 2)
    values = run_kernel(operator, operands, new(shape, grad.dtype), spread, needs)
    return coo(indices.clone(), values, tensor.shape, False)


@kernel(COMPRESSED, "_sparse_csr_sum.dim_dtype")
def sum_lines(
    operator: Operator, tensor: Tensor, dims: list[int], keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if tensor.layout is not torch.sparse_csr or not is_plain_matrix(tensor):
        refuse(operator, tensor)
    require(keepdim, "reduction operations on CSR tensors with keepdim=False is unsupported")
    summed = {wrap_axis(each, 2) for each in dims or (0, 1)}
    shape = [1 if axis in summed else size for axis, size in enumerate(tensor.shape)]
    is_counted = not (tensor.is_floating_point() or tensor.is_complex())
    tensor = tensor.to(dtype or (torch.int64 if is_counted else tensor.dtype))

    def merged(source: Tensor) -> Tensor:
        indices, values = parts_of(source)
        factors = indices.new_tensor([[axis not in summed] for axis in range(2)])
        return coo(indices * factors, values, shape, False)

    # The distinct columns are found by sorting.
    count, sorts = tensor._nnz(), summed == {0}
    wait(operator, tensor.crow_indices(), (1 + sorts) * (len(summed) == 1))
    scratch = (_INDEX_BYTES * count,) * 2 if sorts else (_INDEX_BYTES * shape[0],)
    return restructured(operator, [tensor], shape, count, merged, Needs(count, scratch=scratch))


def _check_softmax(tensor: Tensor, dim: int) -> bool:
    """Whether the axis is sparse. A dense one needs only the dense operator."""
    if tensor.dtype not in (torch.float32, torch.float64):
        raise no_kernel("softmax", FROM_TORCH[tensor.dtype])
    return wrap_axis(dim, tensor.ndim) < tensor.sparse_dim()


def _grouping(values: Tensor, buffers: int) -> Needs:
    """Entries are sorted by their line, in so many buffers of one index for each."""
    scratch = (_INDEX_BYTES * len(values),) * buffers
    return Needs(5 * values.numel(), 4 * sum(scratch) + 3 * values.nbytes, scratch=scratch)


@kernel(COO, "_sparse_softmax", "_sparse_log_softmax")
def softmax(operator: Operator, tensor: Tensor, dim: int, half_to_float: bool) -> Tensor:
    is_sparse_axis, tensor = _check_softmax(tensor, dim), tensor.coalesce()
    shape, (indices, values) = tensor.shape, parts_of(tensor)
    indices = indices.clone()

    def normalised(*parts: Tensor) -> Tensor:
        result: Tensor = operator.overload(on_cpu.as_coo(parts, shape), dim, False)._values()
        return result

    wait(operator, indices, 7 * (is_sparse_axis and values.numel() > 0))
    output, needs = new(values.shape, values.dtype), _grouping(values, 3 * is_sparse_axis)
    return coo(
        indices, run_kernel(operator, [indices, values], output, normalised, needs), shape, True
    )


@kernel(COO, "_sparse_softmax_backward_data", "_sparse_log_softmax_backward_data")
def softmax_backward(
    operator: Operator, grad: Tensor, output: Tensor, dim: int, tensor: Tensor
) -> Tensor:
    is_sparse_axis, grad, output = _check_softmax(output, dim), grad.coalesce(), output.coalesce()
    shape, (indices, values) = output.shape, parts_of(output)
    indices = indices.clone()

    def gradient(*parts: Tensor) -> Tensor:
        given, results = (on_cpu.as_coo(each, shape) for each in (parts[:2], parts[2:]))
        result: Tensor = operator.overload(given, results, dim, results)._values()
        return result

    wait(operator, indices, 9 * (is_sparse_axis and values.numel() > 0))
    operands, needs = [*parts_of(grad), indices, values], _grouping(values, 6 * is_sparse_axis)
    values = run_kernel(operator, operands, new(values.shape, values.dtype), gradient, needs)
    return coo(indices, values, shape, True)
