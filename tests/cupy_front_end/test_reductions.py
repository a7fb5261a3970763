import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest
from support.oracle import (
    DTYPES,
    LAYOUTS,
    assert_like_cupy,
    assert_like_numpy,
    null_device,
    sample,
)

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core import create_reduction_func
from gpufake.cupy._routines import quantiles, reductions, scans, sorting, statistics
from gpufake.machine.values import known_values

WITH_DTYPE = ["sum", "prod", "nansum", "nanprod", "argmax", "argmin", "nanargmax", "nanargmin"]
WITH_DTYPE += ["mean", "var", "std", "nanmean", "nanvar", "nanstd"]
WITH_OUT = [*WITH_DTYPE, "max", "min", "ptp", "nanmax", "nanmin", "all", "any", "median"]
NAMES = [*WITH_OUT, "count_nonzero", "average"]


@pytest.mark.parametrize("module", [quantiles, reductions, scans, sorting, statistics])
def test_signatures(module):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    cupy, _ = null_device()
    for name in module.__all__:
        assert parameters(getattr(cp, name)) == parameters(getattr(cupy, name)), name


@pytest.mark.parametrize("name", NAMES)
def test_types(name):
    for dtype, axis in itertools.product([*DTYPES, ml_dtypes.bfloat16], [None, 1]):
        if not (name == "median" and dtype is ml_dtypes.bfloat16):  # Only Thrust refuses it.
            assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty((3, 200), dtype), axis))


@pytest.mark.parametrize("name", ["sum", "max", "argmax", "any", "mean", "var", "median"])
def test_layouts(name):
    cases = itertools.product(["C", "F", "permuted"], [None, 0, -1, (0, 1), ()], [False, True])
    for (layout, axis, keepdims), dtype in itertools.product(cases, ["int32", "float32"]):

        def program(xp):
            array = xp.empty((130, 3, 140), dtype, "F" if layout == "F" else "C")
            array = array.transpose(1, 2, 0) if layout == "permuted" else array
            return getattr(xp, name)(array, axis, keepdims=keepdims)

        assert_like_cupy(program)


@pytest.mark.parametrize("name", NAMES)
def test_empty_and_invalid(name):
    for shape, axis in [
        *itertools.product([(), (0,), (0, 3), (3, 0)], [None, 0]),
        *itertools.product([(2, 3)], [2, (0, 0), 1.0, [0], np.int64(1)]),
    ]:
        assert_like_cupy(lambda xp: getattr(xp, name)(sample(xp, shape), axis))
    if name != "average":
        assert_like_cupy(lambda xp: getattr(xp, name)([1, 2]))


@pytest.mark.parametrize("name", WITH_DTYPE)
def test_named_types(name):
    for own, asked in itertools.product(["int8", "float32", "complex64"], "?bfdD"):
        assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty((3, 4), own), 1, np.dtype(asked)))


@pytest.mark.parametrize("name", WITH_OUT)
def test_out(name):
    shapes = [(None, ()), (None, (1,)), (0, (3, 4)), (2, (130, 3)), (2, (3,))]
    for (axis, shape), order, dtype in itertools.product(shapes, "CF", "fd"):

        def program(xp):
            out = xp.empty(shape, dtype)
            result = getattr(xp, name)(xp.empty((130, 3, 4), "f", order), axis, out=out)
            return result, out, result is out

        assert_like_cupy(program)


@pytest.mark.parametrize("name", ["sum", "argmax", "nanargmin", "all", "std"])
def test_more_elements_than_cub_counts(name):
    for order, axis in itertools.product("CF", [None, 0]):
        assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty((65536, 32769), "f", order), axis))


@pytest.mark.parametrize("name", NAMES)
def test_values(name):
    for layout, axis, dtype in itertools.product(LAYOUTS, [None, 0, -1], ["int32", "float64"]):
        assert_like_numpy(lambda xp: getattr(xp, name)(sample(xp, (2, 3, 4), dtype, layout), axis))
    if "prod" not in name:
        for layout, axis in itertools.product("CF", [None, 0, 2]):
            assert_like_numpy(
                lambda xp: getattr(xp, name)(sample(xp, (130, 2, 3), "d", layout), axis)
            )


@pytest.mark.parametrize("name", [name for name in NAMES if name != "count_nonzero"])
def test_values_with_nans(name):
    values = np.array([[1, np.nan, 3], [4, 2, -1]])
    assert_like_numpy(lambda xp: getattr(xp, name)(xp.asarray(values), 1, keepdims=True))


def test_small_integers_wrap_only_in_a_named_type():
    values = np.full(100, 100, "int8")
    assert_like_numpy(lambda xp: [xp.asarray(values).sum(dtype=t) for t in (None, "int8", "uint8")])


def test_only_known_values_fail_a_check():
    with gpufake.Machine():
        with pytest.warns(RuntimeWarning, match="All-NaN"):
            cp.nanmax(cp.asarray([np.nan]))
        with pytest.raises(ZeroDivisionError):
            cp.average(cp.asarray([1, 2]), weights=[1, -1])
        assert cp.average(cp.empty(9), weights=cp.empty(9)).shape == ()
        assert cp.quantile(cp.empty(9), cp.empty(2)).shape == (2,)


