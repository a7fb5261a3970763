"""The integers that stand for modules and kernels, as CUDA's driver takes them."""

from __future__ import annotations

import itertools
import operator
from typing import Any, TypeVar

from gpufake.cupy.cuda._errors import INVALID_HANDLE, driver_error
from gpufake.machine.runtime import current

_T = TypeVar("_T")


class _Handles:
    """Only what the program has asked the handle of, which is then kept until it is unloaded."""

    def __init__(self) -> None:
        self.owners: dict[int, Any] = {}
        self.handles: dict[Any, int] = {}
        self.numbers = itertools.count(0xF0000, 16)


def handle_of(owner: object) -> int:
    runtime = current().runtime
    table = runtime.extension(_Handles)
    if owner not in table.handles:
        table.owners[table.handles.setdefault(owner, next(table.numbers))] = owner
        runtime.note_exposure()
    return table.handles[owner]


def find(handle: int, kind: type[_T]) -> _T:
    owner = current().runtime.extension(_Handles).owners.get(operator.index(handle))
    if not isinstance(owner, kind):
        raise driver_error(INVALID_HANDLE, f"no loaded {kind.__name__.lower()} has this handle")
    return owner


def release(module: Any) -> None:
    """With its kernels."""
    table = current().runtime.extension(_Handles)
    for owner in (module, *module._functions.values()):
        table.owners.pop(table.handles.pop(owner, 0), None)
