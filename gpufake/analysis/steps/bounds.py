"""Where the steps begin and end: at an optimizer, at calls of a model, or at a loop's launches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple

import numpy as np

from gpufake.analysis.clock.ledger import Mark
from gpufake.analysis.cost import family_of
from gpufake.analysis.steps.decoding import decoders, lengths_of
from gpufake.analysis.steps.model import DECODING, INFERENCE, LOOP, TRAINING
from gpufake.analysis.steps.source import loop_around, operators_at
from gpufake.analysis.steps.window import KERNELS, Array, Window
from gpufake.machine.events import Optimize, Pass, Replay
from gpufake.machine.scopes import Phase
from gpufake.rules.plan import READ
from gpufake.sites import Site

_LEAST_TURNS: Final = 3
#: Loops that span this share of the longest one's time are taken to be nested with it.
_NESTED: Final = 0.6
#: In a loop, this share of the turns launch the same work.
_ALIKE: Final = 0.6
_MAX_CANDIDATES: Final = 64
#: How often one turn may come to the same line.
_MAX_PERIOD: Final = 16
#: A model's calls only set up a later loop that takes this many times as long.
_DWARFS: Final = 10


class Bounds(NamedTuple):
    kind: str
    site: Site
    #: Positions in the calls and in the changes. Each step lies between two.
    calls: Array
    changes: Array
    #: What the steps are counted by: the events' key, or the site and name of a launch.
    key: Hashable
    #: How many of those each step has.
    repeats: int = 1
    #: Whether the loop is a comprehension.
    collects: bool = False


def key_of(event: Any) -> Hashable:
    if type(event) is Optimize:
        return Optimize, event.optimizer
    return (Pass, event.module) if type(event) is Pass else (Replay, event.site)


def find_bounds(
    window: Window, sites: Mapping[int, Site], known_decoders: Collection[int]
) -> Bounds | None:
    series: defaultdict[Any, list[Mark]] = defaultdict(list)
    for mark in window.marks:
        series[key_of(mark.event)].append(mark)

    def of(kind: type, least: int, after: int = 0) -> list[list[Mark]]:
        later = (
            [m for m in marks if m.calls >= after] for k, marks in series.items() if k[0] is kind
        )
        return [each for each in later if len(each) >= least and each[-1].calls > each[0].calls]

    def bounds(kind: str, marks: Sequence[Mark]) -> Bounds:
        calls, changes = np.array([each[1:] for each in marks]).T
        event: Any = marks[-1].event
        between = [m for m in series[key_of(event)] if marks[-2].calls < m.calls <= marks[-1].calls]
        return Bounds(kind, sites[event.site], calls, changes, key_of(event), len(between) or 1)

    def span(marks: Sequence[Mark]) -> float:
        return _span(window, [each.calls for each in marks])

    # What a graph replays calls no module and no optimizer.
    others = [each.calls for each in window.marks if type(each.event) is not Replay]
    replays, training = of(Replay, _LEAST_TURNS, max(others, default=0)), of(Optimize, 2)
    if replays and _replays_take_over(window.marks):
        marks = _outermost(replays, span)
        return bounds(LOOP, marks[:: _graphs_in_a_turn(window, marks)])
    if training:
        return bounds(TRAINING, _outermost(training, span))
    if any(key[0] is Optimize for key in series):
        return None
    if not (passes := of(Pass, _LEAST_TURNS)):
        # What is over before a model is first called only prepares it.
        first = next((each.calls for each in window.marks if type(each.event) is Pass), 0)
        return _loop(window, sites, first)
    has_backward = (window.phases == Phase.BACKWARD).any()
    keys = {(Pass, each) for each in (*known_decoders, *decoders(window.marks))}
    # With an encoder, or a prompt of one token, even the first pass takes only one.
    decoding = [
        each
        for each in passes
        if key_of(each[0].event) in keys
        or ((lengths_of(each) == 1).all() and _attends(window, each))
    ]
    if decoding and not has_backward:
        return bounds(DECODING, max(decoding, key=span))
    marks = _at_one_line(_outermost(passes, span))
    end = window.marks[-1].calls
    if window.done[-1] - window.done[end] > _DWARFS * span(marks):
        loop = _loop(window, sites, end)
        if loop and _span(window, loop.calls) > _DWARFS * span(marks):
            return loop
    return bounds(LOOP if has_backward else INFERENCE, marks)


def _replays_take_over(marks: Sequence[Mark]) -> bool:
    """Not if each call of a compiled model replays its graphs, of which it may have several."""
    others = [n for n, each in enumerate(marks) if type(each.event) is not Replay][-3:]
    return len(others) < 3 or bool((np.diff(others) == 1).any())


def _graphs_in_a_turn(window: Window, marks: Sequence[Mark]) -> int:
    """One line may replay several. Their launches, unlike others, take none of the host's time."""
    work = window.calls["work"].astype(np.int64)
    sums = _signatures(work * ((work > 0) & (window.calls["busy"] == 0)))
    return _period(sums, np.array([each.calls for each in marks]), 1.0) or 1


