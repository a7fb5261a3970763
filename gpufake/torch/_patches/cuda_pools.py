"""`torch.cuda.MemPool`, and the calls that send allocations to a private pool."""

from __future__ import annotations

import itertools
import threading
import weakref
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.torch_allocator import CachingAllocator
from gpufake.machine.torch_allocator.private_pools import Filter
from gpufake.torch._state import collect_released, enter, state
from gpufake.torch._supplying import assign, replacing_everywhere, supply
from gpufake.torch._versions import RELEASE

PoolId = tuple[int, int]
_pool_numbers = itertools.count(1)


def _new_pool_id() -> PoolId:
    return 0, next(_pool_numbers)


class MemPool:
    """In the place of PyTorch's class, whose base cannot be changed."""

    __module__ = "torch.cuda.memory"

    def __init__(
        self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None:
            raise UnsupportedError("torch.cuda.MemPool with an allocator of its own")
        owner = state().allocators[torch.cuda.current_device()]
        self._id = _new_pool_id()
        self._group = owner.hold_pool(self._id)
        self._group.takes_overflow, self._group.splits_blocks = use_on_oom, not no_split
        weakref.finalize(self, _discard, owner, self._id).atexit = False

    @property
    def id(self) -> PoolId:
        return self._id

    def use_count(self) -> int:
        return self._group.holders

    def snapshot(self, include_traces: bool = True) -> Any:
        return torch.cuda.memory_snapshot(self._id)  # type: ignore[no-untyped-call]


def _discard(allocator: CachingAllocator, pool: PoolId) -> None:
    collect_released()
    allocator.discard_pool(pool)


def _begin(device: int, pool: PoolId, accepts: Filter | None = None) -> None:
    # Earlier releases take any routing for a capture, so they free no cached memory meanwhile.
    is_capture = RELEASE < (2, 13)
    state().allocators[device].begin_routing(tuple(pool), accepts, is_capture=is_capture)


def _begin_for_thread(device: int, pool: PoolId) -> None:
    thread = threading.get_ident()
    _begin(device, pool, lambda stream: threading.get_ident() == thread)


def _begin_for_stream(device: int, pool: PoolId) -> None:
    chosen = enter(device).stream
    _begin(device, pool, lambda stream: stream is chosen)


def apply() -> None:
    bindings = {
        "beginAllocateToPool": _begin,
        "beginAllocateCurrentThreadToPool": _begin_for_thread,
        "beginAllocateCurrentStreamToPool": _begin_for_stream,
        "endAllocateToPool": lambda device, pool: state().allocators[device].end_routing(pool),
        "releasePool": lambda device, pool: state().allocators[device].release_pool(pool),
    }
    supply("_cuda_", **bindings)
    supply("_", graph_pool_handle=_new_pool_id)
    # These modules have imported them by name.
    for module in (torch.cuda.memory, torch.cuda.graphs):
        for name in vars(module).keys() & {"_graph_pool_handle", *(f"_cuda_{n}" for n in bindings)}:
            setattr(module, name, getattr(torch._C, name))
    with replacing_everywhere(torch.cuda.memory, "MemPool"):
        assign(torch.cuda.memory, MemPool=MemPool)
