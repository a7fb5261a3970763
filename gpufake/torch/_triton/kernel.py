"""A Triton kernel as a source of plans, whether the user wrote it or Inductor did."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine import deferral
from gpufake.machine.dispatcher import launch
from gpufake.meta.dtypes import FLOAT32, FLOAT64
from gpufake.rules.plan import WRITE, Plan, Work
from gpufake.torch import _execution
from gpufake.torch._loading import shim
from gpufake.torch._state import enter
from gpufake.torch._tensors import DeviceTensor, as_fake
from gpufake.torch._triton import findings, values
from gpufake.torch._triton.footprints import Use, footprint_of, is_beyond, use_of
from gpufake.torch._triton.front_end import front_end_ir
from gpufake.torch._triton.ir.arithmetic import Tally
from gpufake.torch._triton.ir.evaluator import Grid
from gpufake.torch._triton.ir.flow import Access, Flow
from gpufake.torch._triton.ir.memory import Buffer
from gpufake.torch._triton.ir.survey import Survey, Surveyor
from gpufake.torch._triton.ir.syntax import Module, Op

__all__ = ["Kernel", "front_end_ir"]

_MOST_PLANS = 1024
#: A larger tensor is not searched for the lengths of loops, since each launch would hash it.
_LARGEST_TABLE = 1 << 20
_NoTorchFunction = torch._C.DisableTorchFunction


class _Planned(NamedTuple):
    plan: Plan
    launch: values.Launch
    #: The operands whose view in the plan is not the tensor's own.
    moved: tuple[int, ...]
    #: Accesses that are sure to happen: the operation, the operand and a distance outside it.
    strays: tuple[tuple[Op, int, int], ...]
    has_uncounted_loop: bool


class _Surveyed(NamedTuple):
    survey: Survey
    uses: list[Use]
    #: The operands that are used beyond their view, so that their storages matter too.
    overreached: list[int]
    #: By the room that those storages have.
    plans: dict[tuple[tuple[int, int], ...], _Planned]


class Kernel:
    """`arguments` are those that are not constants, in order: `cuda` tensors and numbers."""

    def __init__(self, ir: str, name: str, *, checks_bounds: bool = True) -> None:
        self.name = name
        self._checks_bounds = checks_bounds
        try:
            self._module = Module(ir)
        except ValueError as error:
            raise UnsupportedError(f"the Triton kernel {name}", f"gpufake {error}") from error
        flow = Flow(self._module)
        self._accesses: dict[int, list[tuple[Op, Access]]] = {}
        for op, access in flow.accesses.items():
            if not access.arguments and access.mode & WRITE:
                reason = "it writes to an address that it makes from an integer"
                raise UnsupportedError(f"the Triton kernel {name}", reason)
            for position in access.arguments:
                self._accesses.setdefault(position, []).append((op, access))
        #: The arguments that are the plan's operands.
        self._positions = sorted(self._accesses)
        self._surveyor, self._tally = Surveyor(flow), Tally(self._module)
        self._tables = [(each, self._positions.index(each)) for each in self._surveyor.tables]
        self._computation = values.Computation(name, flow, self._positions, checks_bounds)
        types = self._module.types
        self._is_pointer = [types[value].is_pointer for value in self._module.parameters]
        self._memo: dict[tuple[Any, ...], _Surveyed] = {}

    def plan(self, grid: Grid, arguments: Sequence[Any]) -> Plan:
        if 0 in grid:
            return Plan(self.name, (), is_empty=True)
        return self._planned(grid, arguments, self._operands(arguments)).plan

    def launch(self, grid: Grid, arguments: Sequence[Any], stream_id: int | None = None) -> None:
        """On the current device, and by default on its current stream."""
        if 0 in grid:
            return
        if _execution.observers:
            raise UnsupportedError(f"the Triton kernel {self.name} in a traced graph")
        context = enter(shim.gpufake_current_device(), stream_id)
        operands = self._operands(arguments)
        plan, shared, moved, strays, has_uncounted_loop = self._planned(grid, arguments, operands)
        # What a table holds during a capture may not be what it holds when the graph runs.
        if strays and not (self._tables and context.capturing):
            for op, index, distance in strays:
                buffer = _buffer(operands[index])
                findings.note_out_of_bounds(self.name, self._module, op, buffer, distance)
        if has_uncounted_loop:
            findings.note_uncounted_loop(self.name)
        for index in moved:
            operands[index]._layout = plan.given[index]
            operands[index]._offset += shared.shifts[index]
        pairs = zip(arguments, self._is_pointer, strict=True)
        numbers = [None if is_pointer else argument for argument, is_pointer in pairs]
        launch(plan, operands, DeviceTensor, values.compute, (shared, numbers), None, context)

    def _operands(self, arguments: Sequence[Any]) -> list[DeviceTensor]:
        with _NoTorchFunction():
            return [as_fake(arguments[position]) for position in self._positions]

    def _planned(
        self, grid: Grid, arguments: Sequence[Any], operands: Sequence[DeviceTensor]
    ) -> _Planned:
        key: list[Any] = [tensor._layout for tensor in operands]
        key += [arguments[position] for position in self._surveyor.numbers]
        tables = {}
        for position, index in self._tables:
            storage = operands[index]._storage
            if storage.assumption is not None or storage.nbytes > _LARGEST_TABLE:
                continue
            deferral.settle(storage)
            data, unknown = storage.data, storage.unknown
            if data is not None:
                tables[position] = buffer = _buffer(operands[index])
                marks = None if unknown is None else hash(unknown.tobytes())
                key.append((position, buffer.offset, hash(data.tobytes()), marks))
        surveyed = self._memo.get(whole_key := (*grid, *key))
        if surveyed is None:
            if len(self._memo) >= _MOST_PLANS:
                self._memo.clear()
            survey = self._surveyor.survey(grid, arguments, tables)
            surveyed = self._memo[whole_key] = self._summarise(survey, operands)
        rooms = tuple([_room(operands[index]) for index in surveyed.overreached])
        planned = surveyed.plans.get(rooms)
        if planned is None:
            if len(surveyed.plans) >= _MOST_PLANS:
                surveyed.plans.clear()
            planned = surveyed.plans[rooms] = self._plan(grid, surveyed, operands)
        return planned

    def _summarise(self, survey: Survey, operands: Sequence[DeviceTensor]) -> _Surveyed:
        types = self._module.types
        uses = [use_of(each, self._accesses[each], survey, types) for each in self._positions]
        overreached = {n for n, use in enumerate(uses) if is_beyond(use, operands[n]._layout)}
        for (_, position), reach in survey.reaches.items():
            index = self._positions.index(position)
            low, high = operands[index]._layout.extent
            if reach.lowest[0] < low or reach.highest[0] > high:
                overreached.add(index)
        return _Surveyed(survey, uses, sorted(overreached), {})

    def _plan(self, grid: Grid, surveyed: _Surveyed, operands: Sequence[DeviceTensor]) -> _Planned:
        survey = surveyed.survey
        prints = [
            footprint_of(use, tensor._layout, _room(tensor))
            for use, tensor in zip(surveyed.uses, operands, strict=True)
        ]
        strays = []
        for (op, position), reach in survey.reaches.items() if self._checks_bounds else ():
            index = self._positions.index(position)
            low, high = _room(operands[index])
            if reach.lowest[0] < low:
                strays.append((op, index, int(reach.lowest[0])))
            elif reach.highest[0] > high:
                strays.append((op, index, int(reach.highest[0]) - 1))

        products, single, double = self._tally.total(survey.runs)
        others, programs = (round(single), round(double)), prod(grid)
        if products:
            (dtype, rows, columns), _ = products.most_common(1)[0]
            flops, work = (
                products.total(),
                Work("triton products", (programs, *others, rows, columns)),
            )
        else:
            dtype = FLOAT64 if double > single else FLOAT32
            flops, work = sum(others), Work("triton", (programs, *others))
        plan = Plan(
            self.name,
            tuple(each.meta for each in prints),
            modes=tuple(each.mode for each in prints),
            flops=flops,
            traffic=sum(each.traffic for each in prints),
            dtype=dtype,
            work=Work("unknown") if survey.uncounted else work,
        )
        shifts = [each.shift for each in prints]
        reported = frozenset(op for op, _, _ in strays)
        shared = values.Launch(self._computation, grid, shifts, survey.runs, reported)
        moved = [
            n for n, each in enumerate(prints) if each.shift or each.meta is not operands[n]._layout
        ]
        return _Planned(plan, shared, tuple(moved), tuple(strays), bool(survey.uncounted))


def _buffer(tensor: DeviceTensor) -> Buffer:
    return Buffer(tensor._storage, int(tensor._offset))


def _room(tensor: DeviceTensor) -> tuple[int, int]:
    """The extent of a tensor's storage, from its first element."""
    return -int(tensor._offset), int(tensor._storage.nbytes - tensor._offset)
