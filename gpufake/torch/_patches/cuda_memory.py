"""The memory functions of `torch.cuda` and `torch.accelerator`, answered by the allocator model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from gpufake.machine.torch_allocator import AllocatorConfig, CachingAllocator
from gpufake.machine.torch_allocator.config import environment_allows_caching
from gpufake.torch import _state
from gpufake.torch._loading import shim
from gpufake.torch._state import enter, live, state
from gpufake.torch._supplying import supply

_HOST_ESTIMATE = (
    "host_memory_stats takes every copy for done, and has no times and none of the pinned buffers "
    "that operators such as item() use; a real run may hold more"
)


def _allocator(device: int) -> CachingAllocator:
    allocators = state().allocators
    if not 0 <= device < len(state().runtime.gpus):
        raise RuntimeError(f"Invalid device argument {device}: did you call init?")
    return allocators[device]


def memory_info(device: int) -> tuple[int, int]:
    machine = state()
    machine.check_device(device)
    gpu = machine.runtime.gpus[device]
    return gpu.free_bytes, gpu.memory_bytes


def _empty_cache() -> None:
    for allocator in state().allocators:
        allocator.empty_cache()


def _host_stats() -> dict[str, Any]:
    machine = state()
    machine.runtime.note("estimate", "note", _HOST_ESTIMATE)
    return machine.host_cache.stats()


def _set_settings(text: str) -> None:
    machine = state()
    for allocator in machine.allocators:
        allocator.config = AllocatorConfig.parse(text, allocator.config)
    machine.allocator_settings, machine.host_cache.config = text, machine.allocators[0].config


def _raw_allocate(nbytes: int, handle: int) -> int:
    _, stream_id = _state.stream_with_handle(handle) or (0, 0)
    storage = _state.allocate(enter(shim.gpufake_current_device(), stream_id), nbytes)
    if storage.address:
        live[storage.address] = storage
    return storage.address


def _raw_delete(address: int) -> None:
    if address and live.pop(address, None) is None:
        raise RuntimeError(f"invalid device pointer: {address:#x}")


def _enable_caching(is_enabled: bool) -> None:
    is_caching = bool(is_enabled) and environment_allows_caching()
    for allocator in state().allocators:
        allocator.config = replace(allocator.config, is_caching=is_caching)


def _empty_host_cache() -> None:
    state().host_cache.empty()


def apply() -> None:
    supply(
        "_cuda_",
        memoryStats=lambda device: _allocator(device).stats(),
        resetPeakMemoryStats=lambda device: _allocator(device).reset_peak_stats(),
        resetAccumulatedMemoryStats=lambda device: _allocator(device).reset_accumulated_stats(),
        emptyCache=_empty_cache,
        getMemoryFraction=lambda device: _allocator(device).memory_fraction,
        setMemoryFraction=lambda part, device: _allocator(device).set_memory_fraction(part),
        getAllocatorBackend=lambda: "native",
        clearCublasWorkspaces=lambda: state().workspaces.clear(),
        cudaCachingAllocator_set_allocator_settings=_set_settings,
        cudaCachingAllocator_raw_alloc=_raw_allocate,
        cudaCachingAllocator_raw_delete=_raw_delete,
        cudaCachingAllocator_enable=_enable_caching,
        cudaCachingAllocator_is_enabled=lambda: state().allocators[0].config.is_caching,
        hostMemoryStats=_host_stats,
        resetPeakHostMemoryStats=lambda: state().host_cache.reset_peak_stats(),
        resetAccumulatedHostMemoryStats=lambda: state().host_cache.reset_accumulated_stats(),
    )
    supply(
        "_accelerator_",
        isAllocatorInitialized=torch.cuda.is_initialized,
        getDeviceStats=lambda device: _allocator(device).stats(),
        resetPeakStats=lambda device: _allocator(device).reset_peak_stats(),
        resetAccumulatedStats=lambda device: _allocator(device).reset_accumulated_stats(),
        emptyCache=_empty_cache,
        emptyHostCache=_empty_host_cache,
        getMemoryInfo=memory_info,
        getAllocatorSettings=lambda: state().allocator_settings,
        setAllocatorSettings=_set_settings,
    )
    supply("_host_", emptyCache=_empty_host_cache)
