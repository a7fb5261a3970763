"""The base of `torch.cuda.CUDAGraph`. A capture takes from a private pool, and runs nothing."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.capture import Mode
from gpufake.machine.graphs import Graph
from gpufake.machine.streams import StreamKind
from gpufake.rules.plan import Engine
from gpufake.sites import program_stack_level
from gpufake.torch._capture import TORCH
from gpufake.torch._loading import shim
from gpufake.torch._patches.cuda_pools import PoolId
from gpufake.torch._state import TorchContext, enter
from gpufake.torch._supplying import assign, do_nothing, rebuild_classes, refusal, supply

_ERROR_MODES = ("global", "thread_local", "relaxed")
_pool_numbers = itertools.count(1)
#: By the id of the capture that each holds.
_graphs: weakref.WeakValueDictionary[int, _CUDAGraph] = weakref.WeakValueDictionary()


def _current() -> TorchContext:
    return enter(shim.gpufake_current_device())


_refuse_conditions = refusal("conditional nodes of CUDA graphs")


class _CUDAGraph:
    _capture: Graph | None = None
    #: Set from the start of a capture to its end.
    _open: ExitStack | None = None
    _pool = (0, 0)
    #: The pools that it holds, its own first, each with what releases it.
    _held_pools: dict[PoolId, Callable[[], object]]
    _has_graph_exec = False

    def __new__(cls, keep_graph: bool = False) -> Self:
        graph = super().__new__(cls)
        graph._held_pools = {}
        return graph

    def capture_begin(self, pool: PoolId | None = None, capture_error_mode: str = "global") -> None:
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(
                "Unknown capture error mode. Expected `global`, `thread_local`, or `relaxed`, "
                f"got {capture_error_mode}"
            )
        if self._capture is not None:
            raise RuntimeError(
                "This CUDAGraph instance already owns a captured graph. To capture a new graph, "
                "create a new instance."
            )
        context = _current()
        if context.stream.kind is StreamKind.LEGACY:
            raise RuntimeError(
                "CUDA graphs must be captured on a non-default stream. (However, after capture, "
                "it's ok to replay them on the default stream.)"
            )
        captures, allocator = context.runtime.captures, context.state.allocators[context.gpu.index]
        self._pool = (pool[0], pool[1]) if pool and any(pool) else (next(_pool_numbers), 0)
        with ExitStack() as stack:
            captures.begin(context.stream, Mode[capture_error_mode.upper()], TORCH)
            stack.callback(captures.abandon, context.stream)
            stack.enter_context(allocator.private_pool(self._pool))
            self._open = stack.pop_all()
        self._held_pools[self._pool] = weakref.finalize(self, allocator.release_pool, self._pool)
        self._capture = context.capturing[context.stream].graph
        _graphs[id(self._capture)] = self

    @staticmethod
    def get_currently_capturing_graph() -> _CUDAGraph:
        context = _current()
        capture = context.capturing.get(context.stream)
        if capture is None or id(capture.graph) not in _graphs:
            raise RuntimeError("The current stream is not currently capturing.")
        return _graphs[id(capture.graph)]

    def _retain_pool(self, pool: PoolId) -> None:
        if self._capture is None or self._open is None:
            raise RuntimeError("CUDAGraph::retain_pool may only be called during capture.")
        if pool not in self._held_pools:
            allocator = _current().state.allocators[self._capture.origin.device.index]
            allocator.hold_pool(pool)
            self._held_pools[pool] = weakref.finalize(self, allocator.release_pool, pool)

    def capture_end(self) -> None:
        _CUDAGraph.capture_end_pre(self)
        self._has_graph_exec = True

    def capture_end_pre(self) -> None:
        capture = self._capture
        if capture is None or self._open is None or _current().stream is not capture.origin:
            raise RuntimeError("Capture must end on the same stream it began on.")
        try:
            capture.runtime.captures.end(capture.origin, TORCH)
        except torch.AcceleratorError:
            _CUDAGraph.reset(self)
            raise
        self._open.close()
        self._open = None
        if any(plan.engine is Engine.DOWNLOAD for plan in capture.plans()):
            raise UnsupportedError("a copy to the host inside a CUDA graph")
        if not list(capture.plans()):
            warnings.warn(
                "The CUDA Graph is empty. Its work may have gone to another device or stream.",
                stacklevel=program_stack_level(),
            )

    def instantiate(self) -> None:
        self._finished("instantiate")
        self._has_graph_exec = True

    def replay(self) -> None:
        capture = self._finished("replay")
        capture.replay(enter(capture.origin.device.index).stream)

    def reset(self) -> None:
        if self._open is not None:
            self._open.close()
        while self._held_pools:
            self._held_pools.popitem()[1]()
        _graphs.pop(id(self._capture), None)
        self._capture, self._open, self._has_graph_exec = None, None, False

    def pool(self) -> PoolId:
        self._finished("pool()")
        return self._pool

    def pools(self) -> list[PoolId]:
        self._finished("pools()")
        return list(self._held_pools)

    def _finished(self, method: str) -> Graph:
        if self._capture is None or self._open is not None:
            raise RuntimeError(
                f"Called CUDAGraph::{method} without a preceding successful capture."
            )
        return self._capture

    capture_end_post = register_generator_state = enable_debug_mode = do_nothing
    debug_dump = refusal("torch.cuda.CUDAGraph.debug_dump")
    raw_cuda_graph = refusal("torch.cuda.CUDAGraph.raw_cuda_graph")
    raw_cuda_graph_exec = refusal("torch.cuda.CUDAGraph.raw_cuda_graph_exec")
    begin_capture_to_if_node = begin_capture_to_while_node = _refuse_conditions
    end_capture_to_conditional_node = set_conditional_handle_for_current_node = _refuse_conditions


def apply() -> None:
    supply(
        "_",
        cuda_isCurrentStreamCapturing=lambda: (
            torch.cuda._initialized and _current().stream in _current().capturing
        ),
    )
    assign(torch._C, _CUDAGraph=_CUDAGraph)
    rebuild_classes(torch.cuda.graphs)
    if (neutral := getattr(torch.accelerator, "Graph", None)) is not None:
        assign(neutral, __new__=refusal("torch.accelerator.Graph", "use torch.cuda.CUDAGraph"))
