"""Live and peak bytes as formulas in the symbols."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from gpufake.machine.events import Allocate, Event, Free
from gpufake.machine.ledger import SymbolicBytes, total_of
from gpufake.symbolic.sizes import Size, known_true, sym_max

#: A formula past either limit would be of no use to read, and slow to simplify.
MAX_CANDIDATES = 128
MAX_SIZES = 100
# Proofs only shorten a formula, so their size and number are limited.
_MAX_SIZES_COMPARED = 4
_MAX_PROOFS = 300


class _Moment(NamedTuple):
    """What is live at one time."""

    concrete: int
    symbolic: Counter[SymbolicBytes]

    def holds_all_of(self, other: _Moment) -> bool:
        return self.concrete >= other.concrete and self.symbolic >= other.symbolic

    def outweighs(self, other: _Moment, is_at_least: Callable[[Size, Size], bool]) -> bool:
        """At every size. Pairing blocks off proves what the rounding in a sum would hide."""
        spare, unmatched = self.symbolic - other.symbolic, other.symbolic - self.symbolic
        for block, larger in product(list(unmatched), list(spare)):
            pairs = min(unmatched[block], spare[larger])
            is_comparable = pairs and block.rounding == larger.rounding
            if is_comparable and is_at_least(larger.nbytes, block.nbytes):
                unmatched[block] -= pairs
                spare[larger] -= pairs
        if not unmatched.total() and self.concrete >= other.concrete:
            return True
        if len(+spare) + len(+unmatched) > _MAX_SIZES_COMPARED:
            return False
        return is_at_least(self.concrete + total_of(+spare), other.concrete + total_of(+unmatched))

    def total(self) -> Size:
        return self.concrete + total_of(self.symbolic)


@dataclass
class DeviceFormulas:
    concrete: int
    #: The moments that could each be the peak; None once there are too many.
    candidates: list[_Moment] | None
    symbolic: Counter[SymbolicBytes] = field(default_factory=Counter)
    is_rising: bool = False
    has_held_symbols: bool = False

    def live(self) -> Size | None:
        return self.concrete + total_of(self.symbolic) if len(self.symbolic) <= MAX_SIZES else None

    def peak(self) -> Size | None:
        self.keep_candidate()
        if self.candidates is None:
            return None
        proofs: dict[tuple[Size, Size], bool] = {}

        def is_at_least(first: Size, second: Size) -> bool:
            if (first, second) not in proofs and len(proofs) < _MAX_PROOFS:
                proofs[first, second] = known_true(first >= second)
            return proofs.get((first, second), False)

        kept: list[_Moment] = []
        for moment in self.candidates:
            if not any(other.outweighs(moment, is_at_least) for other in kept):
                kept = [
                    *(other for other in kept if not moment.outweighs(other, is_at_least)),
                    moment,
                ]
        self.candidates = kept
        return _largest([moment.total() for moment in kept])

    def keep_candidate(self) -> None:
        """Only the end of a rise can be a peak."""
        was_rising, self.is_rising = self.is_rising, False
        if not was_rising or self.candidates is None:
            return
        now = _Moment(self.concrete, self.symbolic)
        if any(other.holds_all_of(now) for other in self.candidates):
            return
        self.candidates = [other for other in self.candidates if not now.holds_all_of(other)]
        self.candidates.append(_Moment(self.concrete, self.symbolic.copy()))
        if len(self.candidates) > MAX_CANDIDATES or len(self.symbolic) > MAX_SIZES:
            self.candidates = None


def _largest(totals: list[Size]) -> Size:
    """As a balanced tree, which keeps the formula shallow."""
    half = len(totals) // 2
    return sym_max(_largest(totals[:half]), _largest(totals[half:])) if half else totals[0]


class FormulaAnalysis:
    """It joins the log with the first symbol, so it starts from each device's (live, peak)."""

    def __init__(self, starts: list[tuple[int, int]]) -> None:
        self.devices = [DeviceFormulas(live, [_Moment(peak, Counter())]) for live, peak in starts]

    def consume(self, events: Iterator[Event]) -> None:
        for event in events:
            if isinstance(event, Allocate | Free):
                self._change(event, 1 if type(event) is Allocate else -1)

    def _change(self, event: Allocate | Free, sign: int) -> None:
        device = self.devices[event.device]
        if sign > 0:
            device.is_rising = True
        elif device.is_rising:
            device.keep_candidate()
        if event.formula is None:
            device.concrete += sign * event.nbytes
            return
        device.has_held_symbols = True
        device.symbolic[event.formula] += sign
        if not device.symbolic[event.formula]:
            del device.symbolic[event.formula]
