"""Sparse matrices. Values are checked against SciPy, and the rest against real CuPy."""

import importlib

import numpy as np
import pytest
from support.oracle import assert_like_cupy, null_device

import gpufake
import gpufake.cupy as cp

scipy_sparse = pytest.importorskip("scipy.sparse")
sparse = importlib.import_module("gpufake.cupy._cupyx.scipy.sparse")


def dense(xp, shape=(4, 5), seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    return xp.asarray((rng.integers(-2, 3, shape) * (rng.random(shape) < 0.6)).astype(dtype))


def untidy(sp, xp, format, kind="matrix"):
    """Out of order, with duplicates and a stored zero."""
    data = xp.asarray([1.0, 2, 3, 0, 5, -5, 7])
    major, minor = xp.asarray([0, 0, 0, 1, 3, 3, 3]), xp.asarray([3, 1, 3, 2, 0, 0, 2])
    cls = getattr(sp, f"{format}_{kind}")
    if format == "dia":
        return cls((dense(xp, (3, 5)), xp.asarray([1, -2, 0])), shape=(4, 5))
    if format == "coo":
        return cls((data, (major, minor)), shape=(4, 5))
    indptr = [0, 3, 4, 4, 7] + [7] * (format == "csc")
    return cls((data, minor, xp.asarray(indptr)), shape=(4, 5))


def findings(machine):
    return [finding["kind"] for finding in machine.report().to_dict()["findings"]]


def assert_like_scipy(program):
    expected = program(scipy_sparse, np)
    with gpufake.Machine() as machine:
        actual = program(sparse, cp)
        assert sparse.issparse(actual) == scipy_sparse.issparse(expected)
        if sparse.issparse(actual):
            expected = expected.toarray()
            np.testing.assert_allclose(actual.get().toarray(), expected)
            actual = actual.toarray()
        actual = actual.get() if isinstance(actual, cp.ndarray) else np.asarray(actual)
    assert "placeholder" not in findings(machine)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


OPERATIONS = [
    *("a.tocsr()", "a.tocsc()", "a.tocoo()", "a.T", "a.toarray(order='F')", "a.astype('F').conj()"),
    *("a @ dense(xp, 5)", "a @ dense(xp, (5, 3))", "dense(xp, (2, 4)) @ a", "a @ a.T", "a.T @ b"),
    *("a * 2", "3 * a", "a / 4", "-a", "a + b", "b - a", "a - a", "a + dense(xp)", "dense(xp) - a"),
    *("a.multiply(b)", "a.multiply(dense(xp, 5))", "a.multiply(dense(xp))", "a.nnz"),
    *("a.sum()", "a.sum(0)", "a.sum(axis=-1)", "a.mean(1)", "a.diagonal(1)", "a.trace()"),
    *("a.count_nonzero()", "sp.tril(a, 1)", "sp.triu(a)", "sp.kron(a, b)", "sp.find(a)[2].sum()"),
    *("sp.vstack([a, a])", "sp.hstack([a, a])", "sp.bmat([[a, None], [b, a]], format='csr')"),
    *("a != b", "a < b", "b >= a", "a == b", "a > 1", "a <= 2", "a == 0", "a != xp.nan"),
    *("a.maximum(b)", "b.minimum(a)", "a.maximum(1)", "a.maximum(-1)", "a.minimum(dense(xp))"),
    *(
        "a.multiply(b[1])",
        "b[:, 1].multiply(a)",
        "b[2].multiply(dense(xp))",
        "b[2].multiply(b[:, 3])",
    ),
    *("a.reshape(2, -1)", "a.reshape((10, 2), order='F')", "sp.block_diag([a, dense(xp), b])"),
    *("a.tocsr().max(0)", "a.tocsc().min(1)", "a.tocsr().argmax()", "a.tocsc().argmin()"),
    *("b.argmax(0)", "b.argmin(1)", "(-abs(b)).argmax(1)", "(-abs(b)).argmax()", "b.max()"),
    *("a.tocoo().count_nonzero(0)", "b.count_nonzero(-1)", "(-abs(b)).max(1, explicit=True)"),
]


@pytest.mark.filterwarnings("ignore:.*(inefficient|experimental)")
@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_operations_give_scipys_values(format, kind):
    for text in OPERATIONS:

        def program(sp, xp, text=text):
            a, b = untidy(sp, xp, format, kind), sp.csr_matrix(dense(xp, seed=1))
            return eval(text, {"a": a, "b": b, "sp": sp, "xp": xp, "dense": dense})

        try:
            assert_like_scipy(program)
        except Exception as error:
            error.add_note(text)
            raise


@pytest.mark.parametrize(
    "program",
    [
        lambda sp, xp: sp.eye(3, 5, k=1),
        lambda sp, xp: sp.csc_matrix(dense(xp, (3, 3))) ** 5 + sp.eye(3) ** 0,
        lambda sp, xp: sp.identity(3, format="csc"),
        lambda sp, xp: sp.eye_array(3, format="coo"),
        lambda sp, xp: sp.diags([1.0, -2.0, 3.0], [-1, 0, 2], shape=(4, 5), format="csr"),
        lambda sp, xp: sp.diags(xp.arange(3.0), 1),
        lambda sp, xp: sp.spdiags(dense(xp, (2, 6)), [0, -1], 4, 5),
        lambda sp, xp: sp.kronsum(sp.coo_matrix(dense(xp, (3, 3))), sp.eye(2)),
        lambda sp, xp: sp.csc_matrix(dense(xp, dtype=bool)).sum(1),
        lambda sp, xp: sp.csr_matrix((2, 3)) @ sp.csr_matrix((3, 4)) + sp.coo_matrix((2, 4)),
        lambda sp, xp: sp.csr_matrix((xp.ones(3), (xp.asarray([2, 0, 2]), xp.asarray([1, 4, 1])))),
        lambda sp, xp: sp.csc_matrix(untidy(scipy_sparse, np, "coo")),
        lambda sp, xp: sp.dia_matrix(untidy(scipy_sparse, np, "csr")),
        lambda sp, xp: untidy(sp, xp, "csr").sorted_indices().indices,
        lambda sp, xp: untidy(sp, xp, "csc").sorted_indices(),
    ],
)
def test_construction_gives_scipys_values(program):
    assert_like_scipy(program)


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    "key",
    np.s_[(0, 3), (-1, 1), 3, 1:3, ::-2, [3, 0, 3], [True, False, False, True]]
    + (np.s_[:, 2], np.s_[1:, 1:4], np.s_[..., [3, 0]], np.s_[2:2], np.s_[0, ::2]),
)
def test_indexing_gives_scipys_values(format, key):
    assert_like_scipy(lambda sp, xp: untidy(sp, xp, format)[key])


