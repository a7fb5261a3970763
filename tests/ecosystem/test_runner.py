"""The counting behind `make ecosystem`, on a small suite of our own."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import table
from outcomes import Outcome, Results, read_record
from projects import HERE, Cause, Project, load_projects

#: Each test's name starts with the outcome that it must be given.
SUITE = """
    import unittest, cupy as cp, gpufake, pytest

    @pytest.fixture
    def ends_with(request):
        return request.addfinalizer

    def test_passed(): assert cp.ones(2).sum() == 2
    def test_no_gpu(): pass
    def test_skipped(): pytest.skip()
    def test_failed(): assert cp.ones(2).sum() == 3
    def test_unsupported(): raise gpufake.UnsupportedError("a feature")
    def test_failed_in_teardown(ends_with): ends_with(lambda: 1 / 0)
    def test_failed_then_skipped(ends_with): ends_with(pytest.skip); assert False
    def test_failed_on_placeholders(): assert cp.random.rand(9).sum() < 99

    @pytest.mark.xfail
    def test_skipped_as_expected(): assert False

    class TestParts(unittest.TestCase):
        def test_failed_in_a_subtest(self):
            for total in 3, 2:
                with self.subTest(total):
                    assert cp.ones(2).sum() == total

        def test_passed_in_subtests(self):
            with self.subTest():
                cp.ones(2)
"""
MANY = """
    import pytest

    @pytest.mark.parametrize("number", range(20))
    def test_it(number): pass
"""


def recorded(folder, *options, **modules):
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    record = folder / "outcomes.jsonl"
    record.unlink(missing_ok=True)
    paths = os.pathsep.join(map(str, (HERE.parent, HERE.parent / "kernels", HERE / "plugin")))
    command = [
        *(sys.executable, "-m", "pytest", "-p", "gpufake.pytest_plugin", "--gpufake"),
        *("-p", "ecosystem_recorder", f"--outcomes={record}", "--continue-on-collection-errors"),
    ]
    variables = os.environ | {"PYTHONPATH": paths}
    done = subprocess.run([*command, *options], cwd=folder, env=variables, capture_output=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return read_record(record)


def by_name(results):
    return {each.test.rpartition("::")[2]: each.outcome for each in results.outcomes}


def test_each_test_has_the_outcome_that_it_names(tmp_path):
    pytest.importorskip("xdist")
    modules = {"test_suite": SUITE, "test_failed_at_import": "import nothing_of_this_name"}
    results = recorded(tmp_path, "-n1", "--gpufake-values=placeholder", **modules)
    found = by_name(results)
    assert (len(results.outcomes), results.drawn_from) == (12, None)
    for name, outcome in found.items():
        assert name.startswith(f"test_{outcome.replace('-', '_')}"), found


def test_tests_that_never_ran_after_a_crash_have_failed(tmp_path):
    pytest.importorskip("xdist")
    source = "import os\ndef test_crash(): os._exit(1)\ndef test_later(): pass"
    results = recorded(tmp_path, "-n1", "--max-worker-restart=0", test_suite=source)
    assert by_name(results) == {"test_crash": "failed", "test_later": "failed"}


def test_a_sample_depends_only_on_its_seed(tmp_path):
    def sample(seed):
        results = recorded(tmp_path, "--sample-size=5", f"--sample-seed={seed}", test_many=MANY)
        assert (len(results.outcomes), results.drawn_from) == (5, 20)
        return by_name(results)

    assert sample(1) == sample(1) != sample(2)


def test_a_retry_keeps_a_failure_that_it_cannot_find(tmp_path):
    wanted = ["test_many.py::test_it[3]", "test_many.py::test_gone", "test_mended.py"]
    (tmp_path / "only.json").write_text(json.dumps(wanted))
    modules = {"test_many": MANY, "test_mended": "def test_new(): pass"}
    results = recorded(tmp_path, "--only-these=only.json", **modules)
    assert by_name(results) == {"test_it[3]": "no-gpu", "test_gone": "failed", "test_new": "no-gpu"}


def tally_of(*outcomes, passed=0, floor=99):
    causes = [
        Cause("missing", "a package", "test_plot", "No module"),
        Cause("project", "it is wrong", "test_typo", "NameError"),
        Cause("gpufake", "rounding", "test_sum", "tolerance"),
    ]
    project = Project("it", "1.0", "CuPy", causes=causes, floor=floor)
    listed = [Outcome(*each, 0) for each in [*outcomes, *[("test", "passed", "")] * passed]]
    return table.count(project, Results(listed))


def test_only_what_gpufake_is_to_blame_for_counts_against_it():
    tally = tally_of(
        ("test_plot", "failed", "No module named x"),
        ("test_typo", "failed", "NameError"),
        ("test_sum", "failed", "Not equal to tolerance"),
        ("test_new", "unsupported", "unsupported: x"),
        ("test_cpu", "no-gpu", ""),
        ("test_other", "skipped", ""),
        passed=4,
        floor=66,
    )
    row = "| it 1.0 | CuPy | Its tests | 4 of 6 | 66.6% | 2 |"
    assert table.table([tally]).splitlines()[-1] == row and tally.is_good
    assert {"rounding", "unsupported: x"} < set(tally.causes)


@pytest.mark.parametrize(("test", "error"), [("test_plot", "KeyError"), ("test_x", "No module")])
def test_a_cause_must_match_both_the_test_and_its_error(test, error):
    tally = tally_of((test, "failed", error), passed=999)
    assert not tally.is_good and f"NO STATED CAUSE: {test}" in table.causes(tally)


def test_a_project_needs_its_floor_and_something_counted():
    lack = "test_new", "unsupported", "unsupported: x"
    assert tally_of(lack, passed=99).is_good
    assert "UNDER ITS FLOOR" in table.causes(tally_of(lack, passed=98))
    assert not tally_of(("test_cpu", "no-gpu", "")).is_good


def test_no_listed_cause_explains_every_failure():
    for project in load_projects():
        assert project.cause_of("test_new.py::test_new", "AssertionError") is None
