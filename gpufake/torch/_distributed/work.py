"""Enqueues a collective as ProcessGroupNCCL does, and makes the handle that waits for it."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gpufake.machine import torchrun
from gpufake.machine.computation import written_by
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.ranks.calls import Answer, Call, Need
from gpufake.machine.ranks.communicators import count_nodes
from gpufake.machine.ranks.world import Pending
from gpufake.machine.runtime import current
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.meta.storage import Cause, Storage
from gpufake.rules.plan import READ, UPDATE, WRITE, Plan
from gpufake.torch import _services
from gpufake.torch._distributed import communicators, values
from gpufake.torch._distributed.worlds import world
from gpufake.torch._state import enter
from gpufake.torch._supplying import assign
from gpufake.torch._tensors import allocation_of, as_fake, mixed_devices

_NOT_KNOWN = "the other ranks' values are not known"
native: Any = torch._C._distributed_c10d
#: A program that has asked so often whether a call has ended, and made no other, is
#: taken to wait for it.
_MAX_POLLS = 100
_AS_NCCL = "gloo's collectives of GPU tensors are timed as NCCL's, though they are much slower"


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
    #: Each waits for the other ranks of a call that has yet to meet them, and takes their values.
    #: It returns False if it has gone on without them, which its argument may allow.
    meetings: Sequence[Callable[[Need], bool]] = ()
    #: How often it has been polled since the rank's last call, and the ticket of that.
    polls = 0
    polled_after = -1
    #: The rank in the group that a receive has heard from.
    source: Sequence[int] = (-1,)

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


class _Batch(threading.local):
    """The sends and receives that this thread is starting together."""

    number = 0
    outcomes: Sequence[_Results] = ()


#: The asynchronous calls on GPUs that have yet to meet the other ranks, while they have handles.
_unmet: WeakValueDictionary[int, _Results] = WeakValueDictionary()
batch, _batch_numbers = _Batch(), itertools.count(1)


@contextlib.contextmanager
def batching() -> Iterator[None]:
    batch.number, batch.outcomes = next(_batch_numbers), []
    try:
        yield
    finally:
        batch.number, batch.outcomes = 0, ()


def _stream_of(group: Any, device: torch.device) -> torch.Stream:
    streams = current().runtime.extension(_GroupStreams)
    if (group.group_name, device) not in streams:
        streams[group.group_name, device] = torch.Stream(device)
    return streams[group.group_name, device]


def enqueue(
    call: Call,
    group: Any,
    is_async: bool,
    *,
    name: str = "",
    reads: Sequence[Tensor] = (),
    writes: Sequence[Tensor] = (),
    updates: Sequence[Tensor] = (),
    sends: Sequence[Tensor] = (),
    stands_in: Sequence[Tensor] = (),
    receive: values.Receiver = lambda given: (),
    then: Callable[[], object] | None = None,
    results: Sequence[Tensor] | None = None,
) -> Any:
    """Returns the boxed handle. `name` is that of the work on this rank, if it is not the call's.

    The other ranks get the values of `sends`. Those of `stands_in` serve for a source that does not
    run. What is written becomes unknown, but for what `receive` gives. `then` adds work on the
    same stream.
    """
    tensors = [*reads, *writes, *updates]
    device = tensors[0].device
    if stray := [each.device for each in tensors if each.device != device]:
        raise mixed_devices(device, stray[0])
    outcome = _Results([*writes, *updates] or reads if results is None else results)
    if device.type == "cuda" and call.group.is_on_host:
        current().runtime.note("estimate", "note", _AS_NCCL)
    elif device.type == "cuda":
        communicators.connect(group.group_name, device.index)
    is_captured = device.type == "cuda" and enter(device.index).stream in current().capturing
    # With one rank nothing is sent, so the size is no obstacle.
    operands = tensors if len(call.group.members) > 1 else ()
    call.payload = None if is_captured else values.pack(sends, operands)
    own = call.payload or (None if is_captured else values.pack(stands_in, operands))

    source, rank = [-1], world().rank
    outcome.source = source

    def take(answer: Answer) -> None:
        """It must not refer to the outcome, whose end has to come with that of its handle."""
        sender = next((each for each in answer.payloads if each != rank), call.peer or 0)
        source[0] = call.group.members.index(sender) if sender in call.group.members else -1
        payloads = {**answer.payloads, rank: answer.payloads.get(rank) or own}
        with torch._C.DisableTorchFunction(), torch.no_grad():
            values.deliver(call.group, payloads, receive, [*writes, *updates])

    if device.type != "cuda":
        return _on_host(call, outcome, is_async, take)
    modes = (READ,) * len(reads) + (WRITE,) * len(writes) + (UPDATE,) * len(updates)
    fakes, members = [as_fake(each) for each in tensors], call.group.members
    links = members if call.peer is None else sorted({world().rank, call.peer})
    network, metas = (
        torchrun.stated(torchrun.NETWORK_VARIABLE),
        tuple(each._layout for each in fakes),
    )
    size = max(len(links), 2) if call.direction else len(links)
    plan = infer(
        "nccl.collective", name or call.operation, size, count_nodes(links), network, metas, modes
    )

    # A blocking call has no handle to wait on, so NCCL runs it on the caller's stream.
    stream = caller = torch.accelerator.current_stream(device.index)
    if is_async:
        stream = _stream_of(group, device)
        stream.wait_stream(caller)
    with stream:
        context, answer = enter(device.index), None
        pending = world().post(call, context.stream)
        if call.direction is None:
            answer = world().complete(
                pending, Need.NONE if is_async else Need.STREAM, context.stream
            )
        # Weights or activations, unlike a flag, are ordinary numbers on the rank that sends them.
        is_data = not (reads or updates) and any(each.numel() > 1 for each in writes)
        cause = written_by(plan.name, _NOT_KNOWN) if is_data else None
        launch(plan, fakes, compute=partial(_needs_other_ranks, cause), context=context)
        if answer is not None:
            take(answer)
        elif is_async:
            outcome.meetings = [partial(_meet_later, pending, device, plan, take)]
            _unmet[id(outcome)] = outcome
        if then is not None:
            then()
        outcome.held, outcome.blocks_host = tensors, call.operation == "barrier"
        if is_async and context.stream not in context.capturing:
            allocator = context.state.allocators[device.index]
            outcome.shelve = partial(
                allocator.hold, end=context.runtime.completion.point(context.stream)
            )
        if isinstance(batch.outcomes, list):
            batch.outcomes.append(outcome)
        return _handle(outcome, stream if is_async else None, device).boxed()


def _meet_later(
    pending: Pending, device: torch.device, plan: Plan, take: Callable[[Answer], None], need: Need
) -> bool:
    stream = enter(device.index).stream
    if (answer := world().complete(pending, need, stream, plan)) is not None:
        take(answer)
    return answer is not None


def _on_host(call: Call, outcome: _Results, is_async: bool, take: Callable[[Answer], None]) -> Any:
    pending = world().post(call, None)

    def meet(need: Need) -> bool:
        if (answer := world().complete(pending, need, None)) is None:
            return False
        take(answer)
        return True

    if call.direction is not None or not meet(Need.NONE if is_async else Need.HOST):
        outcome.meetings = [meet]
    return _handle(outcome, None, torch.device("cpu")).boxed()


def _needs_other_ranks(cause: Cause | None, *views: HostArray) -> None:
    raise UndefinedValueError(_NOT_KNOWN, cause)


def _handle(outcome: _Results, stream: torch.Stream | None, device: torch.device) -> Any:
    """A future with devices records an event now, and orders whoever waits for it in C++."""
    outcome.device = device
    outcome.done = None if stream is None else stream.record_event()
    future: Any = torch.futures.Future(devices=None if stream is None else [device])
    future.set_result(outcome)
    return native._create_work_from_future(future)


def everything_so_far(group: Any, device: torch.device) -> Any:
    """A handle for all that the group's stream has been given."""
    if device.index is None:
        device = torch.device("cuda", torch.accelerator.current_device_index())
    outcome = _Results()
    outcome.meetings = [partial(_meet, each) for each in batch.outcomes]
    with (stream := _stream_of(group, device)):
        return _handle(outcome, stream, device)


