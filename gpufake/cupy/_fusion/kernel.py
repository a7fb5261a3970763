"""Running a fused kernel of several loops: its memory, its one launch and its values."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

import gpufake.rules.cupy.fusion  # noqa: F401
from gpufake.cupy._core import views
from gpufake.cupy._core.array import ndarray
from gpufake.cupy._core.operands import has_symbols
from gpufake.cupy._core.reduction import SimpleReductionKernel, _as_rows, host_cast
from gpufake.cupy._fusion.schedule import Pass, Variable
from gpufake.machine.dispatcher import infer, launch
from gpufake.machine.values import HostArray, assign
from gpufake.meta.dtypes import DType
from gpufake.rules.plan import READ, WRITE


class ReductionStep(NamedTuple):
    function: SimpleReductionKernel
    axes: tuple[int, ...]
    result_type: DType
    source: Variable
    result: Variable

    @property
    def outputs(self) -> list[Variable]:
        return [self.result]

    def compute(self, value_of: Any) -> list[HostArray]:
        assert self.function._on_host is not None
        dtype, rows = self.result_type.numpy, _as_rows(value_of(self.source), self.axes)
        return [host_cast(self.function._on_host(dtype, rows), dtype)]


class FusedKernel:
    def __init__(
        self,
        name: str,
        variables: Sequence[Variable],
        passes: Sequence[Pass],
        results: Sequence[Variable],
        returns_tuple: bool,
    ) -> None:
        self._name, self._results, self._returns_tuple = name, results, returns_tuple
        self._steps = [step for each in passes for step in each.steps]
        self._modes = _access_modes(passes)
        used = {each for variable in (*self._modes, *results) for each in variable.lineage()}
        self._arrays = [each for each in variables if each in used and not each.scalar]
        self._scalars = [each for each in variables if each.scalar]
        self._flops = sum(len(each.steps) * _loop_size(each) for each in passes)

    def __call__(self, *args: Any) -> Any:
        arrays: dict[Variable, ndarray] = {}
        for each in self._arrays:
            if each.position is not None:
                arrays[each] = args[each.position]
            elif each.parent and each.make_view:
                arrays[each] = each.make_view(views, arrays[each.parent])
            else:
                arrays[each] = ndarray._empty(each.shape, each.dtype)
        scalars = [v.constant if v.position is None else args[v.position] for v in self._scalars]
        is_computable = not has_symbols(scalars) and all(s.function._on_host for s in self._steps)
        given = [arrays[each] for each in self._modes]
        modes, metas = tuple(self._modes.values()), [array._layout for array in given]
        plan = infer("cupy.fused_loops", self._name, modes, self._flops, *metas)
        launch(plan, given, ndarray, self._evaluate if is_computable else None, (scalars,))
        results = tuple(arrays[each] for each in self._results)
        return results if self._returns_tuple else results[0] if results else None

    def _evaluate(self, scalars: Sequence[Any], *arrays: HostArray) -> None:
        values = dict(zip(self._modes, arrays, strict=True))
        values.update(zip(self._scalars, map(np.asarray, scalars), strict=True))

        def value_of(variable: Variable) -> HostArray:
            if variable not in values:
                if variable.parent and variable.make_view:
                    values[variable] = variable.make_view(np, value_of(variable.parent))
                else:
                    values[variable] = np.empty(variable.shape, variable.dtype.numpy)
            return values[variable]

        for step in self._steps:
            for out, result in zip(step.outputs, step.compute(value_of), strict=True):
                assign(value_of(out), result)


def _loop_size(each: Pass) -> Any:
    return prod((each.reads if each.extents is None else each.writes)[0].shape)


def _access_modes(passes: Sequence[Pass]) -> dict[Variable, int]:
    """How the launch uses each array. Reading back what it wrote itself needs no earlier value."""
    modes: dict[Variable, int] = {}
    for each in passes:
        for read in each.reads:
            if not read.scalar and not any(modes.get(v, 0) & WRITE for v in read.lineage()):
                modes[read] = modes.get(read, 0) | READ
        for written in each.writes:
            modes[written] = modes.get(written, 0) | WRITE
    return modes
