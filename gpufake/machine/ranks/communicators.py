"""The memory that NCCL takes for each communicator, and the nodes that one spans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from gpufake.machine import torchrun
from gpufake.machine.events import Exhaust
from gpufake.machine.gpu import Gpu
from gpufake.sites import call_site

#: Published out-of-memory messages of distributed jobs have 340 to 390 MiB beyond the context.
COMMUNICATOR_BYTES: Final = 390 * 2**20


class _Noted(set[str]):
    pass


def take_memory(gpu: Gpu, allocator: str) -> bool:
    """Whether there was room. NCCL knows nothing of `allocator`, whose cache is not emptied."""
    runtime = gpu.runtime
    if not gpu.lend_to_nccl(COMMUNICATOR_BYTES):
        runtime.log.add(Exhaust(call_site().id, gpu.index, COMMUNICATOR_BYTES))
        return False
    if allocator not in (noted := runtime.extension(_Noted)):
        noted.add(allocator)
        message = (
            f"each of NCCL's communicators is taken to hold {COMMUNICATOR_BYTES >> 20} MiB outside "
            f"{allocator}; the real size depends on the links between the GPUs"
        )
        runtime.note("estimate", "note", message)
    return True


def give_back_memory(gpu: Gpu) -> None:
    gpu.lend_to_nccl(-COMMUNICATOR_BYTES)


def count_nodes(members: Sequence[int]) -> int:
    """As under torchrun, consecutive ranks share a node."""
    on_node = torchrun.ranks_on_node()
    if isinstance(members, range):
        return min(members[-1] // on_node - members[0] // on_node + 1, len(members))
    return len({rank // on_node for rank in members})
