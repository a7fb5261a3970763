"""The host's modelled time, plus the real time in which the model stands still.

It only reads the analyses, so real time never reaches the report's figures.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import countOf
from typing import Final, NamedTuple, TypeVar

from gpufake.machine.events import Event, Free, Launch
from gpufake.machine.runtime import Runtime

_T = TypeVar("_T")
_real_ns: Final = time.monotonic_ns
_real_sleep: Final = time.sleep

#: All times here are in nanoseconds. This is enough to show in the float of `time.time()`.
_TICK: Final = 500
#: For this long after the model has moved, other threads leave the clock to the launching one.
_QUIET: Final = 200_000_000
#: Meanwhile they get a tick only for a gap this long, or one that spins would hurry the clock.
_GAP: Final = 50_000
#: Real time that is put down to gpufake for each array freed, as in `zero_grad`. It is generous,
#: since a busy computer may give the core to another process meanwhile.
_FREE: Final = 200_000
_POLL_SECONDS: Final = 0.002
#: A finaliser may read the clock while it holds a lock that the log's holder is waiting for.
_PATIENCE_SECONDS: Final = 2.0


class Modelled(NamedTuple):
    host: int
    #: When all the work that has been launched is done.
    end: int


@dataclass(slots=True)
class Delays:
    """Time that the host spends outside the model. Work that is already launched hides it."""

    #: How far the host has got, in the model's time.
    reached: int = 0
    #: The part that was not hidden.
    total: int = 0

    def add(self, delay: int, modelled: Modelled) -> None:
        start = max(self.reached, modelled.host)
        hidden = min(delay, max(modelled.end - start, 0))
        self.reached = start + hidden
        self.total += delay - hidden


class _Activity:
    kinds = frozenset({Launch, Free})
    #: Of the latest launch.
    thread: int | None = None
    #: Since the latest reading.
    frees = 0

    def consume(self, events: Iterator[Event]) -> None:
        chunk = list(events)
        self.frees += countOf(map(type, chunk), Free)
        for event in reversed(chunk):
            if type(event) is Launch:
                self.thread = event.thread
                return


class ProgramClock:
    """One for all threads, so that no reading is before an earlier one."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._log = runtime, runtime.log
        self._activity = _Activity()
        self._log.consumers.append(self._activity)
        self._delays = Delays(total=_real_ns())
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        """A forked child's model starts again from zero."""
        self._delays = Delays(total=self.latest())
        self._modelled = Modelled(0, 0)
        self._activity.thread = None
        self._is_busy = False
        #: In real time.
        self._read_at = self._moved_at = _real_ns()

    def latest(self) -> int:
        return self._delays.reached + self._delays.total

    def now(self) -> int:
        """It starts from the real `time.monotonic_ns()`."""
        if self._guarded(self._advance) is None:
            self._delays.total += _TICK
        return self.latest()

    def modelled(self) -> Modelled:
        """It is no reading, so it does not move the clock."""
        return self._guarded(self._look) or self._modelled

    def leave_out(self, real: int) -> None:
        """Do not count this much of the real time that has just passed."""
        self._guarded(lambda: setattr(self, "_read_at", min(self._read_at + real, _real_ns())))

    def pause(self, *, may_linger: bool) -> Callable[[float], None]:
        """Call it before a wait, and the result with the seconds, if the wait ran its full time."""
        start, host = self.now(), self._modelled.host

        def finish(seconds: float) -> None:
            self.now()
            while may_linger and self._modelled.host == host and self._guarded(self._is_bystander):
                _real_sleep(_POLL_SECONDS)  # The launching thread may be between two launches.
                self.now()
            self._guarded(lambda: self._reach(start + round(seconds * 1e9) + _TICK))

        return finish

    def _guarded(self, action: Callable[[], _T]) -> _T | None:
        """None in a signal handler or a finaliser that has interrupted this clock or the log."""
        lock = self._log.lock
        if not lock.acquire(timeout=_PATIENCE_SECONDS):
            return None
        try:
            if self._is_busy or self._log.is_flushing:
                return None
            self._is_busy = True
            try:
                return action()
            finally:
                self._is_busy = False
        finally:
            lock.release()

    def _look(self) -> Modelled:
        if self._log.events:
            self._log.flush()
        readiness = self._runtime.clock.readiness
        host = round(readiness(None) * 1e9)
        if host == self._modelled.host:
            return self._modelled
        end = max(map(readiness, list(self._log.tables.streams)), default=0.0)
        return Modelled(host, max(host, round(end * 1e9)))

    def _advance(self) -> bool:
        real = _real_ns() - self._read_at
        self._collect_frees()
        modelled, delays = self._look(), self._delays
        own, self._activity.frees = self._activity.frees * _FREE, 0
        if modelled.host != self._modelled.host:
            # The real time was gpufake's own, or cannot be told from it.
            self._modelled, self._moved_at = modelled, _real_ns()
            delays.add(_TICK if modelled.host < delays.reached + _TICK else 0, modelled)
        elif not self._is_bystander():
            delays.add(max(real - own, _TICK), modelled)
            self._read_at += real
            return True
        elif real >= _GAP:
            delays.add(_TICK, modelled)
        self._read_at = _real_ns()
        return True

    def _is_bystander(self) -> bool:
        """Whether another thread is launching, whose timings this one's waits must not stretch."""
        if self._activity.thread is None or _real_ns() - self._moved_at > _QUIET:
            return False
        return not self._is_launcher()

    def _is_launcher(self) -> bool:
        thread = self._activity.thread
        return thread is not None and thread == self._runtime.local.context.thread

    def _collect_frees(self) -> None:
        """PyTorch's are logged at its next call. Only in that thread is their order the same."""
        collect = getattr(sys.modules.get("gpufake.torch._state"), "collect_released", None)
        if collect is not None and self._is_launcher():
            collect()

    def _reach(self, moment: int) -> None:
        if moment > self.latest() and not self._is_bystander():
            self._delays.add(moment - self.latest(), self._modelled)
