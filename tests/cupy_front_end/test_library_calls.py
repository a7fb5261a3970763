"""`cupy.cublas`, `cupyx.cusparse` and the private helpers, against SciPy's BLAS and real CuPy."""

import contextlib
import importlib

import numpy as np
import pytest
from scipy.linalg import blas
from support.oracle import assert_like_cupy, null_device, sample

import gpufake
import gpufake.cupy as cp
from gpufake.cupy import _missing, cublas
from gpufake.cupy import _missing_table as table
from gpufake.cupy._core import internal
from gpufake.cupy._cupyx import cusparse, time
from gpufake.cupy._cupyx.scipy import sparse


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(values="real"):
        yield


def drawn(*shape):
    generator = np.random.default_rng(shape)
    return generator.normal(size=shape) + 1j * generator.normal(size=shape)


def close(ours, expected):
    np.testing.assert_allclose(ours.get(), expected)


def test_vector_routines():
    x, y = drawn(7), drawn(8)[1:]
    u, v = cp.array(x), cp.array(y)
    close(cublas.iamax(u), blas.izamax(x) + 1)
    close(cublas.asum(u), blas.dzasum(x))
    close(cublas.nrm2(u), blas.dznrm2(x))
    close(cublas.dotu(u, v), blas.zdotu(x, y))
    close(cublas.dotc(u, v), blas.zdotc(x, y))
    cublas.axpy(cp.array(2.0), u, v)
    cublas.scal(3j, v)
    close(v, 3j * (2 * x + y))
    with pytest.raises(gpufake.UnsupportedError, match="not contiguous"):
        cublas.nrm2(u[::2])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("trans", range(3))
def test_matrix_routines(trans, order):
    a, b, c, x = drawn(*((4, 3) if trans else (3, 4))), drawn(4, 5), drawn(3, 5), drawn(4)
    on_device, out, y = cp.array(a, order=order), cp.array(c, order=order), cp.array(drawn(3))
    assert cublas.gemm(trans, "N", on_device, cp.array(b), out, 2, 3) is out
    close(out, blas.zgemm(2, a, b, 3, c, trans_a=trans))
    close(
        cublas.gemm("T", trans, cp.eye(3, dtype="D"), on_device),
        blas.zgemm(1, np.eye(3), a, trans_b=trans),
    )
    cublas.gemv(trans, 2, on_device, cp.array(x), 3, y)
    close(y, blas.zgemv(2, a, x, 3, drawn(3), trans=trans))
    close(
        cublas.geam(trans, trans, 2, on_device, 1j, on_device),
        blas.zgemm(2 + 1j, a, np.eye(4), trans_a=trans),
    )
    left, right = map(drawn, a.shape)
    cublas.gerc(2, cp.array(left), cp.array(right), on_device)
    close(on_device, blas.zgerc(2, left, right, a=a))


@pytest.mark.parametrize("lower", [False, True])
def test_symmetric_routines(lower):
    bands, x, y = drawn(3, 6).real, drawn(6).real, drawn(6).imag
    ours = cublas.sbmv(2, cp.array(2.0), cp.array(bands), cp.array(x), 3, cp.array(y), lower)
    close(ours, blas.dsbmv(2, 2, bands, x, beta=3, y=y, lower=lower))
    a, c = drawn(3, 4), drawn(4, 4)
    close(cublas.syrk("N", cp.array(a), lower=lower), blas.zsyrk(1, a, lower=lower))
    close(cublas.syrk("T", cp.array(a), cp.array(c), 2, 3, lower), blas.zsyrk(2, a, 3, c, 1, lower))


def test_scaling_solving_and_the_places_of_scalars():
    a, x = drawn(3, 4), drawn(7)
    close(cublas.dgmm("L", cp.array(a), cp.array(x), incx=-3), np.diag(x[::-3]) @ a)
    close(cublas.dgmm("R", cp.array(a), cp.array(x), incx=2), a @ np.diag(x[::2]))
    close(cublas.gemm("N", "H", cp.array(a), cp.array(a), alpha=cp.array(2)), 2 * a @ a.conj().T)
    assert cublas.nrm2(cp.array(x), np.zeros(())) == pytest.approx(blas.dznrm2(x))
    stack, right = drawn(2, 3, 3), drawn(2, 3)
    expected = np.linalg.solve(stack, right[..., None])[..., 0]
    close(cublas.batched_gesv(cp.array(stack), cp.array(right)), expected)


def solve_past_the_limit(lib, xp, new):
    lib.set_batched_gesv_limit(8)
    try:
        return lib.batched_gesv(new(2, 9, 9), new(2, 9)), xp.linalg.solve(new(2, 9, 9), new(9))
    finally:
        lib.set_batched_gesv_limit(256)


