"""Launches a loaded kernel on fake tensors, whichever library made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpufake import ptx
from gpufake.machine.computation import forget_written, written_by
from gpufake.machine.dispatcher import launch
from gpufake.machine.kernels import execution, findings, plans, samples, trust
from gpufake.machine.kernels.arguments import Argument, Slot, View, pack, whole
from gpufake.machine.kernels.call import Call, NoHintError, hint
from gpufake.machine.kernels.modules import Function
from gpufake.machine.runtime import FOREIGN_ARRAY, Context, current
from gpufake.machine.streams import Stream
from gpufake.machine.values import ValueLimits, sees_storages
from gpufake.meta.storage import UNWRITTEN
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import Plan
from gpufake.symbolic.sizes import Size


def launch_kernel(
    function: Function,
    grid: Sequence[Size],
    block: Sequence[Size],
    shared_bytes: Size,
    arguments: Sequence[Argument],
    *,
    stream: Stream | None = None,
    context: Context | None = None,
    reachable: Sequence[FakeTensor] = (),
    is_cooperative: bool = False,
    failure: Callable[[str], Exception] | None = None,
    like: Plan | None = None,
) -> None:
    """Run or sample it, report its faults, and log it. The caller has checked the driver's limits.

    `reachable` is memory whose addresses the kernel may find inside other memory. Under `--values
    real`, a failed assertion raises what `failure` makes of its text. For `like`, see `plan_of`.
    """
    context = context or current()
    kernel, runtime = function.kernel, context.runtime
    kernel.check()
    numbers, unknown, has_symbols, slots, tensors = pack(
        kernel.parameters, kernel.parameter_bytes, arguments
    )
    if any(tensor._storage.device not in runtime.gpus for tensor in tensors):
        raise RuntimeError(FOREIGN_ARRAY)
    slots += [Slot(each._layout, "memory that an argument points to") for each in reachable]
    tensors += reachable
    for name, storage in function.module.storages.items():
        tensors.append(whole(storage))
        slots.append(Slot(tensors[-1]._layout, name, variable=name))
    has_symbols |= any(type(size) is not int for size in (*grid, *block, shared_bytes))
    try:
        shape = _dimensions(grid), _dimensions(block), hint(shared_bytes), is_cooperative
        call = Call(function, *shape, numbers, unknown, has_symbols, tuple(slots), failure)
        ran = None if context.capturing else execution.run(call, tensors, runtime.limits)
        outcome = ran or samples.sample(call, tensors)
    except NoHintError:
        findings.note_unchecked(function.name, NoHintError.REASON)
        launch_unseen(function.name, tensors, [False] * len(tensors), stream, context)
        return
    if ran is None and (new := outcome.variables_written - function.module.storages.keys()):
        for name in new:  # They are about to become unknown, which only a storage can say.
            tensors.append(whole(function.module.variable(name)))
            call = call._replace(
                slots=(*call.slots, Slot(tensors[-1]._layout, name, variable=name))
            )
    plan = plans.plan_of(call, outcome, like)
    operands = [
        View(meta, t._storage, t._offset) for meta, t in zip(plan.given, tensors, strict=True)
    ]
    if context.capturing:
        launch(plan, operands, FakeTensor, _replay, (call, plan), stream, context)
        return
    if ran and trust.is_trusting() and trust.lacks_lost_write(call, tensors, ran):
        ran = None
    launch(plan, operands, FakeTensor, _keep_values if ran else None, (), stream, context)
    _report(call, tensors, outcome, runtime.limits)
    if not ran:
        _count_as_written(plan, operands)


def launch_unseen(
    name: str,
    tensors: Sequence[FakeTensor],
    is_const: Sequence[bool],
    stream: Stream | None = None,
    context: Context | None = None,
) -> None:
    """For a kernel with no PTX. Whatever it may write becomes unknown."""
    views = [View(each._layout, each._storage, each._offset) for each in tensors]
    plan = plans.unseen_plan(name, tuple(each._layout for each in views), tuple(is_const))
    launch(plan, views, stream=stream, context=context)
    _count_as_written(plan, views)


def _count_as_written(plan: Plan, operands: Sequence[FakeTensor]) -> None:
    """Or else a later kernel would be run on them, as it is on new memory."""
    for storage in (operands[position]._storage for position in plan.written):
        if storage.cause is UNWRITTEN and not storage.device.has_real_values:
            storage.cause = written_by(plan.name)


def _dimensions(sizes: Sequence[Size]) -> tuple[int, ...]:
    return (*map(hint, sizes), 1, 1)[:3]


def _report(
    call: Call, tensors: Sequence[FakeTensor], outcome: ptx.Outcome, limits: ValueLimits
) -> None:
    if trust.is_trusting():
        return
    findings.note_shortfalls(call, outcome)
    if not outcome.faults:
        return
    findings.note_faults(call, tensors, outcome)
    for fault in outcome.faults if limits.is_real else ():
        if fault.kind in ("assert", "trap") and call.failure is not None:
            raise call.failure(fault.message)


@sees_storages
def _keep_values(operands: Sequence[FakeTensor], limits: ValueLimits) -> None:
    """The kernel has already run."""


@sees_storages
def _replay(call: Call, plan: Plan, operands: Sequence[FakeTensor], limits: ValueLimits) -> None:
    """For a launch in a CUDA graph, whose arrays have their values only when that runs."""
    tensors = [
        View(s.meta, t._storage, t._offset) for s, t in zip(call.slots, operands, strict=True)
    ]
    outcome = execution.run(call, tensors, limits)
    if outcome is None:
        outcome = samples.sample(call, tensors)
        forget_written(list(zip(operands, plan.modes, strict=True)), written_by(plan.name))
    _report(call, tensors, outcome, limits)
