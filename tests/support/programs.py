"""Tables of one-line programs, written as source so that each test is named by its own text."""

import numpy as np
import pytest

from support.oracle import LAYOUTS, SOME_DTYPES, assert_like_cupy, assert_like_numpy, sample


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def program(source, shape=(3, 4), dtype="float32", layout="C"):
    """Evaluates `source` with `xp`, `np`, a sample array `a`, and `s(...)` to make more.

    `a` is returned too, so that oracles see what aliases it and what was written to it.
    """

    def run(xp):
        a = sample(xp, shape, dtype, layout)
        names = {"xp": xp, "np": np, "a": a, "s": lambda *args: sample(xp, *args)}
        try:
            result = eval(source, names)
        finally:
            names.clear()
        results = result if isinstance(result, list | tuple) else [result]
        return [a, *(each for each in results if each is not None)]

    return run


def assert_like_cupy_on_any_array(source):
    """Over layouts, types and shapes in turn, including those for which the call is invalid."""
    cases = [{"layout": layout} for layout in LAYOUTS]
    cases += [{"dtype": dtype} for dtype in SOME_DTYPES]
    cases += [{"shape": shape} for shape in [(), (4,), (0, 4), (1, 1)]]
    for case in [*cases, {"shape": (2, 3, 4), "layout": "permuted"}]:
        try:
            assert_like_cupy(program(source, **case))
        except AssertionError as error:
            error.add_note(f"with {case}")
            raise


def compare_with_oracles(on_any_array, calls, cupy_only):
    """A test class that compares each program with CuPy, and its values with NumPy's.

    The first table runs on many arrays, and the others once. Those in `cupy_only` are invalid,
    too large to compute, or not what NumPy does.
    """

    class Tables:
        @pytest.mark.parametrize("source", on_any_array)
        def test_layouts_types_and_shapes(self, source):
            assert_like_cupy_on_any_array(source)

        @pytest.mark.parametrize("source", calls + cupy_only)
        def test_calls(self, source):
            assert_like_cupy(program(source))

        @pytest.mark.parametrize("source", on_any_array + calls)
        def test_values(self, source):
            assert_like_numpy(program(source, layout="stepped"))

    return Tables
