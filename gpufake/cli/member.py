"""What the worker and each child process have in common, as members of one run."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from gpufake.cli import children, launcher
from gpufake.cli.children import Run
from gpufake.machine import torchrun
from gpufake.machine.neighbours import Neighbours
from gpufake.machine.ranks import link
from gpufake.machine.settings import MAX_GPUS, Settings
from gpufake.report.jobs import Place
from gpufake.session import Machine


def with_room(settings: Settings, run: Run) -> Settings:
    """For the machine to be made with. GPUs can be switched on later, but not added."""
    return replace(settings, gpus=max(settings.gpus, torchrun.GPUS_PER_NODE * run.may_grow))


def visible_gpus(run: Run) -> list[int]:
    """Those that the program has chosen for this process; empty if it has chosen none."""
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    words = [] if text is None or text == run.visible else text.replace(",", " ").split()
    return list(map(int, words)) if all(word.isdecimal() for word in words) else []


class Member:
    def __init__(
        self, machine: Machine, settings: Settings, run: Run, stop: Callable[[int], NoReturn]
    ) -> None:
        """`settings` has the count of GPUs that are on."""
        self._machine, self.settings, self._run = machine, settings, run
        self._began = time.time()
        if link.active is not None:
            link.active.close()  # These are the parent's connections.
        self.link = link.active = link.Link(run.hub, run.mailbox, stop)
        self.link.ask_for_gpus = self._ask_for_gpus
        self.link.run_ranks = lambda *job: launcher.run_command(self.settings, run, *job)
        if len(machine.devices) != settings.gpus:
            machine._refit(settings.gpu, settings.gpus)
        machine._reporter.record(charts=run.charts, trace=run.timeline)
        self._neighbours = None
        with contextlib.suppress(OSError, ValueError):  # The run has ended, or the disk is full.
            self._neighbours = Neighbours(run.mailbox, self._physical)
        machine._runtime.neighbours = self._neighbours

    def place(self) -> Place:
        taken = self._neighbours.gpus if self._neighbours else {}
        gpus = [taken.get(each.index, self._physical(each.index)) for each in self._machine.devices]
        return Place(self.link.rank, tuple(gpus), self._began, time.time())

    def give_back_memory(self) -> None:
        if self._neighbours is not None:
            self._neighbours.leave()

    def _ask_for_gpus(self, count: int) -> None:
        if self._run.may_grow and self.settings.gpus < count <= MAX_GPUS:
            self.settings = replace(self.settings, gpus=count)
            children.bequeath(self.settings)
            self._machine._refit(
                self.settings.gpu, min(count, len(self._machine._runtime.installed))
            )

    def _physical(self, index: int) -> int:
        visible = visible_gpus(self._run)
        node = torchrun.stated("GROUP_RANK")
        return node * MAX_GPUS + (visible[index] if index < len(visible) else index)
