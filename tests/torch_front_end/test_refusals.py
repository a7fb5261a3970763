"""Calls that PyTorch refuses by checks that the CPU and CUDA share. The CPU is the truth."""

import pytest
import torch
from torch.nn import functional

from gpufake.torch._versions import RELEASE

CALLS = [
    "x[1:].add_(x[:-1])",
    "x[:3].add_(x[3:])",
    "x[::2].add_(x[1::2])",
    "x.add_(x)",
    "x.sub_(x[0])",
    "x[:4].view(2, 2).add_(x[:4].view(2, 2).t())",
    "x[1:].copy_(x[:-1])",
    "x[:3].copy_(x[3:])",
    "x.copy_(x[:])",
    "x[:1].expand(3).abs_()",
    "x[:1].expand(3).fill_(1)",
    "torch.exp(x[1:], out=x[:-1])",
    "torch.exp(x, out=x)",
    "torch.cat([x[:3], x[3:]], out=x)",
    "torch.take(x, x.long(), out=x)",
    "torch.gather(x, 0, x.long(), out=x[:1].clone().expand(6))",
    "torch.masked_select(x, x > 0, out=x)",
    "torch.signbit(x, out=x.clone())",
    "torch.complex(x, x.double())",
    "torch.complex(x, x)",
    "torch.complex(x.bfloat16(), x.bfloat16())",
    "torch.polar(x.half(), x.half())",
    "torch.index_select(x, 0, x.long(), out=x[:1].clone().expand(2))",
    "torch.linspace(-2.5, 0, 1, dtype=torch.uint8, device=x.device)",
    "x.bool().index_reduce(0, x.long(), x.bool(), 'amax')",
    "functional.avg_pool3d(x.view(1, 2, 3, 1), (1, 1, 2), ceil_mode=True)",
    "torch.bucketize(x, x.view(2, 3))",
    "x.masked_fill(x > 0, x[0] * 1j)",
    "x.bool().scatter_reduce(0, x.long(), x.bool(), 'sum')",
    "x[:0].long().cauchy_()",
    "functional.gelu(x, approximate='other')",
    "functional.softshrink(x, -0.5)",
]


def raises(call, device):
    try:
        eval(call, {"torch": torch, "functional": functional, "x": torch.ones(6, device=device)})
    except RuntimeError:
        return True
    return False


@pytest.mark.parametrize("call", CALLS)
def test_it_raises_where_the_cpu_does(call):
    assert raises(call, "cuda") == raises(call, "cpu")


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.complex64])
@pytest.mark.parametrize("draw", ["exponential_", "cauchy_"])
def test_a_continuous_draw_names_the_type_that_it_refuses(draw, dtype):
    """The class and the words are those of exponential_ on an H200, under PyTorch 2.11."""
    with pytest.raises(RuntimeError, match="must be a floating point but you specified") as caught:
        getattr(torch.ones(3, dtype=dtype, device="cuda"), draw)()
    assert caught.type is RuntimeError


@pytest.mark.skipif(RELEASE >= (2, 14), reason="PyTorch 2.14 added one")
def test_polar_has_no_kernel_for_halves():
    """As on an H200, under PyTorch 2.11."""
    x = torch.ones(3, dtype=torch.float16, device="cuda")
    with pytest.raises(NotImplementedError, match="\"polar_cuda\" not implemented for 'Half'"):
        torch.polar(x, x)
