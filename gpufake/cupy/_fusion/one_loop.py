"""Fusing ufuncs, with at most one reduction among them, into a kernel with no temporaries."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import Any

import numpy as np

from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.elementwise import UncompiledKernel
from gpufake.cupy._core.fusing import tracing
from gpufake.cupy._core.operands import interleave
from gpufake.cupy._core.reduction import (
    SimpleReductionKernel,
    UncompiledReduction,
    _as_rows,
    host_cast,
)
from gpufake.cupy._core.ufunc import ufunc
from gpufake.cupy._fusion.values import Traced, UfuncStep, scalar_dtype, scalar_type, split_operands
from gpufake.machine.values import HostArray, UndefinedValueError, assign
from gpufake.meta.dtypes import DType
from gpufake.rules.cupy.loops import Scalar, check_cast, pick_loop
from gpufake.rules.cupy.reduction import KernelCall

_SCALAR_RANK = -1


class _Register(Traced):
    """A variable of the kernel. It has a rank but no shape: the arguments broadcast as one."""

    def __init__(self, dtype: DType, ndim: int, *, is_reduced: bool = False) -> None:
        super().__init__(dtype, ndim, is_array=ndim != _SCALAR_RANK)
        self.is_reduced = is_reduced
        self.is_written = False
        #: What the choice of a typed loop is told.
        self.operand: DType | Scalar = dtype


@cache
def _yielding(dtype: DType, kind: type) -> Scalar:
    return Scalar(dtype, kind, always_yields=True)


class _Tracer:
    def __init__(self) -> None:
        self.parameters: list[_Register] = []
        self.constants: list[tuple[_Register, Any]] = []
        self.before: list[UfuncStep] = []
        self.after: list[UfuncStep] = []
        #: The kernel, its input and its result.
        self.reduction: tuple[SimpleReductionKernel, _Register, _Register] | None = None
        self.options: dict[str, Any] = {}
        self.results: list[_Register] = []

    def _new(self, dtype: DType, ndim: int) -> _Register:
        return _Register(dtype, ndim, is_reduced=self.reduction is not None)

    def _scalar(self, value: Any) -> _Register:
        register = self._new(scalar_dtype(value), _SCALAR_RANK)
        register.operand = _yielding(register.type, scalar_type(value))
        return register

    def parameter(self, arg: Any) -> _Register:
        is_array = isinstance(arg, ndarray)
        register = self._new(arg._layout.dtype, arg.ndim) if is_array else self._scalar(arg)
        self.parameters.append(register)
        return register

    def register(self, value: Any) -> _Register:
        if not isinstance(value, _Register):
            self.constants.append((self._scalar(value), value))
            return self.constants[-1][0]
        if value.is_reduced != (self.reduction is not None):
            raise ValueError("one loop cannot use values from both sides of a reduction")
        return value

    def call_ufunc(self, function: ufunc, /, *args: Any, **kwargs: Any) -> Any:
        inputs, outs = (
            list(map(self.register, side)) for side in split_operands(function, args, kwargs)
        )
        ndim = max(each.ndim for each in inputs)
        if not all(out.is_array and out.ndim >= ndim for out in outs):
            raise ValueError("non-broadcastable output operand")
        loop = pick_loop(function._table, None, *(each.operand for each in inputs))
        for dtype, out in zip(loop.outputs, outs, strict=False):
            check_cast(dtype, out.type, "same_kind")
            out.is_written = True
        outs += [self._new(dtype, ndim) for dtype in loop.outputs[len(outs) :]]
        steps = self.before if self.reduction is None else self.after
        steps.append(UfuncStep(function, loop, inputs, outs))
        return outs[0] if len(outs) == 1 else tuple(outs)

    def call_reduction(
        self, kernel: SimpleReductionKernel, a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any
    ) -> _Register:
        """CuPy ignores `dtype` here."""
        if keepdims or self.reduction is not None or not isinstance(a, _Register):
            raise NotImplementedError("one loop cannot make this reduction")
        count = len(axis) if isinstance(axis, tuple | list) else 1
        ndim = 0 if axis is None else max(a.ndim, 0) - count
        if ndim < 0:
            raise np.exceptions.AxisError(axis, a.ndim)
        result_type = pick_loop(kernel._table, None, a.type).outputs[0]
        result = _Register(result_type, ndim or _SCALAR_RANK, is_reduced=True)
        self.reduction, self.options = (kernel, a, result), {"axis": axis, "out": out}
        return result

    def is_computable(self) -> bool:
        return all(step.function._on_host for step in (*self.before, *self.after))

    def evaluate(self, arrays: Sequence[HostArray], axes: tuple[int, ...] = ()) -> None:
        """Takes the kernel's arguments and then its outputs, on the host."""
        inputs, outputs = arrays[: len(self.parameters)], arrays[len(self.parameters) :]
        values = {
            id(register): np.asarray(value)
            for register, value in (*zip(self.parameters, inputs, strict=True), *self.constants)
        }
        if self.reduction is None:
            _run(self.before, values, {id(each) for each in self.parameters})
        else:  # CuPy passes arguments by value to a reduction, so writes to them are lost.
            _run(self.before, values)
            kernel, source, result = self.reduction
            assert kernel._on_host is not None
            whole = np.broadcast_to(values[id(source)], np.broadcast_shapes(*map(np.shape, inputs)))
            reduced = kernel._on_host(result.dtype, _as_rows(whole, axes))
            values[id(result)] = host_cast(reduced, result.dtype)
            _run(self.after, values)
        for register, target in zip(self.results, outputs, strict=True):
            assign(target, values[id(register)])


