"""Points in time that remember what led to them, which gives the critical path.

A moment is a plain tuple, because the clock makes two for each launch:

    (cause, time, line)          the host finished a call; `line` is ~Site.id
    (cause, time, line, demand)  a device finished a launch; `line` is Site.id
    (None, time, totals)         a summary, with the seconds that each `line` adds to the path

The cause is the moment that this one had to wait for last.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Final, TypeAlias

from gpufake.machine.compiled import shortcut

Moment: TypeAlias = tuple[Any, ...]
TIME: Final = 1


def bare(time: float) -> Moment:
    """A moment with no history: the start, or one that nothing can be held up by any more."""
    return None, time, {}


def later(first: Moment, second: Moment) -> Moment:
    return second if second[TIME] > first[TIME] else first


def summarise(moments: Iterable[Moment]) -> dict[int, Moment]:
    """A summary for the id of each moment. Earlier moments first, so that later ones reuse them."""
    summaries: dict[int, Moment] = {}
    for moment in moments:
        totals: defaultdict[int, float] = defaultdict(float)
        step = _add_up(moment, summaries, totals)
        for line, seconds in summaries.get(id(step), step)[2].items():
            totals[line] += seconds
        summaries[id(moment)] = None, moment[TIME], totals
    return summaries


@shortcut()
def _add_up(step: Moment, summaries: dict[int, Moment], totals: defaultdict[int, float]) -> Moment:
    """Back to the first moment that is a summary or has one, which is returned."""
    while (cause := step[0]) is not None and id(step) not in summaries:
        totals[step[2]] += step[1] - cause[1]
        step = cause
    return step
