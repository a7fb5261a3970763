"""The ledger as arrays, with every moment of the run charged to one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpufake.analysis.clock.ledger import CALL, CHANGE, WAIT_FOR_RANKS, Ledger
from gpufake.machine.scopes import PHASE_MASK
from gpufake.rules.plan import Engine, Plan

Array: TypeAlias = NDArray[Any]
KERNELS: Final = (Engine.KERNEL, Engine.MATMUL, Engine.MEMSET, Engine.DEVICE_COPY)


class Window:
    """A moment goes to the kernel that runs then, or else to a copy or collective, or else to a
    wait for other ranks. While the GPUs do none of these, it goes to the host's current call.
    """

    def __init__(self, ledger: Ledger, origin: float, allocation_seconds: float) -> None:
        self.calls: Array = np.frombuffer(ledger.calls.tobytes(), CALL)
        self.changes: Array = np.frombuffer(ledger.changes.tobytes(), CHANGE)
        self.is_whole = not ledger.dropped_calls
        self.marks = [
            each._replace(
                calls=each.calls - ledger.dropped_calls,
                changes=each.changes - ledger.dropped_changes,
            )
            for each in ledger.marks
        ]
        calls = self.calls
        self.phases: Array = calls["scope"].astype(int) & PHASE_MASK
        #: For each call, the position of the first change after it.
        self.changes_at: Array = np.maximum(
            calls["changes"].astype(int) - ledger.dropped_changes, 0
        )
        ids, self.work_at = np.unique(calls["work"].astype(int), return_inverse=True)
        self.work: Sequence[Plan | None] = [ledger.work.get(n) for n in ids.tolist()]
        is_kernel = self.of_work([bool(each and _is_kernel(each)) for each in self.work])
        is_waiting = calls["work"] == WAIT_FOR_RANKS

        # Rows before the first were dropped, and their kernels may still have been running.
        began = origin if self.is_whole else float(calls["start"][0])
        cover = _Cover(began)
        self.running: Array = np.zeros(len(calls))
        for rows in (is_kernel, (calls["work"] > 0) & ~is_kernel, is_waiting):
            self.running[rows] = cover.add(calls["start"][rows], calls["end"][rows])
        #: For each device with kernels, what `running` would be for them if it were the only one.
        self.alone: list[Array] = []
        for device in np.unique(calls["device"][is_kernel]):
            rows = is_kernel & (calls["device"] == device)
            self.alone.append(np.zeros(len(calls)))
            self.alone[-1][rows] = _Cover(began).add(calls["start"][rows], calls["end"][rows])
        times = np.r_[began, np.maximum(calls["host"], began)]
        times[-1] = max(times[-1], calls["end"].max())
        self.idle: Array = np.maximum(np.diff(times - cover.before(times)), 0)
        allocations = np.r_[0, np.cumsum(self.changes["nbytes"] > 0)][self.changes_at]
        self.busy: Array = calls["busy"] + allocation_seconds * np.diff(allocations, prepend=0)
        #: For each position, when all earlier calls' work is done.
        self.done: Array = np.maximum.accumulate(np.r_[began, calls["end"]]) - origin

    def of_work(self, values: Sequence[Any]) -> Array:
        """For each call, from a value for each of `work`."""
        return np.array(values)[self.work_at]


def _is_kernel(plan: Plan) -> bool:
    return plan.engine in KERNELS and not (plan.work and plan.work.family == "collective")


class _Cover:
    """The union of spans of time."""

    def __init__(self, began: float) -> None:
        self._starts = self._ends = np.array([began])

    def before(self, times: Array) -> Array:
        """How much of the time up to each is covered."""
        lengths = self._ends - self._starts
        at = np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0)
        within = np.clip(times - self._starts[at], 0, lengths[at])
        return (np.cumsum(lengths) - lengths)[at] + within  # type: ignore[no-any-return]

    def add(self, starts: Array, ends: Array) -> Array:
        """Returns how much each span newly covers."""
        low, high, order = _apart(starts, ends)
        added = np.empty(len(starts))
        added[order] = high - low - (self.before(high) - self.before(low))
        self._starts, self._ends, _ = _apart(np.r_[self._starts, low], np.r_[self._ends, high])
        return np.maximum(added, 0)


def _apart(starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """In the order of their starts, each without what earlier ones cover."""
    order = np.argsort(starts, kind="stable")
    high = np.maximum.accumulate(ends[order])
    return np.maximum(starts[order], np.r_[-np.inf, high[:-1]]), high, order
