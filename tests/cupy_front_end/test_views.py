import copy
import itertools
import pickle

import numpy as np
import pytest
from support.oracle import LAYOUTS, SOME_DTYPES, assert_like_cupy, assert_like_numpy, sample

SHAPES = [(), (1,), (6,), (0, 3), (4, 1), (4, 6), (2, 3, 4), (2, 1, 3, 1)]
ORDERS = ["C", "F", "A", "K", "c", "x"]


def sweep(call):
    """The input is returned too, so that aliasing with it is compared."""
    for shape, layout in itertools.product(SHAPES, LAYOUTS):

        def program(xp):
            a = sample(xp, shape, "float32", layout)
            result = call(a)
            return a, result, result is a

        assert_like_cupy(program)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "call",
    [
        lambda a, order: a.ravel(order),
        lambda a, order: a.flatten(order),
        lambda a, order: a.copy(order),
        lambda a, order: a.astype("int16", order),
        lambda a, order: a.astype("float32", order, copy=False),
        lambda a, order: a.reshape(-1, order=order),
        lambda a, order: a.reshape(2, 1, -1, order=order),
        lambda a, order: a.reshape((1, -1, 3, 1), order=order, copy=False),
        lambda a, order: a.reshape(a.shape, order=order, copy=True),
        lambda a, order: a.get(order=order),
    ],
)
def test_orders(call, order):
    sweep(lambda a: call(a, order))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.T,
        lambda a: a.mT,
        lambda a: a.transpose(),
        lambda a: a.transpose(None),
        lambda a: a.transpose(0),
        lambda a: a.transpose(1, 0),
        lambda a: a.transpose([-1, 0, 1]),
        lambda a: a.transpose(0, 0),
        lambda a: a.transpose(0, 5),
        lambda a: a.swapaxes(0, -1),
        lambda a: a.swapaxes(0, 2),
        lambda a: a.squeeze(),
        lambda a: a.squeeze(-1),
        lambda a: a.squeeze((1, 3)),
        lambda a: a.squeeze((1, 1)),
        lambda a: a.reshape(-1, -1),
        lambda a: a.reshape(0, -1),
        lambda a: a.reshape(3, 0, 2),
        lambda a: a.reshape(()),
        lambda a: a.reshape(24),
        lambda a: a.reshape(np.int64(2), 12),
        lambda a: a.reshape(np.array([12, 2])),
        lambda a: a.reshape(2.0, 12),
        lambda a: a.reshape(2**70),
        lambda a: a.reshape((1,) * 65 + (-1,)),
        lambda a: setattr(a, "shape", -1),
        lambda a: a.diagonal(),
        lambda a: a.diagonal(1, -1, 0),
        lambda a: a.diagonal(-2),
        lambda a: a.diagonal(9),
        lambda a: a.diagonal(0, 0, 0),
        lambda a: a.diagonal(0, -1, -1),
        lambda a: a.view(),
        lambda a: a.view("int8"),
        lambda a: a.view("float64"),
        lambda a: a.view("uint32"),
        lambda a: (a.real, a.imag, a.conj()),
        lambda a: (a.astype("complex64").real, a.astype("complex128").imag),
        lambda a: a.astype("complex64").astype("float32"),
        lambda a: a.astype("float64", casting="safe"),
        lambda a: a.astype(object),
        lambda a: (copy.copy(a), copy.deepcopy(a)),
        lambda a: (len(a), list(a)),
        lambda a: a.fill(0),
        lambda a: a.fill(a.ravel()[:1].reshape(())),
        lambda a: a.fill(a),
        lambda a: a.fill([1]),
        lambda a: a.set(np.ones(a.shape, "float32")),
        lambda a: a.set(np.ones(a.shape, "float64")),
        lambda a: a.get(out=np.empty(a.shape, "float32", order="F")),
        lambda a: a.get(out=np.empty(7, "float32")),
        lambda a: (type(a.item()), type(float(a))),
        lambda a: type(bool(a)),
        lambda a: hash(a),
    ],
)
def test_methods(call):
    sweep(call)


@pytest.mark.parametrize(
    "shape",
    [
        -1,
        (2, -3),
        2**63,
        2**64,
        2**60,
        (1,) * 64,
        (1,) * 65,
        1.5,
        (True,),
        None,
        "a",
        [2, 3],
        (0, 4),
    ],
)
def test_constructor_sizes(shape):
    assert_like_cupy(lambda xp: xp.ndarray(shape))


@pytest.mark.parametrize("order", [*ORDERS, None])
@pytest.mark.parametrize("strides", [None, (4, 8), (0, 4), (-4, 4), (400, 4), (4,)])
def test_constructor_layouts(order, strides):
    assert_like_cupy(lambda xp: xp.ndarray((2, 3), "float32", strides=strides, order=order))


@pytest.mark.parametrize("dtype", [None, "int16", object, "U2"])
@pytest.mark.parametrize(
    "make",
    [
        lambda xp: 3,
        lambda xp: [],
        lambda xp: [[1, 2.5], [3, 4]],
        lambda xp: [[1], [2, 3]],
        lambda xp: np.ones((2, 3), order="F"),
        lambda xp: np.ones((4, 3), ">i4")[::2],
        lambda xp: [np.ones(2), np.ones(2, "int8")],
        lambda xp: sample(xp, (2, 3), layout="F"),
        lambda xp: [[sample(xp, (2,)), sample(xp, (2,), "int64")]] * 3,
        lambda xp: [sample(xp, ()), sample(xp, ())],
        lambda xp: [sample(xp, (2,)), np.ones(2)],
        lambda xp: [sample(xp, ()), 1.0],
    ],
)
def test_array(make, dtype):
    for copies, order, ndmin in itertools.product([True, None, False], "CFK", [0, 4]):
        assert_like_cupy(lambda xp: xp.array(make(xp), dtype, copies, order, ndmin=ndmin))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values(layout):
    def program(xp):
        a = sample(xp, (2, 3, 4), "float32", layout)
        copies = [a.astype(dtype) for dtype in SOME_DTYPES]
        flat = [a.ravel(order) for order in "CFAK"]
        restored = pickle.loads(pickle.dumps(a.get() if xp is not np else a))
        return [*copies, *flat, a.reshape(4, 6, order="F"), a.diagonal(-1, 2, 1), restored]

    assert_like_numpy(program)
