"""The pools of CUDA graphs and of `torch.cuda.MemPool`, and which allocations go to them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from gpufake.machine.streams import Stream
from gpufake.machine.torch_allocator.blocks import Pool, PoolGroup

#: Whether an allocation that the current thread makes on a stream is meant.
Filter = Callable[[Stream], bool]


class _Route(NamedTuple):
    group: PoolGroup
    accepts: Filter | None
    is_capture: bool


class PrivatePools:
    def __init__(self, ordinary: PoolGroup) -> None:
        self.groups: dict[Hashable, PoolGroup] = {}
        #: While it is set, the allocator neither polls events nor gives memory back.
        self.is_capturing = False
        self._ordinary = ordinary
        self._routes: list[_Route] = []

    def __getitem__(self, stream: Stream) -> tuple[Pool, Pool]:
        """The stream's pools in the group of the latest route that takes this allocation."""
        for group, accepts, _ in reversed(self._routes):
            if accepts is None or accepts(stream):
                return group[stream]
        return self._ordinary[stream]

    def destination(self) -> PoolGroup | PrivatePools:
        """What to look a stream's pools up in, until the routes next change."""
        return self if self._routes else self._ordinary

    def hold(self, key: Hashable) -> PoolGroup:
        group = self.groups.setdefault(key, PoolGroup(key))
        group.holders += 1
        return group

    def release(self, key: Hashable) -> None:
        group = self.groups.get(key)
        if group is None or not group.holders:
            raise RuntimeError(f"nothing holds the private pool {key!r}")
        group.holders -= 1

    def begin(self, key: Hashable, accepts: Filter | None, *, is_capture: bool) -> None:
        if any(route.group.key == key for route in self._routes):
            raise RuntimeError("beginAllocateToPool: already recording to mempool_id")
        self._set_routes([*self._routes, _Route(self.hold(key), accepts, is_capture)])

    def end(self, key: Hashable) -> None:
        others = [route for route in self._routes if route.group.key != key]
        if len(others) == len(self._routes):
            raise RuntimeError("endAllocatePool: not currently recording to mempool_id")
        self._set_routes(others)

    def _set_routes(self, routes: list[_Route]) -> None:
        self._routes = routes
        self.is_capturing = any(route.is_capture for route in routes)
