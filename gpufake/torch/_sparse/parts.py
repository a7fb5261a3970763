"""Takes sparse tensors apart and puts them together, with no copy where Python allows it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_aten = torch.ops.aten
_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)


def parts_of(tensor: Tensor) -> tuple[Tensor, ...]:
    """The indices, and last the values. Those of a compressed layout come compressed first."""
    with torch._C._AutoDispatchBelowAutograd():
        if tensor.layout is torch.sparse_coo:
            return tensor._indices(), tensor._values()
        if tensor.layout in _BY_ROWS:
            return tensor.crow_indices(), tensor.col_indices(), tensor.values()
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def coo(indices: Tensor, values: Tensor, shape: Sequence[int], is_coalesced: bool) -> Tensor:
    options = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device}
    made: Tensor = _aten._sparse_coo_tensor_with_dims_and_tensors(
        len(indices), values.ndim - 1, shape, indices, values, is_coalesced=is_coalesced, **options
    )
    return made


def compressed(parts: Sequence[Tensor], shape: Sequence[int], layout: torch.layout) -> Tensor:
    options = {"dtype": parts[-1].dtype, "layout": layout, "device": parts[-1].device}
    made: Tensor = _aten._sparse_compressed_tensor_unsafe(*parts, shape, **options)
    return made


def take_over(target: Tensor, result: Tensor) -> Tensor:
    """An `out=` or in-place operator on a sparse tensor replaces its parts."""
    if not target.is_sparse:  # Python has no way to replace those of a compressed one.
        return target.resize_as_sparse_(result).copy_(result)
    target.data = result
    return target


def is_plain_matrix(tensor: Tensor) -> bool:
    """It is sparse, with no batches, blocks or dense axes."""
    plain = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
    return tensor.layout in plain and tensor.ndim == 2 and not tensor.dense_dim()
