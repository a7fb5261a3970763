"""Chooses the steady step, and keeps the ledger to the size that this needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Final, NamedTuple

import numpy as np

from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.clock.ledger import CALL_FIELDS
from gpufake.analysis.memory import MemoryAnalysis
from gpufake.analysis.steps import model
from gpufake.analysis.steps.bounds import Bounds, evaluations, find_bounds, key_of
from gpufake.analysis.steps.costs import Costs, totals
from gpufake.analysis.steps.decoding import decoders, later_tokens
from gpufake.analysis.steps.memory import Growth, StepMemory, growth
from gpufake.analysis.steps.model import Apart, Batch, PhaseFigures, Step
from gpufake.analysis.steps.modules import module_figures
from gpufake.analysis.steps.window import Array, Window
from gpufake.machine.events import Event, Optimize, Pass
from gpufake.machine.log import Tables
from gpufake.machine.scopes import Phase

#: The ledger keeps this many calls, and more if it needs them for the latest steps.
_KEPT_CALLS: Final = 16_384
_KEPT_MARKS: Final = 6
#: A step with more than a third as many calls is not found. They take about 100 MB.
MAX_CALLS: Final = 600_000
_CHANGES_PER_CALL: Final = 4


class Steady(NamedTuple):
    step: Step
    growth: Growth | None


class StepAnalysis:
    """It reads what the clock and the analysis of memory have made of each chunk."""

    def __init__(self, clock: ClockAnalysis, memory: MemoryAnalysis, tables: Tables) -> None:
        self._clock, self._memory, self._tables = clock, memory, tables
        self.restart()

    def restart(self) -> None:
        #: What was found before rows were dropped: in the whole start, and last for an optimizer.
        self._first: Steady | None = None
        self._trained: Steady | None = None
        self._dropped_marks: Counter[Hashable] = Counter()
        #: The modules that were seen to decode, which their latest passes alone may not show.
        self._decoders: set[int] = set()
        self._limit = 2 * _KEPT_CALLS
        self._latest: tuple[object, Steady | None] = None, None

    def consume(self, events: Iterator[Event]) -> None:
        ledger = self._clock.ledger
        calls = ledger.call_count - ledger.dropped_calls
        changes = ledger.change_count - ledger.dropped_changes
        if max(calls, changes // _CHANGES_PER_CALL, len(ledger.marks)) > self._limit:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        ledger = self._clock.ledger
        series: dict[Any, list[int]] = {}
        for mark in ledger.marks:
            series.setdefault(key_of(mark.event), []).append(mark.calls)
        passes = {key[1] for key in series if key[0] is Pass}
        self._decoders = (self._decoders & passes) | decoders(ledger.marks)
        needed = [calls[-_KEPT_MARKS:][0] for calls in series.values()]
        least = max(ledger.call_count - MAX_CALLS, ledger.dropped_calls)
        first = min([ledger.call_count - _KEPT_CALLS, *(n for n in needed if n >= least)])
        first = max(first, least)
        if first > ledger.dropped_calls and not ledger.dropped_calls:
            self._first = self.steady()
        stepped = [calls for key, calls in series.items() if key[0] is Optimize]
        if any(len(calls) > 1 and calls[-2] < first for calls in stepped):
            self._trained = self.steady()
        position = (first - ledger.dropped_calls) * CALL_FIELDS - 1
        changes = int(ledger.calls[position]) if position > 0 else ledger.dropped_changes
        most = _CHANGES_PER_CALL * max(ledger.call_count - first, _KEPT_CALLS)
        changes = max(changes, ledger.change_count - most, ledger.dropped_changes)
        del ledger.marks[: -max(ledger.call_count - first, _KEPT_CALLS)]
        self._dropped_marks.update(key_of(each.event) for each in ledger.marks)
        ledger.drop_before(first, changes, self._clock.timed_plans())
        self._dropped_marks.subtract(key_of(each.event) for each in ledger.marks)
        self._limit = max(ledger.call_count - first, _KEPT_CALLS) * 3 // 2

    def steady(self) -> Steady | None:
        ledger = self._clock.ledger
        state = ledger.call_count, ledger.change_count, len(ledger.marks)
        if self._latest[0] != state:
            found = self._find() if len(ledger.calls) >= 2 * CALL_FIELDS else None
            if self._trained and not (found and found.step.kind == model.TRAINING):
                found = self._trained
            self._latest = state, found
        return self._latest[1]

    def _find(self) -> Steady | None:
        clock = self._clock
        window = Window(clock.ledger, clock.origin, clock.allocation_seconds)
        if (bounds := find_bounds(window, self._tables.sites, self._decoders)) is None:
            return None
        is_step = np.ones(len(window.calls), bool)
        evaluated = evaluations(window) if bounds.kind == model.TRAINING else []
        for low, high in evaluated:
            is_step[low:high] = False
        sums = [
            np.diff(np.r_[0, np.cumsum(each * is_step)][bounds.calls])
            for each in (window.running + window.idle, window.busy, *window.alone)
        ]
        lengths = np.max(sums, axis=0)
        compared = _steady_turns(window, bounds, lengths, is_step)
        if not compared.size:
            return None
        # The latest of the steps that are as long as the median, but for rounding.
        median = np.sort(lengths[compared])[(len(compared) - 1) // 2]
        turn = int(compared[np.isclose(lengths[compared], median, rtol=1e-6, atol=0)][-1])
        step = self._step(window, bounds, turn, is_step, lengths[compared])
        apart = _apart(window, bounds, lengths, evaluated)
        if self._first and self._first.step.kind == step.kind and not window.is_whole:
            earlier = self._first.step.apart
            apart = Apart(*(new or old for new, old in zip(apart, earlier, strict=True)))
        grown = growth(window, bounds.changes, 2 if bounds.kind == model.TRAINING else 3)
        step = replace(step, apart=apart, growth_bytes=sum(grown.by_site.values()) if grown else 0)
        # A cache of keys and values ends with its answer, and a comprehension with its items.
        return Steady(step, None if bounds.kind == model.DECODING or bounds.collects else grown)

    def _step(
        self, window: Window, bounds: Bounds, turn: int, is_step: Array, lengths: Array
    ) -> Step:
        low, high = bounds.calls[turn : turn + 2].tolist()
        rows, sites = low + np.flatnonzero(is_step[low:high]), self._tables.sites
        costs = Costs(window, rows, self._clock.profile)
        allocated = [int(each.allocated) for each in self._memory.devices]
        memory = StepMemory(window, bounds.changes[turn], bounds.changes[turn + 1], allocated)
        lines, line_at = np.unique(window.calls["site"][rows].astype(int), return_inverse=True)
        phases = window.phases[rows]
        return Step(
            kind=bounds.kind,
            site=bounds.site,
            count=self._count(bounds),
            compared=len(lengths),
            start=float(window.done[low]),
            end=float(window.done[high]),
            seconds=costs.seconds,
            range=costs.range(),
            shortest_seconds=min(float(lengths.min()), costs.seconds),
            longest_seconds=max(float(lengths.max()), costs.seconds),
            flops=int(costs.flops.sum()),
            peak_share=costs.peak_share,
            bandwidth_share=costs.bandwidth_share,
            batch=_batch(window, bounds, low, high, is_step),
            bound=costs.bound(),
            by_bound=costs.by_bound(),
            by_line=totals(
                map(sites.__getitem__, lines), np.bincount(line_at, costs.each).tolist()
            ),
            by_operation=costs.by_operation(),
            phases={
                each.name.lower(): PhaseFigures(
                    float(costs.each[phases == each].sum()), memory.peak_in(each)
                )
                for each in Phase
                if (phases == each).any()
            },
            modules=module_figures(
                window.calls["scope"][rows], costs, memory, self._tables.modules
            ),
            peak_allocated=memory.peak,
        )

    def _count(self, bounds: Bounds) -> int:
        key: Any = bounds.key
        if not self._clock.ledger.dropped_calls or isinstance(key[0], type):
            return len(bounds.calls) + self._dropped_marks[key] // bounds.repeats
        return self._clock.launches_of(*key) // bounds.repeats


def _passes(window: Window, bounds: Bounds) -> list[Any]:
    return [each for each in window.marks if key_of(each.event) == bounds.key]


def _steady_turns(window: Window, bounds: Bounds, lengths: Array, is_step: Array) -> Array:
    """Without the first, which warms up, and those that evaluate, unless that leaves none."""
    is_steady = lengths > 0
    if bounds.kind == model.DECODING:
        is_steady &= later_tokens(_passes(window, bounds))[:-1]
    is_later = np.arange(len(lengths)) >= (window.is_whole and bounds.kind != model.TRAINING)
    is_plain = np.diff(np.r_[0, np.cumsum(~is_step)][bounds.calls]) == 0
    for wanted in (is_later, is_plain):
        is_steady = is_steady & wanted if (is_steady & wanted).any() else is_steady
    return np.flatnonzero(is_steady)


def _apart(
    window: Window, bounds: Bounds, lengths: Array, evaluated: Sequence[tuple[int, int]]
) -> Apart:
    seconds = np.r_[0, np.cumsum(window.running + window.idle)]
    batches = [seconds[high] - seconds[low] for low, high in evaluated]
    apart = Apart(evaluation=float(np.median(batches)) if batches else None)
    start = int(bounds.calls[0])
    if bounds.kind == model.DECODING:
        is_first = ~later_tokens(_passes(window, bounds))[:-1]
        is_first[0] &= window.is_whole
        firsts = lengths[is_first]
        apart = apart._replace(first_token=float(np.median(firsts)) if firsts.size else None)
    if not window.is_whole:
        return apart
    if bounds.kind != model.TRAINING:
        first = None if bounds.kind == model.DECODING else float(lengths[0])
        return apart._replace(set_up=float(seconds[start]), first_step=first)
    skipped = {low for low, _ in evaluated}
    passes = (m.calls for m in window.marks if type(m.event) is Pass and m.calls not in skipped)
    begins = min(next(passes, 0), start)
    set_up = float(seconds[begins]) if begins else None
    return apart._replace(set_up=set_up, first_step=float(seconds[start] - seconds[begins]))


def _batch(window: Window, bounds: Bounds, low: int, high: int, is_step: Array) -> Batch | None:
    """A step takes another batch each time that it comes back to its first call of a model after a
    backward pass, or if each such call has a backward pass of its own, as a pipeline's has. Its
    other calls, of a second model or of a cell in a loop, see the same samples.
    """
    backward = np.r_[0, np.cumsum(window.phases == Phase.BACKWARD)]
    marks: list[Any] = [m for m in window.marks if low <= m.calls < high and is_step[m.calls]]
    passes = [each for each in marks if type(each.event) is Pass and each.event.shape]
    if not passes:
        return None
    first = passes[0].event
    alike = [m for m in passes if (m.event.module, m.event.site) == (first.module, first.site)]
    new = (m for before, m in pairwise(alike) if backward[m.calls] > backward[before.calls])
    is_backward = window.phases[low:high] == Phase.BACKWARD
    has_own_backward = (np.diff(is_backward.astype(int), prepend=0) > 0).sum() == len(alike)
    shapes = [each.event.shape for each in (alike if has_own_backward else (alike[0], *new))]
    samples = sum(each[first.batch_axis] for each in shapes if len(each) > first.batch_axis)
    if bounds.kind == model.DECODING:
        return Batch(samples, samples, first.shape)
    tokens = sum(np.prod(each).item() for each in shapes) if first.are_tokens else None
    return Batch(samples, tokens, first.shape, len(shapes))
