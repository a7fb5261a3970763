"""The kernel classes that the wheel's own code gets.

Unlike a user's, these kernels are trusted: `const` means what it says, their arguments are not
checked, and those whose results steer the wheel's Python code have CPU forms.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gpufake.cupy import _core
from gpufake.cupy._core import hazards
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.queues import launch_stream
from gpufake.cupy._kernels import arguments, raw
from gpufake.cupy._wheel import host, host_kernels
from gpufake.machine.kernels.launcher import launch_unseen
from gpufake.machine.runtime import current
from gpufake.machine.values import UndefinedValueError, known_values


class _StandsForBase(type):
    """The wheel also uses these classes to recognise a user's kernels."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__mro__[1])


class ElementwiseKernel(_core.ElementwiseKernel, metaclass=_StandsForBase):
    _is_compiled = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._on_host = host_kernels.elementwise_form(self.name)
        read = host_kernels.READ_OUTPUTS.get(self.name, ())
        outputs = tuple(replace(each, mutable=each.name in read) for each in self.out_params)
        self._signature = replace(self._signature, outputs=outputs)

    def _check_aliases(self, operands: Sequence[Any]) -> bool:
        """Some are given a part of their output as an input, only to name its type."""
        outputs = [out for out in operands[self.nin :] if isinstance(out, ndarray)]
        return all(hazards.check_output(self.name, out) for out in outputs)


class ReductionKernel(_core.ReductionKernel, metaclass=_StandsForBase):
    _is_compiled = False


class RawKernel(raw.RawKernel, metaclass=_StandsForBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._unit = self._unit._replace(is_compiled=False)

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: Any = 0, stream: Any = None
    ) -> None:
        for argument in args:
            arguments.check_type(argument)
        name = self.name.partition("<")[0]
        read_only = _const_parameters(self.code, name)
        _launch(name, args, [place for place in range(len(args)) if place not in read_only], stream)


@lru_cache(maxsize=256)
def _const_parameters(code: str, name: str) -> frozenset[int]:
    """By the first declaration. The others are specialisations of it."""
    found = re.search(rf"__global__[^{{;]*?\b{name}\s*\(([^)]*)\)", code)
    parameters = found[1].split(",") if found else []
    return frozenset(place for place, text in enumerate(parameters) if "const" in text.split())


class RawModule(raw.RawModule):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._unit = self._unit._replace(is_compiled=False)

    def get_function(self, name: str) -> RawKernel:
        return RawKernel(self.code or "", name)


class JitKernel:
    """What `cupyx.jit.rawkernel` makes of one of the wheel's functions."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._name = function.__name__

    def __call__(self, grid: Any, block: Any, args: Sequence[Any]) -> None:
        _launch(self._name, args, host_kernels.JIT_OUTPUTS[self._name], None)


def _launch(name: str, args: Sequence[Any], written: Sequence[int], stream: Any) -> None:
    arrays = {place: arg for place, arg in enumerate(args) if isinstance(arg, ndarray)}
    inputs = [
        known_values(arg) if place in arrays else arg
        for place, arg in enumerate(args)
        if place not in arrays or place not in written
    ]
    is_const = [place not in written for place in arrays]
    launch_unseen(name, [*arrays.values()], is_const, launch_stream(stream))
    form = host_kernels.RAW_FORMS.get(name)
    if form is None or current().capturing or any(value is None for value in inputs):
        return
    outputs = [array for place, array in arrays.items() if place in written]
    with suppress(UndefinedValueError):
        for array, result in zip(outputs, form(*inputs), strict=True):
            host.supply(array, result)


class LateForm:
    """A ufunc's CPU form. It is chosen once the ufunc has a name in its module."""

    function: Callable[..., Any] | None = None

    def __call__(self, *operands: Any) -> Any:
        if self.function is None:
            raise UndefinedValueError("this ufunc has no CPU form")
        return self.function(*map(_in_double_precision, operands))


def _in_double_precision(operand: Any) -> Any:
    """So that SciPy has a loop for it, and only the result is rounded."""
    if operand.dtype.kind in "biu":
        return operand
    return operand.astype(np.complex128 if operand.dtype.kind == "c" else np.float64, copy=False)


def create_ufunc(*args: Any, **kwargs: Any) -> _core.ufunc:
    return _core.create_ufunc(*args, **kwargs, on_host=LateForm())


def create_reduction_func(
    name: str, ops: Any, routine: Any = None, *rest: Any, **kwargs: Any
) -> Any:
    return _core.create_reduction_func(name, ops, None, *rest, **kwargs)
