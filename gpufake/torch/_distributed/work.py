"""Enqueues a collective as ProcessGroupNCCL does, and makes the handle that waits for it."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpufake.machine import torchrun, values
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.events import Collective
from gpufake.machine.runtime import current
from gpufake.meta.storage import Storage
from gpufake.rules.plan import READ, UPDATE, WRITE, Plan
from gpufake.torch._distributed import communicators
from gpufake.torch._state import enter
from gpufake.torch._tensors import allocation_of, as_fake, known, mixed_devices, on_host

native: Any = torch._C._distributed_c10d


class _Results(list[Tensor]):
    """A future's value. It also carries what the handle needs, since C++ owns the handle."""

    #: The end of the collective, if it ran on the group's stream.
    done: torch.Event | None = None
    device: torch.device
    #: Kept from the allocator until the wait, in the place of `record_stream`.
    held: Sequence[Tensor] = ()
    #: Takes over a storage that is held, if the handle is dropped before the wait.
    shelve: Callable[[Storage], None] | None = None
    blocks_host = False

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # NCCL's watchdog keeps the tensors of such a handle until the collective has ended.
        if self.shelve is not None and not is_exiting():
            for storage in filter(None, map(allocation_of, self.held)):
                self.shelve(storage)

    def __reduce__(self) -> tuple[Any, ...]:
        # A future finds its tensors by pickling its value.
        return list, (list(self),)


class _GroupStreams(dict[tuple[str, torch.device], torch.Stream]):
    pass


class _Calls(Counter[str]):
    """How many collectives each group has had."""


def _stream_of(group: Any, device: torch.device) -> torch.Stream:
    streams = current().runtime.extension(_GroupStreams)
    if (group.group_name, device) not in streams:
        streams[group.group_name, device] = torch.Stream(device)
    return streams[group.group_name, device]


def _count_nodes(group: Any) -> int:
    """As under torchrun, consecutive ranks share a node."""
    ranks = torch.distributed.distributed_c10d._world.pg_group_ranks.get(group)
    on_node = torchrun.ranks_on_node()
    return len({rank // on_node for rank in ranks or range(group.size())})


def enqueue(
    name: str,
    group: Any,
    is_async: bool,
    *,
    reads: Sequence[Tensor] = (),
    writes: Sequence[Tensor] = (),
    updates: Sequence[Tensor] = (),
    own: Sequence[tuple[Tensor, Tensor]] = (),
    then: Callable[[], object] | None = None,
    results: Sequence[Tensor] | None = None,
) -> Any:
    """Returns the boxed handle.

    What is written becomes unknown, but for `own`: pairs of a source and a target that no other
    rank has a part in. `then` adds work on the same stream.
    """
    tensors = [*reads, *writes, *updates]
    device = tensors[0].device
    if stray := [each.device for each in tensors if each.device != device]:
        raise mixed_devices(device, stray[0])
    communicators.connect(group.group_name, device.index)
    modes = (READ,) * len(reads) + (WRITE,) * len(writes) + (UPDATE,) * len(updates)
    fakes = [as_fake(each) for each in tensors]
    metas = tuple(fake._meta for fake in fakes)
    plan = infer("nccl.collective", name, group.size(), _count_nodes(group), metas, modes)
    kept = [(seen.clone(), target) for source, target in own if (seen := known(source)) is not None]

    # A blocking call has no handle to wait on, so NCCL runs it on the caller's stream.
    stream = caller = torch.accelerator.current_stream(device.index)
    if is_async:
        stream = _stream_of(group, device)
        stream.wait_stream(caller)
    with stream:
        context = enter(device.index)
        runtime, calls = context.runtime, context.runtime.extension(_Calls)
        sequence = calls[group.group_name] = calls[group.group_name] + 1
        runtime.log.add(
            Collective(*runtime.origin(), context.stream.id, group.group_name, sequence - 1)
        )
        launch(plan, fakes, compute=_needs_other_ranks, context=context)
        if then is not None:
            then()
        for seen, target in kept:
            _restore(seen, target)
        outcome = _Results([*writes, *updates] or reads if results is None else results)
        outcome.held, outcome.blocks_host = tensors, name == "barrier"
        if is_async and context.stream not in context.capturing:
            allocator = context.state.allocators[device.index]
            outcome.shelve = partial(
                allocator.hold, end=context.runtime.completion.point(context.stream)
            )
        return _handle(outcome, stream if is_async else None, device).boxed()


def _needs_other_ranks(*views: values.HostArray) -> None:
    raise values.UndefinedValueError("only one rank runs, so the others' values are not known")


def _restore(seen: Tensor, target: Tensor) -> None:
    fake = as_fake(target)
    plan = Plan("own part", (fake._meta,), (), (WRITE,))

    def store(view: values.HostArray) -> None:
        on_host(view, target).copy_(seen.reshape(target.shape))

    values.update(plan, [fake], store, (), current().runtime.limits)


def _handle(outcome: _Results, stream: torch.Stream | None, device: torch.device) -> Any:
    """A future with devices records an event now, and orders whoever waits for it in C++."""
    outcome.device = device
    outcome.done = None if stream is None else stream.record_event()
    future: Any = torch.futures.Future(devices=None if stream is None else [device])
    future.set_result(outcome)
    return native._create_work_from_future(future)


def finished() -> Any:
    """A boxed handle with nothing to wait for."""
    return _handle(_Results(), None, torch.device("cpu")).boxed()


def everything_so_far(group: Any, device: torch.device) -> Any:
    """A handle for all that the group's stream has been given."""
    if device.index is None:
        device = torch.device("cuda", torch.accelerator.current_device_index())
    with (stream := _stream_of(group, device)):
        return _handle(_Results(), stream, device)


def _wait(outcome: _Results) -> bool:
    if outcome.done is not None:
        torch.accelerator.current_stream(outcome.device.index).wait_event(outcome.done)
    if outcome.blocks_host:
        context = enter(outcome.device.index)
        context.runtime.synchronize(context.stream, "torch.distributed.barrier")
    outcome.held = ()
    return True


def _poll(outcome: _Results) -> bool:
    return outcome.done is None or outcome.done.query()


def patch_handles() -> None:
    """A handle made from a future can do little but wait, so give ours NCCL's methods."""

    def override(name: str, answer: Callable[[_Results], object]) -> None:
        original = getattr(native.Work, name)

        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            outcome = _outcome_of(self)
            return original(self, *args, **kwargs) if outcome is None else answer(outcome)

        setattr(native.Work, name, method)

    override("wait", _wait)
    override("synchronize", _wait)
    override("block_current_stream", _wait)
    override("is_completed", _poll)
    override("result", list)


def _outcome_of(work: Any) -> _Results | None:
    try:
        future = native.Work.get_future(work)
        outcome = future.value() if future.done() else None
    except RuntimeError:  # Another backend's handle may have no future, or a failed one.
        return None
    return outcome if isinstance(outcome, _Results) else None
