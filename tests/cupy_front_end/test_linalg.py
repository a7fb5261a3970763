"""`cupy.linalg`. The validator compares its metadata with CuPy's; these cover what it cannot."""

import numpy as np
import pytest
from support.oracle import assert_like_cupy, null_device

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _cupyx as cupyx
from gpufake.cupy._cupyx import lapack
from gpufake.machine.events import Launch
from gpufake.machine.values import known_values

SINGULAR = [[1.0, 2.0], [2.0, 4.0]]
INDEFINITE = [[1.0, 2.0], [2.0, 1.0]]


@pytest.fixture
def real():
    with gpufake.Machine(values="real") as machine:
        yield machine


def matrices(shape, dtype):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return a.swapaxes(-2, -1).conj()


def assert_close(ours, expected):
    np.testing.assert_allclose(cp.asnumpy(ours), expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("batch", [(), (2, 3)])
class TestValues:
    @pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4), (40, 3), (3, 40)])
    def test_factors_multiply_back(self, real, batch, shape, dtype):
        host = matrices(batch + shape, dtype)
        a, k = cp.asarray(host), min(shape)
        for is_full in (True, False):
            u, s, vh = (x.get() for x in cp.linalg.svd(a, is_full))
            assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], host)
            assert_close(s, np.linalg.svd(host, compute_uv=False))
            assert np.allclose(adjoint(u) @ u, np.eye(u.shape[-1]))
            assert np.allclose(vh @ adjoint(vh), np.eye(vh.shape[-2]))
        for mode in ("reduced", "complete", "raw"):
            for ours, theirs in zip(cp.linalg.qr(a, mode), np.linalg.qr(host, mode), strict=True):
                assert_close(ours, theirs)
        assert_close(cp.linalg.pinv(a), np.linalg.pinv(host))
        assert_close(a, host)

    def test_square_matrices(self, real, batch, dtype):
        host = matrices((*batch, 7, 7), dtype)
        a = cp.asarray(host)
        for name in ("inv", "det", "cond", "eigvalsh"):
            assert_close(getattr(cp.linalg, name)(a), getattr(np.linalg, name)(host))
        assert_close(cp.linalg.solve(a, a[..., :2] + 1), np.linalg.solve(host, host[..., :2] + 1))
        positive = host @ adjoint(host)
        assert_close(cp.linalg.cholesky(cp.asarray(positive)), np.linalg.cholesky(positive))
        for matrix, function in ((host, cp.linalg.eig), (positive, cp.linalg.eigh)):
            w, v = (x.get() for x in function(cp.asarray(matrix)))
            assert_close(matrix @ v, v * w[..., None, :])
            assert np.allclose(np.linalg.norm(v, axis=-2), 1)


FAILURES = [
    ("inv", [SINGULAR]),
    ("inv", [[SINGULAR, INDEFINITE]]),
    ("solve", [SINGULAR, [1.0, 1.0]]),
    ("solve", [[SINGULAR], [1.0, 1.0]]),
    ("cholesky", [INDEFINITE]),
    ("cholesky", [[INDEFINITE]]),
]


@pytest.mark.parametrize("values", ["placeholder", "real"])
@pytest.mark.parametrize(("name", "arguments"), FAILURES)
def test_a_failure_raises_only_when_asked(name, arguments, values):
    with gpufake.Machine(values=values):
        function, arrays = getattr(cp.linalg, name), list(map(cp.array, arguments))
        assert not np.isfinite(known_values(function(*arrays))).all()
        with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
            function(*arrays)


SOLVERS = {
    "inv": lambda a, b: cp.linalg.inv(a),
    "stacked inv": lambda a, b: cp.linalg.inv(cp.stack([a, a])),
    "tensorinv": lambda a, b: cp.linalg.tensorinv(a, 1),
    "solve": cp.linalg.solve,
    "gesv": lapack.gesv,
    "gels": lapack.gels,
    "potrs": lambda a, b: lapack.potrs(a, b, False),
}


