"""`cupy.ElementwiseKernel`, for programs' kernels and for those inside CuPy."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, ClassVar

from gpufake.cupy._core import hazards
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.cupy._core.operands import (
    as_operand,
    convert_scalars,
    describe,
    has_symbols,
    interleave,
    kernel_override,
    with_handle_as_number,
)
from gpufake.cupy._core.queues import launch_stream
from gpufake.machine.computation import overwrites
from gpufake.machine.deferral import Later, Spread, deferrable
from gpufake.machine.dispatcher import as_tuple, infer, launch
from gpufake.machine.values import HostArray
from gpufake.rules.cupy.signature import Parameter, Signature
from gpufake.rules.plan import Plan
from gpufake.sites import users_stack
from gpufake.symbolic.sizes import Size, as_size, known_true


def parse_signature(name: str, in_params: str, out_params: str, code: str = "") -> Signature:
    if not re.fullmatch(r"[a-zA-Z_][a-zA-Z_0-9]*", name):
        raise ValueError(f'Invalid kernel name: "{name}"')
    inputs, outputs = (
        tuple(map(_parse_parameter, text.strip().split(","))) if text else ()
        for text in (in_params, out_params)
    )
    return Signature(name, inputs, outputs, has_loop=bool(re.search(r"\b(for|while)\s*\(", code)))


def _parse_parameter(text: str) -> Parameter:
    # CuPy raises the base class for both of these.
    if len(words := text.split()) < 2:
        raise Exception(f"Syntax error: {text}")
    *keywords, type_name, name = words
    dtype = type_name if len(type_name) == 1 else as_dtype(type_name)
    if unknown := [word for word in keywords if word not in ("raw", "_non_const")]:
        raise Exception(f'Unknown keyword "{unknown[0]}"')
    return Parameter(name, dtype, "raw" in keywords, "_non_const" in keywords)


def _for_later(plan: Plan, scalars: Sequence[Any]) -> Later | None:
    """Other kernels may use the index of an element, or draw random numbers."""
    spread = {"cupy_fill": Spread.SAME, "cupy_arange": Spread.VARIED}.get(plan.name)
    return spread and Later(spread, (scalars,))


class SourceKernel:
    """What ElementwiseKernel and ReductionKernel share."""

    #: Whether its source is compiled and run. If not, it needs a CPU form to give values.
    _is_compiled = True
    #: Whether it is CuPy's own, and so is compiled only where that gives values.
    _is_trusted = False
    #: Launches the compiled source, and gives the new outputs, or None. See `_kernels/hooks.py`.
    _run_source: ClassVar[Callable[..., Any]]

    def __init__(self) -> None:
        self._stack = users_stack() if self._is_compiled else ()
        self._cached_codes: dict[Any, str] = {}

    @property
    def cached_codes(self) -> dict[Any, str]:
        if not self._cached_codes:
            message = "No codes are cached because compilation is deferred until the first call."
            warnings.warn(message, stacklevel=2)
        return dict(self._cached_codes)

    @property
    def cached_code(self) -> str:
        if len(self._cached_codes) > 1:
            message = "The input types of the kernel could not be inferred. Use `.cached_codes`."
            warnings.warn(message, stacklevel=2)
        return next(iter(self._cached_codes.values()))


def with_scalars(operands: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """The operands, with each scalar as `convert_scalars` gave it."""
    return [old if new is None else new for old, new in zip_longest(operands, scalars)]


class ElementwiseKernel(SourceKernel):
    #: For gpufake's own kernels: takes every argument on the host, and writes into the outputs.
    _on_host: Callable[..., object] | None = None

    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        unseen_code = f"{preamble} {operation}" if self._is_trusted or not self._is_compiled else ""
        self._signature = parse_signature(name, in_params, out_params, unseen_code)
        self.in_params, self.out_params = self._signature.inputs, self._signature.outputs
        self.params = self.in_params + self.out_params
        if any(parameter.name == "i" for parameter in self.params):
            raise ValueError("Can not use 'i' as a parameter name")
        self.nin, self.nout = len(self.in_params), len(self.out_params)
        self.nargs = self.nin + self.nout
        self.operation = operation
        self.name = self.__name__ = name
        self.reduce_dims = reduce_dims
        self.preamble = preamble
        self.no_return = no_return
        self.return_tuple = return_tuple
        self.kwargs = kwargs

    def __call__(
        self, *args: Any, size: Any = -1, stream: Any = None, block_size: int = 128, **kwargs: Any
    ) -> Any:
        if kwargs:
            raise TypeError(f"Wrong arguments {kwargs}")
        if block_size <= 0:
            raise ValueError("block_size must be greater than zero")
        if len(args) not in (self.nin, self.nargs):
            raise TypeError(
                f"Wrong number of arguments for {self.name!r}. It must be either {self.nin} "
                f"or {self.nargs} (with outputs), but given {len(args)}."
            )
        if override := kernel_override(args):
            return override(self, *args)
        operands = [as_operand(with_handle_as_number(each)) for each in args]
        size = as_size(size)
        size = None if known_true(size == -1) else size
        plan = infer("cupy.elementwise", self._signature, size, *map(describe, operands))
        loop = self._loop_sizes(operands) if size is None else (size,)
        scalars = [] if plan.is_empty else convert_scalars(operands, plan.detail.inputs, loop)
        is_sound, queue, made = self._check_aliases(operands), launch_stream(stream), None
        if self._is_compiled and not plan.is_empty:
            given = with_scalars(operands, scalars)
            made = self._run_source(plan, given, queue, size, block_size, is_sound)
        if made is None:
            is_computable = is_sound and self._on_host and not has_symbols(scalars)
            evaluate = self._overwrite if hasattr(self._on_host, "overwrites") else self._evaluate
            arrays = [operand for operand in operands if isinstance(operand, ndarray)]
            compute = evaluate if is_computable else None
            made = launch(plan, arrays, ndarray, compute, (scalars,), queue)
        results = tuple(operands[self.nin :]) or as_tuple(made)
        if self.no_return:
            return None
        return results[0] if self.nout == 1 and not self.return_tuple else results

    def _loop_sizes(self, operands: Sequence[Any]) -> Iterator[Size]:
        for parameter, operand in zip(self.params, operands, strict=False):
            if isinstance(operand, ndarray) and not parameter.raw:
                yield from operand.shape

    def _check_aliases(self, operands: Sequence[Any]) -> bool:
        """Raw arrays are left out, since only the kernel's source says which elements it uses."""
        looped = [
            (position >= self.nin, operand)
            for position, (parameter, operand) in enumerate(
                zip(self.params, operands, strict=False)
            )
            if isinstance(operand, ndarray) and not parameter.raw
        ]
        is_sound = True
        for out in (array for is_output, array in looped if is_output):
            is_sound &= hazards.check_output(self.name, out)
            for source in (array for is_output, array in looped if not is_output):
                is_sound &= hazards.check_in_place(self.name, source, out)
        return is_sound

    @deferrable(_for_later)
    @overwrites
    def _overwrite(self, scalars: Sequence[Any], *views: HostArray) -> None:
        self._evaluate(scalars, *views)

    @deferrable(_for_later)
    def _evaluate(self, scalars: Sequence[Any], *views: HostArray) -> None:
        assert self._on_host is not None
        self._on_host(*interleave(scalars, views))


class UncompiledKernel(ElementwiseKernel):
    _is_compiled = False


def builtin_kernel(
    name: str, in_params: str, out_params: str, on_host: Callable[..., object] | None
) -> ElementwiseKernel:
    """One of the kernels inside CuPy, with a CPU form that takes inputs and then outputs."""
    kernel = UncompiledKernel(in_params, out_params, "", name)
    kernel._on_host = on_host
    return kernel
