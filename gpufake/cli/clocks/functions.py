"""Replaces the functions of `time`. Each answers according to the module that calls it."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import time
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from gpufake.cli.clocks import callers
from gpufake.cli.clocks.program_clock import ProgramClock

_CLOCKS = ("time", "perf_counter", "monotonic")
_METH_VARARGS = 1


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def replace(clock: ProgramClock) -> None:
    stand_ins = {"sleep": _sleep(clock)}
    for name in _CLOCKS:
        offset = getattr(time, f"{name}_ns")() - time.monotonic_ns()
        stand_ins[name] = _reader(clock, getattr(time, name), offset, in_seconds=True)
        name += "_ns"
        stand_ins[name] = _reader(clock, getattr(time, name), offset, in_seconds=False)
    replacements = {}
    for name, stand_in in stand_ins.items():
        real = getattr(time, name)
        replacements[id(real)] = real, _built_in(real, stand_in)
        setattr(time, name, replacements[id(real)][1])
    _rebind(replacements)
    _count_expired_waits(clock)


def _reader(
    clock: ProgramClock, real: Callable[[], float], offset: int, *, in_seconds: bool
) -> Callable[..., Any]:
    # Finalisers still read clocks once Python has cleared this module's globals.
    is_finalizing, get_frame, monotonic_ns = sys.is_finalizing, sys._getframe, time.monotonic_ns
    at_shutdown: list[int] = []

    def read() -> float:
        if is_finalizing():
            at_shutdown[:] = at_shutdown or [clock.latest() - monotonic_ns()]
            now = offset + at_shutdown[0] + monotonic_ns()
        elif callers.is_told_modelled_time(get_frame().f_back):
            now = offset + clock.now()
        else:
            return real()
        return now / 1e9 if in_seconds else now

    return read


def _sleep(clock: ProgramClock) -> Callable[..., Any]:
    real, is_finalizing = time.sleep, sys.is_finalizing

    def sleep(seconds: float) -> None:
        if is_finalizing() or not callers.is_told_modelled_time(sys._getframe().f_back):
            real(seconds)
            return
        finish = clock.pause(may_linger=True)
        real(seconds)
        finish(float(seconds))

    return sleep


def _count_expired_waits(clock: ProgramClock) -> None:
    """`Event.wait`, `Queue.get` and `Future.result` all wait here, and often stand for a sleep."""
    real, is_finalizing = threading.Condition.wait, sys.is_finalizing

    @functools.wraps(real)
    def wait(self: threading.Condition, timeout: float | None = None) -> bool:
        if timeout is None or timeout <= 0 or is_finalizing():
            return real(self, timeout)
        if not callers.is_told_modelled_time(callers.past_standard_library(sys._getframe().f_back)):
            return real(self, timeout)
        finish = clock.pause(may_linger=False)  # It ends with the condition's lock held.
        if not (is_notified := real(self, timeout)):
            finish(timeout)
        return is_notified

    threading.Condition.wait = wait  # type: ignore[method-assign]


def _built_in(real: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """A built-in function of `time` that calls `function`.

    A Python function would be bound when it is a class's attribute, and Dynamo would trace into it.
    """
    # With a module as its `__self__`, a built-in is shown and pickled by its name.
    owner = type("module", (ModuleType,), {"__call__": staticmethod(function)})("time")
    call = ctypes.cast(ctypes.pythonapi.PyObject_CallObject, ctypes.c_void_p)
    definition = _MethodDef(
        real.__name__.encode(), call, _METH_VARARGS, (real.__doc__ or "").encode()
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Python keeps only its address.
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return make(ctypes.addressof(definition), owner, "time")


def _rebind(replacements: dict[int, tuple[Any, Any]]) -> None:
    """A child process may have run `from time import ...` before it imported PyTorch or CuPy."""

    def replaced(value: Any) -> Any:
        return replacements[id(value)][1] if id(value) in replacements else value

    def rebind_defaults(value: Any) -> None:
        if type(value) is FunctionType and value.__defaults__:
            value.__defaults__ = tuple(map(replaced, value.__defaults__))

    for module in list(sys.modules.values()):
        if type(module) is not ModuleType or not callers.is_modelled(names := vars(module)):
            continue
        for name, value in list(names.items()):
            if id(value) in replacements:
                names[name] = replaced(value)
            rebind_defaults(vars(value).get("__init__") if type(value) is type else value)
