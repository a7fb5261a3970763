"""The device addresses that a program has seen, by which its libraries share memory."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

from gpufake.machine.gpu import Gpu
from gpufake.machine.runtime import current
from gpufake.meta.storage import Storage


class _Exposed(weakref.WeakValueDictionary[int, Storage]):
    """A machine's storages whose address the program has seen, so that it can be traced back."""


#: Storages by address, from libraries that hand addresses out in C++, where that is not seen.
unwatched: list[Mapping[int, Storage]] = []


def expose(storage: Storage) -> int:
    """The address of a storage, for handing to the program."""
    if storage.address and isinstance(storage.device, Gpu):
        storage.device.runtime.extension(_Exposed)[storage.address] = storage
        storage.device.runtime.note_exposure()
    return storage.address


def is_hidden(storage: Storage) -> bool:
    """Whether its address is also that of the storage which lent it, where a library would look."""
    return any(table.get(storage.address, storage) is not storage for table in unwatched)


def exposed_storages() -> list[Storage]:
    return list(current().runtime.extension(_Exposed).values())


def may_have_seen_any() -> bool:
    return bool(current().runtime.extension(_Exposed)) or any(unwatched)


def locate(address: int) -> tuple[Storage, int] | None:
    """The live storage that holds an exposed address, or else ends at it, and the offset in it."""
    runtime = current().runtime
    tables = (runtime.extension(_Exposed), *unwatched)
    for table in tables:
        if (storage := table.get(address)) is not None and storage.device in runtime.installed:
            return storage, 0
    ending = None
    for start, storage in [each for table in tables for each in list(table.items())]:
        if start <= address <= start + storage.nbytes and storage.device in runtime.installed:
            if address < start + storage.nbytes:
                return storage, address - start
            ending = storage, address - start
    return ending
