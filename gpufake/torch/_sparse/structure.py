"""Sorting entries into order: coalescing, and changing between compressed rows and columns."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpufake.rules.aten.lines import sort_effort
from gpufake.rules.aten.sparse import Needs
from gpufake.torch._operators import Operator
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
from gpufake.torch._sparse.parts import compressed, is_plain_matrix, parts_of

_INDEX_BYTES = 8
_OPPOSITES = {torch.sparse_csr: torch.sparse_csc, torch.sparse_csc: torch.sparse_csr}


def sorting(count: int, buffers: int) -> Needs:
    """A radix sort of keys and positions takes a second copy of both, beside the `buffers`."""
    effort = sort_effort(new((count,), torch.int64), max(count, 1))
    column = _INDEX_BYTES * count
    return Needs(*effort, scratch=(*[column] * buffers, 2 * column))


@kernel(COO, "_coalesce")
def coalesce(operator: Operator, tensor: Tensor) -> Tensor:
    indices, values = parts_of(tensor)
    count = len(values)
    if count < 2:
        return tensor.clone()._coalesced_(True)
    # Flat indices, positions and the starts of runs. With one axis, the first become the result's.
    run_kernel(operator, [indices], new((), torch.int64), torch.count_nonzero, sorting(count, 3))
    wait(operator, indices, 5)
    copies = (values.nbytes,) * (not values.is_contiguous())
    columns = (_INDEX_BYTES * count,) * (2 if len(indices) == 1 else 3)
    needs = Needs(values.numel(), scratch=columns + copies)
    return restructured(operator, [tensor], tensor.shape, count, lambda each: each, needs)


def _convert(key: str, operator: Operator, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The shared kernel reads indices directly for blocks, and to compress the other axis."""
    suffix = operator.name.removeprefix("_to_sparse")
    wanted = getattr(torch, f"sparse{suffix}") if suffix else kwargs.get("layout")
    if wanted in (None, torch.sparse_coo, tensor.layout) and not kwargs.get("blocksize"):
        return by_shared_kernel(key, operator, tensor, *args, **kwargs)
    if tensor.is_sparse and wanted in _OPPOSITES:
        return by_shared_kernel(key, operator, tensor, *args, **kwargs)
    if wanted not in _OPPOSITES or not is_plain_matrix(tensor):
        refuse(operator, tensor)
    return _flipped(operator, tensor)


for _key in (COO, COMPRESSED):
    _names = (f"_to_sparse{each}" for each in ("", "_csr", "_csc", "_bsr", "_bsc"))
    kernel(_key, *_names)(partial(_convert, _key))


def _flipped(operator: Operator, tensor: Tensor) -> Tensor:
    offsets, plain, values = parts_of(tensor)
    is_narrow = plain.dtype is torch.int32
    lines = tensor.shape[tensor.layout is torch.sparse_csr]
    wait(operator, offsets)
    pairs = torch._convert_indices_from_csr_to_coo(offsets, plain, transpose=True)
    keys = torch.add(pairs[1], pairs[0], alpha=len(offsets) - 1)
    order = keys.sort().indices
    pairs = pairs.index_select(1, order).to(plain.dtype)
    starts = torch._convert_indices_from_coo_to_csr(pairs[0], lines, out_int32=is_narrow)
    parts = starts, pairs[1], values.index_select(0, order)
    return compressed(parts, tensor.shape, _OPPOSITES[tensor.layout])
