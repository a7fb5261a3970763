"""Runs the analyses over a log, and makes reports of what they find. It knows no machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.findings import Finding, NoteAnalysis
from gpufake.analysis.history.recorder import Recorder
from gpufake.analysis.memory import MemoryAnalysis
from gpufake.analysis.races import RaceAnalysis
from gpufake.analysis.races.host import HostRaceAnalysis
from gpufake.analysis.steps.analysis import StepAnalysis
from gpufake.analysis.timeline import Timeline
from gpufake.analysis.times import DeviceTime
from gpufake.machine.log import Log
from gpufake.machine.profiles import GpuProfile
from gpufake.report.accepting import accepted_by_comments
from gpufake.report.failures import Failure
from gpufake.report.growth import growth_findings
from gpufake.report.loading import DataLoading
from gpufake.report.margins import Margin
from gpufake.report.model import DeviceReport, Report
from gpufake.sites import UNKNOWN_SITE


class Reporter:
    """Whoever calls it holds the log's lock, and has flushed the log."""

    def __init__(self, log: Log, profiles: Sequence[GpuProfile]) -> None:
        #: Of the GPUs that are on.
        self.profiles = list(profiles)
        self._tables = tables = log.tables
        self.memory = MemoryAnalysis(len(profiles), tables.sites)
        self.clock = ClockAnalysis(profiles, tables)
        self.steps = StepAnalysis(self.clock, self.memory, tables)
        self.notes = NoteAnalysis(tables.sites)
        self.races = RaceAnalysis(tables)
        self._host_races = HostRaceAnalysis(tables)
        self._recorder: Recorder | None = None
        self.trace: Timeline | None = None
        self.data_loading: DataLoading | None = None
        self._restarted = self.clock, self.steps, self.notes, self.races, self._host_races
        self.analyses = self.memory, *self._restarted
        log.consumers += self.analyses

    def restart(self) -> None:
        for device in self.memory.devices:
            device.restart()
        for each in self._restarted:
            each.restart()
        self._recorder = self.trace = self.races.verdicts.watcher = None

    def refit(self, profile: GpuProfile, count: int) -> None:
        self.profiles = [profile] * count
        self.clock.refit(profile)
        for device in self.memory.devices:
            device.restart_headroom()

    def record(self, *, charts: bool, trace: bool) -> None:
        if charts and self._recorder is None:
            self._recorder = Recorder(
                self._tables, self.clock.origin, self.memory.devices, len(self.profiles)
            )
            self.races.verdicts.watcher = self._recorder.raced
            self.clock.listeners.append(self._recorder)
        if trace and self.trace is None:
            self.trace = Timeline(
                self._tables,
                lambda: [f"cuda:{index}, {each.key}" for index, each in enumerate(self.profiles)],
                [(each.allocated, each.reserved) for each in self.memory.devices],
            )
            self.clock.listeners.append(self.trace)

    def report(self, failure: Failure | None) -> Report:
        time, findings = self.clock.breakdown(), self.findings(failure)
        return Report(
            devices=tuple(map(self._device, range(len(self.profiles)), time.devices)),
            operations=time.launches,
            predicted_seconds=time.seconds,
            time=time,
            step=steady.step if (steady := self.steps.steady()) else None,
            findings=findings,
            history=self._recorder.history(findings) if self._recorder else None,
            failure=failure,
            placeholder_read=self.notes.placeholder_read,
            steered_at=self.notes.steered_at,
            sized_at=self.notes.sized_at,
            data_loading=self.data_loading,
        )

    def findings(self, failure: Failure | None) -> tuple[Finding, ...]:
        findings = self.notes.findings(self.races.needless_waits()) + self.races.findings()
        findings += self._host_races.findings()
        if self.trace is not None:
            findings += self.trace.findings()
        if failure is None or failure.status != "out-of-memory":
            for index in range(len(self.profiles)):
                site = self.memory.devices[index].peak_site or UNKNOWN_SITE
                findings += self.margin(index).findings(f"cuda:{index}", site)
        if (steady := self.steps.steady()) and steady.growth:
            spare = self.margin(steady.growth.device).spare_bytes
            findings += growth_findings(steady, spare, self._tables.sites)
        return accepted_by_comments(findings)

    def margin(self, index: int) -> Margin:
        memory = self.memory.devices[index]
        return Margin.of(self.profiles[index], memory.headroom, memory.peak_allocated)

    def explain(self, failure: Failure) -> Failure:
        """Adds what the log says of its cause."""
        failure = failure.blaming(self.notes.steered_at, self.notes.sized_at)
        index = self.memory.last_exhausted if failure.status == "out-of-memory" else None
        if index is not None and (exhaustion := self.memory.devices[index].last_exhaustion):
            return replace(failure, exhaustion=(f"cuda:{index}", exhaustion))
        return failure

    def _device(self, index: int, time: DeviceTime) -> DeviceReport:
        memory, profile = self.memory.devices[index], self.profiles[index]
        return DeviceReport(
            name=f"cuda:{index}",
            gpu=profile.key,
            memory_bytes=profile.memory_bytes,
            peak_allocated=memory.peak_allocated,
            peak_reserved=memory.peak_reserved,
            kernel_seconds=time.kernel_seconds,
            idle_share=time.idle_share,
            peak_site=memory.peak_site,
            peak_step=memory.peak_step,
            peak_holders=memory.holders_at_peak(),
            peak_split=memory.split() if self.memory.has_labels else None,
            margin=self.margin(index),
        )
