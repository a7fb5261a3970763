"""The turns of `trunc_normal_`'s loop, against those that it takes on the CPU."""

import statistics

import pytest
import torch
from torch.overrides import TorchFunctionMode

import gpufake
from tests.torch_front_end.observing import waits

SHAPE = (256, 256)


def turns_on_the_cpu(*arguments):
    class Counting(TorchFunctionMode):
        turns = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.turns += func is torch.Tensor.any
            return func(*args, **kwargs or {})

    with Counting() as counting:
        torch.nn.init._no_grad_trunc_normal_(torch.empty(SHAPE), *arguments)
    return counting.turns


@pytest.mark.parametrize(
    "arguments", [(0, 0.02, -2, 2), (0, 0.02, -0.06, 0.06), (0, 1, -2, 2), (0, 1, 1, 1.5)]
)
def test_the_loop_takes_its_usual_number_of_turns(machine, arguments):
    torch.manual_seed(0)
    usual = statistics.median(turns_on_the_cpu(*arguments) for _ in range(15))
    weight = torch.empty(SHAPE, device="cuda")
    turns = waits(machine, lambda: torch.nn.init.trunc_normal_(weight, *arguments))
    assert turns == pytest.approx(usual, abs=1)


def test_real_values_end_the_loop_themselves():
    with gpufake.Machine("h100", values="real"):
        weight = torch.nn.init.trunc_normal_(torch.empty(SHAPE, device="cuda"), 0, 1, -1, 1)
        assert weight.abs().max().item() <= 1
