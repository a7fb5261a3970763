"""Collectives and attention, against timings that their constants were not fitted to."""

from dataclasses import replace
from statistics import median

import pytest
from support.shared_data import shared_data

from benchmarks.times.designs import collective_plan, read_attention, read_collectives
from gpufake.analysis.cost import Basis, predict
from gpufake.analysis.cost.attention import Problem, attention_cost
from gpufake.machine.profiles import builtin_profiles, load_profile
from gpufake.meta.dtypes import FLOAT16
from gpufake.rules.aten.base import dense
from gpufake.rules.aten.collectives import collective
from gpufake.rules.plan import UPDATE

H100 = load_profile("h100")


def across_nodes(name, ranks, elements, network=0):
    plan = collective(name, ranks, ranks // 8, network, (dense((elements,), FLOAT16),), (UPDATE,))
    return predict(plan, H100)


def causal(gpu, family="flash attention", is_backward=0):
    sizes = (64, 8192, 8192, 128, 128, 1, is_backward)
    return attention_cost(Problem(family, "bfloat16", 2**29, sizes), load_profile(gpu))


def test_collectives_on_held_out_sizes():
    timings = read_collectives(shared_data("collective_times.csv.gz").parent)
    held = [each for each in timings if each.is_held_out]
    for gpu in {each.gpu for each in held}:
        errors = [
            abs(predict(collective_plan(*each.case), load_profile(gpu)).seconds / each.seconds - 1)
            for each in held
            if each.gpu == gpu
        ]
        assert median(errors) < 0.12, gpu


def test_attention_on_held_out_shapes():
    errors = [
        abs(attention_cost(each.problem, load_profile(each.gpu)).seconds / each.seconds - 1)
        for each in read_attention(shared_data("attention_times.csv.gz").parent)
        if each.is_held_out
    ]
    assert median(errors) < 0.1


def test_flash_attention_on_hopper_agrees_with_the_qwen_profile():
    problem = Problem(
        "flash attention", "bfloat16", 8 * 256 * 559 * 64, (256, 559, 559, 64, 64, 1, 0)
    )
    assert attention_cost(problem, H100).seconds == pytest.approx(115.7e-6, rel=0.15)


@pytest.mark.parametrize("profile", builtin_profiles().values(), ids=builtin_profiles())
def test_no_gpu_beats_its_data_sheet(profile):
    seconds = [predict(collective_plan("all_gather", n, 2**28), profile).seconds for n in (2, 4, 8)]
    assert seconds == sorted(seconds)
    assert seconds[0] > 2**28 / profile.peer_bandwidth
    at_peak = 64 * 8192**2 * 256 / profile.peak_flops("bfloat16", matmul=True)
    assert causal(profile, "cudnn attention").seconds > at_peak


def test_gpus_on_pcie_share_one_path():
    two, eight = (
        predict(collective_plan("all_reduce", n, 2**28), load_profile("a40")).seconds
        for n in (2, 8)
    )
    assert eight / two == pytest.approx(4 * 7 / 4, rel=0.02)


def test_between_nodes():
    slow = across_nodes("all_gather", 128, 2**28, network=10**9)
    assert slow.seconds > 2**29 / 8 / 1e9 > 10 * across_nodes("all_gather", 128, 2**28).seconds
    # A tree's depth, and not a ring's length, sets the latency of a small sum.
    small, large = (across_nodes("all_reduce", ranks, 256).seconds for ranks in (128, 1024))
    assert small < large < 2 * small


def test_only_what_was_timed_counts_as_measured():
    plan = collective_plan("all_reduce", 8, 2**20)
    assert predict(plan, H100).basis is causal("a100-80").basis is Basis.MEASURED
    for cost in (
        predict(plan, load_profile("h100-pcie")),
        predict(plan, replace(H100, peer_bandwidth=200e9)),
        predict(collective_plan("broadcast", 8, 2**20), H100),
        across_nodes("all_reduce", 16, 2**20),
        causal("a100-80", is_backward=1),
        causal("h100", "cudnn attention"),
    ):
        assert cost.basis is Basis.SCALED


def test_the_same_chip_on_pcie_does_not_take_the_constants_of_nvlink():
    plan = collective_plan("all_reduce", 2, 2**20)
    a100, a40 = (replace(load_profile(key), clock_hz=1e9) for key in ("a100-pcie-80", "a40"))
    assert predict(plan, a100).seconds == predict(plan, a40).seconds