def _meet(outcome: _Results, need: Need) -> bool:
    meetings, outcome.meetings = outcome.meetings, ()
    outcome.meetings = [meet for meet in meetings if not meet(need)]
    return not outcome.meetings


def _await_ranks(outcome: _Results) -> None:
    if outcome.meetings:
        _meet(outcome, Need.STREAM if outcome.device.type == "cuda" else Need.HOST)
        outcome.meetings = ()  # By the next wait, the tensors may hold something else.


def _meet_all(device: int) -> None:
    """A wait for the whole GPU is also one for the groups' streams."""
    for key, outcome in list(_unmet.items()):
        if outcome.device.index == device:
            _unmet.pop(key, None)
            _await_ranks(outcome)


def _wait(outcome: _Results) -> bool:
    _await_ranks(outcome)
    if outcome.done is not None:
        torch.accelerator.current_stream(outcome.device.index).wait_event(outcome.done)
    if outcome.blocks_host:
        context = enter(outcome.device.index)
        context.runtime.synchronize(context.stream, "torch.distributed.barrier")
    outcome.held = ()
    return True


def _poll(outcome: _Results) -> bool:
    ticket = world().last_ticket if outcome.meetings else -1
    outcome.polls = outcome.polls + 1 if ticket == outcome.polled_after else 1
    outcome.polled_after = ticket
    if not _meet(outcome, Need.NONE if outcome.polls <= _MAX_POLLS else Need.HOST):
        return False
    return outcome.done is None or outcome.done.query()


def patch_handles() -> None:
    """A handle made from a future can do little but wait, so give ours NCCL's methods."""

    def override(name: str, answer: Callable[[_Results], object]) -> None:
        original = getattr(native.Work, name)

        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            outcome = _outcome_of(self)
            return original(self, *args, **kwargs) if outcome is None else answer(outcome)

        setattr(native.Work, name, method)

    _services.before_device_waits.append(_meet_all)
    override("wait", _wait)
    override("synchronize", _wait)
    override("block_current_stream", _wait)
    override("is_completed", _poll)
    override("result", list)
    override("_source_rank", lambda outcome: outcome.source[0])
    wait = torch._C.Future.wait

    def wait_for_future(future: Any) -> Any:
        if isinstance(value := wait(future), _Results):
            _await_ranks(value)
        return value

    assign(torch._C.Future, wait=wait_for_future)


def _outcome_of(work: Any) -> _Results | None:
    try:
        future = native.Work.get_future(work)
        outcome = future.value() if future.done() else None
    except RuntimeError:  # Another backend's handle may have no future, or a failed one.
        return None
    return outcome if isinstance(outcome, _Results) else None
