"""Expected values come from NumPy's dense solvers."""

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._cupyx.scipy import sparse
from gpufake.cupy._wheel import krylov, loader

pytest.importorskip("scipy")
pytestmark = pytest.mark.skipif(loader.obstacle() is not None, reason="needs the CuPy wheel")


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(values="real") as machine:
        yield machine


def system(dtype):
    rng = np.random.default_rng(0)
    a = rng.random((60, 60)) + (1j * rng.random((60, 60)) if dtype == "D" else 0)
    a *= rng.random((60, 60)) < 0.1
    a = (a + a.conj().T + np.diag(np.arange(8, 68))).astype(dtype)
    return a, rng.random(60).astype(dtype), sparse.csr_matrix(cp.asarray(a))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in ("cg", "cgs", "bicgstab", "gmres") for dtype in "fdD"]
    + [("minres", "d"), ("lsmr", "d")],
)
def test_a_solver_finds_the_dense_solution(name, dtype):
    a, b, matrix = system(dtype)
    x = getattr(sparse.linalg, name)(matrix, cp.asarray(b))[0]
    assert x.dtype == dtype
    cp.testing.assert_allclose(x, np.linalg.solve(a, b), atol=2e-4)


def test_operators_stand_for_the_matrix_and_its_preconditioner():
    a, b, matrix = system("d")
    operator = sparse.linalg.aslinearoperator(matrix.tocoo()) ** 2
    jacobi = sparse.linalg.LinearOperator(a.shape, lambda x: x / matrix.diagonal() ** 2)
    x, info = sparse.linalg.cg(operator, cp.asarray(b), M=jacobi, rtol=1e-12)
    assert info == 0
    cp.testing.assert_allclose(x, np.linalg.solve(a @ a, b))


@pytest.mark.parametrize("dtype", "dD")
def test_extreme_eigenvalues_and_singular_values(dtype):
    a, _, matrix = system(dtype)
    cp.random.seed(0)
    values, vectors = sparse.linalg.eigsh(matrix, k=3, which="SA")
    cp.testing.assert_allclose(values, np.linalg.eigvalsh(a)[:3])
    cp.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-8)
    largest = sparse.linalg.svds(matrix, k=2)[1]
    cp.testing.assert_allclose(largest, np.linalg.svd(a)[1][1::-1])


def test_lobpcg_finds_the_largest_eigenvalue():
    a, b, matrix = system("d")
    values, _ = sparse.linalg.lobpcg(matrix, cp.asarray(b)[:, None], tol=1e-5, maxiter=200)
    cp.testing.assert_allclose(values, np.linalg.eigvalsh(a)[-1:], rtol=1e-6)


@pytest.mark.parametrize("order", [None, 1, np.inf])
def test_norms(order):
    a, _, matrix = system("d")
    cp.testing.assert_allclose(sparse.linalg.norm(matrix, order), np.linalg.norm(a, order))


def test_a_power():
    a, _, matrix = system("d")
    cp.testing.assert_allclose(sparse.linalg.matrix_power(matrix, 3).toarray(), a @ a @ a)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_norm_survives_squares_out_of_range(scale):
    assert float(krylov.nrm2(cp.array([3, 4], "f") * scale)) / scale == pytest.approx(5)


def test_a_factorisation_needs_values():
    values = np.array([[1.0, 2], [3, 4]])
    factors = sparse.linalg.splu(sparse.csc_matrix(cp.array(values)))
    product = (factors.L @ factors.U).toarray()[factors.perm_r][:, factors.perm_c]
    np.testing.assert_allclose(product.get(), values)
    with gpufake.Machine(), pytest.raises(gpufake.UnsupportedError, match="splu of a matrix"):
        sparse.linalg.splu(sparse.random(4, 4, 1.0, "csc"))


def test_lsqr_solves_a_square_system():
    matrix = cp.array([[2, 1], [0, 4]], "f")
    solution = sparse.linalg.lsqr(matrix, cp.array([4, 8], "f"))[0]
    assert (solution.dtype, solution.tolist()) == (np.float64, [1, 2])
    with pytest.raises(gpufake.UnsupportedError, match="misreads"):
        sparse.linalg.lsqr(matrix, cp.array([4.0, 8]))


def test_spsolve_solves():
    matrix = sparse.csr_matrix(cp.array([[2.0, 1], [0, 4]]))
    assert sparse.linalg.spsolve(matrix, cp.array([4.0, 8])).tolist() == [1, 2]
