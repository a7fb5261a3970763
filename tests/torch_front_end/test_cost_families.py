"""The work that PyTorch's rules declare, and how the cost of each family responds to it.

Operations are counted by PyTorch's own counter. Times are held only to the data sheet's limits and
to each other.
"""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from support.costs import costs_of, plans_of, seconds_of
from support.torch_layers import empty
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from gpufake.analysis.cost import Basis, family_of, predict
from gpufake.machine import torchrun
from gpufake.machine.profiles import builtin_profiles, load_profile

H100 = load_profile("h100")
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
half = partial(empty, dtype=torch.bfloat16)
long = partial(empty, dtype=torch.int64)


def attend(backend, q, k=None, **options):
    with sdpa_kernel(backend):
        k = q if k is None else k
        return F.scaled_dot_product_attention(q, k, k, **options)


def differentiate(output):
    output.backward(torch.empty_like(output))


@pytest.mark.parametrize("backend", BACKENDS)
def test_attention(backend):
    q = half(4, 16, 4096, 128, requires_grad=True)
    whole = seconds_of(lambda: attend(backend, q))
    at_peak = 4 * 4 * 16 * 4096**2 * 128 / H100.flops["bfloat16_tensor"]
    assert at_peak < whole < 9 * at_peak
    assert 0.5 < seconds_of(lambda: attend(backend, q, is_causal=True)) / whole < 0.6
    assert 2 < seconds_of(partial(differentiate, attend(backend, q))) / whole < 3


def test_decoding_is_bound_by_reading_the_cache():
    q, cache = half(1, 32, 1, 128), half(1, 8, 65536, 128)
    seconds = seconds_of(lambda: attend(BACKENDS[0], q, cache, enable_gqa=True))
    assert 1 < seconds / (2 * cache.nbytes / H100.memory_bandwidth) < 2


@pytest.mark.parametrize(
    "make",
    [
        partial(torch.nn.Conv2d, 64, 128, 3, padding=1),
        partial(torch.nn.Conv2d, 64, 32, 3, stride=2, bias=False),
        partial(torch.nn.ConvTranspose2d, 64, 32, 4, stride=2),
    ],
)
def test_convolution(make):
    def step(device):
        x = torch.empty(32, 64, 56, 56, device=device, requires_grad=True)
        differentiate(make(device=device)(x))

    with FlopCounterMode(display=False) as counter:
        step("meta")
    plans = [each for each in plans_of(lambda: step("cuda")) if family_of(each) == "convolution"]
    assert sum(plan.flops for plan in plans) == counter.get_total_flops()
    at_peak = counter.get_total_flops() / H100.flops["tf32"]
    assert at_peak < sum(predict(plan, H100).seconds for plan in plans) < 40 * at_peak


def test_convolution_follows_the_layout_and_tf32():
    x, weight = empty(64, 256, 28, 28), empty(256, 256, 3, 3)
    last = x.contiguous(memory_format=torch.channels_last)
    default = seconds_of(lambda: F.conv2d(x, weight))
    assert seconds_of(lambda: F.conv2d(last, weight)) < default
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert seconds_of(lambda: F.conv2d(x, weight)) > 2 * default


def test_a_recurrent_network_waits_for_each_step():
    lstm = torch.nn.LSTM(256, 256, device="cuda")
    wide, lengthy = empty(10, 400, 256), empty(400, 10, 256)
    assert seconds_of(lambda: lstm(lengthy)) > 10 * seconds_of(lambda: lstm(wide))


def test_pinned_copies_are_faster_than_pageable_ones():
    device, pageable = empty(1 << 22), torch.empty(1 << 22)
    pinned, at_peak = pageable.pin_memory(), device.nbytes / H100.host_bandwidth
    for copy in (device.copy_, lambda host: host.copy_(device)):
        assert at_peak < seconds_of(partial(copy, pinned)) < 1.5 * at_peak
        assert seconds_of(partial(copy, pageable)) > 3 * at_peak


@pytest.fixture
def job(monkeypatch):
    for name, value in torchrun.environment(32, 8, 0).items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("nccl")
    yield
    dist.destroy_process_group()


