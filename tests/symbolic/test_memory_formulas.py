"""Live and peak bytes as formulas, and what the report says of symbols."""

import random

import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.symbolic.printing import FUNCTIONS


def allocate_and_free(seed, n, m):
    rng, held = random.Random(seed), []
    for _ in range(14):
        if held and rng.random() < 0.45:
            del held[rng.randrange(len(held))]
        else:
            held.append(cp.empty((rng.choice([n, m, n * m, n // 2, 40]), rng.choice([1, 7, 64]))))
    return [*held, cp.empty(n)]


@pytest.mark.parametrize("seed", range(8))
def test_memory_formulas_equal_concrete_runs(machine, seed):
    env = machine.shape_env
    held = allocate_and_free(seed, env.dim("n", 2), env.dim("m", 2))
    device = machine.report().to_dict()["devices"][0]
    formulas = machine.live_bytes(), machine.peak_bytes()
    for n, m in [(2, 2), (1000, 3), (3, 1000), (77, 300)]:
        with gpufake.Machine() as concrete:
            held = allocate_and_free(seed, n, m)
            expected = cp.get_default_memory_pool().used_bytes(), concrete.peak_bytes()
            del held
        assert env.evaluate(formulas, n=n, m=m) == expected
        texts = device["live_formula"], device["peak_formula"]
        assert tuple(eval(text, dict(FUNCTIONS), {"n": n, "m": m}) for text in texts) == expected
    assert machine.peak_bytes(1) == 0


def test_the_peak_includes_what_came_before_the_first_symbol(machine):
    cp.empty(1 << 20, "uint8")
    cp.empty(machine.shape_env.dim("n"), "uint8")
    assert machine.shape_env.evaluate(machine.peak_bytes(), n=5) == 1 << 20


def test_reporting_a_long_formula_changes_nothing(machine):
    env = machine.shape_env
    held = [cp.empty(env.unknown("a count", min=0, max=512), "uint8") for _ in range(40)]
    events = env.events
    assert "u39" in machine.report().devices[0].peak_formula
    assert env.evaluate(machine.live_bytes(), **dict.fromkeys(env.symbols, 1)) == 512 * len(held)
    assert env.events == events


def kinds(machine):
    return {finding.kind: finding.severity for finding in machine.report().findings}


def test_the_report_lists_symbols_and_guards_and_counts_hints(machine):
    n = machine.shape_env.dim("n", hint=1024)
    cp.empty(n, "uint8")
    assert n > 100
    report = machine.report().to_dict()
    assert report["devices"][0]["peak_allocated"] == 1024
    assert report["symbols"][0]["description"] == "int, from 2, hint 1024"
    assert [(g["condition"], g["kind"]) for g in report["guards"]] == [("n >= 101", "guard")]
    assert "n >= 101" in str(machine.report())
    assert kinds(machine) == {}


def test_sizes_with_no_hint_are_said_to_be_skipped(machine):
    cp.empty(machine.shape_env.dim("n"))
    assert kinds(machine) == {"skipped": "note"}


def test_a_formula_that_is_given_up_is_said_to_be_skipped(machine):
    held = [cp.empty(n) for n in machine.shape_env.dims("n", [8] * 120)]
    assert kinds(machine) == {"skipped": "note"}
    assert machine.report().devices[0].peak_allocated == 512 * len(held)


@pytest.mark.parametrize(
    "declare",
    [
        lambda env, most: env.dim("n", hint=most),
        lambda env, most: env.dim("n", max=most),
        lambda env, most: env.unknown("a count", min=0, max=most),
    ],
)
@pytest.mark.parametrize("gigabytes", [70, 90])
def test_a_peak_past_the_devices_memory_is_a_warning(machine, declare, gigabytes):
    cp.empty(declare(machine.shape_env, gigabytes * 10**9), "uint8")
    assert kinds(machine).get("may-not-fit") == ("warning" if gigabytes > 80 else None)
    assert ("may not fit" in str(machine.report())) == (gigabytes > 80)
