"""A CUDA graph: captured work, and its replay. Like a real one, it keeps no memory alive."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from gpufake.errors import UnsupportedError
from gpufake.machine import values
from gpufake.machine.assumptions import assumptions_of
from gpufake.machine.events import Launch, Replay
from gpufake.machine.storage_bytes import forget_storage, watch_segment
from gpufake.machine.streams import Mark, Stream, StreamKind
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import Cause, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import Plan
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import Size, known_true

if TYPE_CHECKING:
    from gpufake.machine.runtime import Runtime

_FREED = Cause("memory that a CUDA graph used after it was freed", "keep the graph's arrays alive")


class UnownedMemory(dict[tuple[int, Size], Storage]):
    """Places in a graph's pool that tensors use after their owner has gone, by address and size."""

    def keep_place_of(self, owner: Storage) -> None:
        if not owner.version and (owner.address, owner.nbytes) in self:
            self.hand_over_to(owner)  # A capture has allocated it, over what is still needed.
        storage = self[owner.address, owner.nbytes] = Storage()
        for name in ("id", "device", "address", "segment", "nbytes"):
            setattr(storage, name, getattr(owner, name))
        _share_values(owner, storage)

    def hand_over_to(self, owner: Storage) -> None:
        _share_values(self[owner.address, owner.nbytes], owner)


def _share_values(source: Storage, target: Storage) -> None:
    for name in ("data", "constant", "deferred", "unknown", "cause", "assumption", "shares_data"):
        setattr(target, name, getattr(source, name))


def unowned_memory(runtime: Runtime) -> UnownedMemory:
    return runtime.extension(UnownedMemory)


class _Memory:
    """Captured addresses. The graph goes on using them after their storage has been freed."""

    def __init__(self, storage: Storage) -> None:
        self.owner = weakref.ref(storage)
        self.place = self._address, self._nbytes = storage.address, storage.nbytes
        self._device = storage.device
        self._neighbours = watch_segment(storage.segment)

    def stand_in(self) -> Storage:
        storage = Storage()
        storage.address, storage.nbytes = self._address, self._nbytes
        storage.device, storage.cause = self._device, _FREED
        return storage

    def overwrite_later_owners(self, written: Storage) -> None:
        for other in self._neighbours:
            if other is not written and not (
                known_true(other.address + other.nbytes <= self._address)
                or known_true(self._address + self._nbytes <= other.address)
            ):
                other.version += 1
                forget_storage(other, _FREED)


class _Launch(NamedTuple):
    site: Site
    plan: Plan
    places: tuple[int, ...]
    operands: list[tuple[_Memory, TensorMeta, Size]]
    scratch: list[_Memory]
    compute: values.Compute | None
    params: Sequence[object]


class Record:
    """A point on a captured stream, which other streams of the capture can wait for."""


class Wait(NamedTuple):
    record: Record


_Step: TypeAlias = _Launch | Record | Wait | Callable[[], object]


