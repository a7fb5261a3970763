import copy

import pytest
import torch
from support.torch_layers import assert_layer_like_cpu, empty, on_cuda, requested_bytes
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as attention

import gpufake
from gpufake.torch import _attention_choice
from gpufake.torch._versions import RELEASE

MATH, FLASH = SDPBackend.MATH, SDPBackend.FLASH_ATTENTION
EFFICIENT, CUDNN = SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION
IS_2_14 = RELEASE >= (2, 14)


def choice(dtype=torch.float16, width=64, keys=32, key_heads=4, masked=False, **options):
    queries, trains = options.pop("queries", 32), options.pop("trains", False)
    q = empty(2, 4, queries, width, dtype=dtype, requires_grad=trains)
    k = empty(2, key_heads, keys, width, dtype=dtype)
    mask = empty(32, keys, dtype=dtype) if masked else None
    return SDPBackend(torch._fused_sdp_choice(q, k, k, mask, **options))


@pytest.mark.parametrize(
    ("gpu", "options", "expected"),
    [
        ("h100", {}, CUDNN),
        ("h100", {"masked": True}, CUDNN),
        ("h100", {"width": 160, "trains": True}, FLASH),
        ("h100", {"queries": 1}, CUDNN),
        ("h100", {"keys": 1}, FLASH),
        ("h100", {"dtype": torch.float32}, EFFICIENT),
        ("h100", {"dtype": torch.float64}, MATH),
        ("l4", {}, FLASH),
        ("l4", {"masked": True}, EFFICIENT),
        ("l4", {"width": 512}, EFFICIENT),
        ("l4", {"keys": 16, "is_causal": True}, EFFICIENT),
        ("l4", {"key_heads": 2, "enable_gqa": True}, FLASH),
        ("l4", {"key_heads": 2}, MATH),
        ("l4", {"dtype": torch.float32, "width": 6}, MATH),
        ("t4", {}, EFFICIENT),
        ("t4", {"dtype": torch.bfloat16}, MATH),
    ],
)
def test_choice_of_kernel(gpu, options, expected):
    with gpufake.Machine(gpu):
        assert choice(**options) == expected


@pytest.mark.parametrize(
    ("gpu", "options", "before", "since"),
    [
        ("l4", {"key_heads": 2, "enable_gqa": True, "masked": True}, MATH, EFFICIENT),
        ("t4", {"key_heads": 2, "enable_gqa": True}, MATH, EFFICIENT),
        ("t4", {"key_heads": 1}, MATH, EFFICIENT),
        ("l4", {"key_heads": 1}, MATH, FLASH),
        ("h100", {"key_heads": 1}, MATH, CUDNN),
        ("h100", {"width": 160}, FLASH, CUDNN),
        ("h100", {"width": 256, "trains": True}, FLASH, CUDNN),
        ("b200", {"queries": 1}, CUDNN, FLASH),
    ],
)
def test_choices_that_pytorch_2_14_changed(gpu, options, before, since):
    with gpufake.Machine(gpu):
        assert choice(**options) == (since if IS_2_14 else before)


@pytest.mark.parametrize(
    ("before", "since", "widths"),
    [((9, 10, 2), (9, 11, 0), (192, 128)), ((9, 22, 0), (9, 22, 1), (256, 256))],
)
def test_wide_heads_need_a_late_cudnn(before, since, widths, monkeypatch):
    """As PyTorch 2.14.1's host code chooses when `cudnnGetVersion` gives these."""
    q, v = (empty(2, 4, 128, width, dtype=torch.bfloat16) for width in widths)
    problem = torch.backends.cuda.SDPAParams(q, q, v, None, 0.0, False, False)
    for release, expected in ((before, False), (since, IS_2_14 or widths == (192, 128))):
        monkeypatch.setattr(_attention_choice, "CUDNN_RELEASE", release)
        assert torch.backends.cuda.can_use_cudnn_attention(problem) == expected


