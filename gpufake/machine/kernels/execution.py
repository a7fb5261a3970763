"""Runs a launch whole, over the bytes of its storages, where their values allow that."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from math import prod

import numpy as np

from gpufake import ptx
from gpufake.machine import computation, deferral, host_budget, uninitialised
from gpufake.machine.kernels import samples
from gpufake.machine.kernels.arguments import View
from gpufake.machine.kernels.call import Call, extent
from gpufake.machine.storage_bytes import forget_storage, is_concrete
from gpufake.machine.values import ValueLimits, may_be_known
from gpufake.meta.storage import UNWRITTEN, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import READ

#: A step of a thread counts as this much of the work that is computed by default.
_WORK_OF_A_STEP = 4


def run(call: Call, tensors: Sequence[FakeTensor], limits: ValueLimits) -> ptx.Outcome | None:
    """None if it was not run, and then the caller must forget what it may have written."""
    if not _is_affordable(call, tensors, limits):
        return None
    views = [
        View(slot.meta, t._storage, t._offset) for slot, t in zip(call.slots, tensors, strict=True)
    ]
    unknown = {position for position, view in enumerate(views) if _is_unknown(view)}
    if unknown:
        read, written = call.used(samples.sample(call, tensors))
        if unknown & read or any(views[at]._storage.assumption for at in unknown & written):
            return None
        unknown -= written
    given = [position for position in range(len(views)) if position not in unknown]
    storages = {views[position]._storage for position in given}
    for storage in storages:
        _give_bytes(storage, call.function.name)
    buffers = call.buffers(tensors)
    for position in given:
        _attach(
            buffers[position],
            views[position]._storage,
            extent(call.slots[position], views[position]),
        )
    steps = None if limits.is_real else int(limits.work) // _WORK_OF_A_STEP
    try:
        outcome = call.start(ptx.run, tensors, buffers, max_steps=steps)
    except BaseException:
        cause = computation.written_by(call.function.name, "its run on the CPU did not finish")
        for storage in storages:
            forget_storage(storage, cause)
        raise
    for storage in storages:
        _tidy_marks(storage)
    if outcome.partial and not outcome.aborted:
        return None
    sys.stdout.write(outcome.printed)
    return outcome


def _is_affordable(call: Call, tensors: Sequence[FakeTensor], limits: ValueLimits) -> bool:
    if call.has_symbols or call.unknown:
        return False
    for slot, tensor in zip(call.slots, tensors, strict=True):
        if not may_be_known(tensor._storage, limits) or slot.meta.symbolic:
            return False
    threads = prod(call.grid) * prod(call.block)
    return threads * _WORK_OF_A_STEP <= limits.work and all(map(is_concrete, tensors))


def _is_unknown(view: View) -> bool:
    """Memory that was never written is not: to read that is a fault."""
    storage = view._storage
    deferral.settle(storage)
    if storage.assumption is not None:
        return True
    return storage.cause not in (None, UNWRITTEN) and computation.cause_of(view) is not None


def _give_bytes(storage: Storage, name: str) -> None:
    if not (nbytes := int(storage.nbytes)):
        return
    is_new = storage.data is None and storage.cause is UNWRITTEN
    if storage.data is None and storage.device.has_real_values:
        host_budget.require(nbytes - storage.committed, f"the arrays of {name}")
        storage.committed = nbytes
    computation.make_writable(storage)
    if is_new and storage.device.has_real_values:
        uninitialised.begin(storage, READ)


def _attach(buffer: ptx.Buffer, storage: Storage, span: tuple[int, int]) -> None:
    part = slice(*span)
    buffer.data = np.empty(0, np.uint8) if storage.data is None else storage.data[part]
    if storage.unknown is not None:
        storage.garbage = None
        buffer.unwritten = storage.unknown.view(np.uint8)[part]
    elif storage.garbage is not None:
        buffer.unwritten = storage.garbage.marks[part]


def _tidy_marks(storage: Storage) -> None:
    if storage.garbage is not None and not storage.garbage.marks.any():
        storage.garbage = None
    if storage.unknown is not None and not storage.unknown.any():
        storage.unknown = storage.cause = None
    elif storage.unknown is not None and storage.unknown.all():
        forget_storage(storage, storage.cause or UNWRITTEN)
