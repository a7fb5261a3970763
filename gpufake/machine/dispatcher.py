"""The one place that looks rules up, allocates, and appends work to the log."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

from gpufake.machine import values
from gpufake.machine.assumptions import assumptions_of
from gpufake.machine.compiled import shortcut
from gpufake.machine.events import Launch
from gpufake.machine.gpu import label
from gpufake.machine.ledger import check_environment
from gpufake.machine.postponing import postpone
from gpufake.machine.roles import Role
from gpufake.machine.runtime import ACTIVE, FOREIGN_ARRAY, Context, Runtime
from gpufake.machine.streams import Stream
from gpufake.meta.layout import TensorMeta
from gpufake.meta.storage import UNWRITTEN, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules import registry
from gpufake.rules.plan import READ, Engine, Plan
from gpufake.sites import Site, call_site
from gpufake.symbolic.sizes import known_true

_Tensor = TypeVar("_Tensor", bound=FakeTensor)
_MEMO_SIZE = 16_384
_RUNS_ON_CURRENT_DEVICE = (Engine.KERNEL, Engine.MATMUL)
_new = object.__new__

#: `infer(operator, *args)` is the rule's answer, memoised. Arguments are hashable. 1, 1.0 and True
#: are told apart at the top level only, so tuples must hold values that are already normalised.
infer = lru_cache(maxsize=_MEMO_SIZE, typed=True)(registry.apply_rule)
registry.change_listeners.append(infer.cache_clear)


def allocate(meta: TensorMeta, cls: type[_Tensor]) -> _Tensor:
    """A tensor of a dense layout, in new memory on the current device, with unknown values."""
    context = ACTIVE.local.context
    allocator = context.allocator or context.gpu.allocator
    tensor = _new(cls)
    tensor._storage = allocator(meta.nbytes, context.stream, call_site(), meta)
    tensor._layout = meta
    tensor._offset = 0
    tensor._base = None
    context.log.flush_if_full()
    return tensor


def _update_values(
    plan: Plan,
    given: Sequence[FakeTensor],
    outputs: Sequence[FakeTensor],
    compute: values.Compute | None,
    params: Sequence[object],
    runtime: Runtime,
) -> None:
    unknowns, cause = 0, None
    for tensor in given:
        storage = tensor._storage
        if storage.cause is not None and storage.data is None and storage.address:
            unknowns += 1
            if cause is None or cause is UNWRITTEN:
                cause = storage.cause
    limits = runtime.limits
    has_values = limits.is_real
    for position in plan.written:
        storage = given[position]._storage
        storage.version += 1
        if storage.cause is None or storage.data is not None:
            has_values = True
        elif values.may_be_known(storage, limits):
            # What it reads of unknown storages may be empty, unless that is what it updates.
            is_update = plan.modes[position] & READ and not given[position]._layout.is_empty
            is_decided = is_update and storage.cause is not UNWRITTEN
            has_values |= not is_decided or hasattr(compute, "updates_storages")
        elif not plan.modes[position] & READ:
            meta = given[position]._layout
            if meta.dtype.kind in "biu" or known_true(meta.nbytes == storage.nbytes):
                unknowns -= 1
            elif cause is UNWRITTEN:
                cause = values.TOO_LARGE
    # Most launches read something unknown, and only pass its cause on.
    if has_values or cause is None or not unknowns:
        is_large = plan.largest_bytes > limits.storage_bytes and len(outputs) == 1
        if (
            has_values
            or plan.written
            or not (is_large and given)
            or not postpone(plan, given, outputs[0]._storage, compute, params)
        ):
            values.update(plan, [*given, *outputs], compute, params, limits)
    else:
        for tensor in outputs:
            tensor._storage.cause = cause
        for position in plan.written:
            given[position]._storage.cause = cause
    if unknowns and plan.gives_truth and compute is not None and not limits.is_real:
        assumptions_of(runtime).guess(plan, [*given, *outputs], compute, params)


@shortcut(
    ACTIVE=ACTIVE,
    FakeTensor=FakeTensor,
    TOO_LARGE=values.TOO_LARGE,
    UNWRITTEN=UNWRITTEN,
    WORKSPACE=Role.WORKSPACE,
    postpone=postpone,
    update_values=_update_values,
)
def launch(
    plan: Plan,
    given: Sequence[FakeTensor],
    cls: type[FakeTensor] = FakeTensor,
    compute: values.Compute | None = None,
    params: Sequence[object] = (),
    stream: Stream | None = None,
    context: Context | None = None,
) -> Any:
    """Carry out a plan. Returns its new output, a tuple of several, or None if it has none.

    Where values are wanted, `compute(*params, *operands)` is called with NumPy views of the given
    tensors and then the outputs. Without it, what the launch writes becomes unknown. Outputs come
    from the current stream's memory even if the work goes to another `stream`. A front end with
    its own current device and stream passes its `context`.
    """
    context = context or ACTIVE.local.context
    site = call_site()
    gpu = context.gpu
    places: list[int] = []
    for tensor in given:
        storage = tensor._storage
        if storage.device is not gpu:
            _check_foreign(plan, tensor, context)
        meta, offset = tensor._layout, tensor._offset
        if meta.symbolic or type(offset) is not int:
            check_environment((*meta.shape, *meta.strides, offset), context.runtime.shape_env)
        places += storage.id, storage.segment, storage.address + offset

    outputs = []
    for meta in plan.outputs:
        allocator = context.allocator or gpu.allocator
        storage = allocator(meta.nbytes, context.stream, site, meta)
        tensor = _new(cls)
        tensor._storage = storage
        tensor._layout = meta
        tensor._offset = 0
        tensor._base = None
        places += storage.id, storage.segment, storage.address
        outputs.append(tensor)

    log, stream = context.log, stream or context.stream
    if (
        context.capturing
        and not plan.is_empty
        and (capture := context.runtime.captures.capture_for(stream, plan))
    ):
        scratch = _temporaries(plan, context, site)
        logged = _as_logged(plan, given)
        capture.launch(stream, logged, places, [*given, *outputs], scratch, compute, params)
    elif not plan.is_empty:
        # Held until the launch is in the log, so that they count as live during it.
        temporaries = (plan.scratch or plan.workspace) and _temporaries(plan, context, site)
        origin = site.id, log.scope(), context.thread
        log.append(Launch(*origin, stream.id, log.id_of(_as_logged(plan, given)), tuple(places)))
        del temporaries
        _update_values(plan, given, outputs, compute, params, context.runtime)
    log.flush_if_full()
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def as_tuple(made: Any) -> tuple[Any, ...]:
    """What `launch` returned, as a tuple of outputs."""
    return made if isinstance(made, tuple) else () if made is None else (made,)


def _check_foreign(plan: Plan, tensor: FakeTensor, context: Context) -> None:
    device = tensor._storage.device
    if device not in context.runtime.gpus:
        raise RuntimeError(FOREIGN_ARRAY)
    if plan.engine in _RUNS_ON_CURRENT_DEVICE:
        tensor._reach_from(context.gpu)


def _as_logged(plan: Plan, given: Sequence[FakeTensor]) -> Plan:
    if len(given) < 2 or len({tensor._storage.id for tensor in given}) == len(given):
        return plan
    seen: dict[tuple[int, int, int], int] = {}
    firsts = []
    for position, tensor in enumerate(given):
        offset = tensor._offset
        # Comparing symbols would put a guard on them.
        view = (
            tensor._storage.id,
            id(tensor._layout),
            offset if type(offset) is int else ~id(offset),
        )
        firsts.append(seen.setdefault(view, position))
    return plan if len(seen) == len(given) else plan.with_repeats(tuple(firsts))


def _temporaries(plan: Plan, context: Context, site: Site) -> Sequence[Storage]:
    sizes = plan.scratch
    if plan.workspace and context.runtime.models_workspaces:
        sizes += plan.workspace
        needs = plan.workspace_needs
        if not plan.workspace_is_exact or (needs and needs != context.gpu.compute_capability):
            message = f"the memory figures include an estimate of the workspace of {plan.name}"
            context.runtime.note("estimate", "note", message, site)
            context.gpu.count_workspace(sum(plan.workspace))
    allocator = context.allocator or context.gpu.allocator
    storages = []
    for nbytes in sizes:
        storages.append(allocator(nbytes, context.stream, site, None))
    for storage in storages:
        label(storage, Role.WORKSPACE)
    return storages