@pytest.mark.parametrize("values", ["placeholder", "real"])
@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("corner", "expected"), [(0.0, [1]), (1e-30, [])])
def test_only_a_zero_pivot_gives_a_finding(name, values, corner, expected):
    with gpufake.Machine(values=values) as machine:
        SOLVERS[name](cp.array([[corner, 4.0], [0.0, 3.0]]), cp.array([1.0, 1.0]))
    findings = [each for each in machine.report().findings if each.kind == "singular"]
    assert [each.count for each in findings] == expected


def test_one_bad_matrix_leaves_the_others_right(real):
    assert_close(cp.linalg.inv(cp.array([SINGULAR, INDEFINITE]))[1], np.linalg.inv(INDEFINITE))
    s = cp.linalg.svd(cp.array([np.full((2, 2), np.nan), INDEFINITE]), compute_uv=False)
    assert_close(s, [[np.nan, np.nan], [3, 1]])
    assert_close(cp.linalg.det(cp.array([SINGULAR, INDEFINITE])), [0, -3])
    assert cp.linalg.cond(cp.zeros((2, 2))) == np.inf


@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
@pytest.mark.parametrize("name", ["inv", "cholesky", "qr", "svd", "eigh", "eig", "det"])
def test_raising_costs_the_waits_that_it_does_in_cupy(name, shape):
    null_device()
    import cupyx as real_cupyx

    def program(xp):
        with (cupyx if xp is cp else real_cupyx).errstate(linalg="raise"):
            return getattr(xp.linalg, name)(xp.empty(shape))

    assert_like_cupy(program, ignore=["total bytes"])


def test_a_workspace_is_counted_and_called_an_estimate():
    peaks = []
    for is_modelled in (False, True):
        with gpufake.Machine() as machine:
            machine._runtime.models_workspaces = is_modelled
            cp.linalg.eigh(cp.empty((2048, 2048)))
        report = machine.report().to_dict()
        peaks.append(report["devices"][0]["peak_allocated"])
        assert any(each["kind"] == "estimate" for each in report["findings"]) == is_modelled
    assert peaks[0] < peaks[1]


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1), ("complex64", 4)])
def test_the_work_of_a_factorisation_is_the_textbook_count(dtype, factor):
    with gpufake.Machine() as machine:
        cp.linalg.cholesky(cp.empty((5, 300, 300), dtype))
        log = machine._log
        plans = [log.tables.plans[each.plan] for each in log.events if type(each) is Launch]
    assert [plan.flops for plan in plans if plan.name == "potrf"] == [5 * factor * 300**3 // 3]


@pytest.mark.parametrize("name", ["inv", "cholesky", "qr", "svd", "eigh", "eig", "slogdet", "pinv"])
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.filterwarnings("ignore:the assumption")
def test_sizes_may_be_symbols(name, batch):
    def shapes(module, a):
        result = getattr(module.linalg, name)(a)
        return [x.shape for x in (result if isinstance(result, tuple) else [result])]

    with gpufake.Machine(values="symbolic") as machine:
        n = machine.shape_env.dim("n", min=40, max=200)
        found = [machine.shape_env.evaluate(s, n=50) for s in shapes(cp, cp.empty((*batch, n, n)))]
    assert found == shapes(np, np.broadcast_to(np.eye(50), (*batch, 50, 50)))


def test_an_argument_that_is_a_temporary_is_freed_when_cupy_frees_it():
    assert_like_cupy(lambda xp: xp.linalg.inv(xp.empty((64, 64))))
    assert_like_cupy(lambda xp: xp.linalg.solve(xp.empty((64, 64)), xp.empty((64, 64))))


@pytest.mark.parametrize("n", [255, 256])
def test_large_determinants(real, n):
    host = matrices((2, n, n), "float64")
    for pair in zip(cp.linalg.slogdet(cp.asarray(host)), np.linalg.slogdet(host), strict=True):
        assert_close(*pair)
