"""Decides whether a target is a sum of bounded multiples of given steps.

A problem is a list of terms `(step, most)`, sorted by step, each standing for `step * x` with
`0 <= x <= most`. The first term always has step 1; its `most` is called the slack. The reach of
some terms is their largest sum. No value computed here exceeds three times the reach of all the
terms, so int64 is exact while that reach is at most 2**61.

The problem is NP-complete, so the search is charged to a budget, one unit for each partial sum.
"""

from __future__ import annotations

from math import gcd
from typing import Final

from gpufake_kernels.on_demand import jitable

NO: Final = 0
YES: Final = 1
OUT_OF_BUDGET: Final = 2

Terms = list[tuple[int, int]]


@jitable
def add_term(terms: Terms, step: int, most: int) -> None:
    """Insert a term in order. One that can only be zero is left out."""
    if step > 0 and most > 0:
        position = len(terms)
        while terms[position - 1][0] > step:
            position -= 1
        terms.insert(position, (step, most))


@jitable
def solve(terms: Terms, target: int, budget: int) -> tuple[int, int]:
    """Return the verdict and the budget that is left.

    The terms are cut into groups wherever everything below reaches less than twice the common
    divisor of everything above. What the lower terms leave for the upper ones is then one of two
    multiples of that divisor, like a digit with or without a borrow, so each group is searched
    alone. For two slices of one array, each axis becomes a group of at most two terms.
    """
    terms = _merge(terms)
    count = len(terms)
    divisor_from = [0] * (count + 1)
    for index in range(count - 1, 0, -1):
        divisor_from[index] = gcd(divisor_from[index + 1], terms[index][0])

    slack = reach = terms[0][1]
    start = 1
    remainder, borrowed_remainder = target, -1  # A negative remainder is an impossible one.
    for stop in range(1, count + 1):
        divisor = divisor_from[stop]
        if stop == count or reach < 2 * divisor:
            goal = target - target % divisor if divisor else 0
            kept = borrowed = -1
            for before in (remainder, borrowed_remainder):
                for after in (goal, goal - divisor if divisor else -1):
                    if after < 0 or after > before or after in (kept, borrowed):
                        continue
                    verdict, budget = _search(terms, start, stop, slack, before - after, budget)
                    if verdict == OUT_OF_BUDGET:
                        return OUT_OF_BUDGET, 0
                    if verdict == YES and after == goal:
                        kept = after
                    elif verdict == YES:
                        borrowed = after
            if kept < 0 and borrowed < 0:
                return NO, budget
            remainder, borrowed_remainder = kept, borrowed
            start, slack = stop, 0
        if stop < count:
            reach += terms[stop][0] * terms[stop][1]
    return YES, budget


@jitable
def _merge(terms: Terms) -> Terms:
    """Fold each term into a finer one that fills the gaps between its multiples."""
    merged = [terms[0]]
    for index in range(1, len(terms)):
        step, most = terms[index]
        for position in range(len(merged)):
            fine_step, fine_most = merged[position]
            if step % fine_step == 0 and step // fine_step <= fine_most + 1:
                merged[position] = (fine_step, fine_most + most * (step // fine_step))
                break
        else:
            merged.append((step, most))
    return merged


@jitable
def _search(
    terms: Terms, start: int, stop: int, slack: int, target: int, budget: int
) -> tuple[int, int]:
    """Search `terms[start:stop]` and the slack depth first, from the largest step down."""
    if start == stop:
        return (YES if target <= slack else NO), budget
    finest_step, finest_most = terms[start]
    if start + 1 == stop:
        fits = target - finest_step * min(finest_most, target // finest_step) <= slack
        return (YES if fits else NO), budget

    reach_below = [slack] * (stop + 1)
    divisor_below = [0] * (stop + 1)
    for level in range(start, stop):
        step, most = terms[level]
        reach_below[level + 1] = reach_below[level] + step * most
        divisor_below[level + 1] = gcd(divisor_below[level], step)

    remainders = [target] * stop
    untried = [0] * stop
    level = stop - 1
    while level < stop:
        if budget <= 0:
            return OUT_OF_BUDGET, 0
        budget -= 1
        step, most = terms[level]
        remainder = remainders[level]
        low = max(untried[level], -((reach_below[level] - remainder) // step))
        high = min(most, remainder // step)
        skipped = -1
        if low <= high:
            skipped = steps_to_window(
                remainder - step * low, step, divisor_below[level], slack, high - low
            )
        if skipped < 0:
            level += 1
        elif level == start + 1:
            # What is left is in reach of the last term, and within the slack of a multiple of it.
            return YES, budget
        else:
            untried[level] = low + skipped + 1
            level -= 1
            remainders[level] = remainder - step * (low + skipped)
            untried[level] = 0
    return NO, budget


@jitable
def steps_to_window(value: int, step: int, modulus: int, slack: int, limit: int) -> int:
    """Return the least `x <= limit` with `(value - step * x) % modulus <= slack`, or -1.

    The answer is a new lowest residue, so this hops from one such record to the next. Euclid's
    algorithm supplies the hops: `fall_steps` steps lower the residue by `fall`, and `rise_steps`
    raise it by `rise`. Since `fall_steps * rise + rise_steps * fall` stays equal to the modulus,
    nothing overflows, and the number of rounds is logarithmic.
    """
    residue = value % modulus
    fall, fall_steps = step % modulus, 1
    rise, rise_steps = modulus, 0
    steps = 0
    while residue > slack:
        if fall == 0 or steps + fall_steps > limit:
            return -1
        if fall <= residue:
            hops = min(residue // fall, (residue - slack - 1) // fall + 1)
            residue -= hops * fall
            steps += hops * fall_steps
        elif rise > fall:
            hops = (rise - 1) // fall
            rise -= hops * fall
            rise_steps += hops * fall_steps
        else:
            hops = min(fall // rise, (fall - residue - 1) // rise + 1)
            fall -= hops * rise
            fall_steps += hops * rise_steps
    return steps if steps <= limit else -1