@pytest.mark.filterwarnings("ignore:.*(inefficient|expensive)")
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_vectors_give_scipys_values(format):
    for text in [
        *("v", "v.T", "v.tocsr()", "v.tocoo()", "v + w", "v - dense(xp, 5)", "v * w", "v / 2"),
        *("v > 0", "v != w", "v.maximum(w)", "v @ w", "v @ dense(xp, 5)", "a @ v", "v @ a.T"),
        *("v @ dense(xp, (5, 2))", "v.sum()", "v.mean()", "v.tocsr().max()", "v.tocsr().argmin()"),
        *("v[1]", "v[1:4]", "v[[4, 0]]", "v[None]", "v.reshape(5, 1)", "v.nonzero()[0]", "a[2]"),
        *("a[:, 1]", "a.tocoo()[1:, 2]", "a.reshape(-1)", "sp.vstack([v, w])", "type(v)((3,))"),
        *("sp.coo_array((v.data, v.tocoo().coords), shape=(7,))", "type(v)(host)", "a.max(1)"),
    ]:

        def program(sp, xp, text=text):
            v, w = (getattr(sp, f"{format}_array")(dense(xp, 5, seed)) for seed in (1, 2))
            names = {"v": v, "w": w, "a": sp.csr_array(dense(xp)), "sp": sp, "xp": xp}
            return eval(text, names | {"dense": dense, "host": scipy_sparse.coo_array([0.0, 3])})

        try:
            assert_like_scipy(program)
        except Exception as error:
            error.add_note(text)
            raise


