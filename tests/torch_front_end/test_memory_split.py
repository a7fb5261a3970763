"""The split of peak memory, against sizes worked out by hand."""

import torch
from torch import nn

import gpufake
import gpufake.cupy as cp

WEIGHT = 256 * 256 * 4
CUBLAS = 32 << 20  # On an H100, for each thread that multiplies.


def split_of(machine, device=0):
    figures = machine.report().to_dict()["devices"][device]
    split = figures["peak_split"]
    assert sum(split.values()) - split["fragmentation"] == figures["peak_allocated"]
    return split


def two_layers():
    return nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(2))).cuda()


def test_a_peak_inside_the_first_step_of_adamw(machine):
    model = two_layers()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(1, 256, device="cuda")).sum().backward()
    optimizer.step()
    del model, optimizer
    assert split_of(machine) == {
        "parameters": 2 * WEIGHT,
        "gradients": 2 * WEIGHT,
        "optimizer_state": 4 * WEIGHT,
        "activations": 2 * WEIGHT,  # The square roots of the second moments.
        "workspace": 2 * CUBLAS,
        "fragmentation": (4 << 20) - 10 * WEIGHT,  # Small blocks come from segments of 2 MiB.
    }
    assert "optimizer state" in str(machine.report())


def test_what_comes_after_the_peak_is_not_in_it(machine):
    model = two_layers()
    torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    model(torch.ones(1, 256, device="cuda")).sum().backward()
    torch.optim.AdamW(model.parameters()).step()
    split = split_of(machine)
    assert (split["parameters"], split["activations"]) == (2 * WEIGHT, 1 << 30)
    assert split["gradients"] == split["optimizer_state"] == split["workspace"] == 0


def test_what_was_freed_before_the_peak_is_not_in_it(machine):
    model = two_layers()
    model(torch.ones(1, 256, device="cuda")).sum().backward()
    model.zero_grad()
    model.half()
    torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    split = split_of(machine)
    assert (split["parameters"], split["gradients"]) == (WEIGHT, 0)


def test_each_device_has_its_own_and_tied_weights_count_once(machine):
    first, second = (nn.Linear(256, 256, bias=False, device="cuda:1") for _ in range(2))
    second.weight = first.weight
    torch.empty(1 << 20, device="cuda:1")
    assert [split_of(machine, index)["parameters"] for index in (0, 1)] == [0, WEIGHT]


def test_a_cupy_program_has_no_split():
    with gpufake.Machine() as machine:
        cp.ones(8)
    assert "peak_split" not in machine.report().to_dict()["devices"][0]


def test_a_module_may_hold_a_view_that_autograd_no_longer_accepts(machine):
    layer = nn.Linear(256, 256, bias=False).cuda()
    flat = layer.weight
    layer._parameters["weight"], _ = flat.split(128)
    with torch.no_grad():
        flat.zero_()
    torch.ones(1, device="cuda", requires_grad=True).sum().backward()
    assert split_of(machine)["parameters"] == WEIGHT
