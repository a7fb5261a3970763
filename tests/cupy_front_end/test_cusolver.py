"""`cupyx.cusolver`'s dense routines: values against NumPy, and the rest against CuPy."""

import importlib

import numpy as np
import pytest
from support.oracle import assert_like_cupy

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._cupyx import cusolver
from gpufake.machine.values import known_values

each_dtype = pytest.mark.parametrize("dtype", ["float64", "complex128"])


@pytest.fixture
def machine():
    with gpufake.Machine() as machine:
        yield machine


def numbers(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return real + 1j * imaginary if dtype == "complex128" else real


@each_dtype
@pytest.mark.parametrize(
    ("name", "shape"),
    [("gesvdj", (5, 3)), ("gesvdj", (3, 5)), ("gesvdj", (2, 3, 4)), ("gesvda", (2, 3, 5, 4))],
)
def test_singular_vectors_rebuild_the_matrix(machine, name, shape, dtype):
    a, k = numbers(dtype, *shape), min(shape[-2:])
    u, s, v = (each.get() for each in getattr(cusolver, name)(cp.asarray(a)))
    np.testing.assert_allclose(s, np.linalg.svd(a, compute_uv=False))
    np.testing.assert_allclose((u[..., :k] * s[..., None, :]) @ v[..., :k].conj().mT, a)


@each_dtype
@pytest.mark.parametrize("triangle", "LU")
@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
def test_syevj_reads_one_triangle(machine, shape, triangle, dtype):
    a = numbers(dtype, *shape)
    w = cusolver.syevj(cp.asarray(a), triangle, with_eigen_vector=False)
    np.testing.assert_allclose(w.get(), np.linalg.eigvalsh(a, triangle))


@each_dtype
@pytest.mark.parametrize("columns", [(), (1,), (3,)])
@pytest.mark.parametrize(("name", "rows"), [("gesv", 4), ("gels", 4), ("gels", 7)])
def test_a_system_is_solved_with_an_estimated_workspace(machine, name, rows, columns, dtype):
    a, b = numbers(dtype, rows, 4), numbers(dtype, rows, *columns)
    x = getattr(cusolver, name)(cp.asarray(a), cp.asarray(b))
    np.testing.assert_allclose(x.get(), np.linalg.lstsq(a, b)[0], strict=True)
    assert "estimate" in {finding["kind"] for finding in machine.report().to_dict()["findings"]}


@pytest.mark.parametrize(("order", "is_lost"), [("F", True), ("C", False)])
def test_an_overwritten_matrix_is_unknown(machine, order, is_lost):
    a = cp.asarray(numbers("float64", 4, 3), order=order)
    cusolver.gesvdj(a, overwrite_a=True)
    assert (known_values(a) is None) == is_lost


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("gesvdj", [(50, 30)], {}),
        ("gesvdj", [(30, 50)], {"full_matrices": False}),
        ("gesvdj", [(50, 30)], {"compute_uv": False}),
        ("gesvdj", [(3, 20, 9)], {"full_matrices": False}),
        ("gesvdj", [(5,)], {}),
        ("gesvda", [(2, 3, 20, 9)], {}),
        ("gesvda", [(20, 9)], {"compute_uv": False}),
        ("gesvda", [(3, 5)], {}),
        ("syevj", [(20, 20)], {}),
        ("syevj", [(2, 3, 9, 9)], {}),
        ("syevj", [(3, 3)], {"UPLO": "X"}),
        ("gesv", [(20, 20), (20, 9)], {}),
        ("gesv", [(20, 9), (20,)], {}),
        ("gels", [(40, 20), (40,)], {}),
        ("gels", [(40, 20), (40, 9)], {}),
        ("gels", [(20, 40), (20,)], {}),
    ],
)
@pytest.mark.parametrize("dtype", ["complex64", "float16", "int32"])
def test_layouts_memory_and_errors_are_cupys(name, shapes, options, dtype):
    def program(xp):
        module = cusolver if xp is cp else importlib.import_module("cupyx.cusolver")
        return getattr(module, name)(*(xp.empty(shape, dtype) for shape in shapes), **options)

    # The null device does not see the waits within cuSOLVER.
    assert_like_cupy(program, ignore=["waits"] if name in ("gesv", "gels") else [])
