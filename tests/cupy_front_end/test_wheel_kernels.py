"""What runs the wheel's own CUDA source."""

from unittest import mock

import numpy as np
import pytest
from support.scipy_oracle import assert_values_like_scipy

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.cupy import _missing
from gpufake.cupy._wheel import host, kernels, loader, scipy_values
from gpufake.machine.kernels import compiler, nvrtc

scipy = pytest.importorskip("scipy")
pytestmark = pytest.mark.skipif(loader.obstacle() is not None, reason="needs the CuPy wheel")

GRID = "(xp.arange(9.0), xp.arange(12.0)), image"
POINTS = "x[:40].reshape(20, 2)"
CALLS = {
    "interpolate": [
        "CubicSpline(t, x[:40])(u)",
        "make_interp_spline(t, x[:40]).derivative()(u)",
        "PchipInterpolator(t, x[:40])(u)",
        "Akima1DInterpolator(t, x[:40])(u)",
        "interp1d(t, x[:40])(u)",
        f"interpn({GRID}, xp.stack([u, v], 1))",
        f"RBFInterpolator({POINTS}, y[:20])(xp.stack([u, u], 1))",
        f"NearestNDInterpolator({POINTS}, y[:20])(xp.stack([u, u], 1))",
    ],
    "spatial": [
        f"KDTree({POINTS}).query(xp.stack([u, u], 1))",
        "distance.cdist(image, image[:4], 'minkowski', p=3)",
        "distance.pdist(image, 'cosine')",
    ],
    "stats": ["zscore(image)", "trim_mean(x, 0.1)"],
}


@pytest.mark.parametrize(("module", "call"), [(m, c) for m in CALLS for c in CALLS[m]])
def test_a_call_has_scipys_values(module, call):
    assert_values_like_scipy(module, call)


def test_cupyx_signal_runs_from_the_wheel():
    values = np.arange(1.0, 9) ** 2
    with gpufake.Machine():
        found = _missing.own_module("cupyx.signal").real_cepstrum(cp.asarray(values)).get()
    np.testing.assert_allclose(found, np.fft.ifft(np.log(abs(np.fft.fft(values)))).real)


def kinds(machine):
    return {each["kind"] for each in machine.report().to_dict()["findings"]} - {"host-sync"}


def test_a_filter_runs_and_checks_the_programs_code():
    image = np.random.default_rng(0).random((5, 6))
    source = """extern "C" __global__ void ends(const double* x, int size, double* y) {
        y[0] = x[0] - x[size - %d]; }"""
    with gpufake.Machine() as machine:
        filtered = cupyx.scipy.ndimage.generic_filter
        total = cp.ReductionKernel("X x", "Y y", "x", "a + b", "y = a", "0", "total")
        expected = scipy.ndimage.generic_filter(image, np.sum, 3)
        np.testing.assert_allclose(filtered(cp.array(image), total, 3).get(), expected)
        expected = scipy.ndimage.generic_filter(image, lambda x: x[0] - x[-1], 3)
        actual = filtered(cp.array(image), cp.RawKernel(source % 1, "ends"), 3)
        np.testing.assert_allclose(actual.get(), expected)
        line = """extern "C" __global__ void line(const double* x, int n, double* y, int m) {
            for (int i = 0; i < m; i++) y[i] = x[i + 2] - x[i]; }"""
        actual = cupyx.scipy.ndimage.generic_filter1d(
            cp.array(image), cp.RawKernel(line, "line"), 3
        )
        np.testing.assert_allclose(actual.get(), scipy.ndimage.correlate1d(image, [-1, 0, 1]))
        with pytest.raises(Exception, match="undeclared"):
            filtered(cp.array(image), cp.RawKernel(source.replace("%d", "undeclared"), "ends"), 3)
    assert not kinds(machine)


