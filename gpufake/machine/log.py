"""The stream of a machine's events, and its delivery to those who read it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Final, Protocol

from gpufake.ids import Table
from gpufake.machine import scopes
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Event, Forget, StartLabelling
from gpufake.machine.streams import StreamInfo
from gpufake.rules.plan import Plan
from gpufake.sites import SITES, Site

# Small enough that a chunk stays in the processor's cache.
CHUNK_SIZE: Final = 512
_PLANS_KEPT: Final = 8192


class Consumer(Protocol):
    """One with an attribute `kinds`, a set of classes, gets only chunks that have some of them."""

    def consume(self, events: Iterator[Event]) -> None:
        """Take the next events. After an interruption it is handed the same iterator again."""


@dataclass(slots=True)
class Tables:
    """What the ids mean. Whoever needs a plan or a stream after its chunk must keep it."""

    sites: Table[Site] = field(default_factory=lambda: SITES)
    modules: Table[scopes.ModuleName] = field(default_factory=lambda: scopes.MODULES)
    streams: Table[StreamInfo] = field(default_factory=Table)
    plans: Table[Plan] = field(default_factory=lambda: Table(_PLANS_KEPT))

    kinds = frozenset({Forget})

    def scope(self, scope: int) -> scopes.Scope:
        return scopes.Scope.with_id(scope, self.modules)

    def consume(self, events: Iterator[Event]) -> None:
        for event in events:
            if type(event) is Forget:
                self.streams.pop(event.id, None)


@shortcut()
def _kinds_in(events: list[Event]) -> set[type[Event]]:
    return set(map(type, events))


class Log:
    __slots__ = ("__dict__", "chunk_size", "events", "step", "tables", "watchers")

    def __init__(self, tables: Tables | None = None) -> None:
        self.tables = tables or Tables()
        #: These get the events in chunks.
        self.consumers: list[Consumer] = []
        #: These get each event at once, perhaps in a finaliser or with an allocator's lock held.
        self.watchers: list[Callable[[Event], object]] = []
        #: Always the same list. Appending is atomic, so threads and finalisers need no lock.
        self.events: list[Event] = []
        #: Held while consumers run, so whoever holds it may read them.
        self.lock = threading.RLock()
        self.is_flushing = False
        self.chunk_size = CHUNK_SIZE
        self.step = 0
        self._deliveries: deque[tuple[Consumer, Iterator[Event]]] = deque()

    def start_afresh(self) -> None:
        """In a forked child. A thread of the parent, which it lacks, may have been flushing."""
        self.lock, self.is_flushing = threading.RLock(), False
        self.events[:] = [each for each in self.events if type(each) is StartLabelling]
        self._deliveries.clear()

    def scope(self) -> int:
        return self.step << scopes.STEP_SHIFT | (scopes.finders[0]() if scopes.finders else 0)

    def id_of(self, plan: Plan) -> int:
        if plan.id not in self.tables.plans:
            self.tables.plans.define(plan.id, plan)
        return plan.id

    def append(self, event: Event) -> None:
        """It runs no consumer, so it is safe anywhere."""
        self.events.append(event)
        for watcher in self.watchers:
            watcher(event)

    def add(self, event: Event) -> None:
        self.append(event)
        self.flush_if_full()

    def flush_if_full(self) -> None:
        if len(self.events) >= self.chunk_size:
            self.flush()

    @contextmanager
    def flushed(self) -> Iterator[None]:
        """For reading the consumers."""
        with self.lock:
            self.flush()
            yield

    def flush(self) -> None:
        """Hand every event so far to every consumer."""
        with self.lock:
            if self.is_flushing:  # A finaliser that uses the GPU ran inside a consumer.
                return
            self.is_flushing = True
            try:
                chunk = self.events[:]
                del self.events[: len(chunk)]
                present = _kinds_in(chunk)
                self._deliveries.extend(
                    (each, iter(chunk))
                    for each in (*self.consumers, self.tables)
                    if not present.isdisjoint(getattr(each, "kinds", present))
                )
                # A delivery stays queued until it is done, so Ctrl-C does not lose the chunk.
                while self._deliveries:
                    consumer, events = self._deliveries[0]
                    consumer.consume(events)
                    self._deliveries.popleft()
            finally:
                self.is_flushing = False
