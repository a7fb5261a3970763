"""`--values real`. Expected values are NumPy's, or follow from CuPy's kernels and PTX's manual."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.reduction import create_reduction_func
from gpufake.cupy._core.ufunc import create_ufunc
from gpufake.errors import ComputationError
from gpufake.machine import host_budget
from gpufake.machine.runtime import current

SOURCE = 'extern "C" __global__ void mine(const float* x, float* y) {}'


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(values="real") as machine:
        yield machine
    assert not [each for each in machine.report().findings if each.kind == "placeholder"]


def _through_views(xp, a):
    a[::2, ::-3] *= 2
    a.T[5] = a[:, 7]
    a[1:] += a[:-1]
    return a


def _scatter(xp, a):
    rows = xp.arange(300)
    a[rows, rows[::-1]] = -1
    xp.add.at(a, rows % 7, 1)
    a[a > 0.9] = 0
    return a


PROGRAMS = {
    "views": _through_views,
    "scatter": _scatter,
    "blocks that broadcast": lambda xp, a: xp.where(a > 0.5, a[0], a[:, :1]).clip(0.2, 0.7),
    "blocks of a transpose": lambda xp, a: xp.where(a.T > 0.5, a.T, 0),
    "mixed types": lambda xp, a: (a * 50).astype("i") ** 2 % 7 + a.astype("f"),
    "products": lambda xp, a: a @ a.T @ a[:, 0],
    "reductions": lambda xp, a: a.std(0) + a.argmax(0) + (a > 0.5).sum(0) + a.cumsum(0)[-1],
    "sorting": lambda xp, a: xp.sort(a, 0) + xp.argsort(a.round(2), kind="stable"),
    "gather": lambda xp, a: a[:, xp.arange(-400, 400)][a[:, 0] > 0.5],
    "ranges": lambda xp, a: xp.arange(3, 600_003, 3) + xp.linspace(-1, 1, 200_000),
    "zeros after a free": lambda xp, a: (a + 1).sum() + xp.zeros_like(a),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_large_arrays_have_numpys_values(name):
    host = np.random.default_rng(0).random((300, 400))
    actual = PROGRAMS[name](cp, cp.array(host)).get()
    np.testing.assert_allclose(actual, PROGRAMS[name](np, host), rtol=1e-12, strict=True)


def test_empty_is_readable_and_needs_no_mask():
    a = cp.empty(100_000)
    a[::2] = 1
    assert (a + 1).get()[::2].tolist() == [2] * 50_000
    assert cp.empty(3).get().shape == (3,)
    assert a._storage.unknown is None


def test_numpys_warnings_do_not_leak():
    mean = create_reduction_func("mean", "d", identity=0, on_host=lambda _, x: np.nanmean(x, -1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        filters = list(warnings.filters)
        a = cp.array([0.0, 1e308, -1.0])
        np.testing.assert_equal(cp.log(a * a / a).get(), [np.nan, np.inf, np.nan])
        assert a.astype("f")[1] == np.inf
        assert np.isnan(mean(cp.full(2, np.nan)).get())
        assert warnings.filters == filters


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda: cp.arange(3)[cp.array([4, -5])], [1, 1]),
        (lambda: cp.array([5, -5]) // 0 + cp.array([5, -5]) % 0, [0, 0]),
        (lambda: cp.array([1, -1, 2]) ** -3, [1, -1, 0]),
        (lambda: cp.array([1, -8], "i") << 32, [0, 0]),
        (lambda: cp.array([1, -8]) >> 64, [0, -1]),
        (
            lambda: cp.array([1e20, -1e20, np.nan, -1.5], "f").astype("i"),
            [2**31 - 1, -(2**31), 0, -1],
        ),
        (lambda: cp.array([1e30, np.nan]).astype("l"), [2**63 - 1, -(2**63)]),
        (lambda: cp.array([-3.0, 1e30]).astype("L"), [0, 2**64 - 1]),
        (lambda: cp.isnan(cp.ones((2, 0)).var(1)), [True, True]),
        (lambda: cp.array([1.0]) // 0.1, [10]),
        (lambda: cp.array([1.0]) % 0.1, [-(2.0**-54)]),
    ],
)
def test_cupy_wins_where_numpy_differs(program, expected):
    assert program().tolist() == expected


def test_one_of_several_writes_to_an_element_wins():
    a = cp.zeros(2)
    a[cp.array([0, 0])] = cp.array([1.0, 2.0])
    assert a.tolist() in ([1, 0], [2, 0])


def _raw(kernel, x):
    y = cp.zeros_like(x)
    kernel((1,), (1,), (x.copy(), y))
    return y


USER_KERNELS = {
    "raw": lambda x: _raw(cp.RawKernel(SOURCE, "mine"), x),
    "module": lambda x: _raw(cp.RawModule(code=SOURCE).get_function("mine"), x),
    "elementwise": cp.ElementwiseKernel("T x", "T y", "y = x", "mine"),
    "reduction": lambda x: cp.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "mine")(
        x, keepdims=True
    ),
}
READS = {
    "get": lambda y: y.get(),
    "into": lambda y: y.get(out=np.empty(y.shape, y.dtype)),
    "derived": lambda y: float(cp.sort(cp.concatenate([y, y]) + 1).sum()),
    "branch": lambda y: bool(y[0] > 0),
    "size": lambda y: y[y > 0],
    "unique": lambda y: cp.unique(y).get(),
    "index": lambda y: cp.arange(3)[y.astype(int)].tolist(),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("kernel", USER_KERNELS)
def test_reading_what_an_uncompiled_kernel_wrote_names_it(kernel, read):
    current().runtime.compiles_kernels = False
    x = cp.ones(4, "f")
    y = USER_KERNELS[kernel](x)
    with pytest.raises(gpufake.UnsupportedError, match="the kernel mine wrote"):
        READS[read](y)
    assert x.tolist() == [1] * 4


def test_only_the_part_that_a_kernel_wrote_is_unknown_and_until_it_is_overwritten():
    current().runtime.compiles_kernels = False
    a = cp.arange(6.0)
    USER_KERNELS["elementwise"](cp.ones(3), a[::2])
    assert a[1::2].tolist() == [1, 3, 5]
    a[0] = 7
    a[cp.array([2])] = 8
    assert a[:4].tolist() == [7, 1, 8, 3]
    with pytest.raises(gpufake.UnsupportedError, match="mine"):
        a.get()
    a[4] = 9
    assert a.tolist() == [7, 1, 8, 3, 9, 5]


def test_a_graph_replays_on_new_values():
    a, stream = cp.ones(100_000), cp.cuda.Stream()
    with stream:
        stream.begin_capture()
        a += a * 2
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert float(a.sum()) == 900_000


@pytest.mark.parametrize(
    "faulty",
    [
        create_ufunc("faulty", "d", on_host=lambda x: x[:1]),
        create_reduction_func("faulty", "d", identity=0, on_host=lambda _, rows: rows),
        builtin_kernel("faulty", "T x", "T y", lambda x, y: gpufake.machine.values.store(y, x > 0)),
        builtin_kernel("faulty", "T x", "T y", lambda x, y: np.copyto(y, x[:2])),
    ],
)
def test_a_result_that_disagrees_with_its_rule_is_an_error(faulty):
    with pytest.raises(ComputationError, match=r"rule|broadcast"):
        faulty(cp.ones(3))


def test_only_what_is_written_must_fit_the_host(monkeypatch):
    monkeypatch.setattr(host_budget, "available_bytes", lambda: 1 << 30)
    blank, zeros = cp.empty(30 << 30, "b"), cp.zeros(30 << 30, "b")
    zeros[5] = blank[-1] = 3
    assert zeros[4:7].tolist() == [0, 3, 0]
    for too_much in (lambda: zeros[: 2 << 30] + 1, lambda: blank.fill(1), zeros.get, zeros.var):
        with pytest.raises(gpufake.UnsupportedError, match=r"too large.*--values placeholder"):
            too_much()


def test_a_child_process_inherits_the_mode(tmp_path):
    child = "import cupy; print(int(cupy.ones(10**5).sum()))"
    script = tmp_path / "parent.py"
    script.write_text(f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {child!r}])")
    command = [sys.executable, "-m", "gpufake", "run", "--values", "real", str(script)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "100000\n"
