"""Splits the process in two, so that one is left to report however the other ends."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from gpufake.cli.descendants import kill_with_descendants
from gpufake.cli.watch import Watch

INTERRUPTIONS = ("SIGINT", "SIGTERM", "SIGHUP")
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
# A signal for a whole process group reaches its members one after another.
_GROUP_DELIVERY_SECONDS = 0.02


@contextlib.contextmanager
def interruptions_held() -> Iterator[None]:
    """An impatient second Ctrl-C must not cost the report."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.Signals[n] for n in INTERRUPTIONS})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Supervisor:
    """From its creation, signals are held back in both processes until each calls `release`."""

    def __init__(self) -> None:
        self._signals = {signal.Signals[name] for name in (*_FORWARDED, "SIGCHLD")}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        self._worker = 0
        self.was_interrupted = False

    def fork(self) -> bool:
        """Returns twice: True in the worker, and False in the supervisor."""
        # Where SIGCHLD is ignored, the system discards it and the worker's exit status too.
        previous = signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._worker = os.fork()
        if not self._worker:
            signal.signal(signal.SIGCHLD, previous)
        return not self._worker

    def release(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait(self, if_killed: Callable[[], None], watch: Watch) -> int:
        """Pass signals on until the worker ends. Returns its exit code, or minus its signal.

        If this process is killed meanwhile, so is the program, and `if_killed` is called.
        """
        witness = _Witness(self._worker, if_killed)
        with watch.over(self._worker, witness.pid):
            while True:
                number = signal.sigwait(self._signals)
                self.was_interrupted |= signal.Signals(number).name in INTERRUPTIONS
                if (code := self._reap(witness)) is not None:
                    break
                if number != signal.SIGCHLD and not witness.also_got(number):
                    os.kill(self._worker, number)
            watch.worker_has_ended = True
            while code == 0 and not self.was_interrupted and watch.has_ranks_to_wait_for():
                if caught := signal.sigtimedwait(self._signals, _GROUP_DELIVERY_SECONDS):
                    self.was_interrupted |= signal.Signals(caught.si_signo).name in INTERRUPTIONS
        witness.dismiss()
        return code

    def _reap(self, witness: _Witness) -> int | None:
        """The worker's code, if it has ended. The program's orphans are children here too."""
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._worker:
                return os.waitstatus_to_exitcode(ended[1])
            witness.is_gone |= ended[0] == witness.pid
        return None

    def stand_down(self) -> None:
        """Drop the signals that were meant for the worker, and let new ones end this process."""
        for number in self._signals:
            previous = signal.signal(number, signal.SIG_IGN)
            if previous is not signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        self.release()


class _Witness:
    """An idle process beside the worker.

    Ctrl-C goes to the whole process group, and passing it on would interrupt the program's own
    clean-up with a second one. A signal that the witness got too is of that kind. The witness
    also outlives a supervisor that is killed, and ends the worker then.
    """

    def __init__(self, worker: int, if_killed: Callable[[], None]) -> None:
        questions, self._questions = os.pipe()
        self._answers, answers = os.pipe()
        self.pid, self.is_gone = os.fork(), False
        if not self.pid:
            os.close(self._questions)
            self._serve(questions, answers, worker, if_killed)
        os.close(questions)
        os.close(answers)

    def also_got(self, number: int) -> bool:
        time.sleep(_GROUP_DELIVERY_SECONDS)
        try:
            os.write(self._questions, bytes([number]))
        except BrokenPipeError:
            return False
        return os.read(self._answers, 1) == b"y"

    def dismiss(self) -> None:
        if not self.is_gone:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        os.close(self._questions)
        os.close(self._answers)

    @staticmethod
    def _serve(
        questions: int, answers: int, worker: int, if_killed: Callable[[], None]
    ) -> NoReturn:
        try:
            while question := os.read(questions, 1):
                if is_pending := question[0] in signal.sigpending():
                    signal.sigwait({question[0]})
                os.write(answers, b"y" if is_pending else b"n")
            kill_with_descendants(worker)
            if_killed()
        finally:
            os._exit(0)
