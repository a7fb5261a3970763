"""The memory that NCCL takes for each communicator, straight from the driver."""

from __future__ import annotations

from collections.abc import Container

import torch

from gpufake.errors import DeviceMemoryError
from gpufake.machine.gpu import Gpu
from gpufake.machine.ranks.communicators import give_back_memory, take_memory
from gpufake.machine.runtime import current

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
    if not take_memory(gpu, "PyTorch's allocator"):
        raise DistBackendError("NCCL error: unhandled cuda error: Cuda failure 2 'out of memory'")
    made.add((owner, gpu))


def keep_only(group_names: Container[str]) -> None:
    """Give back the memory of the process groups that have been destroyed."""
    made = current().runtime.extension(_Communicators)
    for owner, gpu in list(made):
        if isinstance(owner, str) and owner not in group_names:
            made.remove((owner, gpu))
            give_back_memory(gpu)
