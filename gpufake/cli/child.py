"""Inside a child process: tells the supervisor that it uses the GPU, and at its end what it found.

A child that never touches the GPU, such as a DataLoader's worker, says nothing.
"""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from gpufake.analysis.findings import Finding
from gpufake.cli.hooks import before_exec, before_exit, until_shutdown
from gpufake.cli.mailbox import ChildLetter, Mailbox
from gpufake.cli.stop_signals import before_dying_of
from gpufake.cli.tasks import Tasks
from gpufake.errors import UnsupportedError
from gpufake.machine.events import Allocate, Event, Exhaust, Launch
from gpufake.machine.log import CHUNK_SIZE
from gpufake.report.failures import Failure, is_out_of_memory
from gpufake.session import Machine
from gpufake.sites import SITES, Site, call_site

_WORK = (Launch, Allocate, Exhaust)
#: How long a call into C may put off SIGTERM. The parent may be waiting, with no limit of its own.
_PATIENCE_SECONDS = 30


class Child:
    """It goes on to serve each process that is forked from this one."""

    def __init__(self, machine: Machine, mailbox: Mailbox, tasks: Tasks) -> None:
        self._machine, self._mailbox, self._tasks = machine, mailbox, tasks
        self._log = machine._runtime.log
        self._is_finalizing = sys.is_finalizing  # By then this module's globals may be gone.
        self._log.consumers.append(self)
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        atexit.register(self._on_exit)
        before_exit(self._on_sudden_exit)
        before_exec(lambda: self._finish(may_go_on=True))
        self._watch_exceptions()

    def _begin(self) -> None:
        # A thread of the parent, which a forked child lacks, may have been flushing.
        self._log.lock, self._log.is_flushing = threading.RLock(), False
        # The first work is told at once, since the process may be killed outright.
        self._log.chunk_size = 1
        self._inherited_events = len(self._log.events)
        self._name = os.urandom(8).hex()
        self._first_work: Site | None = None
        self._findings: tuple[Finding, ...] = ()
        self._failure: Failure | None = None
        self._is_at_work = self._is_finishing = self._is_over = False

    def consume(self, events: Iterator[Event]) -> None:
        if self._is_at_work or self._is_over or self._is_finalizing():
            return
        site = self._new_work(events)
        self._inherited_events = 0
        if site is None:
            return
        self._is_at_work, self._first_work = True, self._first_work or site
        self._log.chunk_size = CHUNK_SIZE
        self._send()
        # Only now, since a handler in Python delays the signal. A Pool ends its workers with it.
        before_dying_of(signal.SIGTERM, lambda _: self._finish(), self._is_busy, _PATIENCE_SECONDS)

    def _new_work(self, events: Iterable[Event]) -> Site | None:
        own = islice(events, self._inherited_events, None)
        return next((SITES[each.site] for each in own if isinstance(each, _WORK)), None)

    def on_uncaught(self, error: BaseException | None) -> None:
        """Any other exception is for the parent to judge, by the child's exit status."""
        if self._failure is None and error is not None and is_out_of_memory(error):
            self._failure = self._machine._explain(error)
            self._send()

    def _watch_exceptions(self) -> None:
        record, print_exc = UnsupportedError._listener, traceback.print_exc
        on_thread_error = threading.excepthook

        def forward_unsupported(error: UnsupportedError) -> None:
            """At once and even with no work, lest the failure be blamed on the program."""
            if record is not None:
                record(error)
            finding = Finding("unsupported", "error", str(error), (call_site(),))
            if finding not in self._findings:
                self._findings += (finding,)
                self._send()

        def watch_thread(details: threading.ExceptHookArgs) -> None:
            self.on_uncaught(details.exc_value)
            on_thread_error(details)

        @until_shutdown
        def watch_process() -> None:
            """This call is all that multiprocessing does about a process's uncaught exception."""
            error = sys.exception()
            catcher = error and error.__traceback__ and error.__traceback__.tb_frame
            if catcher and catcher.f_globals.get("__name__") == "multiprocessing.process":
                self.on_uncaught(error)

        @functools.wraps(print_exc)
        def watch_and_print(*arguments: Any, **options: Any) -> None:
            watch_process()
            print_exc(*arguments, **options)

        UnsupportedError._listener = until_shutdown(forward_unsupported)
        threading.excepthook, traceback.print_exc = watch_thread, watch_and_print

    def _on_exit(self) -> None:
        self.on_uncaught(getattr(sys, "last_value", None))
        self._finish()

    def _on_sudden_exit(self) -> None:
        self.on_uncaught(sys.exception())  # As in `try: work()`, `finally: os._exit(0)`.
        self._finish()

    def _is_busy(self) -> bool:
        """Whether the analyses are not fit to be read."""
        with self._log.lock:
            return self._log.is_flushing or self._is_finishing

    def _finish(self, *, may_go_on: bool = False) -> None:
        """An `exec` may fail. After any other ending, what daemon threads do is left out."""
        with self._log.lock:
            self._is_finishing = True
            try:
                self._failure = self._failure or self._tasks.uncollected()
                if self._is_at_work or self._new_work(self._log.events[:]):
                    self._log.flush()
                    found = self._machine._findings()
                    self._findings = tuple(each for each in found if each.severity != "note")
                    self._is_at_work, self._is_over = False, not may_go_on
                    self._log.chunk_size = 1 if may_go_on else CHUNK_SIZE
                    self._send()
                elif self._failure is not None:
                    self._send()
            finally:
                self._is_finishing = False

    def _send(self) -> None:
        letter = ChildLetter(self._first_work, self._is_at_work, self._findings, self._failure)
        self._mailbox.send_from_child(self._name, letter)
