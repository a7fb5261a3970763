"""`Machine`: a runtime wired to its analyses."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.clock.listeners import together
from gpufake.analysis.findings import Finding, NoteAnalysis
from gpufake.analysis.formulas import DeviceFormulas, FormulaAnalysis
from gpufake.analysis.history.recorder import Recorder
from gpufake.analysis.memory import MemoryAnalysis
from gpufake.analysis.memory_split import SplitAnalysis
from gpufake.analysis.races import RaceAnalysis
from gpufake.analysis.races.host import host_findings
from gpufake.analysis.timeline import Timeline
from gpufake.analysis.times import DeviceTime
from gpufake.errors import BackingError
from gpufake.machine.backing import BackedRuntime
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.real_devices import describe_devices, load_real_cupy
from gpufake.machine.roles import labellers
from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.machine.settings import Settings
from gpufake.machine.unknowns import Unknowns
from gpufake.machine.values import PLACEHOLDER_LIMITS, REAL_LIMITS
from gpufake.meta.device import Device
from gpufake.report.accepting import accepted_by_comments
from gpufake.report.failures import Failure, failure_from
from gpufake.report.margins import Margin
from gpufake.report.model import DeviceReport, Report
from gpufake.report.symbols import with_symbols
from gpufake.sites import UNKNOWN_SITE
from gpufake.symbolic.errors import SymbolicError

if TYPE_CHECKING:
    from gpufake.symbolic.environment import ShapeEnv

_starting_default = threading.RLock()


class Machine:
    """A pretend computer. Inside `with machine:`, every thread's GPU work goes to it.

    `gpu` is the name of a built-in profile or the path of a profile file. The default is one h100.

    With `backing="cuda"` the devices are the real ones, and each stream and event has a real one
    behind it. `gpus` then takes the first few devices, and `gpu` gives only their rates.
    """

    def __init__(
        self,
        gpu: str | os.PathLike[str] | GpuProfile | None = None,
        gpus: int | None = None,
        values: str = "placeholder",
        *,
        backing: str | None = None,
    ) -> None:
        if backing not in (None, "cuda"):
            raise ValueError(f'backing must be "cuda" or None, not {backing!r}')
        profile = load_profile("h100" if gpu is None else gpu)
        settings = Settings(profile, 1 if gpus is None else gpus, values)
        profiles = [profile] * settings.gpus
        if backing is not None:
            cupy = load_real_cupy('Machine(backing="cuda")')
            real = describe_devices(cupy, gpus, None if gpu is None else profile)
            profiles = [device.profile for device in real]
        self._memory = MemoryAnalysis(len(profiles))
        self._clock = ClockAnalysis(profiles)
        self._notes = NoteAnalysis()
        self._races = RaceAnalysis()
        consumers = (self._memory, self._clock, self._notes, self._races)
        limits = REAL_LIMITS if values == "real" else PLACEHOLDER_LIMITS
        if backing is None:
            self._runtime = Runtime(profiles, limits, consumers, self._clock)
        else:
            from gpufake.cupy.cuda._errors import CUDARuntimeError

            self._runtime = BackedRuntime(
                cupy, real, limits, consumers, self._clock, CUDARuntimeError
            )
        self._outer: list[Runtime | None] = []
        self._failure: Failure | None = None
        self._symbols: tuple[ShapeEnv, FormulaAnalysis] | None = None
        self._split: SplitAnalysis | None = None
        self._recorder: Recorder | None = None
        self._trace: Timeline | None = None
        self._runtime.owner, self._runtime.ordering = self, self._races
        self._runtime.start_labelling = self._start_split
        if values == "symbolic":
            unknowns = Unknowns(lambda: self.shape_env)
            self._runtime.choose_size, self._runtime.name_value = unknowns.size, unknowns.value

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(self._runtime.gpus)

    def adopt(self, stream_or_event: Any, *, device: int | None = None) -> Any:
        """A real CuPy stream or event as a `gpufake.cupy` one. The machine keeps it alive.

        `device` says where an event or an external stream belongs, since neither knows. The default
        is the real current device.
        """
        if not isinstance(self._runtime, BackedRuntime):
            raise BackingError('Machine.adopt needs a machine that was made with backing="cuda"')
        from gpufake.cupy.cuda._adoption import adopt

        return adopt(self._runtime, stream_or_event, device)

    @property
    def shape_env(self) -> ShapeEnv:
        """This machine's symbols. sympy is loaded when it is first asked for."""
        log = self._runtime.log
        with log.lock:
            if self._symbols is None:
                from gpufake.symbolic.environment import ShapeEnv

                log.flush()
                starts = [(each.allocated, each.peak_allocated) for each in self._memory.devices]
                self._symbols = ShapeEnv(), FormulaAnalysis(starts)
                self._runtime.shape_env, self._races.has_symbols = self._symbols[0], True
                log.consumers.append(self._symbols[1])
        return self._symbols[0]

    def _start_split(self) -> None:
        """Only on demand, so that other programs do not pay for another pass over the log."""
        log = self._runtime.log
        with log.lock:
            if self._split is None:
                log.flush()
                devices = self._memory.devices
                self._split = SplitAnalysis(
                    (d.allocated, d.reserved, d.peak_allocated) for d in devices
                )
                log.consumers.append(self._split)

    def _restart(self, *, keep_symbols: bool) -> None:
        """Let all work finish, and start the report afresh. Arrays stay as they are."""
        runtime = self._runtime
        with runtime.log.lock:
            runtime.settle()
            runtime.log.flush()
            for device in self._memory.devices:
                device.restart()
            for gpu in runtime.installed:
                gpu.restart_headroom()
            self._clock.restart()
            self._notes.restart()
            self._races.restart()
            self._races.watch(None)
            self._recorder = self._trace = None
            if self._split is not None:
                self._split.restart()
            runtime.host_copies.races.clear()
            runtime.host_copies.counts.clear()
            runtime.placeholder_read = runtime.steered_at = runtime.sized_at = None
            self._failure = None
            if runtime.assumptions is not None:
                runtime.assumptions.restart()
            if self._symbols is not None and not keep_symbols:
                runtime.log.consumers.remove(self._symbols[1])
                runtime.shape_env = self._symbols = None

    def _refit(self, profile: GpuProfile, count: int) -> None:
        with self._runtime.log.lock:
            self._runtime.log.flush()
            self._runtime.refit(profile, count)
            self._clock.refit(profile)

    def live_bytes(self, device: int = 0) -> Any:
        """The memory in use now: a number, or a formula for `shape_env.evaluate`."""
        return self._bytes(device, "allocated", DeviceFormulas.live)

    def peak_bytes(self, device: int = 0) -> Any:
        """The most memory in use so far: a number, or a formula for `shape_env.evaluate`."""
        return self._bytes(device, "peak_allocated", DeviceFormulas.peak)

    def _bytes(self, device: int, figure: str, formula: Callable[[DeviceFormulas], Any]) -> Any:
        with self._runtime.log.lock:
            self._runtime.log.flush()
            if self._symbols is None:
                return getattr(self._memory.devices[device], figure)
            env, formulas = self._symbols
            with env._unabridged():
                found = formula(formulas.devices[device])
            if found is None:
                raise SymbolicError("the run has too many different symbolic sizes for a formula")
            return found

    def report(self) -> Report:
        """All that has happened so far. Later work does not change a report."""
        for label_what_is_alive in labellers if self._split else ():
            label_what_is_alive()
        return self._report_as_labelled()

    def _report_as_labelled(self) -> Report:
        """It looks at none of the program's objects, so it is safe while other threads run."""
        with self._runtime.log.lock:
            self._runtime.log.flush()
            time, findings = self._clock.breakdown(), self._findings()
            report = Report(
                devices=tuple(map(self._device_report, self.devices, time.devices)),
                operations=time.launches,
                predicted_seconds=time.seconds,
                time=time,
                findings=findings,
                history=self._recorder.history(findings) if self._recorder else None,
                failure=self._failure,
                placeholder_read=self._runtime.placeholder_read,
                steered_at=self._runtime.steered_at,
                sized_at=self._runtime.sized_at,
            )
            if self._symbols is None:
                return report
            env, formulas = self._symbols
            capacities = [self._margin(device).usable_bytes for device in self.devices]
            return with_symbols(report, env, formulas.devices[: len(capacities)], capacities)

    def _findings(self) -> tuple[Finding, ...]:
        findings = self._notes.findings(self._races.needless_waits()) + self._races.findings()
        findings += host_findings(self._runtime.host_copies)
        if self._trace is not None:
            findings += self._trace.findings()
        if self._failure is None or self._failure.status != "out-of-memory":
            for device in self.devices:
                site = self._memory.devices[device.index].peak_site or UNKNOWN_SITE
                findings += self._margin(device).findings(device.name, site)
        return accepted_by_comments(findings)

    def _margin(self, device: Device) -> Margin:
        gpu, memory = self._runtime.gpus[device.index], self._memory.devices[device.index]
        return Margin.of(gpu.profile, gpu.headroom, memory.peak_allocated)

    def record_timeline(self, *, trace: bool = True) -> None:
        """Keep the predicted times of all that happens from now on.

        They give the charts of the report's page and, unless `trace` is false, `timeline`. The
        page's share has a small, fixed size, where the trace takes up to a million events.
        """
        self._record(charts=True, trace=trace)

    def _record(self, *, charts: bool, trace: bool) -> None:
        with self._runtime.log.lock:
            self._runtime.log.flush()
            clock, memory = self._clock, self._memory.devices[: len(self.devices)]
            if charts and self._recorder is None:
                self._recorder = Recorder(clock.origin, memory, self._split)
                self._races.watch(self._recorder.raced)
                clock.timeline = together(clock.timeline, self._recorder)
            if trace and self._trace is None:
                self._trace = Timeline(
                    [f"{device.name}, {device.model}" for device in self.devices],
                    [(each.allocated, each.reserved) for each in memory],
                )
                clock.timeline = together(clock.timeline, self._trace)

    def timeline(self) -> dict[str, Any]:
        """The Chrome trace that `gpufake run --timeline` writes as JSON."""
        if self._trace is None:
            raise RuntimeError("call record_timeline() before the work that it should show")
        with self._runtime.log.lock:
            self._runtime.log.flush()
            return self._trace.to_dict()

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
        failure = failure.blaming(self._runtime.steered_at, self._runtime.sized_at)
        if failure.status == "out-of-memory":
            self._runtime.log.flush()
            index = self._notes.last_exhausted
            if index is not None and (exhaustion := self._memory.devices[index].last_exhaustion):
                return replace(failure, exhaustion=(self.devices[index].name, exhaustion))
        return failure

    def _device_report(self, device: Device, time: DeviceTime) -> DeviceReport:
        memory = self._memory.devices[device.index]
        return DeviceReport(
            name=device.name,
            gpu=device.model,
            memory_bytes=device.memory_bytes,
            peak_allocated=memory.peak_allocated,
            peak_reserved=memory.peak_reserved,
            kernel_seconds=time.kernel_seconds,
            idle_share=time.idle_share,
            peak_site=memory.peak_site,
            peak_holders=memory.holders_at_peak(),
            peak_split=self._split.split(device.index) if self._split else None,
            margin=self._margin(device),
        )


def current_machine() -> Machine:
    """The machine that operations go to, such as the one that `gpufake run` made."""
    machine: Machine = start_default().owner
    return machine


def start_default(settings: Settings | None = None) -> Runtime:
    """The active runtime. If there is none, a new machine becomes active for good."""
    with _starting_default:
        if ACTIVE.runtime is not None:
            return ACTIVE.runtime
        machine = Machine() if settings is None else Machine(**vars(settings))
        return machine.__enter__()._runtime
