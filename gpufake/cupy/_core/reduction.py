"""`cupy.ReductionKernel`, reductions with typed loops, and CUB's reduction routines."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, TypeAlias, cast

import numpy as np

from gpufake.cupy._core import copies, hazards, views
from gpufake.cupy._core._accelerator import uses_cub
from gpufake.cupy._core._scalar import get_typename
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.elementwise import SourceKernel, parse_signature, with_scalars
from gpufake.cupy._core.fusing import TRACERS, current_tracer
from gpufake.cupy._core.operands import (
    as_operand,
    convert_scalars,
    describe,
    has_symbols,
    interleave,
    require_array,
)
from gpufake.cupy._core.queues import launch_stream
from gpufake.cupy._core.ufunc import parse_loops, warn_of_dropped_imaginary
from gpufake.machine.deferral import Later, Spread, deferrable
from gpufake.machine.dispatcher import as_tuple, infer, launch
from gpufake.machine.values import HostArray, assign, check_result
from gpufake.rules.cupy.loops import LoopTable
from gpufake.rules.cupy.reduction import Axis, CubCall, CubRoutine, KernelCall
from gpufake.rules.plan import Plan

#: Takes the result's NumPy dtype and then the inputs, and reduces their last axis.
HostReduction: TypeAlias = Callable[..., Any]
#: The method by which an argument, such as a distributed array, runs a reduction itself.
_OVERRIDE = "__cupy_override_reduction_kernel__"


def as_axis(axis: Any) -> Axis:
    """An `axis` argument in a form that rules can be memoised on."""
    if axis is None or type(axis) is int:
        return axis
    return tuple(map(operator.index, axis)) if hasattr(axis, "__len__") else operator.index(axis)


def host_cast(values: Any, dtype: Any) -> HostArray:
    converted = np.empty(np.shape(values), dtype)
    assign(converted, values)
    return converted


def _as_rows(values: HostArray, axes: tuple[int, ...]) -> HostArray:
    """The axes that stay, then one axis for all that are reduced."""
    kept = [axis for axis in range(values.ndim) if axis not in axes]
    moved = values.transpose(*kept, *axes)
    return moved.reshape(*moved.shape[: len(kept)], prod(moved.shape[len(kept) :]))


def takes_plain_scalars(on_host: HostReduction) -> HostReduction:
    """Marks a CPU form whose scalars are not broadcast, as it needs them even for no elements."""
    on_host.takes_plain_scalars = True  # type: ignore[attr-defined]
    return on_host


def _for_later(plan: Plan, *params: Any) -> Later:
    name = plan.name.partition("_")[2].removesuffix("_with_dtype")
    if name in ("max", "min", "all", "any", "mean"):
        return Later(Spread.SAME, params)
    return Later(Spread.SUMMED if name in ("sum", "count_nonzero") else Spread.VARIED, params)


@deferrable(_for_later, has_plain_params=True)
def _evaluate(on_host: HostReduction, call: KernelCall, *operands: HostArray) -> None:
    *inputs, out = operands
    rows: list[Any] = [_as_rows(each, call.axes) for each in np.broadcast_arrays(*inputs)]
    if hasattr(on_host, "takes_plain_scalars"):
        rows = [x if np.isscalar(x) else row for x, row in zip(inputs, rows, strict=True)]
    dtype = call.result_type.numpy
    _deliver(out, host_cast(on_host(dtype, *rows), dtype))


def _deliver(out: HostArray, result: HostArray) -> None:
    """Only axes of size 1 may differ, which `keepdims` and CUB's flat results add."""
    check_result(out.squeeze(), result.squeeze().shape, out.dtype)
    assign(out, result.reshape(out.shape))


def _written_view(out: ndarray, call: KernelCall) -> ndarray:
    """What the kernel writes when it is given `out`."""
    if call.dense_out is None:
        return out
    if call.restrides_out:
        out._layout = call.dense_out
    return views.view_as(out, call.dense_out, 0, ndarray)


def _optional_array(out: Any) -> ndarray | None:
    return None if out is None else require_array(out, "out")


