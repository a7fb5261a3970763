"""Graphs of GPU work: recording, reading, checking and running them.

    backend = backend_for(leaves)              # fakes on the active machine, or real CuPy
    recorder = Recorder("step", backend)       # has a scratch `machine`, shaped like the caller's
    with recorder.on_scratch():
        shadow = ...                           # an array, whose sizes may be symbols
    recorder.add_input("x", x, shadow)         # inputs are numbered in this order
    stream = recorder.add_input("s", s)        # it makes the shadows of all else itself
    with recorder:                             # may raise Untraceable
        result = function(shadow, stream)
    graph = recorder.finish([result])          # the shadows that are wanted; also after an error
    [actual] = recorder.run()                  # runs what has not yet run, on this call's inputs

    if not recorder.breaks:                    # else `recorder.graphs` are segments: do not cache
        runner = Runner(graph, backend)
        [actual] = runner([x, s], {"n": 32})   # a later call: its inputs, and each symbol's value

`Untraceable` is a BaseException, with a `reason`. Unless `recorder.has_run`, nothing has reached
the caller's device by then, so the plain function can be run in the trace's place.
`Recorder(..., on_break=f)` calls `f(reason)` before a host read runs anything, and `f` may raise.
`recorder.graph()` is the graph so far, `recorder.holds(x)` says whether x is a shadow, and
`with recorder.paused():` is for the tracer's own use of shadows.
`backend.place()` is the current device and stream, to guard. `counterpart(x)` is the front end's
form of one of real CuPy's modules, functions, classes or ufuncs, and None for anything else.
`is_input(x)` says whether x is an array, stream, event, generator or kernel for `add_input`.
"""

from gpufake.tracing.graph.backends import Backend, backend_for
from gpufake.tracing.graph.model import Graph
from gpufake.tracing.graph.names import counterpart
from gpufake.tracing.graph.nodes import Formula, Node, Value
from gpufake.tracing.graph.recorder import Recorder, Untraceable
from gpufake.tracing.graph.running import Runner
from gpufake.tracing.graph.shadows import is_input

__all__ = [
    "Backend",
    "Formula",
    "Graph",
    "Node",
    "Recorder",
    "Runner",
    "Untraceable",
    "Value",
    "backend_for",
    "counterpart",
    "is_input",
]
