"""What both of CuPy's random interfaces share: seeds, and the launches that fill an array."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import gpufake.rules.cupy.random  # noqa: F401
from gpufake.cupy._core.array import ndarray
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.reads import promise_below
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute, HostArray, known_values
from gpufake.rules.shapes import broadcast_shapes
from gpufake.symbolic.sizes import Shape

#: Takes a NumPy generator and a count, and returns that many numbers.
Sampler: TypeAlias = Callable[[Any, int], Any]

UINT32_MAX = 2**32 - 1


class _Unseeded:
    """Numbers the unseeded generators of a machine, so that they differ but every run repeats."""

    def __init__(self) -> None:
        self.numbers = itertools.count()


class HostSource:
    """Stands in for cuRAND where values are wanted. They are valid, but they are not cuRAND's."""

    def __init__(self, seed: int | None) -> None:
        is_seeded = seed is not None
        if seed is None:
            seed = next(current().runtime.extension(_Unseeded).numbers)
        self._seed = (int(is_seeded), seed)
        self._draws = 0

    def compute(self, sampler: Sampler) -> Compute:
        """The next draw. Its values do not depend on whether earlier ones were computed."""
        self._draws += 1
        seed = (self._draws, *self._seed)

        def fill(out: HostArray) -> None:
            out[...] = np.reshape(sampler(np.random.default_rng(seed), out.size), out.shape)

        return fill


def draw(name: str, out: ndarray, compute: Compute | None = None) -> ndarray:
    launch(infer("cupy.random.draw", name, out._meta), (out,), ndarray, compute)
    return out


def up_to(highest: int) -> Sampler:
    return lambda rng, count: rng.integers(0, highest, count, np.uint64, endpoint=True)


def integer_range(low: Any, high: Any, dtype: Any, *, endpoint: bool = False) -> tuple[int, int]:
    """The lowest and the highest value of an integer draw."""
    lowest, stop = (0, int(low)) if high is None else (int(low), int(high))
    highest = stop if endpoint else stop - 1
    if lowest > highest:
        if not any(isinstance(end, ndarray) and known_values(end) is None for end in (low, high)):
            raise ValueError("low >= high")
        highest = lowest  # A placeholder made the range empty, not the program.
    limits = np.iinfo(dtype)
    if lowest < limits.min or highest > limits.max:
        side = "low" if lowest < limits.min else "high"
        raise ValueError(f"{side} is out of bounds for {np.dtype(dtype).name}")
    return lowest, highest


def bounded(result: ndarray, lowest: int, highest: int) -> ndarray:
    """Record the range of a draw, which bounds the size of a later `bincount` or `repeat`."""
    if lowest >= 0:
        promise_below(result, highest + 1)
    return result


def parameter_shape(*parameters: Any) -> Shape:
    """The size of a draw that is given none. Only device arrays count."""
    shapes = [parameter.shape for parameter in parameters if isinstance(parameter, ndarray)]
    shape = broadcast_shapes(shapes)
    if shape is None:
        raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    return shape
