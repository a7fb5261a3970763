"""Every ATen rule is reached by the validator's generated cases."""

import json

import pytest
import torch
from support.rule_spy import operators_reached

from gpufake.rules import register, registry, unregister
from gpufake.validate.encoding import encode
from gpufake.validate.operations import generate
from gpufake.validate.pytorch import opinfo
from gpufake.validate.pytorch.catalogue import WORKLOADS, decode_case, generated_operations
from gpufake.validate.pytorch.host.measuring import measure
from gpufake.validate.pytorch.observing import describe, observe
from gpufake.validate.pytorch.rendering import render_generated

OPERATIONS = [each for each in generated_operations().values() if each.family != WORKLOADS]
LARGE = [each for each in generated_operations().values() if each.family == WORKLOADS]
CASES = list(generate(OPERATIONS, seed=0, count=16 * sum(each.weight for each in OPERATIONS)))


def test_every_registered_aten_rule_has_cases():
    register("aten::newcomer")(lambda: None)
    try:
        with operators_reached() as reached:
            for case in CASES:
                observe(case, "cuda")
            for case in generate(LARGE, seed=0, count=3 * sum(each.weight for each in LARGE)):
                measure(case, waits=int)
        rules = {name for name in registry.operators() if name.startswith("aten::")}
    finally:
        unregister("aten::newcomer")
    # A rule may be for an operator that only other versions of PyTorch have.
    existing = {*torch._C._dispatch_get_all_op_names(), "aten::newcomer"}
    assert " ".join(sorted((rules & existing) - reached)) == "aten::newcomer"


def test_cases_survive_json():
    for case in CASES:
        text = json.dumps(encode(case.call), allow_nan=False)
        assert repr(decode_case(case.operation, json.loads(text))) == repr(case)


@pytest.mark.filterwarnings("ignore")
def test_a_rendered_case_does_what_the_case_does():
    chosen = (case for case in CASES if generated_operations()[case.operation].family == "joining")
    compared = 0
    for case in chosen:
        if case.call.target != "backward" and "result" in (expected := observe(case, "cuda")):
            exec(render_generated(case), names := {})
            assert describe(names["result"], []) == expected["result"]
            compared += 1
    assert compared > 10


def test_bytes_kept_are_the_result_s():
    cases = [case for case in CASES if case.call.target == "torch.exp" and not case.call.kwargs]
    assert cases
    for case in cases:
        observation = observe(case, "cuda", counts_bytes=True)
        result = observation["result"]
        expected = torch.empty(result["shape"], dtype=getattr(torch, result["dtype"])).nbytes
        assert observation["bytes kept"] == expected


def test_moving_a_sample_keeps_its_layouts_and_sharing():
    base = torch.arange(24.0).view(4, 6)
    first, second, again = opinfo._Mover("cuda").move([part := base[1:, ::2], base.t(), part])
    assert first is again
    assert (first.stride(), first.storage_offset(), second.stride()) == ((6, 2), 6, (1, 6))
    assert torch._C._is_alias_of(first, second)
    assert first.is_cuda
    assert first.tolist() == part.tolist()
