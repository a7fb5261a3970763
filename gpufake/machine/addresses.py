"""The device addresses that a program has seen, by which its libraries share memory."""

from __future__ import annotations

import weakref

from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import current
from gpufake.meta.storage import Storage


class _Exposed(weakref.WeakValueDictionary[int, Storage]):
    """A machine's storages whose address the program has seen, so that it can be traced back."""


def expose(storage: Storage) -> int:
    """The address of a storage, for handing to the program."""
    if storage.address and isinstance(storage.device, Gpu):
        storage.device.runtime.extension(_Exposed)[storage.address] = storage
        storage.device.runtime.note_exposure()
    return storage.address


def exposed_storages() -> list[Storage]:
    return list(current().runtime.extension(_Exposed).values())


def locate(address: int) -> tuple[Storage, int] | None:
    """The live storage that holds an exposed address, or ends at it, and the offset in it."""
    exposed = current().runtime.extension(_Exposed)
    if (storage := exposed.get(address)) is not None:
        return storage, 0
    for start, storage in list(exposed.items()):
        if start <= address <= start + storage.nbytes:
            return storage, address - start
    return None
