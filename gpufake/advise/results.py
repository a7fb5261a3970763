"""What a run with some changes came to, and how that compares with the unedited program."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any, Final

from gpufake.advise.changes import Change, Edit, Numerics
from gpufake.advise.trial import read_notes
from gpufake.fit import runs
from gpufake.fit.requests import Requests
from gpufake.fit.sweep import raise_if_refused
from gpufake.jobs import Finished
from gpufake.torch._survey.notes import AnyNote, Loaded

OK: Final = "ok"
FAILED: Final = "failed"
OVER_BUDGET: Final = "over-budget"
OUT_OF_MEMORY, UNSUPPORTED = runs.OUT_OF_MEMORY, runs.UNSUPPORTED
GAIN, TRADE_OFF, NO_EFFECT, WORSE = "gain", "trade-off", "no effect", "worse"
#: A smaller share of the time or the memory counts as no difference.
LEAST_EFFECT: Final = 0.01


@dataclass(frozen=True)
class Figures:
    #: None if the program has no steady step.
    step_seconds: float | None
    predicted_seconds: float
    peak_allocated: int
    peak_reserved: int
    #: Optimizer steps. None if the real time decided how many there were.
    steps: int | None

    def time_ratio(self, baseline: Figures) -> float | None:
        """Of the steps, or of the whole runs if neither has one. Else they cannot be compared."""
        if self.step_seconds and baseline.step_seconds:
            return self.step_seconds / baseline.step_seconds
        if self.step_seconds or baseline.step_seconds or not baseline.predicted_seconds:
            return None
        return self.predicted_seconds / baseline.predicted_seconds


@dataclass(frozen=True)
class Result:
    changes: tuple[Change, ...]
    edit: Edit
    status: str
    #: What happened, unless it is ok.
    detail: str = ""
    #: None unless the run got to its end, or to a limit.
    figures: Figures | None = None
    #: Whether fitting turns on an estimate.
    is_tight: bool = False
    caveats: tuple[str, ...] = ()
    #: The kinds of the findings that are errors.
    errors: frozenset[str] = frozenset()
    notes: tuple[AnyNote, ...] = ()

    @property
    def name(self) -> str:
        return f"gpu:{self.edit.gpu}" if self.edit.gpu else "+".join(e.name for e in self.changes)

    @property
    def numerics(self) -> Numerics:
        return Numerics.ROUNDING if self.edit.gpu else self.edit.numerics

    def ratios(self, baseline: Figures) -> tuple[float, float]:
        """Of time and of memory."""
        assert self.figures is not None
        ours, theirs = self.figures.peak_allocated, baseline.peak_allocated
        if ours == theirs and self.edit.environment:  # It can only have changed the allocator.
            ours, theirs = self.figures.peak_reserved, baseline.peak_reserved
        return self.figures.time_ratio(baseline) or 1.0, ours / theirs if theirs else 1.0

    def verdict(self, baseline: Figures) -> str:
        ratios = self.ratios(baseline)
        gains, loses = min(ratios) < 1 - LEAST_EFFECT, max(ratios) > 1 + LEAST_EFFECT
        if gains:
            return TRADE_OFF if loses else GAIN
        return WORSE if loses else NO_EFFECT

    def checked_against(self, baseline: Result) -> Result:
        """A run that did not do the baseline's work, or did it wrongly, has gained nothing."""
        if self.figures is None or baseline.figures is None:
            return self
        steps = self.figures.steps, baseline.figures.steps
        loaded = {each.file for each in self.notes if isinstance(each, Loaded)}
        if unread := {each.file for each in self.edit.splices} - loaded:
            problem = f"the program did not load {min(unread)} in a way that lets it be edited"
        elif errors := self.errors - baseline.errors - {"max-memory"}:
            problem = f"the run has new errors: {', '.join(sorted(errors))}"
        elif None not in steps and steps[0] != steps[1]:
            problem = f"the run made {steps[0]} optimizer steps, and the unedited one {steps[1]}"
        elif baseline.figures.step_seconds and not self.figures.step_seconds:
            problem = "the run reached no steady step, so its time cannot be compared"
        else:
            return self
        return replace(self, status=FAILED, detail=problem, figures=None)


def result_of(changes: tuple[Change, ...], edit: Edit, finished: Finished) -> Result:
    if finished.output is None:
        raise_if_refused(finished)
        words = finished.stderr.strip().rpartition("\n")[2]
        detail = f"the run ended with status {finished.status} and no report: {words}"
        return Result(changes, edit, FAILED, detail)
    report: dict[str, Any] = json.loads(finished.output)
    run = runs.run_from_report(0, report, "", Requests())
    step_seconds = (report["step"] or {}).get("seconds")
    errors = frozenset(e["kind"] for e in report["findings"] if e["severity"] == "error")
    status, detail, caveats, figures = FAILED, run.detail, run.caveats, None
    if run.outcome == runs.FITS or (run.outcome == runs.TIMEOUT and step_seconds):
        steps = None if run.outcome == runs.TIMEOUT else report["steps"]
        figures = Figures(
            step_seconds, run.predicted_seconds, run.peak_allocated, run.peak_reserved, steps
        )
        status, detail = OK, ""
        if "max-memory" in errors:
            status, detail = OVER_BUDGET, "its peak exceeds --max-memory"
        if run.outcome == runs.TIMEOUT:
            caveats += ("--timeout ended the run: what follows may need more memory",)
    elif run.outcome in (OUT_OF_MEMORY, runs.CAUGHT):
        status = OUT_OF_MEMORY
    elif run.outcome == UNSUPPORTED:
        status = UNSUPPORTED
    elif run.outcome == runs.TIMEOUT:
        detail = "--timeout ended the run before it had a steady step"
    elif run.outcome == runs.CRASH and not run.has_traceback and finished.stderr.strip():
        detail += f"; it printed: {finished.stderr.strip().splitlines()[-1]}"
    notes = tuple(read_notes(finished.attachment or b""))
    return Result(changes, edit, status, detail, figures, run.is_tight, caveats, errors, notes)
