"""The memory that NCCL takes for each communicator, straight from the driver."""

from __future__ import annotations

from collections.abc import Container
from typing import Final

import torch

from gpufake.errors import DeviceMemoryError
from gpufake.machine.events import Exhaust
from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import current
from gpufake.sites import call_site

#: Published out-of-memory messages of distributed jobs have 340 to 390 MiB beyond the context.
COMMUNICATOR_BYTES: Final = 390 * 2**20
_NOTE: Final = (
    f"each of NCCL's communicators is taken to hold {COMMUNICATOR_BYTES >> 20} MiB outside "
    "PyTorch's allocator; the real size depends on the links between the GPUs"
)
#: A process group's name, or the devices of one process that work together.
_Owner = str | tuple[int, ...]


class DistBackendError(torch._C._DistBackendError, DeviceMemoryError):
    __module__ = "torch.distributed"

    def __reduce__(self) -> tuple[object, ...]:
        return torch._C._DistBackendError, self.args


class _Communicators(set[tuple[_Owner, Gpu]]):
    pass


def connect(owner: _Owner, device: int) -> None:
    """Make the owner's communicator on a device, unless it has one there."""
    runtime = current().runtime
    made, gpu = runtime.extension(_Communicators), runtime.gpus[device]
    if (owner, gpu) in made:
        return
    # NCCL knows nothing of PyTorch's cache, which therefore is not emptied for it.
    if not gpu.lend_to_nccl(COMMUNICATOR_BYTES):
        runtime.log.add(Exhaust(call_site().id, device, COMMUNICATOR_BYTES))
        raise DistBackendError("NCCL error: unhandled cuda error: Cuda failure 2 'out of memory'")
    if not made:
        runtime.note("estimate", "note", _NOTE)
    made.add((owner, gpu))


def keep_only(group_names: Container[str]) -> None:
    """Give back the memory of the process groups that have been destroyed."""
    made = current().runtime.extension(_Communicators)
    for owner, gpu in list(made):
        if isinstance(owner, str) and owner not in group_names:
            made.remove((owner, gpu))
            gpu.lend_to_nccl(-COMMUNICATOR_BYTES)
