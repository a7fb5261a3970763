"""Times each stride routine uncompiled and compiled: python benchmarks/stride_kernels.py

Both forms go through the public function, so checks and conversions count. Compilation does not.
"""

from __future__ import annotations

import random
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpufake_kernels.overlap import StridedView, self_overlaps, views_overlap

Case = tuple[str, Callable[..., object]]

SIDE = 93_540  # A square float64 matrix of 70 GB.


def overlap_cases() -> Iterator[Case]:
    row = 8 * SIDE
    even = StridedView((SIDE * SIDE // 2,), (16,), 8, 0)
    left = StridedView((SIDE, SIDE // 2), (row, 8), 8, 0)
    right = left._replace(offset=row // 2)
    interior = StridedView((SIDE - 2, SIDE - 2), (row, 8), 8, row + 8)
    diagonal = StridedView((SIDE,), (row + 8,), 8, 0)
    corner = right._replace(shape=(SIDE // 2, SIDE // 2))
    yield "interleaved, 70 GB", partial(views_overlap, even, even._replace(offset=8))
    yield "column blocks, 70 GB", partial(views_overlap, left, right)
    yield "stencil shift, 70 GB", partial(views_overlap, interior, interior._replace(offset=8))
    yield "diagonal and block, 70 GB", partial(views_overlap, diagonal, corner)
    yield "self overlap, 70 GB", partial(self_overlaps, *interior[:3])

    generator = random.Random(0)
    strides = tuple(generator.randrange(2**40, 2**41) for _ in range(20))
    scattered = StridedView((2,) * 20, strides, 1, 0)
    byte = StridedView((), (), 1, sum(strides) // 2)
    yield "overlap, 20 unrelated strides", partial(views_overlap, scattered, byte)
    yield "self overlap, 13 unrelated strides", partial(self_overlaps, (2,) * 13, strides[:13], 1)


def best_seconds(call: Callable[[], object]) -> float:
    # Processor time, so that other work on the machine matters less.
    timer = timeit.Timer(call, timer=time.process_time)
    calls = max(1, int(0.02 / max(timer.timeit(1), 1e-5)))
    return min(timer.repeat(5, calls)) / calls


def main() -> None:
    print(f"{'case':36}{'uncompiled, us':>16}{'compiled, us':>14}{'ratio':>9}")
    for name, call in overlap_cases():
        np.testing.assert_equal(call(compiled=True), call(compiled=False))
        uncompiled = best_seconds(partial(call, compiled=False))
        compiled = best_seconds(partial(call, compiled=True))
        ratio = uncompiled / compiled
        print(f"{name:36}{uncompiled * 1e6:16,.1f}{compiled * 1e6:14,.1f}{ratio:8.1f}x")


if __name__ == "__main__":
    main()
