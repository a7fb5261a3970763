"""Records what a program asks of its allocators, before any rounding, so that it can be replayed.

Only the runs of `gpufake fit` are recorded, from the events of their logs.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gpufake.machine import events
from gpufake.sites import SITES

#: Later events are left out, since a forecast replays these many times.
MAX_EVENTS = 100_000
#: After this many requests with no new label and no new peak, in number or bytes, the program is
#: taken to repeat itself. Recording pauses until it does something new, to leave room for that.
MAX_REPEATS = 10_000

#: [OPTIONS, allocator, kind, device, options], before its first use and when they change.
OPTIONS = "options"
#: [TAKE, allocator, stream, label, serial number]. The label is the line, dtype and rank.
TAKE = "take"
#: [FREE, serial number]
FREE = "free"
#: [EMPTY, allocator], when the program gives its cache back.
EMPTY = "empty"
#: [NCCL, device, bytes], which it takes from the driver or, if negative, gives back.
NCCL = "nccl"
#: [FOURIER, line], where cuFFT's work area is first estimated. It depends on a length's factors.
FOURIER = "fourier"
#: Opens the label of a workspace that is freed at once, and that its taker can do without.
OPTIONAL = "optional "
CUPY, TORCH, DRIVER = "cupy", "torch", "driver"


class Load(NamedTuple):
    """The most that the requests with one label came to."""

    alive: int
    total: int
    largest: int


@dataclass(frozen=True)
class Requests:
    events: tuple[list[Any], ...] = ()
    #: The bytes of each TAKE, in order, including one that failed.
    sizes: tuple[int, ...] = ()

    @cached_property
    def crowd(self) -> tuple[int, int]:
        """The most requests that were alive at once on a device, and their bytes."""
        return max(self.levels(self.sizes), default=(0, 0))

    @cached_property
    def fourier_sites(self) -> set[str]:
        return {event[1] for event in self.events if event[0] == FOURIER}

    @cached_property
    def loads(self) -> dict[str, Load]:
        """By label, leaving out the workspaces that their takers can do without."""
        now: defaultdict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))
        most: dict[str, Load] = {}
        live, remaining = {}, iter(self.sizes)
        for event in self.events:
            if event[0] == TAKE:
                label, size = event[3], next(remaining)
                if label.startswith(OPTIONAL):
                    continue
                load = Load(now[label][0] + 1, now[label][1] + size, size)
                most[label] = Load(*map(max, load, most.get(label, load)))
                if event[4]:  # A request that failed has no serial number.
                    live[event[4]], now[label] = (label, size), load[:2]
            elif event[0] == FREE and event[1] in live:
                label, size = live.pop(event[1])
                now[label] = now[label][0] - 1, now[label][1] - size
        return most

    def levels(self, sizes: Iterable[int]) -> Iterator[tuple[int, int]]:
        """After each request, how many are alive on its device and their bytes, at these sizes."""
        devices: dict[int, int] = {}
        counts: defaultdict[int, int] = defaultdict(int)
        totals: defaultdict[int, int] = defaultdict(int)
        live, remaining = {}, iter(sizes)
        for event in self.events:
            if event[0] == TAKE and event[3].startswith(OPTIONAL):
                next(remaining)
            elif event[0] == TAKE:
                device, size = live[event[4]] = devices[event[1]], next(remaining)
                counts[device] += 1
                totals[device] += size
                yield counts[device], totals[device]
            elif event[0] == FREE and event[1] in live:
                device, size = live.pop(event[1])
                counts[device] -= 1
                totals[device] -= size
            elif event[0] == OPTIONS:
                devices[event[1]] = event[3]

    @classmethod
    def parse(cls, text: str) -> Requests:
        """Read what a `Recorder` wrote. A killed process may have left half a line."""
        events = json.loads("[" + ",".join(text.split("\n")[:-1]) + "]")
        sizes = [event.pop() for event in events if event[0] == TAKE]
        return cls(tuple(events), tuple(sizes))


class Recorder:
    """A watcher of the log. It writes requests as they happen, so that any ending keeps them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._pid = os.getpid()
        self._room = MAX_EVENTS
        self._labels: set[str] = set()
        self._fourier_sites: set[int] = set()
        self._most_alive = self._bytes = self._most_bytes = self._repeats = 0
        #: The bytes requested for each live storage.
        self._alive: dict[int, int] = {}
        #: The requests made during a pause that are still alive, by serial number.
        self._withheld: dict[int, tuple[object, ...]] = {}
        #: Of each allocator: the latest, and the latest that were written.
        self._options: dict[int, events.Configure] = {}
        self._written: dict[int, events.Configure] = {}

    def follow_first_rank(self) -> None:
        """In a process that has just been forked to be a rank."""
        if os.environ["RANK"] == "0":
            self._pid = os.getpid()

    def __call__(self, event: events.Event) -> None:
        if type(event) is events.Free and event.storage in self._alive:
            self._bytes -= self._alive.pop(event.storage)
            if self._withheld.pop(event.storage, None) is None:
                self._write(FREE, event.storage)
        elif isinstance(event, events.Request) and event.allocator in self._options:
            self._request(event)
        elif type(event) is events.Configure:
            self._options[event.allocator] = event
        elif type(event) is events.EmptyCache and event.allocator in self._written:
            self._write(EMPTY, event.allocator)
        elif type(event) is events.Lend:
            self._write(NCCL, event.device, event.nbytes)
        elif type(event) is events.Note and event.kind == "estimate":
            self._estimate(event)

    def _estimate(self, note: events.Note) -> None:
        if note.site not in self._fourier_sites and "fft" in note.message.lower():
            self._fourier_sites.add(note.site)
            self._write(FOURIER, str(SITES[note.site]))

    def _request(self, event: events.Request) -> None:
        if (latest := self._options[event.allocator]) != self._written.get(event.allocator):
            self._written[event.allocator] = latest
            self._write(OPTIONS, latest.allocator, latest.kind, latest.device, latest.options)
        label = OPTIONAL * event.is_optional + str(SITES[event.site])
        label += "" if event.shape is None else f" {event.dtype} {len(event.shape)}"
        serial = event.storage if type(event) is events.Allocate else 0
        self._take(event.allocator, event.stream, label, serial, event.requested)
        if serial:
            self._alive[serial] = event.requested
            self._bytes += event.requested

    def _take(self, number: int, stream: int, label: str, serial: int, nbytes: int) -> None:
        total = self._bytes + nbytes
        is_peak = len(self._alive) > self._most_alive or total > self._most_bytes
        self._repeats = 0 if is_peak or label not in self._labels else self._repeats + 1
        self._labels.add(label)
        self._most_alive = max(self._most_alive, len(self._alive))
        self._most_bytes = max(self._most_bytes, total)
        self._withheld[serial] = (TAKE, number, stream, label, serial, nbytes)
        if self._repeats <= MAX_REPEATS:
            # Another thread or the collector may free one meanwhile.
            for each in list(self._withheld):
                if event := self._withheld.pop(each, None):
                    self._write(*event)

    def _write(self, *event: object) -> None:
        if self._room <= 0 or os.getpid() != self._pid:
            return
        self._room -= 1
        # No descriptor is kept, since the program may close it and reuse its number.
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(event).encode() + b"\n")
