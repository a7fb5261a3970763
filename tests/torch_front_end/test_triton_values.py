"""The values of Triton's kernels, against Triton's own interpreter and PyTorch on the CPU."""

import gc
import os
import subprocess
import sys

import pytest
import torch

import gpufake
from gpufake.torch._tensors import known

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from support import triton_programs  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@pytest.fixture
def real():
    with gpufake.Machine("h100", values="real") as machine:
        yield machine


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    path = tmp_path_factory.mktemp("interpreter") / "results.pt"
    command = [sys.executable, "-P", triton_programs.__file__, path]
    subprocess.run(command, env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)
    return torch.load(path)


def errors(machine):
    return [each for each in machine.report().findings if each.severity == "error"]


@pytest.mark.parametrize("values", ["placeholder", "real"])
@pytest.mark.parametrize("name", triton_programs.PROGRAMS)
def test_values_are_the_interpreters(name, values, interpreted):
    with gpufake.Machine("h100", values=values) as machine:
        results = [known(each) for each in triton_programs.PROGRAMS[name]("cuda")]
        torch.testing.assert_close(results, interpreted[name], rtol=1e-5, atol=1e-5)
        assert not errors(machine)


@triton.jit
def convert(x, out, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrow_floats_round_as_pytorchs_do(real, dtype):
    # Multiples of 1/1024 take in ties and subnormal numbers.
    x = torch.cat([torch.arange(-2048, 2048) / 1024, torch.linspace(-440, 440, 4096)])
    narrow, wide = (torch.empty(8192, dtype=each, device="cuda") for each in (dtype, x.dtype))
    convert[(8,)](x.cuda(), narrow, 1024)
    convert[(8,)](narrow, wide, 1024)
    assert torch.equal(narrow.cpu().view(torch.uint8), x.to(dtype).view(torch.uint8))
    assert torch.equal(wide.cpu(), x.to(dtype).float())


def test_libdevice(real):
    @triton.jit
    def functions(x, out):
        i = tl.arange(0, 16)
        a = tl.load(x + i)
        tl.store(out + i, libdevice.tanh(a) + libdevice.pow(a, 1.5) + libdevice.erfinv(a))
        tl.store(out + 16 + i, libdevice.fast_expf(a) + libdevice.lgamma(a) + libdevice.rsqrt(a))

    x, out = torch.linspace(0.1, 0.9, 16), torch.empty(2, 16, device="cuda")
    functions[(1,)](x.cuda(), out)
    expected = [x.tanh() + x**1.5 + x.erfinv(), x.exp() + x.lgamma() + x.rsqrt()]
    torch.testing.assert_close(out.cpu(), torch.stack(expected))


@triton.jit
def double_both(first, second, first_out, second_out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(first_out + i, 2 * tl.load(first + i, i < n), i < n)
    tl.store(second_out + i, 2 * tl.load(second + i))


@pytest.mark.parametrize("size", [64, 1 << 20])
def test_an_output_is_known_by_its_own_inputs(size):
    lengths, noise = torch.arange(8, device="cuda"), torch.randn(size, device="cuda")
    doubled, noisy = torch.empty_like(lengths), torch.zeros_like(noise)
    double_both[(size // 64,)](lengths, noise, doubled, noisy, 8, 64)
    assert known(doubled).tolist() == list(range(0, 16, 2))
    assert known(noisy) is None


def test_computing_keeps_no_tensor_alive():
    gc.disable()
    try:
        x = torch.ones(64, device="cuda")
        double_both[(1,)](x, x, x, x, 8, 64)
        before = torch.cuda.memory_allocated()
        double_both[(1,)](x, x, torch.empty_like(x), torch.empty_like(x), 8, 64)
        assert torch.cuda.memory_allocated() == before
    finally:
        gc.enable()


def test_a_script_gets_past_comparing_placeholders(machine):
    x = torch.arange(4.0, device="cuda")
    assert not torch.allclose(x, x + 1) and torch.allclose(x, x + 1, atol=2)
    assert not [each for each in machine.report().findings if each.kind == "placeholder"]
    assert torch.allclose(torch.rand_like(x), torch.rand_like(x))
    has_converged = torch.allclose(torch.rand_like(x), torch.rand_like(x))
    assert not has_converged
    assert any("checks nothing" in str(each.remarks) for each in machine.report().findings)


def test_what_a_mask_leaves_out_stays_unknown():
    x = torch.ones(64, device="cuda")
    out = torch.randn(64, device="cuda")
    double_both[(1,)](x, x, out, torch.empty_like(x), 8, 64)
    assert known(out[:8]).tolist() == [2] * 8
    assert known(out[8:9]) is None


def test_a_store_under_an_unknown_condition_is_unknown():
    @triton.jit
    def flag(x, out):
        if tl.load(x) > 0:
            tl.store(out, 1.0)

    flag[(1,)](torch.randn(1, device="cuda"), out := torch.zeros(2, device="cuda"))
    assert known(out[:1]) is None


def test_an_operation_that_is_lacking_is_named(real):
    @triton.jit
    def assembled(x):
        a = tl.load(x + tl.arange(0, 4))
        b = tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [a], tl.float32, True, 1)
        tl.store(x + tl.arange(0, 4), b)

    assembled[(1,)](x := torch.ones(4, device="cuda"))
    with pytest.raises(gpufake.UnsupportedError, match=r"assembled.*inline assembly"):
        x.tolist()


def test_a_graph_computes_at_each_replay(real):
    x, out = torch.ones(64, device="cuda"), torch.zeros(2, 64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        double_both[(1,)](x, x, out[1], out[0], 8, 64)
    assert not out.any()
    x.fill_(3)
    graph.replay()
    assert out.sum(1).tolist() == [6 * 64, 6 * 8]


@triton.jit(debug=True)
def pick(table, index, out, CHECKS: tl.constexpr):
    at = tl.load(index)
    if CHECKS:
        tl.device_assert(at < 4, "no such row")
    tl.store(out, tl.load(table + at))


def test_a_failed_assertion_is_the_gpus_error(real):
    table = torch.ones(4, device="cuda")
    pick[(1,)](table, torch.tensor(3, device="cuda"), table, True)
    with pytest.raises(torch.AcceleratorError, match="device-side assert"):
        pick[(1,)](table, torch.tensor(4, device="cuda"), table, True)
    assert ["no such row" in each.message for each in errors(real)] == [True]


def test_an_address_from_known_data_is_checked(real):
    table = torch.ones(4, device="cuda")
    pick[(1,)](table, torch.tensor(4, device="cuda"), table, False)
    (found,) = errors(real)
    assert found.kind == "out-of-bounds" and "reads element 4 of" in found.message
