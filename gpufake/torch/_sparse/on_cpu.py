"""Values, from the parts as CPU tensors. The CPU's sparse kernels trust indices, so these check."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from gpufake.torch._sparse.parts import coo

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32}


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))


def coordinates(indices: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """A row for each sparse axis, from COO's one tensor of indices or from CSR's two."""
    found = indices[0]
    if len(indices) == 2:
        counts, columns = found.diff().long(), indices[1].long()
        if len(counts) != shape[0] or (counts < 0).any() or counts.sum() != len(columns):
            raise IndexError("the row offsets of a sparse tensor are out of range")
        found = torch.stack([torch.repeat_interleave(counts), columns])
    limits = found.new_tensor(shape[: len(found)]).unsqueeze(1)
    if ((found < 0) | (found >= limits)).any():
        raise IndexError("an index of a sparse tensor is out of range")
    return found


def as_coo(parts: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    return coo(coordinates(parts[:-1], shape), widened(parts[-1]), shape, is_coalesced=False)


def looked_up(indices: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """The sum of the values at each of the wanted indices, or zero."""
    if not len(indices):
        return values.sum(0, dtype=values.dtype).expand(wanted.shape[1], *values.shape[1:])
    both = torch.cat([indices, wanted], 1)
    slots = both.unique(dim=1, return_inverse=True)[1]  # type: ignore[no-untyped-call]
    sums = values.new_zeros(both.shape[1], *values.shape[1:])
    return sums.index_add_(0, slots[: len(values)], values)[slots[len(values) :]]
