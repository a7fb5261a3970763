"""What a storage is for. That is often known only after it was allocated."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from gpufake.machine.gpu import Gpu
from gpufake.machine.log import LABEL
from gpufake.meta.storage import Storage


class Role(IntEnum):
    PARAMETERS = 0
    GRADIENTS = 1
    OPTIMIZER_STATE = 2
    WORKSPACE = 3


#: Each labels what a front end can find alive. They are called before a report is made.
labellers: list[Callable[[], None]] = []


def label(storage: Storage, role: Role) -> None:
    """The first label counts, and holds for the storage's whole life."""
    if not storage.is_labelled and storage.entry and isinstance(storage.device, Gpu):
        storage.is_labelled = True
        storage.device.log.entries.append((LABEL, storage.entry, role))
