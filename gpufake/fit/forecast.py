"""Forecasts whether a value fits: each request is extrapolated, and the allocators replay them.

Rounding, caching and fragmentation then need no model of their own, and a request that grows is
seen even while a constant one holds the peak. A forecast only chooses which value to run next.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpufake.errors import DeviceMemoryError
from gpufake.fit.growth import Points, size_at
from gpufake.fit.requests import CUPY, DRIVER, EMPTY, FREE, NCCL, OPTIONAL, OPTIONS, TAKE, Requests
from gpufake.machine.cupy_pool import CupyPool
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.streams import Stream, StreamKind
from gpufake.machine.torch_allocator.allocator import CachingAllocator
from gpufake.machine.torch_allocator.config import AllocatorConfig
from gpufake.machine.torch_allocator.failure import AllocationFailure
from gpufake.session import Machine
from gpufake.sites import UNKNOWN_SITE

#: In events: about a second's work.
_REPLAY_BUDGET = 500_000
_MAX_REPLAYS = 128


class Forecast:
    def __init__(self, runs: Mapping[int, Requests], reference: int, gpu: GpuProfile) -> None:
        """Follow the events of the run at `reference`; the other runs tell how sizes grow."""
        self._gpu = gpu
        self._requests = runs[reference]
        self._events = self._requests.events
        self._points = _points(runs, reference)
        used = (e[3] if e[0] == OPTIONS else e[1] for e in self._events if e[0] in (OPTIONS, NCCL))
        self._devices = 1 + max(used, default=0)
        self._verdicts: dict[int, bool] = {}
        #: How many values may be tried beyond those of a bisection.
        self.affordable_replays = min(_REPLAY_BUDGET // len(self._events), _MAX_REPLAYS)

    def fits(self, value: int) -> bool:
        if value not in self._verdicts:
            try:
                self._replay(self._sizes(value))
            except (DeviceMemoryError, AllocationFailure):
                self._verdicts[value] = False
            else:
                self._verdicts[value] = True
        return self._verdicts[value]

    def could_fit(self, value: int) -> bool:
        """Whether the live bytes alone stay within each device."""
        room = self._gpu.memory_bytes - self._gpu.context_bytes
        return all(total <= room for _, total in self._requests.levels(self._sizes(value)))

    def _sizes(self, value: int) -> list[int]:
        sizes = {points: size_at(points, value) for points in set(self._points)}
        return [sizes[points] for points in self._points]

    def _replay(self, sizes: list[int]) -> None:
        runtime = Machine(self._gpu, self._devices)._runtime
        runtime.log.consumers.clear()
        allocators: dict[int, _Allocator] = {}
        live, remaining = {}, iter(sizes)
        for event in self._events:
            if event[0] == TAKE and event[3].startswith(OPTIONAL):
                with contextlib.suppress(AllocationFailure):
                    allocators[event[1]].take(next(remaining), event[2])
            elif event[0] == TAKE:
                live[event[4]] = allocators[event[1]].take(next(remaining), event[2])
            elif event[0] == FREE:
                live.pop(event[1], None)
            elif event[0] == EMPTY:
                allocators[event[1]].empty()
            elif event[0] == NCCL:
                if not runtime.gpus[event[1]].lend_to_nccl(event[2]):
                    raise DeviceMemoryError
            elif event[0] == OPTIONS:
                _, number, kind, device, options = event
                if number not in allocators:
                    allocators[number] = _Allocator(kind, runtime.gpus[device])
                allocators[number].configure(options)


class _Allocator:
    def __init__(self, kind: str, gpu: Any) -> None:
        self._gpu = gpu
        self._streams: dict[int, Stream] = {}
        self.configure: Callable[[Any], None]
        if kind == DRIVER:
            self._allocate, self.configure = gpu.malloc, lambda options: None
        elif kind == CUPY:
            # Collecting garbage frees nothing in a replay, and takes longer than one.
            pool = CupyPool(gpu, collects_garbage=False)
            self._allocate, self.empty = pool.allocate, pool.free_all_blocks
            self.configure = pool.set_limit
        else:
            cache = CachingAllocator(gpu, AllocatorConfig())
            self._allocate, self.empty = cache.allocate, cache.empty_cache  # type: ignore[assignment]
            self.configure = partial(_configure_cache, cache)

    def take(self, nbytes: int, stream: int) -> object:
        if stream not in self._streams:
            self._streams[stream] = Stream(self._gpu, StreamKind.NON_BLOCKING, stream)
        return self._allocate(nbytes, self._streams[stream], UNKNOWN_SITE, None)


def _configure_cache(cache: CachingAllocator, options: dict[str, Any]) -> None:
    fields: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in options.items()}
    cache.config = AllocatorConfig(**fields)
    cache.set_memory_fraction(cache.config.per_process_memory_fraction)


def _points(runs: Mapping[int, Requests], reference: int) -> list[Points]:
    """For each request of the reference run, its size in each run that has it."""
    own = runs[reference]
    points: list[Points] = [((reference, size),) for size in own.sizes]
    for value in sorted(runs.keys() - {reference}):
        other = runs[value]
        pairs = _pair_up(own, other)
        # A request with no partner most likely grows like another of the same size.
        alike = {own.sizes[mine]: other.sizes[theirs] for mine, theirs in pairs.items()}
        for index, size in enumerate(own.sizes):
            if index in pairs:
                points[index] += ((value, other.sizes[pairs[index]]),)
            elif size in alike:
                points[index] += ((value, alike[size]),)
    return points


def _pair_up(first: Requests, second: Requests) -> dict[int, int]:
    """Which requests are the same one: while the runs agree, and where a line made as many."""
    labels = [[e[3] for e in run.events if e[0] == TAKE] for run in (first, second)]
    groups: list[dict[str, list[int]]] = [defaultdict(list), defaultdict(list)]
    for group, names in zip(groups, labels, strict=True):
        for index, label in enumerate(names):
            group[label].append(index)
    pairs: dict[int, int] = {}
    for label, mine in groups[0].items():
        if len(theirs := groups[1][label]) == len(mine):
            pairs.update(zip(mine, theirs, strict=True))
    for index, (one, other) in enumerate(zip(*labels, strict=False)):
        if one != other:
            break
        pairs[index] = index
    return pairs
