"""Notes what the unedited program does, from within its run."""

from __future__ import annotations

import sys
from collections.abc import Callable

from gpufake.advise import trial
from gpufake.machine import scopes
from gpufake.machine.events import Event, Launch
from gpufake.machine.log import Log
from gpufake.machine.torch_allocator.config import settings_in_environment
from gpufake.meta.dtypes import FLOAT32, TF32
from gpufake.rules.plan import Engine
from gpufake.torch._importing import when_imported
from gpufake.torch._survey.notes import Habit, Seen

_PRODUCTS = {FLOAT32: Seen(Habit.FLOAT32_PRODUCT), TF32: Seen(Habit.TF32_PRODUCT)}


def survey_if_asked(log: Log) -> None:
    """Call it once the PyTorch front end's import hook is in place."""
    if trial.current().surveys:
        _Survey(log)


class _Survey:
    """A watcher of the log, so it sees the program's stack at each launch."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._names: set[str] = set()
        self._on_forward_launch: Callable[[bool], None] | None = None
        log.watchers.append(self._on_event)
        when_imported("torch", self._observe)

    def _observe(self, _: object) -> None:
        from gpufake.torch._survey.observer import Observer

        self._on_forward_launch = Observer(trial.write).on_forward_launch

    def _on_event(self, event: Event) -> None:
        if type(event) is not Launch:
            return
        plan = self._log.tables.plans[event.plan]
        if plan.name not in self._names:
            self._names.add(plan.name)
            self._note_libraries()
        is_product = plan.engine is Engine.MATMUL
        if is_product and plan.dtype in _PRODUCTS:
            trial.write(_PRODUCTS[plan.dtype])
        is_forward = event.scope & scopes.PHASE_MASK == scopes.Phase.FORWARD
        if is_forward and self._on_forward_launch is not None:
            self._on_forward_launch(is_product)

    def _note_libraries(self) -> None:
        for habit, is_seen in {
            Habit.PYTORCH: self._on_forward_launch is not None,
            Habit.CUPY: "cupy" in sys.modules,
            Habit.EXPANDABLE_SEGMENTS: "expandable_segments:True"
            in settings_in_environment().replace(" ", ""),
        }.items():
            if is_seen:
                trial.write(Seen(habit))
