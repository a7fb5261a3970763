"""The functions of `cupy.random`, which draw from the current device's default state."""

from __future__ import annotations

from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.cupy.random._state import get_random_state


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
