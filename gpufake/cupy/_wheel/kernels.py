"""The kernel classes that the wheel's own code gets.

Unlike a user's, these kernels are trusted: `const` means what it says, and their faults are not the
program's. So they are compiled only where that gives values (see `sources.py`).
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from gpufake.cupy import _core, _missing
from gpufake.cupy._core import hazards
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.queues import launch_stream
from gpufake.cupy._kernels import arguments, raw
from gpufake.cupy._wheel import host, host_kernels, sources
from gpufake.machine.kernels.launcher import launch_unseen
from gpufake.machine.runtime import current
from gpufake.machine.values import UndefinedValueError, known_values
from gpufake.rules.plan import Plan

#: These hold a program's own code, so they are compiled and checked like its kernels.
_AROUND_USERS_CODE = ("cupyx_scipy_ndimage_generic_", "generic1d_")
#: It races unless a warp runs in step, so here it would give other values than on a GPU.
_NEEDS_LOCKSTEP = "max_len_seq"
#: The places of the arguments that each `cupyx.jit` kernel writes.
_JIT_OUTPUTS = {"_check_prominence_invalid": (4,), "_gammatone_iir_kernel": (2, 3)}


class _StandsForBase(type):
    """The wheel also uses these classes to recognise a user's kernels."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__bases__[-1])


class _OnDemand:
    """Comes before CuPy's class among the bases, to pass on only the launches that are worth it."""

    name: str
    nin: int
    _is_trusted = True

    def _run_source(self, plan: Plan, operands: Sequence[Any], *rest: Any) -> Any:
        run = partial(super()._run_source, plan, operands, *rest)  # type: ignore[misc]
        if not self._is_trusted:
            return run()
        most = current().runtime.limits.storage_bytes
        is_small = all(not each.symbolic and each.nbytes <= most for each in plan.outputs)
        if is_small and sources.can_give_values(operands, operands[: self.nin]):
            made = sources.attempt(self.name, run)
            return None if made is sources.NOT_RUN else made
        return None


class ElementwiseKernel(_OnDemand, _core.ElementwiseKernel, metaclass=_StandsForBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_trusted = not self.name.startswith(_AROUND_USERS_CODE)
        self._on_host = host_kernels.elementwise_form(self.name)
        read = host_kernels.READ_OUTPUTS.get(self.name, ())
        outputs = tuple(replace(each, mutable=each.name in read) for each in self.out_params)
        self._signature = replace(self._signature, outputs=outputs)

    def _check_aliases(self, operands: Sequence[Any]) -> bool:
        """Some are given a part of their output as an input, only to name its type."""
        outputs = [out for out in operands[self.nin :] if isinstance(out, ndarray)]
        return all(hazards.check_output(self.name, out) for out in outputs)


class ReductionKernel(_OnDemand, _core.ReductionKernel, metaclass=_StandsForBase):
    pass


class RawKernel(raw.RawKernel, metaclass=_StandsForBase):
    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], *, shared_mem: Any = 0, stream: Any = None
    ) -> None:
        if self.name.startswith(_AROUND_USERS_CODE):
            super().__call__(grid, block, args, shared_mem=shared_mem, stream=stream)
            return
        # One call passes a bare array. A GPU gets its first element's address, and so all of it.
        args = (args,) if isinstance(args, ndarray) else args
        for argument in args:
            arguments.check_type(argument)

        def run() -> None:
            module = raw._load(self._unit, ())
            symbol = (module.mapping or {}).get(self.name, self.name)
            module.get_function(symbol)(grid, block, args, shared_mem, stream)

        name = self.name.partition("<")[0]
        _launch(name, run, args, _const_parameters(self.code, name), stream)


@lru_cache(maxsize=256)
def _const_parameters(code: str, name: str) -> frozenset[int]:
    """By the first declaration. The others are specialisations of it."""
    found = re.search(rf"__global__[^{{;]*?\b{name}\s*\(([^)]*)\)", code)
    parameters = found[1].split(",") if found else []
    return frozenset(place for place, text in enumerate(parameters) if "const" in text.split())


