"""Whether a search's answer turns on an estimate, and which value would not."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from itertools import chain

from gpufake.fit.runs import FITS, SEED_STEPS, Run
from gpufake.fit.search import Search, crossing
from gpufake.fit.survey import Survey


def turns_on_estimate(search: Search) -> bool:
    """The best value may not fit, or the one above it may."""
    best, ceiling = search.best, search.ceiling
    if best is not None and best.is_tight:
        return True
    if ceiling is None or not ceiling.is_tight:
        return False
    # A run stops at its first failed request, which is often small however much would follow.
    line = sorted((run.value, run.peak_allocated) for run in search.runs if run.outcome == FITS)
    last = crossing(tuple(line[-2:]), search.capacity + ceiling.margin_bytes)
    return last is None or ceiling.value <= last


def largest_with_margin(search: Survey, others: Iterable[Search]) -> int | None:
    """Read off a line between the runs on either side of the margin. `others` add small runs."""
    best = search.best
    if best is None or not best.is_tight:
        return None if best is None else best.value
    own = [run for run in search.runs if run.outcome == FITS]
    tight = min((run for run in own if run.is_tight), key=lambda run: run.value)
    room = search.gpu.memory_bytes - search.gpu.context_bytes
    loose = [
        (run.value, _wanted(each, run))
        for each in (search, *others)
        for run in each.runs
        if run.outcome == FITS and run.value < tight.value and _wanted(each, run) <= room
        if not run.is_cut_short or tight.peak_step <= SEED_STEPS
    ]
    if not loose:
        return None
    value = crossing((max(loose), (tight.value, _wanted(search, tight))), room)
    index = bisect_right(search.values, max(loose)[0] if value is None else value)
    if (irregularity := search.irregularity) is None:
        return search.values[index - 1]
    # A value between two that fit may fail, unless it is of a family that escapes the cost.
    members = (family(search.values[:index]) for family in irregularity.families[:1] if index)
    known = [run.value for run in own if not run.is_tight]
    return max(chain(known, *(each[-1:] for each in members)), default=None)


def _wanted(search: Search, run: Run) -> int:
    """The memory beyond the context with which the run would not be tight."""
    room = search.gpu.memory_bytes - search.gpu.context_bytes
    wanted = room - run.spare_bytes + run.margin_bytes + run.refused_workspace_bytes
    return max(wanted, room + 1) if run.is_tight else wanted
