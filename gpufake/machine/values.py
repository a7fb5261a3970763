"""The value engine: what a launch does to the values of its operands, within a budget.

A storage's values are held as bytes, as one repeated element, or as a launch that has yet to be
computed. Otherwise they are unknown, and the storage has the first cause of that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpufake.errors import ComputationError
from gpufake.machine import computation, constants, deferral
from gpufake.machine.casts import assign as assign
from gpufake.machine.computation import cause_of, forget_written, written_by
from gpufake.machine.storage_bytes import Compute as Compute
from gpufake.machine.storage_bytes import HostArray as HostArray
from gpufake.machine.storage_bytes import UndefinedValueError as UndefinedValueError
from gpufake.machine.storage_bytes import Uses, forget_storage, held_bytes, is_concrete
from gpufake.meta.storage import Assumption, Cause, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import READ, WRITE, Engine, Plan
from gpufake.symbolic.sizes import Size, known_true

_Function = TypeVar("_Function", bound=Compute)


@dataclass(frozen=True, slots=True)
class ValueLimits:
    #: The largest storage whose values are computed at once, and the largest of varied floats.
    storage_bytes: float
    #: The most flops, or elements of one operand, in an operation that is computed at once.
    work: float
    #: The largest storage of integers or booleans whose values are kept.
    integer_bytes: float
    #: What the values of all storages may take together, but for the smallest.
    total_bytes: float
    #: `--values real`: new memory is readable, and reading what is unknown is unsupported.
    is_real: bool = False


PLACEHOLDER_LIMITS = ValueLimits(64 << 10, 1 << 24, integer_bytes=32 << 20, total_bytes=128 << 20)
REAL_LIMITS = ValueLimits(inf, inf, integer_bytes=inf, total_bytes=inf, is_real=True)
#: Integers that cannot be left for later, such as random ones, are computed up to this size.
_AT_ONCE_BYTES = 1 << 20
#: Counters and flags stay exact however much else is held.
_ALWAYS_KEPT_BYTES = 4 << 10
TOO_LARGE = Cause("an array that is too large to compute", "--values real computes them all")
_ASSUMED = Cause("values that were drawn or assumed", "no kernel is run on those")


class UnknownSize(NamedTuple):
    """A size that depends on values which are not known."""

    #: The function that the user called.
    operation: str
    #: What is counted, as in "nonzero elements".
    quantity: str
    source: FakeTensor
    low: Size
    high: Size | None
    #: The size that the call itself suggests, for use where there is no upper bound.
    assumed: Size | None


def known_values(tensor: FakeTensor) -> HostArray | None:
    """A NumPy view of the tensor's values, or None unless every one is known.

    Values that follow from a draw count as known, and the report says where they were used.
    """
    assumption = tensor._storage.assumption
    if assumption is not None and not assumption.is_draw:
        return None
    view = held_values(tensor)
    if view is not None and assumption is not None:
        assumption.note_use()
    return view


def certain_values(tensor: FakeTensor) -> HostArray | None:
    """`known_values`, unless they rest on any assumption."""
    return held_values(tensor) if tensor._storage.assumption is None else None


def held_values(tensor: FakeTensor) -> HostArray | None:
    """Whatever values there are, assumed or not. Those that were left for later are computed."""
    storage, meta = tensor._storage, tensor._layout
    if storage.deferred is not None:
        deferral.settle(storage)
    if cause_of(tensor) is not None:
        return None
    # Whoever asks may copy or scan the whole view.
    if storage.constant is not None and meta.nbytes > PLACEHOLDER_LIMITS.integer_bytes:
        return None
    return computation.view(tensor, READ)


def is_beyond_at_once(plan: Plan) -> bool:
    """Whether a launch that cannot be left for later is too large to compute."""
    return plan.largest_bytes > _AT_ONCE_BYTES


def may_be_known(storage: Storage, limits: ValueLimits) -> bool:
    return type(storage.nbytes) is int and storage.nbytes <= limits.storage_bytes


def updates_storages(compute: _Function) -> _Function:
    """Marks a CPU implementation that itself follows which bytes are known.

    After its parameters it takes the operands and the limits, whatever is known and however large.
    """
    compute.updates_storages = True  # type: ignore[attr-defined]
    return compute


def sees_storages(compute: _Function) -> _Function:
    """`updates_storages`, for one that also minds what is new, assumed or left for later."""
    compute.sees_storages = True  # type: ignore[attr-defined]
    return updates_storages(compute)


def update(
    plan: Plan,
    operands: Sequence[FakeTensor],
    compute: Compute | None,
    params: Sequence[object],
    limits: ValueLimits,
) -> None:
    """Bring the values of what a launch writes up to date: computed, deferred, or else unknown."""
    if compute is computation.zero_fill and not limits.is_real and constants.zero(operands[0]):
        return
    uses = list(zip(operands, plan.modes + (WRITE,) * len(plan.outputs), strict=True))
    assumption = _weakest_assumption(uses)
    if compute is not None and hasattr(compute, "sees_storages"):
        compute(*params, operands, limits)
        return
    if compute is not None and hasattr(compute, "updates_storages"):
        compute(*params, [_as_certain_bytes(*each, limits) for each in uses], limits)
        return
    if plan.written or plan.outputs or not limits.is_real:
        cause = computation.obstacle(uses)
        if cause is None and deferral.take_up_postponed(operands):
            cause = computation.obstacle(uses)
        if cause is None and (compute is None or computation.is_skipped(uses)):
            cause = written_by(plan.name)
        elif cause is None and assumption is not None and not assumption.is_draw:
            # A kernel that fills a result of the largest size would disagree with a guessed mask.
            cause = None if hasattr(compute, "describe_for_later") else _ASSUMED
        if cause is None and compute is not None:
            cause = _carry_out(plan, uses, compute, params, limits)
        if cause is not None:
            forget_written(uses, cause)
    for tensor, mode in uses:
        if mode & WRITE and (assumption or tensor._storage.assumption):
            computation.assume(tensor, mode, assumption)


def _as_certain_bytes(tensor: FakeTensor, mode: int, limits: ValueLimits) -> FakeTensor:
    """For code that looks only at `data`, and whose checks must not fail on assumed values."""
    storage = tensor._storage
    if storage.assumption is not None and mode & WRITE:
        forget_storage(storage, _ASSUMED)
    elif storage.assumption is not None:
        tensor = deferral.over(_unknown_like(storage, _ASSUMED), tensor)
    elif may_be_known(storage, limits):
        deferral.settle(storage)
        computation.hold_as_bytes(storage)
    return tensor


def _unknown_like(storage: Storage, cause: Cause) -> Storage:
    blank = Storage()
    blank.nbytes, blank.device, blank.address = storage.nbytes, storage.device, storage.address
    blank.id, blank.allocation, blank.cause = storage.id, storage.allocation, cause
    return blank


def _carry_out(
    plan: Plan, uses: Uses, compute: Compute, params: Sequence[object], limits: ValueLimits
) -> Cause | None:
    """By the cheapest way that the budget allows."""
    if limits.is_real or _is_small(plan, uses, limits):
        computation.run(plan, uses, compute, params, limits.is_real)
        return None
    later = deferral.describe(plan, compute, params)
    if later is not None and constants.compute(uses, compute, later):
        return None
    if not all(_may_hold(tensor, limits) for tensor, mode in uses if mode & WRITE):
        return TOO_LARGE
    if later is not None:
        return None if deferral.defer(plan, uses, compute, later) else TOO_LARGE
    most = limits.integer_bytes if plan.engine is Engine.UPLOAD else _AT_ONCE_BYTES
    if not (
        known_true(plan.flops <= limits.work) and all(t._layout.nbytes <= most for t, _ in uses)
    ):
        return TOO_LARGE
    for tensor, _ in uses:
        deferral.settle(tensor._storage)
    if (cause := computation.obstacle(uses)) is None:
        computation.run(plan, uses, compute, params, is_real=False)
    return cause


def _is_small(plan: Plan, uses: Uses, limits: ValueLimits) -> bool:
    for tensor, mode in uses:
        storage = tensor._storage
        if not may_be_known(storage, limits) or storage.deferred is not None:
            return False
        if tensor._layout.size > limits.work or (mode & WRITE and not _has_room(storage, limits)):
            return False
    return known_true(plan.flops <= limits.work)


def _may_hold(tensor: FakeTensor, limits: ValueLimits) -> bool:
    storage = tensor._storage
    most = limits.integer_bytes if tensor._layout.dtype.kind in "biu" else limits.storage_bytes
    return is_concrete(tensor) and storage.nbytes <= most and _has_room(storage, limits)


def _has_room(storage: Storage, limits: ValueLimits) -> bool:
    if storage.data is not None or storage.nbytes <= _ALWAYS_KEPT_BYTES:
        return True
    # Quantized weights must leave room for the tokens and masks that come after them.
    share = 1 if storage.nbytes <= _AT_ONCE_BYTES else 0.75
    return bool(held_bytes() + storage.nbytes <= share * limits.total_bytes)


def _weakest_assumption(uses: Uses) -> Assumption | None:
    weakest = None
    for tensor, mode in uses:
        found = tensor._storage.assumption
        if found is not None and mode & READ and (weakest is None or found.rank > weakest.rank):
            weakest = found
    return weakest


def store(target: HostArray, result: Any) -> None:
    """Write a result that must have just the shape and the dtype which the rule gave."""
    result = np.asarray(result)
    check_result(target, result.shape, result.dtype)
    np.copyto(target, result)


def check_result(target: HostArray, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if shape != target.shape or dtype != target.dtype:
        raise ComputationError(
            "a result that disagrees with its rule",
            f"the CPU computed {dtype} of shape {shape}, "
            f"and the rule says {target.dtype} of shape {target.shape}",
        )


def one_outcome_of(reason: str) -> None:
    """For a result that a GPU may give in several ways. Real values go on, with one of them."""
    if not computation.is_computing():
        raise UndefinedValueError(reason)
