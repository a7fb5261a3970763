import itertools

import ml_dtypes
import numpy as np
import pytest
from support.oracle import LAYOUTS, SOME_DTYPES, assert_like_cupy, assert_like_numpy, sample

import gpufake
import gpufake.cupy as cp
from gpufake.machine.dispatcher import infer
from gpufake.rules.plan import Engine

VALID = [
    ((3, 4), (4, 5)), ((4,), (4, 5)), ((3, 4), (4,)), ((4,), (4,)), ((1, 4), (4, 1)),
    ((3, 1), (1, 5)), ((2, 3, 4), (2, 4, 5)), ((2, 3, 4), (4, 5)), ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)), ((2, 1, 3, 4), (6, 4, 5)), ((1, 3, 4), (4, 5)), ((0, 4), (4, 5)),
    ((3, 0), (0, 5)), ((2, 3, 0), (2, 0, 5)), ((0, 3, 4), (1, 4, 5)),
]  # fmt: skip
INVALID = [((), (3,)), ((3, 4), (5, 3)), ((3,), (4,)), ((2, 3, 4), (3, 4, 5)), ((2, 3, 4), (5, 5))]
LARGE = [((300, 200), (200, 100)), ((70, 90, 30, 20), (90, 20, 10)), ((9, 30, 200), (9, 200, 40))]


@pytest.mark.parametrize("name", ["matmul", "dot", "inner", "vdot", "outer", "kron"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "complex64"])
def test_shapes_and_errors(name, dtype):
    for left, right in VALID + INVALID:
        assert_like_cupy(
            lambda xp: getattr(xp, name)(xp.empty(left, dtype), xp.empty(right, dtype))
        )


@pytest.mark.parametrize("shapes", LARGE)
@pytest.mark.parametrize("dtypes", ["ff", "ii", "fd", "ee", "bf"])
def test_layouts_take_cupys_temporaries(shapes, dtypes):
    def operand(xp, shape, dtype, layout):
        if layout == "stepped":
            return xp.empty((*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]
        return xp.empty(shape, dtype, layout)

    for layouts in itertools.product(["C", "F", "stepped"], repeat=2):
        assert_like_cupy(
            lambda xp: xp.matmul(*map(operand, [xp, xp], shapes, dtypes, layouts)),
        )


def test_result_types():
    for first, second in itertools.product([*SOME_DTYPES, ml_dtypes.bfloat16], repeat=2):
        assert_like_cupy(lambda xp: xp.empty((3, 4), first) @ xp.empty((4, 5), second))


@pytest.mark.parametrize("shapes", [*VALID[:5], *VALID[6:11], *VALID[13:15], *LARGE[:2]])
def test_out_and_gufunc_options(shapes):
    shape = np.matmul(*(np.zeros(shape, "f") for shape in shapes)).shape

    def multiply(xp, **options):
        return xp.matmul(xp.empty(shapes[0], "f"), xp.empty(shapes[1], "f"), **options)

    for dtype, order in [("f", "C"), ("f", "F"), ("d", "C"), ("d", "F"), ("i", "C")]:
        assert_like_cupy(lambda xp: multiply(xp, out=xp.empty(shape, dtype, order)))
    for dtype in "fd":
        assert_like_cupy(lambda xp: multiply(xp, out=xp.empty((7, 7), dtype)))
    for options in [{"dtype": "d"}, {"order": "F"}, {"casting": "unsafe"}, {"order": "X"}]:
        assert_like_cupy(lambda xp: multiply(xp, **options))


def _into_an_operand(xp, shape):
    a = sample(xp, shape)
    return xp.matmul(a, a, out=a)


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: _into_an_operand(xp, (20, 20)),
        lambda xp: _into_an_operand(xp, (2, 20, 20)),
        lambda xp: xp.dot(sample(xp, (3, 4)), sample(xp, (4, 2)), xp.empty((3, 2), "f")),
        lambda xp: xp.dot(sample(xp, (2, 3, 4)), sample(xp, (5, 4, 2), "int8", "F")),
        lambda xp: xp.dot(sample(xp, ()), sample(xp, (3,))),
        lambda xp: xp.vdot(sample(xp, (3, 2), "F") * 1j, sample(xp, (6,), "F") + 1j),
        lambda xp: xp.inner(sample(xp, (2, 3, 4)), sample(xp, (5, 4), layout="reversed")),
        lambda xp: xp.outer(sample(xp, (2, 3), layout="F"), sample(xp, (4,))),
        lambda xp: xp.kron(sample(xp, (2, 3), layout="F"), sample(xp, (2, 2, 4))),
        lambda xp: xp.kron(sample(xp, (2, 3)), 2),
        lambda xp: xp.trace(sample(xp, (4, 5, 2), "int8"), 1),
        lambda xp: xp.tensordot(sample(xp, (2, 3, 4)), sample(xp, (3, 4, 5))),
        lambda xp: xp.tensordot(sample(xp, (2, 3)), sample(xp, (4,)), 0),
        lambda xp: xp.tensordot(sample(xp, (2, 3, 4)), sample(xp, (4, 5, 2)), ([0, -1], [2, 0])),
        lambda xp: xp.tensordot(sample(xp, (2, 3)), sample(xp, (4, 2)), (0, 1)),
        lambda xp: xp.matmul(sample(xp, (2, 3, 4)), sample(xp, (4,)), dtype="d", order="F"),
        lambda xp: np.matmul(sample(xp, (3, 4), "bool"), sample(xp, (4, 2), "bool")),
    ],
)
def test_other_products(program):
    assert_like_cupy(program)
    assert_like_numpy(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: xp.empty((3, 3)) @ 2,
        lambda xp: 2 @ xp.empty((3, 3)),
        lambda xp: xp.empty((3, 3)) @ np.ones((3, 3)),
        lambda xp: np.ones((3, 3)) @ xp.empty((3, 3)),
        lambda xp: xp.dot(xp.empty(3), 2),
        lambda xp: xp.dot([1], xp.empty(1)),
        lambda xp: xp.dot(xp.empty((3, 3)), xp.empty((3, 3)), xp.empty((3, 3), "f")),
        lambda xp: xp.dot(xp.empty((3, 3)), xp.empty((3, 3)), xp.empty((3, 3)).T),
        lambda xp: xp.matmul(xp.empty((3, 3)), xp.empty((3, 3)), xp.empty((3, 3))),
        lambda xp: xp.matmul(xp.empty((3, 3)), xp.empty((3, 3)), axis=0),
        lambda xp: xp.matmul(xp.empty((3, 3)), xp.empty((3, 3)), keepdims=True),
        lambda xp: xp.matmul(xp.empty((3, 3)), xp.empty((3, 3)), out=np.empty((3, 3))),
        lambda xp: xp.tensordot(xp.empty((2, 3)), xp.empty((2, 3)), 1),
        lambda xp: xp.tensordot(xp.empty((2, 3)), xp.empty((2, 3)), ([0], [0, 1])),
        lambda xp: xp.tensordot(xp.empty((2, 3)), xp.empty((2, 3)), (5, 0)),
        lambda xp: xp.tensordot(xp.empty((2, 2)), xp.empty((2, 2)), ([0, 0], [0, 1])),
        lambda xp: xp.tensordot(xp.empty(()), xp.empty(3)),
        lambda xp: xp.linalg.norm(xp.empty(3), "fro"),
        lambda xp: xp.linalg.norm(xp.empty((3, 3)), 3),
        lambda xp: xp.linalg.norm(xp.empty((3, 3, 3)), 1),
        lambda xp: xp.linalg.norm(xp.empty((3, 3)), axis=(0, -2)),
        lambda xp: xp.linalg.norm(xp.empty((3, 3)), axis=(0, 2)),
        lambda xp: xp.linalg.norm(xp.empty((3, 3)), axis=2),
        lambda xp: xp.linalg.norm(xp.empty((3, 3)), axis=[0]),
    ],
)
def test_invalid_calls(program):
    assert_like_cupy(program)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "int32", "complex64"])
