"""A verdict on memory says when it turns on an estimate."""

import contextlib
from dataclasses import replace

import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.machine.profiles import load_profile
from gpufake.report.gates import Gates
from gpufake.report.text import errors_only

MIB = 2**20
GPU = replace(load_profile("h100"), memory_bytes=10_400 * MIB, context_bytes=400 * MIB)


def report_of(program):
    machine = gpufake.Machine(GPU)
    with contextlib.suppress(MemoryError), machine:
        program()
    return machine.report()


def take(mib):
    return cp.empty(mib * MIB, "uint8")


def margin_of(report):
    return report.to_dict()["devices"][0]["margin"]


@pytest.mark.parametrize(("spare", "is_tight"), [(0, True), (99, True), (100, False)])
def test_a_fit_within_a_quarter_of_the_context_is_not_plain(spare, is_tight):
    report = report_of(lambda: take(10_000 - spare))
    assert report.status == "ok"
    assert (margin_of(report)["spare_bytes"], margin_of(report)["is_tight"]) == (
        spare * MIB,
        is_tight,
    )
    assert str(report).endswith("ok, but it may not fit in memory" if is_tight else "gpufake: ok")
    assert ("may not fit" in errors_only(report)) == is_tight
    assert ("may not fit" in report.to_html()) == is_tight
    gated = Gates(fail_on=frozenset({"may-not-fit"})).applied_to(report)
    assert gated.status == ("findings" if is_tight else "ok")


def test_a_cache_that_can_be_given_back_is_spare():
    report = report_of(lambda: [take(mib).size for mib in (3000, 3400, 3590)])
    assert report.devices[0].peak_reserved == 9990 * MIB
    assert margin_of(report)["spare_bytes"] == (10_000 - 3590) * MIB


def test_fragments_are_not_spare():
    def program():
        take(4000)
        return take(1), take(5990)

    assert margin_of(report_of(program))["spare_bytes"] == 10 * MIB


def test_managed_memory_takes_nothing_from_the_spare():
    assert not margin_of(report_of(lambda: cp.cuda.malloc_managed(20_000 * MIB)))["is_tight"]


@pytest.mark.parametrize(("short", "is_near_miss"), [(100, True), (101, False)])
def test_a_failure_within_the_error_of_the_estimates_says_so(short, is_near_miss):
    report = report_of(lambda: [take(10_000), take(short)])
    assert report.to_dict()["error"]["out_of_memory"]["is_near_miss"] == is_near_miss
    assert ("turns on estimates (400.00 MiB for the CUDA context)" in str(report)) == is_near_miss
    assert "may-not-fit" not in [each.kind for each in report.findings]


@pytest.mark.parametrize(
    ("excess", "kinds", "has_doubt"),
    [
        (300, ["max-memory"], False),
        (1, ["max-memory"], True),
        (-1, ["may-not-fit"], True),
        (-300, [], False),
    ],
)
def test_a_budget_within_an_estimated_workspace_of_the_peak(excess, kinds, has_doubt):
    report = report_of(lambda: cp.fft.fft(cp.empty(2**24, "complex128")))
    assert margin_of(report)["workspace_bytes"] == 256 * MIB
    gated = Gates(max_memory=report.devices[0].peak_allocated - excess * MIB).applied_to(report)
    assert [each.kind for each in gated.findings[len(report.findings) :]] == kinds
    assert ("This turns on an estimate" in str(gated)) == has_doubt


@pytest.mark.parametrize("has_workspace", [False, True])
def test_a_failure_from_fragments_turns_on_any_estimated_workspace(has_workspace):
    def program():
        take(4000)
        if has_workspace:
            cp.fft.fft(cp.empty(2**16, "complex128"))
        return take(1), take(8000)

    failure = report_of(program).to_dict()["error"]["out_of_memory"]
    assert failure["is_near_miss"] == has_workspace
