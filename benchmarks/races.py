"""The race pass: its speed, its share of a dry run, and its growth.

    python benchmarks/races.py

Times are of the CPU, and leave out importing and compiling. Exits with status 1 if a target is
missed.
"""

from __future__ import annotations

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import gpufake
import gpufake.cupy as cp
from gpufake.analysis.races import RaceAnalysis
from gpufake.machine.events import Event
from gpufake.machine.log import CHUNK_SIZE, Tables

Program = Callable[[int], None]
#: Tables double as they fill, so time and memory do not grow quite evenly.
GROWTH_NOISE = 1.25


def ring(operations: int, count: int = 8) -> None:
    """Each stream works on an array of its own, and hands the result to the next."""
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(count)]
    arrays = [cp.ones((256, 256), "f") for _ in streams]
    cp.cuda.Device().synchronize()
    event = cp.cuda.Event()
    for step in range(operations // 8):
        own, previous = arrays[step % count], arrays[(step - 1) % count]
        with streams[step % count] as stream:
            work = cp.exp(own * 2 + 1) @ own
            work = cp.tanh(work - own) / 3
            stream.wait_event(event)
            cp.add(work, previous, out=own)
            event.record()


def thousand_streams(operations: int) -> None:
    ring(operations, 1000)


def _parts(slices: int, take: Callable[[Any, int], Any]) -> None:
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(8)]
    buffer = cp.empty((slices, slices), "u1")
    for index in range(slices):
        with streams[index % 8]:
            take(buffer, index).fill(1)


def rows(slices: int) -> None:
    _parts(slices, lambda buffer, index: buffer[index])


def columns(slices: int) -> None:
    _parts(slices, lambda buffer, index: buffer[:, index])


def run(program: Program, size: int, *, checked: bool = True, spy: Any = None) -> float:
    with gpufake.Machine() as machine:
        machine._reporter.races.checker.compiled = True
        consumers = machine._runtime.log.consumers
        if not checked:
            consumers.remove(machine._reporter.races)
        if spy is not None:
            consumers.append(spy)
            spy.source = machine._log.tables
        start = time.process_time()
        program(size)
        status = machine.report().status
        seconds = time.process_time() - start
    if status != "ok":
        raise RuntimeError(f"{program.__name__} is a correct program:\n{machine.report()}")
    return seconds


class Tape(list[Event]):
    def __init__(self) -> None:
        self.source, self.tables = Tables(), Tables()

    def consume(self, events: Iterator[Event]) -> None:
        self.extend(events)
        self.tables.streams.update(self.source.streams)
        self.tables.plans.update(self.source.plans)


def events_a_second() -> float:
    """Of the whole analysis: encoding the log, and the compiled pass."""
    tape = Tape()
    run(ring, 100_000, checked=False, spy=tape)
    chunks = [tape[at : at + CHUNK_SIZE] for at in range(0, len(tape), CHUNK_SIZE)]
    rates = []
    for _ in range(5):
        analysis = RaceAnalysis(tape.tables)
        analysis.checker.compiled = True
        start = time.process_time()
        for chunk in chunks:
            analysis.consume(iter(chunk))
        rates.append(len(tape) / (time.process_time() - start))
    return max(rates)


def overhead() -> float:
    pairs = [(run(ring, 50_000), run(ring, 50_000, checked=False)) for _ in range(7)]
    checked, unchecked = map(min, zip(*pairs, strict=True))
    return checked / unchecked - 1


def _cost(program: Program, size: int) -> tuple[float, float]:
    return run(program, size), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def grows_evenly(program: Program, size: int, *, flat: bool) -> bool:
    """Against a tenth of the size, each in a process of its own."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        small, large = (pool.apply(_cost, (program, each)) for each in (size // 10, size))
    growth = large[0] / small[0]
    print(
        f"{program.__name__}, {size // 10:,} to {size:,}: {small[0]:.2f} to {large[0]:.2f} s "
        f"({growth:.1f} times), {small[1]:.0f} to {large[1]:.0f} MB"
    )
    return growth <= 10 * GROWTH_NOISE and (not flat or large[1] <= small[1] * GROWTH_NOISE)


def main() -> int:
    run(ring, 1000)
    # First, since a forked process starts with this one's memory.
    met = [
        grows_evenly(ring, 10**7, flat=True),
        grows_evenly(thousand_streams, 10**6, flat=True),
        # Each slice that is under way has to be remembered.
        grows_evenly(rows, 10**5, flat=False),
        grows_evenly(columns, 10**5, flat=False),
    ]
    rate, share = events_a_second(), overhead()
    print(f"8 streams: {rate / 1e6:.2f} million log events a second (target 2)")
    print(f"checking adds {share:.0%} to a dry run (target 30%)")
    return 0 if all(met) and rate >= 2e6 and share <= 0.3 else 1


if __name__ == "__main__":
    sys.exit(main())
