import itertools
import random

import numpy as np
import pytest
from support.oracle import LAYOUTS, SOME_DTYPES, assert_like_cupy, assert_like_numpy, sample

import gpufake
import gpufake.cupy as cp

S = np.s_
BASIC = [
    0,
    -1,
    3,
    np.int8(1),
    None,
    ...,
    S[:],
    S[1:],
    S[::-1],
    S[5:0:-2],
    S[2:1],
    S[-9:9:2],
    S[::0],
]
ARRAYS = [[1, 0], [[0], [1]], [], np.array(1), [0.5], ["a"], [[0], [0, 1]]]
MASK = np.array([[True, False, True], [False, False, True]])


def keys(choices, count):
    generator = random.Random(0)
    return [tuple(generator.choices(choices, k=generator.randint(1, 4))) for _ in range(count)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3, 4)])
def test_random_keys(shape, layout):
    for key in keys(BASIC, 100) + keys(BASIC[:-1] + ARRAYS[:4], 150) + ARRAYS:

        def read(xp):
            a = sample(xp, shape, "float32", layout)
            return a, a[key]

        assert_like_cupy(read)
        assert_like_cupy(lambda xp: sample(xp, shape, "float32", layout).__setitem__(key, 2))


def test_random_keys_give_numpys_values():
    checked = 0
    for key in keys(BASIC[:-1] + ARRAYS[:2], 400):

        def program(xp):
            a = sample(xp, (4, 4, 4, 4), "int32", "permuted")
            picked = a[key].copy()
            a[key] = picked + 100
            return picked, a

        if sum(item is ... for item in key) < 2:
            assert_like_numpy(program)
            checked += 1
    assert checked > 300


@pytest.mark.parametrize(
    "make_value",
    [
        lambda xp, a: 0,
        lambda xp, a: 300,
        lambda xp, a: [1, 2, 3],
        lambda xp, a: np.ones(3),
        lambda xp, a: sample(xp, (1, 1, 3), "float64"),
        lambda xp, a: sample(xp, (2, 3), a.dtype),
        lambda xp, a: sample(xp, (4,)),
        lambda xp, a: sample(xp, (), "complex64"),
        lambda xp, a: a[:2],
        lambda xp, a: a[1:],
    ],
)
@pytest.mark.parametrize("key", [S[:2], 1, [0, 2], S[[0, 1], [1, 2]]])
def test_assigned_values(make_value, key):
    for dtype in ["int8", "float32"]:

        def program(xp):
            a = sample(xp, (3, 3), dtype)
            a[key] = make_value(xp, a)

        assert_like_cupy(program)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("key", "counts"),
    [
        (MASK, [3]),
        (MASK[:, 0], [1]),
        (S[:, MASK[0]], [2]),
        (S[MASK, 1], [3]),
        (S[0, :, np.ones(4, bool)], [4]),
        (S[MASK[:, 2], MASK[0]], [2, 2]),
        (S[MASK[:, 2], :, [1]], [2]),
        (np.zeros((2, 3, 4), bool), [0]),
        (np.ones((2, 3, 4), bool), [24]),
        (True, [1]),
        (False, [0]),
        (S[True, [0]], [1]),
        (MASK[0], []),
    ],
)
def test_masks(key, counts, layout):
    def program(xp):
        a = sample(xp, (2, 3, 4), "float32", layout)
        picked = a[key]
        a = a.copy()
        a[key] = picked * 2
        a[key] += 1
        return picked, a

    assert_like_cupy(program, readback=counts * 4, ignore=["total bytes"])
    assert_like_cupy(lambda xp: sample(xp, (2, 3, 4), "float32", layout)[key], readback=counts)
    if counts:
        assert_like_numpy(program)


@pytest.mark.parametrize("size", [512, 513, 70_000, 300_000, 2**31 - 1])
def test_unknown_masks_take_the_upper_bound_and_cupys_temporaries(size):
    assert_like_cupy(lambda xp: xp.empty(size, "int8")[xp.empty(size, bool)], readback=[size])
    assert_like_cupy(lambda xp: xp.empty(size, "int8").nonzero(), readback=[size])


def test_indices_wrap_around():
    with gpufake.Machine():
        assert cp.array([10, 20, 30])[cp.array([3, -4, 7])].tolist() == [10, 30, 20]


@pytest.mark.parametrize("name", ["add", "subtract", "maximum", "minimum", "bitwise_or"])
def test_ufunc_at(name):
    def program(xp, dtype, key):
        a = sample(xp, (2, 3), dtype)
        getattr(xp, name).at(a, key, 5)
        return a

    for key in [[0, 0, 1], S[1:], S[[1, 1], [2, 2]], MASK]:
        assert_like_numpy(lambda xp: program(xp, "int32", key))
        for dtype in SOME_DTYPES:
            assert_like_cupy(lambda xp: program(xp, dtype, key), readback=[3])


