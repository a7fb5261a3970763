"""The latest launches and changes of memory, as plain numbers, for the analysis of steps."""

from __future__ import annotations

from array import array
from typing import Final, NamedTuple

import numpy as np

from gpufake.machine.events import Allocate, Call, Event, Free
from gpufake.machine.scopes import MODULE_MASK, PHASE_MASK
from gpufake.rules.plan import Plan

#: A launch or another call of the host. `work` is a plan's id, or one of the two below. `host` is
#: when the call returned, `busy` how long it took, and `changes` how many came before it.
CALL: Final = np.dtype(
    [(name, "f8") for name in "scope site work device start end host busy changes".split()]  # noqa: SIM905
)
HOST_ONLY: Final = -1
WAIT_FOR_RANKS: Final = -2
#: An allocation or, with negative `nbytes`, its end.
CHANGE: Final = np.dtype(
    [(name, "f8") for name in ("scope", "site", "storage", "device", "nbytes")]
)
CALL_FIELDS: Final = CALL.itemsize // 8
_CHANGE_FIELDS: Final = CHANGE.itemsize // 8
#: A row's scope has no step, so that a double holds it exactly.
_WITHOUT_STEP: Final = MODULE_MASK | PHASE_MASK


class Mark(NamedTuple):
    """An event at which a step may begin or end, with how many rows came before it."""

    event: Event
    calls: int
    changes: int


class Ledger:
    """Positions count from the start of the run, though the oldest rows are dropped."""

    def __init__(self) -> None:
        #: By the plan's id.
        self.work: dict[int, Plan] = {}
        self.clear()

    def clear(self) -> None:
        self.calls, self.changes = array("d"), array("d")
        self.dropped_calls = self.dropped_changes = 0
        self.marks: list[Mark] = []
        self.work.clear()

    @property
    def call_count(self) -> int:
        return self.dropped_calls + len(self.calls) // CALL_FIELDS

    @property
    def change_count(self) -> int:
        return self.dropped_changes + len(self.changes) // _CHANGE_FIELDS

    def call(
        self,
        call: Call,
        work: int,
        device: int,
        start: float,
        end: float,
        called: float,
        now: float,
    ) -> None:
        row = call.scope & _WITHOUT_STEP, call.site, work, device, start, end, now, now - called
        self.calls.fromlist([*row, self.change_count])

    def change(self, event: Event) -> None:
        if type(event) is Allocate:
            scope = event.scope & _WITHOUT_STEP
            self.changes.fromlist([scope, event.site, event.storage, event.device, event.nbytes])
        elif type(event) is Free:
            self.changes.fromlist([0, event.site, event.storage, event.device, -event.nbytes])

    def mark(self, event: Event) -> None:
        self.marks.append(Mark(event, self.call_count, self.change_count))

    def drop_before(self, calls: int, changes: int, still_timed: set[int]) -> None:
        del self.calls[: (calls - self.dropped_calls) * CALL_FIELDS]
        del self.changes[: (changes - self.dropped_changes) * _CHANGE_FIELDS]
        self.dropped_calls, self.dropped_changes = calls, changes
        self.marks[:] = [m for m in self.marks if m.calls >= calls and m.changes >= changes]
        if len(self.work) > 2 * len(still_timed):
            used = np.unique(np.frombuffer(self.calls, CALL)["work"]).astype(int).tolist()
            for plan in self.work.keys() - still_timed - set(used):
                del self.work[plan]
