"""Sums and products of matching elements, where at least one operand is sparse."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.checks import require
from gpufake.rules.aten.sparse import Needs
from gpufake.rules.indexed import indexed_work
from gpufake.rules.plan import PARTIAL, UPDATE
from gpufake.torch._handlers._sizes import require_one_device
from gpufake.torch._operators import Operator
from gpufake.torch._sparse import on_cpu
from gpufake.torch._sparse.launching import (
    COMPRESSED,
    COO,
    by_shared_kernel,
    kernel,
    new,
    refuse,
    restructured,
    run_kernel,
    wait,
)
from gpufake.torch._sparse.parts import coo, is_plain_matrix, parts_of, take_over
from gpufake.torch._sparse.structure import sorting
from gpufake.torch._tensors import meta_of

_INDEX_BYTES = 8


def _common_type(first: Any, second: Any, out: Tensor) -> torch.dtype:
    dtype = torch.result_type(first, second)
    require(
        torch.can_cast(dtype, out.dtype), f"Can't convert result type {dtype} to output {out.dtype}"
    )
    return dtype


def _check_sum(first: Tensor, second: Tensor, out: Tensor) -> torch.dtype:
    require_one_device(first, second, out)
    require(
        first.shape == second.shape,
        f"add: expected 'self' and 'other' to have same size, but self has size "
        f"{list(first.shape)} while other has size {list(second.shape)}",
    )
    return _common_type(first, second, out)


@kernel(COO, "add.out")
def add(operator: Operator, first: Any, second: Any, *, alpha: Any = 1, out: Tensor) -> Tensor:
    require(
        getattr(second, "is_sparse", False),
        "add(sparse, dense) is not supported. Use add(dense, sparse) instead.",
    )
    dtype = _check_sum(first, second, out)
    if not first.is_sparse:
        return _add_to_dense(operator, first, second, alpha, out, dtype)
    if not second._nnz():
        return out if out is first else take_over(out, first.to(out.dtype, copy=True))
    if not first._nnz():
        return multiply(operator, second, alpha, out=out)
    require(
        first.sparse_dim() == second.sparse_dim(),
        "add: expected 'self' and 'other' to have same density",
    )
    (left, kept), (right, added) = parts_of(first), parts_of(second)
    added = added.to(dtype) if alpha == 1 else added.to(dtype) * alpha
    # The entries are only joined, until there are more of them than there are elements.
    indices, values = torch.cat([left, right], 1), torch.cat([kept.to(dtype), added])
    take_over(out, coo(indices, values.to(out.dtype), first.shape, False))
    if out._nnz() > out.numel():
        take_over(out, out.coalesce()._coalesced_(False))
    return out


@kernel(COMPRESSED, "add.out")
def add_compressed(
    operator: Operator, first: Any, second: Any, *, alpha: Any = 1, out: Tensor
) -> Tensor:
    require(isinstance(second, Tensor), "add: expected 'self' and 'other' to have same size")
    dtype = _check_sum(first, second, out)
    layouts = first.layout, second.layout
    if out.layout is torch.strided and torch.strided in layouts:
        if second.layout is torch.strided:
            first, second, alpha = second if alpha == 1 else second * alpha, first, 1
        if second.is_sparse or not is_plain_matrix(second):
            refuse(operator, first, second)
        wait(operator, parts_of(second)[0])
        if second.layout is torch.sparse_csc:
            _add_to_dense(operator, first.t(), second.t(), alpha, out.resize_as_(first).t(), dtype)
            return out
        return _add_to_dense(operator, first, second, alpha, out, dtype)
    is_plain = is_plain_matrix(first) and is_plain_matrix(second)
    if {*layouts, out.layout} != {torch.sparse_csr} or not is_plain or first.dtype != second.dtype:
        refuse(operator, first, second)
    wait(operator, first.crow_indices())
    most = first._nnz() + second._nnz()
    needs = Needs(most, workspace=(_INDEX_BYTES * most,))
    total = restructured(
        operator, [first, second], first.shape, most, lambda a, b: a + b * alpha, needs
    )
    return take_over(out, total)


def _add_to_dense(
    operator: Operator, base: Tensor, sparse: Tensor, alpha: Any, out: Tensor, dtype: torch.dtype
) -> Tensor:
    target = out.resize_as_(base) if out.shape != base.shape else out
    if base.dtype is not dtype or out.dtype is not dtype:
        target = base.to(dtype, copy=True)
    elif not out.is_set_to(base):
        out.copy_(base)
    *indices, values = parts_of(sparse)
    shape, values = base.shape, values.to(dtype)

    def added(*twins: Tensor) -> Tensor:
        *positions, entries, total = twins
        places = on_cpu.coordinates(positions, shape)
        entries = entries if alpha == 1 else entries * alpha
        if not len(places):
            return total + entries.sum(0)
        return total.index_put_(tuple(places), entries, accumulate=True)

    if values.numel():
        # Single values that may repeat are added through their flat indices.
        is_flattened = sparse.is_sparse and not sparse.is_coalesced() and sparse.sparse_dim() > 1
        needs = Needs(
            2 * values.numel(),
            3 * values.nbytes + sum(each.nbytes for each in indices),
            indexed_work("atomic scatter", meta_of(target), values.numel(), prod(values.shape[1:])),
            (_INDEX_BYTES * len(values),) * is_flattened
            + (values.nbytes,) * (not values.is_contiguous()),
        )
        run_kernel(operator, [*indices, values, target], UPDATE | PARTIAL, added, needs)
    return out if target is out else out.copy_(target)


@kernel(COO, "mul.out")
def multiply(operator: Operator, first: Any, second: Any, *, out: Tensor) -> Tensor:
    if not getattr(first, "is_sparse", False):
        first, second = second, first
    if not (getattr(first, "is_sparse", False) and out.is_sparse):
        refuse(operator, out)
    _common_type(first, second, out)
    indices, values = parts_of(first)
    if getattr(second, "is_sparse", False) and second.ndim:
        return take_over(out, _intersection(operator, first, second, out.dtype))
    if isinstance(second, Tensor) and second.ndim:
        second = _gathered(operator, second, first)
    elif isinstance(second, Tensor):
        second = second.to_dense()
    indices = indices.clone()
    values = (values * second).to(out.dtype)
    return take_over(out, coo(indices, values, first.shape, first.is_coalesced()))


def _gathered(operator: Operator, source: Tensor, sparse: Tensor) -> Tensor:
    """The elements of a dense tensor, which may be broadcast, at a sparse tensor's entries."""
    require_one_device(sparse, source)
    shape = torch.broadcast_shapes(source.shape, sparse.shape)  # type: ignore[no-untyped-call]
    if shape != sparse.shape or not sparse.sparse_dim():
        refuse(operator, sparse, source)
    if source.ndim <= sparse.dense_dim():
        return source
    return source.expand(shape)[tuple(sparse._indices())]


