"""What `mode="reduce-overhead"` asks of the allocator and of storages.

Its graphs share one pool. A replay allocates nothing: its outputs are tensors over memory that they
do not own. Before a further capture, the pool is put back as it was after the last one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from gpufake.machine.graphs import unowned_memory
from gpufake.machine.torch_allocator.allocator import CachedStorage
from gpufake.sites import call_site
from gpufake.torch._loading import shim
from gpufake.torch._patches.cuda_pools import PoolId
from gpufake.torch._state import live, state
from gpufake.torch._supplying import assign, do_nothing, supply
from gpufake.torch._tensors import storage_at


class _PoolState:
    def __init__(self, storages: Sequence[CachedStorage]) -> None:
        self.blocks = [(s.block.pool, s.address, s.block.size, int(s.nbytes)) for s in storages]


def _in_pool(device: int, pool: PoolId) -> list[CachedStorage]:
    allocator = state().allocators[device]
    storages = (each for each in list(live.values()) if isinstance(each, CachedStorage))
    return [s for s in storages if s.allocator is allocator and s.block.pool.group.key == pool]


def _get_state(device: int, pool: PoolId) -> _PoolState:
    for storage in (storages := _in_pool(device, pool)):
        unowned_memory(state().runtime).keep_place_of(storage)
    return _PoolState(storages)


def _set_state(device: int, saved: _PoolState, stale: list[int], owners: list[int]) -> None:
    """`owners` are the storages, by C++ address, that are to own their blocks from now on."""
    machine = state()
    for pool, address, size, nbytes in saved.blocks:
        if address not in live:
            storage = machine.allocators[device].retake(pool, address, size, nbytes, call_site())
            unowned_memory(machine.runtime).hand_over_to(storage)
            live[address] = storage
    for storage_pointer in owners:
        shim.gpufake_set_owning(storage_pointer, True)


def _free_and_disown(storage_pointer: int) -> None:
    if shim.gpufake_is_owning(storage_pointer):
        storage = live.pop(shim.gpufake_set_owning(storage_pointer, False), None)
        if storage is not None:
            unowned_memory(state().runtime).keep_place_of(storage)


def _unowned_storage(address: int, device: torch.device, nbytes: int) -> torch.types.Storage:
    if (storage := live.get(address)) is not None and storage.nbytes == nbytes:
        unowned_memory(state().runtime).keep_place_of(storage)
    return storage_at(address, device, nbytes)


def _tensor_over(layout: dict[str, Any], storage: torch.UntypedStorage) -> torch.Tensor:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty(0, dtype=layout["dtype"], device=storage.device)
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return tensor.set_(storage, layout["storage_offset"], layout["size"], layout["stride"])


def _are_at(tensors: list[Any], addresses: list[int | None], positions: list[int]) -> bool:
    return all(tensors[each].data_ptr() == addresses[each] for each in positions)


def apply() -> None:
    assign(torch._C, _cuda_CUDAAllocator_AllocatorState=_PoolState)
    supply(
        "_cuda_",
        getCheckpointState=_get_state,
        setCheckpointPoolState=_set_state,
        checkPoolLiveAllocations=lambda device, pool, addresses: (
            {each.address for each in _in_pool(device, pool)} == set(addresses) - {0}
        ),
        get_conv_benchmark_empty_cache=lambda: True,
    )
    supply(
        "_",
        cudnn_set_conv_benchmark_empty_cache=do_nothing,
        construct_storage_from_data_pointer=_unowned_storage,
        construct_CUDA_Tensor_From_Storage_And_Metadata=_tensor_over,
        free_And_Remove_DeleterFn=_free_and_disown,
        has_Standard_Deleter=shim.gpufake_is_owning,
        set_storage_access_error_msg=lambda tensor, text: shim.gpufake_forbid_tensor(
            tensor._cdata, text.encode()
        ),
        set_storage_data_ptr_access_error_msg=lambda storage, text: shim.gpufake_forbid_storage(
            storage, text.encode()
        ),
        tensors_data_ptrs_at_indices_equal=_are_at,
    )