def _signatures(keys: Array) -> Array:
    """Two spans with the same keys have the same difference of these."""
    return np.r_[0, np.cumsum(keys * keys % 1_000_000_007)]  # type: ignore[no-any-return]


def _period(signatures: Array, at: Array, share: float) -> int | None:
    """After how many of these positions the work repeats, in that share of the turns."""
    for period in range(1, min(_MAX_PERIOD, len(at) // _LEAST_TURNS) + 1):
        turns = np.diff(signatures[at[::period]])
        _, firsts, counts = np.unique(turns, return_index=True, return_counts=True)
        if counts.max() >= share * len(turns):
            # Shorter turns among irregular ones, as in a short run, must not be taken in pairs.
            parts = np.diff(signatures[at[firsts[counts.argmax()] * period :][: period + 1]])
            is_multiple = any((parts == np.roll(parts, n)).all() for n in range(1, period))
            return None if is_multiple else period
    return None


def _at_one_line(marks: Sequence[Any]) -> Sequence[Mark]:
    """A turn may call its model at several lines, as guided diffusion does."""
    lines = [each.event.site for each in marks]
    for period in range(2, min(_MAX_PERIOD, len(lines) // _LEAST_TURNS) + 1):
        last = lines[-_LEAST_TURNS * period :]
        if last == last[:period] * _LEAST_TURNS and last.count(last[0]) == _LEAST_TURNS:
            return [each for each in marks if each.event.site == last[0]]
    return marks


def _attends(window: Window, marks: Sequence[Mark]) -> bool:
    works = (window.work[n] for n in set(window.work_at[marks[0].calls : marks[1].calls].tolist()))
    return any(family_of(each).endswith(("attention", "softmax")) for each in works if each)


def _span(window: Window, positions: Sequence[int] | Array) -> float:
    """With the last turn, which ends at no mark."""
    seconds = window.done[positions[-1]] - window.done[positions[0]]
    return float(seconds * len(positions) / (len(positions) - 1))


def _outermost(
    series: Sequence[Sequence[Mark]], span: Callable[[Sequence[Mark]], float]
) -> Sequence[Mark]:
    """So a step of a GAN has both of its optimizers' steps, and ends with the later."""
    longest = max(map(span, series))
    nested = [each for each in series if span(each) >= _NESTED * longest]
    fewest = min(map(len, nested))
    tied = [each for each in nested if len(each) == fewest]
    return tied[-1] if type(tied[0][0].event) is Optimize else tied[0]


def _loop(window: Window, sites: Mapping[int, Site], after: int) -> Bounds | None:
    """The outermost loop that has work of its own in each turn. A check that it makes now and
    then repeats as an outer loop would, and only the source tells the two apart. It must go on
    until the call at `after`.
    """
    plans = window.work
    names = sorted({plan.name for plan in plans if plan})
    numbers = {name: number for number, name in enumerate(names)}
    keys = window.calls["site"].astype(np.int64) * len(names)
    keys += window.of_work([numbers[plan.name] if plan else 0 for plan in plans])
    # Modules that share a line are layers, and no loop.
    keys = keys * 1_000_003 + window.calls["scope"].astype(np.int64)
    is_launch = window.calls["work"] > 0
    computes = window.of_work(
        [bool(p and p.engine in KERNELS and any(m & READ for m in p.modes)) for p in plans]
    )
    rows = np.flatnonzero(is_launch)
    _, firsts, counts = np.unique(keys[rows], return_index=True, return_counts=True)
    signatures = _signatures(keys * is_launch)
    computed = np.r_[0, np.cumsum(computes)]

    by_count: defaultdict[int, list[int]] = defaultdict(list)
    for first, count in sorted(zip(rows[firsts].tolist(), counts.tolist(), strict=True)):
        by_count[count].append(first)
    tried = sorted(
        ((place, -n, first) for n, own in by_count.items() for place, first in enumerate(own)),
    )
    candidates = []
    for _, _, first in [each for each in tried if -each[1] >= _LEAST_TURNS][:_MAX_CANDIDATES]:
        at = np.flatnonzero((keys == keys[first]) & is_launch)
        if at[-1] < after or not (period := _period(signatures, at, _ALIKE)):
            continue
        line = sites[int(window.calls["site"][at[0]])]
        if (np.diff(at) == 1).all():  # In `a + b + c`, only the temporaries show where a turn ends.
            period = _period(window.changes_at, at, 1.0) or 1
            period = period if period <= operators_at(line) else 1
        loop = loop_around(line)
        if period % loop.repeats and len(at) >= _LEAST_TURNS * period * loop.repeats:
            period *= loop.repeats
        at = at[len(at) % period :: period]
        if np.diff(computed[at]).min() > 0:
            candidates.append((at, loop, period))
    # A comprehension that another loop follows makes that loop's inputs.
    latest = max((at[0] for at, _, _ in candidates), default=0)
    candidates = [each for each in candidates if not each[1].collects or each[0][-1] > latest]
    if not candidates:
        return None
    longest = max(_span(window, at) for at, _, _ in candidates)
    at, loop, period = min(
        (each for each in candidates if _span(window, each[0]) >= _NESTED * longest),
        key=lambda each: (each[1].is_conditional, len(each[0]), each[1].calls, each[0][-1]),
    )
    site, plan = int(window.calls["site"][at[0]]), plans[window.work_at[at[0]]]
    assert plan is not None
    # A launch's outputs are allocated before it, and after the last turn's arrays are freed.
    new = np.r_[np.flatnonzero(window.changes["nbytes"] > 0), len(window.changes)]
    first_new = new[np.searchsorted(new, np.r_[0, window.changes_at][at])]
    changes = np.minimum(first_new, window.changes_at[at])
    collects = loop.collects and loop.site is None
    return Bounds(LOOP, loop.site or sites[site], at, changes, (site, plan.name), period, collects)


def evaluations(window: Window) -> list[tuple[int, int]]:
    """The calls of each pass in which a model that is trained is in evaluation mode, and is not
    followed by a backward pass. So a frozen teacher's passes are part of a step.
    """
    marks: list[Any] = [each for each in window.marks if type(each.event) is not Replay]
    training = np.r_[0, np.cumsum(window.phases != Phase.FORWARD)]
    passes = [each for each in marks if type(each.event) is Pass]
    trained = {each.event.module for each in passes if each.event.is_training}
    own = [each for each in marks if type(each.event) is not Pass or each.event.module in trained]
    ends = Mark(None, len(window.calls), 0)  # type: ignore[arg-type]
    return [
        (mark.calls, following.calls)
        for mark, following in pairwise([*own, ends])
        if type(mark.event) is Pass
        and not mark.event.is_training
        and training[following.calls] == training[mark.calls]
    ]
