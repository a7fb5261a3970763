"""PyTorch's dtypes and ours."""

from __future__ import annotations

import torch

from gpufake.meta.dtypes import BY_NAME, DType


def _ours(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    kind = "c" if dtype.is_complex else "f" if dtype.is_floating_point else "u"
    return BY_NAME.get(name) or DType(name, kind, dtype.itemsize, in_numpy=False)


FROM_TORCH: dict[torch.dtype, DType] = {
    dtype: _ours(dtype) for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}
TO_TORCH: dict[DType, torch.dtype] = {ours: theirs for theirs, ours in FROM_TORCH.items()}
