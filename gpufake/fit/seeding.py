"""A survey whose first, small values run only a few steps. Whole runs settle every ending."""

from __future__ import annotations

from collections.abc import Sequence

from gpufake.fit.runs import FITS, SEED_STEPS, Run
from gpufake.fit.search import Search
from gpufake.fit.survey import Survey
from gpufake.machine.profiles import GpuProfile


class SeededSurvey(Survey):
    def __init__(self, values: Sequence[int], gpu: GpuProfile, *, cuts_short: bool) -> None:
        super().__init__(values, gpu)
        self._cuts_short = cuts_short
        #: From before the search began anew, by value. They need not be run again.
        self._whole_runs: dict[int, Run] = {}

    def is_brief(self, value: int) -> bool:
        """Whether the run of the value that `propose` gave is to end after `SEED_STEPS`."""
        return self._cuts_short and self._is_for_slopes(value)

    def propose(self, donors: Sequence[Search] = ()) -> int | None:
        while (value := super().propose(donors)) in self._whole_runs:
            super().add(self._whole_runs.pop(value))
        return self.best.value if value is None and self.best and self.best.is_cut_short else value

    def add(self, run: Run) -> None:
        seed = next((each for each in self.runs if each.value == run.value), None)
        if run.outcome != FITS and (run.is_cut_short or seed is not None):
            self._begin_anew([*self.runs, run])
            return
        if seed is None:
            super().add(run)
        else:
            self.runs[self.runs.index(seed)] = self.best = run
        # A margin is read off a line through smaller runs, which must have come to their peaks.
        is_tight = any(each and each.is_tight for each in (self.best, self.ceiling))
        peaks_late = self.best is not None and self.best.peak_step > SEED_STEPS
        if is_tight and peaks_late and any(each.is_cut_short for each in self.runs):
            self._begin_anew(self.runs)

    def _begin_anew(self, runs: Sequence[Run]) -> None:
        """The first steps do not stand for the rest."""
        self._whole_runs = {each.value: each for each in runs if not each.is_cut_short}
        self._cuts_short = False
        self._begin()