class SimpleReductionKernel:
    """A reduction of one array, with typed loops. Without `on_host`, its results are unknown."""

    nin = nout = 1

    def __init__(self, table: LoopTable, identity: Any, on_host: HostReduction | None) -> None:
        self.name = self.__name__ = table.name
        self.identity = "" if identity is None else str(identity)
        self._table = table
        self._on_host = on_host
        #: For one that a program made: the kernel of each loop, by its input and result types.
        self._sources: dict[Any, ReductionKernel] = {}
        self._cached_codes: dict[Any, str] = {}

    def __call__(
        self, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> ndarray:
        if TRACERS and (tracer := current_tracer()):
            return cast(ndarray, tracer.call_reduction(self, a, axis, dtype, out, keepdims))
        if type(a) is not ndarray and hasattr(a, _OVERRIDE):
            return cast(ndarray, getattr(a, _OVERRIDE)(self, axis, dtype, out, keepdims))
        array, target = require_array(a), _optional_array(out)
        plan = infer(
            "cupy.reduce",
            self._table,
            uses_cub("reduction"),
            bool(self.identity),
            array._layout,
            as_axis(axis),
            None if dtype is None else as_dtype(dtype),
            None if target is None else target._layout,
            bool(keepdims),
        )
        if plan.detail.drops_imaginary:
            warn_of_dropped_imaginary()
        given = [array] if target is None else [array, _written_view(target, plan.detail)]
        is_sound = target is None or hazards.check_output(self.name, given[1])
        if self._sources and not plan.is_empty:
            given[0] = array.real if plan.detail.input_types[0].kind == "f" else array
            if (ran := self._source_for(plan)._run_source(plan, given, None, is_sound)) is not None:
                return cast(ndarray, ran[0]) if target is None else target
            given[0] = array
        compute = _evaluate if is_sound and self._on_host else None
        made: ndarray = launch(plan, given, ndarray, compute, (self._on_host, plan.detail))
        return made if target is None else target

    def _source_for(self, plan: Plan) -> ReductionKernel:
        return self._sources[plan.detail.input_types, plan.detail.result_type]


def create_reduction_func(
    name: str,
    ops: Iterable[Any],
    routine: Any = None,
    identity: Any = None,
    preamble: str = "",
    sort_reduce_axis: bool = True,
    *,
    on_host: HostReduction | None = None,
) -> SimpleReductionKernel:
    """Takes what CuPy's function of this name takes.

    `on_host(dtype, rows)` reduces the last axis of a NumPy array to results of that dtype. Without
    it, the CUDA source in `routine` is run.
    """
    ops = tuple(ops)
    kernel = SimpleReductionKernel(LoopTable(name, parse_loops(ops)), identity, on_host)
    if on_host is None and routine is not None:
        preamble = f"typedef I type_in0_raw;\ntypedef O type_out0_raw;\n{preamble}"
        for entry, loop in zip(ops, kernel._table.loops, strict=True):
            own = entry[1] if isinstance(entry, tuple) else (None,) * len(routine)
            *expressions, total = (mine or usual for mine, usual in zip(own, routine, strict=True))
            total = total or get_typename(loop.outputs[0])
            source = ReductionKernel(
                "I in0", "O out0", *expressions[:3], identity, name, total, preamble=preamble
            )  # type: ignore[call-arg, misc]
            source._cached_codes = kernel._cached_codes
            kernel._sources.setdefault((loop.inputs, loop.outputs[0]), source)
    return kernel


class CubReduction:
    """One of CUB's routines, and the kernel that CuPy falls back on where it does not apply."""

    def __init__(self, routine: CubRoutine, fallback: SimpleReductionKernel) -> None:
        self._routine = routine
        self._on_host = fallback._on_host
        self.fallback = fallback

    def attempt(
        self, array: ndarray, axis: Any, dtype: Any, out: Any, keepdims: Any
    ) -> ndarray | None:
        """The result, or None if the routine does not apply."""
        if not uses_cub("routine") or (type(array) is not ndarray and hasattr(array, _OVERRIDE)):
            return None
        if axis is not None:
            axis = as_axis(axis)
        if dtype is not None:
            dtype = as_dtype(dtype)
        routine = self._routine
        plan = infer("cupy.cub_reduce", routine, array._layout, axis, dtype, bool(keepdims))
        if plan is None:
            return None
        call = plan.detail
        if out is not None:
            self._check_out(require_array(out, "out"), array, plan.outputs[0].shape, call, keepdims)
        if call.copies_input:
            array = copies.contiguous(array)
        result: ndarray = launch(plan, (array,), ndarray, self._evaluate, (call,))
        if routine.finds_position:
            result = result[:4].view(np.int32).astype(np.int64).reshape(())
        if keepdims and call.is_whole:
            result = views.reshape(result, (1,) * array.ndim)
        if out is not None:
            result = copies.elementwise_copy(result, out)
        return result

    @staticmethod
    def _check_out(out: ndarray, array: ndarray, shape: Any, call: CubCall, keepdims: Any) -> None:
        subject = "output parameter for reduction operation"
        if not call.is_whole:
            if out.shape != shape:
                raise ValueError(f"{subject} has the wrong shape")
        elif out.ndim != (array.ndim if keepdims else 0):
            raise ValueError(f"{subject} has the wrong number of dimensions")

    @deferrable(_for_later, has_plain_params=True)
    def _evaluate(self, call: CubCall, values: HostArray, out: HostArray) -> None:
        assert self._on_host is not None
        if self._routine.finds_position:
            out = out[:4].view(np.int32)
        result = self._on_host(out.dtype, _as_rows(values, call.axes))
        _deliver(out, np.asarray(result))


class ReductionKernel(SourceKernel):
    _on_host: HostReduction | None = None

    def __init__(
        self,
        in_params: str,
        out_params: str,
        map_expr: str,
        reduce_expr: str,
        post_map_expr: str,
        identity: Any,
        name: str = "reduce_kernel",
        reduce_type: str | None = None,
        reduce_dims: bool = True,
        preamble: str = "",
        options: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self._signature = parse_signature(name, in_params, out_params)
        self.in_params, self.out_params = self._signature.inputs, self._signature.outputs
        self.params = self.in_params + self.out_params
        self.nin, self.nout = len(self.in_params), len(self.out_params)
        self.nargs = self.nin + self.nout
        self.name = self.__name__ = name
        self.identity = "" if identity is None else str(identity)
        self.map_expr, self.reduce_expr, self.post_map_expr = map_expr, reduce_expr, post_map_expr
        self._reduce_type = reduce_type
        self.reduce_type = self.out_params[0].ctype if reduce_type is None else reduce_type
        self.reduce_dims = reduce_dims
        self.preamble = preamble
        self.options = options

    def __call__(
        self,
        *args: Any,
        out: Any = None,
        axis: Any = None,
        keepdims: Any = False,
        stream: Any = None,
        **kwargs: Any,
    ) -> ndarray:
        """As in CuPy, only the first output is returned."""
        if kwargs:
            raise TypeError(f"Wrong arguments {kwargs}")
        operands = list(map(as_operand, self._with_out(args, out)))
        plan = infer(
            "cupy.reduction_kernel",
            self._signature,
            uses_cub("reduction"),
            bool(self.identity),
            as_axis(axis),
            bool(keepdims),
            *map(describe, operands),
        )
        outs = operands[self.nin :]
        if outs:
            operands[self.nin] = _written_view(outs[0], plan.detail)
        kept = (outs or plan.outputs)[0].shape
        scalars = [] if plan.is_empty else convert_scalars(operands, plan.detail.input_types, kept)
        if not plan.is_empty:
            self._check_raw_inputs(plan.detail.axes)
        is_sound, queue, made = True, launch_stream(stream), None
        for parameter, written in zip(self.out_params, operands[self.nin :], strict=False):
            is_sound &= parameter.raw or hazards.check_output(self.name, written)
        if self._is_compiled and not plan.is_empty:
            made = self._run_source(plan, with_scalars(operands, scalars), queue, is_sound)
        if made is None:
            is_computable = is_sound and self._on_host is not None and not has_symbols(scalars)
            arrays = [operand for operand in operands if isinstance(operand, ndarray)]
            compute = self._evaluate if is_computable else None
            made = launch(plan, arrays, ndarray, compute, (plan.detail, scalars), queue)
        result: ndarray = (outs or as_tuple(made))[0]
        return result

    def _check_raw_inputs(self, axes: tuple[int, ...]) -> None:
        if any(each.raw for each in self.in_params) and axes != tuple(range(len(axes))):
            raise NotImplementedError(
                "Illegal conditions: a kernel with a raw input reduces only its leading axes"
            )

    def _with_out(self, args: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
        if len(args) not in (self.nin, self.nargs):
            raise TypeError(f"Wrong number of arguments for {self.name}")
        if out is None:
            return args
        if self.nout != 1:
            raise NotImplementedError("CuPy takes 'out' only for a kernel with one output")
        if len(args) > self.nin:
            raise ValueError("cannot specify 'out' as both a positional and keyword argument")
        return (*args, out)

    def _evaluate(self, call: KernelCall, scalars: Sequence[Any], *arrays: HostArray) -> None:
        assert self._on_host is not None
        _evaluate(self._on_host, call, *interleave(scalars, arrays))


class UncompiledReduction(ReductionKernel):
    _is_compiled = False


def builtin_reduction(
    name: str, in_params: str, out_params: str, on_host: HostReduction
) -> ReductionKernel:
    """One of the kernels inside CuPy. Each has an identity and one output."""
    kernel = UncompiledReduction(in_params, out_params, "", "", "", 0, name)
    kernel._on_host = on_host
    return kernel
