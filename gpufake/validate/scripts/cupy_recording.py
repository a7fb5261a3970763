"""The steps of a CuPy program."""

from __future__ import annotations

from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gpufake.validate.observing import Observation, describe
from gpufake.validate.scripts.recording import MAX_ITEMS, Recorder, items_of


class CupyRecorder(Recorder):
    def __init__(self, xp: Any, connection: Connection) -> None:
        super().__init__(connection)
        self._xp = xp
        self._pool = xp.get_default_memory_pool()

    def used_bytes(self) -> int:
        return int(self._pool.used_bytes())

    def observe(self, result: Any, arguments: list[Any]) -> Observation:
        inputs = dict(enumerate(items_of(self._xp.ndarray, arguments)))
        observation = {"result": describe(self._comparable(result), self._xp, inputs)}
        if isinstance(result, list | tuple):
            observation["length"] = len(result)
        return observation

    def _comparable(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            if type(value) is list and not list(items_of(self._xp.ndarray, value[:1])):
                return []  # Values, as from `tolist`.
            return [self._comparable(item) for item in value[:MAX_ITEMS]]
        is_plain = type(value).__module__ == "builtins" and not callable(value)
        if is_plain or isinstance(value, self._xp.ndarray | np.ndarray | np.generic):
            return value
        return object()  # The two libraries may name their helper classes differently.
