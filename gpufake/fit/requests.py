"""Records what a program asks of its allocators, before any rounding, so that it can be replayed.

Only the runs of `gpufake fit` are recorded. They wrap the allocators, so other runs pay nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpufake.machine.cupy_pool import CupyPool
from gpufake.machine.gpu import Gpu
from gpufake.machine.torch_allocator.allocator import CachingAllocator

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
#: Opens the label of a workspace that is freed at once, and that its taker can do without.
OPTIONAL = "optional "
CUPY, TORCH, DRIVER = "cupy", "torch", "driver"


@dataclass(frozen=True)
class Requests:
    events: tuple[list[Any], ...] = ()
    #: The bytes of each TAKE, in order, including one that failed.
    sizes: tuple[int, ...] = ()

    @cached_property
    def crowd(self) -> tuple[int, int]:
        """The most requests that were alive at once on a device, and their bytes."""
        return max(self.levels(self.sizes), default=(0, 0))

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
        """Read what `record` wrote. A killed process may have left half a line."""
        events = json.loads("[" + ",".join(text.split("\n")[:-1]) + "]")
        sizes = [event.pop() for event in events if event[0] == TAKE]
        return cls(tuple(events), tuple(sizes))


def record(path: str) -> None:
    """Write this process's requests there as they happen, so that any ending keeps them."""
    recorder = _Recorder(path)
    wrappers: dict[tuple[type, str], Callable[[Any], Any]] = {
        (CupyPool, "allocate"): recorder.taking(CUPY),
        (CachingAllocator, "allocate"): recorder.taking(TORCH),
        (CachingAllocator, "allocate_if_room"): recorder.taking(TORCH, OPTIONAL),
        (Gpu, "malloc"): recorder.taking(DRIVER),
        (Gpu, "lend_to_nccl"): recorder.lending,
        (CupyPool, "free_all_blocks"): recorder.emptying,
        (CachingAllocator, "empty_cache"): recorder.emptying,
    }
    for (owner, name), wrap in wrappers.items():
        setattr(owner, name, wrap(getattr(owner, name)))


class _Recorder:
    def __init__(self, path: str) -> None:
        self._path = path
        self._pid = os.getpid()
        self._room = MAX_EVENTS
        self._labels: set[str] = set()
        self._alive = self._most_alive = self._bytes = self._most_bytes = self._repeats = 0
        #: The requests made during a pause that are still alive, by serial number.
        self._withheld: dict[int, tuple[object, ...]] = {}
        self._serials = itertools.count()
        self._numbers = itertools.count()
        self._allocators: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        #: An allocator that is short of memory empties its own cache, which a replay does too.
        self._thread = threading.local()

    def taking(
        self, kind: str, prefix: str = ""
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        def wrap(allocate: Callable[..., Any]) -> Callable[..., Any]:
            def recorded(allocator: Any, nbytes: Any, *rest: Any, **options: Any) -> Any:
                is_managed = options.get("managed") or getattr(allocator, "managed", False)
                if is_managed or type(nbytes) is not int or not self._is_listening():
                    return allocate(allocator, nbytes, *rest, **options)
                stream, site, meta = rest[0], rest[1], None if prefix else rest[2]
                label = f"{site} {meta.dtype} {meta.ndim}" if meta is not None else str(site)
                label = prefix + label
                serial = next(self._serials)
                number = self._number(kind, allocator)
                self._take(number, stream.number, label, serial, nbytes)
                self._thread.is_allocating = True
                try:
                    storage = allocate(allocator, nbytes, *rest, **options)
                finally:
                    self._thread.is_allocating = False
                self._alive += 1
                self._bytes += nbytes
                if storage is None:
                    self._free(serial, nbytes)
                else:
                    weakref.finalize(storage, self._free, serial, nbytes).atexit = False
                return storage

            return recorded

        return wrap

    def emptying(self, empty: Callable[..., None]) -> Callable[..., None]:
        def recorded(allocator: Any, *arguments: Any, **options: Any) -> None:
            if self._is_listening() and allocator in self._allocators:
                self._write(EMPTY, self._allocators[allocator][0])
            empty(allocator, *arguments, **options)

        return recorded

    def lending(self, lend: Callable[[Gpu, int], bool]) -> Callable[[Gpu, int], bool]:
        def recorded(gpu: Gpu, nbytes: int) -> bool:
            self._write(NCCL, gpu.index, nbytes)
            return lend(gpu, nbytes)

        return recorded

    def _take(self, number: int, stream: int, label: str, serial: int, nbytes: int) -> None:
        total = self._bytes + nbytes
        is_peak = self._alive > self._most_alive or total > self._most_bytes
        self._repeats = 0 if is_peak or label not in self._labels else self._repeats + 1
        self._labels.add(label)
        self._most_alive = max(self._most_alive, self._alive)
        self._most_bytes = max(self._most_bytes, total)
        self._withheld[serial] = (TAKE, number, stream, label, serial, nbytes)
        if self._repeats <= MAX_REPEATS:
            # Another thread or the collector may free one meanwhile.
            for each in list(self._withheld):
                if event := self._withheld.pop(each, None):
                    self._write(*event)

    def _free(self, serial: int, nbytes: int) -> None:
        self._alive -= 1
        self._bytes -= nbytes
        if self._withheld.pop(serial, None) is None:
            self._write(FREE, serial)

    def _is_listening(self) -> bool:
        return self._room > 0 and not getattr(self._thread, "is_allocating", False)

    def _number(self, kind: str, allocator: Any) -> int:
        options = None
        if kind == CUPY:
            options = allocator.limit
        elif kind == TORCH:
            fraction = {"per_process_memory_fraction": allocator.memory_fraction}
            options = vars(allocator.config) | fraction
        known = self._allocators.get(allocator)
        if known is None or known[1] != options:
            number = next(self._numbers) if known is None else known[0]
            device = allocator if kind == DRIVER else allocator.gpu
            self._write(OPTIONS, number, kind, device.index, options)
            known = self._allocators[allocator] = [number, options]
        return int(known[0])

    def _write(self, *event: object) -> None:
        if self._room <= 0 or os.getpid() != self._pid:
            return
        self._room -= 1
        # No descriptor is kept, since the program may close it and reuse its number.
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps(event).encode() + b"\n")