@pytest.mark.parametrize(("release", "expected"), [((9, 15, 0), FLASH), ((9, 15, 1), CUDNN)])
def test_only_a_late_cudnn_is_preferred(release, expected, monkeypatch):
    monkeypatch.setattr(_attention_choice, "CUDNN_RELEASE", release)
    assert choice() == expected


@pytest.mark.skipif(not IS_2_14, reason="efficient attention shares heads from PyTorch 2.14")
@pytest.mark.parametrize(("key_heads", "mebibytes"), [(32, 321), (8, 353), (1, 325)])
def test_efficient_attentions_backward_pass_with_shared_heads(key_heads, mebibytes):
    """The peaks are those of PyTorch 2.14.1's host code, on a CUDA runtime with no device."""
    q, k, v = (
        empty(2, 2048, heads, 128, requires_grad=True).transpose(1, 2)
        for heads in (32, key_heads, key_heads)
    )
    y = attention(q, k, v, enable_gqa=True)
    peak, _ = requested_bytes(lambda: torch.autograd.grad(y, (q, k, v), torch.empty_like(y)))
    assert peak / 2**20 == pytest.approx(mebibytes, abs=1)


def packed(key_heads=32):
    operands = [
        empty(8192, heads, 128, dtype=torch.bfloat16, requires_grad=True)
        for heads in (32, key_heads, key_heads)
    ]
    starts = torch.tensor([0, 4096, 8192], dtype=torch.int32, device="cuda")
    options = {"enable_gqa": True} if key_heads != 32 else {}
    return varlen_attn(*operands, starts, starts, 4096, 4096, **options), operands


@pytest.mark.parametrize(("key_heads", "mebibytes"), [(32, 390), (8, 422)])
def test_packed_flash_attentions_backward_pass(key_heads, mebibytes):
    """The peaks are those of PyTorch 2.14.1's host code, on a CUDA runtime with no device."""
    with gpufake.Machine("a100-80"):
        y, operands = packed(key_heads)
        peak, _ = requested_bytes(lambda: torch.autograd.grad(y, operands, torch.empty_like(y)))
    assert peak / 2**20 == pytest.approx(mebibytes, abs=0.1)


def test_packed_attention_trains_on_hopper():
    y, operands = packed()
    y.sum().backward()
    assert [each.grad.shape for each in operands] == [y.shape] * 3


def test_packed_attention_needs_ampere():
    with gpufake.Machine("t4"), pytest.raises(RuntimeError, match="Ampere"):
        packed()


def test_the_program_can_restrict_and_order_the_kernels():
    with sdpa_kernel([EFFICIENT, CUDNN], set_priority=True):
        assert choice() == EFFICIENT
    with (
        sdpa_kernel(FLASH),
        pytest.warns(UserWarning, match="not used because"),
        pytest.raises(RuntimeError, match="No available kernel"),
    ):
        choice(torch.float32)


@pytest.mark.parametrize(
    ("backend", "axis", "dropout", "error"),
    [
        (FLASH, 0, 0.0, "invalid configuration argument"),
        (FLASH, 1, 0.0, "invalid configuration argument"),
        (EFFICIENT, 1, 0.0, "invalid configuration argument"),
        (EFFICIENT, 0, 0.1, "cannot produce valid seed and offset"),
    ],
)
def test_the_batch_and_the_heads_must_fit_a_grid(backend, axis, dropout, error):
    def attend(size):
        x = empty(size, 1, 2, 8, dtype=torch.float16).transpose(0, axis)
        with sdpa_kernel(backend):
            attention(x, x, x, dropout_p=dropout)

    attend(65535)
    with pytest.raises(RuntimeError, match=error):
        attend(65536)


def test_efficient_attention_takes_any_batch_without_dropout():
    x = empty(65536, 1, 2, 8)
    with sdpa_kernel(EFFICIENT):
        assert attention(x, x, x).shape == x.shape


