"""Runs a static graph on real CuPy as one CUDA graph.

A CUDA graph holds addresses. So there is one capture for each placement of the inputs that comes
up twice, its temporaries have a pool of their own, and its results are copied out of that pool.
The caller's side streams have stand-ins in the capture, and are joined to each launch by events.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpufake.collector import collector_paused
from gpufake.tracing.graph.backends import Backend
from gpufake.tracing.graph.nodes import Captures, Named, Node, Value
from gpufake.tracing.graph.steps import Execution, Step, found_in

if TYPE_CHECKING:
    from gpufake.tracing.graph.model import Graph

#: With fewer, launching the graph and copying its results saves nothing.
MIN_LAUNCHES = 4
MAX_CAPTURES = 8
#: For each capture. Work on more memory than this outlasts its launches anyway.
MAX_POOL_BYTES = 64 << 20
_MAX_PLACEMENTS = 256

_ENGINES = ("kernel", "memset", "device copy")
# CuPy refuses these libraries during a capture, and Thrust waits for the device.
_LIBRARIES = ("thrust", "cublas", "cusolver", "cusparse", "curand", "cufft")
# They keep state between calls that a capture would freeze, or that a replay would not update.
_STATEFUL = ("cupy.random.", "cupy.fft.", "cupy.linalg.", "cupyx.", "cupy.set_")
_KERNELS = ("ElementwiseKernel", "ReductionKernel", "RawKernel", "Fusion", "Device")
_BLOCKS = ("cupy.cuda.Stream.__enter__", "cupy.cuda.Stream.__exit__")
_DEFAULT_STREAMS = {"legacy": "cupy.cuda.Stream.null", "per-thread": "cupy.cuda.Stream.ptds"}


def obstacle(graph: Graph) -> str | None:
    """Why the graph cannot be one CUDA graph, if it cannot."""
    if graph.symbols:
        return "it has symbols"
    used = set(found_in([(node.args, node.kwargs) for node in graph.nodes], Value))
    for value in graph.inputs:
        if value in used and value.kind not in ("array", "stream") and value.type not in _KERNELS:
            return f"{value.source} is not an array, a stream or a kernel"
        if value in used and value.kind != "object" and value.device != graph.current.device:
            return f"{value.source} is on another device"
    for node in graph.nodes:
        if (problem := _obstacle_in(node, graph)) is not None:
            return f"{node.target} at {node.site} {problem}"
    if sum(len(node.launches) for node in graph.nodes) < MIN_LAUNCHES:
        return f"it has fewer than {MIN_LAUNCHES} launches"
    storages = [value.storage for value in graph.inputs]
    for value in dict.fromkeys(each if isinstance(each, Value) else None for each in graph.outputs):
        if value not in graph.inputs:
            if value is None or value.kind != "array" or value.storage in storages:
                return "one of its results is not an array with memory of its own"
            storages.append(value.storage)
    return _obstacle_in_order(graph)


def _obstacle_in(node: Node, graph: Graph) -> str | None:
    if node.blocks or node.kind in ("synchronize", "read"):
        return "waits for the device"
    if node.device != graph.current.device:
        return "is on another device"
    is_switch = node.kind == "context" and node.target not in _BLOCKS
    if is_switch or node.target.startswith(_STATEFUL) or node.target.endswith(".shape="):
        return "changes state on the host"
    for engine, name in node.launches:
        if engine not in _ENGINES or name.lower().startswith(_LIBRARIES):
            return f"needs {name}"
    if any(value.kind == "stream" and value.type != "non-blocking" for value in node.outputs):
        return "makes a stream that the default stream waits for"
    others = set(_DEFAULT_STREAMS.values()) - {_DEFAULT_STREAMS.get(graph.current.type)}
    if any(each.name in others for each in found_in((node.args, node.kwargs), Named)):
        return "uses a default stream that is not the current one"
    return None


def _obstacle_in_order(graph: Graph) -> str | None:
    """Each other stream must start by waiting for the capture, and be waited for at the end."""
    #: For each stream and event: the latest node of each stream that it comes after.
    clocks: dict[str, dict[str, int]] = {"current": {}}
    for number, node in enumerate(graph.nodes):
        values = found_in((node.args, node.kwargs, node.outputs), Value)
        event = next((value.name for value in values if value.kind == "event"), "")
        if node.kind == "wait":
            if event not in clocks:
                return f"the wait at {node.site} is for an event that the graph has not recorded"
            clock = clocks.setdefault(node.stream, {})
            clock |= {name: max(at, clock.get(name, at)) for name, at in clocks[event].items()}
        elif node.stream not in clocks and (node.launches or node.kind == "record"):
            return f"stream {node.stream} does not wait for the current stream before {node.site}"
        if node.launches or node.kind == "wait":
            clocks[node.stream][node.stream] = number
        elif node.kind == "record":
            clocks[event] = dict(clocks[node.stream])
    for stream in {node.stream for node in graph.nodes if node.launches or node.kind == "wait"}:
        if clocks["current"].get(stream) != clocks[stream][stream]:
            return f"the current stream does not wait for the end of stream {stream}"
    return None


class _Capture(NamedTuple):
    executable: Any
    #: The arrays in the capture's pool that each launch fills.
    results: dict[Value, Any]
    #: For joining the caller's side streams to a launch.
    event: Any
    #: The memory and kernels that it points at.
    kept: list[Any]


class CudaGraphs:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph, self._cupy = graph, backend.cupy
        self._status = graph.captures = Captures(obstacle(graph))
        self._arrays = [at for at, value in enumerate(graph.inputs) if value.kind == "array"]
        self._objects = [at for at, value in enumerate(graph.inputs) if value.kind == "object"]
        used = set(found_in([(node.args, node.kwargs) for node in graph.nodes], Value))
        self._sides = [at for at, v in enumerate(graph.inputs) if v.kind == "stream" and v in used]
        self._returned = [(v, at) for at, v in enumerate(graph.inputs) if v in graph.outputs]
        self._seen: set[tuple[Any, ...]] = set()
        self._captures: dict[tuple[Any, ...], _Capture] = {}
        self._lock = threading.Lock()

    def launch(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The outputs; or None, if nothing was run and the call must go step by step."""
        if self._status.obstacle is not None:
            return None
        stream = self._cupy.cuda.get_current_stream()
        sides = [inputs[at] for at in self._sides]
        if stream.is_capturing() or any(side.is_capturing() for side in sides):
            return None
        # Launches on two streams would share one pool. Each thread has its own stream number 2.
        key = (
            stream.ptr,
            threading.get_ident(),
            *[inputs[at].data.ptr for at in self._arrays],
            *[id(inputs[at]) for at in self._objects],
        )
        with self._lock:
            capture = self._captures.get(key) or self._capture_if_due(key, inputs, stream)
        if capture is None:
            return None
        for side in sides:
            stream.wait_event(side.record(capture.event))
        capture.executable.launch(stream)
        self._status.launches += 1
        made = {value: inputs[at] for value, at in self._returned}
        for value, result in capture.results.items():
            copy = self._like(result)
            copy.data.copy_from_device_async(result.data, result.nbytes, stream)
            made[value] = copy if result.base is None else copy.view()
        for side in sides:
            side.wait_event(stream.record(capture.event))
        return [made[value] for value in self._graph.outputs]

    def _like(self, array: Any) -> Any:
        order = "C" if array.flags.c_contiguous else "F"
        return self._cupy.ndarray(array.shape, array.dtype, order=order)

    def _capture_if_due(
        self, key: tuple[Any, ...], inputs: Sequence[Any], stream: Any
    ) -> _Capture | None:
        if key not in self._seen or len(self._captures) == MAX_CAPTURES:
            if len(self._seen) == _MAX_PLACEMENTS:
                self._seen.clear()
            self._seen.add(key)
            return None
        try:
            self._captures[key] = self._capture(inputs)
            # Another stream could take over its handle while a copy from the pool is pending.
            self._captures[key].kept.append(stream)
        except Exception as error:  # A capture runs nothing, so the steps can still be run.
            self._status.obstacle = f"its capture failed: {error}"
        finally:
            stream.use()
        return self._captures.get(key)

    def _capture(self, inputs: Sequence[Any]) -> _Capture:
        cuda, graph = self._cupy.cuda, self._graph
        blocks: list[Any] = []

        def allocate(nbytes: int) -> Any:
            """The blocks are held, since a pool that runs short gives its free ones back."""
            if nbytes + sum(block.size for block in blocks) > MAX_POOL_BYTES:
                raise RuntimeError(f"its temporaries take more than {MAX_POOL_BYTES >> 20} MiB")
            blocks.append(cuda.Memory(nbytes))
            return cuda.MemoryPointer(blocks[-1], 0)

        pool, origin = cuda.MemoryPool(allocate), cuda.Stream(non_blocking=True)
        default = _DEFAULT_STREAMS.get(graph.current.type)
        backend = Backend(real=True, given={default: origin} if default else {})
        steps = [Step(node, backend) for node in graph.nodes]
        held = dict(zip(graph.inputs, inputs, strict=True)) | {graph.current: origin}
        for value in (graph.inputs[at] for at in self._sides):
            # The legacy stream and a blocking one take turns, which one stream's order gives too.
            takes_turns = graph.current.type == "legacy" and value.type != "non-blocking"
            held[value] = origin if takes_turns else cuda.Stream(non_blocking=True)
        # A stream or event that is destroyed during the capture would spoil it.
        execution = Execution(held, keeps=("stream", "event", "object"))
        # Garbage may own device memory, and freeing that would spoil a capture.
        with origin, cuda.using_allocator(pool.malloc), collector_paused():
            origin.begin_capture()
            try:
                execution.run(steps, {})
            finally:
                executable = origin.end_capture()
        results = {value: held[value] for value in graph.outputs if value not in graph.inputs}
        for result in results.values():
            is_whole = result.base is None or result.base.nbytes == result.nbytes
            if not is_whole or result.strides != self._like(result).strides:
                raise RuntimeError("one of its results is a view with a layout of its own")
        objects = [each for value, each in held.items() if value.kind == "object"]
        event = cuda.Event(disable_timing=True)
        return _Capture(executable, results, event, [blocks, pool, objects])
