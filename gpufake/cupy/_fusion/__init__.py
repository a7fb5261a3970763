"""`cupy.fuse`.

CuPy has two tracers. It tries the one that makes a single loop (`one_loop.py`). Once that fails
on a function, it uses the one that makes several loops in one launch (`many_loops.py`) for good.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.fusing import current_tracer
from gpufake.cupy._fusion import many_loops, one_loop
from gpufake.cupy._fusion.values import scalar_type
from gpufake.errors import UnsupportedError
from gpufake.symbolic.sizes import Symbolic

_ARGUMENT_TYPES = (ndarray, np.generic, int, float, complex, Symbolic, type(None))
_MAX_KERNELS = 256


class Fusion:
    """A function that runs as one kernel when any of its arguments is a device array."""

    def __init__(self, func: Callable[..., Any], name: str | None = None) -> None:
        self.func = func
        self.name = name or func.__name__
        self._kernels: dict[Any, Callable[..., Any]] = {}
        self._needs_many_loops = False

    def __repr__(self) -> str:
        return f"<Fusion '{self.name}'>"

    def clear_cache(self) -> None:
        self._kernels = {}

    def __call__(self, *args: Any) -> Any:
        if current_tracer() is not None or not any(isinstance(arg, ndarray) for arg in args):
            return self.func(*args)
        if not all(isinstance(arg, _ARGUMENT_TYPES) for arg in args):
            types = ", ".join(repr(type(arg)) for arg in args)
            raise TypeError(f"Invalid argument type for '{self.name}': ({types})")
        return self._kernel_for(args)(*args)

    def _kernel_for(self, args: tuple[Any, ...]) -> Callable[..., Any]:
        if not self._needs_many_loops:
            try:
                return self._traced(one_loop.trace, tuple(map(_kind_of, args)), args)
            except UnsupportedError:
                raise
            except Exception:
                self._needs_many_loops = True
        key = tuple(map(_kind_of, args)), many_loops.signature(args)
        return self._traced(many_loops.trace, key, args)

    def _traced(
        self, trace: Callable[..., Any], key: Any, args: tuple[Any, ...]
    ) -> Callable[..., Any]:
        kernel = self._kernels.get(key)
        if kernel is None:
            if len(self._kernels) >= _MAX_KERNELS:
                self.clear_cache()
            kernel = self._kernels[key] = trace(self.func, self.name, args)
        return kernel


def _kind_of(arg: Any) -> Any:
    return (arg._layout.dtype, arg.ndim) if isinstance(arg, ndarray) else scalar_type(arg)


def fuse(*args: Any, **kwargs: Any) -> Any:
    """A decorator, used bare or as `fuse(kernel_name=...)`."""

    def decorate(func: Callable[..., Any], kernel_name: str | None = None) -> Any:
        return functools.update_wrapper(Fusion(func, kernel_name), func)

    if len(args) == 1 and not kwargs and callable(args[0]):
        return decorate(args[0])
    return lambda func: decorate(func, *args, **kwargs)