def test_cupys_own_faults_are_not_the_programs(monkeypatch):
    """One of these kernels goes past the end of its arrays."""
    monkeypatch.setattr(scipy_values, "_has_substitute", lambda name: False)
    with gpufake.Machine(values="real") as machine:
        x = cp.array([0.0, 2, 0, 4, 0])
        assert cupyx.scipy.signal.peak_widths(x, cp.array([1, 3]))[0].tolist() == [1, 1]
    assert not kinds(machine)


def test_a_nested_package_gets_the_trusted_classes():
    module = _missing.own_module("cupyx.scipy.spatial.delaunay_2d._kernels")
    assert loader.is_from_wheel(module)


@pytest.mark.parametrize(
    "call", ["label(blobs)", "binary_fill_holes(blobs)", "median_filter(grey, 3)"]
)
def test_the_kernels_stand_in_for_scipy(call, monkeypatch):
    monkeypatch.setattr(scipy_values, "_has_substitute", lambda name: False)
    monkeypatch.setattr(host, "import_module", mock.Mock(side_effect=ImportError))
    assert_values_like_scipy("ndimage", call)


def test_a_trusted_kernel_that_needs_a_write_out_of_bounds_gives_no_values():
    source = 'extern "C" __global__ void f(int* x, int from, int to) { x[to] = x[from] + 1; }'
    kernel = kernels.RawKernel(source, "f")
    with gpufake.Machine(values="real") as machine:
        x = cp.zeros(2, "i")
        kernel((1,), (1,), (x, 0, 1))
        kernel((1,), (1,), (x, 1, 2))
        assert x.tolist() == [0, 1]
        kernel((1,), (1,), (x, 2, 0))
        with pytest.raises(gpufake.UnsupportedError, match="kernel f"):
            x.get()
    assert "out-of-bounds" not in kinds(machine)


def test_a_triangulation_of_unknown_points_is_refused():
    with gpufake.Machine(), pytest.raises(gpufake.UnsupportedError, match="--values real"):
        cupyx.scipy.spatial.Delaunay(cp.random.rand(1 << 22, 2))


def test_a_dry_run_compiles_nothing():
    with gpufake.Machine(), mock.patch.object(compiler, "compile_source", side_effect=OSError):
        large = cp.random.rand(1 << 22)
        cupyx.scipy.signal.upfirdn(cp.ones(5), large, 2)
        cupyx.scipy.signal.ricker(1 << 22, 4.0)
        cupyx.scipy.ndimage.gaussian_filter(large, 2)


def test_values_that_need_nvrtc_say_so():
    with mock.patch.object(
        nvrtc, "header_folder", side_effect=nvrtc.MissingCompilerError("get it")
    ):
        with gpufake.Machine() as machine:
            assert cupyx.scipy.signal.ricker(9, 2.0).shape == (9,)
        assert not kinds(machine)
        with (
            gpufake.Machine(values="real"),
            pytest.raises(gpufake.UnsupportedError, match="get it"),
        ):
            cupyx.scipy.signal.ricker(9, 2.0)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_sparse_indexing_is_like_dense_indexing(format):
    dense = np.random.default_rng(0).random((5, 6))
    dense[dense < 0.6] = 0
    rows, cols = np.array([0, 4, -1, 2]), np.array([5, 1, 0, 2])
    with gpufake.Machine(values="real") as machine:
        matrix = getattr(cupyx.scipy.sparse, f"{format}_matrix")(cp.array(dense))
        assert matrix[rows, cols].tolist() == [dense[rows, cols].tolist()]
        for key in (np.ix_(rows, cols), (rows.reshape(2, 2), cols.reshape(2, 2))):
            assert matrix[key].toarray().tolist() == dense[key].tolist()
        for key, value in [((1, 2), 3), ((rows, cols), 4), ((slice(3), 0), 5), (dense > 0.9, 6)]:
            matrix[key] = dense[key] = value
            assert matrix.toarray().tolist() == dense.tolist()
        assert (matrix @ cp.ones(6)).get() == pytest.approx(dense.sum(1))
    assert not kinds(machine)
