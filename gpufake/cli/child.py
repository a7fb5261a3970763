"""Inside a child process: tells the supervisor that it uses the GPU, and at its end what it did.

A child that is no rank and never touches the GPU, such as a DataLoader's worker, says nothing.
"""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import threading
import traceback
from dataclasses import replace
from typing import Any, NoReturn

from gpufake.advise.survey import survey_if_asked
from gpufake.analysis.findings import Finding
from gpufake.cli import children, clocks, launcher
from gpufake.cli.children import Run
from gpufake.cli.hooks import before_exec, before_exit, until_shutdown
from gpufake.cli.limiter import at_limit, flush_files, users_line
from gpufake.cli.limits import Limits
from gpufake.cli.mailbox import ChildLetter, Mailbox
from gpufake.cli.member import Member, visible_gpus, with_room
from gpufake.cli.program import Program
from gpufake.cli.stop_signals import before_dying_of
from gpufake.cli.tasks import Tasks
from gpufake.cli.usage import EXIT_FAILED, UsageError
from gpufake.cupy._imports import install_import_hook
from gpufake.errors import UnsupportedError
from gpufake.machine import driver, torchrun
from gpufake.machine.events import Allocate, Event, Exhaust, Launch
from gpufake.machine.settings import MAX_GPUS, Settings
from gpufake.numba import _import_hook as numba_hook
from gpufake.report.failures import Failure, is_out_of_memory
from gpufake.report.model import Report
from gpufake.session import Machine, start_default
from gpufake.sites import SITES, Site, call_site
from gpufake.torch import _import_hook, _steps

_WORK = (Launch, Allocate, Exhaust)
#: How long a call into C may put off SIGTERM. The parent may be waiting, with no limit of its own.
_PATIENCE_SECONDS = 30
#: These catch a process's exception, format it and exit.
_CATCHERS = ("multiprocessing.process", "torch.multiprocessing.spawn")
_exit = os._exit


def inherit() -> None:
    """Start the machine that was bequeathed. A child does this on first looking for a library."""
    settings, run = children.inheritance()
    if settings is not None and run is not None:
        asked = min(torchrun.stated_ranks_on_node(), MAX_GPUS) * run.may_grow
        settings = replace(settings, gpus=len(visible_gpus(run)) or max(settings.gpus, asked))
    machine = start_default(with_room(settings, run) if settings and run else settings).owner
    install_import_hook()
    driver.stand_in()
    if settings is not None and run is not None:
        line = Child(machine, settings, run, Tasks(machine)).member.link
        clocks.install(machine)
        if place := os.environ.pop(children.LAUNCH_VARIABLE, ""):
            launch, line.rank, size = map(int, place.split(","))
            line.launch = launch, line.rank, size
    _import_hook.install_import_hook()
    numba_hook.install_import_hook()
    survey_if_asked(machine._log)


