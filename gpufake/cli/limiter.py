"""Inside the worker: keeps the gauges current, and ends the program at a limit.

The report is sent at the moment of the limit, so nothing that the program does about being
stopped can change it. The program then gets a short while to unwind.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import NoReturn

from gpufake.analysis.findings import Finding
from gpufake.cli.gauges import Gauge, Gauges, Phase
from gpufake.cli.limits import Limits
from gpufake.cli.program import Program
from gpufake.cli.supervisor import interruptions_held
from gpufake.cli.watch import NUDGE, UNWIND_SECONDS
from gpufake.machine.ranks import link
from gpufake.report.model import Report
from gpufake.session import Machine
from gpufake.sites import Site, innermost_of
from gpufake.torch import _steps

_TICK_SECONDS = 0.2
#: Looking at the machine takes at most one part in this many of the program's time.
_IDLE_RATIO = 50
_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_exit = os._exit


class LimitReached(SystemExit):
    """As an exit, it passes `except Exception` and ends a thread in silence."""


class Limiter:
    def __init__(
        self, machine: Machine, limits: Limits, gauges: Gauges, send: Callable[[Report], None]
    ) -> None:
        self._machine, self._log = machine, machine._runtime.log
        self._limits, self._gauges, self._send = limits, gauges, send
        self._process, self._main = os.getpid(), threading.get_ident()
        self._is_watching = self._main_was_told = False
        self._winding_down = threading.Lock()
        self.is_reached = False

    def start(self, *, shows_progress: bool, stack_file: int | None) -> None:
        """`stack_file` gets the stack of a program that runs no Python at the timeout."""
        _steps.listeners.append(self._on_step)
        signal.signal(NUDGE, self._on_nudge)
        if self._limits != Limits() and stack_file is not None:
            faulthandler.register(NUDGE, stack_file, all_threads=False, chain=True)
        if shows_progress or self._limits.timeout is not None:
            self._start_watching()

    def stop(self, status: int) -> NoReturn:
        """The hub has ended the job, of which this process is a rank."""
        self._reach(None, threading.get_ident())
        self.wind_down()

    def wind_down(self) -> NoReturn:
        """Exit as Python does, but wait for no thread or child process of the program."""
        if not self._winding_down.acquire(blocking=False):
            threading.Event().wait()
        try:
            if (processes := sys.modules.get("multiprocessing")) is not None:
                for child in processes.active_children():
                    child.terminate()
            flush_files()  # First too, in case a handler never returns.
            if not _is_in_exit_handler(sys._current_frames().get(self._main)):
                atexit._run_exitfuncs()
            flush_files()
        finally:
            _exit(0)

    def _on_step(self) -> None:
        if os.getpid() != self._process:
            return
        if self.is_reached:  # The program has caught the exception, and gone on.
            if self._main_was_told and threading.get_ident() == self._main:
                self.wind_down()
            raise LimitReached
        with self._log.lock:
            self._gauges[Gauge.STEPS] += 1
            if self._gauges[Gauge.STEPS] != self._limits.max_steps:
                return
        if link.active is not None and link.active.rank is not None:
            link.active.reach_limit()
        with self._log.lock:
            self._reach("max-steps", threading.get_ident())
            self._main_was_told = threading.get_ident() == self._main
        self._start_watching()
        raise LimitReached

    def _on_nudge(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:
            return
        if self._log.is_flushing:  # The analyses are not fit to be read. Another nudge will come.
            self._gauges[Gauge.DELAYS] += 1
            return
        if self._is_late() and not self.is_reached:
            self._reach("timeout", self._main)
        if self._gauges[Gauge.STOP] and not self.is_reached:
            self._reach(None, self._main)
            self._start_watching()
        if self.is_reached and not self._main_was_told and not self._winding_down.locked():
            self._main_was_told = True
            if _is_in_program(frame):
                raise LimitReached
            self.wind_down()

    def on_dropped(self) -> None:
        """Python ignores an exception that lands in a finaliser, so it must be raised again."""
        self._main_was_told = False

    def _is_late(self) -> bool:
        return self._limits.timeout is not None and self._gauges.seconds() >= self._limits.timeout

    def _reach(self, limit: str | None, thread: int) -> None:
        """With no limit, the supervisor says why the run has ended."""
        with self._log.lock, interruptions_held():
            if self._gauges[Gauge.PHASE] != Phase.RUNNING:
                return
            self._gauges[Gauge.PHASE] = Phase.REPORTING
            try:
                report = self._machine._report_amid_threads()
                # Only now, since holding a frame keeps its arrays alive, and may raise the peak.
                if limit is not None:
                    sites = users_line(sys._current_frames().get(thread))
                    report = at_limit(report, self._limits, limit, sites)
                self._send(report)
            finally:
                self.is_reached = True
                self._gauges[Gauge.PHASE] = Phase.AT_LIMIT

    def _start_watching(self) -> None:
        if self._is_watching:
            return
        self._is_watching = True
        lock = self._log.lock  # A forked child must not find it held by a thread that it lacks.
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
        # A bare thread, which `threading` does not show to the program, and which takes no signal.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(self._watch, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _watch(self) -> None:
        timeout, next_look = self._limits.timeout, 0.0
        while not self.is_reached and self._gauges[Gauge.PHASE] != Phase.FINISHED:
            now = self._gauges.seconds()
            left = _TICK_SECONDS if timeout is None or now > timeout else timeout - now
            time.sleep(min(left, _TICK_SECONDS))
            if self._is_late():
                # The main thread is asked first, since it cannot be at work while it reports.
                signal.pthread_kill(self._main, NUDGE)
                time.sleep(_TICK_SECONDS)
                self._reach("timeout", self._main)
            elif now >= next_look:
                began = time.thread_time()
                self._look()
                next_look = now + _IDLE_RATIO * (time.thread_time() - began)
        if self.is_reached:
            self._unwind_main()

    def _look(self) -> None:
        with self._log.lock:
            if self._gauges[Gauge.PHASE] != Phase.RUNNING:
                return
            self._log.flush()
            devices = self._machine._reporter.memory.devices
            self._gauges[Gauge.OPERATIONS] = self._machine._reporter.clock.breakdown().launches
            self._gauges[Gauge.ALLOCATED] = max(each.allocated for each in devices)
            self._gauges[Gauge.PEAK] = max(each.peak_allocated for each in devices)

    def _unwind_main(self) -> NoReturn:
        end = time.monotonic() + UNWIND_SECONDS
        while time.monotonic() < end:
            if not self._main_was_told:
                signal.pthread_kill(self._main, NUDGE)
            time.sleep(_TICK_SECONDS / 10)
        self.wind_down()


def at_limit(report: Report, limits: Limits, limit: str, sites: tuple[Site, ...]) -> Report:
    note = Finding("limit", "note", limits.reason(limit), sites)
    return replace(report, findings=(*report.findings, note, *_too_few_steps(limit)), limit=limit)


def _too_few_steps(limit: str) -> tuple[Finding, ...]:
    if not (names := ", ".join(_steps.yet_to_step_twice())):
        return ()
    message = f"the peak may be too low, since the run ended before a second step of {names}"
    advice = (
        "An optimizer makes its state in its first step, so a loop peaks only after that. "
        f"Raise --{limit} until each optimizer has made two."
    )
    return (Finding("few-steps", "warning", message, (), advice=advice),)


def users_line(frame: FrameType | None) -> tuple[Site, ...]:
    """The launcher script, which lies beyond the program's frames, is not the user's."""
    stack = []
    while frame is not None and frame.f_globals.get("__name__") != Program.__module__:
        stack.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return (site,) if (site := innermost_of(stack)) else ()


def _is_in_program(frame: FrameType | None) -> bool:
    """Whether the main thread has yet to return from the program."""
    while frame is not None and frame.f_globals.get("__name__") != Program.__module__:
        frame = frame.f_back
    return frame is not None


def _is_in_exit_handler(frame: FrameType | None) -> bool:
    """Any other stack of the main thread starts in the launcher, or in the wait for threads."""
    while frame is not None and frame.f_back is not None:
        frame = frame.f_back
    starts = ("<module>", "_run_module_as_main", "_shutdown")
    return frame is None or frame.f_code.co_name not in starts


def flush_files() -> None:
    for each in gc.get_objects():
        if issubclass(type(each), _BUFFERED_FILES):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                each.flush()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            stream.flush()  # type: ignore[union-attr]
