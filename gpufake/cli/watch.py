"""Inside the supervisor: draws the progress, and kills a worker that cannot stop itself."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from gpufake.cli.gauges import Gauge, Gauges, Phase
from gpufake.cli.hub import Hub
from gpufake.cli.limits import Limits
from gpufake.cli.recovery import Recovery
from gpufake.cli.status_line import StatusLine
from gpufake.report.formatting import counted, format_bytes

#: Asks the worker's main thread to look at the limits. Programs leave this signal alone.
NUDGE = signal.SIGURG
#: How long a program may take over its `finally` blocks.
UNWIND_SECONDS = 2.0

_TICK_SECONDS = 0.2
#: Short runs show no progress.
_FIRST_DRAWN_SECONDS = 0.5
#: How long a worker that is past a limit may stay in each phase.
_PATIENCE = {
    Phase.RUNNING: 3.0,
    Phase.REPORTING: 60.0,
    Phase.AT_LIMIT: UNWIND_SECONDS + 3.0,
    Phase.FINISHED: 3.0,
}


class Watch:
    def __init__(
        self, limits: Limits, gauges: Gauges, line: StatusLine | None, recovery: Recovery, hub: Hub
    ) -> None:
        self._recovery, self._hub = recovery, hub
        self._limits, self._gauges, self._line = limits, gauges, line
        self._phase_began: dict[Phase, float] = {}
        self.has_killed = self.worker_has_ended = False

    @contextlib.contextmanager
    def over(self, worker: int, witness: int) -> Iterator[None]:
        self._hub.descendants.ignored.add(witness)
        done = threading.Event()
        # Ctrl-Z waits for the next tick, which first gives the terminal back.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
        thread = threading.Thread(target=self._keep_watch, args=(worker, done))
        thread.start()
        try:
            with self._recovery.keeping_up(), self._hub.serving():
                yield
        finally:
            done.set()
            thread.join()
            if self._line is not None:
                self._line.hide()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @property
    def killed_at_timeout(self) -> bool:
        return self.has_killed and not self._gauges[Gauge.STOP]

    def has_ranks_to_wait_for(self) -> bool:
        return self._hub.live_ranks > 0 and not self._is_late()

    def _is_late(self) -> bool:
        timeout = self._limits.timeout
        return bool(self._gauges[Gauge.STOP]) or (
            timeout is not None and self._gauges.seconds() >= timeout
        )

    def _keep_watch(self, worker: int, done: threading.Event) -> None:
        while not done.wait(_TICK_SECONDS):
            with contextlib.suppress(ProcessLookupError):
                self._enforce(worker)
            if signal.SIGTSTP in signal.sigpending():
                if self._line is not None:
                    self._line.hide()
                signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
                signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
            elif self._line is not None and self._gauges.seconds() >= _FIRST_DRAWN_SECONDS:
                self._line.show(self._progress())

    def _enforce(self, worker: int) -> None:
        phase, now = Phase(self._gauges[Gauge.PHASE]), self._gauges.seconds()
        if self.worker_has_ended or not (self._is_late() or phase == Phase.AT_LIMIT):
            return
        waited = now - self._phase_began.setdefault(phase, now)
        is_busy = phase == Phase.RUNNING and self._gauges[Gauge.DELAYS] > 0
        if waited > _PATIENCE[Phase.REPORTING if is_busy else phase]:
            self.has_killed = True
            os.kill(worker, signal.SIGKILL)
        elif (waited > 0 or self._gauges[Gauge.STOP]) and phase != Phase.FINISHED:
            os.kill(worker, NUDGE)

    def _progress(self) -> str:
        gauges, limits = self._gauges, self._limits
        parts = [counted(gauges[Gauge.OPERATIONS], "operation")]
        if limits.max_steps is not None:
            parts.append(f"step {gauges[Gauge.STEPS]:,} of {limits.max_steps:,}")
        elif gauges[Gauge.STEPS]:
            parts.append(counted(gauges[Gauge.STEPS], "step"))
        held, peak = (format_bytes(gauges[each]) for each in (Gauge.ALLOCATED, Gauge.PEAK))
        parts.append(f"{held} (peak {peak})")
        of = "" if limits.timeout is None else f" of {limits.timeout:g}"
        return f"gpufake: {', '.join(parts)}, {int(gauges.seconds())}{of} s"
