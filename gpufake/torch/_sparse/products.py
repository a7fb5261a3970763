"""Products of matrices, as PyTorch hands them to cuSPARSE. Its workspaces are estimates."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.base import no_kernel
from gpufake.rules.aten.checks import require, require_dtype
from gpufake.rules.aten.sparse import Needs
from gpufake.rules.indexed import indexed_work
from gpufake.rules.matmul import matmul_flops
from gpufake.rules.plan import UPDATE, WRITE
from gpufake.torch._dtypes import FROM_TORCH
from gpufake.torch._handlers._sizes import require_one_device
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
from gpufake.torch._sparse.parts import compressed, is_plain_matrix, parts_of, take_over
from gpufake.torch._tensors import meta_of

_WIDE = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_ANY_WIDTH = (*_WIDE, torch.float16, torch.bfloat16)
_NARROW_INDEX_BYTES = 4
#: cuSPARSE's workspace is taken to hold an index for each run of this many entries.
_ENTRIES_IN_RUN = 32


def _check(name: str, types: Collection[torch.dtype], left: Tensor, right: Tensor) -> None:
    require_one_device(left, right)
    require(left.ndim == right.ndim == 2, f"{name}: matrices expected")
    require(
        left.shape[1] == right.shape[0],
        "mat1 and mat2 shapes cannot be multiplied "
        f"({left.shape[0]}x{left.shape[1]} and {right.shape[0]}x{right.shape[1]})",
    )
    if left.dtype not in types:
        raise no_kernel(name, FROM_TORCH[left.dtype])
    require_dtype(FROM_TORCH[left.dtype], new((), right.dtype))


def _copies(*matrices: Tensor) -> tuple[int, ...]:
    """cuSPARSE takes a dense matrix by rows or by columns."""
    return tuple(each.nbytes for each in matrices if 1 not in each.stride()[-2:])


def _visiting(sparse: Tensor, table: Tensor, result_bytes: int, scratch: tuple[int, ...]) -> Needs:
    """Each entry meets one row of the table."""
    count, width = sparse._nnz(), table.shape[-1]
    entries = sum(each.nbytes for each in parts_of(sparse))
    return Needs(
        matmul_flops(count, width, FROM_TORCH[table.dtype]),
        entries + count * width * table.itemsize + result_bytes + 2 * sum(scratch),
        indexed_work("gather", meta_of(table), count * width, width),
        scratch,
        (_NARROW_INDEX_BYTES * (1 + count // _ENTRIES_IN_RUN),),
    )


def _accumulate(
    operator: Operator,
    factors: tuple[Any, Any],
    sparse: Tensor,
    matrix: Tensor,
    out: Tensor,
    scratch: tuple[int, ...] = (),
) -> None:
    """`out = beta * out + alpha * sparse @ matrix`, for a COO or a CSR matrix."""
    (beta, alpha), shape = factors, sparse.shape
    require_dtype(FROM_TORCH[sparse.dtype], meta_of(out))
    if not sparse._nnz():
        out.mul_(beta) if beta else out.zero_()
        return

    def product(*twins: Tensor) -> Tensor:
        *parts, right, before = twins
        result = alpha * torch.mm(on_cpu.as_coo(parts, shape), on_cpu.widened(right))
        return result + beta * before if beta else result  # type: ignore[no-any-return]

    needs = _visiting(sparse, matrix, out.nbytes, scratch + _copies(matrix, out))
    mode = UPDATE if beta else WRITE
    run_kernel(operator, [*parts_of(sparse), matrix, out], mode, product, needs)


def _start(base: Tensor, beta: Any, shape: tuple[int, ...], out: Tensor) -> None:
    """cuSPARSE adds to its result, which therefore starts as a copy of the other term."""
    require_one_device(out, base)
    expanded = base.expand(shape)
    if out is base:
        require(base.shape == shape, f"expected a tensor of size {list(shape)} to add to")
    elif out.shape != shape:
        out.resize_(shape)
    if beta and out is not base:
        out.copy_(expanded)


@kernel(COO, "addmm", "addmm_", "addmm.out")
def coo_times_dense(
    operator: Operator,
    base: Tensor,
    sparse: Tensor,
    matrix: Tensor,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor | None = None,
) -> Tensor:
    require(
        sparse.is_sparse and is_plain_matrix(sparse),
        "addmm: expected mat1 to be a sparse matrix with two sparse dims and scalar values",
    )
    if out is None:
        out = base if operator.form == "in-place" else base.new_empty(0)
    if {base.layout, matrix.layout, out.layout} != {torch.strided}:
        refuse(operator, base, sparse, matrix)
    _check("addmm_sparse_cuda", _WIDE, sparse, matrix)
    _start(base, beta, (sparse.shape[0], matrix.shape[1]), out)
    sparse = sparse.coalesce()
    # It goes to cuSPARSE as a CSR matrix with 32-bit indices, and the result by columns.
    counts = (sparse.shape[0] + 1, sparse._nnz())
    is_by_columns = out.stride() == (1, out.shape[0])
    scratch = (*(_NARROW_INDEX_BYTES * each for each in counts), out.nbytes * (not is_by_columns))
    _accumulate(operator, (beta, alpha), sparse, matrix, out, scratch)
    return out


@kernel(COO, "bmm", "bmm.out")
def batches_times_dense(
    operator: Operator, sparse: Tensor, matrices: Tensor, *, out: Tensor | None = None
) -> Tensor:
    require(
        sparse.is_sparse and (sparse.sparse_dim(), sparse.dense_dim()) == (3, 0),
        "bmm_sparse: Tensor 'self' must have 3 sparse dims and 0 dense dims",
    )
    require(
        matrices.layout is torch.strided and matrices.shape[:-1] == sparse.shape[::2],
        f"bmm_sparse: cannot multiply {list(sparse.shape)} by {list(matrices.shape)}",
    )
    if sparse.dtype not in _WIDE[:2]:
        raise no_kernel("bmm_sparse_cuda", FROM_TORCH[sparse.dtype])
    require_dtype(FROM_TORCH[sparse.dtype], meta_of(matrices))
    shape, sparse = sparse.shape, sparse.coalesce()
    wait(operator, sparse._indices())  # For where each matrix ends.

    def product(indices: Tensor, values: Tensor, right: Tensor) -> Tensor:
        return torch.bmm(on_cpu.as_coo([indices, values], shape), right)

    output = new((*shape[:2], matrices.shape[2]), sparse.dtype)
    scratch = (matrices.nbytes,) * (not matrices.is_contiguous())
    needs = _visiting(sparse, matrices, output.nbytes, scratch)
    result = run_kernel(operator, [*parts_of(sparse), matrices], output, product, needs)
    return result if out is None else out.resize_as_(result).copy_(result)


@kernel(COMPRESSED, "addmm.out")
def compressed_product(
    operator: Operator,
    base: Tensor,
    left: Tensor,
    right: Tensor,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor,
) -> Tensor:
    _check("spmm", _ANY_WIDTH, left, right)
    sparse = [each for each in (left, right) if each.layout is not torch.strided]
    is_plain = all(is_plain_matrix(each) and not each.is_sparse for each in sparse)
    if is_plain and len(sparse) == 2 and out.layout is torch.sparse_csr and (beta, alpha) == (0, 1):
        return take_over(
            out, sparse_times_sparse(operator, *(each.to_sparse_csr() for each in sparse))
        )
    if not is_plain or len(sparse) != 1 or {base.layout, out.layout} != {torch.strided}:
        refuse(operator, base, left, right)
    _start(base, beta, (left.shape[0], right.shape[1]), out)
    if sparse[0] is left:
        _accumulate(operator, (beta, alpha), left.to_sparse_csr(), right, out)
    else:
        _accumulate(operator, (beta, alpha), right.t().to_sparse_csr(), left.t(), out.t())
    return out


@kernel(COMPRESSED, "addmv.out")
def compressed_times_vector(
    operator: Operator,
    base: Tensor,
    sparse: Tensor,
    vector: Tensor,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor,
) -> Tensor:
    if not is_plain_matrix(sparse) or {base.layout, vector.layout} != {torch.strided}:
        refuse(operator, base, sparse, vector)
    require(vector.ndim == 1, "addmv: Expected vec to be 1-D")
    _check("addmv_out_sparse_csr_impl_cuda", _ANY_WIDTH, sparse, vector.unsqueeze(1))
    _start(base, beta, sparse.shape[:1], out)
    columns = vector.contiguous().unsqueeze(1), out.unsqueeze(1)
    _accumulate(operator, (beta, alpha), sparse.to_sparse_csr(), *columns)
    return out


@kernel(COMPRESSED, "sparse_sampled_addmm", "sparse_sampled_addmm.out")
def sampled_product(
    operator: Operator,
    pattern: Tensor,
    left: Tensor,
    right: Tensor,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Only the elements of `left @ right` at which the pattern has entries."""
    require(
        (pattern.layout, left.layout, right.layout) == (torch.sparse_csr, *[torch.strided] * 2),
        "sampled_addmm: Expected self to have sparse csr layout, and mat1 and mat2 strided",
    )
    if not is_plain_matrix(pattern) or max(left.ndim, right.ndim) > 2:
        refuse(operator, pattern, left, right)
    _check("sampled_addmm_out_sparse_csr", _ANY_WIDTH, left, right)
    shape = (left.shape[0], right.shape[1])
    require(
        pattern.shape == shape and pattern.dtype is left.dtype,
        f"sampled_addmm: Expected self to have size {list(shape)} and the dtype of mat1",
    )

    def product(offsets: Tensor, plain: Tensor, a: Tensor, b: Tensor, before: Tensor) -> Tensor:
        rows, columns = on_cpu.coordinates([offsets, plain], shape)
        result = alpha * (on_cpu.widened(a[rows]) * b.t()[columns]).sum(1)
        return result + beta * before if beta else result  # type: ignore[no-any-return]

    *indices, values = parts = [each.clone() for each in parts_of(pattern)]
    needs = _visiting(pattern, right.t(), left.nbytes + values.nbytes, _copies(left, right))
    run_kernel(operator, [*indices, left, right, values], UPDATE if beta else WRITE, product, needs)
    result = compressed(parts, shape, torch.sparse_csr)
    return result if out is None else take_over(out, result)


@kernel(COO, "_sparse_sparse_matmul")
def sparse_times_sparse(operator: Operator, left: Tensor, right: Tensor) -> Tensor:
    _check("sparse_matmul", _ANY_WIDTH, left, right)
    if left.layout is not right.layout or not (is_plain_matrix(left) and is_plain_matrix(right)):
        refuse(operator, left, right)
    if left.is_sparse:
        left, right = left.coalesce(), right.coalesce()
    counts, shape = (left._nnz(), right._nnz()), (left.shape[0], right.shape[1])
    wait(operator, parts_of(left)[0], 2)
    # An entry on the left meets one row on the right, which is taken to be of average length.
    terms = counts[0] * counts[1] // max(right.shape[0], 1)
    needs = Needs(
        2 * terms,
        scratch=tuple(_NARROW_INDEX_BYTES * count for count in counts if left.is_sparse),
        workspace=(terms * (2 * _NARROW_INDEX_BYTES + left.itemsize),),
    )
    most = min(counts[0] * min(counts[1], shape[1]), counts[1] * shape[0])
    return restructured(operator, [left, right], shape, most, torch.sparse.mm, needs)
