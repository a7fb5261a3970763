"""What a storage is for. That is often known only after it was allocated."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, cast

from gpufake.machine.log import LABEL

if TYPE_CHECKING:  # Reports need the roles, and their process must not wait for NumPy.
    from gpufake.machine.gpu import Gpu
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
    if not storage.is_labelled and storage.entry:
        storage.is_labelled = True
        cast("Gpu", storage.device).log.entries.append((LABEL, storage.entry, role))
