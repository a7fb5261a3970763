"""The check of the estimates fails only where one is too low."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "ci"


@pytest.mark.parametrize(("real_mib", "status"), [(0, 0), (530, 0), (540, 1)])
def test_an_estimate_of_400_mib(monkeypatch, capsys, real_mib, status):
    monkeypatch.syspath_prepend(FOLDER)
    judge = runpy.run_path(str(FOLDER / "estimates_check.py"))["judge"]
    assert judge({"gpufake": {"stem": 400 << 20}, "gpu": {"stem": real_mib << 20}}) == status
    assert ("too low: stem" in capsys.readouterr().out) == bool(status)
