import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest

from gpufake_kernels.overlap import OverlapTooHard, StridedView, self_overlaps, views_overlap

both_forms = pytest.mark.parametrize("compiled", [False, True], ids=["uncompiled", "compiled"])


def touched_bytes(view):
    return [
        view.offset + sum(i * stride for i, stride in zip(index, view.strides, strict=True)) + byte
        for index in itertools.product(*map(range, view.shape))
        for byte in range(view.itemsize)
    ]


def random_view(generator):
    rank = generator.randrange(5)
    scale = generator.choice([1, 1, 4, 8])
    return StridedView(
        tuple(generator.choices(range(5), weights=[1, 6, 10, 10, 6], k=rank)),
        tuple(scale * generator.randint(-30, 30) for _ in range(rank)),
        generator.choice([1, 1, 2, 3, 4, 8]),
        generator.randint(-40, 40),
    )


def sliced(shape, *slices):
    """Return a view of a C-ordered float64 array, and the indices that it takes on each axis."""
    ranges = [range(size)[part] for size, part in zip(shape, slices, strict=True)]
    strides = [8 * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    pairs = list(zip(ranges, strides, strict=True))
    return StridedView(
        tuple(map(len, ranges)),
        tuple(indices.step * stride for indices, stride in pairs),
        8,
        sum(indices.start * stride for indices, stride in pairs),
    ), ranges


def random_slice(generator, size):
    low, high = sorted(generator.choices(range(size), k=2))
    if generator.random() < 0.6:
        low, high = generator.randrange(3), size - 1
    step = generator.choice([1, 1, 2, 2, 3, 4, 6, 7])
    return slice(low, high + 1, step) if generator.random() < 0.8 else slice(high, low, -step)


def subset_sum_views(axes):
    """Return a view with unrelated strides, and one of its bytes that takes a long search."""
    generator = random.Random(5)
    strides = tuple(generator.randrange(2**50, 2**51) for _ in range(axes))
    byte = sum(sorted(strides)[::2])
    return StridedView((2,) * axes, strides, 1, 0), StridedView((), (), 1, byte)


@both_forms
def test_overlap_matches_sets_of_bytes(compiled):
    generator = random.Random(0)
    answers = []
    for _ in range(3000):
        a, b = random_view(generator), random_view(generator)
        answers.append(not set(touched_bytes(a)).isdisjoint(touched_bytes(b)))
        assert views_overlap(a, b, compiled=compiled) is answers[-1], (a, b)
    assert 0.2 < np.mean(answers) < 0.8


@both_forms
def test_self_overlap_matches_repeated_bytes(compiled):
    generator = random.Random(1)
    answers = []
    for _ in range(3000):
        view = random_view(generator)
        touched = touched_bytes(view)
        answers.append(len(set(touched)) < len(touched))
        assert self_overlaps(*view[:3], compiled=compiled) is answers[-1], view
    assert 0.1 < np.mean(answers) < 0.9


@both_forms
def test_overlap_matches_numpy(compiled):
    generator = random.Random(2)
    base = np.empty(2**17, np.uint8)
    for _ in range(1000):
        arrays = []
        for _ in range(2):
            whole = base.view(generator.choice(["u1", "f4", "f8"]))
            shape = [generator.randint(4, 25) for _ in range(3)]
            whole = whole[: math.prod(shape)].reshape(shape)
            arrays.append(whole[tuple(random_slice(generator, size) for size in shape)].T)
        views = [
            StridedView(x.shape, x.strides, x.itemsize, x.ctypes.data - base.ctypes.data)
            for x in arrays
        ]
        assert views_overlap(*views, compiled=compiled) == np.shares_memory(*arrays), views


@both_forms
@pytest.mark.parametrize("shape", [(2061, 2059, 2063), (64, 512, 512, 512), (97, 101, 103, 99, 95)])
def test_slices_of_70_gb_take_few_steps(shape, compiled):
    generator = random.Random(3)
    for _ in range(200):
        a, ranges_a = sliced(shape, *(random_slice(generator, size) for size in shape))
        b, ranges_b = sliced(shape, *(random_slice(generator, size) for size in shape))
        expected = all(set(x) & set(y) for x, y in zip(ranges_a, ranges_b, strict=True))
        assert views_overlap(a, b, budget=50, compiled=compiled) is expected
        assert not self_overlaps(*a[:3], budget=0, compiled=compiled)


@both_forms
def test_a_huge_diagonal_against_blocks(compiled):
    n = 93_541
    diagonal = StridedView((n,), (8 * (n + 1),), 8, 0)
    beside, _ = sliced((n, n), slice(40_000), slice(40_000, None))
    touching, _ = sliced((n, n), slice(40_001), slice(40_000, None))
    assert not views_overlap(diagonal, beside, budget=5, compiled=compiled)
    assert views_overlap(diagonal, touching, budget=5, compiled=compiled)


@both_forms
def test_strides_near_the_limit_do_not_overflow(compiled):
    generator = random.Random(4)
    for _ in range(300):
        strides = tuple(generator.randint(-(2**57), 2**57) for _ in range(4))
        a = StridedView((3, 3, 3, 3), strides, 1, 0)
        b = StridedView((3, 3), (generator.randrange(2**58), -generator.randrange(2**57)), 1, 0)
        meeting = generator.choice(touched_bytes(a)) - generator.choice(touched_bytes(b))
        b = b._replace(offset=max(-(2**60), min(meeting + generator.randrange(2), 2**60)))
        expected = not set(touched_bytes(a)).isdisjoint(touched_bytes(b))
        assert views_overlap(a, b, compiled=compiled) is expected


@both_forms
@pytest.mark.parametrize("stride", [2**32, -(2**63), 2**70])
def test_views_past_the_limit_are_refused(stride, compiled):
    view = StridedView((2**32 + 1,), (stride,), 1, 0)
    with pytest.raises(OverlapTooHard, match="exceeds"):
        views_overlap(view, view, compiled=compiled)
    with pytest.raises(OverlapTooHard, match="exceeds"):
        self_overlaps(*view[:3], compiled=compiled)


def test_a_long_search_is_finished_or_refused():
    a, b = subset_sum_views(24)
    with pytest.raises(OverlapTooHard, match="30,000 steps"):
        views_overlap(a, b, budget=30_000)
    with pytest.raises(OverlapTooHard):
        self_overlaps(*a[:3], budget=100)
    assert views_overlap(a, b)


def test_malformed_views_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        self_overlaps((2, 2), (8,), 8)
    with pytest.raises(ValueError, match="negative"):
        views_overlap(StridedView((), (), 1, 0), StridedView((-1,), (8,), 8, 0))


def test_small_inputs_never_import_numba():
    program = """
import sys
from gpufake_kernels.overlap import StridedView, self_overlaps, views_overlap
even, odd = (StridedView((4_375_000_000,), (16,), 8, offset) for offset in (0, 8))
print(views_overlap(even, odd), self_overlaps((10**9, 3), (8, 8), 8), "numpy" in sys.modules)
print("numba" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["False", "True", "False", "False"]
