"""Decides whether one of the wheel's kernels is compiled and run, which is done only for values."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gpufake.cupy._core.array import ndarray
from gpufake.errors import UnsupportedError
from gpufake.machine import computation, deferral
from gpufake.machine.kernels import nvrtc, trust
from gpufake.machine.runtime import current
from gpufake.machine.values import may_be_known
from gpufake.meta.storage import UNWRITTEN
from gpufake.rules.cupy.compiling import CompileException


class _Thread(threading.local):
    is_left_to_scipy = False


_thread = _Thread()
NOT_RUN = object()


@contextmanager
def left_to_scipy(is_left: bool) -> Iterator[None]:
    """For the steps of a function, according to whether SciPy will give its result."""
    before, _thread.is_left_to_scipy = _thread.is_left_to_scipy, is_left
    try:
        yield
    finally:
        _thread.is_left_to_scipy = before


def is_left_to_scipy() -> bool:
    return _thread.is_left_to_scipy


def can_give_values(operands: Iterable[Any], inputs: Iterable[Any]) -> bool:
    """`inputs` are those of the operands that the kernel surely reads."""
    context = current()
    if _thread.is_left_to_scipy or context.capturing or not context.runtime.compiles_kernels:
        return False
    arrays = [each for each in operands if isinstance(each, ndarray)]
    limits = context.runtime.limits
    if any(each._layout.symbolic or not may_be_known(each._storage, limits) for each in arrays):
        return False
    return not any(_is_unknown(each) for each in inputs if isinstance(each, ndarray))


def _is_unknown(array: ndarray) -> bool:
    storage = array._storage
    deferral.settle(storage)
    if storage.assumption is not None:
        return True
    return storage.cause not in (None, UNWRITTEN) and computation.cause_of(array) is not None


def attempt(name: str, run: Callable[[], Any]) -> Any:
    """What `run` gives, or NOT_RUN if the kernel cannot be run and its results may be unknown."""
    try:
        nvrtc.header_folder()
        with trust.trusting():
            return run()
    except nvrtc.MissingCompilerError as error:
        obstacle = str(error)
    except CompileException as error:
        lines = str(error).splitlines()
        obstacle = f"it did not compile: {next((e for e in lines if 'error' in e), error)}"
    except UnsupportedError as error:
        obstacle = str(error).removeprefix("unsupported: ")
    if current().runtime.limits.is_real:
        raise UnsupportedError(f"the values of CuPy's kernel {name}", obstacle)
    return NOT_RUN
