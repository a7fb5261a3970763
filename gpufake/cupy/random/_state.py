"""`cupy.random.RandomState`, and each device's default one."""

from __future__ import annotations

import operator
import os
import zlib
from math import prod
from typing import Any, SupportsFloat

import numpy as np

from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufuncs import add, exp, log, multiply
from gpufake.cupy.random import _draws, _integers
from gpufake.cupy.random._draws import HostSource
from gpufake.errors import UnsupportedError
from gpufake.machine.reads import promise_below
from gpufake.machine.runtime import current
from gpufake.machine.values import Compute, known_values
from gpufake.symbolic.sizes import Size, Symbolic, expect, known_true, sym_max

_DEFAULT_METHOD = 100
_UNMODELLED = frozenset(
    "beta binomial chisquare dirichlet f gamma geometric gumbel hypergeometric laplace logistic "  # noqa: SIM905
    "logseries multivariate_normal negative_binomial noncentral_chisquare noncentral_f pareto "
    "poisson power rayleigh standard_cauchy standard_gamma standard_t tomaxint triangular "
    "vonmises wald weibull zipf".split()
)

# cuRAND's interval includes 1, and NumPy's does not.
_exclude_one = builtin_kernel("cupy_random_x_mod_1", "T x", "T y", lambda x, y: np.mod(x, 1, out=y))
_rescale = builtin_kernel("cupy_scale", "T low, T high, T x", "T y", None)


