import itertools
import math
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpufake_kernels.layouts import broadcast_strides, c_contiguous, f_contiguous, view_strides

pytestmark = pytest.mark.parametrize("compiled", [False, True], ids=["uncompiled", "compiled"])
RANKS = range(5)


def random_arrays(generator, rank):
    arrays = []
    for _ in range(150):
        shape = generator.choices([0, 1, 2, 3, 4, 6], weights=[1, 8, 6, 4, 4, 2], k=rank)
        array = np.empty(shape, generator.choice(["u1", "f4", "c16"]), generator.choice("CCF"))
        array = array[(..., *(np.s_[:: generator.choice([1, 1, 1, 1, 2, -1])] for _ in shape))]
        if generator.random() < 0.2:
            array = array.transpose(generator.sample(range(rank), rank))
        if generator.random() < 0.1:
            array = as_strided(array, strides=[s * generator.randrange(2) for s in array.strides])
        arrays.append(array)
    return arrays


def columns(arrays):
    return [x.shape for x in arrays], [x.strides for x in arrays], [x.itemsize for x in arrays]


def random_factors(generator, size, rank):
    factors = []
    for _ in range(rank - 1):
        factors.append(generator.choice([d for d in range(1, 13) if size % d == 0]))
        size //= factors[-1]
    return (*factors, size)[:rank]


def meaningful(shape, strides):
    """NumPy and CuPy differ in the strides that are never followed."""
    return [s for n, s in zip(shape, strides, strict=True) if n > 1 and math.prod(shape)]


@pytest.mark.parametrize("rank", RANKS)
def test_contiguity_matches_numpy(rank, compiled):
    arrays = random_arrays(random.Random(rank), rank)
    for check, flag in ((c_contiguous, "C"), (f_contiguous, "F")):
        found = check(*columns(arrays), compiled=compiled)
        assert found.tolist() == [x.flags[flag] for x in arrays]


def test_broadcasting_matches_numpy(compiled):
    generator = random.Random(0)
    for rank, new_rank in itertools.product(RANKS, RANKS):
        arrays = random_arrays(generator, rank)
        targets = [
            [n if generator.random() < 0.8 else generator.randrange(4) for n in padded]
            for padded in (((1,) * new_rank + x.shape)[rank:] for x in arrays)
        ]
        found = broadcast_strides(*columns(arrays)[:2], targets, compiled=compiled)
        for array, target, strides, valid in zip(arrays, targets, *found, strict=True):
            try:
                expected = np.broadcast_to(array, target)
            except ValueError:
                assert not valid and not strides.any()
            else:
                assert valid
                assert meaningful(target, strides) == meaningful(target, expected.strides)


def test_views_match_numpy(compiled):
    generator = random.Random(1)
    for rank, new_rank in itertools.product(RANKS, RANKS):
        arrays = random_arrays(generator, rank)
        targets = [random_factors(generator, x.size, new_rank) for x in arrays]
        found = view_strides(*columns(arrays), targets, compiled=compiled)
        for array, target, strides, valid in zip(arrays, targets, *found, strict=True):
            expected = array.reshape(target) if math.prod(target) == array.size else None
            if expected is None or (array.size and not np.may_share_memory(array, expected)):
                assert not valid and not strides.any()
            else:
                assert valid
                assert meaningful(target, strides) == meaningful(target, expected.strides)


# Recorded from CuPy 14.2 for float32: shape, strides, new shape, new strides.
CUPY_RESHAPES = [
    ((6,), (4,), (1, 2, 1, 3, 1), (24, 12, 12, 4, 4)),
    ((3, 2), (4, 12), (1, 3, 1, 2, 1), (12, 4, 4, 12, 12)),
    ((4,), (-8,), (1, 2, 2, 1), (-32, -16, -8, -8)),
    ((1, 3), (400, 4), (1, 3), (400, 4)),
    ((1, 3), (400, 4), (1, 1, 3), (12, 12, 4)),
    ((1,), (40,), (1, 1), (4, 4)),
    ((0, 3), (0, 0), (3, 0, 2), (8, 8, 4)),
    ((2, 3), (0, 0), (1, 6), (0, 0)),
]
CUPY_BROADCASTS = [
    ((1, 3), (12, 4), (1, 1, 3), (0, 12, 4)),
    ((1, 1), (4, 4), (0, 1), (0, 4)),
]


def test_unfollowed_strides_match_cupy(compiled):
    for shape, strides, target, expected in CUPY_RESHAPES:
        found, valid = view_strides([shape], [strides], 4, [target], compiled=compiled)
        assert (tuple(found[0]), valid[0]) == (expected, True)
    for shape, strides, target, expected in CUPY_BROADCASTS:
        found, valid = broadcast_strides([shape], [strides], [target], compiled=compiled)
        assert (tuple(found[0]), valid[0]) == (expected, True)


def test_an_empty_batch(compiled):
    none = np.empty((0, 3), np.int64)
    strides, valid = view_strides(none, none, 4, none[:, :2], compiled=compiled)
    assert (strides.shape, valid.shape) == ((0, 2), (0,))


def test_malformed_batches_are_refused(compiled):
    with pytest.raises(ValueError, match="both be"):
        c_contiguous([[2, 3]], [[4]], 4, compiled=compiled)
    with pytest.raises(ValueError, match="itemsize"):
        c_contiguous([[2]], [[4]], [4, 4], compiled=compiled)
    with pytest.raises(TypeError, match="integers"):
        c_contiguous([[2.5]], [[4]], 4, compiled=compiled)
    with pytest.raises(ValueError, match="new_shapes"):
        broadcast_strides([[2]], [[4]], [[2], [2]], compiled=compiled)
    with pytest.raises(ValueError, match="row 1 has a negative size"):
        view_strides([[2], [2]], [[4], [4]], 4, [[2], [-1]], compiled=compiled)
    with pytest.raises(ValueError, match="exceeds"):
        view_strides([[0]], [[4]], 4, [[2**32, 2**32]], compiled=compiled)
