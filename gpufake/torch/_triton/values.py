"""The values that a launch writes. Each output is known or not by its own inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import torch

from gpufake.machine import host_budget
from gpufake.machine.computation import make_writable, written_by
from gpufake.machine.storage_bytes import forget_storage
from gpufake.machine.values import ValueLimits, may_be_known, updates_storages
from gpufake.meta.storage import UNWRITTEN, Cause, Storage
from gpufake.meta.tensor import FakeTensor
from gpufake.rules.plan import WRITE
from gpufake.torch._capture import replayable
from gpufake.torch._triton import findings
from gpufake.torch._triton.ir.evaluator import Grid
from gpufake.torch._triton.ir.execution import Execution, FailedAssertionError, group_size
from gpufake.torch._triton.ir.flow import Flow
from gpufake.torch._triton.ir.memory import Buffer
from gpufake.torch._triton.ir.syntax import Block, Op, message_of

#: Evaluating an operation at all takes about as long as this many of its elements.
_OVERHEAD_ELEMENTS = 4096


class _Output(NamedTuple):
    #: The values that its stores need.
    needed: frozenset[int]
    #: The positions of the arguments that those are read from.
    inputs: frozenset[int]


class Computation:
    """What the launches of one kernel share."""

    def __init__(
        self, name: str, flow: Flow, positions: Sequence[int], checks_bounds: bool
    ) -> None:
        self.name, self.flow, self.positions = name, flow, positions
        self.checks_bounds = checks_bounds
        self.writers: dict[int, list[tuple[Op, Block]]] = {}
        for op, access in flow.accesses.items():
            for position in access.arguments if access.mode & WRITE else ():
                self.writers.setdefault(position, []).append((op, access.block))
        self._outputs: dict[int | None, _Output] = {}

    @cached_property
    def group(self) -> int:
        return group_size(self.flow)

    def output(self, position: int | None) -> _Output:
        """None stands for the kernel's assertions."""
        if position not in self._outputs:
            flow = self.flow
            if position is None:
                ops = [(op, b) for b in flow.blocks for op in b.ops if op.name == "tt.assert"]
            else:
                ops = self.writers[position]
            roots = [n for op, block in ops for n in (*op.operands, *flow.guards[block])]
            needed = flow.slice(roots)
            self._outputs[position] = _Output(needed, frozenset(flow.arguments_loaded(needed)))
        return self._outputs[position]


class Launch:
    """What the launches with one plan share."""

    def __init__(
        self,
        computation: Computation,
        grid: Grid,
        shifts: Sequence[int],
        runs: Mapping[Block, float],
        reported: frozenset[Op],
    ) -> None:
        self.computation, self.grid, self.shifts = computation, grid, shifts
        #: The operations that are already reported as out of bounds.
        self.reported = reported
        self._runs = runs
        self._work: dict[int, float] = {}

    def work(self, position: int) -> float:
        """What evaluating an output takes, in elements."""
        if position not in self._work:
            computation = self.computation
            needed, types = computation.output(position).needed, computation.flow.module.types
            overhead = _OVERHEAD_ELEMENTS / min(computation.group, prod(self.grid))
            self._work[position] = sum(
                count * (types[value].size + overhead)
                for block, count in self._runs.items()
                for op in block.ops
                for value in op.results
                if value in needed
            )
        return self._work[position]


@replayable
@updates_storages
def compute(
    launch: Launch, arguments: Sequence[Any], operands: Sequence[FakeTensor], limits: ValueLimits
) -> None:
    computation = launch.computation
    buffers = {
        position: Buffer(tensor._storage, int(tensor._offset) - shift)
        for position, tensor, shift in zip(
            computation.positions, operands, launch.shifts, strict=True
        )
    }
    written = {buffers[position].storage for position in computation.writers}
    wanted = list(computation.writers) if limits.is_real else _affordable(launch, buffers, limits)
    found = (buffer.storage.cause for buffer in buffers.values())
    causes = [cause for cause in found if cause is not None and cause is not UNWRITTEN]
    too_large = written_by(computation.name, "it is too large to compute")
    for storage in written - {buffers[position].storage for position in wanted}:
        forget_storage(storage, causes[0] if causes else too_large)
    if not wanted:
        return
    for position in wanted:
        _make_writable(buffers[position].storage, computation.name)
    needed = frozenset().union(*(computation.output(each).needed for each in (*wanted, None)))
    execution = Execution(computation.flow, launch.grid, arguments, needed, buffers)
    cause = written_by(computation.name, "its computation on the CPU did not finish")
    try:
        execution.run_all(computation.group)
    except BaseException as error:
        for storage in written:
            forget_storage(storage, cause)
        if isinstance(error, MemoryError):
            raise host_budget.too_large(f"the work of {computation.name}", "no memory") from None
        if not isinstance(error, FailedAssertionError):
            raise
        findings.note_failed_assertion(computation.name, error.op)
        if limits.is_real:
            text = f"CUDA error: device-side assert triggered\n{message_of(error.op)}"
            raise torch.AcceleratorError(text) from None
        return
    for op, position, distance in execution.strays.values():
        if computation.checks_bounds and op not in launch.reported:
            module = computation.flow.module
            findings.note_out_of_bounds(computation.name, module, op, buffers[position], distance)
    if execution.lacking:
        cause = written_by(computation.name, f"gpufake cannot compute {execution.lacking}")
    elif execution.strays or not causes:
        cause = written_by(computation.name, "it goes outside its tensors")
    else:
        cause = causes[0]
    for storage in written:
        _settle(storage, cause)


def _affordable(launch: Launch, buffers: Mapping[int, Buffer], limits: ValueLimits) -> list[int]:
    """The outputs that are small, and come from known inputs with little work."""
    computation, found = launch.computation, []
    for position in computation.writers:
        if may_be_known(buffers[position].storage, limits):
            inputs = (buffers[each].storage for each in computation.output(position).inputs)
            is_known = all(each.data is not None or not each.nbytes for each in inputs)
            if is_known and launch.work(position) <= limits.work:
                found.append(position)
    return found


def _make_writable(storage: Storage, name: str) -> None:
    nbytes = int(storage.nbytes)
    if storage.committed < nbytes:
        host_budget.require(nbytes - storage.committed, f"the result of {name}")
        storage.committed = nbytes
    if nbytes:
        make_writable(storage)
        storage.garbage = None


def _settle(storage: Storage, cause: Cause) -> None:
    if not storage.nbytes:
        return
    if storage.data is None or (storage.unknown is not None and storage.unknown.all()):
        forget_storage(storage, cause)
    elif storage.unknown is None or not storage.unknown.any():
        storage.unknown = storage.cause = None
    else:
        storage.cause = cause
