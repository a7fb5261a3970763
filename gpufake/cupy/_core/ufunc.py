"""`cupy.ufunc`, and the constructor that CuPy's own Python layers call."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import gpufake.rules.cupy.pointwise  # noqa: F401
from gpufake.cupy._core import hazards, ufunc_values
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.fusing import TRACERS, current_tracer
from gpufake.cupy._core.operands import (
    as_operand,
    convert_scalar,
    convert_scalars,
    describe,
    has_symbols,
    interleave,
    kernel_override,
    require_array,
)
from gpufake.errors import UnsupportedError
from gpufake.machine.computation import overwrites
from gpufake.machine.deferral import pointwise
from gpufake.machine.dispatcher import as_tuple, infer, launch
from gpufake.machine.values import HostArray
from gpufake.meta.dtypes import BOOL
from gpufake.meta.tensor import bounds_overlap
from gpufake.rules.cupy.loops import Loop, LoopTable, Promoter, check_cast
from gpufake.rules.plan import Plan
from gpufake.sites import program_stack_level


class ufunc:
    """An elementwise operation with typed loops.

    `on_host` computes it from NumPy arrays of a loop's input types; else results are unknown.
    """

    def __init__(
        self,
        table: LoopTable,
        on_host: Callable[..., Any] | None = None,
        *,
        doc: str = "",
        default_casting: str | None = None,
        scatter_op: str | None = None,
    ) -> None:
        self.name = self.__name__ = table.name
        self.__doc__ = doc
        self.nin = len(table.loops[0].inputs)
        self.nout = len(table.loops[0].outputs)
        self.nargs = self.nin + self.nout
        self._table = table
        self._on_host = on_host
        self._default_casting = default_casting or "same_kind"
        self._scatter_op = scatter_op
        self._compute_arrays = on_host and self._evaluate_arrays

    def __repr__(self) -> str:
        return f"<ufunc '{self.name}'>"

    def __reduce__(self) -> str:
        return self.name.removeprefix("cupy_")

    @property
    def types(self) -> list[str]:
        signatures = [loop.signature for loop in self._table.loops]
        has_bfloat16 = importlib.util.find_spec("ml_dtypes") is not None
        return [each for each in signatures if has_bfloat16 or "E" not in each]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if TRACERS and (tracer := current_tracer()):
            return tracer.call_ufunc(self, *args, **kwargs)
        if kwargs:
            if override := kernel_override(args):
                return override(self, *args, **kwargs)
            return self._call_with_options(args, **kwargs)
        if len(args) == self.nin:
            if len(args) == 2:
                return self._binary(*args)
            if len(args) == 1 and type(args[0]) is ndarray:
                plan = infer("cupy.ufunc", self._table, args[0]._layout)
                return launch(plan, args, ndarray, self._compute_arrays, (plan,))
        self._check_count(args)
        return self._run(args[: self.nin], args[self.nin :])

    def _binary(self, first: Any, second: Any) -> Any:
        """A call with two inputs and no options, which most lines of most programs make."""
        if type(first) is ndarray:
            if type(second) is ndarray:
                plan = infer("cupy.ufunc", self._table, first._layout, second._layout)
                return launch(plan, (first, second), ndarray, self._compute_arrays, (plan,))
            if type(second) is float or type(second) is int:
                plan = infer("cupy.ufunc", self._table, first._layout, describe(second))
                loop = plan.detail.loop
                shape = first._layout.shape
                scalars = None, plan.is_empty or convert_scalar(second, loop.inputs[1], shape)
                compute = self._on_host and self._evaluate
                return launch(plan, (first,), ndarray, compute, (loop, scalars, ()))
        return self._run((first, second), ())

    def _call_with_options(
        self,
        args: Sequence[Any],
        /,
        out: Any = None,
        dtype: Any = None,
        casting: Any = None,
        _where: Any = None,
        **unknown: Any,
    ) -> Any:
        dtype = None if dtype is None else self._loop_dtype(dtype)
        if unknown:
            raise TypeError(f"Wrong arguments {unknown}")
        self._check_count(args)
        inputs = args[: self.nin] if _where is None else (*args[: self.nin], _where)
        return self._run(inputs, self._outputs(args[self.nin :], out), dtype, casting)

    def _check_count(self, args: Sequence[Any]) -> None:
        if not self.nin <= len(args) <= self.nargs:
            raise TypeError(
                f"Wrong number of arguments for {self.name!r}. It must be either {self.nin} "
                f"or {self.nargs} (with outputs), but given {len(args)}."
            )

    def _loop_dtype(self, spec: Any) -> Any:
        try:
            return as_dtype(spec)
        except ValueError:
            raise TypeError(f"Wrong type ({spec}) of arguments for {self.name}") from None

    def _outputs(self, positional: Sequence[Any], out: Any) -> Sequence[Any]:
        if out is None:
            return positional
        if positional:
            raise ValueError("Cannot specify 'out' as both a positional and keyword argument")
        if not isinstance(out, tuple):
            if self.nout != 1:
                raise ValueError("'out' must be a tuple of arrays")
            return (out,)
        if len(out) != self.nout:
            raise ValueError("The 'out' tuple must have exactly one entry per ufunc output")
        return out

    def _run(
        self, inputs: Sequence[Any], outs: Sequence[Any], dtype: Any = None, casting: Any = None
    ) -> Any:
        """Any call. `inputs` ends with the `where` mask, if there is one."""
        if override := kernel_override((*inputs, *outs)):
            return override(self, *inputs, *outs)
        operands, given = [], []
        described: list[Any] = []
        cls, template = ndarray, None
        outs = [out if type(out) is ndarray else as_operand(out) for out in outs]
        for operand in inputs:
            if type(operand) is not ndarray:
                operand = as_operand(operand)
                if template is None and isinstance(operand, ndarray):
                    cls, template = type(operand), operand
            if isinstance(operand, ndarray):
                for out in outs:
                    # CuPy copies an input whose bounds meet an output's, unless it is that output.
                    if (
                        operand is not out
                        and isinstance(out, ndarray)
                        and bounds_overlap(operand, out)
                    ):
                        operand = operand.copy()
                given.append(operand)
            operands.append(operand)
            described.append(describe(operand))
        has_arrays, has_scalars = bool(given), len(given) < len(operands)
        mask = described.pop() if len(operands) > self.nin else None
        for out in outs:
            described.append(None if out is None else describe(out))
        casting = casting or self._default_casting
        plan = infer("cupy.ufunc_with_options", self._table, dtype, casting, mask, *described)

        loop, drops_imaginary = plan.detail
        if drops_imaginary:
            warn_of_dropped_imaginary()
        is_computable = self._on_host is not None
        scalars: list[Any] = [None] * len(operands)
        if has_scalars and not plan.is_empty:
            scalars = convert_scalars(operands, (*loop.inputs, BOOL), (plan.flops,))
            is_computable &= not has_symbols(scalars)
        is_given = []
        for out in outs:
            is_given.append(out is not None)
            if out is not None:
                given.append(out)
                is_computable &= not has_arrays or hazards.check_output(self.name, out)
        compute = self._evaluate if is_computable else None
        made = launch(plan, given, cls, compute, (loop, scalars, is_given))
        if made is None:
            return outs[0] if self.nout == 1 else tuple(outs)
        if cls is not ndarray:
            for result in as_tuple(made):
                result.__array_finalize__(template)
        return made if self.nout == 1 else tuple(interleave(outs, as_tuple(made)))

    @pointwise
    @overwrites
    def _evaluate_arrays(self, plan: Plan, *views: HostArray) -> None:
        self._evaluate(plan.detail.loop, (), (), *views)

    @pointwise
    @overwrites
    def _evaluate(
        self, loop: Loop, scalars: Sequence[Any], is_given: Sequence[bool], *views: HostArray
    ) -> None:
        assert self._on_host is not None
        operands = interleave(scalars, views)
        targets = operands[-self.nout :]
        if not all(is_given):  # The dispatcher lists the given outputs before the new ones.
            places = sorted(range(self.nout), key=lambda i: i >= len(is_given) or not is_given[i])
            targets = [targets[places.index(position)] for position in range(self.nout)]
        mask = operands[self.nin] if len(operands) > self.nargs else None
        ufunc_values.evaluate(self._on_host, loop, operands[: self.nin], targets, mask)

    def outer(self, A: Any, B: Any, **kwargs: Any) -> Any:
        left, right = ndarray._from_object(A), ndarray._from_object(B)
        return self(
            left.reshape(left.shape + (1,) * right.ndim),
            right.reshape((1,) * left.ndim + right.shape),
            **kwargs,
        )

    def at(self, a: Any, indices: Any, b: Any = None) -> None:
        if self._scatter_op is None:
            raise self._lacks("at")
        a._scatter_op(indices, b, self._scatter_op)

    def reduce(
        self, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        return getattr(array, self._fold_name("reduce"))(axis, dtype, out, keepdims)

    def accumulate(self, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        return getattr(array, "cum" + self._fold_name("accumulate"))(axis, dtype, out)

    def reduceat(
        self, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        if self.name != "cupy_add":
            raise self._lacks("reduceat")
        return require_array(array, "array")._add_reduceat(indices, axis, dtype, out)

    def _fold_name(self, method: str) -> str:
        name = {"cupy_add": "sum", "cupy_multiply": "prod"}.get(self.name)
        if name is None:
            raise self._lacks(method)
        return name

    def _lacks(self, method: str) -> NotImplementedError:
        """CuPy's own refusal, which the program would meet on a real GPU too."""
        return NotImplementedError(f"`{self.name}.{method}` is not supported yet")


