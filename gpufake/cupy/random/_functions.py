"""The functions of `cupy.random`, which draw from the current device's default state."""

from __future__ import annotations

import builtins
from math import prod
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import builtin_kernel
from gpufake.cupy._experimental import warn_experimental
from gpufake.cupy._routines import creation
from gpufake.cupy.random import _samplers
from gpufake.cupy.random._state import get_random_state
from gpufake.symbolic.sizes import Symbolic

_tally = builtin_kernel(
    "cupy_random_multinomial", "int64 x, int32 n", "raw U counts", _samplers.tally
)


def seed(seed: Any = None) -> None:
    get_random_state().seed(seed)


def rand(*size: Any, **kwarg: Any) -> ndarray:
    return get_random_state().rand(*size, **kwarg)


def randn(*size: Any, **kwarg: Any) -> ndarray:
    return get_random_state().randn(*size, **kwarg)


def random_sample(size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().random_sample(size, dtype)


random = ranf = sample = random_sample


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().uniform(low, high, size, dtype)


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().normal(loc, scale, size, dtype)


def standard_normal(size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().standard_normal(size, dtype)


def lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().lognormal(mean, sigma, size, dtype)


def exponential(scale: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().exponential(scale, size, dtype)


def standard_exponential(size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().standard_exponential(size, dtype)


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = "l") -> ndarray:
    return get_random_state().randint(low, high, size, dtype)


def choice(a: Any, size: Any = None, replace: Any = True, p: Any = None) -> ndarray:
    return get_random_state().choice(a, size, replace, p)


def permutation(a: Any) -> Any:
    return get_random_state().permutation(a)


def shuffle(a: Any) -> None:
    get_random_state().shuffle(a)


def beta(a: Any, b: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().beta(a, b, size, dtype)


def binomial(n: Any, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
    return get_random_state().binomial(n, p, size, dtype)


def chisquare(df: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().chisquare(df, size, dtype)


def dirichlet(alpha: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().dirichlet(alpha, size, dtype)


def f(dfnum: Any, dfden: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().f(dfnum, dfden, size, dtype)


def gamma(shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().gamma(shape, scale, size, dtype)


def geometric(p: Any, size: Any = None, dtype: Any = "l") -> ndarray:
    return get_random_state().geometric(p, size, dtype)


def gumbel(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().gumbel(loc, scale, size, dtype)


def hypergeometric(
    ngood: Any, nbad: Any, nsample: Any, size: Any = None, dtype: Any = "l"
) -> ndarray:
    return get_random_state().hypergeometric(ngood, nbad, nsample, size, dtype)


def laplace(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().laplace(loc, scale, size, dtype)


def logistic(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().logistic(loc, scale, size, dtype)


def logseries(p: Any, size: Any = None, dtype: Any = "l") -> ndarray:
    return get_random_state().logseries(p, size, dtype)


def negative_binomial(n: Any, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
    return get_random_state().negative_binomial(n, p, size, dtype)


def noncentral_chisquare(df: Any, nonc: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().noncentral_chisquare(df, nonc, size, dtype)


def noncentral_f(
    dfnum: Any, dfden: Any, nonc: Any, size: Any = None, dtype: Any = float
) -> ndarray:
    return get_random_state().noncentral_f(dfnum, dfden, nonc, size, dtype)


def pareto(a: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().pareto(a, size, dtype)


def poisson(lam: Any = 1.0, size: Any = None, dtype: Any = "l") -> ndarray:
    return get_random_state().poisson(lam, size, dtype)


def power(a: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().power(a, size, dtype)


def rayleigh(scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().rayleigh(scale, size, dtype)


def standard_cauchy(size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().standard_cauchy(size, dtype)


def standard_gamma(shape: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().standard_gamma(shape, size, dtype)


def standard_t(df: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().standard_t(df, size, dtype)


def triangular(left: Any, mode: Any, right: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().triangular(left, mode, right, size, dtype)


def vonmises(mu: Any, kappa: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().vonmises(mu, kappa, size, dtype)


def wald(mean: Any, scale: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().wald(mean, scale, size, dtype)


def weibull(a: Any, size: Any = None, dtype: Any = float) -> ndarray:
    return get_random_state().weibull(a, size, dtype)


def zipf(a: Any, size: Any = None, dtype: Any = int) -> ndarray:
    return get_random_state().zipf(a, size, dtype)


def multivariate_normal(
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: Any = "ignore",
    tol: Any = 1e-08,
    method: Any = "cholesky",
    dtype: Any = float,
) -> ndarray:
    warn_experimental("cupy.random.multivariate_normal")
    return get_random_state().multivariate_normal(mean, cov, size, check_valid, tol, method, dtype)


def random_integers(low: Any, high: Any = None, size: Any = None) -> ndarray:
    return randint(1, low + 1, size) if high is None else randint(low, high + 1, size)


def multinomial(n: Any, pvals: Any, size: Any = None) -> ndarray:
    runs = () if size is None else (size,) if isinstance(size, int | Symbolic) else tuple(size)
    counts = creation.zeros((*runs, len(pvals)), "l")
    if not counts._layout.is_empty:
        picks = choice(len(pvals), n * prod(runs), p=pvals)
        _tally(picks, n, counts)
    return counts


def bytes(length: Any) -> builtins.bytes:
    """These come from NumPy's global state, as they do in CuPy."""
    return np.random.bytes(length)
