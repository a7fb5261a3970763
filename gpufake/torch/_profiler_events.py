"""Adds predicted kernels to what PyTorch's profiler has recorded of the host.

Each launch leaves a mark among the host's events. So the profiler itself says when, on which
thread and inside which operator it happened, and the mark becomes the launch's runtime call.
"""

from __future__ import annotations

import gzip
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch._C._autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

from gpufake.analysis.clock import ClockAnalysis
from gpufake.analysis.clock.course import HOST, Course
from gpufake.machine.events import Event, Launch
from gpufake.machine.runtime import Runtime
from gpufake.rules.plan import Engine
from gpufake.sites import Site

_MARK = "gpufake::launch "
#: Added to a launch's number, so that its id is none of the host's events'.
_FIRST_ID = 1 << 30
_KERNEL = ("kernel", "cudaLaunchKernel")
_COPY = ("gpu_memcpy", "cudaMemcpyAsync")
#: The category of the work in a trace, and the call that enqueues it. The rest are copies.
_KINDS = {
    Engine.KERNEL: _KERNEL,
    Engine.MATMUL: _KERNEL,
    Engine.MEMSET: ("gpu_memset", "cudaMemsetAsync"),
}


class _Launch(NamedTuple):
    name: str
    category: str
    call: str
    device: int
    stream: int
    site: Site
    microseconds: float
    #: For a launch on a thread that the profiler does not follow, which leaves no mark.
    wall_ns: int


class _Span(NamedTuple):
    """One of the host's events, in microseconds."""

    name: str
    thread: object
    start: float
    end: float
    is_python: bool


class _Placed(NamedTuple):
    launch: _Launch
    id: int
    start: float
    #: Positions among the host's events: of its mark, and of the event around that.
    mark: int | None
    operator: int | None


class Recording:
    """The launches from its making until `stop`. It is a listener of the clock."""

    def __init__(self, runtime: Runtime) -> None:
        self._launches: list[_Launch] = []
        self.is_on = True
        self._log, self._clock = runtime.log, cast(ClockAnalysis, runtime.clock)
        with self._log.flushed():
            self._chunk_size, self._log.chunk_size = self._log.chunk_size, 1
            self._clock.listeners.append(self)
            self._log.consumers.append(self)

    def consume(self, events: Iterator[Event]) -> None:
        """A launch must be heard of as it happens, whatever chunks another consumer asks for."""
        self._log.chunk_size = 1

    def stop(self) -> None:
        with self._log.flushed():
            self.is_on = False
            self._log.consumers.remove(self)
            self._log.chunk_size = self._chunk_size
            self._clock.listeners[:] = [each for each in self._clock.listeners if each is not self]

    def follow(self, course: Course) -> None:
        tables = self._log.tables
        for span in course.spans():
            if not self.is_on or type(span.event) is not Launch or span.stream == HOST:
                continue
            plan, stream = tables.plans[span.event.plan], tables.streams[span.stream]
            with torch._C._profiler._RecordFunctionFast(f"{_MARK}{len(self._launches)}"):
                kind, site = _KINDS.get(plan.engine, _COPY), tables.sites[span.site]
                when = (span.end - span.start) * 1e6, time.time_ns()
                self._launches.append(
                    _Launch(plan.name, *kind, stream.device, stream.number, site, *when)
                )

    def _place(self, spans: Sequence[_Span], origin_ns: int) -> tuple[list[_Placed], set[int]]:
        """Each launch, and the positions of the events that are gpufake's own doing."""
        parents = _parents(spans)
        marks = {
            int(each.name.removeprefix(_MARK)): position
            for position, each in enumerate(spans)
            if each.name.startswith(_MARK)
        }
        placed = []
        free_at: dict[tuple[int, int], float] = defaultdict(float)
        for number, launch in enumerate(self._launches):
            mark = marks.get(number)
            enqueued = (launch.wall_ns - origin_ns) / 1000 if mark is None else spans[mark].end
            start = max(enqueued, free_at[launch.device, launch.stream])
            free_at[launch.device, launch.stream] = start + launch.microseconds
            operator = None if mark is None else parents[mark]
            placed.append(_Placed(launch, _FIRST_ID + number, start, mark, operator))

        # Inside an operator's kernel, gpufake calls other operators for shapes and values.
        needed = {each for mark in marks.values() for each in _lineage(mark, parents)}
        kernels = {each.operator for each in placed if each.operator is not None}
        kernels = {each for each in kernels if spans[each].name.startswith("aten::")}
        own = {
            position
            for position, each in enumerate(spans)
            if position not in needed
            and (each.name.startswith("gpufake::") or kernels & {*_lineage(position, parents)})
        }
        return placed, own

    def added_to_events(self, events: list[Any], origin_ns: int, keeps_host: bool) -> list[Any]:
        """`events` are the profiler's `FunctionEvent`s, from which it makes its tables."""
        spans = [
            _Span(
                e.name,
                e.thread,
                e.time_range.start,
                e.time_range.end,
                getattr(e, "is_python_function", False),
            )
            for e in events
        ]
        placed, own = self._place(spans, origin_ns)
        marks = {each.mark for each in placed}
        kept = [e for i, e in enumerate(events) if i in marks or (keeps_host and i not in own)]
        for launch, identity, start, mark, operator in placed:
            name = _kernel_name(launch)
            if mark is not None:
                events[mark].name = events[mark].trace_name = launch.call
            if operator is not None:
                events[operator].append_kernel(name, launch.device, launch.microseconds)
            kernel = FunctionEvent(  # type: ignore[no-untyped-call]
                identity,
                name,
                thread=0,
                start_us=start,
                end_us=start + launch.microseconds,
                trace_name=name,
                input_shapes=[],
                stack=[],
                use_device="cuda",
                device_type=DeviceType.CUDA,
                device_index=launch.device,
                device_resource_id=launch.stream,
                flops=0,
            )
            kept.append(kernel)
        return sorted(kept, key=lambda each: (each.time_range.start, -each.time_range.end))

    def add_to_trace(self, path: str, keeps_host: bool) -> None:
        """Rewrites a Chrome trace that the profiler has just saved."""
        with open(path, "rb") as file:
            content = file.read()
        is_zipped = content.startswith(b"\x1f\x8b")
        trace = json.loads(gzip.decompress(content) if is_zipped else content, strict=False)
        events: list[dict[str, Any]] = []
        others: list[dict[str, Any]] = []
        for each in trace["traceEvents"]:
            is_call = each.get("ph") == "X" and each.get("cat") != "Trace"
            (events if is_call else others).append(each)
        spans = [
            _Span(
                e["name"], e["tid"], e["ts"], e["ts"] + e["dur"], e.get("cat") == "python_function"
            )
            for e in events
        ]
        placed, own = self._place(spans, trace.get("baseTimeNanoseconds", 0))
        marks = {each.mark for each in placed}
        kept = [e for i, e in enumerate(events) if i in marks or (keeps_host and i not in own)]
        for each in placed:
            kept += _trace_events(each, events)
        for device, stream in {(each.launch.device, each.launch.stream) for each in placed}:
            title = {"ph": "M", "pid": device, "tid": stream, "ts": 0}
            kept.append(title | {"name": "thread_name", "args": {"name": f"stream {stream}"}})
            kept.append(title | {"name": "process_name", "args": {"name": "GPU (predicted)"}})
        content = json.dumps(trace | {"traceEvents": others + kept}).encode()
        with open(path, "wb") as file:
            file.write(gzip.compress(content) if is_zipped else content)


