"""Tensors with more axes than a NumPy array can have. The CPU is the truth."""

import pytest
import torch

SHAPE = (2,) + (1,) * 64


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin", "aminmax", "argmax", "max", "var"])
def test_a_reduction_along_an_axis_is_refused(name, dim):
    for device in ("cpu", "cuda"):
        with pytest.raises(RuntimeError, match="only tensors with up to 64 dims"):
            getattr(torch, name)(torch.ones(SHAPE, device=device), dim=dim)


@pytest.mark.parametrize("shape", [SHAPE, (0, *SHAPE)], ids=["full", "empty"])
@pytest.mark.parametrize(
    "call", [torch.clone, torch.Tensor.cpu, torch.Tensor.double, torch.zeros_like, torch.squeeze]
)
def test_other_calls_go_through(call, shape):
    host = torch.ones(shape)
    assert call(host.cuda()).shape == call(host).shape


def test_a_write_through_such_a_view_leaves_no_stale_values():
    x = torch.ones(4, device="cuda")
    x[:2].view(SHAPE).fill_(5)
    assert x[2:].tolist() == [1, 1]
    assert 0 < x[0].item() < 1  # A placeholder.


def test_values_are_kept_up_to_the_limit():
    assert torch.ones(SHAPE[:64], device="cuda").amax(0).item() == 1
