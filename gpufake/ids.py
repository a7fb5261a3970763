"""Tables that give the meaning of the ids in events."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


class Table(dict[int, _T]):
    """With a `limit`, an entry lasts until that many more have been defined, or twice as many.

    It leaves `in` sooner than it leaves `[]`, so whoever still uses it defines it again in time.
    """

    def __init__(self, limit: int = sys.maxsize) -> None:
        super().__init__()
        self._limit = limit
        self._older: dict[int, _T] = {}
        #: Told of each definition, before any event uses it.
        self.listener: Callable[[int, _T], None] | None = None

    def define(self, key: int, value: _T) -> None:
        if self.listener is not None:
            self.listener(key, value)
        if len(self) >= self._limit:
            self._older = dict(self)
            self.clear()
        self[key] = value

    def __missing__(self, key: int) -> _T:
        return self._older[key]
