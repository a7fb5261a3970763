"""Paths that generated cases do not reach. The sizes are what `torch-host` allocates on 2.14."""

import pytest
import torch
import torch.nn.functional as F
from support.torch_layers import empty, requested_bytes
from torch.nn.attention import SDPBackend, sdpa_kernel

import gpufake
from gpufake.torch._versions import RELEASE


def backward_peak(y, x):
    grad = torch.empty_like(y)
    return requested_bytes(lambda: torch.autograd.grad(y, x, grad))[0]


@pytest.mark.parametrize(
    ("gpu", "dropout", "tiles"),
    [
        ("t4", 0.0, 65568),
        ("a100-80", 0.0, 65552),
        ("l4", 0.0, 65568),
        ("l4", 0.1, 98336),
        ("rtx5090", 0.0, 98336),
    ],
)
def test_efficient_attention_s_tiles_follow_shared_memory(gpu, dropout, tiles):
    with gpufake.Machine(gpu), sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        q = empty(1, 1, 8, 96, dtype=torch.float16, requires_grad=True)
        y = F.scaled_dot_product_attention(q, q, q, dropout_p=dropout)
        assert backward_peak(y, q) == 3 * q.nbytes + 32 + tiles


def test_a_batch_beyond_the_grid_is_differentiated_in_parts():
    with gpufake.Machine("a100-80"):
        q = empty(70_000, 2, 16, 32, dtype=torch.float16, requires_grad=True)
        y = F.scaled_dot_product_attention(q, q, q, empty(16, 16, dtype=torch.float16))
        assert backward_peak(y, q) == 3 * 143_360_000 + 3 * 134_215_680 + 8_388_480 + 2_149_548_000


def test_cudnn_has_room_for_every_packed_sequence_to_be_the_longest():
    with gpufake.Machine("h100"):
        q = empty(308, 16, 64, dtype=torch.float16, requires_grad=True)
        starts = torch.tensor([0, 8, 308], dtype=torch.int32, device="cuda")
        y = torch.ops.aten._cudnn_attention_forward(q, q, q, None, starts, starts, 300, 300, True)
        assert backward_peak(y[0], q) == 3 * q.nbytes + 2_496_000


def test_cudnn_s_check_trips_over_a_mask_with_one_axis():
    with gpufake.Machine("h100"):
        q = empty(2, 8, 100, 64, dtype=torch.float16)
        with pytest.raises(IndexError, match="Dimension out of range"):
            F.scaled_dot_product_attention(q, q, q, empty(100, dtype=torch.float16))


def test_attention_without_a_batch_is_fused_from_2_14():
    with gpufake.Machine("h100"):
        q = empty(8, 100, 64)
        expected = SDPBackend.EFFICIENT_ATTENTION if RELEASE >= (2, 14) else SDPBackend.MATH
        assert SDPBackend(torch._fused_sdp_choice(q, q, q)) == expected


def test_convolution_without_cudnn_unfolds_a_sample():
    with gpufake.Machine("h100"), torch.backends.cudnn.flags(enabled=False):
        x, weight = empty(4, 6, 40, 40), empty(8, 6, 3, 3)
        assert requested_bytes(lambda: F.conv2d(x, weight)) == (184_832 + 311_904, 184_832)


@pytest.mark.parametrize("lengths_on", [None, "cuda"])
def test_cudnn_s_ctc_loss_is_deterministic_and_has_true_values(lengths_on):
    scores = torch.randn(9, 2, 5, generator=torch.Generator().manual_seed(0))
    targets, lengths = torch.tensor([1, 2, 3, 3, 4], dtype=torch.int32), ([9, 9], [2, 3])

    def loss_and_gradient(x, *rest):
        loss = F.ctc_loss(x.requires_grad_().log_softmax(2), *rest)
        return loss.detach().cpu(), torch.autograd.grad(loss, x)[0].cpu()

    expected = loss_and_gradient(scores.clone(), targets, *lengths)
    with gpufake.Machine("h100", values="real"):
        if lengths_on:
            lengths = [torch.tensor(each, dtype=torch.int32, device=lengths_on) for each in lengths]
        torch.use_deterministic_algorithms(True)
        try:
            actual = loss_and_gradient(scores.cuda(), targets.to(lengths_on), *lengths)
        finally:
            torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(actual, expected)
