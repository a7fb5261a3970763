"""Notes a launch on large known arrays in a microsecond, and leaves all the rest for later.

Even deciding whether a result is a constant takes ten times as long as the launch itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpufake.machine import values
from gpufake.machine.compiled import shortcut
from gpufake.machine.deferral import MAX_DEPTH
from gpufake.machine.storage_bytes import Compute, share
from gpufake.meta.storage import Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import Plan


class _Postponed:
    """Called with a storage, it gives that the result, in whatever form the engine holds it."""

    __slots__ = ("compute", "depth", "inputs", "is_constant", "params", "plan", "result")

    plan: Plan
    compute: Compute
    params: Sequence[object]
    #: For each operand, its layout, offset, storage's size, and `constant` or `deferred`.
    inputs: list[tuple[Any, ...]]
    depth: int
    #: Whether it comes from constants alone.
    is_constant: bool
    result: Storage | None

    def __call__(self, storage: Storage) -> None:
        pending = [self]  # A chain may be longer than Python's stack is deep.
        while pending:
            earlier = (each[4] for each in pending[-1].inputs if type(each[4]) is _Postponed)
            if (first := next((each for each in earlier if each.result is None), None)) is not None:
                pending.append(first)
            else:
                pending.pop()._carry_out(storage)
        assert self.result is not None
        share(self.result, storage)

    def _carry_out(self, like: Storage) -> None:
        if self.result is not None:
            return
        operands = []
        for meta, offset, nbytes, constant, deferred in self.inputs:
            operands.append(tensor := _new_tensor(meta, offset, nbytes, like))
            storage = tensor._storage
            storage.constant, storage.deferred, storage.cause = constant, deferred, None
        (meta,) = self.plan.outputs
        operands.append(_new_tensor(meta, 0, meta.nbytes, like))
        values.update(self.plan, operands, self.compute, self.params, values.PLACEHOLDER_LIMITS)
        self.result, self.inputs = operands[-1]._storage, []


def _new_tensor(meta: Any, offset: Any, nbytes: Any, like: Storage) -> FakeTensor:
    tensor, storage = FakeTensor(), Storage()
    storage.nbytes, storage.device, storage.address = nbytes, like.device, like.address
    tensor._storage, tensor._layout, tensor._offset = storage, meta, offset
    return tensor


def _is_small(storage: Storage) -> bool:
    return values.may_be_known(storage, values.PLACEHOLDER_LIMITS)


@shortcut(Postponed=_Postponed, MAX_DEPTH=MAX_DEPTH)
def postpone(
    plan: Plan, given: Sequence[FakeTensor], output: Storage, compute: Any, params: Sequence[object]
) -> bool:
    """For a launch that only reads `given`, all known. False if the engine must see it now."""
    if not hasattr(compute, "has_plain_params"):
        if (
            compute is None
            or hasattr(compute, "describe_for_later")
            or not values.is_beyond_at_once(plan)
        ):
            return False
        output.cause = values.TOO_LARGE
        return True
    inputs, depth, is_constant = [], 0, True
    for tensor in given:
        storage = tensor._storage
        if storage.data is not None or storage.assumption is not None:
            return False
        if type(earlier := storage.deferred) is _Postponed and earlier.result is None:
            depth = max(depth, earlier.depth)
            is_constant &= earlier.is_constant
        elif earlier is not None:
            is_constant &= type(earlier) is _Postponed and earlier.is_constant
        inputs.append((tensor._layout, tensor._offset, storage.nbytes, storage.constant, earlier))
    # Floats that will turn out unknown must say so now, so that comparisons of them are guessed.
    is_kept = is_constant or plan.outputs[0].dtype.kind in "biu" or _is_small(output)
    if depth >= MAX_DEPTH or not is_kept:
        output.cause = values.TOO_LARGE
        return True
    later = output.deferred = _Postponed()
    later.plan, later.compute, later.params, later.inputs = plan, compute, params, inputs
    later.is_constant = is_constant
    later.depth, later.result, output.cause = depth + 1, None, None
    return True
