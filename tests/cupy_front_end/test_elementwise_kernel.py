import itertools

import numpy as np
import pytest
from support.oracle import assert_like_cupy, sample

SIGNATURES = [
    ("T x, T y", "T z"),
    ("float32 x, S y", "S z"),
    ("T x, int32 y", "T z, int64 w"),
    ("raw T x, T y", "T z"),
    ("raw T x, raw S y", "raw T z"),
    ("T x, S y", "U z"),
    ("T x, T y", ""),
]
ARGUMENTS = [
    lambda xp: sample(xp, (2, 3), "float32", "F"),
    lambda xp: sample(xp, (3,), "int32"),
    lambda xp: sample(xp, (0,), "float32"),
    lambda xp: 2,
    lambda xp: 2**40,
    lambda xp: np.ones(3),
]


@pytest.mark.parametrize("signature", SIGNATURES)
@pytest.mark.parametrize("options", [{}, {"size": 5}])
def test_calls(signature, options):
    for count in (1, 2, 3):
        for makers in itertools.product(ARGUMENTS, repeat=count):

            def program(xp):
                arguments = [make(xp) for make in makers]
                return arguments, xp.ElementwiseKernel(*signature, "", "k")(*arguments, **options)

            assert_like_cupy(program)


@pytest.mark.parametrize(
    ("signature", "options"),
    [
        (("T", "T y"), {}),
        (("const T x", "T y"), {}),
        (("flaot x", "T y"), {}),
        (("T i", "T y"), {}),
        (("T x", "T y"), {"name": "not valid"}),
        (("T x", "T y"), {"no_return": True}),
        (("T x", "T y"), {"return_tuple": True}),
    ],
)
def test_construction(signature, options):
    assert_like_cupy(lambda xp: xp.ElementwiseKernel(*signature, "", **options)(xp.empty(2)))
