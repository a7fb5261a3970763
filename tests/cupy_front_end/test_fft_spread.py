"""FFT plans over several GPUs."""

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy.cuda import cufft

pytestmark = pytest.mark.filterwarnings("ignore:.*is experimental")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(gpus=2) as machine:
        cp.fft.config.use_multi_gpus = True
        cp.fft.config.set_cufft_gpus([1, 0])
        yield machine
        cp.fft.config.use_multi_gpus = False


def signal(*shape):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return real + 1j * imaginary


@pytest.mark.parametrize("shape", [(128,), (5, 12)])
def test_the_values_are_numpys_with_no_race(machine, shape):
    a = signal(*shape)
    for name in ("fft", "ifft"):
        result = getattr(cp.fft, name)(cp.asarray(a))
        np.testing.assert_allclose(result.get(), getattr(np.fft, name)(a))
    kinds = {each["kind"] for each in machine.report().to_dict()["findings"]}
    assert kinds == {"estimate", "host-sync"}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_plan_takes_numpy_arrays(batch):
    a, out = signal(batch, 64), np.empty((batch, 64), complex)
    cufft.Plan1d(64, cufft.CUFFT_Z2Z, batch, devices=2).fft(a, out, cufft.CUFFT_FORWARD)
    np.testing.assert_allclose(out, np.fft.fft(a))


def test_each_gpu_holds_its_share_until_any_cache_drops_the_plan():
    cp.fft.fft(cp.empty((5, 64), "complex64"))
    with cp.cuda.Device(1):
        assert cp.get_default_memory_pool().used_bytes() == 3 * 64 * 8
        cp.fft.config.get_plan_cache().set_size(0)
        assert cp.get_default_memory_pool().used_bytes() == 0
    assert cp.fft.config.get_plan_cache().get_curr_size() == 0


@pytest.mark.parametrize(
    ("name", "length", "words"),
    [("fft", 100, "power of 2"), ("fft", 32, "at least 64"), ("rfft", 64, "only C2C")],
)
def test_what_cupy_refuses_is_refused(name, length, words):
    with pytest.raises(ValueError, match=words):
        getattr(cp.fft, name)(cp.ones(length))
