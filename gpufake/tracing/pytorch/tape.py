"""The machine's events for the length of one call, and `check`, which plays them to another.

Playing the events, and not the calls, runs none of the program's hooks and moves no optimizer.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from gpufake.machine import events
from gpufake.machine.events import Allocate, Event, Launch
from gpufake.machine.runtime import Runtime, activated, current
from gpufake.machine.streams import Stream, StreamInfo
from gpufake.machine.torch_allocator import AllocationFailure
from gpufake.meta.dtypes import BY_NAME
from gpufake.meta.storage import Storage
from gpufake.report.model import Report
from gpufake.rules.aten.base import dense
from gpufake.rules.plan import Plan
from gpufake.session import Machine
from gpufake.sites import SITES, UNKNOWN_SITE
from gpufake.symbolic.errors import SymbolicError
from gpufake.torch._state import OutOfMemoryError, collect_released, state

_UNCHANGED = (events.Note, events.Placeholder)
_ON_STREAMS = (events.Record, events.Wait, events.Synchronize, events.Stage)


class Tape:
    def __init__(self) -> None:
        runtime = current().runtime
        self._log, self._profile, self._gpus = (
            runtime.log,
            runtime.gpus[0].profile,
            len(runtime.gpus),
        )
        self.events: list[Event] = []
        #: Those that the events name.
        self.plans: dict[int, Plan] = {}
        self.streams: dict[int, StreamInfo] = {}
        #: The device, address and size of each storage that the call has to do with.
        self.storages: dict[int, tuple[int, int, Any]] = {}

    def start(self) -> None:
        collect_released()
        self._log.watchers.append(self._take)

    def stop(self) -> None:
        collect_released()
        self._log.watchers.remove(self._take)

    def _take(self, event: Event) -> None:
        self.events.append(event)
        if type(event) is Launch:
            self.plans[event.plan] = self._log.tables.plans[event.plan]
        if (stream := getattr(event, "stream", None)) is not None:
            self.streams[stream] = self._log.tables.streams[stream]

    def plans_of(self, events: Iterable[Event]) -> list[Plan]:
        return [self.plans[each.plan] for each in events if type(each) is Launch]

    def uses(self, storage: Storage) -> None:
        self.storages[storage.id] = storage.device.index, storage.address, storage.nbytes

    def check(self, end: int, gpu: Any = None, /, **sizes: float) -> Report:
        """Of the events before `end`."""
        if sizes:
            raise SymbolicError(f"the graph has no symbol named {min(sizes)}; it has none")
        machine = Machine(self._profile if gpu is None else gpu, gpus=self._gpus)
        with activated(machine._runtime):
            player = _Player(machine._runtime, self)
            try:
                player.play(end)
            except AllocationFailure as failure:
                machine._failure = machine._explain(OutOfMemoryError(str(failure)))
            return machine.report()


class _Player:
    def __init__(self, runtime: Runtime, tape: Tape) -> None:
        self._runtime, self._tape, self._allocators = runtime, tape, state().allocators
        #: By the id in the tape: the new storage, and the old address.
        self._held: dict[int, tuple[Storage, int]] = {}
        self._streams: dict[int, Stream] = {}

    def play(self, end: int) -> None:
        made = {each.storage for each in self._tape.events if type(each) is Allocate}
        for key, (device, address, nbytes) in self._tape.storages.items():
            if key not in made:
                stream = self._runtime.gpus[device].default_stream
                storage = self._allocators[device].allocate(nbytes, stream, UNKNOWN_SITE, None)
                self._held[key] = storage, address
        for event in self._tape.events[:end]:
            self._play(event)

    def _stream(self, old: int) -> Stream:
        info = self._tape.streams[old]
        gpu = self._runtime.gpus[info.device]
        if info.number and old not in self._streams:
            self._streams[old] = self._runtime.create_stream(gpu, info.kind)
        return self._streams.get(old, gpu.default_stream)

    def _play(self, event: Event) -> None:
        log = self._runtime.log
        if type(event) is Allocate:
            where = self._stream(event.stream), SITES[event.site]
            meta = None if event.shape is None else dense(event.shape, BY_NAME[event.dtype or ""])
            storage = self._allocators[event.device].allocate(event.requested, *where, meta)
            self._held[event.storage] = storage, event.address
        elif type(event) is events.Free:
            self._held.pop(event.storage, None)
        elif type(event) is events.Share and event.storage in self._held:
            storage = self._held[event.storage][0]
            self._allocators[storage.device.index].record_stream(
                storage, self._stream(event.stream)
            )
        elif type(event) is Launch:
            log.id_of(self._tape.plans[event.plan])
            stream, places = self._stream(event.stream).id, self._moved(event.places)
            log.add(replace(event, stream=stream, places=places))
        elif isinstance(event, _ON_STREAMS) and event.stream is not None:
            log.add(replace(event, stream=self._stream(event.stream).id))
        elif isinstance(event, _ON_STREAMS + _UNCHANGED):
            log.add(event)

    def _moved(self, old: tuple[int, ...]) -> tuple[int, ...]:
        places = list(old)
        for at in range(0, len(old), 3):
            if old[at] in self._held:  # Or else it is empty. Machines never share an address.
                storage, start = self._held[old[at]]
                places[at : at + 3] = (
                    storage.id,
                    storage.segment,
                    storage.address + old[at + 2] - start,
                )
        return tuple(places)
