"""Shows pinned tensors, and the host's use of them, to the search for host races."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpufake.machine.host_access import has_pending_copies, note_access
from gpufake.machine.host_bytes import view_at
from gpufake.machine.host_copies import activity_listeners
from gpufake.machine.pinned import PINNED
from gpufake.machine.pinned_array import PinnedArray
from gpufake.machine.runtime import ACTIVE
from gpufake.torch import _state
from gpufake.torch._attachment import register_kernel
from gpufake.torch._loading import shim
from gpufake.torch._supplying import assign
from gpufake.torch._tensors import host_view


class _Memory:
    """Owns what the shim allocated."""

    def __init__(self, address: int) -> None:
        self._free = functools.partial(shim.gpufake_free_pinned, address)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # By then, a tensor may outlive the record of its memory.
            self._free()


def _pinned(address: int, nbytes: int) -> None:
    _state.collect_released()
    block = PINNED.add(address, nbytes, _Memory(address))
    if nbytes and ACTIVE.runtime is not None and not _state.is_bad_fork:
        cache = _state.state().host_cache
        block.give_back = functools.partial(cache.give_back, cache.take(nbytes))


def _accessed(
    address: int, sizes: list[int], strides: list[int], itemsize: int, writes: bool
) -> None:
    steps = [stride * itemsize for stride in strides]
    note_access(view_at(address, sizes, steps, itemsize), writes=writes)


def _watch_if_needed(*_: object) -> None:
    shim.gpufake_watch_host(has_pending_copies())


def _reading(original: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that reads a tensor's memory with no operator."""

    @functools.wraps(original)
    def method(self: Tensor, *args: Any, **options: Any) -> Any:
        if has_pending_copies() and _is_plain(self):
            note_access(host_view(self), writes=False)
        return original(self, *args, **options)

    return method


def _is_plain(tensor: Tensor) -> bool:
    is_ordinary = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu
    return is_ordinary and torch._C._has_storage(tensor) and tensor.is_pinned()


def apply() -> None:
    register_kernel("gpufake::host_pinned", _pinned, "CPU")
    register_kernel("gpufake::host_access", _accessed, "CPU")
    activity_listeners.append(_watch_if_needed)
    ACTIVE.switch_listeners.append(_watch_if_needed)
    original = Tensor.numpy

    @functools.wraps(original)
    def numpy(self: Tensor, *args: Any, **options: Any) -> Any:
        array = original(self, *args, **options)
        return array.view(PinnedArray) if PINNED and array.ctypes.data in PINNED else array

    assign(
        Tensor,
        numpy=numpy,
        tolist=_reading(Tensor.tolist),
        __reduce_ex__=_reading(Tensor.__reduce_ex__),
    )
