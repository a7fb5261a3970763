"""Runs a whole graph again."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from gpufake.tracing.graph.backends import Backend
from gpufake.tracing.graph.cuda_graphs import CudaGraphs
from gpufake.tracing.graph.model import Graph
from gpufake.tracing.graph.nodes import Value
from gpufake.tracing.graph.steps import Execution, Sizes, Step, builder, found_in

_NO_SIZES: Sizes = MappingProxyType({})


class Runner:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        if graph.origin is None:
            raise ValueError(f"the graph of {graph.name} was read from a file, so it cannot be run")
        self.graph, self._backend = graph, backend
        self._steps = [Step(node, backend) for node in graph.nodes]
        self._outputs = builder(list(graph.outputs), backend)
        used = found_in([graph.outputs, [(n.args, n.kwargs) for n in graph.nodes]], Value)
        self._uses_current = graph.current in used
        self._cuda_graphs = CudaGraphs(graph, backend) if backend.real else None

    def __call__(self, inputs: Sequence[Any], sizes: Sizes = _NO_SIZES) -> list[Any]:
        """The graph's outputs, for its inputs in order and the value of each of its symbols."""
        if self._cuda_graphs and (outputs := self._cuda_graphs.launch(inputs)) is not None:
            return outputs
        return self.step_by_step(inputs, sizes)

    def step_by_step(self, inputs: Sequence[Any], sizes: Sizes = _NO_SIZES) -> list[Any]:
        held = dict(zip(self.graph.inputs, inputs, strict=True))
        if self._uses_current:
            held[self.graph.current] = self._backend.cupy.cuda.get_current_stream()
        Execution(held).run(self._steps, sizes)
        return list(self._outputs(held, sizes))