def _run(
    steps: Sequence[UfuncStep], values: dict[int, HostArray], in_memory: Container[int] = ()
) -> None:
    """Registers `in_memory` are written at once, since two arguments may be one array."""
    for step in steps:
        results = step.compute(lambda register: values[id(register)])
        for out, result in zip(step.outputs, results, strict=True):
            if id(out) in in_memory:
                target = values[id(out)]
                if np.broadcast_shapes(target.shape, result.shape) != target.shape:
                    raise UndefinedValueError("several threads write each element of an argument")
                assign(target, result)
            elif result.dtype != out.dtype or _may_alias(result, step, values):
                values[id(out)] = host_cast(result, out.dtype)
            else:
                values[id(out)] = result


def _may_alias(result: HostArray, step: UfuncStep, values: dict[int, HostArray]) -> bool:
    return any(np.may_share_memory(result, values[id(each)]) for each in step.inputs)


class _FusedReduction(UncompiledReduction):
    _tracer: _Tracer

    def _evaluate(self, call: KernelCall, scalars: Sequence[Any], *arrays: HostArray) -> None:
        self._tracer.evaluate(interleave(scalars, arrays), call.axes)


def trace(func: Callable[..., Any], name: str, args: Sequence[Any]) -> Callable[..., Any]:
    """The kernel, which takes the function's arguments. Raises if one loop is not enough."""
    tracer = _Tracer()
    with tracing(tracer):
        returned = func(*(None if arg is None else tracer.parameter(arg) for arg in args))
    items = returned if isinstance(returned, tuple) else (returned,)
    if not all(item is None or isinstance(item, _Register) for item in items):
        raise TypeError(f"a fused function cannot return {returned!r}")
    tracer.results = [tracer.register(item) for item in items if item is not None]

    may_write = tracer.reduction is None
    inputs = ", ".join(
        f"{'_non_const ' * (may_write and each.is_written)}{each.dtype} in{position}"
        for position, each in enumerate(tracer.parameters)
    )
    outputs = ", ".join(f"{each.dtype} out{i}" for i, each in enumerate(tracer.results))
    kernel: UncompiledKernel | _FusedReduction
    if tracer.reduction is None:
        is_tuple = isinstance(returned, tuple)
        kernel = UncompiledKernel(
            inputs, outputs, "", name, no_return=returned is None, return_tuple=is_tuple
        )
    else:
        identity = tracer.reduction[0].identity or None
        kernel = _FusedReduction(inputs, outputs, "", "", "", identity, name, reduce_type="")
        kernel._tracer = tracer
    if tracer.is_computable():
        kernel._on_host = lambda *arrays: tracer.evaluate(arrays)
    return lambda *args: kernel(*[arg for arg in args if arg is not None], **tracer.options)
