import pytest
from support.oracle import assert_like_cupy, assert_like_numpy
from support.programs import compare_with_oracles, lines, program

ON_ANY_ARRAY = lines("""
    xp.where(a, a, 2), xp.where(a == 3, 1, 0.5), xp.where(a == 3, s((), "int16"), a)
    xp.isclose(a, 3), xp.isclose(a, a + 1, 0.2), xp.allclose(a, a)
    xp.array_equal(a, a), xp.array_equal(a, a[None]), xp.array_equiv(a, a[None])
    xp.iscomplex(a), xp.isreal(a), xp.iscomplexobj(a), xp.isrealobj(a), xp.isfortran(a)
    xp.isposinf(a), xp.isneginf(a)
""")
CALLS = lines("""
    xp.array_equiv(a, a.T), xp.isreal([1, 1j]), xp.iscomplex(1j), xp.iscomplexobj([1])
    xp.isposinf(b := xp.asarray([np.inf, -np.inf, np.nan, 1])), xp.isneginf(b), xp.isclose(b, b)
    xp.isclose(b := xp.asarray([np.nan, 1j, np.inf]), b, equal_nan=True)
""")
CUPY_ONLY = lines("""
    xp.where(a, 1)
    xp.where(True, a, a)
    xp.where(np.ones(4), a, a)
    xp.where(a, a.T, 1)
    xp.where(a, [1], 2)
    xp.where([1])
    xp.where(xp.empty((900, 900)), 1, xp.empty(900, "int8"))
    xp.isclose(a, a.T)
    xp.array_equal(a, [1])
""")

TestTables = compare_with_oracles(ON_ANY_ARRAY, CALLS, CUPY_ONLY)


def test_where_with_a_condition_alone_gives_its_indices():
    assert_like_numpy(program("xp.where(a > 4)"))


@pytest.mark.parametrize("other", ["[np.nan, 1]", "[1, np.nan]", "[np.nan, 2]"])
def test_array_equal_with_nans(other):
    source = f"xp.array_equal(xp.asarray([np.nan, 1]), xp.asarray({other}), equal_nan=True)"
    assert_like_numpy(program(source))


def test_array_equal_with_nans_waits_as_cupy_does():
    assert_like_cupy(program("xp.array_equal(a, a, equal_nan=True)"), readback=[1, 12, 12])