@pytest.mark.filterwarnings("ignore:.*(inefficient|expensive)")
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("values", "k"), [(9, 0), ([6, 7], -1), ([1, 2, 3, 4, 5, 6], 2)])
def test_setdiag_gives_scipys_values(format, values, k):
    def program(sp, xp):
        a = untidy(sp, xp, format)
        a.setdiag(xp.asarray(values), k)
        return a

    assert_like_scipy(program)


def test_wide_matrices_take_no_memory_for_their_empty_columns():
    width = 2**40
    with gpufake.Machine():
        arrays = cp.asarray([2.0, 3.0]), cp.asarray([width - 1, 5]), cp.asarray([0, 1, 2])
        wide = sparse.csr_array(arrays, (2, width))
        product = sparse.csr_array(cp.ones((1, 2))) @ wide
        assert (product.indices.tolist(), product.data.tolist()) == ([5, width - 1], [3, 2])
        assert wide[:, [5, 0, width - 1]].toarray().tolist() == [[0, 0, 2], [3, 0, 0]]
        scaled = wide.multiply(sparse.csr_array(cp.asarray([[4.0], [0.0]])))
        assert (scaled.indices.tolist(), scaled.data.tolist()) == ([width - 1], [8])


def test_entries_that_cancel_stay_until_eliminated():
    with gpufake.Machine():
        a = sparse.csr_matrix(cp.asarray([[1.0, 1], [1, -1]]))
        square = a @ a
        assert ((a - a).nnz, square.data.tolist()) == (4, [2, 0, 0, 2])
        square.eliminate_zeros()
        assert (square.indptr.tolist(), square.indices.tolist()) == ([0, 1, 2], [0, 1])


def of(xp):
    return sparse if xp is cp else importlib.import_module("cupyx.scipy.sparse")


@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    "text",
    [
        *("a.T", "a.tocoo()", "a.tocsr()", "a.tocsc()", "a * 2", "a / 2", "a.astype('D')"),
        *("a @ xp.ones(3)", "a @ xp.ones((3, 2), 'f')", "xp.ones((2, 3), 'f') @ a", "a.sum(0)"),
        *("a.multiply(xp.ones(3))", "a.diagonal()", "a @ 2", "a + 1", "a @ xp.ones(4)", "a[3]"),
        *("a @ np.ones(3)", "len(a)", "a.todia()", "a.sum(2)", "type(a)(np.ones((2, 2)))"),
        *("type(a)(a, dtype='i')", "type(a)((-1, 2))", "a.mean(1)", "a.sqrt()", "repr(a)"),
        *("a.reshape(1, 9)", "a.reshape(9)", "a.reshape(2, 4)", "a.max((0, 1))", "a.setdiag(1, 3)"),
        *("a.argmax(0)", "a.argmin()", "type(a)((3,))", "a > 'a'", "a.maximum(np.ones(3))"),
    ],
)
def test_layouts_memory_waits_and_errors_equal_cupys(format, kind, text):
    def program(xp):
        a = getattr(of(xp), f"{format}_{kind}")(of(xp).eye(3, dtype="f", format=format))
        result = eval(text, {"a": a, "xp": xp, "np": np})
        if not of(xp).issparse(result):
            return result
        names = ("data", "row", "col") if result.format == "coo" else ("data", "indices", "indptr")
        return type(result).__name__, result.shape, a.data, [getattr(result, n) for n in names]

    # The downloads are both ends of an int32 indptr, and then that the indices are in order.
    assert_like_cupy(program, readback=[3 << 32, 1, 1, 1], ignore=["total bytes"])