@pytest.mark.skipif(not IS_2_14, reason="seen on PyTorch 2.14")
@pytest.mark.parametrize(
    ("gpu", "start", "expected"), [("l4", 2, MATH), ("l4", 4, EFFICIENT), ("t4", 2, EFFICIENT)]
)
def test_efficient_attention_needs_aligned_operands_from_ampere(gpu, start, expected):
    with gpufake.Machine(gpu):
        q, v = empty(2, 8, 32, 64), empty(2, 8, 32, 80)[..., start : start + 64]
        assert SDPBackend(torch._fused_sdp_choice(q, q, v)) == expected


def test_can_use():
    q = empty(2, 4, 32, 64)
    params = torch.backends.cuda.SDPAParams(q, q, q, None, 0.0, False, False)
    assert torch.backends.cuda.can_use_efficient_attention(params)
    assert not torch.backends.cuda.can_use_cudnn_attention(params)
    with pytest.warns(UserWarning, match="float16 and bfloat16"):
        assert not torch.backends.cuda.can_use_flash_attention(params, debug=True)


@pytest.mark.parametrize(
    ("backend", "key_heads", "value_width", "masked"),
    [(FLASH, 2, 16, False), (EFFICIENT, 4, 8, True), (CUDNN, 2, 8, False), (MATH, 2, 8, True)],
)
def test_kernels_are_like_the_cpus(backend, key_heads, value_width, masked):
    def attend(*operands):
        with sdpa_kernel(backend if operands[0].is_cuda else MATH):
            return attention(*operands, enable_gqa=key_heads != 4)

    shapes = [(2, 4, 5, 16), (2, key_heads, 7, 16), (2, key_heads, 7, value_width), (5, 7)]
    operands = [torch.randn(shape, dtype=torch.bfloat16) for shape in shapes[: 3 + masked]]
    assert_layer_like_cpu(attend, *operands, strides=False, values=False)
    torch.testing.assert_close(attend(*on_cuda(operands)).cpu(), attend(*operands))


@pytest.mark.parametrize("backend", [FLASH, EFFICIENT, CUDNN])
def test_small_causal_attention_has_values(backend):
    q = torch.randn(1, 2, 5, 8, dtype=torch.float16)
    with sdpa_kernel(backend):
        got = attention(*on_cuda((q, q, q)), is_causal=True, scale=0.5)
    expected = attention(*[q.float()] * 3, is_causal=True, scale=0.5)
    torch.testing.assert_close(got.cpu(), expected.half())


@pytest.mark.parametrize("backend", [FLASH, EFFICIENT, CUDNN, MATH])
def test_only_the_math_kernel_stores_the_scores(backend):
    q = empty(1, 8, 4096, 64, dtype=torch.float16, requires_grad=True)
    with sdpa_kernel(backend):
        peak, _ = requested_bytes(lambda: attention(q, q, q).backward(q))
    assert (peak > 8 * 4096 * 4096) == (backend == MATH)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@torch.no_grad()
def test_multi_head_attentions_fast_path(need_weights, padded):
    layer, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(2, 3, 16)
    mask = torch.tensor([[False, False, True]] * 2) if padded else None
    expected = layer(x, x, x, mask, need_weights)
    x, mask = on_cuda((x, mask))
    got = layer.cuda()(x, x, x, mask, need_weights)
    torch.testing.assert_close(got, expected, check_device=False)


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_transformer_encoders_fast_path(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    x, mask = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    got = copy.deepcopy(model).cuda()(x.cuda(), src_key_padding_mask=mask.cuda()).cpu()
    torch.testing.assert_close(got[~mask], model(x, src_key_padding_mask=mask)[~mask])


def test_split_heads_are_views_of_one_buffer():
    qkv, bias = torch.arange(54.0).view(3, 2, 9), torch.arange(9.0)
    parts = torch._transform_bias_rescale_qkv(qkv.cuda(), bias.cuda(), 3)
    assert [part.storage_offset() for part in parts] == [0, 18, 36]  # As on an H200.
    assert len({part.untyped_storage().data_ptr() for part in parts}) == 1
    for part, truth in zip(parts, torch._transform_bias_rescale_qkv(qkv, bias, 3), strict=True):
        torch.testing.assert_close(part.cpu(), truth)
