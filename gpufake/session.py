"""`Machine`: a runtime wired to its analyses."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from gpufake.analysis.findings import Finding
from gpufake.analysis.formulas import DeviceFormulas, FormulaAnalysis
from gpufake.errors import BackingError
from gpufake.machine.backing import BackedRuntime
from gpufake.machine.log import Log
from gpufake.machine.profiles import GpuProfile, load_profile
from gpufake.machine.real_devices import describe_devices, load_real_cupy
from gpufake.machine.roles import labellers
from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.machine.settings import Settings
from gpufake.machine.unknowns import Unknowns
from gpufake.machine.values import PLACEHOLDER_LIMITS, REAL_LIMITS
from gpufake.meta.device import Device
from gpufake.report.failures import Failure, failure_from
from gpufake.report.model import Report
from gpufake.report.reporter import Reporter
from gpufake.report.symbols import with_symbols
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
        self._log = Log()
        self._reporter = Reporter(self._log, profiles)
        clock = self._reporter.clock
        limits = REAL_LIMITS if values == "real" else PLACEHOLDER_LIMITS
        if backing is None:
            self._runtime = Runtime(profiles, limits, self._log, clock)
        else:
            from gpufake.cupy.cuda._errors import CUDARuntimeError

            self._runtime = BackedRuntime(cupy, real, limits, self._log, clock, CUDARuntimeError)
        self._outer: list[Runtime | None] = []
        self._failure: Failure | None = None
        self._symbols: tuple[ShapeEnv, FormulaAnalysis] | None = None
        self._runtime.owner = self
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
        if self._symbols is None:
            from gpufake.symbolic.environment import ShapeEnv

            with self._log.flushed():
                if self._symbols is None:
                    memory = self._reporter.memory.devices
                    formulas = FormulaAnalysis([(m.allocated, m.peak_allocated) for m in memory])
                    self._symbols = ShapeEnv(), formulas
                    self._runtime.shape_env = self._symbols[0]
                    self._reporter.races.has_symbols = True
                    self._log.consumers.append(formulas)
        return self._symbols[0]

    def _restart(self, *, keep_symbols: bool) -> None:
        """Let all work finish, and start the report afresh. Arrays stay as they are."""
        runtime = self._runtime
        runtime.settle()
        with self._log.flushed():
            self._reporter.restart()
            for gpu in runtime.installed:
                gpu.restart_room()
            runtime.placeholder_read = runtime.steered_at = self._failure = None
            if runtime.assumptions is not None:
                runtime.assumptions.restart()
            if self._symbols is not None and not keep_symbols:
                self._log.consumers.remove(self._symbols[1])
                runtime.shape_env = self._symbols = None

    def _start_afresh(self) -> None:
        """In a forked child, whose parent reports all that came before."""
        log, runtime, old = self._log, self._runtime, self._reporter
        log.start_afresh()
        self._reporter = Reporter(log, [gpu.profile for gpu in runtime.installed])
        self._reporter.profiles, self._failure = old.profiles, None
        self._reporter.memory.has_labels = old.memory.has_labels
        self._reporter.races.has_symbols = old.races.has_symbols
        log.consumers[:] = [each for each in log.consumers if each not in old.analyses]
        runtime.clock = self._reporter.clock

    def _refit(self, profile: GpuProfile, count: int) -> None:
        with self._log.flushed():
            self._reporter.refit(profile, count)
            self._runtime.refit(profile, count)

    def live_bytes(self, device: int = 0) -> Any:
        """The memory in use now: a number, or a formula for `shape_env.evaluate`."""
        return self._bytes(device, "allocated", DeviceFormulas.live)

    def peak_bytes(self, device: int = 0) -> Any:
        """The most memory in use so far: a number, or a formula for `shape_env.evaluate`."""
        return self._bytes(device, "peak_allocated", DeviceFormulas.peak)

    def _bytes(self, device: int, figure: str, formula: Callable[[DeviceFormulas], Any]) -> Any:
        with self._log.flushed():
            if self._symbols is None:
                return getattr(self._reporter.memory.devices[device], figure)
            env, formulas = self._symbols
            with env._unabridged():
                found = formula(formulas.devices[device])
            if found is None:
                raise SymbolicError("the run has too many different symbolic sizes for a formula")
            return found

    def report(self) -> Report:
        """All that has happened so far. Later work does not change a report."""
        self._log.flush()
        for label_what_is_alive in labellers if self._reporter.memory.has_labels else ():
            label_what_is_alive()
        return self._report_as_labelled()

    def _report_amid_threads(self) -> Report:
        try:
            return self.report()
        except RuntimeError:  # Another thread changed a model while it was being labelled.
            return self._report_as_labelled()

    def _report_as_labelled(self) -> Report:
        """It looks at none of the program's objects, so it is safe while other threads run."""
        self._runtime.host_copies.verify_all()
        with self._log.flushed():
            report = self._reporter.report(self._failure)
            if self._symbols is None:
                return report
            env, formulas = self._symbols
            capacities = [self._reporter.margin(each.index).usable_bytes for each in self.devices]
            return with_symbols(report, env, formulas.devices[: len(capacities)], capacities)

    def _findings(self) -> tuple[Finding, ...]:
        self._runtime.host_copies.verify_all()
        with self._log.flushed():
            return self._reporter.findings(self._failure)

    def record_timeline(self, *, trace: bool = True) -> None:
        """Keep the predicted times of all that happens from now on.

        They give the charts of the report's page and, unless `trace` is false, `timeline`. The
        page's share has a small, fixed size, where the trace takes up to a million events.
        """
        with self._log.flushed():
            self._reporter.record(charts=True, trace=trace)

    def timeline(self) -> dict[str, Any]:
        """The Chrome trace that `gpufake run --timeline` writes as JSON."""
        if self._reporter.trace is None:
            raise RuntimeError("call record_timeline() before the work that it should show")
        with self._log.flushed():
            return self._reporter.trace.to_dict()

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
        if (failure := failure_from(error)) is None:
            return None
        with self._log.flushed():
            return self._reporter.explain(failure)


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
