"""The time that a program sees under `gpufake run`, and the real time that it spends on data."""

from __future__ import annotations

from gpufake.cli.clocks import deadlines, functions, loaders
from gpufake.cli.clocks.program_clock import ProgramClock
from gpufake.session import Machine


def install(machine: Machine) -> None:
    """For the rest of the process, and for those that are forked from it."""
    clock = ProgramClock(machine._runtime)
    functions.replace(clock)
    deadlines.translate(clock)
    loaders.measure(machine, clock)