class RawModule(raw.RawModule):
    def get_function(self, name: str) -> RawKernel:
        """Of a module's many instances of templates, only this one will be compiled."""
        kernel = RawKernel(self.code or "", name)
        wanted = tuple(
            each for each in self._unit.name_expressions if each == name or "<" not in each
        )
        kernel._unit = self._unit._replace(name_expressions=wanted)
        return kernel


class JitKernel:
    """What `cupyx.jit.rawkernel` makes of one of the wheel's functions."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    @cached_property
    def _transpiled(self) -> Any:
        return _missing.own_module("cupyx.jit").rawkernel()(self._function)

    def __call__(self, grid: Any, block: Any, args: Sequence[Any]) -> None:
        name = self._function.__name__
        read_only = set(range(len(args))) - set(_JIT_OUTPUTS[name])
        _launch(name, lambda: self._transpiled(grid, block, args), args, read_only, None)


def _launch(
    name: str, run: Callable[[], None], args: Sequence[Any], read_only: Set[int], stream: Any
) -> None:
    inputs = [arg for place, arg in enumerate(args) if place in read_only]
    can_run = name != _NEEDS_LOCKSTEP and sources.can_give_values(args, inputs)
    if can_run and sources.attempt(name, run) is not sources.NOT_RUN:
        return
    arrays = {place: arg for place, arg in enumerate(args) if isinstance(arg, ndarray)}
    is_const = [place in read_only for place in arrays]
    launch_unseen(name, [*arrays.values()], is_const, launch_stream(stream))
    if sources.is_left_to_scipy() and (form := host_kernels.RAW_FORMS.get(name)):
        _supply(form, args, read_only)


def _supply(form: Callable[..., Any], args: Sequence[Any], read_only: Set[int]) -> None:
    inputs, outputs = [], []
    for place, arg in enumerate(args):
        if isinstance(arg, ndarray) and place not in read_only:
            outputs.append(arg)
        else:
            inputs.append(known_values(arg) if isinstance(arg, ndarray) else arg)
    if all(value is not None for value in inputs):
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


class _SourceUfunc(_core.ufunc):
    """One that SciPy lacks. A call whose arrays have the types of a loop runs its source."""

    _kernels: dict[Any, Callable[[], ElementwiseKernel]]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        types = tuple(each.dtype if isinstance(each, ndarray) else None for each in args)
        if not kwargs and types in self._kernels:
            return self._kernels[types]()(*args)
        return super().__call__(*args, **kwargs)


def create_ufunc(
    name: str, ops: Any, routine: Any = None, preamble: str = "", *rest: Any, **kwargs: Any
) -> _core.ufunc:
    made = _core.create_ufunc(name, ops, routine, preamble, *rest, **kwargs, on_host=LateForm())
    if not name.startswith("cupyx_scipy_interpolate"):
        return made
    function = _SourceUfunc(made._table, made._on_host, doc=made.__doc__ or "")
    function._kernels = {}
    for entry in ops:
        signature, code = entry if isinstance(entry, tuple) else (entry, routine)
        inputs, outputs = ([np.dtype(char) for char in side] for side in signature.split("->"))
        declared = (
            ", ".join(f"{dtype} {stem}{place}" for place, dtype in enumerate(dtypes))
            for stem, dtypes in (("in", inputs), ("out", outputs))
        )
        make = partial(ElementwiseKernel, *declared, code, name, preamble=preamble)
        function._kernels[tuple(inputs)] = cache(make)
    return function


def create_reduction_func(
    name: str, ops: Any, routine: Any = None, *rest: Any, **kwargs: Any
) -> Any:
    return _core.create_reduction_func(name, ops, None, *rest, **kwargs)
