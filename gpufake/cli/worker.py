"""The process that runs the program, and hands the report over however the program ends."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from types import TracebackType

from gpufake.cli import children, clocks
from gpufake.cli.child import Child
from gpufake.cli.gauges import Gauge, Gauges, Phase
from gpufake.cli.hooks import before_exec, before_exit, until_shutdown
from gpufake.cli.limiter import Limiter, LimitReached
from gpufake.cli.limits import Limits
from gpufake.cli.mailbox import Letter
from gpufake.cli.member import Member, with_room
from gpufake.cli.recovery import Recovery
from gpufake.cli.stop_signals import STOP_SIGNALS, before_dying_of, interrupt_again
from gpufake.cli.supervisor import interruptions_held
from gpufake.cli.tasks import Tasks
from gpufake.cli.usage import EXIT_FAILED, EXIT_SIGNAL_BASE, EXIT_USAGE, UsageError
from gpufake.errors import UnsupportedError
from gpufake.installation import install
from gpufake.machine import driver, journal
from gpufake.meta.storage import Storage
from gpufake.report.failures import Failure, Frame
from gpufake.report.formatting import plain_text
from gpufake.report.model import Report
from gpufake.sites import UNKNOWN_SITE, call_site, charge_thread_to


class Worker:
    def __init__(
        self, recovery: Recovery, limits: Limits, gauges: Gauges, *, shows_progress: bool
    ) -> None:
        settings, self._run, self._mailbox = recovery.settings, recovery.run, recovery.mailbox
        self._machine = install(settings.gpu, with_room(settings, self._run).gpus, settings.values)
        self.member = Member(
            self._machine, settings, self._run, lambda code: self._limiter.stop(code)
        )
        self.log = self._machine._log
        self._journal = journal.Writer(self.log, recovery.block, recovery.folder)
        #: False in forked children, and once there is nothing to report.
        self._reports = True
        self._child: Child | None = None
        self._tasks = Tasks(self._machine)
        self._main_is_running, self._has_finished = True, False
        children.bequeath(settings, self._run)
        self._gauges = gauges
        self._limiter = Limiter(self._machine, limits, gauges, self._hand_over)
        self._crash_file: int | None = None
        self._watch_every_ending()
        clocks.install(self._machine)
        self._limiter.start(shows_progress=shows_progress, stack_file=self._crash_file)

    def run(self, program: Callable[[], None], release_signals: Callable[[], None]) -> int:
        """Run the main thread. The interpreter then joins threads and runs exit handlers."""
        try:
            try:
                release_signals()
                program()
            finally:
                self._main_is_running = False
                if self._reports and self._limiter.is_reached:
                    self._limiter.wind_down()
        except UsageError as error:
            self._reports = False
            self._mailbox.send(error)
            return EXIT_USAGE
        except BaseException as error:
            if self._child is not None:
                self._child.on_uncaught(error)
            failure = self._explain(error)
            self._machine._failure = failure or self._machine._failure
            if failure is None or isinstance(error, SystemExit):
                raise
            if sys.excepthook is self._first_excepthook:
                _show(failure.traceback)
            else:
                sys.excepthook(type(error), error, error.__traceback__)
            is_interrupt = isinstance(error, KeyboardInterrupt)
            return EXIT_SIGNAL_BASE + signal.SIGINT if is_interrupt else EXIT_FAILED
        return 0

    def _explain(self, error: BaseException) -> Failure | None:
        failure = self._machine._explain(error)
        if failure is None or failure.status != "error" or not (cause := driver.cause_of(error)):
            return failure
        charge_thread_to(failure.frames[-1].site if failure.frames else UNKNOWN_SITE)
        lack = UnsupportedError(*cause)
        return replace(failure, status="unsupported", type=type(lack).__name__, message=str(lack))

    def _on_library_exit(self, error: UnsupportedError) -> None:
        if (failure := self._machine._explain(error)) is not None:
            self._machine._failure = failure
            _show(failure.traceback)

    def _watch_every_ending(self) -> None:
        atexit.register(self._send_report)  # Handlers run last to first, so the program's precede.
        before_exit(self._send_report)
        before_exec(self._on_exec)
        driver.exit_listeners.append(self._on_library_exit)
        self._first_excepthook = sys.excepthook
        self._show_unraisable = sys.unraisablehook
        sys.unraisablehook = until_shutdown(self._on_unraisable, self._show_unraisable)
        threading.excepthook = self._on_thread_error
        for number in STOP_SIGNALS:
            before_dying_of(number, self._on_stop_signal, self._is_analysing)
        if not faulthandler.is_enabled():
            self._crash_file = os.open(self._mailbox.crash_path, os.O_WRONLY | os.O_CREAT, 0o600)
            faulthandler.enable(self._crash_file, all_threads=False)
        os.register_at_fork(after_in_child=self._on_fork)

    def _send_report(self) -> None:
        if not self._reports:
            return
        if not (self._limiter.is_reached or self._machine._failure or self._has_finished):
            self._has_finished = True
            self.member.link.finish()
        with self.log.lock:
            if self._limiter.is_reached:
                return
            self._gauges[Gauge.PHASE] = Phase.REPORTING
        with interruptions_held():
            self._hand_over(self._last_report())
        self._gauges[Gauge.PHASE] = Phase.FINISHED

    def _last_report(self) -> Report:
        """Until the end, the program may still collect what its tasks raised."""
        report = self._machine.report()
        return replace(report, failure=report.failure or self._tasks.uncollected())

    def _hand_over(self, report: Report) -> None:
        exposure = self._machine._reporter.notes.exposure
        self._mailbox.send(Letter(report, exposure, self.member.place()))
        if report.figures != "complete":
            return
        self._journal.close()
        if self._run.timeline:
            self._mailbox.send_timeline(self._machine.timeline())

    def _on_exec(self) -> None:
        """What the process becomes is not seen. If the call fails, a later report replaces this."""
        if not self._reports:
            return
        with self.log.lock:
            if not self._limiter.is_reached:
                self._hand_over(replace(self._last_report(), figures="partial"))

    def _is_analysing(self) -> bool:
        with self.log.lock:
            return self.log.is_flushing

    def _on_stop_signal(self, number: int) -> None:
        site = call_site()
        frames = () if site is UNKNOWN_SITE else (Frame(site, ""),)
        self._machine._failure = Failure("interrupted", signal.Signals(number).name, "", frames)
        self._send_report()

    def _on_thread_error(self, details: threading.ExceptHookArgs) -> None:
        error = details.exc_value
        if error is None or isinstance(error, SystemExit) or self._limiter.is_reached:
            return
        if (failure := self._explain(error)) is None:
            return
        name = details.thread.name if details.thread else threading.get_ident()
        _show(f"Exception in thread {name}:\n{failure.traceback}")
        self._machine._failure = self._machine._failure or failure
        if failure.status != "unsupported":
            site = failure.frames[-1].site if failure.frames else UNKNOWN_SITE
            self._machine._runtime.note("thread-exception", "error", failure.type, site)

    def _on_unraisable(self, details: sys.UnraisableHookArgs) -> None:
        if isinstance(details.exc_value, LimitReached):
            self._limiter.on_dropped()
            return
        if not isinstance(details.exc_value, KeyboardInterrupt):
            self._show_unraisable(details)
            return
        _free_if_skipped(details.exc_traceback)
        if self._main_is_running:
            interrupt_again()
        else:
            self._machine._failure = self._machine._explain(details.exc_value)

    def _on_fork(self) -> None:
        if not self._reports:
            return
        self._reports = False
        self._journal.close()
        self._machine._start_afresh()
        self._child = Child(self._machine, self.member.settings, self._run, self._tasks)
        if self._crash_file is not None:
            faulthandler.disable()


def _free_if_skipped(traceback: TracebackType | None) -> None:
    """Run a storage's finaliser that was interrupted as it began, or its bytes would stay live."""
    if traceback is None or traceback.tb_lineno != traceback.tb_frame.f_code.co_firstlineno:
        return
    storage = traceback.tb_frame.f_locals.get("self")
    if isinstance(storage, Storage):
        storage.__del__()  # type: ignore[attr-defined]


def _show(traceback: str) -> None:
    # The program may have closed, removed or replaced the stream.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(plain_text(traceback))
        sys.stderr.flush()
