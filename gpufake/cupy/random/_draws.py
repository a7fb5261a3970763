"""What both of CuPy's random interfaces share: seeds, and the launches that fill an array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import gpufake.rules.cupy.random  # noqa: F401
from gpufake.cupy._core.array import ndarray
from gpufake.cupy.random import _samplers
from gpufake.machine.computation import overwrites
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.reads import promise_below
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute, HostArray, known_values
from gpufake.rules.shapes import broadcast_shapes
from gpufake.symbolic.sizes import Shape, Size, Symbolic, assume_or_false, expect, known_true

#: Takes a NumPy generator, the array to fill, and the values of any parameters.
Sampler: TypeAlias = Callable[..., object]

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

    def compute(self, sampler: Sampler | None) -> Compute | None:
        """The next draw. Its values do not depend on whether earlier ones were computed."""
        self._draws += 1
        if sampler is None:
            return None
        seed = (self._draws, *self._seed)

        @overwrites
        def fill(out: HostArray, *parameters: HostArray) -> None:
            sampler(np.random.default_rng(seed), out, *parameters)

        return fill

    def floats(self, sampler: Sampler) -> Compute | None:
        """The same, for numbers that only `--values real` gives."""
        return self.compute(if_real(sampler))

    def kernel_seed(self) -> np.uint64:
        """For the next draw, where a kernel takes its seed as an argument."""
        self._draws += 1
        entropy = np.random.SeedSequence((self._draws, *self._seed))
        return np.uint64(entropy.generate_state(1, np.uint64)[0])


def if_real(sampler: Sampler) -> Sampler | None:
    return sampler if current().runtime.limits.is_real else None


def draw(name: str, out: ndarray, compute: Compute | None = None) -> ndarray:
    launch(infer("cupy.random.draw", name, out._layout), (out,), ndarray, compute)
    return out


def up_to(highest: Size) -> Sampler | None:
    """None for a symbol: numbers below one are not known."""
    if isinstance(highest, Symbolic):
        return None
    return partial(_samplers.integers, highest)


def integer_range(low: Any, high: Any, dtype: Any, *, endpoint: bool = False) -> tuple[Size, Size]:
    """The lowest and the highest value of an integer draw."""
    lowest, stop = (0, _as_end(low)) if high is None else (_as_end(low), _as_end(high))
    highest = stop if endpoint else stop - 1
    if not expect(lowest <= highest):
        if not any(isinstance(end, ndarray) and known_values(end) is None for end in (low, high)):
            raise ValueError("low >= high")
        highest = lowest  # A placeholder made the range empty, not the program.
    limits = np.iinfo(dtype)
    for side, fits in (("low", lowest >= limits.min), ("high", highest <= limits.max)):
        # No size overflows 64 bits, so that needs no assertion.
        is_size = side == "high" and limits.bits == 64 and isinstance(highest, Symbolic)
        if not (is_size or expect(fits)):
            raise ValueError(f"{side} is out of bounds for {np.dtype(dtype).name}")
    return lowest, highest


def _as_end(end: Any) -> Size:
    return math.trunc(end) if isinstance(end, Symbolic) else int(end)  # type: ignore[arg-type]


def unsigned_for(span: Size) -> Any:
    """The type of the raw bits that cover a range."""
    return np.uint64 if assume_or_false(span > UINT32_MAX) else np.uint32


def float_dtype(dtype: Any) -> Any:
    if np.dtype(dtype).char not in "fd":
        raise TypeError("cupy.random only supports float32 and float64")
    return dtype


def bounded(result: ndarray, lowest: Size, highest: Size) -> ndarray:
    """Record the range of a draw, which bounds the size of a later `bincount` or `repeat`."""
    if known_true(lowest >= 0):
        promise_below(result, highest + 1)
    return result


def parameter_shape(*parameters: Any) -> Shape:
    """The size of a draw that is given none. Only device arrays count."""
    shapes = [parameter.shape for parameter in parameters if isinstance(parameter, ndarray)]
    shape = broadcast_shapes(shapes)
    if shape is None:
        raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    return shape
