"""Each of the host's constants is charged as often as the program does that thing."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import gpufake
from gpufake.analysis.clock.host import HOST
from gpufake.machine.profiles import load_profile

LAYERS = 5


def charges(constant, program):
    """With that constant at a second, nothing else counts."""
    profile = load_profile("h100")
    assert constant in HOST.of(profile).values
    with gpufake.Machine(replace(profile, measured={f"host.{constant}": 1.0})) as machine:
        program(torch.empty(8, device="cuda", requires_grad=True))
    return round(machine.report().predicted_seconds)


def in_modules(x):
    return nn.Sequential(*(nn.Tanh() for _ in range(LAYERS)))(x)


def in_plain_code(x):
    for _ in range(LAYERS):
        x = x.tanh()


@pytest.mark.parametrize(
    ("constant", "program", "expected"),
    [
        ("torch_launch_seconds", in_plain_code, LAYERS),
        ("torch_launch_seconds", in_modules, LAYERS),
        ("views_seconds", in_plain_code, 0),
        ("views_seconds", in_modules, LAYERS),
        ("module_seconds", in_plain_code, 0),
        ("module_seconds", in_modules, LAYERS),
        ("autograd_seconds", in_modules, 0),
        ("autograd_seconds", lambda x: in_modules(x).sum().backward(), LAYERS),
    ],
)
def test_a_constant_is_charged_once_for_each_of_its_calls(constant, program, expected):
    assert charges(constant, program) == expected
