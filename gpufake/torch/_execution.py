"""The kernel that every operator has at the CUDA key: describe, plan, launch, and hand back."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from gpufake.machine.compiled import SHARED
from gpufake.machine.computation import zero_fill
from gpufake.machine.dispatcher import as_tuple, infer, launch
from gpufake.machine.profiles import GpuProfile
from gpufake.machine.torch_allocator import AllocationFailure
from gpufake.machine.values import Compute
from gpufake.rules import registry
from gpufake.rules.aten.base import Host, steps
from gpufake.rules.plan import Plan
from gpufake.sites import program_stack_level
from gpufake.torch import _cudnn, _determinism, _index_checks, _planning, _tf32, _workspaces
from gpufake.torch._capture import replayable
from gpufake.torch._cpu_values import compute_on_cpu
from gpufake.torch._loading import shim
from gpufake.torch._operators import Operator, operator_named
from gpufake.torch._overlap import Hazard, refuse_overlap
from gpufake.torch._planning import Listed, Recipe
from gpufake.torch._state import OutOfMemoryError, enter, native
from gpufake.torch._tensors import DeviceTensor, allocation_of, as_fake, as_torch, meta_of

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_ZERO, _zero_fill = operator_named("zero_"), replayable(zero_fill)
_NoTorchFunction = torch._C.DisableTorchFunction
_default_dtype = torch.get_default_dtype
_is_deterministic = torch._C._get_deterministic_algorithms
_KEPT_AS_THEY_ARE = frozenset(
    {int, bool, str, type(None), torch.dtype, torch.layout, torch.memory_format, torch.device}
)

#: By operator name. A handler takes the operator, then its arguments as PyTorch passes them.
HANDLERS: dict[str, Callable[..., Any]] = {}
#: Holds a tracer's function while it records. That is called with `perform` and its arguments.
observers: list[Callable[..., Any]] = []
#: While it has any item, the shim repeats no call.
suspensions: list[object] = []
SHARED.update(observers=observers, suspensions=suspensions, ensure_workspaces=_workspaces.ensure)
registry.change_listeners.append(native.forget)


@dataclass(slots=True)
class Repeat:
    """How the shim is to carry out calls like the current one, if no values are wanted."""

    plan: Plan
    profile: GpuProfile
    #: For each of the plan's given operands, its position among the call's `cuda` tensors.
    operands: tuple[int, ...]
    #: For each return: a position among the plan's operands, a list of those, or None.
    returns: Sequence[Any]
    hazards: tuple[Hazard, ...]
    libraries: tuple[str, ...] = ()
    #: A CPU form that takes no parameters, which the shim can therefore pass on.
    compute: Compute | None = None
    #: Whether the tensors of the first argument, a list, each get a new version.
    bumps_versions: bool = False


def handler(*names: str) -> Callable[[_Handler], _Handler]:
    """Give operators a function in the place of `run`, which it may call."""

    def add(function: _Handler) -> _Handler:
        if taken := HANDLERS.keys() & names:
            raise ValueError(f"there is already a handler for {', '.join(sorted(taken))}")
        HANDLERS.update(dict.fromkeys(names, function))
        return function

    return add


def kernel_for(operator: Operator) -> Callable[..., Any]:
    is_wrapped = _index_checks.is_checked(operator) or operator.ignores_input_values
    usual = run if is_wrapped else run_as_passed
    perform = _determinism.guarded(operator, HANDLERS.get(operator.name, usual))
    perform = _index_checks.guarded(operator, perform)
    if operator.ignores_input_values:
        perform = partial(_taking_freed_input, perform)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Our own calls on tensors must not reach the program's subclasses and modes.
        with _NoTorchFunction():
            if observers:
                return observers[0](perform, operator, args, kwargs)
            return perform(operator, *args, **kwargs)

    return kernel


def _taking_freed_input(
    perform: Callable[..., Any], operator: Operator, /, *args: Any, **kwargs: Any
) -> Any:
    """Every operand of a launch has memory, so zeros stand in for an input that has none."""
    gradient, x, *rest = args
    if x.is_cuda and x.numel() and allocation_of(x) is None:
        x = torch.zeros_like(x)
    return perform(operator, gradient, x, *rest, **kwargs)


def run(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """Carry out an operator by its rule."""
    return _run(operator, args, kwargs, is_all=False)


def run_as_passed(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """`run`, where that is all that a kernel does for such arguments. The shim then repeats it."""
    return _run(operator, args, kwargs, native.is_miss(operator.qualified_name))


def _run(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], is_all: bool) -> Any:
    tensors: list[Tensor] = []
    fakes: list[DeviceTensor] = []
    described = _describe((*args, *kwargs.values()) if kwargs else args, operator, tensors, fakes)
    if fakes:
        device = fakes[0]._storage.device.index
    else:
        named = getattr(kwargs.get("device"), "index", None)
        device = shim.gpufake_current_device() if named is None else named
    context = enter(device)
    allows_tf32 = operator.name in _tf32.SWITCHES and _tf32.is_allowed(operator.name)
    gpu = context.gpu.profile
    avoids_atomics = _is_deterministic()
    settings = (
        _default_dtype(),
        allows_tf32,
        gpu.compute_capability,
        gpu.multiprocessors,
        gpu.max_threads_per_multiprocessor,
        avoids_atomics and not torch.is_deterministic_algorithms_warn_only_enabled(),
        avoids_atomics,
    )
    plan = infer(_planning.RULE, operator, settings, tuple(kwargs), *described)
    recipe: Recipe = plan.detail
    if recipe.resizes:
        fakes.clear()  # They would keep the memory that an `out=` tensor outgrows.
        for position, meta in recipe.resizes:
            _resize_out(tensors[position], meta)
        # An `out=` that is also an input can outgrow every size that it is given.
        described = _describe((*args, *kwargs.values()), operator, [], [])
        if infer(_planning.RULE, operator, settings, tuple(kwargs), *described).detail.resizes:
            raise RuntimeError(
                "unsupported operation: some elements of the input tensor and the written-to "
                "tensor refer to a single memory location"
            )
        return run(operator, *args, **kwargs)
    for written, read, may_coincide in recipe.hazards:
        if fakes[written]._storage is fakes[read]._storage:
            refuse_overlap(fakes[written], fakes[read], may_coincide)
    try:
        params: tuple[Any, ...] = (operator, args, kwargs, tensors, recipe, device)
        compute: Compute | None
        compute = compute_on_cpu if recipe.is_computable or context.runtime.limits.is_real else None
        if operator is _ZERO:  # Backward passes make many, and these need no operator on the CPU.
            compute, params = _zero_fill, ()
        made = launch(plan, fakes, DeviceTensor, compute, params, None, context)
        if recipe.libraries:
            _workspaces.ensure(context, recipe.libraries)
        if recipe.cudnn_workspaces:
            _cudnn.take_workspaces(context, plan)
    except AllocationFailure as failure:
        raise OutOfMemoryError(str(failure)) from None
    outputs = [as_torch(each) for each in as_tuple(made)]
    if is_all and fakes and (returns := recipe.returned_positions(len(fakes))) is not None:
        operands, alone = tuple(range(len(fakes))), None if params else compute
        repeat = Repeat(plan, gpu, operands, returns, recipe.hazards, recipe.libraries, alone)
        repeat.bumps_versions = operator.bumps_versions
        native.remember(repeat, outputs, operator.ignores_floats)
    return outputs[0] if recipe.returns_its_output else recipe.assemble(tensors, outputs)


def run_named(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`run`, for a handler that needs another operator's rule."""
    return run(operator_named(name), *args, **kwargs)