def test_values(layout, dtype):
    for left, right in VALID:
        assert_like_numpy(
            lambda xp: sample(xp, left, dtype, layout) @ sample(xp, right, dtype, layout)
        )


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32", "complex64"])
@pytest.mark.parametrize("keepdims", [False, True])
def test_norms(dtype, keepdims):
    vectors = itertools.product([None, 0, 1, 2, 3, np.inf, -np.inf], [1])
    matrices = itertools.product([None, "fro", 1, -1, np.inf, -np.inf], [(0, 2), (-1, 1)])
    for order, axis in [(None, None), *vectors, *matrices]:

        def program(xp):
            return xp.linalg.norm(sample(xp, (6, 7, 8), dtype, "F"), order, axis, keepdims)

        assert_like_cupy(program)
        assert_like_numpy(program)


@pytest.mark.parametrize(("dtype", "flops_each"), [("float32", 2), ("complex64", 8)])
def test_plans_count_the_arithmetic(dtype, flops_each):
    with gpufake.Machine():
        a, b, c = (cp.empty(shape, dtype)._layout for shape in [(3, 4), (4, 5), (7, 3, 5)])
    for plan, products in [(infer("cupy.matmul", a, b), 60), (infer("cupy.gemm", a, b, c), 420)]:
        assert plan.flops == flops_each * products
        assert (plan.engine, plan.dtype.name) == (Engine.MATMUL, dtype)


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: xp.empty((2, 3, 4), ml_dtypes.bfloat16) @ xp.empty(4, "b"),
        lambda xp: xp.empty((0, 3, 4), ml_dtypes.bfloat16) @ xp.empty(4, "b"),
        lambda xp: xp.matmul(xp.empty(3), 2),
        lambda xp: xp.matmul(xp.empty(3), 2, casting="no"),
        lambda xp: xp.matmul(xp.empty(3), np.int16(2), out=xp.empty(3)),
        lambda xp: xp.matmul(xp.empty(3), np.ones(3), out=xp.empty(())),
        lambda xp: xp.tensordot(xp.empty(2), xp.empty(1)),
        lambda xp: xp.empty((1, 1, 3, 3))[::-1] @ xp.empty((2, 3, 3)),
        lambda xp: xp.empty((2, 3, 3)) @ xp.empty((1, 1, 3, 3))[::-1],
        lambda xp: xp.empty((1, 3, 3))[::-1] @ xp.empty((2, 3, 3)),
        lambda xp: xp.matmul(
            xp.empty((1, 2, 3, 3)), xp.empty((3, 3)), out=xp.empty((1, 2, 3, 3))[::-1]
        ),
    ],
)
def test_the_first_fault_that_cupy_meets_is_the_one_raised(program):
    assert_like_cupy(program)


@pytest.mark.parametrize(
    "axes", [[(0, 1), (0, 2), (0, 1)], [(0, 1), (0, 2), (-1, 0)], [(0, 1), (0, 2), (1, 2)]]
)
def test_matmul_takes_its_matrices_from_any_axes(axes):
    def program(xp):
        return xp.matmul(sample(xp, (3, 4, 5)), sample(xp, (4, 5, 2)), axes=axes)

    assert_like_cupy(program)
    assert_like_numpy(program)