@pytest.mark.parametrize(
    ("call", "counts"),
    [
        (lambda xp, a: a.take([5, 1]), []),
        (lambda xp, a: xp.take(a, 1, axis=-1), []),
        (lambda xp, a: a.take([[0]], 0, out=xp.empty((1, 1, 4), a.dtype)), []),
        (lambda xp, a: xp.take_along_axis(a, xp.array([[1], [0], [3]]), 1), []),
        (lambda xp, a: ((b := a.copy()).put([0, -1, 5], [7, 8]), b)[1], []),
        (lambda xp, a: (xp.put(b := a.copy(), [1, 99], 7, "clip"), b)[1], []),
        (lambda xp, a: (a > 4).nonzero(), [6]),
        (lambda xp, a: xp.argwhere(a > 4), [6]),
        (lambda xp, a: xp.flatnonzero(a), [11]),
        (lambda xp, a: a.compress([1, 0, 1], 0), [2]),
        (lambda xp, a: xp.extract(a > 4, a), [6]),
        (lambda xp, a: xp.unique(a), [11]),
        (lambda xp, a: xp.unique(a, True, True, True), [11] * 3),
        (lambda xp, a: xp.bincount(a.ravel()), [0, 10]),
        (lambda xp, a: xp.bincount(a[0], a[1] * 0.5, minlength=20), [0, 10]),
        (lambda xp, a: a.repeat(2), []),
        (lambda xp, a: xp.repeat(a, 0, 1), []),
        (lambda xp, a: a.repeat([3], 1), [3]),
        (lambda xp, a: a.repeat([1, 0, 4], 0), [5, 0]),
    ],
)
def test_functions(call, counts):
    for order in "CF":

        def program(xp):
            return call(xp, sample(xp, (3, 4), "int32").copy(order))

        assert_like_numpy(program)
        assert_like_cupy(program, readback=counts)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, a: a.take([0], 2),
        lambda xp, a: a.take([0], out=xp.empty(1, "int8")),
        lambda xp, a: a.take([0], out=xp.empty(2, a.dtype)),
        lambda xp, a: a[:0].take([0], 0),
        lambda xp, a: a.put([0], 1, "never"),
        lambda xp, a: xp.take_along_axis(a, a[0], 0),
        lambda xp, a: xp.nonzero(np.ones(2)),
        lambda xp, a: a[0, 0].nonzero(),
        lambda xp, a: a.compress(True),
        lambda xp, a: xp.bincount(a),
        lambda xp, a: xp.bincount(a[0] * 0.5),
        lambda xp, a: xp.bincount(a[0], minlength=-1),
        lambda xp, a: a.repeat(-1),
        lambda xp, a: a.repeat([1, 2]),
        lambda xp, a: a.repeat(1.5),
        lambda xp, a: a.repeat(np.ones(3, int), 0),
        lambda xp, a: a.repeat(a[:, 0] * 0.5, 0),
    ],
)
def test_invalid_calls(call):
    assert_like_cupy(lambda xp: call(xp, sample(xp, (3, 4), "int32")))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unique_slices(axis):
    values = np.array(
        [[[2, 2], [1, 1], [2, 2]], [[0, 0], [5, 5], [0, 0]], [[2, 2], [1, 1], [2, 2]]]
    )
    assert_like_numpy(lambda xp: xp.unique(xp.asarray(values), True, True, True, axis))


def test_unique_nans():
    for equal_nan in [True, False]:
        assert_like_numpy(lambda xp: xp.unique(xp.array([np.nan, 1, np.nan]), equal_nan=equal_nan))


def test_sizes_with_no_bound_are_unsupported():
    with gpufake.Machine():
        labels = cp.empty(100, "int32")
        for call in [lambda: cp.bincount(labels), lambda: cp.empty(100).repeat(labels)]:
            with pytest.raises(gpufake.UnsupportedError, match="no bound"):
                call()
        assert cp.bincount(labels, minlength=7).shape == (7,)
        assert cp.bincount(labels.astype("uint8")).shape == (256,)


@pytest.mark.parametrize(("dtype", "layout"), itertools.product(SOME_DTYPES, ["C", "reversed"]))
def test_nonzero_of_each_dtype(dtype, layout):
    assert_like_numpy(lambda xp: sample(xp, (3, 4), dtype, layout).nonzero())
