"""Reads from the runs' requests whether memory depends on a value's factors, not just its size.

If it does, it names the families of values that escape the cost. Within one, memory only grows.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import pairwise
from math import gcd

from gpufake.fit.requests import Load
from gpufake.fit.runs import FITS, Run
from gpufake.rules.fourier import is_smooth

#: Picks its members out of ascending values.
Family = Callable[[Sequence[int]], Sequence[int]]

#: A cost of less than one part in this many of the GPU is not worth more runs.
_LEAST_SHARE = 200
#: A size that grows regularly is within this factor of a line, or below this times a cubic.
_TOLERANCE = 1.05
_LARGEST_MODULUS = 4096
_MOST_FACTORISED = 4096
#: Below this, any two lengths may well be padded to the same one, or computed alike.
_SHORT = 64
_NO_LOAD = Load(0, 0, 0)


@dataclass(frozen=True)
class Irregularity:
    #: Completes "memory depends on the value's factors, since ...".
    cause: str
    #: Each is searched between the best value so far and the first failure of those before it.
    families: tuple[Family, ...]
    #: Whether the run that failed bore the cost, so that a larger value may fit.
    explains_failure: bool = True


def find(runs: Sequence[Run], failed: Run, capacity: int) -> Irregularity | None:
    """`failed` is the run just past the first boundary or, with no boundary, the largest."""
    runs, least = _recorded(runs), capacity // _LEAST_SHARE
    for site in sorted(failed.requests.fourier_sites):
        if _lengths_vary(runs, site, least):
            cause = f"the work area of the FFT at {_short(site)} is larger for large prime factors"
            return Irregularity(cause, (_without_factors_above_5, _even_without_bluestein))
    if not (dips := list(_dips(runs, least))):
        return None
    dip = max(dips, key=lambda each: (failed.value in each.costly, each.most_bytes))
    cause = f"{_short(dip.label)} takes more for {max(dip.costly)} than its size explains"
    family = _loosest_family(dip.cheap, dip.costly)
    return Irregularity(cause, () if family is None else (family,), failed.value in dip.costly)


def cheap_values(runs: Sequence[Run], capacity: int) -> set[int]:
    """Those that asked for less than both smaller and larger values did."""
    dips = _dips(_recorded(runs), capacity // _LEAST_SHARE)
    return {value for dip in dips for value in dip.cheap}


def _recorded(runs: Sequence[Run]) -> list[Run]:
    return sorted((run for run in runs if run.requests.sizes), key=lambda run: run.value)


def _short(label: str) -> str:
    return re.sub(r"(:\d+) \w+ \d+$", r"\1", label)


def _lengths_vary(runs: list[Run], site: str, least: int) -> bool:
    """With fixed lengths, all that a transform takes is proportional to their number."""
    labels = {
        label
        for run in runs
        for label, load in run.requests.loads.items()
        if f"{label} ".startswith(f"{site} ") and load.total >= least
    }
    whole = [run for run in runs if run.outcome == FITS]
    if len(whole) < 2:
        return any(len(_bytes_per_value(runs, label)) > 1 for label in labels)
    spectra = [label for label in labels if "complex" in label.removeprefix(site)]
    for one, other in pairwise(run for run in whole if run.value >= _SHORT):
        is_alike = all(_load(one, each) == _load(other, each) for each in spectra)
        if spectra and is_alike and other.value > one.value + 1:
            return False  # The program pads its lengths.
    return not all(_is_straight(runs, whole, label) for label in labels)


def _bytes_per_value(runs: list[Run], label: str) -> set[Fraction]:
    sizes = ((_load(run, label).largest, run.value) for run in runs)
    return {Fraction(size, value) for size, value in sizes if size and value}


def _is_straight(runs: list[Run], whole: list[Run], label: str) -> bool:
    totals = [_load(run, label).total for run in whole]
    if totals != sorted(totals):
        return False
    slope = (totals[-1] - totals[0]) / (whole[-1].value - whole[0].value)
    step = totals[0] if totals[0] == totals[1] else 0  # As with `1 + n // hop` frames.
    for run in runs:
        total, line = _load(run, label).total, totals[0] + slope * (run.value - whole[0].value)
        is_below = run.outcome == FITS and total < line / _TOLERANCE - step
        if is_below or total > line * _TOLERANCE + step:
            return False
    return True


@dataclass(frozen=True)
class _Dip:
    """At `label`, some values ask for less than both smaller and larger ones do."""

    label: str
    cheap: list[int]
    costly: list[int]
    most_bytes: int


def _dips(runs: list[Run], least: int) -> Iterator[_Dip]:
    for label in sorted({label for run in runs for label in run.requests.loads}):
        if (most := max(_load(run, label).total for run in runs)) < least:
            continue
        cheap, costly = [], set()
        for run in (each for each in runs if each.outcome == FITS):
            above = [other.value for other in runs if _exceeds(other, run, label)]
            if above and above[0] < run.value < above[-1]:
                cheap.append(run.value)
                costly.update(above)
        if cheap:
            yield _Dip(label, cheap, sorted(costly.difference(cheap)), most)


def _exceeds(run: Run, other: Run, label: str) -> bool:
    ours, theirs = _load(run, label), _load(other, label)
    growth = max(1, run.value / max(other.value, 1)) ** 3
    return ours.alive > theirs.alive or ours.largest > theirs.largest * growth * _TOLERANCE


def _load(run: Run, label: str) -> Load:
    return run.requests.loads.get(label, _NO_LOAD)


def _loosest_family(cheap: list[int], costly: list[int]) -> Family | None:
    """If it is too loose, one of its runs turns out costly, and the next call rules it out."""
    common = gcd(*cheap)
    for modulus in range(2, _LARGEST_MODULUS + 1):
        if common % modulus == 0 and all(value % modulus for value in costly):
            return partial(_congruent, 0, modulus)
    if all(value % 2 for value in cheap) and not any(value % 2 for value in costly):
        return partial(_congruent, 1, 2)
    if all(value.bit_count() == 1 for value in cheap):
        return partial(_products_of, (2,))
    return None


def between(values: Sequence[int], low: int, high: int) -> Sequence[int]:
    return values[bisect_right(values, low) : bisect_left(values, high)]


def _congruent(residue: int, modulus: int, values: Sequence[int]) -> Sequence[int]:
    if not isinstance(values, range):
        return [value for value in values if value % modulus == residue]
    period = modulus // gcd(values.step, modulus)
    starts = (at for at, value in enumerate(values[:period]) if value % modulus == residue)
    return values[next(starts, len(values)) :: period]


def _products_of(primes: tuple[int, ...], values: Sequence[int]) -> Sequence[int]:
    products = [1]
    for prime in primes:
        for product in products:  # It grows meanwhile.
            if product * prime <= values[-1]:
                products.append(product * prime)
    return sorted(product for product in products if product in values)


_without_factors_above_5 = partial(_products_of, (2, 3, 5))


def _even_without_bluestein(values: Sequence[int]) -> Sequence[int]:
    """Of a great many, only the multiples of some power of two are looked at."""
    modulus = 2
    while len(even := _congruent(0, modulus, values)) > _MOST_FACTORISED:
        modulus *= 2
    return [value for value in even if value > 0 and is_smooth(value)]
