"""Observes each case twice, in workers: as the truth, and on gpufake's device."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

from gpufake.jobs import Pool
from gpufake.validate.cases import Case
from gpufake.validate.observing import Observation
from gpufake.validate.operations import Operation
from gpufake.validate.oracles.base import Oracle, OracleUnavailableError, Provenance
from gpufake.validate.oracles.pooled import PooledOracle, start_workers
from gpufake.validate.oracles.workers import WorkerOracle
from gpufake.validate.pytorch import backends
from gpufake.validate.pytorch.backends import ListOperators, ListSamples, Run
from gpufake.validate.pytorch.catalogue import (
    HOST,
    STEERED_BY_VALUES,
    WORKLOADS,
    generated_operations,
)
from gpufake.validate.pytorch.host import backends as host

#: The key under which the truth carries gpufake's observation of the same case.
OURS = "ours"
_BATCH_SIZE = 100
#: The first sample that a worker is asked for also loads OpInfo's table.
_CASE_SECONDS = 120.0
#: What runs the truth, where that needs other processes, and what runs gpufake.
_BACKENDS: dict[str, tuple[type | None, type]] = {
    "torch-cpu": (None, backends.ShimBackend),
    "torch-cuda": (backends.GpuBackend, backends.ShimBackend),
    HOST: (host.NullBackend, host.ShimBackend),
}


def _workers(backend: type, jobs: int | Pool, gpu: str | None) -> WorkerOracle | PooledOracle:
    name = f"{backend.__module__}:{backend.__name__} {gpu or ''}"
    return start_workers(name, jobs, _BATCH_SIZE, _CASE_SECONDS)


def _answers(workers: Oracle, tasks: Any) -> Iterator[Observation]:
    for _, answer in workers.observe(tasks):
        if "unavailable" in answer:
            raise OracleUnavailableError(answer["unavailable"])
        yield answer


class TorchOracle(Oracle):
    """The sides are separate tasks even in one worker, so a crash is charged to the right one."""

    #: For each unit of an operation's weight.
    generated_cases_each = 25

    def __init__(self, name: str, jobs: int | Pool, gpu: str | None = None) -> None:
        """`gpu` is the key of the profile that torch-host poses as."""
        real, fake = _BACKENDS[name]
        with ExitStack() as stack:

            def start(backend: type) -> WorkerOracle | PooledOracle:
                return stack.enter_context(closing(_workers(backend, jobs, gpu)))

            with ThreadPoolExecutor(1) as thread:
                # Ctrl-C waits for the thread, and a pool's job ends only once the pool closes.
                early = None if isinstance(jobs, Pool) else thread.submit(start, fake)
                self._real = start(real) if real else None
                self._shim = early.result() if early else start(fake)
            self._stack = stack.pop_all()
        self.provenance = (self._real or self._shim).provenance

    def operations(self) -> list[Operation]:
        return [each for each in generated_operations().values() if each.family != WORKLOADS]

    def fit_to_run(self, cases: list[Case], seed: int, count: int | None) -> list[Case]:
        return cases[:count]

    def opinfo_operators(self) -> list[str]:
        task: Any = ListOperators()
        # Every worker will need the table, and they can all load it at once.
        for workers in filter(None, (self._real, self._shim)):
            workers.warm_up(task)
        return self._listed(self._shim, [task])

    def samples(self, wanted: Sequence[ListSamples]) -> list[Case]:
        return self._listed(self._shim, wanted)

    def _listed(self, workers: Oracle, tasks: Sequence[Any]) -> list[Any]:
        listed = []
        for task, answer in zip(tasks, _answers(workers, tasks), strict=True):
            if "listed" not in answer:
                raise OracleUnavailableError(f"{answer['skipped']} on {task}")
            listed += answer["listed"]
        return listed

    def observe(
        self, cases: Iterable[Case], deadline: float = math.inf
    ) -> Iterator[tuple[Case, Observation]]:
        """The truth starts no case after the deadline, however far ahead our own side is."""
        cases, second = itertools.tee(cases)
        cases, first = itertools.tee(
            itertools.takewhile(lambda _: time.monotonic() < deadline, cases)
        )
        if self._real is None:
            runs = (Run(case, device) for case in first for device in ("cpu", "cuda"))
            truths = ours = _answers(self._shim, runs)
        else:
            truths = _answers(self._real, (Run(case, "cuda", True) for case in first))
            ours = _answers(self._shim, (Run(case, "cuda", True) for case in second))
        for truth, our, case in zip(truths, ours, cases, strict=False):
            yield case, truth | {OURS: our}

    def close(self) -> None:
        self._stack.close()


class HostOracle(TorchOracle):
    """Its cases are those of the others at realistic sizes, and the workloads."""

    generated_cases_each = 6

    def operations(self) -> list[Operation]:
        everything = generated_operations().values()
        return [each for each in everything if each.name not in STEERED_BY_VALUES]

    def samples(self, wanted: Sequence[ListSamples]) -> list[Case]:
        assert self._real is not None
        return self._listed(self._real, wanted)

    def fit_to_run(self, cases: list[Case], seed: int, count: int | None) -> list[Case]:
        """A case that cannot be made large, or that crashes PyTorch on the way, is left out."""
        assert self._real is not None
        fitted: list[Case] = []
        remaining = iter(cases)
        while batch := list(itertools.islice(remaining, count and count - len(fitted))):
            answers = _answers(self._real, [host.Enlarge(case, seed) for case in batch])
            fitted += (case for answer in answers for case in answer.get("listed", ()))
        return fitted


def replay(
    provenance: Provenance, records: Sequence[tuple[Case, Observation]], pool: Pool | None = None
) -> Generator[tuple[Case, Observation], None, None]:
    """What `TorchOracle.observe` gave when the corpus was recorded, with our side run anew."""
    oracle = provenance.oracle
    backend = host.ReplayBackend if oracle == HOST else backends.ReplayBackend
    workers = _workers(backend, pool or 1, provenance.profile)
    try:
        runs = (Run(case, "cuda", oracle == "torch-cuda") for case, _ in records)
        for (case, truth), our in zip(records, _answers(workers, runs), strict=True):
            yield case, truth | {OURS: our}
    finally:
        workers.close()
