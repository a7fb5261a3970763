"""Collects a thread's calls until its group ends, and then launches them as NCCL does."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpufake.cupy.cuda._nccl import values
from gpufake.cupy.cuda._nccl.cliques import LocalWorld
from gpufake.cupy.cuda._nccl.errors import INVALID_ARGUMENT, INVALID_USAGE, NcclError, failure
from gpufake.cupy.cuda._nccl.ranks import Rank, connect
from gpufake.machine import torchrun
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.ranks.calls import Answer, Call, Need
from gpufake.machine.ranks.communicators import count_nodes
from gpufake.machine.ranks.world import Pending
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.machine.values import HostArray, UndefinedValueError
from gpufake.meta.tensor import FakeTensor, bounds_overlap
from gpufake.rules.aten import collectives  # noqa: F401  (It registers the rule.)
from gpufake.rules.plan import READ, WRITE

_batch_numbers = itertools.count(1)


@dataclass(eq=False)
class Part:
    """One rank's part in a collective, or a send or a receive."""

    rank: Rank
    call: Call
    #: What the rule for its time calls it.
    name: str
    stream: Stream
    source: FakeTensor | None
    target: FakeTensor | None
    receive: values.Receiver
    #: The bytes from the start of the target to that of the source, if the call is in place.
    shift: int = 0


class ThreadGroup:
    """A thread's calls between `groupStart` and `groupEnd`."""

    def __init__(self) -> None:
        self.depth = 0
        self.new_ranks: list[Rank] = []
        self.parts: list[Part] = []
        self.error: NcclError | None = None

    def end(self) -> None:
        if not self.depth:
            raise failure(INVALID_USAGE, "This thread has not called groupStart().")
        self.depth -= 1
        if self.depth:
            return
        new_ranks, parts, error = self.new_ranks, self.parts, self.error
        self.new_ranks, self.parts, self.error = [], [], None
        if error is not None:
            for rank in new_ranks:
                rank.close()
            raise error
        connect(new_ranks)
        _run(parts)


def thread_group() -> ThreadGroup:
    return current().extension(ThreadGroup)


@contextlib.contextmanager
def grouped() -> Iterator[ThreadGroup]:
    """Every call is a group, or part of one. One that NCCL refuses fails its whole group."""
    group = thread_group()
    group.depth += 1
    try:
        yield group
    except BaseException as error:
        group.depth -= 1
        if not group.depth:
            group.new_ranks, group.parts = [], []
        elif isinstance(error, NcclError):
            group.error = error
        raise
    group.end()


def _run(parts: Sequence[Part]) -> None:
    by_rank: defaultdict[Rank, list[Part]] = defaultdict(list)
    for part in parts:
        if not part.rank.is_usable:
            raise failure(INVALID_ARGUMENT, "A communicator was destroyed before its group ended.")
        by_rank[part.rank].append(part)
    # No rank may wait before all have posted, since one thread may drive several.
    posted = {rank: _post(rank, own) for rank, own in by_rank.items()}
    for rank, own in by_rank.items():
        with current().on_device(rank.gpu.index):
            _launch(rank, dict(zip(own, posted[rank], strict=True)))


def _post(rank: Rank, parts: Sequence[Part]) -> list[Pending]:
    """A rank's calls run on the first of their streams, after all of them and its last launch."""
    runtime, stream, batch = rank.gpu.runtime, parts[0].stream, next(_batch_numbers)
    if rank.last is not None and rank.last.stream is not stream:
        runtime.wait_for_mark(stream, rank.last)
    for other in _other_streams(parts):
        runtime.wait_for_mark(stream, runtime.mark(other))
    for part in parts:
        part.call.batch = batch
        if part.source is not None and not any(_spoils(each, part) for each in parts):
            part.call.payload = values.pack(part.source, runtime)
    return [rank.world.post(part.call, stream) for part in parts]


def _other_streams(parts: Sequence[Part]) -> list[Stream]:
    return list(dict.fromkeys(each.stream for each in parts))[1:]


def _spoils(writer: Part, reader: Part) -> bool:
    """The calls of a group may run at once, so what one reads of another's result is undefined."""
    source, target = reader.source, writer.target
    if source is None or target is None or not bounds_overlap(source, target):
        return False
    return writer is not reader or bool(source._offset - target._offset != reader.shift)


def _launch(rank: Rank, posted: dict[Part, Pending]) -> None:
    runtime, parts = rank.gpu.runtime, list(posted)
    stream = parts[0].stream
    # Sends and receives share a kernel, in which data flows both ways at once.
    exchange = [each for each in parts if each.call.direction]
    kernels = [[each] for each in parts if not each.call.direction] + [exchange] * bool(exchange)
    for kernel in kernels:
        answers = [_meet(each, posted[each], stream) for each in kernel]
        _launch_kernel(rank, kernel, stream)
        for part, answer in zip(kernel, answers, strict=True):
            if part.target is not None and answer is not None:
                values.deliver(part.target, rank.group, answer.payloads, part.receive, runtime)
    rank.last = runtime.mark(stream)
    for other in _other_streams(parts):
        runtime.wait_for_mark(other, rank.last)


def _meet(part: Part, pending: Pending, stream: Stream) -> Answer | None:
    """Only a rank that gets another's data is sure to come after that rank's earlier work."""
    world = part.rank.world
    answer = world.complete(pending, Need.STREAM, stream)
    marks = world.take_marks(pending) if isinstance(world, LocalWorld) else {}
    for sender, mark in marks.items():
        if part.target is not None and sender != world.rank and part.call.source in (None, sender):
            world.runtime.wait_for_mark(stream, mark)
    return answer


def _launch_kernel(rank: Rank, parts: Sequence[Part], stream: Stream) -> None:
    reads = [each.source for each in parts if each.source is not None]
    writes = [each.target for each in parts if each.target is not None]
    if not (buffers := reads + writes):
        return
    peers = {each.call.peer for each in parts if each.call.peer is not None}
    members = sorted({rank.world.rank, *peers}) if peers else rank.group.members
    plan = infer(
        "nccl.collective",
        parts[0].name,
        max(len(members), 2) if peers else len(members),
        1 if isinstance(rank.world, LocalWorld) else count_nodes(members),
        torchrun.stated(torchrun.NETWORK_VARIABLE),
        tuple(each._layout for each in buffers),
        (READ,) * len(reads) + (WRITE,) * len(writes),
    )
    launch(plan, buffers, compute=_needs_other_ranks if writes else None, stream=stream)


def _needs_other_ranks(*views: HostArray) -> None:
    raise UndefinedValueError("the values that the ranks send here are not known")
