"""torchvision's operators. Figures are those of version 0.29's CUDA host code."""

import pytest
import torch

import gpufake
from tests.torch_front_end.observing import extra_bytes, finding_kinds, waits

torchvision = pytest.importorskip("torchvision", reason="needs torchvision")
ops, detection = torchvision.ops, torchvision.models.detection
POOLS = [ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool]


def unknown(*shape, **options):
    return torch.rand(shape, device="cuda", **options)


def requested(call):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    call()
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


def boxes(count, size=10):
    corners = torch.rand(count, 2, generator=torch.Generator().manual_seed(count)) * size / 2
    return torch.cat([corners, corners + size / 3], 1)


def test_nms_of_unknown_boxes_keeps_them_all(machine):
    given = unknown(5000, 4), unknown(5000), 0.5
    assert ops.nms(*given).shape == (5000,)
    assert "placeholder" in finding_kinds(machine)
    assert requested(lambda: ops.nms(*given)) == 3_365_000
    assert waits(machine, lambda: ops.nms(*given)) == 1


def test_nms_of_known_boxes_is_true(machine):
    given = boxes(40), torch.randperm(40) / 40, torch.arange(40) % 3
    expected = ops.batched_nms(*given, 0.3)
    assert 3 < len(expected) < 40
    assert ops.batched_nms(*(each.cuda() for each in given), 0.3).tolist() == expected.tolist()
    assert "placeholder" not in finding_kinds(machine)


def test_unknown_classes_take_one_pass_of_nms(machine):
    count = 30_000
    given = unknown(count, 4), unknown(count), unknown(count).long(), 0.5
    assert waits(machine, lambda: ops.batched_nms(*given)) < 10
    assert extra_bytes(lambda: ops.batched_nms(*given)) > count * count // 8


@pytest.mark.parametrize(
    ("pool", "forward", "channels_last"),
    [
        (ops.roi_align, 24_586_240, 102_986_240),
        (ops.roi_pool, 49_172_480, 127_572_480),
        (ops.ps_roi_align, 1_003_520, 79_403_520),
        (ops.ps_roi_pool, 1_003_520, 79_403_520),
    ],
)
def test_memory_of_pooling(pool, forward, channels_last):
    x, regions = unknown(2, 245, 200, 200), unknown(512, 5)
    assert requested(lambda: pool(x, regions, 7)) == forward
    x = x.to(memory_format=torch.channels_last)
    assert requested(lambda: pool(x, regions, 7)) == channels_last


def test_memory_of_deformable_convolution():
    shapes = (8, 64, 50, 50), (8, 18, 50, 50), (128, 64, 3, 3), (128,), (8, 9, 50, 50)
    *given, mask = (unknown(*shape, requires_grad=True) for shape in shapes)

    def forward():
        return ops.deform_conv2d(*given, padding=1, mask=mask)

    forward().sum().backward()  # Each thread takes cuBLAS's workspace.
    assert requested(forward) == 76_800_000
    y = forward()
    grad = torch.empty_like(y)
    peak = requested(lambda: torch.autograd.grad(y, [*given, mask], grad))
    assert peak == pytest.approx(64_484_736, abs=1024)


@pytest.mark.parametrize("pool", POOLS)
def test_bfloat16_needs_autocast(pool):
    x, regions = unknown(1, 4, 9, 9, dtype=torch.bfloat16), unknown(3, 5, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="not implemented for 'BFloat16'"):
        pool(x, regions, 2)
    with torch.autocast("cuda", torch.bfloat16):
        assert pool(x, regions, 2).dtype is torch.bfloat16


def test_backward_passes_are_not_deterministic():
    y = ops.roi_pool(unknown(1, 4, 9, 9, requires_grad=True), unknown(3, 5), 2).sum()
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="roi_pool_backward_kernel does not have a determ"):
            y.backward()
    finally:
        torch.use_deterministic_algorithms(False)


def deformed(x, regions, size):
    offset = x[:, :2].repeat(1, 9, 1, 1)
    return ops.deform_conv2d(x, offset, x[:, :, :3, :3], padding=1, mask=offset[:, :9])


@pytest.mark.parametrize("operation", [*POOLS, deformed])
def test_real_values_and_gradients(operation):
    def on(device):
        x = torch.linspace(-9, 9, 1600).sin().view(2, 8, 10, 10).to(device).requires_grad_()
        y = operation(x, [boxes(3).to(device), boxes(2).to(device)], 2)
        return y.cpu(), torch.autograd.grad(y.square().sum(), x)[0].cpu()

    with gpufake.Machine("h100", values="real"):
        torch.testing.assert_close(on("cuda"), on("cpu"))


def test_a_region_of_a_missing_image_is_found(machine):
    regions = torch.tensor([[1e6, 0, 0, 2, 2]], device="cuda")
    ops.roi_align(torch.ones(1, 1, 4, 4, device="cuda"), regions, 2)
    assert "device-assert" in finding_kinds(machine)


def test_mask_r_cnn_trains_on_its_sample_and_evaluates():
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((16, 32, 64),), ((0.5, 1, 2),))
    options = {"min_size": 128, "rpn_anchor_generator": anchors, "box_detections_per_img": 3}
    model = detection.MaskRCNN(backbone, 91, **options).cuda()
    sampled = []
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, x: sampled.append(len(x[0])))
    target = {
        "boxes": boxes(2, 99),
        "labels": torch.tensor([1, 7]),
        "masks": torch.ones(2, 128, 128),
    }
    images = [unknown(3, 128, 128)]
    with torch.autocast("cuda"):
        losses = model(images, [{name: value.cuda() for name, value in target.items()}])
    sum(losses.values()).backward()
    assert sampled == [512]
    assert all(each.grad is not None for each in model.parameters())
    assert model.eval()(images)[0]["masks"].shape == (3, 1, 128, 128)
