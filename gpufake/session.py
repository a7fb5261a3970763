"""`Machine`: a runtime wired to its analyses."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from types import TracebackType
from typing import Self

from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.findings import NoteAnalysis
from gpufake.analysis.memory import MemoryAnalysis
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.machine.settings import Settings
from gpufake.machine.values import PLACEHOLDER_LIMITS
from gpufake.meta.device import Device
from gpufake.report.failures import Failure, failure_from
from gpufake.report.model import DeviceReport, Report

_starting_default = threading.RLock()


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
        self._settings = Settings(load_profile(gpu), gpus, values)
        profiles = [self._settings.gpu] * gpus
        self._memory = MemoryAnalysis(gpus)
        self._clock = ClockAnalysis(profiles)
        self._notes = NoteAnalysis()
        consumers = (self._memory, self._clock, self._notes)
        self._runtime = Runtime(profiles, PLACEHOLDER_LIMITS, consumers, self._clock)
        self._outer: list[Runtime | None] = []
        self._failure: Failure | None = None

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(self._runtime.gpus)

    def report(self) -> Report:
        """All that has happened so far. Later work does not change a report."""
        with self._runtime.log.lock:
            self._runtime.log.flush()
            return Report(
                devices=tuple(map(self._device_report, self.devices)),
                operations=self._clock.operations,
                predicted_seconds=self._clock.total_seconds(),
                findings=tuple(self._notes.findings()),
                failure=self._failure,
                placeholder_read=self._runtime.placeholder_read,
            )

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
        if error is not None:
            self._failure = self._explain(error) or self._failure

    def _explain(self, error: BaseException) -> Failure | None:
        """The failure that an exception stands for, with what the machine knows of its cause."""
        failure = failure_from(error)
        if failure is None:
            return None
        failure = replace(failure, placeholder_read=self._runtime.placeholder_read)
        if failure.status == "out-of-memory":
            self._runtime.log.flush()
            index = self._notes.last_exhausted
            if index is not None and (exhaustion := self._memory.devices[index].last_exhaustion):
                return replace(failure, exhaustion=(self.devices[index].name, exhaustion))
        return failure

    def _device_report(self, device: Device) -> DeviceReport:
        memory = self._memory.devices[device.index]
        return DeviceReport(
            name=device.name,
            gpu=device.model,
            memory_bytes=device.memory_bytes,
            peak_allocated=memory.peak_allocated,
            peak_reserved=memory.peak_reserved,
            kernel_seconds=self._clock.devices[device.index].kernel_seconds,
            peak_site=memory.peak_site,
            peak_holders=memory.holders_at_peak(),
        )


def start_default(settings: Settings | None = None) -> Runtime:
    """The active runtime. If there is none, a new machine becomes active for good."""
    with _starting_default:
        if ACTIVE.runtime is not None:
            return ACTIVE.runtime
        machine = Machine() if settings is None else Machine(**vars(settings))
        return machine.__enter__()._runtime