CUBLAS_CALLS = [
    lambda lib, xp, new: lib.batched_gesv(new(3, 20, 20), new(3, 20, 2)),
    lambda lib, xp, new: lib.batched_gesv(new(20, 20), new(20)),
    lambda lib, xp, new: lib.batched_gesv(new(3, 20, 20), new(20)),
    solve_past_the_limit,
    lambda lib, xp, new: lib.sbmv(2, 1, new(3, 90), xp.ones(90), xp.ones(()), xp.ones(90)),
    lambda lib, xp, new: lib.dgmm("L", new(20, 30), xp.ones(20)),
    lambda lib, xp, new: lib.dgmm("R", xp.ones((20, 30)), xp.ones(30), new(20, 30)),
    lambda lib, xp, new: lib.dgmm("R", new(20, 30), xp.ones(29)),
    lambda lib, xp, new: lib.syrk("T", new(20, 30), xp.ones((30, 30))),
    lambda lib, xp, new: lib.syrk("N", new(20, 30).copy("K")),
    lambda lib, xp, new: lib.gemm("N", "H", new(20, 30), new(40, 30), new(20, 40), xp.ones(())),
    lambda lib, xp, new: lib.gemm("T", "N", new(30, 20), new(30, 40)),
    lambda lib, xp, new: lib.geam("N", "T", 1, new(20, 30), xp.ones(()), new(30, 20)),
    lambda lib, xp, new: lib.gemv("H", 1, new(20, 30), xp.ones(20), xp.ones(()), xp.ones(30)),
    lambda lib, xp, new: lib.ger(1, xp.ones(20), xp.ones(30), new(20, 30)),
    lambda lib, xp, new: lib.asum(xp.ones(20), xp.ones((), "f")),
    lambda lib, xp, new: lib.asum(xp.ones(20), np.ones((), "f")),
]


@pytest.mark.parametrize("layout", ["C", "F", "stepped"])
@pytest.mark.parametrize("call", CUBLAS_CALLS)
def test_cublas_is_like_cupys(call, layout):
    def program(xp):
        lib = cublas if xp is cp else importlib.import_module("cupy.cublas")
        held = []  # CuPy may free an argument that is a temporary sooner than gpufake does.

        def new(*shape):
            held.append(sample(xp, shape, "d", layout))
            return held[-1]

        return call(lib, xp, new)

    assert_like_cupy(program)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_sparse_products(format):
    a, b, x, y = np.triu(drawn(3, 4)), drawn(5, 4), drawn(3), drawn(4)
    matrix = sparse.csr_matrix(cp.array(a)).asformat(format)
    matrix.sum_duplicates()
    close(cusparse.spmv(matrix, cp.array(x), cp.array(y), 2, 3, True), 2 * a.T @ x + 3 * y)
    close(cusparse.spmm(matrix, cp.array(b, order="F"), transb=True), a @ b.T)
    close(cusparse.spgemm(matrix.tocsr(), matrix.T.tocsr(), 2).toarray(), 2 * a @ a.T)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize(
    "dense", [[[-1.0, 0], [-3, -2]], [[-1.0, -4], [-3, -2]], [[0, 2.0], [1, 0]]]
)
def test_sparse_extremes_and_comparisons(kind, dense):
    dense = np.array(dense)
    matrix = kind(cp.array(dense))
    close(matrix.max(), dense.max())
    close(matrix.min(), dense.min())
    for ours, expected in [(matrix > 1, dense > 1), (matrix <= -2, dense <= -2)]:
        assert (ours.format, ours.dtype, ours.nnz) == ("csr", bool, expected.sum())
        close(ours.toarray(), expected)
    with pytest.warns(sparse.SparseEfficiencyWarning):
        close((matrix >= 0).toarray(), dense >= 0)


def test_the_former_name_of_benchmark_warns():
    with pytest.warns(UserWarning, match="benchmark"):
        assert time.repeat(cp.ones, (3,), n_repeat=2).gpu_times.shape == (1, 2)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[("_normalize_axis_index", (axis, 3)) for axis in (-1, 3)],
        *[("_normalize_axis_indices", (axes, 3)) for axes in (None, 1, (-1, 0), (0, -3), [0])],
        *[("_contig_axes", (axes,)) for axes in ((), (1, 2), (0, 2))],
        *[("get_size", (size,)) for size in (None, 3, [1, 2], True, np.arange(2))],
        *[("complete_slice", (s, 5)) for s in np.s_[:, 4:2, ::-1, -9:9, 1:3:-2, ::0]],
        *[("clp2", (x,)) for x in (0, 1, 5, 8)],
        *[("_broadcast_shapes", ([(2, 1), other],)) for other in ((3,), (3, 1))],
    ],
)
def test_private_helpers_equal_cupys(name, args):
    def outcome(module):
        try:
            return getattr(module, name)(*args)
        except (TypeError, ValueError) as error:
            return type(error)

    assert outcome(internal) == outcome(null_device()[0]._core.internal)


@pytest.mark.parametrize(
    "module",
    ["_core.core", "_core.internal", "_core._scalar", "_core._routines_math", "_util", "cublas"],
)
def test_no_name_of_cupys_is_an_attribute_error(module):
    null_device()
    real = importlib.import_module(f"cupy.{module}")
    ours = _missing.load(table.own_name(real.__name__))
    for name, value in vars(real).items():
        if not name.startswith("__") and callable(value):
            with contextlib.suppress(gpufake.UnsupportedError):
                getattr(ours, name)


def test_the_private_argwhere_is_numpys():
    mask = np.arange(12).reshape(3, 4) % 5 == 0
    argwhere = _missing.own_module("cupy._core._routines_indexing")._ndarray_argwhere
    np.testing.assert_array_equal(argwhere(cp.asarray(mask)).get(), np.argwhere(mask))