class RandomState:
    """Floating-point draws are unknown. Small integer draws are valid, but not cuRAND's."""

    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self.method = _DEFAULT_METHOD if method is None else method
        self.seed(seed)

    def __getattr__(self, name: str) -> Any:
        if name in _UNMODELLED:
            raise UnsupportedError(f"cupy.random.RandomState.{name}")
        raise AttributeError(f"'RandomState' object has no attribute {name!r}")

    def seed(self, seed: Any = None) -> None:
        if isinstance(seed, np.ndarray):
            seed = zlib.crc32(seed.tobytes())
        elif seed is not None:
            seed = operator.index(seed) if isinstance(seed, Symbolic) else seed  # type: ignore[arg-type]
            if np.asarray(seed).dtype.kind not in "biu":
                raise TypeError("Seed must be an integer.")
            if (seed := int(np.asarray(seed))) < 0:
                raise ValueError("Seed must be an integer between 0 and 2**64 - 1")
        self._source = HostSource(seed)

    # Floating-point draws

    def rand(self, *size: Any, **kwarg: Any) -> ndarray:
        return self.random_sample(size, _only_dtype("rand", kwarg))

    def randn(self, *size: Any, **kwarg: Any) -> ndarray:
        return self.normal(size=size, dtype=_only_dtype("randn", kwarg))

    def random_sample(self, size: Any = None, dtype: Any = float) -> ndarray:
        return _unit_interval(size, dtype)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        low, high = (x if is_scalar(x) else array(x, dtype, None) for x in (low, high))
        result = _unit_interval(_draws.parameter_shape(low, high) if size is None else size, dtype)
        _rescale(low, high, result, result)
        return result

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        size = _draws.parameter_shape(loc, scale) if size is None else size
        if isinstance(scale, ndarray):
            result = _gaussian("curandGenerateNormal", size, dtype)
            multiply(result, scale, out=result)
        elif isinstance(loc, ndarray):
            result = _gaussian("curandGenerateNormal", size, dtype, scale)
        else:
            return _gaussian("curandGenerateNormal", size, dtype, loc, scale)
        add(result, loc, out=result)
        return result

    def standard_normal(self, size: Any = None, dtype: Any = float) -> ndarray:
        return self.normal(size=size, dtype=dtype)

    def lognormal(
        self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        if not (isinstance(mean, ndarray) or isinstance(sigma, ndarray)):
            size = () if size is None else size
            return _gaussian("curandGenerateLogNormal", size, dtype, mean, sigma)
        result = self.normal(mean, sigma, size, dtype)
        exp(result, out=result)
        return result

    def standard_exponential(self, size: Any = None, dtype: Any = float) -> ndarray:
        sample = _uniform_bits(size, dtype)
        result: ndarray = -log(sample, out=sample)
        return result

    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
        scale = array(scale, dtype, None)
        if _checked((scale < 0).any(), "cupy.random.exponential"):
            raise ValueError("scale < 0")
        result = self.standard_exponential(scale.shape if size is None else size, dtype)
        result *= scale
        return result

    # Integers, samples and permutations

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> ndarray:
        between = _integers.between_numbers if is_scalar(low) else _integers.between_arrays
        return between(self._source, low, high, size, dtype)

    def permutation(self, a: Any) -> Any:
        return self._permutation(a) if _is_count(a) else a[self._permutation(_length(a))]

    def shuffle(self, a: Any) -> None:
        if not isinstance(a, ndarray):
            raise TypeError("The array must be cupy.ndarray")
        if not a.ndim:
            raise TypeError("An array whose ndim is 0 is not supported")
        a[:] = a[self._permutation(a.shape[0])]

    def _permutation(self, count: Size) -> ndarray:
        order = _integers.raw_bits(self._source, count, np.int32, 2**31 - 1).argsort()
        promise_below(order, count)
        return order

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> ndarray:
        items, population = _population(a)
        p = None if p is None else _probabilities(p, population)
        if size is None:
            raise NotImplementedError("choice() without specifying size is not supported yet")
        # A size that is no integer is refused only when it is used, after the checks below.
        count: Any = size if is_scalar(size) else prod(views.unpack_sizes(size))
        if not expect((population != 0) | (count <= 0)):
            raise ValueError("a cannot be empty unless no samples are taken")
        if not replace:
            if p is not None:
                raise NotImplementedError("CuPy cannot sample by `p` with replace=False")
            return self._distinct(items, population, count).reshape(size)
        if p is None:
            index = self.randint(0, sym_max(population, 1), size)
        else:
            thresholds = p.cumsum()
            thresholds /= thresholds[-1]
            # These floats never reach the program, so they may have values.
            sample = _unit_interval(size, float, self._source.compute(_unit_floats))
            index = thresholds.searchsorted(sample, side="right")
            promise_below(index, population)
        if items is None:
            return index
        return items[index] if index.ndim else items[index].copy()

    def _distinct(self, items: ndarray | None, population: Size, count: Size) -> ndarray:
        if not expect(count <= population):
            raise ValueError("Cannot take a larger sample than population when 'replace=False'")
        if items is not None:
            shuffled = items.copy()
            self.shuffle(shuffled)
            return shuffled[:count]
        compute = self._source.compute(lambda rng, n: rng.choice(population, n, replace=False))
        compute = None if isinstance(population, Symbolic) else compute
        index = _draws.draw("feistel_bijection_choice", ndarray(count, np.int64), compute)
        promise_below(index, population)
        return index


def _is_count(value: Any) -> bool:
    """CuPy takes NumPy's integers for arrays here, and fails on them."""
    return isinstance(value, int | Symbolic)


def _length(a: Any) -> Size:
    return a.shape[0] if isinstance(a, ndarray) and a.ndim else len(a)


def _only_dtype(function: str, keywords: dict[str, Any]) -> Any:
    if unexpected := sorted(keywords.keys() - {"dtype"}):
        raise TypeError(f"{function}() got unexpected keyword arguments {', '.join(unexpected)}")
    return keywords.get("dtype", float)


def _float_dtype(dtype: Any) -> Any:
    if np.dtype(dtype).char not in "fd":
        raise TypeError("cupy.random only supports float32 and float64")
    return dtype


def _unit_floats(rng: Any, count: int) -> Any:
    return rng.random(count)


def _uniform_bits(size: Any, dtype: Any, compute: Compute | None = None) -> ndarray:
    out = ndarray(() if size is None else size, _float_dtype(dtype))
    return _draws.draw("curandGenerateUniform", out, compute)


def _unit_interval(size: Any, dtype: Any, compute: Compute | None = None) -> ndarray:
    sample = _uniform_bits(size, dtype, compute)
    _exclude_one(sample, sample)
    return sample


def _gaussian(name: str, size: Any, dtype: Any, *numbers: Any) -> ndarray:
    """cuRAND makes these in pairs, so an odd count is a view of an array with one more."""
    dtype, shape = _float_dtype(dtype), views.unpack_sizes(size)
    count = prod(shape)
    # The extra element never takes another block of the pool, so a symbol's parity can stay open.
    is_odd = known_true(count % 2 == 1)
    out = ndarray(count + 1 if is_odd else shape, dtype)
    for number in numbers:
        if isinstance(number, np.ndarray | np.generic):
            float(number)  # NumPy has its own rules for which of its values are real numbers.
        elif not isinstance(number, Symbolic | SupportsFloat):
            raise TypeError(f"must be a real number or a cupy.ndarray, not {type(number).__name__}")
    _draws.draw(name, out)
    return out[:count].reshape(shape) if is_odd else out


def _checked(answer: ndarray, reason: str) -> Any:
    """A value that CuPy waits for only to validate a call. None if it is not known."""
    answer._transfer_to_host(reason)
    known = known_values(answer)
    return None if known is None else known.item()


def _population(a: Any) -> tuple[ndarray | None, Size]:
    """The array to choose from, unless it is a range, and its length."""
    if _is_count(a):
        if not expect(a >= 0):
            raise ValueError("a must be greater than or equal to 0")
        return None, a
    if isinstance(a, ndarray) and not a.ndim:
        raise NotImplementedError("CuPy cannot choose from a 0-d array")
    items = None if a is None else array(a, None, False)
    if items is None or items.ndim != 1:
        raise ValueError("a must be 1-dimensional or an integer")
    return items, items.size


def _probabilities(p: Any, population: Size) -> ndarray:
    weights = array(p)
    if weights.ndim != 1:
        raise ValueError("p must be 1-dimensional")
    if not expect(weights.size == population):
        raise ValueError("a and p must have same size")
    if _checked((weights >= 0).all(), "cupy.random.choice") is False:
        raise ValueError("probabilities are not non-negative")
    total = _checked(weights.sum(), "cupy.random.choice")
    if total is not None and not np.allclose(total, 1):
        raise ValueError("probabilities do not sum to 1")
    return weights


class _DefaultStates(dict[int, RandomState]):
    """One for each machine, by device."""


def get_random_state() -> RandomState:
    context = current()
    states = context.runtime.extension(_DefaultStates)
    if context.gpu.index not in states:
        seed = os.environ.get("CUPY_SEED")
        states.setdefault(context.gpu.index, RandomState(None if seed is None else int(seed)))
    return states[context.gpu.index]


def set_random_state(rs: RandomState) -> None:
    if not isinstance(rs, RandomState):
        raise TypeError(f"Random state must be an instance of RandomState. Actual: {type(rs)}")
    context = current()
    context.runtime.extension(_DefaultStates)[context.gpu.index] = rs
