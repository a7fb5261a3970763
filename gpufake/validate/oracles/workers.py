"""An oracle that runs in other processes, so that it works in parallel and may crash."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait

from gpufake.jobs.processes import OwnedProcess
from gpufake.jobs.scope import POLL_SECONDS
from gpufake.validate.cases import Case
from gpufake.validate.observing import Observation
from gpufake.validate.oracles.base import Oracle, OracleUnavailableError, Provenance

#: Longer than any case takes, compiling its kernels included.
CASE_SECONDS = 60.0
_START_SECONDS = 180.0
# Batches finish out of order; this bounds how many wait behind a slow one.
BATCHES_AHEAD = 8


@dataclass
class _Batch:
    cases: list[Case]
    observations: list[Observation] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return len(self.observations) == len(self.cases)


class _Worker:
    """One process. It answers case by case, so the case that kills it is known."""

    def __init__(self, backend: str, case_seconds: float, check: Callable[[], None]) -> None:
        self._check = check
        self._case_seconds = case_seconds
        ours, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = OwnedProcess(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__package__}.serving",
                    backend,
                    str(theirs.fileno()),
                ],
                pass_fds=[theirs.fileno()],
                stdout=self._errors,
                stderr=self._errors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self.connection = Connection(ours.detach())
        self.batch: _Batch | None = None
        self.deadline = 0.0
        self._is_starting = True

    def await_ready(self) -> Provenance:
        self._is_starting = False
        deadline = time.monotonic() + _START_SECONDS
        try:
            while not self.connection.poll(POLL_SECONDS) and time.monotonic() < deadline:
                self._check()
            answer = self.connection.recv() if self.connection.poll() else None
        except (EOFError, OSError):
            answer = None
        if isinstance(answer, Provenance):
            return answer
        raise OracleUnavailableError(answer or f"the oracle did not start: {self._last_words()}")

    def _last_words(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]

    def give(self, batch: _Batch) -> None:
        self.batch, self.deadline = batch, time.monotonic() + self._case_seconds
        self.deadline += _START_SECONDS * self._is_starting
        with contextlib.suppress(OSError):  # A dead worker is noticed when it is next read.
            self.connection.send(batch.cases[len(batch.observations) :])

    def collect(self) -> str | None:
        """Take the answers that have come. Returns why the worker is lost, if it is."""
        while self.batch is not None and self.connection.poll():
            if self._is_starting:
                self.await_ready()
                self.deadline = time.monotonic() + self._case_seconds
                continue
            try:
                self.batch.observations.append(self.connection.recv())
            except (EOFError, OSError):
                return f"the oracle crashed ({self._cause_of_death()})"
            self.deadline = time.monotonic() + self._case_seconds
            if self.batch.is_done:
                self.batch = None
        if self.batch is not None and time.monotonic() > self.deadline:
            return f"the oracle hung for {self._case_seconds:g} s"
        return None

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if status < 0:
            return signal.Signals(-status).name
        return f"exit status {status}: {self._last_words()[:200]}".removesuffix(": ")

    def stop(self) -> None:
        self._process.end()
        self.connection.close()
        self._errors.close()


class WorkerOracle(Oracle):
    """Each worker makes `backend`, which is "module:class [ARG...]", and asks it to observe.

    `check` is called during every wait, and raises to give it up.
    """

    def __init__(
        self,
        backend: str,
        jobs: int,
        batch_size: int = 100,
        case_seconds: float | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._check = check
        self._case_seconds = case_seconds or CASE_SECONDS
        self._backend = backend
        self._batch_size = batch_size
        self._workers: list[_Worker] = []
        try:
            self._workers.extend(
                _Worker(backend, self._case_seconds, self._check) for _ in range(jobs)
            )
            self.provenance = [worker.await_ready() for worker in self._workers][0]  # noqa: RUF015
        except BaseException:
            self.close()
            raise

    def warm_up(self, task: Case) -> None:
        """Set every idle worker a task, without waiting. The answers are dropped."""
        for worker in self._workers:
            if worker.batch is None:
                worker.give(_Batch([task]))

    def observe(self, cases: Iterable[Case]) -> Iterator[tuple[Case, Observation]]:
        remaining = iter(cases)
        batches: deque[_Batch] = deque()
        while True:
            for worker in self._workers:
                has_room = len(batches) < BATCHES_AHEAD * len(self._workers)
                if worker.batch is None and has_room:
                    if not (chunk := list(itertools.islice(remaining, self._batch_size))):
                        break
                    batches.append(_Batch(chunk))
                    worker.give(batches[-1])
            busy = [worker.connection for worker in self._workers if worker.batch is not None]
            if not batches and not busy:
                return
            if batches and batches[0].is_done:
                batch = batches.popleft()
                yield from zip(batch.cases, batch.observations, strict=True)
            else:
                wait(busy, POLL_SECONDS)
            self._check()
            self._collect()

    def _collect(self) -> None:
        for position, worker in enumerate(self._workers):
            if (cause := worker.collect()) is None:
                continue
            batch = worker.batch
            assert batch is not None
            batch.observations.append({"skipped": cause, "crashed": True})
            worker.stop()
            # The others go on while it starts.
            replacement = self._workers[position] = _Worker(
                self._backend, self._case_seconds, self._check
            )
            if not batch.is_done:
                replacement.give(batch)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()
