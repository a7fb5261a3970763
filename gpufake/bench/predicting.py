"""What gpufake predicts for a case: the same calls and events, through its CuPy front end."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Final, NamedTuple

import gpufake.cupy as cp
from gpufake.bench.workloads import OPERATIONS, Case, Rig
from gpufake.machine.events import Event, Launch
from gpufake.machine.profiles import GpuProfile
from gpufake.rules.plan import Plan
from gpufake.session import Machine

_CALLS: Final = 4
#: The side of a product that keeps the modelled stream busy, as the gate does a real one.
_BLOCKER_SIDE: Final = 16384
_AMPLE_BYTES: Final = 1 << 40


class Prediction(NamedTuple):
    seconds: float
    #: What one call launches.
    plans: tuple[Plan, ...]


class LaunchTap:
    """Collects the plans that a machine launches."""

    def __init__(self, machine: Machine) -> None:
        self._log = machine._runtime.log
        self._plans: list[Plan] = []
        self._log.consumers.append(self)

    def consume(self, events: Iterator[Event]) -> None:
        self._plans += [self._log.tables.plans[e.plan] for e in events if type(e) is Launch]

    def take(self) -> tuple[Plan, ...]:
        """Those since the last call."""
        self._log.flush()
        plans, self._plans = self._plans, []
        return tuple(plans)


def predict_case(case: Case, profile: GpuProfile) -> Prediction:
    machine = Machine(replace(profile, memory_bytes=_AMPLE_BYTES), gpus=2)
    tap = LaunchTap(machine)
    with machine, cp.cuda.Stream(non_blocking=True) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Rig(cp, profile.l2_bytes).calls(case) as calls:
            warm_up, first, *batch = islice(calls, 2 + _CALLS)
            warm_up()
            tap.take()
            first()
            plans = tap.take()
            stream.synchronize()
            if not OPERATIONS[case.operation].on_host:
                blocker = cp.empty((_BLOCKER_SIDE, _BLOCKER_SIDE))
                blocker.dot(blocker)
            before, start = stream.record(), stream.record()
            for call in batch:
                call()
            end = stream.record()
            end.synchronize()
            overhead = cp.cuda.get_elapsed_time(before, start)
            milliseconds = cp.cuda.get_elapsed_time(start, end) - overhead
    return Prediction(max(milliseconds, 0.0) / 1e3 / _CALLS, plans)
