import subprocess
import sys

import numpy as np
import pytest
from support.scipy_calls import CALLS, INPUTS
from support.scipy_oracle import assert_metadata_like_cupy, assert_values_like_scipy

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.cupy._wheel import loader

pytest.importorskip("scipy")
pytestmark = pytest.mark.skipif(loader.obstacle() is not None, reason="needs the CuPy wheel")

#: The wheel's own code gives other answers than SciPy's does.
UNLIKE_SCIPY = ("choose_conv_method", "hilbert2", "parzen", "spline_filter(xp")
EVERY_CALL = [(module, call) for module, calls in CALLS.items() for call in calls]


@pytest.mark.parametrize(("module", "call"), EVERY_CALL)
def test_a_call_is_like_cupys_with_scipys_values(module, call):
    assert_metadata_like_cupy(module, call)
    if not call.startswith(UNLIKE_SCIPY):
        assert_values_like_scipy(module, call)


@pytest.mark.parametrize(("module", "call"), EVERY_CALL[::9])
def test_small_arrays_have_values_by_default(module, call):
    # `place_poles` computes with memory that it has not written, which is unknown by default.
    if not call.startswith((*UNLIKE_SCIPY, "place_poles")):
        assert_values_like_scipy(module, call, "placeholder")


@pytest.mark.parametrize(("name", "state_shape"), [("lfilter", (4,)), ("sosfilt", (2, 4))])
def test_a_filter_resumes_from_cupys_form_of_state(name, state_shape):
    import scipy.signal

    coefficients = [INPUTS[key] for key in (("b", "a") if name == "lfilter" else ("sos",))]
    with gpufake.Machine():
        run, x = getattr(cupyx.scipy.signal, name), cp.asarray(INPUTS["x"])
        on_device = [cp.asarray(array) for array in coefficients]
        head, state = run(*on_device, x[:70], zi=cp.zeros(state_shape))
        tail, _ = run(*on_device, x[70:], zi=state)
        whole = getattr(scipy.signal, name)(*coefficients, INPUTS["x"])
        cp.testing.assert_allclose(cp.concatenate([head, tail]), whole)


@pytest.mark.filterwarnings("ignore:Following the change")
def test_wavelets_that_scipy_dropped_have_unit_energy():
    with gpufake.Machine():
        signal = cupyx.scipy.signal
        assert float((signal.ricker(101, 4.0) ** 2).sum()) == pytest.approx(1)
        assert float((abs(signal.morlet2(101, 4.0)) ** 2).sum()) == pytest.approx(1)
        assert float((abs(signal.morlet(101)) ** 2).sum()) * np.pi / 25 == pytest.approx(1, 1e-3)
        assert signal.qmf(cp.array([1, 2, 3])).tolist() == [3, -2, 1]


def test_streams_may_share_the_input_of_the_wheels_raw_kernels():
    with gpufake.Machine() as machine:
        x, taps = cp.ones(100_000), cp.ones(5)
        cp.cuda.Device().synchronize()
        for _ in range(2):
            with cp.cuda.Stream(non_blocking=True):
                cupyx.scipy.signal.upfirdn(taps, x, 2)
                cupyx.scipy.ndimage.gaussian_filter(x, 2)
        assert taps.tolist() == [1] * 5
    assert {each["kind"] for each in machine.report().to_dict()["findings"]} <= {"host-sync"}


def test_half_precision_is_filtered_and_no_background_is_refused():
    with gpufake.Machine(values="real"):
        ndimage = cupyx.scipy.ndimage
        assert ndimage.median_filter(cp.array([1, 9, 2], "float16"), 3).tolist() == [1, 2, 2]
        with pytest.raises(gpufake.UnsupportedError, match="no background"):
            ndimage.distance_transform_edt(cp.ones((3, 3)))


def test_an_endless_erosion_of_unknown_values_is_refused():
    with gpufake.Machine(), pytest.raises(gpufake.UnsupportedError, match="until nothing changes"):
        cupyx.scipy.ndimage.binary_propagation(cp.empty((300, 300), bool))


def test_the_wheels_decorators_compare_with_numpy():
    class Cases:
        @cp.testing.for_float_dtypes()
        @cp.testing.numpy_cupy_allclose()
        def offset(self, amount, xp, dtype):
            return cp.testing.shaped_arange((2, 3), xp, dtype) + amount * (xp is cp)

    with gpufake.Machine():
        Cases().offset(0)
        with pytest.raises(AssertionError):
            Cases().offset(1)


def test_fix_random_repeats_draws_and_restores_the_state():
    import unittest

    @cp.testing.fix_random()
    class Draws(unittest.TestCase):
        def draw(self):
            self.setUp()
            drawn = cp.random.randint(1000, size=4).tolist()
            self.tearDown()
            return drawn

    with gpufake.Machine():
        state = cp.random.get_random_state()
        assert Draws().draw() == Draws().draw()
        assert cp.random.get_random_state() is state


def run_program(program, folder):
    prelude = "import sys, pytest, gpufake\ngpufake.install(values='real')\n"
    outcome = subprocess.run(
        [sys.executable, "-c", prelude + program, str(folder)], capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr


def test_no_compiled_module_loads_and_scipy_is_asked_for(tmp_path):
    program = """
sys.modules["scipy"] = None
import cupy, cupy.testing._loops
from cupyx.scipy import fft, ndimage, signal, special
assert signal.welch and fft.dct and ndimage.label
with pytest.raises(gpufake.UnsupportedError, match="pip install scipy"):
    special.erf(cupy.ones(3))
assert ndimage.sobel(cupy.array([1.0, 2, 4])).tolist() == [1, 3, 2]
files = [str(vars(module).get("__file__")) for module in sys.modules.values() if module]
assert not [file for file in files if "/cupy" in file and file.endswith(".so")]
"""
    run_program(program, tmp_path)


def test_another_version_of_the_wheel_is_refused(tmp_path):
    (tmp_path / "cupy").mkdir()
    (tmp_path / "cupy" / "_version.py").write_text("__version__ = '13.6.0'\n")
    program = """
sys.path.insert(0, sys.argv[1])
import cupy
from cupyx.scipy.ndimage import sobel
for call in (sobel, cupy.testing.shaped_arange):
    with pytest.raises(gpufake.UnsupportedError, match="13.6.0 is installed: pip install 'cupy-"):
        call(3)
cupy.testing.assert_array_equal(cupy.arange(2), [0, 1])
"""
    run_program(program, tmp_path)
