"""The integers that stand for streams, events and graphs, as CUDA's runtime takes them."""

from __future__ import annotations

import itertools
import operator
from weakref import WeakValueDictionary

from gpufake.cupy._core import queues
from gpufake.cupy.cuda._errors import INVALID_HANDLE, INVALID_VALUE, CUDARuntimeError
from gpufake.machine.graphs import Graph
from gpufake.machine.runtime import Runtime, current
from gpufake.machine.sharing import Streams
from gpufake.machine.streams import Event, Stream, StreamKind
from gpufake.sites import calling_library

# The range of every GPU that has a built-in profile. CUDA clamps a priority to it.
_HIGHEST_PRIORITY, _LOWEST_PRIORITY = -5, 0


class _Handles:
    def __init__(self) -> None:
        self.events: WeakValueDictionary[int, Event] = WeakValueDictionary()
        self.event_numbers = itertools.count(1)
        self.graphs: WeakValueDictionary[int, Graph] = WeakValueDictionary()
        self.graph_numbers = itertools.count(1)


def table_of(runtime: Runtime) -> _Handles:
    return runtime.extension(_Handles)


def create_stream(*, non_blocking: bool, priority: int) -> Stream:
    context = current()
    kind = StreamKind.NON_BLOCKING if non_blocking else StreamKind.BLOCKING
    priority = min(max(operator.index(priority), _HIGHEST_PRIORITY), _LOWEST_PRIORITY)
    stream = context.runtime.create_stream(context.gpu, kind, priority)
    if (library := calling_library()) is not None:
        stream.add_library(library)
    context.runtime.extension(Streams)[queues.handle_of(stream)] = stream
    return stream


def create_event(*, timing: bool, blocking: bool, interprocess: bool) -> tuple[int, Event]:
    context = current()
    handles = context.runtime.extension(_Handles)
    event = context.runtime.create_event(
        context.gpu, timing=timing, blocking=blocking, interprocess=interprocess
    )
    handle = next(handles.event_numbers) if event.real is None else event.real.ptr
    handles.events[handle] = event
    return handle, event


def event_at(handle: int) -> Event:
    event = current().runtime.extension(_Handles).events.get(handle)
    if event is None:
        raise _bad_handle("No live event has this handle.")
    return event


def new_graph_handle(graph: Graph) -> int:
    handles = table_of(current().runtime)
    handle = next(handles.graph_numbers)
    handles.graphs[handle] = graph
    return handle


def graph_at(handle: int) -> Graph:
    graph = table_of(current().runtime).graphs.get(handle)
    if graph is None:
        error = CUDARuntimeError(INVALID_VALUE)
        error.add_note("No live graph has this handle.")
        raise error
    return graph


def record(event: Event, stream: Stream) -> None:
    if event.device is not stream.device:
        raise _bad_handle(
            f"The event is of {event.device.name}, the stream of {stream.device.name}."
        )
    current().runtime.record(event, stream)


def elapsed_milliseconds(start: Event, end: Event) -> float:
    # A real event may have been recorded where the model did not see it.
    if start.real is None and (start.mark is None or end.mark is None):
        raise _bad_handle("Both events must have been recorded.")
    if not (start.timing and end.timing):
        raise _bad_handle("An event was created with timing disabled.")
    if start.device is not end.device:
        raise _bad_handle("The events belong to different devices.")
    return 1000 * current().runtime.elapsed_seconds(start, end)


def _bad_handle(cause: str) -> CUDARuntimeError:
    error = CUDARuntimeError(INVALID_HANDLE)
    error.add_note(cause)
    return error