def test_known_indices_give_exact_sizes_without_data():
    with gpufake.Machine() as machine:
        a = sparse.random(20, 30, 0.1, "csr", random_state=1)
        places = scipy_sparse.csr_matrix((np.ones(60), a.indices.get(), a.indptr.get()), a.shape)
        assert (a.nnz, (a @ a.T).nnz) == (60, (places @ places.T).nnz)
    assert "placeholder" not in findings(machine)


def test_large_matrices_of_certain_size_need_no_placeholder():
    with gpufake.Machine() as machine:
        a = sparse.random(10**4, 10**4, 0.001, "csr")
        both = sparse.vstack([a, sparse.eye(10**4, format="csr")]).T.tocsr()
        assert (both.nnz, (both @ cp.ones(2 * 10**4)).shape) == (110_000, (10**4,))
    assert "placeholder" not in findings(machine)


def test_a_write_to_the_indices_ends_that_certainty():
    with gpufake.Machine():
        a = sparse.eye(2, format="coo")
        a.row[:] = a.col[:] = 0
        assert a.tocsr().data.tolist() == [2]
    with gpufake.Machine() as machine:
        b = sparse.eye(10**5, format="coo")
        b.row[:] = cp.random.rand(10**5)
        b.tocsr()
    assert "placeholder" in findings(machine)


def test_an_unknown_count_takes_its_bound_or_a_symbol():
    with gpufake.Machine() as machine:
        assert sparse.csr_matrix(cp.empty((300, 200))).nnz == 60_000
        with pytest.raises(gpufake.UnsupportedError, match="no shape"):
            sparse.coo_matrix((cp.empty(3), (cp.empty(3, "i"), cp.empty(3, "i"))))
    assert "placeholder" in findings(machine)
    with gpufake.Machine(values="symbolic") as machine:
        n = machine.shape_env.dim("n", min=2, max=4096)
        a = sparse.csr_matrix(cp.empty((n, 8)))
        assert not isinstance(a.nnz, int)
        assert machine.shape_env.evaluate(((a + a).T @ cp.empty((n, 3))).nbytes, n=200) == 192
        assert machine.shape_env.evaluate(sparse.eye(n, format="csr").nnz, n=200) == 200


def test_real_values_reach_large_matrices():
    with gpufake.Machine(values="real"):
        a = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (20_000, 20_000), "csr")
        assert ((a @ a).nnz, (a @ cp.ones(20_000)).sum().item()) == (5 * 20_000 - 6, -2)


def test_indices_outside_the_matrix_give_unknown_values():
    with gpufake.Machine() as machine:
        a = sparse.csr_matrix((cp.ones(1), cp.asarray([10**9]), cp.asarray([0, 1])), (1, 2))
        (a @ cp.ones(2)).get()
    assert "placeholder" in findings(machine)


def test_a_product_races_with_a_write_to_the_data():
    with gpufake.Machine() as machine:
        a, x = sparse.eye(10**5, format="csr"), cp.ones(10**5)
        a.sum_duplicates()
        with cp.cuda.Stream(non_blocking=True):
            a.data *= 2
        a @ x
    assert "race" in findings(machine)


@pytest.mark.parametrize("text", ["a[[[0]], 1]", "a[[0], ::2]", "a.astype('F').argmax(0)"])
def test_the_rest_is_unsupported(text):
    with gpufake.Machine(), pytest.raises(gpufake.UnsupportedError, match="sparse"):
        eval(text, {"a": sparse.eye(2, format="csr"), "sp": sparse})


@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_the_public_members_are_cupys(format, kind):
    ours, real = (
        {name for name in dir(getattr(of(xp), f"{format}_{kind}")) if name[0] != "_"}
        for xp in (cp, null_device()[0])
    )
    assert ours == real
