"""`cupy.cuda.Device`."""

from __future__ import annotations

import operator
from functools import total_ordering
from typing import Any, Self

from gpufake.cupy._core.syncdetect import declare_synchronize
from gpufake.cupy.cuda import _properties
from gpufake.cupy.cuda._errors import INVALID_DEVICE, CUDARuntimeError
from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import current


class _EnteredFrom(list[int]):
    """The devices that one thread's open `with` blocks go back to."""


def gpu_at(ordinal: int) -> Gpu:
    gpus = current().runtime.gpus
    if not 0 <= operator.index(ordinal) < len(gpus):
        error = CUDARuntimeError(INVALID_DEVICE)
        error.add_note(f"Device {ordinal} was asked for, and this machine has {len(gpus)}.")
        raise error
    return gpus[ordinal]


def get_device_id() -> int:
    return current().gpu.index


def get_compute_capability() -> str:
    return Device().compute_capability


@total_ordering
class Device:
    """Names a device. As in CuPy, the ordinal is checked only when it is used."""

    def __init__(self, device: Any = None) -> None:
        self.id = get_device_id() if device is None else int(device)

    def __int__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.id == other.id

    def __lt__(self, other: object) -> bool:
        return self.id < other.id if isinstance(other, Device) else NotImplemented

    def __enter__(self) -> Self:
        context = current()
        previous = context.gpu.index
        self.use()
        context.extension(_EnteredFrom).append(previous)
        return self

    def __exit__(self, *args: object) -> None:
        context = current()
        context.set_device(context.extension(_EnteredFrom).pop())

    def use(self) -> Self:
        current().set_device(gpu_at(self.id).index)
        return self

    def synchronize(self) -> None:
        declare_synchronize()
        current().runtime.synchronize(gpu_at(self.id), "Device.synchronize")

    @property
    def compute_capability(self) -> str:
        major, minor = gpu_at(self.id).compute_capability
        return f"{major}{minor}"

    @property
    def mem_info(self) -> tuple[int, int]:
        gpu = gpu_at(self.id)
        return gpu.free_bytes, gpu.memory_bytes

    @property
    def attributes(self) -> dict[str, int]:
        return _properties.attributes(gpu_at(self.id))
