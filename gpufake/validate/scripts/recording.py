"""Turns a program's calls into steps, and holds the program until each has been compared."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from gpufake.sites import UNKNOWN_SITE, Site, call_site
from gpufake.validate.observing import Observation
from gpufake.validate.scripts.messages import Answers, Kind, Order, Place, Step

#: Only this many items of a sequence are looked at, so that a step stays small.
MAX_ITEMS = 256
MAX_NESTING = 3


def place_of(site: Site | None) -> Place | None:
    return None if site is None or site is UNKNOWN_SITE else Place(site.file, site.line)


def items_of(kind: type, values: Sequence[Any], nesting: int = MAX_NESTING) -> Iterator[Any]:
    for value in values[:MAX_ITEMS]:
        if isinstance(value, kind):
            yield value
        elif nesting and isinstance(value, list | tuple):
            yield from items_of(kind, value, nesting - 1)


class Recorder(ABC):
    """It holds no array, and no exception, once a call has returned."""

    def __init__(self, connection: Connection) -> None:
        #: Adds what only one side knows to each step.
        self.annotate: Callable[[Step], None] = lambda step: None
        #: What the other side has learnt from values in the step that comes next.
        self.answers: Answers | None = None
        self._connection = connection
        self._main_thread = threading.get_ident()
        self._sending = threading.RLock()
        self._operation: str | None = None
        self._used_threads = False
        self._is_on = True
        os.register_at_fork(after_in_child=self.close)

    @abstractmethod
    def used_bytes(self) -> int: ...

    @abstractmethod
    def observe(self, result: Any, arguments: list[Any]) -> Observation | None:
        """None for a call that had nothing to do with the device."""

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
            observation = self.observe(result, [*args, *(kwargs[key] for key in sorted(kwargs))])
            if observation is not None:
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
            while (order := self._exchange(step)) is Order.COLLECT:
                gc.collect()
            self.answers = order if isinstance(order, Answers) else None

    def close(self) -> None:
        self._is_on = False
        self._connection.close()

    def _exchange(self, step: Step) -> object:
        step.used_threads = self._used_threads
        if "result" in step.observation and not self._used_threads:
            step.used_bytes = self.used_bytes()
        try:
            self._connection.send(step)
            return self._connection.recv()
        except (EOFError, OSError):
            os._exit(1)  # The comparing process has gone.


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]
