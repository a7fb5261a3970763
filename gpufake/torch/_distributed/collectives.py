"""The c10d operators. Functional collectives, DDP and FSDP all end in these.

Each takes its group unboxed, in the place that its schema gives. Trailing arguments that have
their defaults are not passed. Tensors on the host get gloo's rules, and the others NCCL's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpufake.machine.ranks.calls import Call, Need
from gpufake.machine.ranks.world import Contributions
from gpufake.machine.runtime import current
from gpufake.torch._distributed import checks
from gpufake.torch._distributed.values import Given, Receiver, item, kind_of, reduced
from gpufake.torch._distributed.work import batch, enqueue
from gpufake.torch._distributed.worlds import group_of, world

Tensors = list[Tensor]
_Results = Iterator[tuple[Tensor, Tensor | None]]

KERNELS: dict[str, Callable[..., Any]] = {}


def _kernel(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: KERNELS.setdefault(name, function)


def _call(
    operation: str,
    group: Any,
    tensors: Sequence[Tensor],
    *,
    op: Any = None,
    root: int | None = None,
) -> Call:
    """`tensors` are those that have to be alike on every rank."""
    ranks = group_of(group, not tensors[0].is_cuda)
    terms = {
        "size": " + ".join(f"{each.numel():,}" for each in tensors),
        "dtype": " + ".join(
            dict.fromkeys(str(each.dtype).removeprefix("torch.") for each in tensors)
        ),
    }
    if op is not None:
        checks.reduction(kind_of(op), tensors)
        terms["reduction"] = kind_of(op)
    if root is not None:
        checks.rank(group, root)
        terms["root"] = str(ranks.members[root])
    return Call(ranks, operation, terms)


def _flat(tensor: Tensor) -> Tensor:
    """In the order of memory, which is all that NCCL sees."""
    return tensor.as_strided((tensor.numel(),), (1,)) if tensor.is_cuda else tensor.view(-1)


def _reducing(op: Any, targets: Tensors) -> Receiver:
    return lambda given: (
        (target, reduced(op, given, partial(item, position=n))) for n, target in enumerate(targets)
    )


@_kernel("allreduce_")
def _all_reduce(
    tensors: Tensors, group: Any, op: Any, sparse: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    checks.plain(checks.only(tensors))
    return tensors, _all_reduce_many(tensors, group, op, is_async)


@_kernel("allreduce_coalesced_")
def _all_reduce_many(
    tensors: Tensors, group: Any, op: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    checks.dense(*tensors)
    if len({each.dtype for each in tensors}) > 1:
        raise TypeError("Tensors must have identical type")
    call, receive = _call("all_reduce", group, tensors, op=op), _reducing(op, tensors)
    return enqueue(call, group, is_async, updates=tensors, sends=tensors, receive=receive)


@_kernel("reduce_")
def _reduce(
    tensors: Tensors, group: Any, op: Any, root: int, _: int, is_async: bool = True, *timeout: int
) -> Any:
    checks.plain(checks.only(tensors))
    call, receive = _call("reduce", group, tensors, op=op, root=root), _reducing(op, tensors)
    if root == group.rank():
        return enqueue(call, group, is_async, updates=tensors, sends=tensors, receive=receive)
    return enqueue(call, group, is_async, reads=tensors, sends=tensors)


@_kernel("broadcast_")
def _broadcast(
    tensors: Tensors, group: Any, root: int, _: int, is_async: bool = True, timeout: int = -1
) -> Any:
    checks.plain(checks.only(tensors))
    call = _call("broadcast", group, tensors, root=root)
    if root == group.rank():
        return tensors, enqueue(call, group, is_async, reads=tensors, sends=tensors)

    def receive(given: Contributions[Given]) -> _Results:
        """A root that does not run is taken to hold what this rank does."""
        yield tensors[0], item(given.of_or_like(root, group.rank()))

    # Indices and sizes choose the program's path, so they are worth a process.
    call.source = None if tensors[0].is_floating_point() else call.group.members[root]
    return tensors, enqueue(
        call, group, is_async, writes=tensors, stands_in=tensors, receive=receive
    )


def _gathering(parts: Sequence[Tensor]) -> Receiver:
    return lambda given: zip(parts, map(item, given), strict=True)


@_kernel("allgather_")
def _all_gather(
    outputs: list[Tensors], inputs: Tensors, group: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    source, parts = checks.only(inputs), outputs[0]
    checks.plain(source)
    checks.parts(group, parts, source, same_shape=False)
    mine = parts[group.rank()]
    if mine.numel() != source.numel():
        raise ValueError(
            "Tensor input and output of all_gather must have the same number of elements"
        )
    is_even = all(part.shape == mine.shape for part in parts)
    call = _call("all_gather", group, inputs if is_even else parts)
    gather = partial(enqueue, call, group, is_async, reads=inputs, sends=inputs, results=parts)
    if not (is_even and source.is_cuda):
        return outputs, gather(writes=parts, receive=_gathering(parts))
    # Parts of one size are gathered into a temporary and copied out.
    flat = source.new_empty((len(parts), *mine.shape))

    def copy_out() -> None:
        for part, row in zip(parts, flat, strict=True):
            part.copy_(row)

    return outputs, gather(writes=[flat], receive=_concatenating([flat]), then=copy_out)


def _concatenating(outputs: Tensors) -> Receiver:
    def receive(given: Contributions[Given]) -> _Results:
        for position, output in enumerate(outputs):
            start, flat = 0, _flat(output)
            for each, count in given.counted():
                length = count * flat.numel() // len(given)
                if (part := item(each, position)) is not None:
                    yield flat.narrow(0, start, length), part.repeat(count)
                start += length

    return receive


@_kernel("_allgather_base_")
def _all_gather_into(
    output: Tensor, source: Tensor, group: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    return output, _all_gather_into_many([output], [source], group, is_async)


@_kernel("allgather_into_tensor_coalesced_")
def _all_gather_into_many(
    outputs: Tensors, inputs: Tensors, group: Any, is_async: bool = True
) -> Any:
    for output, source in zip(outputs, inputs, strict=True):
        checks.plain(output, source)
        checks.whole(group, output, source, ("output", "input"))
    call, sends, receive = (
        _call("all_gather", group, inputs),
        _in_memory(inputs),
        _concatenating(outputs),
    )
    return enqueue(
        call, group, is_async, reads=inputs, writes=outputs, sends=sends, receive=receive
    )


def _in_memory(tensors: Tensors) -> Tensors:
    return [each if each.is_contiguous() or not each.is_cuda else _flat(each) for each in tensors]


@_kernel("reduce_scatter_")
def _reduce_scatter(
    outputs: Tensors,
    inputs: list[Tensors],
    group: Any,
    op: Any,
    is_async: bool = True,
    *timeout: int,
) -> Any:
    output, parts = checks.only(outputs), inputs[0]
    checks.plain(output)
    checks.parts(group, parts, output, same_shape=False)
    if parts[group.rank()].numel() != output.numel():
        raise ValueError(
            "Tensor input and output of reduce_scatter must have the same number of elements"
        )
    is_even = all(part.shape == parts[0].shape for part in parts)
    call = _call("reduce_scatter", group, outputs if is_even else parts, op=op)

    def receive(given: Contributions[Given]) -> _Results:
        yield output, reduced(op, given, lambda each: item(each, group.rank()))

    reads = [torch.stack(parts)] if is_even and output.is_cuda else parts
    return outputs, enqueue(
        call, group, is_async, reads=reads, writes=outputs, sends=parts, receive=receive
    )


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
        checks.whole(group, source, output, ("input", "output"))

    def receive(given: Contributions[Given]) -> _Results:
        for position, output in enumerate(outputs):
            whole, size = reduced(op, given, partial(item, position=position)), output.numel()
            yield output, None if whole is None else whole.narrow(0, group.rank() * size, size)

    call = _call("reduce_scatter", group, outputs, op=op)
    return enqueue(
        call, group, is_async, reads=inputs, writes=outputs, sends=inputs, receive=receive
    )


def _split(group: Any, tensor: Tensor, splits: list[int]) -> Tensors:
    if not splits:
        if len(tensor) % group.size():
            raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
        splits = [len(tensor) // group.size()] * group.size()
    if len(splits) != group.size():
        raise RuntimeError("Number of tensor splits not equal to group size")
    if sum(splits) != len(tensor):
        raise RuntimeError("Split sizes doesn't match total dim 0 size")
    return list(tensor.split_with_sizes(splits))


def _exchange(
    group: Any, is_async: bool, sent: Tensors, got: Tensors, reads: Tensors, writes: Tensors
) -> Any:
    call = _call("all_to_all", group, sent[:1])
    call.terms = {"dtype": call.terms["dtype"]}
    # Sizes that a rank took from values that were not computed prove nothing.
    if current().runtime.steered_at is None:
        call.splits = [each.nbytes for each in sent], [each.nbytes for each in got]

    def receive(given: Contributions[Given]) -> _Results:
        """A rank that does not run sends this one what this one sends it."""
        for member, part in enumerate(got):
            position = group.rank() if given.ran(member) else member
            yield part, item(given.of_or_like(member, group.rank()), position)

    return enqueue(call, group, is_async, reads=reads, writes=writes, sends=sent, receive=receive)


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
    checks.plain(output, source)
    sent, got = _split(group, source, input_splits), _split(group, output, output_splits)
    return _exchange(group, is_async, sent, got, [source], [output])


@_kernel("alltoall_")
def _all_to_all(
    outputs: Tensors, inputs: Tensors, group: Any, is_async: bool = True, timeout: int = -1
) -> Any:
    for parts in (inputs, outputs):
        checks.parts(group, parts, inputs[0], same_shape=False)
        checks.plain(*parts)
    return outputs, _exchange(group, is_async, inputs, outputs, inputs, outputs)


@_kernel("gather_")
def _gather(
    outputs: list[Tensors],
    inputs: Tensors,
    group: Any,
    root: int,
    is_async: bool = True,
    *timeout: int,
) -> Any:
    checks.plain(source := checks.only(inputs))
    gather = partial(
        enqueue,
        _call("gather", group, inputs, root=root),
        group,
        is_async,
        reads=inputs,
        sends=inputs,
    )
    if root != group.rank():
        return gather(name="send")
    checks.parts(group, outputs[0], source, same_shape=True)
    return gather(writes=outputs[0], receive=_gathering(outputs[0]))


def _gather_into(
    output: Tensor, source: Tensor, group: Any, root: int, is_async: bool = True, timeout: int = -1
) -> Any:
    parts = []
    if root == group.rank():
        checks.plain(output)
        checks.whole(group, output, source, ("output", "input"))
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
    *timeout: int,
) -> Any:
    checks.plain(output := checks.only(outputs))
    call = _call("scatter", group, outputs, root=root)

    def receive(given: Contributions[Given]) -> _Results:
        yield output, item(given[root], group.rank()) if given.ran(root) else None

    scatter = partial(enqueue, call, group, is_async, writes=outputs, receive=receive)
    if root != group.rank():
        call.source = call.group.members[root]
        return outputs, scatter(name="recv")
    checks.parts(group, inputs[0], output, same_shape=True)
    return outputs, scatter(reads=inputs[0], sends=inputs[0])


def _between_two(direction: str, tensors: Tensors, group: Any, peer: int | None, tag: int) -> Call:
    checks.dense(checks.only(tensors))
    call = _call(direction, group, tensors)
    call.direction, call.tag, call.batch = direction, tag, batch.number
    if peer is not None:
        checks.rank(group, peer)
        call.peer = call.group.members[peer]
        # Ranks that send and receive in one batch, as round a ring, all have the same role.
        call.source = None if batch.number else call.peer
    return call


@_kernel("send")
def _send(tensors: Tensors, group: Any, peer: int, tag: int) -> Any:
    call = _between_two("send", tensors, group, peer, tag)
    return enqueue(call, group, True, reads=tensors, sends=tensors)


@_kernel("recv_")
def _receive(tensors: Tensors, group: Any, peer: int | None, tag: int) -> Any:
    def receive(given: Contributions[Given]) -> _Results:
        yield from ((tensors[0], each[0]) for each in given.of_those_that_ran() if each)

    call = _between_two("recv", tensors, group, peer, tag)
    return enqueue(call, group, True, writes=tensors, receive=receive)


@_kernel("recv_any_source_")
def _receive_from_any(tensors: Tensors, group: Any, tag: int) -> Any:
    if tensors[0].is_cuda:
        raise NotImplementedError("ProcessGroupNCCL does not support recvAnysource")
    return _receive(tensors, group, None, tag)


@_kernel("barrier")
def _barrier(
    tensor: Tensor, group: Any, device_ids: list[int], is_async: bool = True, timeout: int = -1
) -> Any:
    token, call = (
        torch.zeros(1, device=tensor.device),
        Call(group_of(group, not tensor.is_cuda), "barrier"),
    )
    if tensor.is_cuda:
        return enqueue(call, group, is_async, updates=[token])
    return enqueue(call, group, is_async, reads=[token])


@_kernel("monitored_barrier_")
def _monitored_barrier(tensor: Tensor, group: Any, *rest: Any) -> None:
    pending = world().post(Call(group_of(group, True), "monitored_barrier"), None)
    world().complete(pending, Need.HOST, None)


@_kernel("allgather_coalesced_")
def _all_gather_many(
    outputs: list[Tensors], inputs: Tensors, group: Any, is_async: bool = True
) -> Any:
    if inputs[0].is_cuda:
        raise NotImplementedError("ProcessGroupNCCL does not support allgather_coalesced")

    def receive(given: Contributions[Given]) -> _Results:
        for parts, each in zip(outputs, given, strict=True):
            yield from zip(parts, each, strict=False)

    call, writes = _call("all_gather", group, inputs), [part for parts in outputs for part in parts]
    return enqueue(
        call, group, is_async, reads=inputs, writes=writes, sends=inputs, receive=receive
    )