class Child:
    """It goes on to serve each process that is forked from this one."""

    def __init__(self, machine: Machine, settings: Settings, run: Run, tasks: Tasks) -> None:
        self._machine, self._run, self._tasks = machine, run, tasks
        self._mailbox, self._log = Mailbox(run.mailbox), machine._log
        self._begin(settings)
        os.register_at_fork(after_in_child=self._on_fork)
        atexit.register(self._on_exit)
        before_exit(self._on_sudden_exit)
        before_exec(lambda: self._finish(may_go_on=True))
        _steps.listeners.append(self._on_step)
        launcher.forked_runners[:] = [self._be_rank]
        self._watch_exceptions()

    def _on_fork(self) -> None:
        self._machine._start_afresh()
        self._begin(self.member.settings)

    def _begin(self, settings: Settings) -> None:
        self.member = Member(self._machine, settings, self._run, self._stop)
        self._name = os.urandom(8).hex()
        self._first_work: Site | None = None
        self._lacks: tuple[Finding, ...] = ()
        self._failure: Failure | None = None
        self._steps = 0
        self._is_at_work = self._is_finishing = self._is_over = False
        self._watch_for_work()

    def _watch_for_work(self) -> None:
        if self._on_event not in self._log.watchers:
            self._log.watchers.append(self._on_event)

    def _on_event(self, event: Event) -> None:
        """The first work is told at once, since the process may be killed outright."""
        if not isinstance(event, _WORK) or self._is_at_work or self._is_over:
            return
        self._is_at_work, self._first_work = True, self._first_work or SITES[event.site]
        self._log.watchers = [each for each in self._log.watchers if each != self._on_event]
        self._send()
        # Only now, since a handler in Python delays the signal. A Pool ends its workers with it.
        self._report_on_sigterm()

    def _report_on_sigterm(self) -> None:
        before_dying_of(signal.SIGTERM, lambda _: self._finish(), self._is_busy, _PATIENCE_SECONDS)

    def _be_rank(self, program: Program) -> NoReturn:
        """Run it, and end as Python would, without returning to the launcher's code."""
        status = EXIT_FAILED
        try:
            self._report_on_sigterm()
            try:
                program.run()
                status = 0
            except BaseException as error:
                status = self._status_after(error)
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            flush_files()
        finally:
            _exit(status)

    def _status_after(self, error: BaseException) -> int:
        if isinstance(error, UsageError):
            self._mailbox.send(error, "usage")
            return EXIT_FAILED
        self.on_uncaught(error)
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            return error.code or 0
        if self._failure is not None:
            text = self._failure.traceback or f"{self._failure.message}\n"
            lines = text.splitlines(keepends=True)
            sys.stderr.write("".join(f"[rank{self.member.link.rank}]: {each}" for each in lines))
        return EXIT_FAILED

    def on_uncaught(self, error: BaseException | None) -> None:
        """Any other exception of a process that is no rank is for its parent to judge."""
        is_rank = self.member.link.rank is not None
        if self._failure is None and error is not None and (is_rank or is_out_of_memory(error)):
            self._failure = self._machine._explain(error)
            self._send()

    def _on_step(self) -> None:
        self._steps += 1
        if self._steps == self._run.max_steps:
            self.member.link.reach_limit()
            self._stop(0)

    def _stop(self, status: int) -> NoReturn:
        """The hub has ended the job. What the program would do next has no part in it."""
        try:
            self._finish()
            flush_files()
        finally:
            _exit(status)

    def _watch_exceptions(self) -> None:
        record, on_thread_error = UnsupportedError._listener, threading.excepthook

        def forward_unsupported(error: UnsupportedError) -> None:
            """At once and even with no work, lest the failure be blamed on the program."""
            if record is not None:
                record(error)
            finding = Finding("unsupported", "error", str(error), (call_site(),))
            if finding not in self._lacks:
                self._lacks += (finding,)
                self._send()

        def watch_thread(details: threading.ExceptHookArgs) -> None:
            if details.exc_value is not None and is_out_of_memory(details.exc_value):
                self.on_uncaught(details.exc_value)
            on_thread_error(details)

        @until_shutdown
        def watch_process() -> None:
            error = sys.exception()
            catcher = error and error.__traceback__ and error.__traceback__.tb_frame
            if catcher and catcher.f_globals.get("__name__") in _CATCHERS:
                self.on_uncaught(error)

        def watching(original: Any) -> Any:
            @functools.wraps(original)
            def watch_and_format(*arguments: Any, **options: Any) -> Any:
                watch_process()
                return original(*arguments, **options)

            return watch_and_format

        UnsupportedError._listener = until_shutdown(forward_unsupported)
        threading.excepthook = watch_thread
        traceback.print_exc = watching(traceback.print_exc)
        traceback.format_exc = watching(traceback.format_exc)

    def _on_exit(self) -> None:
        self.on_uncaught(getattr(sys, "last_value", None))
        self._end()

    def _on_sudden_exit(self) -> None:
        error = sys.exception()  # As in `try: work()`, `finally: os._exit(0)`.
        self.on_uncaught(error if error is not None and is_out_of_memory(error) else None)
        self._end()

    def _end(self) -> None:
        if self._failure is None and not self._is_over:
            self.member.link.finish()
        self._finish()

    def _is_busy(self) -> bool:
        """Whether the analyses are not fit to be read."""
        with self._log.lock:
            return self._log.is_flushing or self._is_finishing

    def _finish(self, *, may_go_on: bool = False) -> None:
        """An `exec` may fail. After any other ending, what daemon threads do is left out."""
        with self._log.lock:
            if self._is_over:
                return
            self._is_finishing = True
            try:
                self._failure = self._failure or self._tasks.uncollected()
                if self.member.link.has_withdrawn:
                    self._is_at_work, self._is_over = False, True
                    self._send()
                    self.member.give_back_memory()
                elif self._first_work is not None or self.member.link.rank is not None:
                    report = self._report()
                    self._is_at_work, self._is_over = False, not may_go_on
                    self._send(report)
                    self.member.give_back_memory()
                elif self._failure is not None:
                    self._send()
                if may_go_on:
                    self._watch_for_work()
            finally:
                self._is_finishing = False

    def _report(self) -> Report:
        self._machine._failure = self._failure
        report = self._machine._report_amid_threads()
        if self._steps == self._run.max_steps:
            report = at_limit(report, Limits(self._steps), "max-steps", users_line(sys._getframe()))
        if (trace := self._machine._reporter.trace) is not None:
            rank = self.member.link.rank
            title = f"process {os.getpid()}" if rank is None else f"rank {rank}"
            number = os.getpid() if rank is None else rank + 1
            self._mailbox.send_timeline(trace.events(title, number), self._name)
        return replace(report, steps=self._steps)

    def _send(self, report: Report | None = None) -> None:
        state = self._first_work, self._is_at_work, self._lacks, self._failure
        self._mailbox.send_from_child(self._name, ChildLetter(*state, self.member.place(), report))
