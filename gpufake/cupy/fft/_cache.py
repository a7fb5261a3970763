"""The cache of cuFFT plans, which keeps their work areas allocated."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from gpufake.machine.runtime import current
from gpufake.symbolic.sizes import Size, assume_or_false

Key: TypeAlias = tuple[Any, ...]
_UNLIMITED = -1


class _Entry(NamedTuple):
    key: Key
    plan: Any
    memsize: Size

    def __repr__(self) -> str:
        kind = type(self.plan).__name__
        return f"key: {self.key}, plan type: {kind}, memory usage: {self.memsize}"


class PlanCache:
    """Drops the least recently used plans to stay within a count and a number of bytes."""

    def __init__(self, size: int = 16, memsize: int = _UNLIMITED, dev: int = -1) -> None:
        self._device = current().gpu.index if dev == -1 else dev
        self.clear()
        self._set_limits(size, memsize)

    def clear(self) -> None:
        #: The least recently used comes first.
        self._entries: dict[Key, _Entry] = {}
        self._hits = self._misses = 0

    def _set_limits(self, size: int, memsize: int) -> None:
        if min(size, memsize) < _UNLIMITED:
            raise ValueError(f"invalid input: a limit is -1 or more, not {min(size, memsize)}")
        self._size, self._memsize = size, memsize
        self._is_enabled = bool(size and memsize)
        self._evict()

    def _evict(self) -> None:
        while self._entries and (
            _UNLIMITED < self._size < len(self._entries)
            or (self._memsize >= 0 and assume_or_false(self.get_curr_memsize() > self._memsize))
        ):
            self._drop(next(iter(self._entries.values())))

    def _sharers(self, plan: Any) -> list[PlanCache]:
        """A plan over several GPUs is in the cache of each, and enters and leaves all at once."""
        if plan.gpus is None:
            return [self]
        return [self if index == self._device else _cache_of(index) for index in plan.gpus]

    def _drop(self, entry: _Entry) -> None:
        for cache in self._sharers(entry.plan):
            cache._entries.pop(entry.key, None)

    def _find(self, key: Key) -> _Entry:
        if key not in self._entries:
            self._misses += 1
            raise KeyError(f"plan not found for key: {key}")
        self._hits += 1
        return self._entries[key]

    def __getitem__(self, key: Key) -> Any:
        if not self._is_enabled:
            return None
        plan = self._find(key).plan
        for cache in self._sharers(plan):
            if key in cache._entries:
                cache._entries[key] = cache._entries.pop(key)
        return plan

    def __setitem__(self, key: Key, plan: Any) -> None:
        if not self._is_enabled:
            return
        caches = self._sharers(plan)
        if plan.work_area is None:
            sizes = [0] * len(caches)
        else:
            areas = [plan.work_area] if plan.gpus is None else plan.work_area
            sizes = [area.mem.size for area in areas]
        for cache, memsize in zip(caches, sizes, strict=True):
            if cache._memsize > 0 and assume_or_false(memsize > cache._memsize):
                raise RuntimeError("the plan memsize is too large")
        for cache, memsize in zip(caches, sizes, strict=True):
            cache._entries.pop(key, None)
            cache._entries[key] = _Entry(key, plan, memsize)
        for cache in caches:
            cache._evict()

    def __delitem__(self, key: Key) -> None:
        if self._is_enabled:
            self._drop(self._find(key))

    def __iter__(self) -> Iterator[tuple[Key, _Entry]]:
        return reversed(self._entries.items())

    def get(self, key: Key, default: Any = None) -> Any:
        try:
            plan = self[key]
        except KeyError:
            return default
        return default if plan is None else plan

    def set_size(self, size: int) -> None:
        self._set_limits(size, self._memsize)

    def get_size(self) -> int:
        return self._size

    def get_curr_size(self) -> int:
        return len(self._entries)

    def set_memsize(self, memsize: int) -> None:
        self._set_limits(self._size, memsize)

    def get_memsize(self) -> int:
        return self._memsize

    def get_curr_memsize(self) -> Size:
        return sum(entry.memsize for entry in self._entries.values())

    def show_info(self) -> None:
        print(self)

    def __repr__(self) -> str:
        size, memsize = ("(unlimited)" if n < 0 else n for n in (self._size, self._memsize))
        lines = [
            _heading(self._device),
            f"cache enabled? {self._is_enabled}",
            f"current / max size   : {self.get_curr_size()} / {size} (counts)",
            f"current / max memsize: {self.get_curr_memsize()} / {memsize} (bytes)",
            f"hits / misses: {self._hits} / {self._misses} (counts)",
            "",
            "cached plans (most recently used first):",
            *(repr(entry) for _, entry in self),
        ]
        return "\n".join(lines) + "\n"


def _heading(device: int) -> str:
    return f" cuFFT plan cache (device {device}) ".join(["-" * 19] * 2)


class _ThreadCaches(dict[int, PlanCache]):
    """By device."""


def get_plan_cache() -> PlanCache:
    return _cache_of(current().gpu.index)


def _cache_of(device: int) -> PlanCache:
    caches = current().extension(_ThreadCaches)
    if device not in caches:
        caches[device] = PlanCache(dev=device)
    return caches[device]


def show_plan_cache_info() -> None:
    context = current()
    caches = context.extension(_ThreadCaches)
    print(" cuFFT plan cache info (all devices) ".join(["=" * 15] * 2))
    for gpu in context.runtime.gpus:
        print(caches.get(gpu.index, f"{_heading(gpu.index)}\n(uninitialized)\n"))
