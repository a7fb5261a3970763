"""Every rule has cases, and the cases have the variety that makes them worth running."""

import json
from collections import Counter
from pathlib import Path

import pytest
from support.oracle import null_device
from support.rule_spy import operators_reached

import gpufake.cupy  # noqa: F401
from gpufake.rules import register, registry, unregister
from gpufake.validate.cases import Array, Host, Number, walk
from gpufake.validate.drawing import DTYPES
from gpufake.validate.encoding import decode_case, encode
from gpufake.validate.faking import Faker
from gpufake.validate.known_differences import KNOWN_DIFFERENCES
from gpufake.validate.observing import describe
from gpufake.validate.operations import all_operations, generate
from gpufake.validate.rendering import render

OPERATIONS = list(all_operations().values())
CASES = list(generate(OPERATIONS, seed=0, count=8000))


def rules_without_cases():
    with operators_reached() as reached:
        faker = Faker()
        for case in CASES:
            faker.observe(case)
    return {name for name in registry.operators() if name.startswith("cupy.")} - reached


def test_every_registered_rule_has_cases():
    register("cupy.newcomer")(lambda: None)
    try:
        assert rules_without_cases() == {"cupy.newcomer"}
    finally:
        unregister("cupy.newcomer")


def test_cases_depend_on_the_seed_alone():
    few = OPERATIONS[::7]
    assert repr(list(generate(few, 1, 300))) == repr(list(generate(few, 1, 300)))
    assert repr(list(generate(few, 1, 300))) != repr(list(generate(few, 2, 300)))
    assert {repr(case) for case in generate(OPERATIONS[:1], 0, 3)} <= set(map(repr, CASES))


def test_inputs_vary_in_rank_size_layout_and_type():
    arrays = [array for case in CASES for array in case.inputs()]
    axes = [axis for array in arrays for axis in array.axes]
    assert {array.ndim for array in arrays} >= set(range(7))
    assert {array.dtype for array in arrays} == {*DTYPES, "bfloat16"}
    assert {axis.size for axis in axes} >= {0, 1}
    assert {axis.step for axis in axes} >= {-1, 0, 1, 2}
    assert any(axis.skip for axis in axes)
    assert any(list(array.order) != sorted(array.order) for array in arrays)
    kinds = {type(node) for case in CASES for node in walk(case.call)}
    assert kinds >= {Array, Host, Number, bool, int, float, complex}


def test_each_family_has_both_valid_and_invalid_calls():
    faker, outcomes = Faker(), Counter()
    for case in CASES:
        outcomes[all_operations()[case.operation].family, "raises" in faker.observe(case)] += 1
    for family in {operation.family for operation in OPERATIONS}:
        assert outcomes[family, False] > outcomes[family, True] > 0, family


def test_cases_survive_json():
    for case in CASES:
        text = json.dumps(encode(case.call), allow_nan=False)
        assert repr(decode_case(case.operation, json.loads(text))) == repr(case)


@pytest.mark.filterwarnings("ignore")
def test_a_rendered_case_does_what_the_case_does(cupy_host):
    cupy, _ = null_device()
    cases = [case for case in CASES[::5] if not all_operations()[case.operation].downloads]
    compared = 0
    for case, expected in cupy_host.observe(cases):
        if "skipped" in expected:
            continue
        names = {}
        try:
            exec(render(case), names)
        except Exception as error:
            assert type(error).__name__ == expected.get("raises"), render(case)
        else:
            inputs = {array.number: names[f"x{array.number}"] for array in case.inputs()}
            assert describe(names["result"], cupy, inputs) == expected["result"], render(case)
            compared += 1
    assert compared > 500


def test_the_docs_list_every_known_difference():
    page = (Path(__file__).parents[2] / "docs/reference/validate.md").read_text()
    assert [each.reason for each in KNOWN_DIFFERENCES if each.reason not in page] == []