def _intersection(operator: Operator, first: Tensor, second: Tensor, dtype: torch.dtype) -> Tensor:
    """The result has all the entries of one operand, so nothing has to be counted."""
    if first.is_coalesced() != second.is_coalesced():
        is_table = first.is_coalesced()
    else:
        is_table = first._nnz() >= second._nnz()
    table, source = (first, second) if is_table else (second, first)
    return _matching(operator, table, source, dtype, torch.mul)


@kernel(COO, "sparse_mask")
def sparse_mask(operator: Operator, tensor: Tensor, mask: Tensor) -> Any:
    if not (tensor.is_sparse and mask.is_sparse):
        return by_shared_kernel(COO, operator, tensor, mask)
    return _matching(operator, tensor, mask, tensor.dtype, lambda found, _: found)


def _matching(
    operator: Operator,
    table: Tensor,
    source: Tensor,
    dtype: torch.dtype,
    combine: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Each entry of `source` is searched for in the sorted flat indices of `table`."""
    require(
        table.ndim == source.ndim and table.sparse_dim() == source.sparse_dim(),
        f"{operator.name}: expects sparse inputs with equal dimensionality and sparse dimensions",
    )
    if table.shape != source.shape:
        torch.broadcast_shapes(table.shape, source.shape)  # type: ignore[no-untyped-call]
        refuse(operator, table, source)
    indices, values = parts_of(source)
    count = len(values)
    needs = Needs(32 * count * table._nnz().bit_length())
    # The table's flat indices and their order, and where the matches of each entry start and end.
    columns: tuple[int, ...] = (_INDEX_BYTES * table._nnz(),) * 2
    if not table.is_coalesced():
        columns += sorting(table._nnz(), 0).scratch
    needs = needs._replace(scratch=(*columns, 2 * _INDEX_BYTES * count))

    def combined(known_at: Tensor, entries: Tensor, wanted: Tensor, own: Tensor) -> Tensor:
        return combine(on_cpu.looked_up(known_at, entries, wanted), own)

    indices = indices.clone()
    operands = [*parts_of(table), indices, values]
    values = run_kernel(operator, operands, new(values.shape, dtype), combined, needs)
    return coo(indices, values, source.shape, source.is_coalesced())
