"""Predicted times of two forward passes, against their profiles from a real H100."""

import pytest
from support.shared_data import shared_data

from benchmarks.times import fit_trace, passes
from gpufake.analysis.cost.parameters import traced_constant

pytest.importorskip("transformers")


def replayed(name):
    trace = passes.read_trace(shared_data(name))
    return [(each, passes.replay(each)) for each in trace]


@pytest.mark.parametrize(("name", "limit"), [(passes.QWEN, 0.1), (passes.BERT, 0.3)])
def test_the_profiles_operators_take_as_long_as_they_did(name, limit):
    rows = replayed(name)
    measured = sum(each.seconds for each, _ in rows)
    # Errors that cancel do not count as right.
    assert sum(abs(seconds - each.seconds) for each, seconds in rows) < limit * measured


def test_casts_each_way_take_as_long_as_they_did():
    trace = passes.read_trace(shared_data(passes.QWEN))
    casts = [e for e in trace if e.name == "copy_" and e.event["dims"][0] == [16, 559, 1024]]
    assert len(casts) == 2
    for each in casts:
        assert passes.replay(each) == pytest.approx(each.seconds, rel=0.1)


def test_the_committed_constants_are_the_fits():
    folder = shared_data(passes.QWEN).parent
    for key, value in (
        fit_trace.kernel_constants(folder) | fit_trace.host_constants(folder)
    ).items():
        assert traced_constant(key) == pytest.approx(value, rel=0.02), key


def test_qwen_in_transformers():
    """Against the kernels that the profile ties to the pass's operators: 31.9 ms of its 45.4."""
    trace = passes.read_trace(shared_data(passes.QWEN))
    report = passes.run_model(passes.qwen)
    measured = sum(each.seconds for each in trace)
    assert report["devices"][0]["kernel_seconds"] == pytest.approx(measured, rel=0.1)
    predicted = passes.by_operator(report)
    for name in ("mm", "addmm", "mul", "silu"):
        theirs = sum(each.seconds for each in trace if each.name == name)
        assert predicted[name] == pytest.approx(theirs, rel=0.15), name


def test_bert_in_transformers_is_bound_by_the_host():
    measured = sum(each.seconds for each in passes.read_trace(shared_data(passes.BERT)))
    report = passes.run_model(passes.bert)
    assert report["time"]["host_bound"]
    assert report["devices"][0]["idle_share"] > 0.7
    assert report["devices"][0]["kernel_seconds"] == pytest.approx(measured, rel=0.2)
