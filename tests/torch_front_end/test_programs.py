"""Ordinary CUDA scripts, which are kept outside the repository."""

import runpy

import pytest
from support.shared_data import shared_programs

PROGRAMS = shared_programs("torch")


@pytest.mark.skipif(not PROGRAMS, reason="needs ../shared/programs/torch")
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_program_runs(path, machine):
    if "transformers" in path.read_text(encoding="utf-8"):
        pytest.importorskip("transformers")
    runpy.run_path(str(path), run_name="__main__")
    report = machine.report()
    assert report.operations and report.devices[0].peak_allocated
    assert not [finding.message for finding in report.findings if finding.kind == "unsupported"]
    assert not [finding.message for finding in report.findings if finding.kind.endswith("race")]
