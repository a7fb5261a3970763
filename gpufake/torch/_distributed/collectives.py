"""The c10d operators on `cuda` tensors. Functional collectives, DDP and FSDP all end in these.

Each takes its group unboxed, in the place that its schema gives. Trailing arguments that have
their defaults are not passed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gpufake.errors import UnsupportedError
from gpufake.torch._distributed.work import enqueue, native
from gpufake.torch._tensors import as_fake

Tensors = list[Tensor]
_NOT_IN_NCCL = (torch.int16, torch.uint16, torch.uint32, torch.uint64)
_NOT_REDUCED = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)

KERNELS: dict[str, Callable[..., Any]] = {}


def _kernel(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: KERNELS.setdefault(name, function)


def _check(*tensors: Tensor, gaps_allowed: bool = False) -> None:
    for tensor in tensors:
        if not tensor.is_cuda:
            raise ValueError("Tensors must be CUDA and dense")
        if tensor.dtype in _NOT_IN_NCCL:
            raise TypeError(
                f"Input tensor data type is not supported for NCCL process group: {tensor.dtype}"
            )
        formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
        if not (gaps_allowed or any(tensor.is_contiguous(memory_format=f) for f in formats)):
            raise ValueError("Tensors must be contiguous")


def _check_dense(*tensors: Tensor) -> None:
    _check(*tensors, gaps_allowed=True)
    for meta in (as_fake(tensor)._meta for tensor in tensors):
        if not meta.is_empty and meta.extent != (0, meta.nbytes):
            raise ValueError("Tensors must be non-overlapping and dense")


def _only(tensors: Tensors) -> Tensor:
    if len(tensors) != 1:
        raise RuntimeError("Expecting one tensor only but got multiple")
    return tensors[0]


def _check_rank(group: Any, rank: int) -> None:
    if not 0 <= rank < group.size():
        raise ValueError(f"invalid rank {rank} for a group of size {group.size()}")


def _check_parts(group: Any, parts: Tensors, like: Tensor, *, same_shape: bool) -> None:
    if len(parts) != group.size():
        raise ValueError(f"expected a list of {group.size()} tensors, but got {len(parts)}")
    _check(*parts, gaps_allowed=True)
    for part in parts:
        if part.dtype != like.dtype:
            raise ValueError(f"invalid tensor type (expected {like.dtype}, got {part.dtype})")
        if same_shape and part.shape != like.shape:
            raise ValueError(f"invalid tensor size (expected {like.shape}, got {part.shape})")


def _check_whole(group: Any, whole: Tensor, part: Tensor, names: tuple[str, str]) -> None:
    _check(whole, part, gaps_allowed=True)
    if whole.dtype != part.dtype:
        raise TypeError(f"{names[0]} tensor must have the same type as {names[1]} tensor")
    if whole.numel() != part.numel() * group.size():
        raise ValueError(
            f"{names[0]} tensor size must be equal to world_size times {names[1]} tensor size"
        )


def _flat(tensor: Tensor) -> Tensor:
    """In the order of memory, which is all that NCCL sees."""
    return tensor.as_strided((tensor.numel(),), (1,))


def _reduced(
    group: Any, op: Any, sources: Tensors, targets: Tensors
) -> Sequence[tuple[Tensor, Tensor]]:
    """Checks a reduction. Returns the results that need no other rank: those of a group of one."""
    kind = native.ReduceOp.RedOpType(op.op()).name
    if kind in ("BAND", "BOR", "BXOR"):
        raise ValueError(f"Cannot use ReduceOp.{kind} with NCCL")
    if kind == "AVG" and any(each.dtype is torch.bool for each in sources):
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    if any(each.dtype in _NOT_REDUCED for each in sources):
        raise RuntimeError("Unsupported Float8 type for NCCL reduction")
    if group.size() > 1 or kind == "PREMUL_SUM":
        return ()
    return list(zip(sources, targets, strict=True))


@_kernel("allreduce_")
def _all_reduce(
    tensors: Tensors, group: Any, op: Any, sparse: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    _check(_only(tensors))
    return tensors, _all_reduce_many(tensors, group, op, is_async)


@_kernel("allreduce_coalesced_")
def _all_reduce_many(
    tensors: Tensors, group: Any, op: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    _check_dense(*tensors)
    if len({each.dtype for each in tensors}) > 1:
        raise TypeError("Tensors must have identical type")
    own = _reduced(group, op, tensors, tensors)
    return enqueue("all_reduce", group, is_async, updates=tensors, own=own)


@_kernel("reduce_")
def _reduce(
    tensors: Tensors,
    group: Any,
    op: Any,
    root: int,
    _: int,
    is_async: bool = True,
    timeout: int = -1,
) -> Any:
    _check(_only(tensors))
    _check_rank(group, root)
    own = _reduced(group, op, tensors, tensors)
    if root == group.rank():
        return enqueue("reduce", group, is_async, updates=tensors, own=own)
    return enqueue("reduce", group, is_async, reads=tensors)


@_kernel("broadcast_")
def _broadcast(
    tensors: Tensors, group: Any, root: int, _: int, is_async: bool = True, timeout: int = -1
) -> Any:
    _check(_only(tensors))
    _check_rank(group, root)
    if root == group.rank():
        return tensors, enqueue("broadcast", group, is_async, reads=tensors)
    return tensors, enqueue("broadcast", group, is_async, writes=tensors)


@_kernel("allgather_")
def _all_gather(
    outputs: list[Tensors], inputs: Tensors, group: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    source, parts = _only(inputs), outputs[0]
    _check(source)
    _check_parts(group, parts, source, same_shape=False)
    mine = parts[group.rank()]
    if mine.numel() != source.numel():
        raise ValueError(
            "Tensor input and output of all_gather must have the same number of elements"
        )
    own = [(source, mine)]
    if any(part.shape != mine.shape for part in parts):
        return outputs, enqueue("all_gather", group, is_async, reads=inputs, writes=parts, own=own)
    # Parts of one size are gathered into a temporary and copied out.
    flat = source.new_empty((len(parts), *mine.shape))

    def copy_out() -> None:
        for part, row in zip(parts, flat, strict=True):
            part.copy_(row)

    return outputs, enqueue(
        "all_gather",
        group,
        is_async,
        reads=inputs,
        writes=[flat],
        own=own,
        then=copy_out,
        results=parts,
    )


@_kernel("_allgather_base_")
def _all_gather_into(
    output: Tensor, source: Tensor, group: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    return output, _all_gather_into_many([output], [source], group, is_async)


@_kernel("allgather_into_tensor_coalesced_")
def _all_gather_into_many(
    outputs: Tensors, inputs: Tensors, group: Any, is_async: bool = True
) -> Any:
    own = []
    for output, source in zip(outputs, inputs, strict=True):
        _check(output, source)
        _check_whole(group, output, source, ("output", "input"))
        size = source.numel()
        own.append((_flat(source), _flat(output).narrow(0, group.rank() * size, size)))
    return enqueue("all_gather", group, is_async, reads=inputs, writes=outputs, own=own)


@_kernel("reduce_scatter_")
def _reduce_scatter(
    outputs: Tensors,
    inputs: list[Tensors],
    group: Any,
    op: Any,
    is_async: bool = True,
    timeout: int = -1,
) -> Any:
    output, parts = _only(outputs), inputs[0]
    _check(output)
    _check_parts(group, parts, output, same_shape=False)
    if parts[group.rank()].numel() != output.numel():
        raise ValueError(
            "Tensor input and output of reduce_scatter must have the same number of elements"
        )
    own = _reduced(group, op, parts, outputs)
    if all(part.shape == parts[0].shape for part in parts):
        parts = [torch.stack(parts)]
    return outputs, enqueue("reduce_scatter", group, is_async, reads=parts, writes=outputs, own=own)


@_kernel("_reduce_scatter_base_")
def _reduce_scatter_from(
    output: Tensor, source: Tensor, group: Any, op: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    return output, _reduce_scatter_from_many([output], [source], group, op, is_async)


@_kernel("reduce_scatter_tensor_coalesced_")
def _reduce_scatter_from_many(
    outputs: Tensors, inputs: Tensors, group: Any, op: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    for output, source in zip(outputs, inputs, strict=True):
        _check_whole(group, source, output, ("input", "output"))
    own = _reduced(group, op, inputs, outputs)
    return enqueue("reduce_scatter", group, is_async, reads=inputs, writes=outputs, own=own)


def _own_split(group: Any, tensor: Tensor, splits: list[int]) -> Tensor:
    if not splits:
        if len(tensor) % group.size():
            raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
        splits = [len(tensor) // group.size()] * group.size()
    if len(splits) != group.size():
        raise RuntimeError("Number of tensor splits not equal to group size")
    if sum(splits) != len(tensor):
        raise RuntimeError("Split sizes doesn't match total dim 0 size")
    return tensor.narrow(0, sum(splits[: group.rank()]), splits[group.rank()])


def _if_alike(source: Tensor, target: Tensor) -> list[tuple[Tensor, Tensor]]:
    is_alike = source.numel() == target.numel() and source.dtype == target.dtype
    return [(source, target)] if is_alike else []


@_kernel("alltoall_base_")
def _all_to_all_single(
    output: Tensor,
    source: Tensor,
    group: Any,
    output_splits: list[int],
    input_splits: list[int],
    is_async: bool = True,
    timeout: int = -1,
) -> Any:
    _check(output, source)
    own = _if_alike(
        _own_split(group, source, input_splits), _own_split(group, output, output_splits)
    )
    return enqueue("all_to_all", group, is_async, reads=[source], writes=[output], own=own)


@_kernel("alltoall_")
def _all_to_all(
    outputs: Tensors, inputs: Tensors, group: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    for parts in (inputs, outputs):
        _check_parts(group, parts, inputs[0], same_shape=False)
        _check(*parts)
    own = _if_alike(inputs[group.rank()], outputs[group.rank()])
    return outputs, enqueue("all_to_all", group, is_async, reads=inputs, writes=outputs, own=own)


@_kernel("gather_")
def _gather(
    outputs: list[Tensors],
    inputs: Tensors,
    group: Any,
    root: int,
    is_async: bool = True,
    timeout: int = -1,
) -> Any:
    _check(source := _only(inputs))
    _check_rank(group, root)
    if root != group.rank():
        return enqueue("send", group, is_async, reads=inputs)
    _check_parts(group, outputs[0], source, same_shape=True)
    own = [(source, outputs[0][root])]
    return enqueue("gather", group, is_async, reads=inputs, writes=outputs[0], own=own)


def _gather_into(
    output: Tensor, source: Tensor, group: Any, root: int, is_async: bool = True, timeout: int = -1
) -> Any:
    parts = []
    if root == group.rank():
        _check(output)
        _check_whole(group, output, source, ("output", "input"))
        parts = list(_flat(output).view(group.size(), *source.shape))
    return output, _gather([parts], [source], group, root, is_async)


if hasattr(torch.ops.c10d, "gather_into_tensor_"):
    KERNELS["gather_into_tensor_"] = _gather_into


@_kernel("scatter_")
def _scatter(
    outputs: Tensors,
    inputs: list[Tensors],
    group: Any,
    root: int,
    is_async: bool = True,
    timeout: int = -1,
) -> Any:
    _check(output := _only(outputs))
    _check_rank(group, root)
    if root != group.rank():
        return outputs, enqueue("recv", group, is_async, writes=outputs)
    _check_parts(group, inputs[0], output, same_shape=True)
    own = [(inputs[0][root], output)]
    return outputs, enqueue("scatter", group, is_async, reads=inputs[0], writes=outputs, own=own)


@_kernel("send")
def _send(tensors: Tensors, group: Any, peer: int, tag: int) -> Any:
    _check_dense(_only(tensors))
    _check_rank(group, peer)
    return enqueue("send", group, True, reads=tensors)


@_kernel("recv_")
def _receive(tensors: Tensors, group: Any, peer: int, tag: int) -> Any:
    _check_dense(_only(tensors))
    _check_rank(group, peer)
    return enqueue("recv", group, True, writes=tensors)


@_kernel("barrier")
def _barrier(
    tensor: Tensor, group: Any, device_ids: list[int], is_async: bool = True, timeout: int = -1
) -> Any:
    token = torch.zeros(1, device=tensor.device)
    return enqueue("barrier", group, is_async, updates=[token])


def _refused_by_nccl(name: str) -> Callable[..., Any]:
    def refuse(*args: Any) -> Any:
        raise NotImplementedError(f"ProcessGroupNCCL does not support {name}")

    return refuse


@_kernel("monitored_barrier_")
def _monitored_barrier(*args: Any) -> Any:
    raise UnsupportedError("torch.distributed.monitored_barrier on a GPU")


KERNELS["recv_any_source_"] = _refused_by_nccl("recvAnysource")
KERNELS["allgather_coalesced_"] = _refused_by_nccl("allgather_coalesced")
