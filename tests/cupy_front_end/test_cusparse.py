"""`cupyx.cusparse`: values against SciPy, and layouts and memory against real CuPy."""

import importlib

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from support.oracle import assert_like_cupy, null_device

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._cupyx import cusparse
from gpufake.cupy._cupyx.cusparse import _availability
from gpufake.cupy._cupyx.scipy import sparse
from gpufake.cupy._cupyx.scipy.sparse import linalg

DENSE = np.array([[4, 0, 1j, 0], [2, 5, 0, 1], [0, 0, 6, 0.5], [1, 3j, 0, 7]])


@pytest.fixture(autouse=True)
def machine():
    with gpufake.Machine(values="real"):
        yield


def on_device(format, dense=DENSE):
    return cusparse.denseToSparse(cp.array(dense), format)


def assert_stores(ours, expected):
    assert type(ours).__name__ == type(expected).__name__
    for name in ("data", *ours._index_names):
        np.testing.assert_allclose(getattr(ours, name).get(), getattr(expected, name))


def test_conversions():
    csr, csc, coo = map(on_device, ("csr", "csc", "coo"))
    expected = scipy.sparse.csr_matrix(DENSE)
    for ours in (csr, cusparse.csc2csrEx2(csc), cusparse.coo2csr(coo)):
        assert_stores(ours, expected)
    for ours in (coo, cusparse.csr2coo(csr, csr.data, csr.indices)):
        assert_stores(ours, expected.tocoo())
    with pytest.raises(gpufake.UnsupportedError, match="reading values"):
        cusparse.coo2csc(coo).indptr.get()
    cusparse.coosort(coo, "c")
    for ours in (csc, cusparse.csr2cscEx2(sparse.csr_array(csr)), cusparse.coo2csc(coo)):
        assert_stores(ours, expected.tocsc())
    assert_stores(cusparse.csc2coo(csc, csc.data, csc.indices), expected.tocsc().tocoo())
    np.testing.assert_array_equal(cusparse.sparseToDense(csc).get(), DENSE)
    large = scipy.sparse.csr_matrix(DENSE * (abs(DENSE) > 1))
    assert_stores(cusparse.csr2csr_compress(csr, 1), large)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_sorts(format):
    arrays, name = ([1.0, 2, 3, 4], [2, 0, 1, 0], [0, 3, 3, 4]), f"{format}_matrix"
    ours = getattr(sparse, name)(tuple(map(cp.array, arrays)), (3, 3))
    getattr(cusparse, f"{format}sort")(ours)
    assert_stores(ours, getattr(scipy.sparse, name)(arrays, (3, 3)).sorted_indices())


def test_a_weighted_sum():
    total = cusparse.csrgeam2(on_device("csr"), on_device("csr", DENSE.real.T), 2, 3j)
    assert_stores(total, scipy.sparse.csr_matrix(2 * DENSE + 3j * DENSE.real.T))


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("trans", "NTH")
@pytest.mark.parametrize(("lower", "unit"), [(True, False), (False, False), (False, True)])
def test_triangular_solves(format, trans, lower, unit):
    right = np.arange(8).reshape(4, 2) + 1j
    ours = cusparse.spsm(on_device(format), cp.array(right), 2, lower, unit, trans)
    expected = scipy.linalg.solve_triangular(DENSE, 2 * right, "NTH".index(trans), lower, unit)
    np.testing.assert_allclose(ours.get(), expected)


def test_spsolve_triangular():
    null_device()
    ours = linalg.spsolve_triangular(on_device("csr"), cp.array(DENSE[0]))
    np.testing.assert_allclose(np.tril(DENSE) @ ours.get(), DENSE[0], atol=1e-12)


def test_incomplete_factors_give_back_the_stored_entries():
    cusparse.csrilu02(factors := on_device("csr"))
    both = factors.toarray().get()
    product = (np.tril(both, -1) + np.eye(4)) @ np.triu(both)
    np.testing.assert_allclose(product[DENSE != 0], DENSE[DENSE != 0])
    with pytest.raises(ValueError, match=r"a\(1,1\) is missing"):
        cusparse.csrilu02(on_device("csr", [[1.0, 1], [1, 0]]))
    with pytest.raises(ValueError, match=r"u\(1,1\) is zero"):
        cusparse.csrilu02(on_device("csr", np.ones((2, 2))))


def test_availability_equals_cupys():
    null_device()
    real = importlib.import_module("cupyx.cusparse")
    for name in real._available_cusparse_version:
        assert cusparse.check_availability(name) == real.check_availability(name), name
    for name in _availability.REMOVED:
        arguments = [None] * (1 if "dense" in name else 2)
        for module in (real, cusparse):
            with pytest.raises(RuntimeError, match=f"{name} is not available"):
                getattr(module, name)(*arguments)


CALLS = {
    "csrsort": ("csr", lambda xp, lib, a: lib.csrsort(a) or a),
    "coosort": ("coo", lambda xp, lib, a: lib.coosort(a, "c") or a),
    "coo2csr": ("coo", lambda xp, lib, a: lib.coo2csr(a)),
    "coo2csc": ("coo", lambda xp, lib, a: lib.coo2csc(a)),
    "csr2coo": ("csr", lambda xp, lib, a: lib.csr2coo(a, a.data, a.indices)),
    "csc2coo": ("csc", lambda xp, lib, a: lib.csc2coo(a, a.data, a.indices)),
    "csr2cscEx2": ("csr", lambda xp, lib, a: lib.csr2cscEx2(a)),
    "csc2csrEx2": ("csc", lambda xp, lib, a: lib.csc2csrEx2(a)),
    "csr2csc": ("csr", lambda xp, lib, a: lib.csr2csc(a)),
    "sparseToDense": ("csr", lambda xp, lib, a: lib.sparseToDense(a)),
    "spmv": ("csc", lambda xp, lib, a: lib.spmv(a, xp.ones(200, "f"))),
    "spmm": ("csr", lambda xp, lib, a: lib.spmm(a, xp.ones((200, 3), order="F"))),
    "spsm": ("csc", lambda xp, lib, a: lib.spsm(a, xp.ones((200, 3)))),
    "spsm of a vector": ("coo", lambda xp, lib, a: lib.spsm(a, xp.ones(200))),
    "spsm of another type": ("csr", lambda xp, lib, a: lib.spsm(a, xp.ones(200, "f"))),
    "csrgeam2 of CSC": ("csc", lambda xp, lib, a: lib.csrgeam2(a, a)),
}


@pytest.mark.parametrize("name", CALLS)
def test_like_cupy(name):
    """The null device invents the workspaces, so the pool's total is left out."""
    format, call = CALLS[name]

    def arrays(value):
        names = ("data", "row", "col", "indptr", "indices")
        found = [getattr(value, each) for each in names if hasattr(value, each)]
        return [type(value).__name__, *found] if hasattr(value, "nnz") else value

    def program(xp):
        lib = cusparse if xp is cp else importlib.import_module("cupyx.cusparse")
        package = sparse if xp is cp else importlib.import_module("cupyx.scipy.sparse")
        a = getattr(package, f"{format}_matrix")((200, 200))
        a.data = xp.ones(200)
        if format == "coo":
            a.row, a.col = xp.arange(200, dtype="i"), xp.arange(200, dtype="i")
        else:
            a.indptr, a.indices = xp.arange(201, dtype="i"), xp.arange(200, dtype="i")
        a.has_canonical_format = True
        return arrays(a), arrays(call(xp, lib, a))

    assert_like_cupy(program, ignore=["total bytes"])
