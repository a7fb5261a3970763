"""Sizes and types that kernels refuse, as PyTorch 2.14.1's host code does with no device."""

import pytest
import torch
from support.torch_layers import empty
from torch.nn import functional as F


def enlarge_and_go_back(x):
    images = x.view(16, 128, 1024, 1024)[..., :512, :512]
    images = images.contiguous(memory_format=torch.channels_last).requires_grad_()
    y = F.interpolate(images, scale_factor=2)
    y.backward(torch.empty_like(y))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (torch.sort, "INT_MAX"),
        (torch.median, "INT_MAX"),
        (torch.unique, "too big"),
        (torch.unique_consecutive, "too big"),
        (lambda x: x.kthvalue(1), "too large"),
        (lambda x: x @ x, "dot only supports"),
        (lambda x: x.view(-1, 1) @ x[:1].view(1, 1), "less than 2147483647"),
        (lambda x: x.view(-1, 1) @ x[:1], "less than 2147483647"),
        (lambda x: F.avg_pool2d(x.view(2, 1024, 1024, 1024), 1), "int32_t"),
        (lambda x: F.interpolate(x.view(16, 128, -1), scale_factor=2), "INT_MAX"),
        (enlarge_and_go_back, "INT_MAX"),
    ],
)
def test_some_kernels_count_with_32_bits(call, text):
    with pytest.raises(RuntimeError, match=text):
        call(empty(2**31, dtype=torch.float16))


def test_one_element_fewer_passes():
    x = empty(2**31 - 1, dtype=torch.float16)
    assert (x @ x).shape == x.kthvalue(1).values.shape == ()


@pytest.mark.parametrize(
    ("dtype", "rank", "mode"),
    [
        (torch.int64, 2, "nearest"),
        (torch.bool, 2, "nearest"),
        (torch.int32, 1, "linear"),
        (torch.uint8, 2, "bilinear"),
        (torch.uint8, 2, "bicubic"),
        (torch.uint8, 3, "trilinear"),
    ],
)
def test_interpolate_refuses_integers(dtype, rank, mode):
    with pytest.raises(NotImplementedError, match=f"upsample_{mode}{rank}d_out_frame"):
        F.interpolate(empty(2, 3, *[8] * rank, dtype=dtype), 4, mode=mode)


@pytest.mark.parametrize(("dtype", "size"), [(torch.uint8, 4), (torch.int64, 8)])
def test_nearest_takes_bytes_and_copies_any_type(dtype, size):
    assert F.interpolate(empty(2, 3, 8, 8, dtype=dtype), size).shape == (2, 3, size, size)
