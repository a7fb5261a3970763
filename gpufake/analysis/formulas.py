"""Live and peak bytes as formulas in the symbols."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufake.machine.ledger import SymbolicBytes, total_of
from gpufake.machine.log import ALLOCATE, FREE, Entry
from gpufake.symbolic.sizes import Size, known_true, sym_max

#: A formula past either limit would be of no use to read, and slow to simplify.
MAX_CANDIDATES = 128
MAX_SIZES = 100


class _Moment(NamedTuple):
    """What is live at one time."""

    concrete: int
    symbolic: Counter[SymbolicBytes]

    def holds_all_of(self, other: _Moment) -> bool:
        return self.concrete >= other.concrete and self.symbolic >= other.symbolic

    def outweighs(self, other: _Moment) -> bool:
        """At every size. Pairing blocks off proves what the rounding in a sum would hide."""
        spare = list((self.symbolic - other.symbolic).elements())
        for block in (other.symbolic - self.symbolic).elements():
            larger = (
                i
                for i, b in enumerate(spare)
                if b.rounding == block.rounding and known_true(b.nbytes >= block.nbytes)
            )
            if (match := next(larger, None)) is None:
                return known_true(self.total() >= other.total())
            del spare[match]
        return known_true(self.concrete + total_of(Counter(spare)) >= other.concrete)

    def total(self) -> Size:
        return self.concrete + total_of(self.symbolic)


@dataclass
class DeviceFormulas:
    concrete: int
    #: The moments that could each be the peak; None once there are too many.
    candidates: list[_Moment] | None
    symbolic: Counter[SymbolicBytes] = field(default_factory=Counter)
    is_rising: bool = False

    def live(self) -> Size | None:
        return self.concrete + total_of(self.symbolic) if len(self.symbolic) <= MAX_SIZES else None

    def peak(self) -> Size | None:
        self.keep_candidate()
        if self.candidates is None:
            return None
        kept: list[_Moment] = []
        for moment in self.candidates:
            if not any(other.outweighs(moment) for other in kept):
                kept = [*(other for other in kept if not moment.outweighs(other)), moment]
        self.candidates = kept
        return _largest([moment.total() for moment in kept])

    def keep_candidate(self) -> None:
        """Only the end of a rise can be a peak."""
        was_rising, self.is_rising = self.is_rising, False
        now = _Moment(self.concrete, self.symbolic)
        if (
            not was_rising
            or self.candidates is None
            or any(c.holds_all_of(now) for c in self.candidates)
        ):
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
    """It joins the log when the first symbol is made, so it starts from each device's (live, peak)."""

    def __init__(self, starts: list[tuple[int, int]]) -> None:
        self.devices = [DeviceFormulas(live, [_Moment(peak, Counter())]) for live, peak in starts]

    def consume(self, entries: Iterator[Entry]) -> None:
        for entry in entries:
            if entry[0] == ALLOCATE:
                self._change(entry, 1)
            elif entry[0] == FREE:
                self._change(entry[1], -1)

    def _change(self, allocation: Entry, sign: int) -> None:
        device = self.devices[allocation[4]]
        if sign > 0:
            device.is_rising = True
        elif device.is_rising:
            device.keep_candidate()
        if len(allocation) == 8:
            device.concrete += sign * allocation[6]
            return
        device.symbolic[allocation[8]] += sign
        if not device.symbolic[allocation[8]]:
            del device.symbolic[allocation[8]]
