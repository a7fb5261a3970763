"""`cupy.random.Generator`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from gpufake.cupy._core import copies, views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufuncs import add
from gpufake.cupy._routines import creation
from gpufake.cupy.random import _draws, _samplers
from gpufake.cupy.random._bit_generators import XORWOW, BitGenerator
from gpufake.cupy.random._distributions import to_power_distribution
from gpufake.cupy.random._draws import Sampler, if_real
from gpufake.symbolic.sizes import Shape, Symbolic, expect, expect_same

#: The size of what the binomial kernel remembers for one thread.
_BINOMIAL_STATE_BYTES = 128


class Generator:
    """Draws that have values are valid and repeatable, but they are not cuRAND's."""

    def __init__(self, bit_generator: Any) -> None:
        self.bit_generator = bit_generator
        self._binomial_state: ndarray | None = None

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> ndarray:
        _check_out(out, size, dtype)
        return _deliver(
            self._draw("random_uniform", size, _drawn_as(dtype), if_real(_samplers.uniform)),
            out,
            dtype,
        )

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = np.float64
    ) -> ndarray:
        low, high = array(low, None, None), array(high, None, None)
        size = _draws.parameter_shape(low, high) if size is None else size
        sample = self._draw("random_uniform", size, _drawn_as(dtype), if_real(_samplers.uniform))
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
        self.bit_generator._fill("standard_normal", result, if_real(_samplers.normal))
        return result

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "inv", out: Any = None
    ) -> ndarray:
        if method == "zig":
            raise NotImplementedError("Ziggurat method is not supported")
        _check_out(out, size, dtype)
        sample = self._draw("exponential", size, np.float64, if_real(_samplers.exponential))
        return _deliver(sample, out, dtype)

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

    def beta(self, a: Any, b: Any, size: Any = None, dtype: Any = np.float64) -> ndarray:
        a = a if isinstance(a, ndarray) else _parameter("a", a)
        b = b if isinstance(b, ndarray) else _parameter("b", b)
        return self._sample("beta", _shape(size, a, b), np.float64, a, b).astype(dtype, copy=False)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> ndarray:
        if not (shape is None or _is_parameter(shape)):
            raise ValueError("shape is required to be a cupy.ndarray or a scalar")
        shape = _parameter("shape", shape)
        size = out.shape if size is None and out is not None else _shape(size, shape)
        _check_out(out, size, dtype, orders="C")
        result = out if out is not None and out.dtype.char == "d" else ndarray(size, np.float64)
        if np.dtype(dtype).char not in "fd":
            raise TypeError(f"Unsupported dtype {np.dtype(dtype).name} for standard_gamma")
        self._sample_into("standard_gamma", result, shape)
        return result if result is out else _deliver(result, out, dtype)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> ndarray:
        size = _draws.parameter_shape(shape, scale) if size is None else size
        result = self.standard_gamma(shape, size)
        result *= scale
        return result

    def chisquare(self, df: Any, size: Any = None) -> ndarray:
        df = _parameter("df", df)
        result = ndarray(_shape(size, df), np.float64)  # CuPy makes this, and never uses it.
        result = self.standard_gamma(views.broadcast_to(df, result.shape) / 2)
        result *= 2
        return result

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> ndarray:
        dfnum, dfden = _parameter("dfnum", dfnum), _parameter("dfden", dfden)
        size = _shape(size, dfnum, dfden)
        ratio: ndarray = (self.chisquare(dfnum, size) * dfden) / (
            self.chisquare(dfden, size) * dfnum
        )
        return ratio

    def dirichlet(self, alpha: Any, size: Any = None) -> ndarray:
        alpha = _parameter("alpha", alpha)
        result = self.standard_gamma(alpha, _shape(size) + alpha.shape)
        result /= result.sum(-1, keepdims=True)
        return result

    def power(self, a: Any, size: Any = None) -> ndarray:
        a = _parameter("a", a)
        return to_power_distribution(self.standard_exponential(_shape(size, a)), a)

    def geometric(self, p: Any, size: Any = None) -> ndarray:
        p = _parameter("p", p)
        return self._sample("geometric", _shape(size, p), np.int64, p)

    def logseries(self, p: Any, size: Any = None) -> ndarray:
        p = _parameter("p", p)
        return self._sample("logseries", _shape(size, p), np.int64, p)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> ndarray:
        lam = _parameter("lam", lam)
        return self._sample("poisson", _shape(size, lam), np.int64, lam)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> ndarray:
        given = {"ngood": ngood, "nbad": nbad, "nsample": nsample}
        for name, count in given.items():
            if _is_parameter(count) and not isinstance(count, ndarray) and not expect(count >= 0):
                raise ValueError(f"{name} < 0")
        counts = [_parameter(name, count, np.int64) for name, count in given.items()]
        return self._sample("hypergeometric", _shape(size, *counts), np.int64, *counts)

    def binomial(self, n: Any, p: Any, size: Any = None) -> ndarray:
        n = _parameter("n", n, np.int64)
        if type(p) is int:
            raise TypeError("p is required to be a cupy.ndarray or a float")
        p = _parameter("p", p)
        result = ndarray(_draws.parameter_shape(n, p) if size is None else size, np.int64)
        if self._binomial_state is None:
            nbytes = _BINOMIAL_STATE_BYTES * self.bit_generator._size
            self._binomial_state = creation.zeros(nbytes, np.int8)
        return self._sample_into("binomial", result, n, p)

    def _sample(self, name: str, size: Any, dtype: Any, *parameters: ndarray) -> ndarray:
        return self._sample_into(name, ndarray(size, dtype), *parameters)

    def _sample_into(self, name: str, out: ndarray, *parameters: ndarray) -> ndarray:
        sampler: Sampler | None = partial(_samplers.named, name)
        if name == "beta" and any(each.dtype != np.float64 for each in parameters):
            sampler = None  # CuPy does not cast these, so its kernel misreads them.
        elif out.dtype.kind == "f":
            sampler = if_real(partial(_samplers.named, name))
        spread = [views.broadcast_to(each, out.shape) for each in parameters]
        self.bit_generator._fill(name, out, sampler, *spread)
        return out

    def _draw(self, name: str, size: Any, dtype: Any, sampler: Sampler | None) -> ndarray:
        out = ndarray(() if size is None else size, dtype)
        self.bit_generator._fill(name, out, sampler)
        return out


def _is_parameter(value: Any) -> bool:
    return isinstance(value, ndarray | Symbolic) or type(value) in (int, float)


def _parameter(name: str, value: Any, dtype: Any = np.float64) -> ndarray:
    """CuPy takes device arrays and Python's numbers here, but not NumPy's."""
    if not _is_parameter(value):
        raise TypeError(f"{name} is required to be a cupy.ndarray or a scalar")
    if isinstance(value, ndarray):
        return value.astype(dtype, copy=False)
    return creation.full((), value, dtype)


def _shape(size: Any, *parameters: ndarray) -> Shape:
    """Only a tuple counts as several sizes."""
    if size is None:
        return _draws.parameter_shape(*parameters)
    return size if isinstance(size, tuple) else (size,)


def _drawn_as(dtype: Any) -> Any:
    return np.float64 if np.dtype(dtype).char == "d" else np.float32


def _check_out(out: Any, size: Any, dtype: Any, orders: str = "CF") -> None:
    if out is None:
        return
    if out.dtype != np.dtype(dtype):
        raise TypeError(
            f"Supplied output array has the wrong type. Expected {np.dtype(dtype)}, got {out.dtype}"
        )
    if not (
        out._layout.is_surely_contiguous(orders) if isinstance(out, ndarray) else out.flags.forc
    ):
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
