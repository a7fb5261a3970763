"""Predicted peaks against an H100's, to within the errors that docs/reference/cupy.md states."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import gpufake
import gpufake.cupy as cp

SCRIPT = Path(__file__).parents[2] / "ci/record_workspaces.py"
script = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
RECORDED = script.read(script.REFERENCE)


@pytest.mark.parametrize(
    ("library", "share_within_5_percent", "worst"),
    [
        ("cub", 1, 0),
        ("thrust", 1, 0),
        ("cufft", 0.97, 0.37),
        ("cusolver", 0.95, 0.17),
        ("cusparse", 0.85, 0.40),
    ],
)
def test_peaks_are_within_the_stated_error(library, share_within_5_percent, worst):
    if library == "cusparse":
        pytest.importorskip("scipy")
    cases = [case for case in RECORDED if case.library == library]
    peaks = zip(cases, script.predicted(cases), strict=True)
    errors = {str(case): abs(peak - RECORDED[case]) / RECORDED[case] for case, peak in peaks}
    assert {case: error for case, error in errors.items() if error > worst} == {}
    assert sum(error <= 0.05 for error in errors.values()) / len(cases) >= share_within_5_percent


def test_only_inexact_workspaces_are_reported_as_estimates():
    def kinds(*functions):
        with gpufake.Machine("h100") as machine:
            for function in functions:
                function(cp.ones((300, 300)))
        return {finding.kind for finding in machine.report().findings}

    assert "estimate" not in kinds(cp.sum, cp.argmax, cp.cumsum, cp.sort, cp.argsort, cp.lexsort)
    assert "estimate" in kinds(cp.fft.fft)
    assert "estimate" in kinds(cp.linalg.qr)


@pytest.mark.parametrize("function", [cp.sort, cp.argsort, cp.lexsort, cp.unique])
@pytest.mark.parametrize(("gpu", "is_estimate"), [("h100", False), ("a100-40", True)])
def test_a_sort_is_an_estimate_on_gpus_that_were_not_measured(function, gpu, is_estimate):
    with gpufake.Machine(gpu) as machine:
        function(cp.ones((30, 30)))
    assert any(each.kind == "estimate" for each in machine.report().findings) == is_estimate


def test_drawn_cases_repeat_and_can_be_read_back():
    cases = list(script.drawn_cases(1))
    assert cases == list(script.drawn_cases(1)) != list(script.drawn_cases(2))
    assert [script.Case.parse(str(case)) for case in cases] == cases