ufunc.__module__ = "gpufake.cupy"


def warn_of_dropped_imaginary() -> None:
    message = "Casting complex values to real discards the imaginary part"
    warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=program_stack_level())


def raise_if_invalid_cast(
    source: Any, target: Any, casting: Any, argname: Any = "array data"
) -> None:
    """As the wheel's modules call it, with NumPy's dtypes."""
    what = argname if isinstance(argname, str) else argname()
    if check_cast(as_dtype(source), as_dtype(target), casting, what):
        warn_of_dropped_imaginary()


def create_ufunc(
    name: str,
    ops: Iterable[Any],
    routine: Any = None,
    preamble: str = "",
    doc: str = "",
    default_casting: str | None = None,
    loop_prep: str = "",
    out_ops: Iterable[Any] | None = None,
    cutensor_op: Any = None,
    scatter_op: str | None = None,
    promote_types: Promoter | None = None,
    *,
    on_host: Callable[..., Any] | None = None,
    for_records: Callable[..., Loop] | None = None,
) -> ufunc:
    """Takes what CuPy's function of this name takes. The CUDA source is not run."""
    table = LoopTable(
        name,
        parse_loops(ops),
        (out_ops and parse_loops(out_ops)) or None,
        promote_types,
        for_records,
    )
    return ufunc(table, on_host, doc=doc, default_casting=default_casting, scatter_op=scatter_op)


def parse_loops(ops: Iterable[Any]) -> tuple[Loop, ...]:
    """Each entry is a signature, or (signature, source or error function[, type resolver])."""
    loops = []
    for entry in ops:
        signature, routine, *resolver = entry if isinstance(entry, tuple) else (entry, None)
        if isinstance(signature, list):
            signature = "->".join("".join(np.dtype(t).char for t in side) for side in signature)
        elif not isinstance(signature, str):
            raise ValueError(f"invalid op {entry}, expected string or list")
        if "V" in signature:  # `for_records` stands for such a loop.
            continue
        refuse = _refuse_resolver if resolver else routine if callable(routine) else None
        loops.append(Loop.parse(signature, refuse))
    if len({(len(loop.inputs), len(loop.outputs)) for loop in loops}) != 1:
        raise ValueError("every loop of a ufunc needs the same numbers of inputs and outputs")
    return tuple(loops)


def _refuse_resolver() -> None:
    raise UnsupportedError("a ufunc loop with its own type resolver")