def test_collectives(job):
    def seconds(tensor, ranks):
        group = dist.new_group(list(ranks))
        return seconds_of(lambda: dist.all_reduce(tensor, group=group))

    large, small = empty(1 << 28), empty(1 << 20)[:1]
    for count in (2, 8):
        at_peak = 2 * (count - 1) / count * large.nbytes / H100.peer_bandwidth
        # Sums in the switch can beat a ring, but each rank still sends the whole once.
        assert large.nbytes / H100.peer_bandwidth < seconds(large, range(count)) < 1.5 * at_peak
    # With one rank on each node, everything goes through one network card.
    assert seconds(large, range(0, 32, 8)) > 5 * seconds(large, range(4))
    latencies = [seconds(small, range(count)) for count in (1, 2, 8, 32)]
    assert latencies == sorted(set(latencies))


def test_a_gather_of_single_elements_wastes_bandwidth():
    table, rows, elements = empty(1 << 20, 256), long(1 << 16), long(1 << 24)
    assert seconds_of(lambda: table.view(-1)[elements]) > 2 * seconds_of(lambda: table[rows])


def test_an_optimizer_costs_a_pass_for_each_state_and_a_kernel_for_each_group_of_tensors():
    def step(count, size, **options):
        weights = [empty(size, requires_grad=True) for _ in range(count)]
        for weight in weights:
            weight.grad = torch.empty_like(weight)
        optimizer = torch.optim.AdamW(weights, **options)
        optimizer.step()
        return seconds_of(optimizer.step)

    # It reads four tensors and writes three.
    at_peak = 7 * 4 * 4 * (1 << 24) / H100.memory_bandwidth
    assert at_peak < step(4, 1 << 24, fused=True) < 1.8 * at_peak
    assert step(4, 1 << 24, foreach=True) > 2 * at_peak
    assert step(40, 1 << 15, foreach=False) > 3 * step(40, 1 << 15, foreach=True)


CALLS = {
    "fft": lambda n: torch.fft.rfft2(empty(n, n + 3)),
    "sort": lambda n: empty(n, 8 * n).sort(),
    "scan": lambda n: empty(n, n).cumsum(0),
    "solver": lambda n: torch.linalg.eigh(empty(2, n, n)),
    "gather": lambda n: F.embedding(long(n), half(n, n)),
    "scatter": lambda n: empty(n, n).scatter_(1, long(n, n), 1.0),
    "atomic scatter": lambda n: empty(n, n).index_add_(0, long(n), empty(n, n)),
    "tensor lists": lambda n: torch._foreach_add_([empty(n, n), empty(n)], 1),
    "convolution": lambda n: F.conv2d(empty(n, 8, 32, 32), empty(8, 1, 3, 3), groups=8),
    "efficient attention": lambda n: attend(BACKENDS[1], empty(1, 2, n, 64)),
    "unknown": lambda n: torch.linalg.matrix_exp(empty(n, n)),
}


@pytest.mark.parametrize("family", CALLS)
def test_each_family_grows_with_its_size_on_every_gpu(family):
    small, large = (
        next(plan for plan in plans_of(partial(CALLS[family], n)) if family_of(plan) == family)
        for n in (256, 4096)
    )
    for profile in builtin_profiles().values():
        costs = predict(small, profile), predict(large, profile)
        assert 0 < costs[0].seconds < costs[1].seconds
        for cost in costs:
            assert 0 <= cost.compute <= 1
            assert 0 <= cost.bandwidth <= 1
            assert cost.basis is (Basis.UNKNOWN if family == "unknown" else Basis.SCALED)


def test_a_solver_does_cubic_work():
    matrix = empty(8192, 8192, dtype=torch.float64)
    at_peak = 2 / 3 * 8192**3 / H100.flops["float64_tensor"]
    assert max(cost.seconds for cost in costs_of(lambda: torch.linalg.det(matrix))) > at_peak


TWICE = {
    "mul": (torch.mul, 2 / 3),
    "in place": (torch.Tensor.mul_, 2 / 3),
    "dot": (torch.dot, 1 / 2),
    "lists": (lambda x, y: torch._foreach_mul([x], [y]), 2 / 3),
    "cat": (lambda x, y: torch.cat([x, y]), 1),
}


@pytest.mark.parametrize(("call", "share"), TWICE.values(), ids=TWICE)
def test_a_tensor_that_is_passed_twice_is_read_once(call, share):
    x, y = empty(2, 1 << 27)
    for _ in range(3):  # Later calls take the compiled path.
        twice, apart = seconds_of(lambda: call(x, x.view(-1))), seconds_of(lambda: call(x, y))
        assert twice / apart == pytest.approx(share, abs=0.02)