def _describe(
    values: Any, operator: Operator, tensors: list[Tensor], fakes: list[DeviceTensor]
) -> list[Any]:
    """Hashable stand-ins for arguments. Device tensors are collected in the order met."""
    described = []
    for value in values:
        kind = type(value)
        if kind in _KEPT_AS_THEY_ARE:
            pass
        elif isinstance(value, Tensor):
            if value.is_cuda:
                fake = as_fake(value)
                tensors.append(value)
                fakes.append(fake)
                value = fake._layout
            else:
                value = Host(meta_of(value))
        elif kind is list or kind is tuple:
            items = _describe(value, operator, tensors, fakes)
            value = Listed(tuple(items), tuple(map(type, items)))
        elif kind is float or kind is complex:
            value = kind(1) if operator.ignores_floats else value
        elif isinstance(value, torch.Generator):
            value = None
        elif isinstance(value, torch.Size):
            value = Listed(tuple(value), ())
        described.append(value)
    return described


def _resize_out(tensor: Tensor, meta: Any) -> None:
    if tensor.numel():
        warnings.warn(
            f"An output with one or more elements was resized since it had shape "
            f"{list(tensor.shape)}, "
            f"which does not match the required output shape {list(meta.shape)}.",
            stacklevel=program_stack_level(),
        )
    with torch._C._AutoDispatchBelowAutograd():
        tensor.resize_(meta.shape)
        tensor.as_strided_(meta.shape, steps(meta))
