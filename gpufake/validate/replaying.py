"""Judges a corpus's cases in a process of limited time and memory, since anyone may write one."""

from __future__ import annotations

import contextlib
import os
import resource
from collections.abc import Generator, Sequence
from typing import Any

import psutil

from gpufake.jobs import Pool
from gpufake.validate.cases import Case
from gpufake.validate.corpus import CorpusError
from gpufake.validate.faking import Faker
from gpufake.validate.judging import Judge, Verdict
from gpufake.validate.observing import Observation
from gpufake.validate.operations import all_operations
from gpufake.validate.oracles.base import Provenance
from gpufake.validate.oracles.pooled import start_workers

CASE_SECONDS = 20.0
#: Address space, beyond what the process has when it starts.
MAX_EXTRA_BYTES = 2 << 30


def replay(
    oracle: str, records: Sequence[tuple[Case, Observation]], pool: Pool | None = None
) -> Generator[tuple[Case, Verdict], None, None]:
    """A case that passes a limit ends the replay: no generator makes such a case."""
    tasks: Any = ((oracle, *record) for record in records)
    worker = start_workers(f"{__name__}:ReplayBackend", pool or 1, case_seconds=CASE_SECONDS)
    with contextlib.closing(worker):
        for (case, _), (_, answer) in zip(records, worker.observe(tasks), strict=True):
            if "verdict" not in answer:
                cause = answer["skipped"].removeprefix("the oracle ")
                raise CorpusError(f"cannot use the corpus: a case of {case.operation} {cause}")
            yield case, answer["verdict"]


def limit_memory() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each thread's buffers would count.
    limit = psutil.Process().memory_info().vms + MAX_EXTRA_BYTES
    with contextlib.suppress(ValueError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


class ReplayBackend:
    provenance = Provenance("replay", "gpufake")

    def __init__(self) -> None:
        all_operations()  # Known differences are declared beside the generators.
        self._faker = Faker()
        self._judges: dict[str, Judge] = {}
        limit_memory()

    def observe(self, task: tuple[str, Case, Observation]) -> dict[str, Any]:
        oracle, case, expected = task
        if oracle not in self._judges:
            self._judges[oracle] = Judge(oracle, self._faker)
        verdict = self._judges[oracle](case, expected)
        if verdict.difference and str(verdict.difference.actual).startswith("MemoryError"):
            return {"skipped": f"needs over {MAX_EXTRA_BYTES >> 30} GiB of memory"}
        return {"verdict": verdict}
