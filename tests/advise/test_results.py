"""A run counts as a gain only if it did the unedited program's work."""

from dataclasses import replace

import pytest

from gpufake.advise.changes import Edit
from gpufake.advise.results import Figures, Result
from gpufake.advise.trial import Splice

FIGURES = Figures(1.0, 5.0, peak_allocated=1000, peak_reserved=2000, steps=4)
BASELINE = Result((), Edit(), "ok", figures=FIGURES)


@pytest.mark.parametrize(
    ("difference", "verdict"),
    [
        ({"step_seconds": 0.995, "predicted_seconds": 1.0}, "no effect"),
        ({"step_seconds": 0.5}, "gain"),
        ({"step_seconds": 1.3, "peak_allocated": 500}, "trade-off"),
        ({"peak_allocated": 1100}, "worse"),
    ],
)
def test_verdicts(difference, verdict):
    assert replace(BASELINE, figures=replace(FIGURES, **difference)).verdict(FIGURES) == verdict


@pytest.mark.parametrize(
    ("difference", "detail"),
    [
        ({"edit": Edit((Splice("a.py", 0, 0, 0, "x"),))}, "did not load a.py"),
        ({"errors": frozenset({"race"})}, "new errors: race"),
        ({"figures": replace(FIGURES, steps=3)}, "made 3 optimizer steps"),
        ({"figures": replace(FIGURES, step_seconds=None)}, "no steady step"),
    ],
)
def test_a_run_that_did_other_work_has_failed(difference, detail):
    result = replace(BASELINE, **difference).checked_against(BASELINE)
    assert (result.status, result.figures) == ("failed", None)
    assert detail in result.detail
