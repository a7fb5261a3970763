"""The one machine of a pytest run. Arrays outlive tests, so it is refitted, and never replaced."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gpufake.analysis.findings import Finding
from gpufake.cli import children
from gpufake.errors import ComputationError, UnsupportedError
from gpufake.installation import install
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.runtime import ACTIVE
from gpufake.machine.settings import Settings
from gpufake.pytest_plugin.budget import Budget
from gpufake.pytest_plugin.marker import Wishes
from gpufake.session import current_machine
from gpufake.sites import Site, call_site

#: Room for markers. PyTorch's autograd cannot take on more devices once it is imported.
_LEAST_INSTALLED = 8


class SharedMachine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.machine = install(settings.gpu, max(settings.gpus, _LEAST_INSTALLED), settings.values)
        self.machine._refit(settings.gpu, settings.gpus)
        #: What gpufake was found to lack since `restart`, by name: the message and the line.
        self.lacks: dict[str, tuple[str, Site]] = {}
        #: The same, in order and with repeats, for whoever wants those of a shorter time.
        self.heard: list[tuple[str, tuple[str, Site]]] = []
        #: The messages of those that are gpufake's own faults. A skip would hide them.
        self.faults: set[str] = set()
        self._findings_before_lack: list[Finding] = []
        self._budget: Budget | None = None
        self._has_shared_symbols = False
        self._environment = {name: os.environ.get(name) for name in children.VARIABLES}
        children.bequeath(self.settings)
        self._other_listener, UnsupportedError._listener = UnsupportedError._listener, self._hear

    def close(self) -> None:
        UnsupportedError._listener = self._other_listener
        for name, value in self._environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def follow_install(self) -> None:
        """A conftest or a test module may have called `gpufake.install` for itself."""
        if (active := current_machine()) is not self.machine:
            self.machine, gpus = active, active._runtime.gpus
            self.settings = Settings(gpus[0].profile, len(gpus), self.settings.values)
        self._has_shared_symbols = self.machine._symbols is not None

    def restart(self) -> None:
        """Wait for all work so far, and forget its findings and figures."""
        self.lacks, self.heard = {}, []
        self.machine._restart(keep_symbols=self._has_shared_symbols)

    @contextmanager
    def granting(self, wishes: Wishes) -> Iterator[None]:
        log, limit = self.machine._runtime.log, len(self.machine._runtime.installed)
        if wishes.gpus > limit:
            raise ValueError(f"gpus={wishes.gpus} needs --gpufake-gpus {wishes.gpus} or more")
        self._fit(wishes.gpu, wishes.gpus)
        if wishes.max_memory is not None:
            _drop_cublas_workspaces()
            log.flush()
            self._budget = Budget(wishes.max_memory, limit)
            log.consumers.append(self._budget)
        try:
            yield
        finally:
            if self._budget is not None:
                log.consumers.remove(self._budget)
                self._budget = None
            self._fit(self.settings.gpu, self.settings.gpus)

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """For the making of a fixture that outlives the test."""
        budget, log = self._budget, self.machine._runtime.log
        had_symbols = self.machine._symbols is not None
        was_paused = budget is not None and budget.is_paused
        if budget is not None:
            log.flush()
            budget.is_paused = True
        try:
            yield
        finally:
            self._has_shared_symbols |= not had_symbols and self.machine._symbols is not None
            if budget is not None:
                log.flush()
                budget.is_paused = was_paused

    def findings(self) -> list[Finding]:
        """Whatever follows a missing feature may be its consequence, and is left out."""
        if self.lacks:
            return self._findings_before_lack
        return [*self.machine._findings(), *(self._budget.findings() if self._budget else ())]

    def placeholder_reads(self) -> tuple[int, tuple[Site, ...]]:
        """How often, and where, a placeholder was put to a use other than printing."""
        for finding in self.findings():
            if (finding.kind, finding.severity) == ("placeholder", "warning"):
                return finding.count, finding.locations
        return 0, ()

    def add_lack(self, name: str, message: str, site: Site) -> None:
        if not self.lacks:
            self._findings_before_lack = self.findings()
        self.lacks.setdefault(name, (message, site))
        self.heard.append((name, (message, site)))

    def add_error(self, error: UnsupportedError, site: Site) -> None:
        self.add_lack(error.name, str(error), site)
        if isinstance(error, ComputationError):
            self.faults.add(str(error))

    def fault(self) -> str | None:
        """What to report, if the first lack is a fault."""
        message = next((message for message, _ in self.lacks.values()), "")
        if message not in self.faults:
            return None
        return f"a fault in gpufake, not in the test: {message.removeprefix('unsupported: ')}"

    def _hear(self, error: UnsupportedError) -> None:
        if ACTIVE.runtime is self.machine._runtime:  # A test's own Machine is its own business.
            self.add_error(error, call_site())
        if self._other_listener is not None:
            self._other_listener(error)

    def _fit(self, gpu: GpuProfile, count: int) -> None:
        gpus = self.machine._runtime.gpus
        if len(gpus) != count or gpus[0].profile is not gpu:
            self.machine._refit(gpu, count)
            children.bequeath(Settings(gpu, count, self.settings.values))


def _drop_cublas_workspaces() -> None:
    """Or only the first test that multiplies matrices would be charged for one."""
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()
