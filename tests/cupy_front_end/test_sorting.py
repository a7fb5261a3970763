import itertools

import ml_dtypes
import numpy as np
import pytest
from support.oracle import LAYOUTS, SOME_DTYPES, assert_like_cupy, assert_like_numpy, sample

import gpufake
import gpufake.cupy as cp
from gpufake.machine.values import known_values


@pytest.mark.parametrize("name", ["sort", "argsort"])
def test_sorts(name):
    for layout, axis in itertools.product(LAYOUTS, [None, 0, 1, -1]):

        def program(xp):
            return getattr(xp, name)(sample(xp, (3, 4, 5), "float32", layout), axis, "stable")

        assert_like_cupy(program)
        assert_like_numpy(program)
    shapes = [(), (0,), (0, 300), (500, 1), (5000,), (3000, 2000)]
    for shape, axis in itertools.product(shapes, [None, 0, -1, 2]):
        assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty(shape, "f"), axis))
    for dtype in SOME_DTYPES:
        assert_like_numpy(lambda xp: getattr(xp, name)(sample(xp, (20,), dtype), kind="stable"))
    assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty(3), kind="quicksort"))


def test_in_place():
    for layout, axis in itertools.product(["C", "F"], [0, 1, None]):
        assert_like_cupy(lambda xp: sample(xp, (3, 4), layout=layout).sort(axis))
        assert_like_cupy(lambda xp: sample(xp, (3, 4), layout=layout).partition(1, axis))


def test_thrust_has_no_bfloat16():
    with gpufake.Machine(), pytest.raises(NotImplementedError, match="bfloat16"):
        cp.empty(3, ml_dtypes.bfloat16).sort()


def test_a_sort_needs_room_for_a_second_buffer():
    with gpufake.Machine("t4") as machine:
        array = cp.empty(10**9, "float32")
        array.sort()
        pool = machine._runtime.default_pools[0]
        assert 2 * array.nbytes < pool.total_bytes < 2.1 * array.nbytes
        assert pool.used_bytes() == array.nbytes


@pytest.mark.parametrize("name", ["partition", "argpartition"])
def test_partitions(name):
    shapes = [(), (0,), (0, 5), (20,), (200,), (30_000,), (40, 700)]
    for shape, kth, axis in itertools.product(shapes, [3, [-1, 2], 600], [None, 0, -1]):
        assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty(shape, "f"), kth, axis))
    assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty((400, 300)).T, 5))
    assert_like_cupy(lambda xp: getattr(xp, name)(xp.empty(9), np.int64(5)))


@pytest.mark.parametrize("shape", [(3, 9), (3, 400)])
def test_partition_values(shape):
    assert_like_numpy(lambda xp: xp.partition(sample(xp, shape), 4)[:, 4])

    def selected(xp):
        array = sample(xp, shape)
        return xp.take_along_axis(array, xp.argpartition(array, 4), 1)[:, 4]

    assert_like_numpy(selected)


def test_lexsort():
    for shape, layout in itertools.product([(), (4,), (2, 30), (0, 3), (2, 0), (2, 2, 2)], "CF"):
        assert_like_cupy(lambda xp: xp.lexsort(sample(xp, shape, layout=layout)))
    assert_like_numpy(lambda xp: xp.lexsort(sample(xp, (3, 30), layout="F")))


def test_searchsorted():
    for bins, values in itertools.product([(), (0,), (5,), (2, 2)], [(), (0,), (3, 4)]):
        assert_like_cupy(lambda xp: xp.searchsorted(xp.empty(bins), xp.empty(values, "F", "F")))
        assert_like_cupy(lambda xp: xp.digitize(xp.empty(values), xp.empty(bins)))
    for value in (2, 2.5, [1], np.float32(1)):
        assert_like_cupy(lambda xp: xp.empty(5).searchsorted(value))
    for size, dtype in itertools.product([4, 5], "if"):
        assert_like_cupy(lambda xp: xp.empty(5).searchsorted(1, sorter=xp.empty(size, dtype)))
    for side in ("left", "right"):

        def program(xp):
            array = sample(xp, (15,))
            return array.searchsorted(sample(xp, (3, 4), "int32"), side, array.argsort())

        assert_like_numpy(program)


def test_digitize_values():
    for bins, right in itertools.product([[1, 3, 3, 8], [8, 3, 3, 1], [3, 3]], [False, True]):
        assert_like_numpy(lambda xp: xp.digitize(sample(xp, (11,)), xp.asarray(bins), right))


def test_digitize_among_nans():
    nan = np.nan
    choices = [nan] * 4, [nan, nan, 3, 1], [1, 3, nan, nan]
    for bins, right in itertools.product(choices, [False, True]):
        assert_like_numpy(lambda xp: xp.digitize(xp.asarray([0, 2, nan]), xp.asarray(bins), right))


def test_a_search_of_unsorted_values_follows_the_kernels_probes():
    with gpufake.Machine():
        # By hand: above the last value is past the end; otherwise bisect [0, 4], first at 2.
        assert cp.asarray([3, 9, 1, 8, 5]).searchsorted(cp.asarray([0, 2, 6])).tolist() == [0, 3, 5]
        assert known_values(cp.asarray([3, cp.nan, 1]).searchsorted(2)) is None
