"""A few numbers in memory that the worker writes and the supervisor reads, with no system call."""

from __future__ import annotations

import enum
import mmap
import time


class Gauge(enum.IntEnum):
    OPERATIONS = 0
    STEPS = 1
    #: Bytes on the fullest GPU.
    ALLOCATED = 2
    PEAK = 3
    PHASE = 4
    #: Nudges that found the analyses at work. Their first run may compile code for many seconds.
    DELAYS = 5
    #: The supervisor sets it when the hub has ended the job.
    STOP = 6


class Phase(enum.IntEnum):
    RUNNING = 0
    REPORTING = 1
    #: The report has been sent, and the program is winding down.
    AT_LIMIT = 2
    FINISHED = 3


class Gauges:
    """Make it before the fork."""

    def __init__(self) -> None:
        self.start = time.monotonic()
        self._values = memoryview(mmap.mmap(-1, 8 * len(Gauge))).cast("q")

    def __getitem__(self, gauge: Gauge) -> int:
        return self._values[gauge]

    def __setitem__(self, gauge: Gauge, value: int) -> None:
        self._values[gauge] = value

    def seconds(self) -> float:
        return time.monotonic() - self.start
