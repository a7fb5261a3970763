"""Chooses the values to run on one GPU. Only runs settle the answer; estimates only save runs."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from math import ceil, isqrt, log2

from gpufake.fit.forecast import Forecast
from gpufake.fit.runs import CAUGHT, CRASH, FITS, LOST, OUT_OF_MEMORY, UNCHECKED, Run
from gpufake.machine.profiles import GpuProfile

#: Two cheap runs give the slopes. They avoid 1 and powers of two, which programs treat specially.
_SEED_OFFSETS = (2, 10)
#: A third lies on the way to their estimate, since growth may be quadratic, and a value that is far
#: too large may exhaust the host.
_THIRD_SEED_LIMITS = (20, 65_537)
_LEAST_ROUND_SEED = 32
#: After this many runs the estimates have had their chance, and the rest is bisection.
_ESTIMATED_RUNS = 12
#: A forecast that needs more runs than this is a little off, and would creep across a narrow gap
#: that bisection closes in two.
_EXACT_RUNS, _NARROW = 6, 4
#: The seeds and two more settle it when the forecast is right.
_CLEAN_RUNS = 5
#: How often another GPU's runs may lead to a near miss before this one stops relying on them.
_BORROWED_RUNS = 3
#: How many values past its boundary a forecast tries.
_LOOK_AHEAD = 32
#: Many programs refuse tiny values, so this many crashes are passed over for larger values.
_EARLY_CRASHES = 2
#: A tiny value may also leave a program with no work to do.
_OF_TINY_VALUES = (CRASH, UNCHECKED)
_GROWTH = 16
#: A line through a few small runs may be off by one part in this many.
_LINE_PRECISION = 20
_SHORT_OF_MEMORY = (OUT_OF_MEMORY, CAUGHT)

FOUND, ALL_FIT, NONE_FITS, UNFINISHED = "found", "all-fit", "none-fits", "unfinished"


class Search:
    def __init__(self, values: Sequence[int], gpu: GpuProfile) -> None:
        """`values` ascend."""
        self.values = values
        self.gpu = gpu
        self._begin()

    def _begin(self) -> None:
        self.runs: list[Run] = []
        #: The largest value known to fit, and the smallest known not to run through.
        self.best: Run | None = None
        self.ceiling: Run | None = None
        self._early_crashes: list[Run] = []
        self._has_given_up = False
        self._last_seed: int | None = None
        #: Values whose runs took a way of their own, and would mislead a forecast of the others.
        self._exceptions: set[int] = set()

    @property
    def capacity(self) -> int:
        return self.gpu.memory_bytes - self.gpu.context_bytes - self.nccl_bytes

    @property
    def nccl_bytes(self) -> int:
        return max((run.nccl_bytes for run in self.runs), default=0)

    @property
    def is_seeded(self) -> bool:
        """Whether its runs are enough for another GPU's search to start from."""
        return len(self.runs) > len(_SEED_OFFSETS) or self._progress() != UNFINISHED

    @property
    def status(self) -> str:
        """One of this module's four, or the outcome of the run that is in the way."""
        return UNFINISHED if self.best and self.best.is_cut_short else self._progress()

    def _progress(self) -> str:
        """The status, if runs that were cut short are believed."""
        low, high = self._bracket()
        if high - low > 1 and not self._has_given_up:
            return UNFINISHED
        return self._ending()

    def _ending(self) -> str:
        if self.ceiling is None:
            return ALL_FIT
        if self.ceiling.outcome == OUT_OF_MEMORY:
            return FOUND if self.best else NONE_FITS
        return self.ceiling.outcome

    def add(self, run: Run) -> None:
        """Take the result for the value that `propose` gave."""
        self.runs.append(run)
        early = self._early_crashes
        if run.outcome == FITS:
            self.best = run
        elif run.outcome in _OF_TINY_VALUES and self.best is None and (early or self._is_seed(run)):
            early.append(run)
        else:
            self.ceiling = run
        low, high = self._bracket()
        if early and self.best is None and (high - low <= 1 or len(early) > _EARLY_CRASHES):
            self.ceiling, self._has_given_up = early[0], True

    def propose(self, donors: Sequence[Search] = ()) -> int | None:
        """The next value to run, or None. `donors` search the same program on other GPUs."""
        if self._progress() != UNFINISHED:
            return None
        low, high = self._bracket()
        if self.ceiling is not None and self.ceiling.outcome not in _SHORT_OF_MEMORY:
            index = self._below_a_failure(donors)
            if index is None:
                self._has_given_up = True
                return None
        elif self._early_crashes and sum(run.outcome == FITS for run in self.runs) < 3:
            index = self._past_early_crashes()
        elif (index := self._estimate(donors)) is None:
            index = self._without_an_estimate()
        elif low == _SEED_OFFSETS[-1] and index > 2 * _THIRD_SEED_LIMITS[0]:
            estimate, index = index, self._third_seed(index)
            self._last_seed = self.values[index] if index < min(estimate, high) else None
        return self.values[min(max(index, low + 1), high - 1)]

    def _third_seed(self, estimate: int) -> int:
        """A power of two if one is near, so that a cheaper way with round sizes shows itself."""
        index = min(_THIRD_SEED_LIMITS[0] + isqrt(estimate) // 2, _THIRD_SEED_LIMITS[1])
        value = self.values[min(index, len(self.values) - 1)]
        power = max(1 << round(log2(max(value, 1))), _LEAST_ROUND_SEED)
        for each in (power, 2 * power):
            if each in self.values and _SEED_OFFSETS[-1] < (at := self.values.index(each)):
                return at if at < estimate else index
        return index

    def _is_for_slopes(self, value: int) -> bool:
        """Whether the value that `propose` gave is one of the small ones that it starts with."""
        low, high = self._bracket()
        index = bisect_left(self.values, value)
        is_small = index in _SEED_OFFSETS or value == self._last_seed
        return is_small and low < index < high - 1 and self.ceiling is None

    def _is_seed(self, run: Run) -> bool:
        return bisect_left(self.values, run.value) <= _SEED_OFFSETS[-1]

    def _bracket(self) -> tuple[int, int]:
        """The positions between which nothing is known."""
        floor = self.best or next(reversed(self._early_crashes), None)
        low = bisect_left(self.values, floor.value) if floor else -1
        high = bisect_left(self.values, self.ceiling.value) if self.ceiling else len(self.values)
        return low, high

    def _below_a_failure(self, donors: Sequence[Search]) -> int | None:
        """A crash says nothing of memory, so go on only if memory may well run out before it."""
        if self.ceiling is None or self.ceiling.outcome == LOST:
            return None
        low, high = self._bracket()
        if self._early_crashes and self.best is None:
            return None
        if self.best is None or low < _SEED_OFFSETS[-1] < high:
            return self._without_an_estimate()
        index = self._estimate(donors)
        return index if index is not None and index < high - 1 else None

    def _past_early_crashes(self) -> int:
        """Look for a value that runs, and then for seeds beside it."""
        low, high = self._bracket()
        if self.best is not None:
            return min(low + low // 4 + 1, (low + high) // 2)
        return isqrt((low + 1) * high) if self.ceiling else low * _GROWTH + _GROWTH**2

    def _without_an_estimate(self) -> int:
        low, high = self._bracket()
        for seed in _SEED_OFFSETS:
            if low < seed < high:
                return seed
        if self.best is None:
            return 0 if self.ceiling else high - 1
        if self.ceiling is None:
            return max(low + 2, _GROWTH) ** 2
        return isqrt((low + 1) * high) if high > _GROWTH * (low + 1) else (low + high) // 2

    def _estimate(self, donors: Sequence[Search]) -> int | None:
        """The position of the largest value that is expected to fit."""
        if len(self.runs) >= _ESTIMATED_RUNS:
            return None
        low, high = self._bracket()
        if len(self.runs) >= _EXACT_RUNS and high - low <= _NARROW:
            return None
        if self.ceiling is not None and low < _SEED_OFFSETS[-1] < high:
            was_near = self.runs[0].value < 2 * self.ceiling.value
            if len(self.runs) > (_BORROWED_RUNS if was_near else 1):
                return None  # Another GPU's runs misled, so this one needs seeds of its own.
        crowded = self._from_crowds(donors)
        for forecast in self._forecasts(donors):
            if crowded is not None and forecast.could_fit(crowded + crowded // _LINE_PRECISION + 2):
                break  # Memory grows by the number of requests, which a replay keeps as it is.
            if (index := self._boundary(forecast)) is not None:
                # Once forecasts have missed, the value that should fail tells more: it is the
                # first on the next step of a size that grows in steps.
                return index + 1 if len(self.runs) >= _CLEAN_RUNS else index
        estimates = (self._from_peaks(donors), crowded)
        value = min((each for each in estimates if each is not None), default=None)
        return None if value is None else bisect_right(self.values, value) - 1

    def _forecasts(self, donors: Sequence[Search]) -> Iterator[Forecast]:
        """The most trusted first: a run that failed shows only how the program begins.

        The other GPUs' runs add points, unless the program asks each GPU for different sizes.
        """
        for references in ("best", "ceiling"):
            for sources in ((*donors, self), (self,)) if donors else ((self,),):
                runs = {
                    run.value: run.requests
                    for each in sources
                    for run in each.runs
                    if run.requests.sizes and run.value not in each._exceptions
                }
                for search in reversed(sources):
                    reference = getattr(search, references)
                    if len(runs) > 1 and reference is not None and reference.value in runs:
                        yield Forecast(runs, reference.value, self.gpu)
                        break

    def _boundary(self, forecast: Forecast) -> int | None:
        """None if the forecast contradicts a run."""
        low, high = self._bracket()
        values = self.values
        if self.best is not None and not forecast.fits(self.best.value):
            return None
        is_short = self.ceiling is not None and self.ceiling.outcome in _SHORT_OF_MEMORY
        if is_short and forecast.fits(values[high]):
            return None
        if self.best is not None and not forecast.fits(values[low + 1]):
            return low
        return _highest_fit(forecast, values, low, high)

    def _fitting(self, donors: Sequence[Search]) -> list[Run]:
        """The two largest runs that fit, with those of other GPUs if this one has too few."""
        own = {run.value: run for run in self.runs if run.outcome == FITS}
        if len(own) < 2:
            own = {r.value: r for each in donors for r in each.runs if r.outcome == FITS} | own
        return [own[value] for value in sorted(own)[-2:]]

    @property
    def _usable(self) -> int:
        """What can be allocated. A failed run shows how much rounding and fragmentation waste."""
        if self.ceiling is None or self.ceiling.requested is None:
            return self.capacity
        level = self.ceiling.peak_allocated + self.ceiling.requested - 1
        return min(self.capacity, max(level, self.best.peak_allocated if self.best else 0))

    def _from_crowds(self, donors: Sequence[Search]) -> int | None:
        """If larger values keep more requests alive, the last value at which those would fit."""
        crowds = [(run.value, *run.requests.crowd) for run in self._fitting(donors)]
        if len(crowds) < 2 or not 0 < crowds[0][1] < crowds[1][1]:
            return None
        return crossing(tuple((value, size) for value, _, size in crowds), self._usable)

    def _from_peaks(self, donors: Sequence[Search]) -> int | None:
        """Where a straight line through the peaks, or the failed requests, meets the capacity."""
        fitting = tuple((run.value, run.peak_allocated) for run in self._fitting(donors))
        failing = [(run.value, run.needed) for run in self.runs if run.needed is not None]
        # A limit that the program sets itself fails requests that the GPU has room for.
        failing = [point for point in failing if point[1] > self.capacity]
        lines = [(*failing[-2:],)]
        if failing and self.best is not None:
            ends = ((self.best.value, self.best.peak_allocated), failing[-1])
            # With no slope in sight, take memory to be proportional to the value.
            lines.append(ends if crossing(fitting, self.capacity) else ((0, 0), failing[-1]))
        crossings = [crossing(fitting, self._usable)]
        crossings += [crossing(line, self.capacity) for line in lines]
        below = [
            value
            for value in crossings
            if value is not None
            and (self.best is None or value >= self.best.value)
            and (self.ceiling is None or value < self.ceiling.value)
        ]
        return next(iter(below), None)


def _highest_fit(forecast: Forecast, values: Sequence[int], low: int, high: int) -> int:
    """Fragmentation can spare a value above one that fails, so bisection alone would stop short."""
    high = top = _last(values, low, high, forecast.could_fit) + 1
    stride = max(1, ceil((high - low - 1) / forecast.affordable_replays))
    for index in range(high - 1, low, -stride):
        if forecast.fits(values[index]):
            low = index
            break
        high = index
    low = index = _last(values, low, high, forecast.fits)
    last = min(top - 1, low + forecast.affordable_replays)
    while (index := index + 1) <= min(last, low + _LOOK_AHEAD):
        if forecast.fits(values[index]):
            low = index
    if low == last < top - 1:  # It ran out of replays among values that fit.
        return _last(values, low, top, forecast.fits)
    return low


def _last(values: Sequence[int], low: int, high: int, holds: Callable[[int], bool]) -> int:
    """By bisection, a position from `low` and below `high` after which the test fails."""
    return bisect_left(values, True, low + 1, high, key=lambda value: not holds(value)) - 1


def crossing(line: tuple[tuple[int, int], ...], level: int) -> int | None:
    """The last value at which a rising line through two points is within the level."""
    if len(line) < 2:
        return None
    (first, start), (second, end) = sorted(line)
    return first + (level - start) * (second - first) // (end - start) if end > start else None
