"""The values that ranks send each other, and what each rank makes of those that it gets."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Final

import numpy as np

from gpufake.machine import computation, values
from gpufake.machine.assumptions import assumptions_of
from gpufake.machine.ranks.calls import Group
from gpufake.machine.ranks.world import Contributions
from gpufake.machine.runtime import Runtime
from gpufake.machine.values import HostArray
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import WRITE, Plan

#: In the order of NCCL's codes. Its minimum and maximum pass over a NaN.
REDUCTIONS: Final[dict[str, np.ufunc]] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.fmax,
    "min": np.fmin,
    "avg": np.add,
}

#: Each member's buffer, or None if its values are not known.
Given = Contributions[HostArray | None]
Receiver = Callable[[Given], HostArray | None]


def pack(source: FakeTensor, runtime: Runtime) -> bytes | None:
    """None if the values are not known, or are too many to hold."""
    meta, limits = source._layout, runtime.limits
    if meta.nbytes > (limits.storage_bytes if meta.dtype.kind == "f" else limits.integer_bytes):
        return None
    if (view := values.held_values(source)) is None:
        return None
    assumption = source._storage.assumption
    return pickle.dumps((view.tobytes(), -1 if assumption is None else assumption.rank))


def deliver(
    target: FakeTensor,
    group: Group,
    payloads: Mapping[int, bytes | None],
    receive: Receiver,
    runtime: Runtime,
) -> None:
    """The target has been made unknown, and stays so unless `receive` has values for it."""
    sent = {rank: pickle.loads(each) for rank, each in payloads.items() if each}
    if not sent:
        return
    meta = target._layout
    if any(len(data) % meta.dtype.itemsize for data, _ in sent.values()):
        return
    arrays = {rank: np.frombuffer(data, meta.dtype.host) for rank, (data, _) in sent.items()}
    given: Given = Contributions(group.members, {rank: arrays.get(rank) for rank in payloads})
    if (result := receive(given)) is None or result.size != meta.size:
        return
    plan = Plan("other ranks", (meta,), (), (WRITE,))
    values.update(plan, [target], partial(np.copyto, src=result), (), runtime.limits)
    if (doubt := max(doubt for _, doubt in sent.values())) >= 0 or given.has_mirrored:
        known = assumptions_of(runtime)
        assumption = (known.drawn, known.guessed, known.ended, known.mirrored)[doubt]
        computation.assume(target, WRITE, assumption)


def sent_by(member: int, given: Given) -> HostArray | None:
    return given[member] if given.ran(member) else None


def gathered(given: Given) -> HostArray | None:
    parts = [each for each in given if each is not None]
    return np.concatenate(parts) if len(parts) == len(given) else None


def reduced(reduction: str, is_float: bool, share: slice, given: Given) -> HostArray | None:
    parts = [each[share] for each in given if each is not None]
    # Without ml_dtypes, bfloat16 is held as integers.
    if len(parts) < len(given) or (is_float and parts[0].dtype.kind == "i"):
        return None
    dtype, count = parts[0].dtype, len(parts)
    with np.errstate(all="ignore"):
        # NCCL scales floats before it adds them, and divides integers afterwards, towards zero.
        if reduction == "avg" and is_float:
            parts = [each * dtype.type(1 / count) for each in parts]
        total: HostArray = reduce(REDUCTIONS[reduction], parts)
        if reduction == "avg" and not is_float:
            wide = total.astype(f"{dtype.kind}8")
            total = ((wide - np.fmod(wide, count)) // count).astype(dtype)
    return total
