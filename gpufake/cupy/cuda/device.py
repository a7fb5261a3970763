"""`cupy.cuda.Device`."""

from __future__ import annotations

import operator
import re
from functools import total_ordering
from typing import Any, Self

from gpufake.cupy._core.syncdetect import declare_synchronize
from gpufake.cupy.cuda import _properties
from gpufake.cupy.cuda._errors import INVALID_DEVICE, INVALID_VALUE, CUDARuntimeError
from gpufake.errors import UnsupportedError
from gpufake.machine import addresses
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


def from_pointer(ptr: int) -> Device:
    if (place := addresses.locate(operator.index(ptr))) is None:
        raise UnsupportedError("cupy.cuda.device.from_pointer of anything but live GPU memory")
    return Device(place[0].device.index)


@total_ordering
class Device:
    """Names a device. As in CuPy, the ordinal is checked only when it is used."""

    def __init__(self, device: Any = None) -> None:
        self.id = get_device_id() if device is None else int(device)

    @classmethod
    def from_pci_bus_id(cls, pci_bus_id: str) -> Self:
        """The domain or the function may be left out."""
        number = "([0-9a-fA-F]+)"
        found = re.fullmatch(rf"(?:{number}:)?{number}:{number}(?:\.{number})?", pci_bus_id)
        if found is None:
            raise CUDARuntimeError(INVALID_VALUE)
        _properties.note_nominal("cupy.cuda.Device.pci_bus_id")
        place = tuple(int(each, 16) for each in found.groups("0"))
        for gpu in current().runtime.gpus:
            if place == (*_properties.place_on_bus(gpu), 0):
                return cls(gpu.index)
        raise CUDARuntimeError(INVALID_DEVICE)

    @property
    def pci_bus_id(self) -> str:
        _properties.note_nominal("cupy.cuda.Device.pci_bus_id")
        return "{:04X}:{:02X}:{:02X}.0".format(*_properties.place_on_bus(gpu_at(self.id)))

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