def _kernel_name(launch: _Launch) -> str:
    """Not the operator's own, or a table would have two rows of one name."""
    return f"{launch.name} (predicted)"


def _trace_events(placed: _Placed, events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    launch = placed.launch
    links: dict[str, Any] = {"correlation": placed.id}
    if placed.operator is not None:
        links["External id"] = events[placed.operator].get("args", {}).get("External id")
    place = {"pid": launch.device, "tid": launch.stream, "ts": placed.start}
    about = {"device": launch.device, "stream": launch.stream, **links, **launch.site.to_dict()}
    kind = {"ph": "X", "cat": launch.category, "name": _kernel_name(launch)}
    yield {**kind, **place, "dur": launch.microseconds, "args": about}
    if placed.mark is not None:
        call = events[placed.mark]
        call.update(name=launch.call, cat="cuda_runtime", args=links)
        arrow = {"cat": "ac2g", "name": "ac2g", "id": placed.id}
        yield {"ph": "s", **arrow, **{key: call[key] for key in place}}
        yield {"ph": "f", "bp": "e", **arrow, **place}


def _parents(spans: Sequence[_Span]) -> list[int | None]:
    parents: list[int | None] = [None] * len(spans)
    open_on: dict[object, list[int]] = defaultdict(list)
    for position in sorted(range(len(spans)), key=lambda i: (spans[i].start, -spans[i].end)):
        span = spans[position]
        around = open_on[span.thread]
        while around and spans[around[-1]].end <= span.start:
            around.pop()
        parents[position] = around[-1] if around else None
        # With stacks, Python's own calls are events too, but no kernel is charged to them.
        if not span.is_python:
            around.append(position)
    return parents


def _lineage(position: int | None, parents: Sequence[int | None]) -> Iterator[int]:
    while position is not None:
        yield position
        position = parents[position]
