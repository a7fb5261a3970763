"""What a storage is for. That is often known only after it was allocated."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum


class Role(IntEnum):
    PARAMETERS = 0
    GRADIENTS = 1
    OPTIMIZER_STATE = 2
    WORKSPACE = 3


#: Each labels what a front end can find alive. They are called before a report is made.
labellers: list[Callable[[], None]] = []
