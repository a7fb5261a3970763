"""Convolution, pooling, normalisation, embedding and losses."""

import pytest
import torch
from support.torch_layers import assert_layer_like_cpu, empty, on_cuda, requested_bytes
from torch import nn
from torch.nn import functional as F

IMAGE, VOLUME = (2, 4, 7, 6), (2, 4, 5, 4, 3)
LAYERS = [
    (nn.Conv1d(4, 6, 3, stride=2, padding=1), (2, 4, 9)),
    (nn.Conv2d(4, 6, (3, 2), dilation=2, groups=2), IMAGE),
    (nn.Conv2d(4, 4, 3, padding="same", groups=4, bias=False), IMAGE),
    (nn.Conv2d(4, 2, 3), (4, 5, 5)),
    (nn.Conv2d(4, 2, 3), (0, 4, 5, 5)),
    (nn.Conv3d(4, 2, 2), VOLUME),
    (nn.ConvTranspose1d(4, 2, 3, stride=2), (2, 4, 5)),
    (nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1, groups=2), IMAGE),
    (nn.BatchNorm1d(4), (5, 4)),
    (nn.BatchNorm2d(4), IMAGE),
    (nn.BatchNorm2d(4, affine=False), IMAGE),
    (nn.BatchNorm3d(4), VOLUME),
    (nn.InstanceNorm2d(4, affine=True), IMAGE),
    (nn.LayerNorm((7, 6)), IMAGE),
    (nn.LayerNorm(6, bias=False), IMAGE),
    (nn.GroupNorm(2, 4), IMAGE),
    (nn.RMSNorm(6), IMAGE),
    (nn.BatchNorm2d(4).eval(), IMAGE),
    (nn.MaxPool1d(2), (2, 4, 9)),
    (nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), IMAGE),
    (nn.MaxPool2d(2, 1, dilation=2), (4, 7, 6)),
    (nn.MaxPool3d(2), VOLUME),
    (nn.AvgPool2d(2, 3, 1, ceil_mode=True), IMAGE),
    (nn.AvgPool3d(2), VOLUME),
    (nn.AdaptiveAvgPool2d((3, 2)), IMAGE),
    (nn.AdaptiveAvgPool3d(2), VOLUME),
    (nn.AdaptiveMaxPool2d(3), IMAGE),
    (nn.AdaptiveMaxPool3d(2), VOLUME),
]


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=str)
def test_layer_is_like_the_cpus(layer, shape):
    assert_layer_like_cpu(layer, torch.randn(shape))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 6, 3),
        nn.ConvTranspose2d(4, 6, 3),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(2),
    ],
    ids=str,
)
def test_channels_last_is_kept(layer):
    assert_layer_like_cpu(layer, torch.randn(IMAGE).contiguous(memory_format=torch.channels_last))


def test_a_channels_last_weight_decides_the_format_and_copies_the_input():
    x, weight = empty(8, 16, 32, 32), empty(16, 16, 3, 3, memory_format=torch.channels_last)
    assert F.conv2d(x, weight).is_contiguous(memory_format=torch.channels_last)
    assert requested_bytes(lambda: F.conv2d(x, weight, padding=1)) == (2 * x.nbytes, x.nbytes)
    assert F.conv2d(x.double(), weight.double()).is_contiguous()
    with torch.backends.cudnn.flags(enabled=False):
        assert F.conv2d(x, weight).is_contiguous()


def test_statistics_of_16_bit_inputs_are_float32():
    x = empty(4, 8, dtype=torch.bfloat16)
    _, mean, rstd = torch.native_layer_norm(x, (8,), None, None, 1e-5)
    assert (mean.dtype, rstd.shape) == (torch.float32, (4, 1))
    assert (
        torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[1].dtype == mean.dtype
    )


def test_embeddings():
    assert_layer_like_cpu(nn.Embedding(9, 4, padding_idx=0), torch.randint(9, (2, 5)))
    for mode in ("sum", "mean", "max"):
        bag = nn.EmbeddingBag(9, 4, mode=mode)
        assert_layer_like_cpu(bag, torch.randint(9, (7,)), torch.tensor([0, 3]), values=False)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    for loss in (nn.MSELoss, nn.SmoothL1Loss, nn.HuberLoss, nn.BCELoss):
        assert_layer_like_cpu(loss(reduction=reduction), torch.rand(3, 4), torch.rand(3, 4))
    for rest in ((), (2,), (2, 5)):
        loss = nn.NLLLoss(torch.rand(4), reduction=reduction)
        assert_layer_like_cpu(loss, torch.rand(3, 4, *rest), torch.randint(4, (3, *rest)))
    assert_layer_like_cpu(
        lambda x, targets: F.ctc_loss(x, targets, (6, 5), (3, 2), reduction=reduction),
        torch.randn(6, 2, 4).log_softmax(2),
        torch.randint(1, 4, (2, 3)),
        values=False,
    )


@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy]
)
def test_a_reduced_loss_holds_as_much_memory_as_on_the_cpu(loss):
    x = torch.rand(50, 4)
    assert (
        loss(*on_cuda((x, x))).untyped_storage().nbytes() == loss(x, x).untyped_storage().nbytes()
    )


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize(("shape", "grid"), [(IMAGE, (2, 3, 5, 2)), (VOLUME, (2, 2, 3, 2, 3))])
def test_grid_sample(shape, grid, corners):
    def sample(x, grid):
        return F.grid_sample(x, grid, align_corners=corners)

    assert_layer_like_cpu(sample, torch.randn(shape), torch.rand(grid), values=not corners)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: F.conv2d(t(1, 3, 5, 5), t(2, 4, 3, 3)),
        lambda t: F.conv2d(t(1, 3, 2, 2), t(2, 3, 3, 3)),
        lambda t: F.conv2d(t(1, 3, 5, 5), t(2, 3, 3, 3), t(3)),
        lambda t: F.conv2d(t(1, 3, 5, 5), t(2, 3, 3, 3), stride=0),
        lambda t: F.conv2d(t(1, 3, 5, 5), t(2, 3, 3, 3).half()),
        lambda t: F.conv_transpose2d(t(1, 2, 5, 5), t(2, 3, 3, 3), output_padding=1),
        lambda t: F.max_pool2d(t(1, 3, 2, 2), 3),
        lambda t: F.avg_pool2d(t(1, 3, 5, 5), 2, padding=2),
        lambda t: F.layer_norm(t(2, 3), (4,)),
        lambda t: F.batch_norm(t(2, 3), t(4), t(4)),
        lambda t: F.nll_loss(t(2, 3), t(2)),
        lambda t: F.nll_loss(t(2, 3), t(2).long(), t(4)),
        lambda t: F.binary_cross_entropy(t(2), t(2).double()),
        lambda t: F.grid_sample(t(1, 1, 2, 2), t(1, 2, 2, 3), align_corners=False),
    ],
)
def test_what_both_devices_refuse(call, device):
    with pytest.raises(RuntimeError):
        call(lambda *shape: torch.zeros(shape, device=device))


def test_what_only_cuda_refuses():
    with pytest.raises(RuntimeError, match="expected scalar type Half but found Float"):
        F.layer_norm(empty(2, 4).half(), (4,), empty(4))
    with pytest.raises(NotImplementedError, match="not implemented for 'Long'"):
        F.conv1d(empty(1, 1, 4).long(), empty(1, 1, 2).long())
