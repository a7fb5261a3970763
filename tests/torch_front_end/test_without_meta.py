"""Operators with no meta kernel. Figures are those of PyTorch 2.14's CUDA host code."""

import pytest
import torch
import torch.nn.functional as F

import gpufake
from gpufake.torch import _listing
from tests.torch_front_end.observing import extra_bytes, waits

MIB = 1 << 20
aten = torch.ops.aten
ADAGRAD = {"lr": 0.1, "lr_decay": 0.0, "weight_decay": 0.0, "eps": 1e-8, "maximize": False}


def large(*shape, dtype=torch.float32):
    """128 MiB in float32."""
    return torch.empty(shape or (4096, 8192), device="cuda", dtype=dtype)


def grid(count, dtype=torch.int32):
    return torch.ones(count, device="cuda"), torch.zeros(count, device="cuda", dtype=dtype)


def scores(length):
    return large(8192 // length, 4096 // length, length, length)


@pytest.mark.parametrize(
    ("operands", "call", "mib", "host_waits"),
    [
        (lambda: [large()], lambda x: x.cummax(1), 384, 0),
        (lambda: [large().t()], lambda x: x.cummin(1), 512, 0),
        (lambda: [large().t()], lambda x: x.logcumsumexp(1), 256, 0),
        (lambda: [large()], lambda x: torch.fake_quantize_per_tensor_affine(x, 1, 0, 0, 9), 160, 0),
        (
            lambda: [large(), *grid(4096)],
            lambda *given: torch.fake_quantize_per_channel_affine(*given, 0, 0, 255),
            160,
            2,
        ),
        (
            lambda: [large(), *grid(4096, torch.float32)],
            lambda *given: torch.fake_quantize_per_channel_affine(*given, 0, 0, 255),
            160,
            0,
        ),
        (
            lambda: [large(), large(), *grid(1, torch.float32)],
            lambda *given: aten._fake_quantize_learnable_per_tensor_affine_backward(*given, 0, 255),
            384,
            2,
        ),
        (lambda: [large(), large()], torch.binomial, 128, 0),
        (lambda: [large()], torch._sample_dirichlet, 128, 0),
        (lambda: [large(dtype=torch.float16)], torch.dequantize, 128, 0),
        (
            lambda: [scores(1024), scores(1024) > 0],
            lambda *x: aten._masked_softmax(*x, 3, 2),
            128,
            0,
        ),
        (
            lambda: [scores(2048), scores(2048) > 0],
            lambda *x: aten._masked_softmax(*x, 3, 2),
            384,
            0,
        ),
    ],
)
def test_large_operands_take_cuda_s_memory_and_waits(machine, operands, call, mib, host_waits):
    given = operands()
    assert extra_bytes(lambda: call(*given)) // MIB == mib
    assert waits(machine, lambda: call(*given)) == host_waits


def test_gradients_of_large_operands(machine):
    x = large().requires_grad_()
    F.multi_margin_loss(x, torch.zeros(4096, dtype=torch.int64, device="cuda")).backward()
    torch._fused_adagrad_([x.data], [x.grad], [large()], [large(1)], **ADAGRAD)
    volume = large(8, 16, 64, 64, 64).requires_grad_()
    F.fractional_max_pool3d(volume, 2, output_size=16).sum().backward()
    weight = large(4, 16, 3, 3).requires_grad_()
    aten.thnn_conv2d(large(8, 16, 512, 512), weight, (3, 3)).sum().backward()
    assert [each.grad.shape for each in (x, volume, weight)] == [
        x.shape,
        volume.shape,
        weight.shape,
    ]
    assert machine.report().operations


def test_factors_of_a_large_matrix_are_stored_by_columns():
    factors, scales = torch.geqrf(large())
    assert (factors.stride(), scales.shape) == ((1, 4096), (4096,))


def test_an_out_form_borrows_from_its_functional_form():
    outs = tuple(large(0) for _ in range(3))
    torch._native_batch_norm_legit(large(), None, None, True, 0.1, 1e-5, out=outs)
    assert [each.shape for each in outs] == [(4096, 8192), (8192,), (8192,)]


def test_small_operands_keep_true_values():
    x = torch.tensor([[1.2, -3.0, 7.7], [0.4, 9.1, 2.6]])
    for call in (
        lambda x: x.cummax(1).indices,
        lambda x: x.logcumsumexp(0),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.5, 2, 0, 15),
        lambda x: torch.geqrf(x)[0],
    ):
        torch.testing.assert_close(call(x.cuda()).cpu(), call(x))


def test_a_known_zero_point_out_of_range_raises():
    scale, zero_point = grid(2)
    with pytest.raises(RuntimeError, match="`zero_point` must be between"):
        torch.fake_quantize_per_channel_affine(large(2, 3), scale, zero_point - 1, 0, 0, 255)


@pytest.mark.parametrize("rows", [2, 1 << 23])
def test_what_is_unsupported_is_so_at_every_size(rows):
    name = "aten::_nested_compute_contiguous_strides_offsets"
    assert dict(_listing.sources())[name] == "unsupported"
    with pytest.raises(gpufake.UnsupportedError, match=name):
        torch._nested_compute_contiguous_strides_offsets(large(rows, 2, dtype=torch.int64))


def test_a_kernel_for_an_operator_that_nothing_defines_is_not_listed():
    with torch.library._scoped_library("undefined", "IMPL") as library:
        library.impl("orphan", lambda x: x, "CUDA")
        assert "undefined::orphan" not in dict(_listing.sources())