class Graph:
    def __init__(self, runtime: Runtime, origin: Stream) -> None:
        self.runtime = runtime
        self.origin = origin
        self._steps: list[tuple[Stream, _Step]] = []
        self._memories: dict[int, _Memory] = {}
        self._branches: dict[Stream, Stream] = {}
        self._last_end: Mark | None = None

    def __del__(self) -> None:
        for branch in self._branches.values():
            self.runtime.retire_stream(branch)

    def copy(self) -> Graph:
        """The same work, with replays that do not wait for this graph's."""
        twin = Graph(self.runtime, self.origin)
        twin._steps, twin._memories = self._steps, self._memories
        return twin

    def add(self, stream: Stream, step: _Step) -> None:
        self._steps.append((stream, step))

    def add_launch(
        self,
        stream: Stream,
        plan: Plan,
        places: list[int],
        operands: Sequence[FakeTensor],
        scratch: Sequence[Storage],
        compute: values.Compute | None,
        params: Sequence[object],
    ) -> None:
        views = [(self._memory(each._storage), each._layout, each._offset) for each in operands]
        memories = list(map(self._memory, scratch))
        self.add(
            stream, _Launch(call_site(), plan, tuple(places), views, memories, compute, params)
        )

    def _memory(self, storage: Storage) -> _Memory:
        if storage.id not in self._memories:
            self._memories[storage.id] = _Memory(storage)
        return self._memories[storage.id]

    def plans(self) -> list[Plan]:
        return [step.plan for _, step in self._steps if isinstance(step, _Launch)]

    def replay(self, stream: Stream) -> None:
        """Run after the stream's earlier work and the last replay, and before its later work."""
        runtime = self.runtime
        if stream.device not in runtime.gpus:
            raise RuntimeError("this graph belongs to another gpufake.Machine")
        if runtime.captures.capture_for(stream) is not None:
            raise UnsupportedError("replaying a CUDA graph during the capture of another")
        origin = runtime.origin()
        try:
            runtime.log.add(Replay(*origin, begins=True))
            self._enqueue(stream)
        finally:
            runtime.log.add(Replay(*origin, begins=False))

    def _enqueue(self, stream: Stream) -> None:
        runtime = self.runtime
        if self._last_end is not None and self._last_end.stream is not stream:
            runtime.wait_for_mark(stream, self._last_end)
        if stream.device is self.origin.device:
            self._run(stream)
        else:
            trunk = self._branch(self.origin)
            runtime.wait_for_mark(trunk, runtime.mark(stream))
            self._run(trunk)
            runtime.wait_for_mark(stream, runtime.mark(trunk))
        self._last_end = runtime.mark(stream)

    def _branch(self, captured: Stream) -> Stream:
        """Where a replay runs what was captured on another stream, which itself takes no part."""
        if captured not in self._branches:
            kind, name = (
                StreamKind.NON_BLOCKING,
                f"the graph's branch from stream {captured.number}",
            )
            self._branches[captured] = Stream(captured.device, kind, captured.number, name=name)
        return self._branches[captured]

    def _storages(self) -> dict[_Memory, Storage]:
        owners = {each: each.owner() for each in self._memories.values()}
        if not (unowned := unowned_memory(self.runtime)):
            return {each: owner or each.stand_in() for each, owner in owners.items()}
        # An output may lie where an input did, and then holds that input until it is written.
        places = unowned | {each.place: owner for each, owner in owners.items() if owner}
        return {
            each: owner or (places[each.place] if each.place in unowned else each.stand_in())
            for each, owner in owners.items()
        }

    def _run(self, trunk: Stream) -> None:
        runtime = self.runtime
        log, thread, scope = runtime.log, runtime.local.context.thread, runtime.log.scope()
        # Branches can race with each other, and only the captured lines tell them apart.
        has_branches = any(captured is not self.origin for captured, _ in self._steps)
        site = None if has_branches else call_site()
        marks: dict[Record, Mark] = {}
        storages = self._storages()
        for captured, step in self._steps:
            stream = trunk if captured is self.origin else self._branch(captured)
            if isinstance(step, _Launch):
                origin = (site or step.site).id, scope, thread
                log.add(Launch(*origin, stream.id, log.id_of(step.plan), step.places))
                _update_values(step, storages, runtime)
            elif isinstance(step, Record):
                marks[step] = runtime.mark(stream)
            elif isinstance(step, Wait):
                runtime.wait_for_mark(stream, marks[step.record])
            else:
                runtime.call_back(stream, step)


def _update_values(launch: _Launch, storages: dict[_Memory, Storage], runtime: Runtime) -> None:
    plan, operands = launch.plan, []
    for memory, meta, offset in launch.operands:
        tensor = FakeTensor()
        tensor._storage, tensor._layout, tensor._offset = storages[memory], meta, offset
        operands.append(tensor)
    values.update(plan, operands, launch.compute, launch.params, runtime.limits)
    is_unknown = bool(operands) and operands[-1]._storage.cause is not None
    if (
        plan.gives_truth
        and launch.compute is not None
        and is_unknown
        and not runtime.limits.is_real
    ):
        assumptions_of(runtime).guess(plan, operands, launch.compute, launch.params)
    written = (*plan.written, *range(len(plan.modes), len(operands)))
    for memory in (*launch.scratch, *(launch.operands[position][0] for position in written)):
        storages[memory].version += 1
        if memory.owner() is None:
            memory.overwrite_later_owners(storages[memory])
