"""`cupy.random.Generator` and its bit generators, whose state is an array in the pool."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from gpufake.cupy._core import copies, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufuncs import add
from gpufake.cupy._routines import creation
from gpufake.cupy.random import _draws
from gpufake.cupy.random._draws import HostSource, Sampler
from gpufake.errors import UnsupportedError
from gpufake.machine import values
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.runtime import current
from gpufake.symbolic.sizes import Symbolic, expect_same

_STATES_PER_MULTIPROCESSOR = 8 * 256
_UNMODELLED = frozenset(
    "beta binomial chisquare dirichlet f gamma geometric hypergeometric logseries poisson power "  # noqa: SIM905
    "standard_gamma".split()
)


class BitGenerator:
    def __init__(self, seed: Any = None) -> None:
        self.lock = threading.Lock()
        if isinstance(seed, ndarray):
            seed = seed.get()
        elif isinstance(seed, Symbolic):
            seed = operator.index(seed)  # type: ignore[arg-type]
        if seed is not None:
            is_sequence = isinstance(seed, np.random.SeedSequence)
            seed = int((seed if is_sequence else np.random.SeedSequence(seed)).generate_state(1)[0])
        self._source = HostSource(seed)
        self._device = current().gpu.index

    def random_raw(self, size: Any = None, output: bool = True) -> ndarray | None:
        raise NotImplementedError("Not implemented in base BitGenerator")


class _CurandGenerator(BitGenerator):
    #: The size of cuRAND's state for one thread.
    _STATE_BYTES: ClassVar[int]

    def __init__(self, seed: Any = None, *, size: int = -1) -> None:
        super().__init__(seed)
        if size < 0:
            size = _STATES_PER_MULTIPROCESSOR * current().gpu.profile.multiprocessors
        self._states = _draws.draw("init_curand", creation.zeros(self._STATE_BYTES * size, np.int8))

    def random_raw(self, size: Any = None, output: bool = True) -> ndarray | None:
        bits = creation.zeros(() if size is None else size, np.int32)
        self._fill("raw", bits, lambda rng, count: rng.integers(-(2**31), 2**31, count))
        return bits if output else None

    def state(self) -> Any:
        self._check_device()
        return self._states.data.ptr

    def _check_device(self) -> None:
        if current().gpu.index != self._device:
            raise RuntimeError("This Generator state is allocated in a different device")

    def _fill(self, name: str, out: ndarray, sampler: Sampler | None = None) -> ndarray:
        self._check_device()
        states = self._states
        plan = infer(
            "cupy.random.draw_with_state", name, out._meta, states._meta, self._STATE_BYTES
        )
        launch(plan, (out, states))
        if sampler is not None:
            # The launch reads states that are never known, so the values are given apart from it.
            alone, compute = (
                infer("cupy.random.draw", name, out._meta),
                self._source.compute(sampler),
            )
            values.update(alone, (out,), compute, (), current().runtime.limits)
        return out


class XORWOW(_CurandGenerator):
    _STATE_BYTES = 48


class MRG32k3a(_CurandGenerator):
    _STATE_BYTES = 48


class Philox4x3210(_CurandGenerator):
    _STATE_BYTES = 64


class Generator:
    """Floating-point draws are unknown. Small integer draws are valid, but not cuRAND's."""

    def __init__(self, bit_generator: Any) -> None:
        self.bit_generator = bit_generator

    def __getattr__(self, name: str) -> Any:
        if name in _UNMODELLED:
            raise UnsupportedError(f"cupy.random.Generator.{name}")
        raise AttributeError(f"'Generator' object has no attribute {name!r}")

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> ndarray:
        _check_out(out, size, dtype)
        return _deliver(self._draw("random_uniform", size, _drawn_as(dtype)), out, dtype)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = np.float64
    ) -> ndarray:
        low, high = array(low, None, None), array(high, None, None)
        size = _draws.parameter_shape(low, high) if size is None else size
        sample = self._draw("random_uniform", size, _drawn_as(dtype))
        low, high = views.broadcast_to(low, sample.shape), views.broadcast_to(high, sample.shape)
        scaled: ndarray = low + (high - low) * sample
        del sample  # CuPy has let go of it before the cast.
        return scaled.astype(dtype, copy=False)

    def standard_normal(
        self, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> ndarray:
        _check_out(out, size, dtype)
        result = ndarray(() if size is None else size, dtype) if out is None else out
        if result.dtype.char not in "fd":
            raise TypeError(f"Unsupported dtype {result.dtype.name} for standard_normal")
        self.bit_generator._fill("standard_normal", result)
        return result

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "inv", out: Any = None
    ) -> ndarray:
        if method == "zig":
            raise NotImplementedError("Ziggurat method is not supported")
        _check_out(out, size, dtype)
        return _deliver(self._draw("exponential", size, np.float64), out, dtype)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> ndarray:
        result: ndarray = self.standard_exponential(size) * scale
        return result

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> ndarray:
        lowest, highest = _draws.integer_range(low, high, dtype, endpoint=endpoint)
        span = highest - lowest
        offsets = self._draw("interval", size, _draws.unsigned_for(span), _draws.up_to(span))
        return _draws.bounded(add(lowest, offsets, dtype=dtype), lowest, highest)

    def _draw(self, name: str, size: Any, dtype: Any, sampler: Sampler | None = None) -> ndarray:
        out = ndarray(() if size is None else size, dtype)
        self.bit_generator._fill(name, out, sampler)
        return out


def _drawn_as(dtype: Any) -> Any:
    return np.float64 if np.dtype(dtype).char == "d" else np.float32


def _check_out(out: Any, size: Any, dtype: Any) -> None:
    if out is None:
        return
    if out.dtype != np.dtype(dtype):
        raise TypeError(
            f"Supplied output array has the wrong type. Expected {np.dtype(dtype)}, got {out.dtype}"
        )
    if not (out._meta.is_surely_contiguous("CF") if isinstance(out, ndarray) else out.flags.forc):
        raise ValueError("Supplied output array is not contiguous, writable or aligned.")
    shape = tuple(size) if isinstance(size, Iterable) else (size,)
    if size is not None and not expect_same(shape, out.shape):
        raise ValueError("size must match out.shape when used together")


def _deliver(sample: ndarray, out: ndarray | None, dtype: Any) -> ndarray:
    """Given `out` and no size, CuPy draws one number and copies it to every element."""
    if out is None:
        return sample.astype(dtype, copy=False)
    copies.elementwise_copy(sample, out)
    return out


def default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    return Generator(seed if isinstance(seed, BitGenerator) else XORWOW(seed))
