"""A search that goes on past a value that fails, if the runs show that larger ones may fit."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from gpufake.fit import irregularity
from gpufake.fit.irregularity import Irregularity, between
from gpufake.fit.runs import FITS, OUT_OF_MEMORY, Run
from gpufake.fit.search import ALL_FIT, FOUND, NONE_FITS, UNFINISHED, Search

MAX_FURTHER_RUNS = 24
#: How many values below the answer are forecast, to see whether fragmentation fails one.
_LOOK_BEHIND = 8

#: What is known of the values below the answer.
EXPECTED_TO_FIT, MAY_FAIL, SOME_FAIL = "expected-to-fit", "may-fail", "some-fail"


class Survey(Search):
    def _begin(self) -> None:
        super()._begin()
        self.irregularity: Irregularity | None = None
        #: A value below the answer that the allocators' replay says will fail.
        self.forecast_failure: int | None = None
        #: The run past the first boundary, and how many runs it took to find that.
        self._first_failure: tuple[Run, int] | None = None
        self._next: int | None = None

    def _progress(self) -> str:
        if self._first_failure is None:
            return super()._progress()
        return self._ending() if self._next is None else UNFINISHED

    @property
    def fails_below(self) -> list[int]:
        """The values that ran out of memory, though a larger one fits."""
        failed = (run.value for run in self.runs if run.outcome == OUT_OF_MEMORY)
        return sorted(value for value in failed if self.best and value < self.best.value)

    @property
    def smaller_values(self) -> str | None:
        if self.best is None:
            return None
        if self.fails_below:
            return SOME_FAIL
        is_doubtful = self.irregularity is not None or self.forecast_failure is not None
        return MAY_FAIL if is_doubtful else EXPECTED_TO_FIT

    def propose(self, donors: Sequence[Search] = ()) -> int | None:
        return super().propose(donors) if self._first_failure is None else self._next

    def add(self, run: Run) -> None:
        if self._first_failure is None:
            super().add(run)
            self._exceptions = irregularity.cheap_values(self.runs, self.capacity)
            if self._progress() == ALL_FIT:
                self.irregularity = irregularity.find(self.runs, run, self.capacity)
            if self._progress() not in (FOUND, NONE_FITS) or self.ceiling is None:
                return
            self._first_failure = self.ceiling, len(self.runs)
        else:
            self.runs.append(run)
            fitting = (each for each in self.runs if each.outcome == FITS)
            self.best = best = max(fitting, key=_value, default=None)
            above = (each for each in self.runs if best is None or each.value > best.value)
            self.ceiling = min(above, key=_value, default=None)
        failed, count = self._first_failure
        self.irregularity = irregularity.find(self.runs, failed, self.capacity) or self.irregularity
        self._next = self._beyond(failed) if len(self.runs) < count + MAX_FURTHER_RUNS else None
        if self.irregularity is None:
            self.forecast_failure = self._forecast_failure()

    def _beyond(self, failed: Run) -> int | None:
        """The next value to run. It is worked out anew, since each run may change the families."""
        low, high = failed.value, self.values[-1] + 1
        found = self.irregularity
        for family in found.families if found is not None and found.explains_failure else ():
            values = between(self.values, low, high)
            if not values or not (members := family(values)):
                continue
            search = self._among(members)
            if (value := search.propose() if search.runs else members[0]) is not None:
                return value
            low = search.best.value if search.best else low
            high = search.ceiling.value if search.ceiling else high
        if self.best is None or self.best.value < failed.value:
            return None
        # As ever, the answer rests on a run of the next value too.
        rest = between(self.values, low if low > failed.value else self.best.value, high)
        if rest and all(run.value != rest[0] for run in self.runs):
            return rest[0]
        return self._among(rest).propose() if rest else None

    def _among(self, values: Sequence[int]) -> Search:
        search = Search(values, self.gpu)
        for run in self.runs:
            is_above = search.best is None or search.best.value < run.value
            is_below = search.ceiling is None or run.value < search.ceiling.value
            if run.value in values and is_above and is_below:
                search.add(run)
        return search

    def _forecast_failure(self) -> int | None:
        if self.best is None or (forecast := next(self._forecasts(()), None)) is None:
            return None
        at = bisect_left(self.values, self.best.value)
        count = min(_LOOK_BEHIND, forecast.affordable_replays // 4)
        below = self.values[max(at - count, 0) : at]
        has_run = {run.value for run in self.runs}
        failing = (each for each in below[::-1] if each not in has_run and not forecast.fits(each))
        found = next(failing, None)
        # If the live bytes alone are too many, the sizes have been misjudged.
        is_credible = found is not None and forecast.could_fit(found)
        return found if is_credible and forecast.fits(self.best.value) else None


def _value(run: Run) -> int:
    return run.value
