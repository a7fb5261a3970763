"""cuDNN's workspaces: their sizes, and what happens when there is no room for one."""

import pytest
import torch

import gpufake

MIB, GIB = 2**20, 2**30


def empty(*shape, dtype=torch.half, **options):
    return torch.empty(shape, dtype=dtype, device="cuda", **options)


def passing_bytes(call):
    torch.cuda.reset_peak_memory_stats()
    _results = call()
    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"]


def kinds(machine):
    return {each.kind for each in machine.report().findings}


def test_reserved_memory_is_as_a_user_measured_it():
    """The program and the figures of PyTorch's issue 123533, from a real GPU."""
    convolution = torch.nn.Conv2d(256, 256, 3, padding=1).half().cuda()
    for width, reserved_gib in ((1024, 4.02), (1152, 5.52), (1280, 6.15)):
        x = empty(1, 256, 2048, width)
        convolution(x)
        assert torch.cuda.memory_reserved() / GIB == pytest.approx(reserved_gib, abs=0.011)
        torch.cuda.empty_cache()


@pytest.mark.parametrize(
    ("gpu", "dtype", "channels", "groups", "is_planar", "expected"),
    [
        # The input has 1,024 positions, the output 16 channels, and each filter 9 taps.
        ("h100", torch.half, 16, 1, True, 2 * (1024 * 32 + 9 * 16 * 16)),
        ("h100", torch.float, 16, 1, True, 4 * (1024 * 32 + 9 * 16 * 16)),
        ("h100", torch.half, 16, 1, False, 0),
        ("h100", torch.half, 3, 1, False, 2 * (1024 * 8 + 9 * 16 * 8)),
        ("h100", torch.half, 16, 16, True, 0),
        ("h100", torch.double, 16, 1, True, 0),
        # With no TF32, it has 64 tiles and 256 filters, each of 6 x 6 transformed values.
        ("t4", torch.float, 16, 1, True, 4 * 36 * (64 * 32 + 256)),
    ],
)
def test_the_size_follows_the_algorithm(gpu, dtype, channels, groups, is_planar, expected):
    form = torch.contiguous_format if is_planar else torch.channels_last
    with gpufake.Machine(gpu):
        x = empty(4, channels, 16, 16, dtype=dtype, memory_format=form)
        weight = empty(16, channels // groups, 3, 3, dtype=dtype, memory_format=form)
        assert passing_bytes(lambda: torch.conv2d(x, weight, None, 1, 1, 1, groups)) == expected


def test_the_backward_passes_take_theirs_in_turn():
    x, weight = empty(4, 16, 16, 16), empty(16, 16, 1, 1)
    geometry = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1, [True, True, False])
    taken = passing_bytes(
        lambda: torch.ops.aten.convolution_backward(x, x, weight, None, *geometry)
    )
    assert taken == 2 * x.nbytes + weight.nbytes + 4 * weight.numel()


def test_there_is_none_without_cudnn(machine):
    x, weight = empty(4, 16, 16, 16), empty(16, 16, 1, 1)
    with torch.backends.cudnn.flags(enabled=False):
        torch.conv2d(x, weight)
    machine._runtime.models_workspaces = False
    assert passing_bytes(lambda: torch.conv2d(x, weight)) == 0
    assert "estimate" not in kinds(machine)


def test_a_convolution_does_without_a_workspace_that_does_not_fit(machine):
    x, weight = empty(30, 64, 2048, 4096), empty(64, 64, 1, 1)
    for _ in range(2):
        assert passing_bytes(lambda: torch.conv2d(x, weight)) == 0
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    assert "out-of-memory" not in kinds(machine)
    assert "no room for cuDNN's workspace, estimated at 60.00 GiB" in str(machine.report())
    assert str(machine.report()).endswith("ok, but it may not fit in memory")


def test_convolutions_widen_the_margin(machine):
    _held = empty(torch.cuda.mem_get_info()[0] - GIB, dtype=torch.uint8)
    assert "may-not-fit" not in kinds(machine)
    torch.conv2d(empty(1, 8, 8, 8), empty(8, 8, 1, 1))
    assert "may-not-fit" in kinds(machine)


def test_a_recurrent_network_cannot_do_without():
    network, x = (
        torch.nn.LSTM(1024, 1024, device="cuda"),
        empty(4096, 1024, 1024, dtype=torch.float),
    )
    # The input and the output take 16 GiB each, and the gates four times that.
    with torch.no_grad(), pytest.raises(torch.OutOfMemoryError):
        network(x)