def test_average_with_weights():
    for shape, axis, returned in itertools.product([(3, 4), (4,), (3,)], [None, 1], [False, True]):

        def program(xp):
            return xp.average(sample(xp, (3, 4), "int32"), axis, sample(xp, shape), returned)

        assert_like_cupy(program)
        if shape == (3, 4) or (shape, axis) == ((4,), 1):
            assert_like_numpy(program)
    assert_like_cupy(lambda xp: xp.average(sample(xp, (3, 4)), 0, returned=True))


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest", "hazen"])
def test_quantiles(method):
    for q, axis, keepdims in itertools.product(
        [30, [0, 55, 100]], [None, 0, (0, 2)], [False, True]
    ):

        def program(xp):
            array = sample(xp, (4, 3, 5), "float64")
            return xp.percentile(array, q, axis, method=method, keepdims=keepdims)

        assert_like_cupy(program)
        if method != "hazen":
            assert_like_numpy(program)


def test_quantile_arguments():
    for q, dtype in itertools.product([0.5, 1, 2, [[0.5]], np.float32(0.5)], "if"):
        assert_like_cupy(lambda xp: xp.quantile(xp.empty((300, 400), dtype), q, 0))
    assert_like_cupy(lambda xp: xp.quantile(xp.empty(500), xp.empty(3)), readback=[3, 3])
    assert_like_cupy(lambda xp: xp.quantile(xp.empty(500), 0.5, interpolation="lower"))
    assert_like_cupy(lambda xp: xp.quantile(xp.empty((5, 4)), [0.1, 1], 1, xp.empty((2, 5))))
    for axis in (None, 0, 1):
        assert_like_cupy(lambda xp: xp.quantile(xp.empty((50, 40)), 0.5, axis, None, True))


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: xp.quantile(xp.empty(5), 0.5, out=xp.empty(())),
        lambda xp: xp.quantile(xp.empty((2, 2, 2, 2)), 0.5, (1, 2), overwrite_input=True),
        lambda xp: xp.quantile(xp.empty((2, 2, 2, 1)), 0.5, (2, 1), overwrite_input=True),
        lambda xp: xp.median(xp.empty(5), out=xp.empty((), "i")),
        lambda xp: xp.median(xp.empty(()), axis=()),
        lambda xp: xp.partition(xp.empty(0), []),
    ],
)
def test_corners_of_order_statistics(program):
    assert_like_cupy(program)


@pytest.mark.parametrize(
    ("inputs", "outputs", "call"),
    [
        ("T x", "T y", lambda k, xp: k(xp.empty(100_000, "f"))),
        ("T x", "T y", lambda k, xp: k(xp.empty((200, 3, 4), order="F"), axis=0)),
        ("T x", "T y", lambda k, xp: k(xp.empty((200, 3, 4), order="F"), xp.empty((3, 4)), axis=0)),
        ("T x", "T y", lambda k, xp: k(xp.empty((3, 4)), axis=1, out=xp.empty(4))),
        ("T x", "T y", lambda k, xp: k(xp.empty((3, 4)), axis=1, out=xp.empty(3, "f"))),
        ("T x", "T y", lambda k, xp: k(xp.empty(3), xp.empty(()), out=xp.empty(()))),
        ("T x", "T y", lambda k, xp: k(xp.empty(3), size=3)),
        ("T x", "T y", lambda k, xp: k(np.empty(3))),
        ("T x", "T y", lambda k, xp: k(1.0)),
        ("T x", "T y", lambda k, xp: k()),
        ("T x", "T y", lambda k, xp: k(xp.empty(0))),
        ("T x", "U y", lambda k, xp: k(xp.empty(3))),
        ("T x, T w", "T y", lambda k, xp: k(xp.empty((5, 1)), xp.empty(4), axis=0, keepdims=True)),
        ("T x, T w", "T y", lambda k, xp: k(xp.empty(5), xp.empty(4))),
        ("T x, int8 w", "T y", lambda k, xp: k(xp.empty(5), 300)),
        ("T x, raw T w", "T y", lambda k, xp: k(xp.empty((5, 4)), xp.empty(9), axis=0)),
        ("T x, raw T w", "T y", lambda k, xp: k(xp.empty((5, 4)), xp.empty(9), axis=1)),
        ("T x", "T y, int32 z", lambda k, xp: k(xp.empty((5, 400)), axis=1)),
        ("T x", "T y, int32 z", lambda k, xp: k(xp.empty(5), out=xp.empty(()))),
    ],
)
def test_reduction_kernel(inputs, outputs, call):
    for identity in ("0", None):
        assert_like_cupy(
            lambda xp: call(
                xp.ReductionKernel(inputs, outputs, "x", "a + b", "y = a", identity), xp
            )
        )


def test_values_need_a_host_form():
    with gpufake.Machine():
        array = cp.asarray([[1.0, 2.0], [3.0, 4.0]])
        assert known_values(create_reduction_func("f", ["d->d"])(array)) is None
        last = create_reduction_func("last", ["d->d"], on_host=lambda _, rows: rows[..., -1])
        assert last(array, axis=0).get().tolist() == [3, 4]


@pytest.mark.parametrize("name", WITH_OUT)
def test_out_of_a_strided_array(name):
    def program(xp):
        out = xp.empty(3, "int64" if "arg" in name else "float64")
        return getattr(xp, name)(sample(xp, (3, 4), "d", "stepped"), 1, out=out)

    assert_like_cupy(program)
    assert_like_numpy(program)


@pytest.mark.parametrize("name", NAMES)
def test_a_temporary_argument_lives_as_long_as_in_cupy(name):
    for dtype, axis in itertools.product("?d", [None, 0]):
        assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty((9, 4000), dtype, "F"), axis))
