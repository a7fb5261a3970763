"""Convolutions, batch norm, pooling and GeForce tensor cores, against timings and mechanisms."""

import csv
import gzip
import zlib
from dataclasses import replace
from functools import partial
from statistics import median

import pytest
import torch
from support.costs import costs_of, plans_of, seconds_of
from support.shared_data import shared_data
from support.torch_layers import empty
from torch import nn
from torch.nn import functional as F

from gpufake.analysis.cost import Basis, predict
from gpufake.machine.profiles import builtin_profiles, load_profile

half = partial(empty, dtype=torch.float16)


def rows_of(name):
    with gzip.open(shared_data(name), "rt", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def test_held_out_convolutions(without_tf32):
    errors = []
    for row in rows_of("convolution_times.csv.gz")[::20]:
        sizes = [int(row[name]) for name in ("batch", "inputs", "outputs", "size")]
        if zlib.crc32(str(sizes).encode()) % 4 == 0:
            batch, inputs, outputs, side = sizes
            x, weight = empty(batch, inputs, side, side), empty(outputs, inputs, 3, 3)
            (cost,) = costs_of(partial(F.conv2d, x, weight, padding=1), row["gpu"])
            assert cost.basis is Basis.MEASURED
            errors.append(abs(1e3 * cost.seconds / float(row["ms"]) - 1))
    assert len(errors) > 200
    assert median(errors) < 0.2


def test_winograd_beats_the_peak_and_needs_unit_steps(without_tf32):
    x, weight = empty(64, 512, 28, 28), empty(512, 512, 3, 3)
    at_peak = 2 * x.numel() * 512 * 9 / load_profile("v100").flops["float32"]
    assert seconds_of(lambda: F.conv2d(x, weight, padding=1), "v100") < 0.7 * at_peak
    assert seconds_of(lambda: F.conv2d(x, weight, padding=2, dilation=2), "v100") > at_peak


def test_only_the_timed_kind_of_convolution_counts_as_measured(without_tf32):
    x, weight = empty(8, 64, 28, 28), empty(64, 64, 3, 3)
    assert costs_of(lambda: F.conv2d(x, weight), "t4")[0].basis is Basis.MEASURED
    assert costs_of(lambda: F.conv2d(x, weight), "l4")[0].basis is Basis.SCALED
    assert costs_of(lambda: F.conv2d(x, weight, stride=2), "t4")[0].basis is Basis.SCALED
    assert costs_of(lambda: F.conv2d(x.half(), weight.half()), "t4")[-1].basis is Basis.SCALED


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (partial(nn.Conv2d, 8, 8, 3), (0, 8, 9, 9)),
        (partial(nn.Conv1d, 1, 1, 1), (1, 1, 1)),
        (partial(nn.Conv2d, 4, 4, 33), (2, 4, 40, 40)),
        (partial(nn.Conv2d, 64, 64, 5, groups=16), (2, 64, 9, 30)),
        (partial(nn.ConvTranspose3d, 8, 16, 3, groups=8), (2, 8, 4, 4, 4)),
        (partial(nn.BatchNorm1d, 8), (4, 8)),
        (partial(nn.MaxPool2d, 3), (2, 8, 9, 9)),
    ],
)
def test_unusual_layers_have_costs_on_every_gpu(make, shape, dtype):
    layer, x = make().to("cuda", dtype), empty(*shape, dtype=dtype, requires_grad=True)
    for plan in plans_of(lambda: layer(x).sum().backward()):
        for profile in builtin_profiles().values():
            seconds, compute, bandwidth, _ = predict(plan, profile)
            assert 0 < seconds < 1
            assert 0 <= compute <= 1
            assert 0 <= bandwidth <= 1


def test_geforce_tensor_cores_are_told_by_their_rates_and_not_by_a_name():
    matrix = half(8192, 8192)
    (plan,) = plans_of(lambda: matrix @ matrix)

    def share(profile):
        return plan.flops / profile.flops["float16_tensor"] / predict(plan, profile).seconds

    assert 0.95 < share(replace(load_profile("rtx4090"), name="Mine", key="mine")) < 1.1
    for gpu in ("a100-80", "h100", "l40s"):
        assert 0.7 < share(load_profile(gpu)) < 0.9


@pytest.mark.parametrize("gpu", ["4090", "5090"])
def test_the_published_time_of_vgg(gpu):
    wanted = {"gpu": gpu, "torch": "291", "model": "vgg13", "compiled": "0"}
    (row,) = [each for each in rows_of("timm_times.csv.gz") if wanted.items() <= each.items()]

    def forward():
        x = half(int(float(row["batch"])), 3, 224, 224)
        for width in (64, 128, 256, 512, 512):
            for _ in range(2):
                x = F.conv2d(x, half(width, x.shape[1], 3, 3), half(width), padding=1).relu_()
            x = F.max_pool2d(x, 2)
        x = x.flatten(1)
        for width in (4096, 4096, 1000):
            x = F.linear(x, half(width, x.shape[1]))

    assert 1e3 * seconds_of(forward, f"rtx{gpu}") == pytest.approx(float(row["ms"]), rel=0.15)
