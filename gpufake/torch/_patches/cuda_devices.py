"""`torch.cuda`'s devices, their properties and generators, and its lazy initialisation."""

from __future__ import annotations

import functools
import operator
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from gpufake.machine.dispatcher import launch
from gpufake.machine.runtime import current
from gpufake.rules.plan import Plan, Work
from gpufake.torch import _state
from gpufake.torch._loading import shim
from gpufake.torch._state import enter, state
from gpufake.torch._supplying import assign, do_nothing, supply

#: What a CPU wheel claims to be built with, as the shim's hooks do.
_CUDA_VERSION = "13.0"
_BUS_BITS = 4096
_NOMINAL_BUS = "memory_bus_width and memory_clock_rate are nominal: only their product is the GPU's"


# Slots put each field on the class, where libraries look to learn what this release has.
@dataclass(frozen=True, slots=True)
class _CudaDeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    uuid: uuid.UUID
    pci_bus_id: int
    L2_cache_size: int
    gcnArchName: str = field(repr=False)
    clock_rate: int = field(repr=False)
    max_threads_per_multi_processor: int = field(repr=False)
    shared_memory_per_block_optin: int = field(repr=False)
    shared_memory_per_multiprocessor: int = field(repr=False)
    _memory_bandwidth: float = field(repr=False)

    pci_device_id = pci_domain_id = is_integrated = is_multi_gpu_board = 0
    warp_size = 32
    max_threads_per_block = 1024
    regs_per_multiprocessor = 65536
    shared_memory_per_block = 49152

    @property
    def memory_bus_width(self) -> int:
        current().runtime.note("estimate", "note", _NOMINAL_BUS)
        return _BUS_BITS

    @property
    def memory_clock_rate(self) -> int:
        """In kHz, with two transfers to a cycle."""
        return round(self._memory_bandwidth * 8 / (2 * self.memory_bus_width) / 1000)


def _properties(index: int) -> _CudaDeviceProperties:
    profile = current().runtime.gpus[index].profile
    return _CudaDeviceProperties(
        profile.name,
        *profile.compute_capability,
        total_memory=profile.memory_bytes,
        multi_processor_count=profile.multiprocessors,
        uuid=uuid.UUID(int=index + 1),
        pci_bus_id=index + 1,
        L2_cache_size=profile.l2_bytes,
        gcnArchName=profile.name,
        clock_rate=round(profile.clock_hz / 1000),
        max_threads_per_multi_processor=profile.max_threads_per_multiprocessor,
        shared_memory_per_block_optin=profile.shared_memory_per_block_optin,
        shared_memory_per_multiprocessor=profile.shared_memory_per_multiprocessor,
        _memory_bandwidth=profile.memory_bandwidth,
    )


def _new_generators() -> tuple[torch.Generator, ...]:
    return tuple(torch.Generator(gpu.name) for gpu in current().runtime.installed)


class _DefaultGenerators(Sequence[torch.Generator]):
    """Those of whichever machine is active."""

    def __len__(self) -> int:
        return _device_count()

    def __getitem__(self, index: Any) -> Any:
        return current().runtime.extension(_new_generators)[: len(self)][index]


def _device_count() -> int:
    return len(current().runtime.gpus)


@functools.cache
def _start_driver() -> None:
    """From now on, a forked child cannot use CUDA."""
    os.register_at_fork(after_in_child=_state.mark_bad_fork)


def _count_by_driver() -> int:
    _start_driver()
    return _device_count()


def _exchange_device(index: int) -> int:
    return -1 if index < 0 else torch._C._accelerator_exchangeDevice(index)


def _can_access_peer(index: int, peer: int) -> bool:
    return index != peer and current().runtime.gpus[index].profile.peer_access


def _architectures() -> str:
    capabilities = {gpu.compute_capability for gpu in current().runtime.gpus}
    return " ".join(f"sm_{major}{minor}" for major, minor in sorted(capabilities))


def _claim_every_architecture() -> None:
    """A CPU wheel stands for whichever CUDA wheel suits the GPU."""
    supply("_cuda_", getArchFlags=_architectures)
    checks = (torch.cuda._check_capability, torch.cuda._check_cubins)
    torch.cuda._queued_calls[:] = [
        call for call in torch.cuda._queued_calls if call[0] not in checks
    ]


def _compiled_version() -> int:
    major, minor = map(int, (torch.version.cuda or _CUDA_VERSION).split(".")[:2])
    return major * 1000 + minor * 10


def _sleep(cycles: int) -> None:
    """A kernel that touches no tensor."""
    context = enter(shim.gpufake_current_device())
    work = Work("spin", (max(operator.index(cycles), 0),))
    launch(Plan("torch.cuda._sleep", (), work=work), (), context=context)


def _set_sync_debug_mode(mode: int) -> None:
    if mode not in (0, 1, 2):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    state().sync_debug_mode = mode


def apply() -> None:
    # A CUDA wheel keeps its own list, and so its warning for a GPU that it has no kernels for.
    if not hasattr(torch._C, "_cuda_getArchFlags"):
        _claim_every_architecture()
    supply(
        "_cuda_",
        init=_start_driver,
        isInBadFork=lambda: _state.is_bad_fork,
        getDeviceCount=_count_by_driver,
        getDevice=shim.gpufake_current_device,
        setDevice=torch._C._accelerator_setDeviceIndex,
        exchangeDevice=_exchange_device,
        maybeExchangeDevice=_exchange_device,
        hasPrimaryContext=lambda index: torch.cuda._initialized,
        synchronize=lambda: torch._C._accelerator_synchronizeDevice(shim.gpufake_current_device()),
        canDeviceAccessPeer=_can_access_peer,
        getCompiledVersion=_compiled_version,
        set_sync_debug_mode=_set_sync_debug_mode,
        get_sync_debug_mode=lambda: state().sync_debug_mode,
        sleep=_sleep,
        ipc_collect=do_nothing,
    )
    assign(torch._C, _has_cuda=True, _CudaDeviceProperties=_CudaDeviceProperties)
    assign(torch.version, cuda=torch.version.cuda or _CUDA_VERSION)
    bound = vars(torch._C)
    assign(
        torch.cuda,
        _is_in_bad_fork=bound["_cuda_isInBadFork"],
        _exchange_device=bound["_cuda_exchangeDevice"],
        _maybe_exchange_device=bound["_cuda_maybeExchangeDevice"],
        _CudaDeviceProperties=_CudaDeviceProperties,
        _get_device_properties=_properties,
        _modelled_device_count=_device_count,
        default_generators=_DefaultGenerators(),
    )
    # The original asks NVML and caches the answer, and libraries may hold it by name.
    torch.cuda.device_count.__code__ = _count_without_cache.__code__


def _count_without_cache() -> int:
    """Runs with the globals of `torch.cuda`."""
    count: int = globals()["_modelled_device_count"]()
    return count
