"""Advances the real run and the faked one together, an operation at a time."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable
from multiprocessing.connection import wait

from gpufake.validate.pytorch.catalogue import HOST
from gpufake.validate.scripts.comparison import USED_BYTES, Comparison
from gpufake.validate.scripts.messages import FAKE, Files, Job, Kind, Order, Runnable, Setup, Step
from gpufake.validate.scripts.processes import Run, share_input


class _CrashError(Exception):
    def __init__(self, side: str, step: Step) -> None:
        self.side, self.step = side, step


def compare_runs(
    program: Runnable, comparison: Comparison, gpu: str | None, new_files: Callable[[], Files]
) -> None:
    """Fills in `comparison`. However this returns or raises, both runs have ended."""
    seed = secrets.randbits(32)
    with contextlib.ExitStack() as stack:

        def start(side: str, setup: Setup | None = None, gpu: str | None = None) -> Run:
            if (files := None if side == "cuda" else new_files()) is not None:
                stack.callback(files.remove)
            job = Job(side, program, seed, files, setup, gpu)
            return stack.enter_context(contextlib.closing(Run(job)))

        real = start(comparison.oracle, gpu=gpu)
        comparison.setup = setup = real.await_ready()
        fake = start(FAKE, setup)
        fake.await_ready()
        share_input([real.input, fake.input])
        try:
            _follow(real, fake, comparison)
        except _CrashError as crash:
            comparison.end_in_crash(crash.side, crash.step)


def _follow(real: Run, fake: Run, comparison: Comparison) -> None:
    while comparison.status is None:
        steps = _lead(real, fake) if real.side == HOST else _advance(real, fake, Order.GO_ON)
        difference = comparison.first_difference(*steps)
        if difference is not None and difference.aspect == USED_BYTES:
            # Python collects cycles at different moments in the two processes.
            steps = _advance(real, fake, Order.COLLECT)
        comparison.judge(*steps)
    if comparison.status == "ok" and steps[0].kind is Kind.END:
        # Threads and exit handlers are still to run.
        for run in (fake, real):
            run.tell(Order.GO_ON)
            _unless_crashed(run, run.await_exit())


def _lead(real: Run, fake: Run) -> tuple[Step, Step]:
    """gpufake goes first, since the real run needs its answers."""
    fake.tell(Order.GO_ON)
    step = _unless_crashed(fake, fake.next_step())
    real.tell(step.answers or Order.GO_ON)
    return _unless_crashed(real, real.next_step()), step


def _advance(real: Run, fake: Run, order: Order) -> tuple[Step, Step]:
    steps: dict[Run, Step] = {}
    for run in (real, fake):
        run.tell(order)
    while pending := [run for run in (real, fake) if run not in steps]:
        ready = wait([run.connection for run in pending])
        for run in pending:
            if run.connection in ready:
                steps[run] = _unless_crashed(run, run.next_step())
    return steps[real], steps[fake]


def _unless_crashed(run: Run, step: Step) -> Step:
    if step.kind is Kind.CRASH:
        raise _CrashError(run.side, step)
    return step
