"""Turns a program's calls into steps, and holds the program until each has been compared."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gpufake.sites import UNKNOWN_SITE, Site, call_site
from gpufake.validate.observing import Observation, describe
from gpufake.validate.scripts.messages import Kind, Order, Place, Step

#: Only this many items of a sequence are looked at, so that a step stays small.
_MAX_ITEMS = 256
_MAX_NESTING = 3


def place_of(site: Site | None) -> Place | None:
    return None if site is None or site is UNKNOWN_SITE else Place(site.file, site.line)


class Recorder:
    """It holds no array, and no exception, once a call has returned."""

    def __init__(self, xp: Any, connection: Connection) -> None:
        #: Adds what only one side knows to each step.
        self.annotate: Callable[[Step], None] = lambda step: None
        self._xp = xp
        self._pool = xp.get_default_memory_pool()
        self._connection = connection
        self._main_thread = threading.get_ident()
        self._sending = threading.RLock()
        self._operation: str | None = None
        self._used_threads = False
        self._is_on = True
        os.register_at_fork(after_in_child=self.close)

    def watch(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if threading.get_ident() != self._main_thread:
            self._used_threads = True
            return function(*args, **kwargs)
        if self._operation is not None or not self._is_on:
            return function(*args, **kwargs)
        self._operation = name
        try:
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                raised = {"raises": type(error).__name__, "message": _first_line(error)}
                self.send(Step(Kind.OPERATION, name, place_of(call_site()), raised))
                raise
            observation = self._observe(result, [*args, *(kwargs[key] for key in sorted(kwargs))])
            self.send(Step(Kind.OPERATION, name, place_of(call_site()), observation))
            return result
        finally:
            self._operation = None

    def report_read(self) -> None:
        is_main = threading.get_ident() == self._main_thread
        name = (self._operation or "a copy to the host") if is_main else "another thread"
        self.send(Step(Kind.READ, name, place_of(call_site())))

    def send(self, step: Step) -> None:
        if not self._is_on:
            return
        with self._sending:
            self.annotate(step)
            for stream in (sys.stdout, sys.stderr):  # The process may be killed at this step.
                with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):
                    stream.flush()
            while self._exchange(step) is Order.COLLECT:
                gc.collect()

    def close(self) -> None:
        self._is_on = False
        self._connection.close()

    def _exchange(self, step: Step) -> object:
        step.used_threads = self._used_threads
        if "result" in step.observation and not self._used_threads:
            step.used_bytes = self._pool.used_bytes()
        try:
            self._connection.send(step)
            return self._connection.recv()
        except (EOFError, OSError):
            os._exit(1)  # The comparing process has gone.

    def _observe(self, result: Any, arguments: list[Any]) -> Observation:
        inputs = dict(enumerate(self._arrays_in(arguments, _MAX_NESTING)))
        observation = {"result": describe(self._comparable(result), self._xp, inputs)}
        if isinstance(result, list | tuple):
            observation["length"] = len(result)
        return observation

    def _arrays_in(self, values: Sequence[Any], nesting: int) -> Iterator[Any]:
        for value in values[:_MAX_ITEMS]:
            if isinstance(value, self._xp.ndarray):
                yield value
            elif nesting and type(value) in (list, tuple):
                yield from self._arrays_in(value, nesting - 1)

    def _comparable(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            if type(value) is list and not list(self._arrays_in(value[:1], _MAX_NESTING)):
                return []  # Values, as from `tolist`.
            return [self._comparable(item) for item in value[:_MAX_ITEMS]]
        is_plain = type(value).__module__ == "builtins" and not callable(value)
        if is_plain or isinstance(value, self._xp.ndarray | np.ndarray | np.generic):
            return value
        return object()  # The two libraries may name their helper classes differently.


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]
