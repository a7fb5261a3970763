"""`SyncBatchNorm` and its stages. Values are from batch norm of the whole batch on the CPU."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

import gpufake
from gpufake.machine import torchrun
from tests.torch_front_end.observing import waits

EPS, MOMENTUM = 1e-5, 0.1
FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture
def nccl(monkeypatch):
    for name, value in torchrun.environment(2, 2, 0).items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("nccl")
    yield
    dist.destroy_process_group()


@pytest.fixture
def real_values():
    with gpufake.Machine("h100", values="real"):
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(
    ("dtype", "layer_dtype"),
    [(torch.float32,) * 2, (torch.float16, torch.float32), (torch.float16,) * 2],
)
def test_one_rank_trains(nccl, layout, affine, dtype, layer_dtype):
    layer = nn.SyncBatchNorm(8, affine=affine).to("cuda", layer_dtype)
    x = torch.randn(4, 8, 32, 32, device="cuda", dtype=dtype).to(memory_format=layout)
    y = layer(x.requires_grad_())
    gradients = torch.autograd.grad(y, [x, *layer.parameters()], torch.ones_like(y))
    for result in (y, gradients[0]):
        assert (result.shape, result.stride(), result.dtype) == (x.shape, x.stride(), dtype)
    assert [each.dtype for each in gradients[1:]] == [layer_dtype] * 2 * affine


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_uneven_parts_give_the_values_of_the_whole_batch(real_values, layout, dtype):
    whole, grad = ((torch.randn(7, 3, 4, 5) * 2 + 1).to(dtype) for _ in range(2))
    layer = nn.BatchNorm2d(3, EPS, MOMENTUM)
    weight, bias = (nn.init.normal_(each).detach().cuda() for each in layer.parameters())
    running = layer.running_mean.cuda(), layer.running_var.cuda()
    reference = whole.float().clone().requires_grad_()
    expected = layer(reference)
    expected.backward(grad.float())

    xs, grads = (
        [part.cuda().contiguous(memory_format=layout) for part in each.split([2, 5])]
        for each in (whole, grad)
    )
    counts = torch.tensor([40, 100], dtype=torch.int32).cuda()
    local = map(torch.stack, zip(*(torch.batch_norm_stats(x, EPS) for x in xs), strict=True))
    moments = torch.batch_norm_gather_stats_with_counts(
        xs[0], *local, *running, MOMENTUM, EPS, counts.float()
    )
    outputs = [torch.batch_norm_elemt(x, weight, bias, *moments, EPS) for x in xs]
    parts = [(*pair, *moments, weight) for pair in zip(grads, xs, strict=True)]
    partial_sums = [torch.batch_norm_backward_reduce(*part, True, True, True) for part in parts]
    sums = list(map(sum, zip(*partial_sums, strict=True)))
    grad_xs = [torch.batch_norm_backward_elemt(*part, *sums[:2], counts) for part in parts]

    assert_close(torch.cat(outputs).cpu(), expected.detach().to(dtype))
    assert_close(torch.cat(grad_xs).cpu(), reference.grad.to(dtype))
    assert_close([each.cpu() for each in sums[2:]], [layer.weight.grad, layer.bias.grad])
    assert_close([each.cpu() for each in running], [layer.running_mean, layer.running_var])


def test_one_count_serves_equal_parts(real_values):
    whole = torch.randn(6, 3)
    local = [torch.batch_norm_stats(x, EPS) for x in whole.cuda().chunk(2)]
    gathered = map(torch.stack, zip(*local, strict=True))
    mean, invstd = torch.batch_norm_gather_stats(whole.cuda(), *gathered, None, None, 0.1, EPS, 3)
    assert_close(mean.cpu(), whole.mean(0))
    assert_close(invstd.cpu(), (whole.var(0, correction=0) + EPS).rsqrt())


def test_one_count_makes_the_host_wait(machine):
    """As PyTorch 2.14's CUDA host code does."""
    x = torch.ones(2, 3, device="cuda")
    assert (
        waits(machine, lambda: torch.batch_norm_gather_stats(x, x, x, None, None, 0, EPS, 2)) == 1
    )
