"""Where the steps begin and end: at an optimizer, at calls of a model, or at a loop's launches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple

import numpy as np

from gpufake.analysis.clock.ledger import Mark
from gpufake.analysis.steps.model import DECODING, INFERENCE, LOOP, TRAINING
from gpufake.analysis.steps.source import loop_around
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


class Bounds(NamedTuple):
    kind: str
    site: Site
    #: Positions in the calls and in the changes. Each step lies between two.
    calls: Array
    changes: Array
    #: What the steps are counted by: the events' key, or the site and name of a launch.
    key: Hashable


def key_of(event: Any) -> Hashable:
    if type(event) is Optimize:
        return Optimize, event.optimizer
    return (Pass, event.module) if type(event) is Pass else (Replay, event.site)


def find_bounds(window: Window, sites: Mapping[int, Site]) -> Bounds | None:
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
        return Bounds(kind, sites[event.site], calls, changes, key_of(event))

    def span(marks: Sequence[Mark]) -> float:
        return _span(window, [each.calls for each in marks])

    # What a graph replays calls no module and no optimizer.
    others = [each.calls for each in window.marks if type(each.event) is not Replay]
    replays, training = of(Replay, _LEAST_TURNS, max(others, default=0)), of(Optimize, 2)
    if replays:
        return bounds(LOOP, _outermost(replays, span))
    if training:
        return bounds(TRAINING, _outermost(training, span))
    if any(key[0] is Optimize for key in series):
        return None
    if passes := of(Pass, _LEAST_TURNS):
        if decoding := [each for each in passes if later_tokens(each).any()]:
            return bounds(DECODING, max(decoding, key=span))
        has_backward = (window.phases == Phase.BACKWARD).any()
        return bounds(LOOP if has_backward else INFERENCE, _outermost(passes, span))
    return _loop(window, sites)


def later_tokens(passes: Sequence[Any]) -> Array:
    """Which passes decode one more token: with a cache of the others, or with them as input."""
    events = [each.event for each in passes]
    if not all(each.are_tokens for each in events):
        return np.zeros(len(events), bool)
    lengths = np.array([each.shape[1] for each in events])
    is_longer = np.r_[False, np.diff(lengths) == 1]
    if is_longer.mean() >= _ALIKE:
        return np.asarray(is_longer)
    return (lengths == 1) & (lengths.max() > 1)  # type: ignore[no-any-return]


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


def _loop(window: Window, sites: Mapping[int, Site]) -> Bounds | None:
    """The outermost loop that has work of its own in each turn. A check that it makes now and
    then repeats as an outer loop would, and only the source tells the two apart.
    """
    plans = [each and each[0] for each in window.work]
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
    signatures = np.r_[0, np.cumsum(keys * keys % 1_000_000_007 * is_launch)]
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
        commonest = np.unique(np.diff(signatures[at]), return_counts=True)[1].max()
        if commonest >= _ALIKE * (len(at) - 1) and np.diff(computed[at]).min() > 0:
            candidates.append((at, _span(window, at)))
    if not candidates:
        return None
    longest = max(span for _, span in candidates)
    nested = [at for at, span in candidates if span >= _NESTED * longest]
    loops = [loop_around(sites[int(window.calls["site"][at[0]])]) for at in nested]
    at, loop = min(
        zip(nested, loops, strict=True),
        key=lambda each: (each[1].is_conditional, len(each[0]), each[1].calls, each[0][-1]),
    )
    site, plan = int(window.calls["site"][at[0]]), plans[window.work_at[at[0]]]
    assert plan is not None
    # A launch's outputs are allocated before it, and after the last turn's arrays are freed.
    new = np.r_[np.flatnonzero(window.changes["nbytes"] > 0), len(window.changes)]
    first_new = new[np.searchsorted(new, np.r_[0, window.changes_at][at])]
    changes = np.minimum(first_new, window.changes_at[at])
    return Bounds(LOOP, loop.site or sites[site], at, changes, (site, plan.name))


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
