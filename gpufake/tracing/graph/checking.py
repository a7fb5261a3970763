"""Runs a graph on a machine of its own, for the report."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from gpufake.cupy import cuda
from gpufake.cupy._core import ndarray
from gpufake.cupy._core.dtypes import as_dtype
from gpufake.errors import DeviceMemoryError
from gpufake.machine.runtime import current
from gpufake.meta.layout import tensor_meta
from gpufake.meta.storage import Storage
from gpufake.report.model import Report
from gpufake.session import Machine
from gpufake.symbolic.errors import GuardError, SymbolicError
from gpufake.tracing.graph.backends import backend, working_in
from gpufake.tracing.graph.interception import listening
from gpufake.tracing.graph.nodes import Formula, Node, Origin, Value
from gpufake.tracing.graph.shadows import Shadows
from gpufake.tracing.graph.steps import Execution, Sizes, Step, found_in, relay_at

if TYPE_CHECKING:
    from gpufake.tracing.graph.model import Graph

#: Reads that order the host and change nothing outside the machine.
_POLLS = ("cupy.cuda.Event.done", "cupy.cuda.Stream.done")


def check(graph: Graph, gpu: Any, sizes: Sizes) -> Report:
    """A segment is run after those before it."""
    if graph.checker is not None:
        return graph.checker(gpu, **sizes)
    origin: Origin | None = graph.origin
    if origin is None:
        raise ValueError(f"the graph of {graph.name} was read from a file, so it cannot be checked")
    sizes = _valid_sizes(graph, origin, sizes)
    machine = Machine(origin.profile if gpu is None else gpu, gpus=origin.gpus)
    context = machine._runtime.local.context
    with listening(None), working_in(context), warnings.catch_warnings(action="ignore"):
        context.set_device(origin.device)
        try:
            _Rehearsal(origin, sizes).run([*origin.earlier, graph])
        except DeviceMemoryError as error:
            machine._failure = machine._explain(error)
    return machine.report()


def _valid_sizes(graph: Graph, origin: Origin, given: Sizes) -> Sizes:
    if unknown := sorted(given.keys() - graph.symbols.keys()):
        names = ", ".join(graph.symbols) or "none"
        raise SymbolicError(f"the graph has no symbol named {unknown[0]}; it has {names}")
    for name, size in given.items():
        kind = origin.env.symbols[name].kind
        if not isinstance(size, int | np.integer | kind):
            raise SymbolicError(f"{name} takes {'an integer' if kind is int else 'a number'}")
    sizes = {**graph.symbols, **given}
    if given and not origin.env.compile_guards()(**sizes):
        where = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise GuardError(f"the guards of the graph of {graph.name} do not hold at {where}")
    return sizes


class _Rehearsal:
    def __init__(self, origin: Origin, sizes: Sizes) -> None:
        self._origin, self._sizes = origin, sizes
        self._execution = Execution({})

    def run(self, segments: list[Graph]) -> None:
        held, first = self._execution.held, segments[0]
        held[first.current] = self._made(first.current, {}).__enter__()
        self._make_all(first.inputs)
        for node in (node for segment in segments for node in segment.nodes):
            if node.kind != "read" or node.target in _POLLS:
                self._execution.run([Step(node, backend(real=False))], self._sizes)
                continue
            relay_at(node.site)(self._read, (node,), {})
            for value in node.drops:
                del held[value]

    def _read(self, node: Node) -> None:
        """The call itself might write a file, or give other sizes than it gave in the trace."""
        for value in found_in((node.args, node.kwargs), Value):
            if value.kind == "array":
                self._execution.held[value]._transfer_to_host(node.target)
        self._make_all(node.outputs)

    def _make_all(self, values: tuple[Value, ...]) -> None:
        storages: dict[int | None, Storage] = {}
        self._execution.held.update({value: self._made(value, storages) for value in values})

    def _number(self, size: Any) -> Any:
        return size.evaluate(self._sizes) if isinstance(size, Formula) and size.evaluate else size

    def _made(self, value: Value, storages: dict[int | None, Storage]) -> Any:
        shape, strides = (tuple(map(self._number, part)) for part in (value.shape, value.strides))
        template = self._origin.objects.get(value)
        if value.kind in ("object", "host"):
            return None if template is None else Shadows().of(template)
        with current().on_device(value.device):
            if value.kind == "event":
                return cuda.Event()
            if value.kind == "stream":
                return cuda.Stream(
                    null=value.type == "legacy",
                    ptds=value.type == "per-thread",
                    non_blocking=value.type == "non-blocking",
                )
            if value.storage not in storages:
                nbytes = self._number(value.storage_bytes)
                storages[value.storage] = ndarray._empty((nbytes,), np.uint8)._storage
        dtype = self._origin.records.get(value.type, value.type)
        meta = tensor_meta(shape, strides, as_dtype(dtype, for_view=True))
        return ndarray._over(meta, storages[value.storage], self._number(value.offset))
