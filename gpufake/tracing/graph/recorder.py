"""Records the outermost calls of the front end that a function makes on shadows.

Nothing reaches the caller's device until the function ends or reads a value. From the first read
on, each call is also carried out as soon as it is recorded.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Self

from gpufake.cupy._core import ndarray
from gpufake.machine.runtime import current
from gpufake.session import Machine
from gpufake.sites import call_site
from gpufake.symbolic.errors import SymbolicError
from gpufake.symbolic.sizes import Symbolic
from gpufake.tracing.graph import calls, kernel_scalars
from gpufake.tracing.graph.backends import Backend, working_in
from gpufake.tracing.graph.calls import Work, WorkTap
from gpufake.tracing.graph.interception import THREAD, Call, installed, listening
from gpufake.tracing.graph.model import Graph
from gpufake.tracing.graph.names import CALL, load_wheel_exports
from gpufake.tracing.graph.nodes import Node, Origin, Value
from gpufake.tracing.graph.policy import KERNELS, TRACKED, Treatment
from gpufake.tracing.graph.shadows import Shadows, class_of, is_input, is_stream
from gpufake.tracing.graph.steps import Execution, Step, builder, found_in
from gpufake.tracing.graph.values import IMMUTABLE, Foreign, Values, leaves, named

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


class Untraceable(BaseException):
    """No graph can stand for the function. The function's own `except Exception` misses this."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Recorder:
    def __init__(
        self, name: str, backend: Backend, on_break: Callable[[str], None] | None = None
    ) -> None:
        self.name, self.backend, self._on_break = name, backend, on_break
        with listening(None):
            load_wheel_exports()
        profiles = backend.profiles()
        self.machine = Machine(profiles[0], gpus=len(profiles))
        #: The segments that are finished.
        self.graphs: list[Graph] = []
        #: Why each segment but the last one ended.
        self.breaks: list[str] = []
        #: Whether any work has reached the caller's device.
        self.has_run = False
        #: This call's values for symbols that have no hint.
        self.sizes: dict[str, Any] = {}
        self._caller = None if backend.real else current()
        self._context = self.machine._runtime.local.context
        self._tap = WorkTap(self._context.log)
        self._origin = Origin(profiles[0], len(profiles), backend.place()[0])
        self._values, self._shadows = Values(portable=backend.real), Shadows()
        self._execution = Execution({})
        self._inputs: list[Value] = []
        self._nodes: list[Node] = []
        self._outputs: tuple[Any, ...] = ()
        self._stream_names: dict[int, str] = {}
        self._null_streams = {gpu.default_stream.id for gpu in self._context.runtime.installed}
        self._failure: BaseException | None = None
        self._exits = ExitStack()
        self._current = self._mirror_place()

    def _mirror_place(self) -> Value:
        """Start on the caller's device and stream, with the stream that `with` would go back to."""
        actual = self.backend.cupy.cuda
        stream = actual.get_current_stream()
        with stream:
            pass
        enclosing = actual.get_current_stream()
        stream.use()
        with self.on_scratch():
            self._context.set_device(self._origin.device)
            self._shadows.of(enclosing).__enter__()
            value = self._add(self._shadows.of(stream).use(), "the current stream", "current")
        self._execution.held[value] = stream
        return value

    @contextmanager
    def on_scratch(self) -> Iterator[None]:
        """Like `with self.machine`, but for this thread alone, and nothing is recorded."""
        with listening(None), working_in(self._context):
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        with listening(None):
            yield

    def add_input(self, source: str, actual: Any, shadow: Any = None) -> Any:
        """Returns the shadow. One made here for an array shares memory with no other."""
        with self.on_scratch():
            shadow = self._shadows.of(actual) if shadow is None else shadow
            value = self._add(shadow, source or "an input")
        if value.kind in ("object", "host"):
            self._origin.objects[value] = shadow
        self._inputs.append(value)
        self._execution.held[value] = actual
        return shadow

    def _add(self, shadow: Any, source: str = "", name: str = "") -> Value:
        value = self._values.add(shadow, source, name)
        if is_stream(shadow):
            self._stream_names.setdefault(shadow._resolve().id, value.name)
        elif value.kind == "array" and shadow.dtype.names:
            self._origin.records[value.type] = shadow.dtype
        return value

    def holds(self, thing: Any) -> bool:
        """Whether it is a shadow, which must not outlive the trace."""
        if isinstance(thing, ndarray):
            return thing._storage.device in self._context.runtime.gpus
        return self._values.get(thing) is not None

    def __enter__(self) -> Self:
        self._tap.start()
        self._exits.enter_context(kernel_scalars.following())
        for manager in (installed(), working_in(self._context), listening(self._hear)):
            self._exits.enter_context(manager)
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    # Recording

    def _hear(self, call: Call, args: _Args, kwargs: _Kwargs) -> Any:
        THREAD.listener = None
        try:
            if self._failure is not None:
                if call.name.endswith(".__exit__"):
                    return None
                raise self._failure
            self._catch_up()
            return self._record(call, args, kwargs)
        finally:
            THREAD.listener = self._hear

    def _catch_up(self) -> None:
        """Account for what has happened since the last call."""
        if (stray := self._tap.take()).is_any:
            self._give_up(f"{stray.first} at {stray.site} was not made by a call that is recorded")
        dropped = self._values.dropped[:]
        del self._values.dropped[: len(dropped)]
        if latest := self._nodes or (self.graphs and self.graphs[-1].nodes):
            latest[-1].drops += tuple(dropped)
        for value in dropped if self.has_run else ():
            self._execution.held.pop(value, None)

    def _give_up(self, reason: str) -> NoReturn:
        self._failure = Untraceable(reason)
        raise self._failure

    def _record(self, call: Call, args: _Args, kwargs: _Kwargs) -> Any:
        target, operands = calls.spelled(call.name, args)
        if current() is not self._context:
            self._give_up(f"{target} at {call_site()} is called on another machine")
        if call.treatment is Treatment.READ:
            return self._read(target, operands, kwargs, "reads a device value")
        problem = calls.objection(call, args, kwargs, self._origin.device)
        if problem is None:
            try:
                node = self._node(target, operands, kwargs)
            except Foreign as foreign:
                if calls.defers_to_operand(call, args):
                    with listening(self._hear):
                        return call.original(*args, **kwargs)
                problem = f"is given {foreign}"
        if problem is not None:
            return self._opaque(call, args, kwargs, problem)

        try:
            # The real call gives its own warnings. Those that are errors are raised here.
            with warnings.catch_warnings(record=True):
                result = call.original(*args, **kwargs)
        except Exception as error:
            work = self._tap.take()
            if work.reads:
                return self._read(target, operands, kwargs, "depends on device values")
            if isinstance(error, SymbolicError) or self._is_true_error(error, work):
                raise
            return self._opaque(call, args, kwargs, f"raises {type(error).__name__}")
        work = self._tap.take()
        if work.reads:
            return self._read(target, operands, kwargs, "depends on device values")
        made = args[0] if call.name.endswith(".__init__") else result
        if (odd := self._keep(node, made, work)) is not None:
            return self._opaque(call, args, kwargs, f"returns a {odd}")
        return result

    def _is_true_error(self, error: Exception, work: Work) -> bool:
        """Whether the real call would raise just this, having done nothing."""
        is_shared = type(error).__module__.startswith(("builtins", "numpy"))
        is_concrete = self._context.runtime.shape_env is None or isinstance(error, StopIteration)
        return is_shared and is_concrete and not work.is_any

    def _node(self, target: str, args: _Args, kwargs: _Kwargs, *, at_once: bool = False) -> Node:
        if target == CALL and type(args[0]) in KERNELS:
            given, kwargs = kernel_scalars.with_formulas(args[1:], kwargs)
            args = (args[0], *given)
        args, kwargs = self._values.freeze((args, kwargs), at_once=at_once)
        stream, device = self._stream_name(self._context.stream.id), self._context.gpu.index
        kind = calls.kind_of(target)
        return Node(kind, target, args, kwargs, stream=stream, device=device, site=call_site())

    def _stream_name(self, stream: int) -> str:
        return self._stream_names.get(stream) or (
            "null" if stream in self._null_streams else "ptds"
        )

    def _keep(self, node: Node, result: Any, work: Work) -> str | None:
        """Add the node, unless it only read metadata. Returns any class that no graph can hold."""
        parts = [(path, leaf) for path, leaf in leaves(result) if named(leaf) is None]
        tracked = [(path, leaf) for path, leaf in parts if type(leaf) in TRACKED]
        for _, leaf in parts:
            if not (type(leaf) in TRACKED or isinstance(leaf, (*IMMUTABLE, Symbolic, type))):
                return type(leaf).__name__
        if node.kind == "operation" and not (tracked or work.is_any or result is None):
            return None
        for path, leaf in tracked:
            if self._values.get(leaf) is None:
                node.outputs += (self._add(leaf),)
                node.paths += (path,)
        node.launches, node.blocks = tuple(work.launches), work.blocks
        if work.stream is not None:
            node.stream = self._stream_name(work.stream)
        self._nodes.append(node)
        if self.has_run:
            with working_in(self._caller):
                self._execution.perform(Step(node, self.backend), self._sizes())
        return None

    # Host reads

    def _opaque(self, call: Call, args: _Args, kwargs: _Kwargs, problem: str) -> Any:
        """A call that only the real objects can answer."""
        target, operands = calls.spelled(call.name, args)
        is_constructor = call.name.endswith(".__init__")
        if not self.has_run or (is_constructor and self.backend.real):
            self._give_up(f"{target} at {call_site()} {problem}")
        if is_constructor:  # The object exists already, so it is the one to fill in.
            target, operands = call.name, args
        return self._read(target, operands, kwargs, problem)

    def _read(self, target: str, args: _Args, kwargs: _Kwargs, problem: str) -> Any:
        reason = f"{target} at {call_site()} {problem}"
        if self._on_break is not None:
            self._on_break(reason)
        if self.backend.real and any(value.type == "Fusion" for value in self._inputs):
            # CuPy would run its Python now, while the program's `cupy` leads to the front end.
            self._give_up(f"{reason}, in a function that uses cupy.fuse")
        try:
            node = self._node(target, args, kwargs, at_once=True)
        except Foreign as foreign:
            self._give_up(f"{reason}, and is given {foreign}")
        if any(map(self.holds, found_in((node.args, node.kwargs), ndarray))):
            self._give_up(f"{reason}, and is given an array that no recorded call made")
        self._run_pending()
        node.kind, node.blocks = "read", True
        self.breaks.append(reason)
        self._nodes.append(node)
        try:
            with working_in(self._caller):
                result = self._execution.perform(Step(node, self.backend), self._sizes())
            return self._shadowed(result, node, ())
        finally:
            self._tap.take()
            self._end_segment(node.outputs)

    def _shadowed(self, actual: Any, node: Node, path: tuple[int, ...]) -> Any:
        """A real call's result, with a shadow for each of the device's objects in it."""
        if isinstance(actual, tuple | list):
            if not any(is_input(leaf) for _, leaf in leaves(actual)):
                return actual
            items = [self._shadowed(item, node, (*path, at)) for at, item in enumerate(actual)]
            return getattr(actual, "_make", type(actual))(items)
        if class_of(actual) is None:
            return actual
        held = self._execution.held
        for value in (value for value, known in held.items() if known is actual):
            if (shadow := self._values.shadow_of(value)) is not None:
                return shadow
        shadow = self._shadows.of(actual)
        if named(shadow) is None and self._values.get(shadow) is None:
            node.outputs += (self._add(shadow),)
            node.paths += (path,)
            held[node.outputs[-1]] = actual
        return shadow

    def _run_pending(self) -> None:
        if self.has_run:
            return
        if self._values.host_inputs_changed():
            self._give_up("a NumPy array is written after the device was given it")
        steps = [Step(node, self.backend) for node in self._nodes]
        self.has_run = True
        try:
            with listening(None), working_in(self._caller):
                self._execution.run(steps, self._sizes())
        except BaseException as error:
            # The function is past the call that failed, so it must not carry on from here.
            self._failure = error
            raise

    def _sizes(self) -> dict[str, Any]:
        env: Any = self._context.runtime.shape_env
        hints = {} if env is None else {name: info.hint for name, info in env.symbols.items()}
        return hints | self.sizes

    # Graphs

    def graph(self, outputs: Sequence[Any] = ()) -> Graph:
        """The current segment, so far."""
        inputs = self._inputs
        if self.graphs:
            used = found_in([outputs, [(node.args, node.kwargs) for node in self._nodes]], Value)
            made = {self._current, *(value for node in self._nodes for value in node.outputs)}
            inputs = [value for value in dict.fromkeys(used) if value not in made]
        origin = replace(self._origin, env=self._context.runtime.shape_env, earlier=self.graphs[:])
        return Graph(
            self.name, tuple(inputs), tuple(self._nodes), tuple(outputs), self._sizes(),
            self._current, origin=origin,
        )  # fmt: skip

    def _end_segment(self, outputs: Sequence[Any]) -> None:
        self.graphs.append(self.graph(outputs))
        self._nodes = []

    def finish(self, wanted: Sequence[Any] = ()) -> Graph:
        """The last segment, which gives these shadows' values as its outputs."""
        if self._failure is not None:
            raise self._failure
        with listening(None):
            self._catch_up()
            try:
                self._outputs = self._values.freeze(tuple(wanted))
            except Foreign as foreign:
                self._give_up(f"the function keeps or returns {foreign}")
        if not self.has_run and self._values.host_inputs_changed():
            self._give_up("a NumPy array is written after the device was given it")
        self.graphs.append(self.graph(self._outputs))
        return self.graphs[-1]

    def run(self) -> list[Any]:
        """After `finish`: carry out what is left, and give what its shadows stand for."""
        try:
            self._run_pending()
            outputs = builder(list(self._outputs), self.backend)
            return list(outputs(self._execution.held, self._sizes()))
        finally:
            self._execution.held.clear()
