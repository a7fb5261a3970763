"""The distributions of `RandomState` that CuPy builds with kernels of its own."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import ElementwiseKernel, builtin_kernel
from gpufake.cupy._core.operands import is_scalar
from gpufake.cupy._core.transfers import array
from gpufake.cupy._core.ufuncs import add, exp, log, multiply, sqrt, tan
from gpufake.cupy._core.ufuncs import power as raised  # CuPy's `power` here is the distribution.
from gpufake.cupy._experimental import warn_experimental
from gpufake.cupy.random import _draws, _samplers
from gpufake.cupy.random._basic import BasicDraws, refuse
from gpufake.cupy.random._covariance import square_root
from gpufake.cupy.random._draws import Sampler
from gpufake.machine.runtime import current
from gpufake.symbolic.sizes import Symbolic, expect

_DISCRETE = ("binomial", "geometric", "hypergeometric", "logseries", "poisson", "zipf")

_laplace = builtin_kernel("cupy_laplace_kernel", "T x, T loc, T scale", "T y", _samplers.laplace)
_gumbel = builtin_kernel("cupy_gumbel_kernel", "T x, T loc, T scale", "T y", _samplers.gumbel)
_triangular = builtin_kernel(
    "cupy_triangular_kernel", "L left, M mode, R right, T x", "T y", _samplers.triangular
)
_wald = builtin_kernel("cupy_wald_scale", "T mean, T scale, T u, T z", "T y", _samplers.wald)


@cache
def _open_interval(on_host: Sampler | None) -> ElementwiseKernel:
    return builtin_kernel("cupy_open_uniform_kernel", "uint64 seed", "Y y", on_host)


@cache
def _sampling_kernel(name: str, parameter_count: int, has_values: bool) -> ElementwiseKernel:
    def on_host(*arguments: Any) -> None:
        *parameters, seed, out = arguments
        _samplers.named(name, np.random.default_rng(int(seed)), out, *parameters)

    inputs = ", ".join([*("A a", "B b", "C c")[:parameter_count], "uint64 seed"])
    return builtin_kernel(f"cupy_{name}_kernel", inputs, "Y y", on_host if has_values else None)


class Distributions(BasicDraws):
    def beta(self, a: Any, b: Any, size: Any = None, dtype: Any = float) -> ndarray:
        return self._sample("beta", size, dtype, a, b)

    def binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
        return self._sample("binomial", size, dtype, n, p)

    def chisquare(self, df: Any, size: Any = None, dtype: Any = float) -> ndarray:
        return self._sample("chisquare", size, dtype, df)

    def dirichlet(self, alpha: Any, size: Any = None, dtype: Any = float) -> ndarray:
        alpha = _on_device(alpha)
        leading = () if size is None else (size,) if _is_integer(size) else size
        result = self._sample("standard_gamma", (*leading, *alpha.shape), dtype, alpha)
        result /= result.sum(-1, keepdims=True)
        return result

    def f(self, dfnum: Any, dfden: Any, size: Any = None, dtype: Any = float) -> ndarray:
        return self._sample("f", size, dtype, dfnum, dfden)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
        return self._gamma(shape, scale, size, dtype)

    def geometric(self, p: Any, size: Any = None, dtype: Any = "l") -> ndarray:
        return self._sample("geometric", size, dtype, p)

    def gumbel(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        loc, scale = (x if is_scalar(x) else array(x, dtype, None) for x in (loc, scale))
        result = self._uniform_bits(_size(size, loc, scale), dtype)
        _gumbel(result, loc, scale, result)
        return result

    def hypergeometric(
        self, ngood: Any, nbad: Any, nsample: Any, size: Any = None, dtype: Any = "l"
    ) -> ndarray:
        for name, count, least in (("ngood", ngood, 0), ("nbad", nbad, 0), ("nsample", nsample, 1)):
            is_number = isinstance(count, int | float | Symbolic)
            if is_number and not expect(count >= least):
                raise ValueError(f"{name} < {least}")
        return self._sample("hypergeometric", size, dtype, ngood, nbad, nsample)

    def laplace(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        loc, scale = array(loc, dtype, None), array(scale, dtype, None)
        result = self._uniform_bits(_size(size, loc, scale), dtype)
        _laplace(result, loc, scale, result)
        return result

    def logistic(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        loc, scale = _on_device(loc), _on_device(scale)
        result = ndarray(_size(size, loc, scale), dtype)
        _open_interval(_draws.if_real(_samplers.open_interval))(self._source.kernel_seed(), result)
        result = (1.0 - result) / result
        log(result, out=result)
        multiply(result, scale, out=result)
        add(result, loc, out=result)
        return result

    def logseries(self, p: Any, size: Any = None, dtype: Any = "l") -> ndarray:
        p = _on_device(p)
        refuse(p <= 0, "p <= 0.0")
        refuse(p >= 1, "p >= 1.0")
        return self._sample("logseries", size, dtype, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
        n, p = _on_device(n), _on_device(p)
        refuse(n <= 0, "n <= 0")
        refuse(p < 0, "p < 0")
        refuse(p > 1, "p > 1")
        return self.poisson(self._gamma(n, (1 - p) / p, size, float, is_hidden=True), dtype=dtype)

    def noncentral_chisquare(
        self, df: Any, nonc: Any, size: Any = None, dtype: Any = float
    ) -> ndarray:
        df, nonc = _on_device(df), _on_device(nonc)
        refuse(df <= 0, "df <= 0")
        refuse(nonc < 0, "nonc < 0")
        return self._sample("noncentral_chisquare", size, dtype, df, nonc)

    def noncentral_f(
        self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None, dtype: Any = float
    ) -> ndarray:
        dfnum, dfden, nonc = map(_on_device, (dfnum, dfden, nonc))
        refuse(dfnum <= 0, "dfnum <= 0")
        refuse(dfden <= 0, "dfden <= 0")
        refuse(nonc < 0, "nonc < 0")
        return self._sample("noncentral_f", size, dtype, dfnum, dfden, nonc)

    def pareto(self, a: Any, size: Any = None, dtype: Any = float) -> ndarray:
        a = _on_device(a)
        sample = self._uniform_bits(_size(size, a), dtype)
        log(sample, out=sample)
        exp(-sample / a, out=sample)
        result: ndarray = sample - 1
        return result

    def poisson(self, lam: Any = 1.0, size: Any = None, dtype: Any = "l") -> ndarray:
        return self._sample("poisson", size, dtype, lam)

    def power(self, a: Any, size: Any = None, dtype: Any = float) -> ndarray:
        a = _on_device(a)
        refuse(a < 0, "a < 0")
        return to_power_distribution(self.standard_exponential(_size(size, a), dtype), a)

    def rayleigh(self, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
        scale = _on_device(scale)
        refuse(scale < 0, "scale < 0")
        result = self._uniform_bits(_size(size, scale), dtype)
        log(result, out=result)
        multiply(result, -2.0, out=result)
        sqrt(result, out=result)
        multiply(result, scale, out=result)
        return result

    def standard_cauchy(self, size: Any = None, dtype: Any = float) -> ndarray:
        sample = self.uniform(size=size, dtype=dtype)
        result: ndarray = tan(np.pi * (sample - 0.5))
        return result

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = float) -> ndarray:
        return self._sample("standard_gamma", size, dtype, shape)

    def standard_t(self, df: Any, size: Any = None, dtype: Any = float) -> ndarray:
        return self._sample("standard_t", size, dtype, df)

    def triangular(
        self, left: Any, mode: Any, right: Any, size: Any = None, dtype: Any = float
    ) -> ndarray:
        left, mode, right = map(_on_device, (left, mode, right))
        refuse(left > mode, "left > mode")
        refuse(mode > right, "mode > right")
        refuse(left == right, "left == right")
        result = self.random_sample(_size(size, left, mode, right), dtype)
        _triangular(left, mode, right, result, result)
        return result

    def vonmises(self, mu: Any, kappa: Any, size: Any = None, dtype: Any = float) -> ndarray:
        return self._sample("vonmises", size, dtype, mu, kappa)

    def wald(self, mean: Any, scale: Any, size: Any = None, dtype: Any = float) -> ndarray:
        mean, scale = array(mean, dtype, None), array(scale, dtype, None)
        size = _size(size, mean, scale)
        result = self.normal(size=size, dtype=dtype)
        _wald(mean, scale, self.random_sample(size, dtype), result, result)
        return result

    def weibull(self, a: Any, size: Any = None, dtype: Any = float) -> ndarray:
        a = _on_device(a)
        refuse(a < 0, "a < 0")
        result = self.standard_exponential(_size(size, a), dtype)
        raised(result, 1.0 / a, out=result)
        return result

    def zipf(self, a: Any, size: Any = None, dtype: Any = int) -> ndarray:
        a = _on_device(a)
        refuse(a <= 1.0, "'a' must be a valid float > 1.0")
        return self._sample("zipf", size, dtype, a)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: Any = "ignore",
        tol: Any = 1e-08,
        method: Any = "cholesky",
        dtype: Any = float,
    ) -> ndarray:
        warn_experimental("cupy.random.RandomState.multivariate_normal")
        mean, cov = array(mean, dtype, None), array(cov, dtype, None)
        if mean.ndim != 1:
            raise ValueError("mean must be 1 dimensional")
        if cov.ndim != 2 or not expect(cov.shape[0] == cov.shape[1]):
            raise ValueError("cov must be 2 dimensional and square")
        if not expect(mean.size == cov.shape[0]):
            raise ValueError("mean and cov must have same length")
        shape = (*(() if size is None else (size,) if _is_integer(size) else size), mean.size)
        root, *_held = square_root(cov, method, check_valid, tol)
        result: ndarray = root.dot(self.standard_normal(shape, dtype).reshape(-1, mean.size).T).T
        result += mean
        result.shape = shape
        return result

    def _gamma(
        self, shape: Any, scale: Any, size: Any, dtype: Any, is_hidden: bool = False
    ) -> ndarray:
        shape, scale = _on_device(shape), _on_device(scale)
        size = _size(size, shape, scale)
        result = self._sample("standard_gamma", size, dtype, shape, is_hidden=is_hidden)
        result *= scale
        return result

    def _sample(
        self, name: str, size: Any, dtype: Any, *parameters: Any, is_hidden: bool = False
    ) -> ndarray:
        arrays = list(map(_on_device, parameters))
        result = ndarray(_size(size, *arrays), dtype)
        has_values = is_hidden or name in _DISCRETE or current().runtime.limits.is_real
        _sampling_kernel(name, len(arrays), has_values)(*arrays, self._source.kernel_seed(), result)
        return result


def to_power_distribution(exponentials: ndarray, a: ndarray) -> ndarray:
    """In place."""
    exp(-exponentials, out=exponentials)
    add(1, -exponentials, out=exponentials)
    raised(exponentials, 1.0 / a, out=exponentials)
    return exponentials


def _on_device(parameter: Any) -> ndarray:
    return array(parameter, None, None)


def _size(size: Any, *parameters: Any) -> Any:
    return _draws.parameter_shape(*parameters) if size is None else size


def _is_integer(size: Any) -> bool:
    return isinstance(size, int | np.integer | Symbolic)
