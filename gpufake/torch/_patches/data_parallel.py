"""The copies between one process's GPUs that `nn.DataParallel` and `torch.cuda.comm` make."""

# mypy: allow-untyped-calls
from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch._utils import _flatten_dense_tensors, _take_tensors, _unflatten_dense_tensors

from gpufake.torch._distributed import communicators
from gpufake.torch._supplying import assign, refusal, supply

_Streams = Sequence[torch.Stream | None] | None


def apply() -> None:
    supply(
        "_",
        broadcast=_broadcast,
        broadcast_out=_broadcast_out,
        broadcast_coalesced=_broadcast_coalesced,
        scatter=_scatter,
        scatter_out=_scatter_out,
        gather=_gather,
        gather_out=_gather_out,
    )
    # Without NCCL, PyTorch adds the replicas' gradients by copies and ordinary operators.
    assign(torch.cuda.nccl, is_available=lambda tensors: False)
    for name in ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "init_rank"):
        supply("_nccl_", **{name: refusal(f"torch.cuda.nccl.{name}", "use torch.distributed")})


def _gpu(index: int) -> torch.device:
    if index < 0:
        raise RuntimeError(f"Expected non-negative device index, but got {index}")
    return torch.device("cuda", index)


def _require_gpus(tensors: Sequence[Tensor], role: str) -> None:
    if not tensors:
        raise RuntimeError(f"Expected at least one {role} tensor")
    for position, tensor in enumerate(tensors):
        if not tensor.is_cuda:
            raise RuntimeError(f"{role} tensor {position} is on {tensor.device}, not on a GPU")


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_gpu(index), non_blocking=True) for index in devices]


def _broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    _require_gpus(out, "output")
    return [_copy(target, tensor) for target in out]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    for index in devices if len(devices) > 1 else ():  # A GPU would broadcast these with NCCL.
        communicators.connect(tuple(devices), index)
    replicas: list[dict[int, Tensor]] = [{} for _ in devices[1:]]
    for bucket in _take_tensors(tensors, buffer_size):
        copies = _broadcast(_flatten_dense_tensors(bucket), devices[1:])
        for replica, flat in zip(replicas, copies, strict=True):
            # `data` gives each part a version counter of its own.
            parts = (part.data for part in _unflatten_dense_tensors(flat, bucket))
            replica.update(zip(map(id, bucket), parts, strict=True))
    return [list(tensors), *([replica[id(each)] for each in tensors] for replica in replicas)]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: _Streams
) -> list[Tensor]:
    if sizes is not None and len(sizes) != len(devices):
        raise RuntimeError(f"got {len(sizes)} chunk sizes for {len(devices)} devices")
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    scattered = []
    for chunk, index, stream in zip(chunks, devices, streams or [None] * len(chunks), strict=False):
        with stream or nullcontext():
            scattered.append(chunk.to(_gpu(index), non_blocking=True))
    return scattered


def _scatter_out(
    tensor: Tensor, out: Sequence[Tensor], dim: int, streams: _Streams
) -> list[Tensor]:
    _require_gpus(out, "output")
    chunks = tensor.split([each.size(dim) for each in out], dim)
    for chunk, target, stream in zip(chunks, out, streams or [None] * len(out), strict=False):
        with stream or nullcontext():
            _copy(target, chunk)
    return list(out)


def _gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    _require_gpus(tensors, "input")
    shape = list(tensors[0].shape)
    shape[dim] = sum(each.size(dim) for each in tensors)
    formats = set(map(suggest_memory_format, tensors))
    out = torch.empty(
        shape,
        dtype=tensors[0].dtype,
        device="cpu" if destination == -1 else "cuda" if destination is None else destination,
        memory_format=formats.pop() if len(formats) == 1 else torch.contiguous_format,
    )
    return _gather_out(tensors, out, dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    _require_gpus(tensors, "input")
    parts = out.split([each.size(dim) for each in tensors], dim)
    for part, tensor in zip(parts, tensors, strict=True):
        _copy(part, tensor)
    return out


def _copy(target: Tensor, source: Tensor) -> Tensor:
    if target.shape != source.shape:
        raise RuntimeError(
            f"Expected a tensor of shape {list(target.shape)}, but got {list(source.shape)}"
        )
    return target.copy_(source, non_blocking=target.is_cuda)
