"""Kernels from `torch.cuda._compile_kernel`."""

import pytest
import torch

from gpufake.machine.kernels import nvrtc

SOURCE = """
template <typename T>
__global__ void scale(const T* x, T* y, double factor, int n) {
    extern __shared__ float tile[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * factor;
}
"""


@pytest.fixture
def scale():
    if nvrtc._library() is None:
        pytest.skip("needs NVRTC")
    return torch.cuda._compile_kernel(SOURCE, "scale<float>")


def found(machine):
    return [each for each in machine.report().findings if each.severity != "note"]


def test_it_gives_values(machine, scale):
    x, y = torch.arange(5.0, device="cuda"), torch.empty(5, device="cuda")
    scale((1, 1, 1), (32, 1, 1), [x, y, 1.5, 5])
    assert y.tolist() == [0, 1.5, 3, 4.5, 6] and not found(machine)


def test_an_access_out_of_bounds_names_its_line(machine, scale):
    x, y = torch.ones(64, device="cuda"), torch.empty(5, device="cuda")
    scale(block=(32, 1, 1), args=[x, y, 1.5, 6])
    [finding] = found(machine)
    assert finding.kind == "out-of-bounds"
    assert finding.locations[0].source() == "if (i < n) y[i] = x[i] * factor;"


def test_it_runs_on_the_stream_given(machine, scale):
    x = torch.ones(32, device="cuda")
    scale(block=(32, 1, 1), args=[x, x, 2.0, 32], stream=torch.cuda.Stream())
    assert [each.kind for each in found(machine)] == ["race"]


def test_an_int_for_a_double_is_reported(machine, scale):
    x = torch.ones(32, device="cuda")
    scale(args=[x, x, 2, 1])
    [finding] = found(machine)
    assert finding.kind == "kernel-argument" and "argument 3" in finding.message


def test_the_drivers_limits_hold(scale):
    arguments = [*torch.ones(2, 1, device="cuda"), 1.0, 1]
    with pytest.raises(RuntimeError, match="CUDA error: invalid argument"):
        scale(block=(2048, 1, 1), args=arguments)
    with pytest.raises(RuntimeError, match="set_shared_memory_config"):
        scale(args=arguments, shared_mem=64 << 10)
    scale.set_shared_memory_config(64 << 10)
    scale(args=arguments, shared_mem=64 << 10)


def test_wrong_source_does_not_compile(scale):
    with pytest.raises(RuntimeError, match=r'(?s)compilation failed.*"y" is undefined'):
        torch.cuda._compile_kernel("__global__ void k(float* x) { x[0] = y; }", "k")


def test_without_nvrtc_the_kernel_is_said_to_be_unchecked(machine, monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    nvrtc.architectures.cache_clear()
    x = torch.ones(4, device="cuda")
    torch.cuda._compile_kernel(SOURCE, "scale<float>")(args=[x, x, 1.0, 1])
    assert [each.kind for each in found(machine)] == ["unchecked"]
