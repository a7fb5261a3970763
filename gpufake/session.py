"""`Machine`: a runtime wired to its analyses."""

from __future__ import annotations

import os
from types import TracebackType
from typing import Self

from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.findings import NoteAnalysis
from gpufake.analysis.memory import MemoryAnalysis
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.machine.values import PLACEHOLDER_LIMITS
from gpufake.meta.device import Device

VALUE_MODES = ("placeholder",)
MAX_GPUS = 64


class Machine:
    """A pretend computer. Inside `with machine:`, every thread's GPU work goes to it.

    `gpu` is the name of a built-in profile or the path of a profile file.
    """

    def __init__(
        self,
        gpu: str | os.PathLike[str] | GpuProfile = "h100",
        gpus: int = 1,
        values: str = "placeholder",
    ) -> None:
        if type(gpus) is not int or not 1 <= gpus <= MAX_GPUS:
            raise ValueError(f"gpus must be a whole number from 1 to {MAX_GPUS}, not {gpus!r}")
        if values not in VALUE_MODES:
            raise ValueError(f"values must be one of {', '.join(VALUE_MODES)}, not {values!r}")
        profiles = [load_profile(gpu)] * gpus
        self._values = values
        self._memory = MemoryAnalysis(gpus)
        self._clock = ClockAnalysis(profiles)
        self._notes = NoteAnalysis()
        consumers = (self._memory, self._clock, self._notes)
        self._runtime = Runtime(profiles, PLACEHOLDER_LIMITS, consumers, self._clock)
        self._outer: list[Runtime | None] = []

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(self._runtime.gpus)

    def __enter__(self) -> Self:
        self._outer.append(ACTIVE.switch(self._runtime))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        ACTIVE.switch(self._outer.pop())


def _start_default() -> Runtime:
    return Machine().__enter__()._runtime


ACTIVE.start_default = _start_default
