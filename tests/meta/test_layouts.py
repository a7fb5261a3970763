import pickle
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpufake.meta import dtypes, layout
from gpufake.meta.layout import tensor_meta
from gpufake.meta.strides import view_strides
from gpufake.rules.shapes import broadcast_shapes, slice_range


def random_views(count):
    generator = random.Random(1)
    for _ in range(count):
        shape = [generator.choice([1, 2, 3, 4]) for _ in range(generator.randint(0, 4))]
        array = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
        array = array[(*(slice(None, None, generator.choice([1, 1, 2, -1])) for _ in shape), ...)]
        yield generator, array.transpose(generator.sample(range(len(shape)), len(shape)))


def test_flags_and_extent_are_numpys():
    for _, array in random_views(500):
        meta = tensor_meta(array.shape, array.strides, dtypes.INT32)
        assert meta.c_contiguous == array.flags.c_contiguous
        assert meta.f_contiguous == array.flags.f_contiguous
        assert meta.extent == tuple(
            b - array.ctypes.data for b in np.lib.array_utils.byte_bounds(array)
        )


def test_view_strides_exist_exactly_when_numpy_needs_no_copy():
    for generator, array in random_views(1000):
        first = generator.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
        shape = (first, 1, array.size // first)
        strides = view_strides(array.shape, array.strides, shape, 4)
        expected = array.reshape(shape)
        assert (strides is not None) == np.shares_memory(expected, array)
        if strides is not None:
            assert (as_strided(array, shape, strides) == expected).all()


def test_slices_are_pythons():
    bounds = [None, *range(-6, 7)]
    for size in range(5):
        for start, stop, step in (
            (a, b, c) for a in bounds for b in bounds for c in (1, 2, -1, -3)
        ):
            expected = range(size)[start:stop:step]
            assert slice_range(size, start, stop, step) == (expected.start, len(expected))


def test_broadcasting_is_numpys():
    generator = random.Random(2)
    for _ in range(1000):
        shapes = [
            tuple(generator.choices([0, 1, 1, 2], k=generator.randint(0, 3))) for _ in range(3)
        ]
        try:
            expected = np.broadcast_shapes(*shapes)
        except ValueError:
            expected = None
        assert broadcast_shapes(shapes) == expected


def test_layouts_are_interned_as_python_ints_in_a_bounded_table(monkeypatch):
    meta = tensor_meta((np.int64(12345),), (np.int32(4),), dtypes.INT32)
    assert tensor_meta((12345,), (4,), dtypes.INT32) is meta
    assert type(meta.shape[0]) is int
    monkeypatch.setattr(layout, "_MAX_INTERNED", 10)
    for size in range(100):
        tensor_meta((size,), (12345,), dtypes.INT8)
    assert len(layout._interned) <= 10


@pytest.mark.parametrize("name", dtypes.BY_NAME)
def test_dtypes_have_the_sizes_of_their_numpy_twins(name):
    dtype = dtypes.BY_NAME[name]
    assert dtype.itemsize == np.dtype(getattr(ml_dtypes, name, name)).itemsize
    assert dtype.numpy.name == name
    assert pickle.loads(pickle.dumps(dtype)) is dtype
