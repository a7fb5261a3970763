"""All that a program does to a machine, as plain data.

Events keep no memory alive, and another process can read them. A site, scope, stream or plan is
given by its id, which `Tables` looks up. A storage or a mark is only an id, and a device an index.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from gpufake.machine.roles import Role


class Event(Struct, array_like=True, tag=True, gc=False):
    pass


class Begin(Event):
    """Opens a journal. The events that follow are of this process."""

    process: int


class Call(Event):
    """Something that a host thread asks of CUDA."""

    site: int
    scope: int
    thread: int


class Launch(Call):
    """A kernel, a copy or a memset."""

    stream: int
    plan: int
    #: For each of the plan's operands: its storage, its segment, and the address of element zero.
    places: tuple[int, ...]


class Collective(Call):
    """The stream's next launch is this rank's part in a collective."""

    stream: int
    group: str
    #: How many collectives this rank had called in the group before.
    sequence: int


class AwaitRanks(Call):
    """A stream, or else the host, waits until other ranks are ready, and then for a transfer."""

    #: In predicted seconds.
    until: float
    stream: int | None
    plan: int | None


class Record(Call):
    device: int
    stream: int
    mark: int


class Wait(Call):
    stream: int
    mark: int
    #: The stream on which the mark was recorded.
    source: int


class Synchronize(Call):
    """The host waits for a mark on a stream, or else for a stream, or else for a whole device."""

    device: int
    stream: int | None = None
    mark: int | None = None
    #: As in "ndarray.get". None for a query, or a wait that is not the program's.
    reason: str | None = None


class Stage(Call):
    """An upload from pageable memory holds the host up. It orders nothing."""

    #: The host waits until this is done or, with none, for a copy to pinned memory.
    stream: int | None
    nbytes: int


class Guard(Call):
    """Compiled code is called, and first checks its inputs."""

    inputs: int


class Replay(Call):
    """Comes before and after the events of a graph's launch."""

    begins: bool


class Pass(Event):
    """An outermost module, which has been called at this site, comes to its first operator."""

    site: int
    #: Tells modules apart while they live.
    module: int
    is_training: bool
    #: Of its main input, or empty. Tokens are a matrix of integers.
    shape: tuple[int, ...]
    are_tokens: bool
    #: The axis of that shape that counts samples.
    batch_axis: int = 0


class Optimize(Event):
    """An optimizer's step has ended."""

    site: int
    optimizer: int


class Retire(Event):
    """The stream gets no more work."""

    stream: int
    device: int


class Forget(Event):
    """No later event names this mark or stream."""

    id: int


class Request(Event):
    """What is asked of an allocator."""

    site: int
    scope: int
    allocator: int
    stream: int
    requested: int
    #: Of the array, if it is for one.
    shape: tuple[int, ...] | None
    dtype: str | None
    #: Whoever asks can do without it.
    is_optional: bool


class Allocate(Request):
    storage: int
    device: int
    address: int
    #: What is set aside, which may be more than was requested.
    nbytes: int
    #: The `SymbolicBytes` that `nbytes` is an estimate of, if it is one.
    formula: Any = None


class Refuse(Request):
    pass


class Exhaust(Event):
    """The program has been told that a device had no room for so many bytes."""

    site: int
    device: int
    nbytes: int


class Free(Event):
    #: These are as in its `Allocate`.
    site: int
    storage: int
    device: int
    nbytes: int
    formula: Any
    role: Role | None


class Label(Event):
    """What a live storage is for."""

    storage: int
    device: int
    nbytes: int
    role: Role


class StartLabelling(Event):
    """The program uses a library whose storages get labels."""


class Reserve(Event):
    """An allocator takes memory from the driver or, if `nbytes` is negative, gives it back."""

    device: int
    nbytes: int


class Lend(Event):
    """The same, for NCCL."""

    device: int
    nbytes: int
    is_granted: bool


class Room(Event):
    """What the driver has left, without and with the cache that could be given back to it."""

    device: int
    free: int
    obtainable: int


class Workspace(Event):
    """A library wants a workspace whose size is an estimate."""

    device: int
    nbytes: int
    is_for_convolution: bool = False
    #: The site, if there was no room.
    refused_at: int | None = None


class Configure(Event):
    """An allocator's options, before it is first used and whenever they change."""

    allocator: int
    #: "cupy", "torch" or "driver".
    kind: str
    device: int
    options: Any


class EmptyCache(Event):
    allocator: int


class Share(Event):
    """`record_stream`: another stream uses the storage until it is freed."""

    storage: int
    stream: int


class Offer(Event):
    """A real allocator may have given a storage a former one's block, once streams were done."""

    storage: int
    nbytes: int
    former: int
    address: int
    segment: int
    streams: tuple[int, ...]


class Note(Event):
    site: int
    kind: str
    severity: str
    message: str


class Placeholder(Event):
    """The program is given a value that was not computed, which may choose its path or a size."""

    site: int
    steers: bool
    sizes: bool


class Expose(Event):
    """The program is given a device address."""

    site: int


class Party(Struct, array_like=True, gc=False):
    """One side of a race on pinned memory. The host has no stream."""

    site: int | None
    writes: bool
    stream: int | None = None


class HostRace(Event):
    copy: Party
    other: Party
    #: Only a checksum shows the other side, whose site is then where the change was found.
    is_inferred: bool
    nbytes: int
    allocated_at: int
    #: Where a pool handed the memory out again, if it did so during the copy.
    reissued_at: int | None


class HostGap(Event):
    """From here on, the search for host races leaves something out."""

    site: int
    what: str
