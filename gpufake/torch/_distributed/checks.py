"""What NCCL's process group refuses. gloo's takes any layout and type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gpufake.torch._tensors import as_fake

_NOT_IN_NCCL = (torch.int16, torch.uint16, torch.uint32, torch.uint64)
_NOT_REDUCED = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
_FORMATS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


def plain(*tensors: Tensor, gaps_allowed: bool = False) -> None:
    for tensor in tensors if any(each.is_cuda for each in tensors) else ():
        if not tensor.is_cuda:
            raise ValueError("Tensors must be CUDA and dense")
        if tensor.dtype in _NOT_IN_NCCL:
            raise TypeError(
                f"Input tensor data type is not supported for NCCL process group: {tensor.dtype}"
            )
        if not (gaps_allowed or any(tensor.is_contiguous(memory_format=f) for f in _FORMATS)):
            raise ValueError("Tensors must be contiguous")


def dense(*tensors: Tensor) -> None:
    plain(*tensors, gaps_allowed=True)
    for meta in (as_fake(tensor)._layout for tensor in tensors if tensor.is_cuda):
        if not meta.is_empty and meta.extent != (0, meta.nbytes):
            raise ValueError("Tensors must be non-overlapping and dense")


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise RuntimeError("Expecting one tensor only but got multiple")
    return tensors[0]


def rank(group: Any, number: int) -> None:
    if not 0 <= number < group.size():
        raise ValueError(f"invalid rank {number} for a group of size {group.size()}")


def parts(group: Any, tensors: Sequence[Tensor], like: Tensor, *, same_shape: bool) -> None:
    if len(tensors) != group.size():
        raise ValueError(f"expected a list of {group.size()} tensors, but got {len(tensors)}")
    plain(like, *tensors, gaps_allowed=True)
    for part in tensors:
        if part.dtype != like.dtype:
            raise ValueError(f"invalid tensor type (expected {like.dtype}, got {part.dtype})")
        if same_shape and part.shape != like.shape:
            raise ValueError(f"invalid tensor size (expected {like.shape}, got {part.shape})")


def whole(group: Any, tensor: Tensor, part: Tensor, names: tuple[str, str]) -> None:
    plain(tensor, part, gaps_allowed=True)
    if tensor.dtype != part.dtype:
        raise TypeError(f"{names[0]} tensor must have the same type as {names[1]} tensor")
    if tensor.numel() != part.numel() * group.size():
        raise ValueError(
            f"{names[0]} tensor size must be equal to world_size times {names[1]} tensor size"
        )


def reduction(kind: str, tensors: Sequence[Tensor]) -> None:
    if not tensors[0].is_cuda:
        return
    if kind in ("BAND", "BOR", "BXOR"):
        raise ValueError(f"Cannot use ReduceOp.{kind} with NCCL")
    if kind == "AVG" and any(each.dtype is torch.bool for each in tensors):
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    if any(each.dtype in _NOT_REDUCED for each in tensors):
        raise RuntimeError("Unsupported Float8 type for NCCL reduction")
