"""Measures the real time that PyTorch's DataLoaders take, and how much of it a GPU would hide."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Final

from gpufake.cli.clocks.program_clock import Delays, ProgramClock
from gpufake.report.loading import DataLoading
from gpufake.session import Machine
from gpufake.torch._importing import when_imported

_NOTE: Final = "_gpufake_progress"


class _TimedIndex(int):
    """A worker sends it in place of a batch's number, so that the batch itself is untouched."""

    nanoseconds = 0


@dataclass
class _Progress:
    """Of one iterator."""

    #: The end of the modelled work, when it gave its last batch.
    end: int | None = None
    #: How far its workers have got ahead of the steps.
    lead: int = 0
    #: The workers' time for the batches that have arrived since. None if they send no times.
    arrived: int | None = None
    delays: Delays = field(default_factory=Delays)


class _Thread(threading.local):
    is_loading = False
    #: Of the latest fetch.
    nanoseconds = 0


def measure(machine: Machine, clock: ProgramClock) -> None:
    when_imported("torch.utils.data.dataloader", _Meter(machine, clock).patch)


class _Meter:
    def __init__(self, machine: Machine, clock: ProgramClock) -> None:
        self._machine, self._clock, self._thread = machine, clock, _Thread()

    def patch(self, module: ModuleType) -> None:
        fetch, worker = module._utils.fetch, module._utils.worker
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            fetcher.fetch = self._timing(fetcher.fetch)
        worker._worker_loop = self._sending_times(worker._worker_loop)
        parallel, base = module._MultiProcessingDataLoaderIter, module._BaseDataLoaderIter
        parallel._get_data = _receiving_times(parallel._get_data)
        base.__next__ = self._counting(base.__next__)

    def _timing(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(fetch)
        def timed(*arguments: Any, **options: Any) -> Any:
            start = _own_time()
            try:
                return fetch(*arguments, **options)
            finally:
                self._thread.nanoseconds = max(_own_time() - start, 0)

        return timed

    def _sending_times(self, loop: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(loop)
        def work(kind: Any, dataset: Any, indices: Any, results: Any, *rest: Any) -> None:
            put, thread = results.put, self._thread

            def put_with_time(result: Any) -> None:
                if type(result) is tuple and type(result[0]) is int:
                    index = _TimedIndex(result[0])
                    index.nanoseconds, thread.nanoseconds = thread.nanoseconds, 0
                    result = index, *result[1:]
                put(result)

            results.put = put_with_time
            loop(kind, dataset, indices, results, *rest)

        return work

    def _counting(self, next_batch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(next_batch)
        def counted(iterator: Any) -> Any:
            thread, clock = self._thread, self._clock
            if thread.is_loading:  # A dataset has a loader of its own, whose time is part of this.
                return next_batch(iterator)
            progress = vars(iterator).setdefault(_NOTE, _Progress())
            before, start = clock.modelled(), time.monotonic_ns()
            thread.is_loading, thread.nanoseconds = True, 0
            try:
                batch = next_batch(iterator)
            finally:
                thread.is_loading = False
                if progress.end is not None and before.end > progress.end:
                    # It feeds a GPU, so the program's rates should be those of the report.
                    clock.leave_out(time.monotonic_ns() - start)
            step = 0 if progress.end is None else before.end - progress.end
            progress.end = before.end
            if workers := iterator._num_workers:
                if progress.arrived is None:  # A subclass has workers of its own.
                    return batch
                spent, progress.arrived = progress.arrived // workers, 0
                lead = progress.lead + step - spent
                progress.lead = min(max(lead, 0), iterator._prefetch_factor * workers * step)
                starved = max(-lead, 0)
            else:
                # A dataset that is on the GPU is modelled, and its real time is gpufake's own.
                spent = thread.nanoseconds if clock.modelled().host == before.host else 0
                earlier = progress.delays.total
                progress.delays.add(spent, before)
                starved = progress.delays.total - earlier
            self._add(DataLoading(1, workers, spent / 1e9, starved / 1e9))
            return batch

        return counted

    def _add(self, batch: DataLoading) -> None:
        with self._machine._log.lock:
            reporter = self._machine._reporter
            reporter.data_loading = batch.plus(reporter.data_loading)


def _receiving_times(get_data: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(get_data)
    def receive(iterator: Any) -> Any:
        result = get_data(iterator)
        if isinstance(result[0], _TimedIndex):
            progress = vars(iterator).setdefault(_NOTE, _Progress())
            progress.arrived = (progress.arrived or 0) + result[0].nanoseconds
        return result

    return receive


def _own_time() -> int:
    """Real time, less this thread's waits for a core: there may be more workers than cores."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            waited = int(file.read().split()[1])
    except (OSError, ValueError, IndexError):
        waited = 0
    return time.monotonic_ns() - waited
