"""Starts, feeds and ends the two runs of the program."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Pipe

from gpufake.validate.oracles.base import OracleUnavailableError
from gpufake.validate.scripts.messages import FAKE, Answers, Job, Kind, Order, Setup, Step

# No more than a pipe takes in one piece, so neither run waits for input that the other holds up.
_INPUT_CHUNK = 4096


class Run:
    """One side's process, in a group of its own so that its children can be ended with it."""

    def __init__(self, job: Job) -> None:
        self.side = job.side
        self.connection, theirs = Pipe()
        lifeline, self._lifeline = os.pipe()
        standard_input, self.input = os.pipe()
        descriptors = [theirs.fileno(), lifeline]
        output = subprocess.DEVNULL if job.side == FAKE else None
        # With different hash seeds, the two runs would walk a set in different orders.
        defaults = {"PYTHONHASHSEED": str(job.seed)}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.side", *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=standard_input,
                stdout=output,
                stderr=output,
                env=defaults | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        os.close(lifeline)
        os.close(standard_input)
        self.tell(job)

    def await_ready(self) -> Setup:
        try:
            answer = self.connection.recv()
        except (EOFError, OSError):
            answer = f"the run on {self.side} did not start: it {self.await_exit().name}"
        if not isinstance(answer, Setup):
            raise OracleUnavailableError(answer)
        return answer

    def tell(self, message: Job | Order | Answers) -> None:
        with contextlib.suppress(OSError):  # A dead run is noticed when it is next read.
            self.connection.send(message)

    def next_step(self) -> Step:
        try:
            step: Step = self.connection.recv()
        except (EOFError, OSError):
            return self.await_exit()
        return step

    def await_exit(self) -> Step:
        status = self._process.wait()
        if status >= 0:
            return Step(Kind.END, f"exits with status {status}")
        names = {each.value: each.name for each in signal.Signals}
        return Step(Kind.CRASH, f"was killed by {names.get(-status, f'signal {-status}')}")

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.connection.close()
        os.close(self._lifeline)


def share_input(pipes: list[int]) -> None:
    """Copy standard input to each pipe in the background, and close them at its end."""

    def copy() -> None:
        # With this blocked, a background job's read of the terminal fails instead of stopping it.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
        with contextlib.suppress(OSError):
            while chunk := os.read(0, _INPUT_CHUNK):
                for pipe in pipes:
                    os.write(pipe, chunk)
        for pipe in pipes:
            os.close(pipe)

    threading.Thread(target=copy, daemon=True).start()
