"""Watches one ordinary call of a function, and makes its graph and the program that repeats it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gpufake.machine.events import Allocate, Event, Launch, Record, Synchronize, Wait
from gpufake.rules.plan import Engine
from gpufake.sites import call_site
from gpufake.torch._loading import shim
from gpufake.torch._services import Service
from gpufake.tracing.graph.model import Graph
from gpufake.tracing.graph.nodes import Named, Node, Value
from gpufake.tracing.graph.steps import found_in
from gpufake.tracing.graph.values import IMMUTABLE, Foreign, leaves
from gpufake.tracing.pytorch import policy, settings
from gpufake.tracing.pytorch.callees import Callees
from gpufake.tracing.pytorch.interception import Interception
from gpufake.tracing.pytorch.kernels import Kernels
from gpufake.tracing.pytorch.leaves import hooks_of, is_dense
from gpufake.tracing.pytorch.ordering import step_for
from gpufake.tracing.pytorch.running import Program, Run, Step
from gpufake.tracing.pytorch.tape import Tape
from gpufake.tracing.pytorch.values import Values
from gpufake.tracing.state import Doubt, Place

_WORK = (Allocate, Launch, Record, Wait, Synchronize)
_POLLS = {Service.QUERY_EVENT: "Event.query", Service.QUERY_STREAM: "Stream.query"}
_ON_CPU = "it is on the CPU, whose values the guards do not cover"


class Recorder:
    """`tensors` are inputs from the start, and `objects`, by id, once a call is given one."""

    def __init__(
        self,
        name: str,
        tensors: Sequence[Place],
        objects: Mapping[int, Place],
        callees: Callees,
        on_break: Callable[[str], None],
    ) -> None:
        self._name, self._objects, self._on_break = name, objects, on_break
        self.tape = Tape()
        self.values = Values(self.tape)
        self.kernels = Kernels(weakref.proxy(self))  # A cycle would keep the inputs alive.
        self.inputs: dict[Value, Place] = {}
        self.doubts: list[Doubt] = []
        #: Why each segment but the last ended.
        self.breaks: list[str] = []
        self._callees = callees
        #: Whether it met state that only a first call makes.
        self.is_warming_up = False
        self.is_in_call = False
        #: Whether the call under way gets a node for each operator within it.
        self.shows_kernels = False
        self._nodes: list[Node] = []
        self._steps: list[Step] = []
        #: For each host read, the count of nodes and of the tape's events after it.
        self._ends: list[tuple[int, int]] = []
        self._accounted = self._end = 0
        self._used: set[Value] = set()
        #: The type of what the call under way gave, if that is no tensor.
        self._answer: str | None = None
        self._thread = threading.get_ident()
        self._switches, self._fixed = settings.switches(), settings.fixed()
        self._streams = settings.stream_ids()
        self._current = self.values.stream(*self._lane(), "the current stream")
        self._cpu_draws = torch.default_generator.get_state()
        for place in tensors:
            self._add_input(place)

    def _add_input(self, place: Place) -> Value:
        thing = place.value
        if isinstance(thing, torch.Stream):
            return self.values.stream(thing.device_index, thing.stream_id, place.path)
        if isinstance(thing, torch.Event):
            return self.values.new_event(thing.event_id, thing.device.index or 0, place.path)
        value = self.values.add(thing, place.path)
        self.inputs[value] = place
        if value.kind == "array" and thing.is_leaf and thing.grad is not None:
            self.values.note_storage(thing.grad)
        return value

    def doubt(self, reason: str, path: str = "") -> None:
        if len(self.doubts) < 100 and all(reason != known.reason for known in self.doubts):
            self.doubts.append(Doubt(path or str(call_site()), reason))

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.tape.start()
        try:
            with Interception(self):
                yield
            self._catch_up()
        finally:
            self._end = len(self.tape.events)
            self.tape.stop()
            del self._on_break  # It leads back here.
        if not torch.equal(self._cpu_draws, torch.default_generator.get_state()):
            self.doubt("it draws on the CPU, whose values the guards do not cover")

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = policy.name_of(function)
        if self.is_in_call or policy.is_unrecorded(name):
            return function(*args, **kwargs)
        attribute = name.rpartition(".")[2]
        if attribute in policy.QUERIES and (attribute != "type" or len(args) + len(kwargs) == 1):
            self._frozen(name, (args, kwargs), reads_values=False)
            return function(*args, **kwargs)
        if reason := policy.doubt_about_call(name):
            self.doubt(reason)
        node = Node("operation", name, *self._frozen(name, (args, kwargs)))
        if name in policy.BACKWARD:
            self._before_backward()
        with self._calling(node, function, shows_kernels=name in policy.BACKWARD):
            result = function(*args, **kwargs)
            self._take(node, result)
        if attribute == "grad" and self.values.get(result) in self.inputs:
            self.doubt("a grad is also reached by another path")
        return result

    def apply(self, cls: type, function: Any, args: Any, kwargs: Any) -> Any:
        """A custom function. Its arguments may be anything, and its code may change them."""
        name = f"{cls.__qualname__}.apply"

        def frozen(thing: Any) -> Any:
            if id(thing) in self._objects and not isinstance(thing, tuple):
                self._callees.add(thing)
                return self._frozen_object(name, thing)
            parts = thing if isinstance(thing, tuple) else (thing,)
            if hasattr(thing, "_fields") or any(isinstance(each, list | dict) for each in parts):
                self.doubt(f"{name} is given a container that was made during the call")
            return self._frozen(name, thing)

        self._callees.add(cls)
        keywords = {key: frozen(each) for key, each in kwargs.items()}
        node = Node("operation", name, tuple(map(frozen, args)), keywords)
        with self._calling(node, function, shows_kernels=True):
            result = function(*args, **kwargs)
            self._take(node, result, literals=True)
        return result

    @contextmanager
    def step(self, optimizer: Any, args: Any, kwargs: Any) -> Iterator[None]:
        name = f"torch.optim.{type(optimizer).__name__}.step"
        if any(each is not None for each in (*args[1:], *kwargs.values())):
            self.doubt(f"{name} is given a closure")
        for hooks in (optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks):
            if hooks:
                self.doubt(f"{name} has hooks, which may change its state")
        parts = optimizer.param_groups, optimizer.state, optimizer.defaults
        if not all(id(part) in self._objects for part in parts):
            self.doubt(f"{name} is of an optimizer that was made or loaded during the call")
        for path in self._callees.changed_within(*parts):
            self.doubt(f"it is changed before {name} reads it", path)
        node = Node("operation", name, (self._frozen_object(name, optimizer),))
        before = sum(map(len, optimizer.state.values()))
        with self._calling(node, type(optimizer).step, shows_kernels=True):
            yield
        if sum(map(len, optimizer.state.values())) != before:
            self.doubt(f"{name} makes its state, which later calls will find")
            self.is_warming_up = True

    def _before_backward(self) -> None:
        for value, place in self.inputs.items():
            if value.kind == "array":
                self._callees.add(*hooks_of(place.value))
                if place.value.grad_fn is not None and value in self._used:
                    reason = "the backward pass may go on into its history, which has no guards"
                    self.doubt(reason, place.path)

    def _frozen(self, name: str, thing: Any, reads_values: bool = True) -> Any:
        def other(each: Any) -> Any:
            if not isinstance(each, Tensor | torch.Generator):
                self.doubt(f"{name} is given a {type(each).__name__}, which a graph cannot hold")
                return Named(f"<{type(each).__name__}>")
            value = self._frozen_object(name, each)
            if reads_values and value in self.inputs:
                self._used.add(value)
                if each.device.type == "cpu":
                    self.doubt(_ON_CPU, self.inputs[value].path)
            return value

        try:
            return self.values.freeze(thing, other)
        except Foreign as error:
            self.doubt(f"{name} is given {error}")
            return (), {}

    def _frozen_object(self, name: str, thing: Any) -> Any:
        if (value := self.values.get(thing)) is not None:
            return value
        if id(thing) in self._objects:
            return self._add_input(self._objects[id(thing)])
        kind = type(thing).__name__
        self.doubt(f"{name} is given a {kind} that is not an input, nor made by a recorded call")
        return Named(f"<{kind}>")

    @contextmanager
    def _calling(self, node: Node, function: Any, shows_kernels: bool) -> Iterator[None]:
        self._catch_up()
        self.show(node)
        self.is_in_call, self.shows_kernels = True, shows_kernels
        self._answer = None
        try:
            with self._callees.running() if shows_kernels else nullcontext():
                yield
        except BaseException:
            self.doubt(f"{node.target} raised an error")
            raise
        finally:
            self.is_in_call = self.shows_kernels = False
            events = self.tape.events[self._accounted :]
            self._accounted += len(events)
            self._commit(Step(node, function))
        if not shows_kernels:
            self._locate(node, events)
        waits = [each.reason for each in events if type(each) is Synchronize]
        node.blocks = bool(waits)
        downloads = any(plan.engine is Engine.DOWNLOAD for plan in self.tape.plans_of(events))
        if downloads or any(reason not in policy.PLAIN_WAITS for reason in waits):
            node.kind = "read"
            self._break(node.target)
        elif self._answer is not None:
            self.doubt(f"{node.target} gives a {self._answer}, which the guards do not cover")

    def _take(self, node: Node, result: Any, literals: bool = False) -> None:
        """Gives the node its outputs."""
        made = {}
        for path, each in leaves(result):
            if not isinstance(each, Tensor):
                if each is not None and not (literals and isinstance(each, IMMUTABLE)):
                    self._answer = None if each is NotImplemented else type(each).__name__
            elif self.values.get(each) is None:
                with torch._C.DisableTorchFunction():
                    made[path] = self.values.add(each)
                    if not is_dense(each):
                        self.doubt(f"{node.target} gives a subclass of Tensor, or one not strided")
        node.outputs, node.paths = tuple(made.values()), tuple(made)

    def _commit(self, step: Step) -> None:
        """What died within a call was held by autograd alone, so it is let go before the call."""
        self._let_go()
        self._steps.append(step)

    def _let_go(self) -> None:
        dropped, self.values.dropped[:] = tuple(self.values.dropped), []
        if dropped:
            self._steps[-1].node.drops += dropped

    def _break(self, target: str) -> None:
        self._ends.append((len(self._nodes), len(self.tape.events)))
        self.breaks.append(f"{target} at {call_site()} reads from the device")
        self._on_break(self.breaks[-1])

    def _lane(self) -> tuple[int, int]:
        device = shim.gpufake_current_device()
        return device, shim.gpufake_current_stream(device)

    def _put_on(self, node: Node, device: int, stream_id: int) -> None:
        stream = self.values.stream(device, stream_id)
        node.device, node.stream = device, "current" if stream is self._current else stream.name

    def _locate(self, node: Node, events: Sequence[Event]) -> None:
        node.launches = tuple((plan.engine.value, plan.name) for plan in self.tape.plans_of(events))
        for each in events:
            if type(each) is Launch:
                device = self.tape.streams[each.stream].device
                self._put_on(node, device, shim.gpufake_current_stream(device))
                break

    def show(self, node: Node, events: Sequence[Event] = ()) -> None:
        node.site = call_site()
        self._put_on(node, *self._lane())
        self._locate(node, events)
        self._nodes.append(node)

    def _add(self, node: Node, function: Any, needs_run: bool = False) -> None:
        self.show(node)
        if not self.is_in_call:
            self._commit(Step(node, function, needs_run))

    def _catch_up(self) -> None:
        """Accounts for what the program has done since its last call."""
        events = self.tape.events[self._accounted :]
        self._accounted += len(events)
        if any(isinstance(each, _WORK) for each in events):
            self.doubt("the device was given work outside any call that can be recorded")
        if (now := settings.switches()) != self._switches:
            changes = {name: value for name, value in now.items() if value != self._switches[name]}
            if "inference_mode" in changes:
                changes["grad_enabled"] = now["grad_enabled"]
            self._switches = now
            self._add(Node("context", "torch.set", (), changes), Run.set, needs_run=True)
        streams, self._streams = self._streams, settings.stream_ids()
        for device, (old, new) in enumerate(zip(streams, self._streams, strict=False)):
            if old != new:
                stream = self.values.stream(device, new)
                self._add(Node("context", "torch.cuda.set_stream", (stream,)), settings.set_stream)
        if obstacle := settings.obstacle():
            self.doubt(f"it works under {obstacle}")
        for name, value in settings.fixed().items():
            if value != self._fixed[name]:
                self.doubt(f"it changes the {name}")

    def serve(self, service: int, answer: Any, a: int, b: int, c: int) -> Any:
        """A question from the shim about streams and events, which no function mode hears of."""
        is_outermost = not self.is_in_call and threading.get_ident() == self._thread
        if not (is_outermost or self.shows_kernels):
            return answer(a, b, c)
        if is_outermost:
            self._catch_up()
        result = answer(a, b, c)
        self._add_service(Service(service), a, b, c, result)
        if is_outermost:
            self._accounted = len(self.tape.events)
        return result

    def _add_service(self, service: Service, a: int, b: int, c: int, result: Any) -> None:
        if service is Service.NEW_STREAM and (a, result) in self.values.streams:
            self.doubt("a new stream is one that it has already, as PyTorch's pool is small")
        if (step := step_for(service, self.values, a, b, c, result)) is not None:
            self._add(step.node, step.function, step.needs_run)
            if step.node.kind in ("record", "wait"):
                self._put_on(step.node, a, b)
        elif self.is_in_call:
            return
        elif service in _POLLS:
            self.show(Node("read", f"torch.cuda.{_POLLS[service]}"))
            self._break(self._nodes[-1].target)
        else:
            self.doubt("it works on a storage or reads a timer outside any call")

    def finish(self, results: Sequence[Any]) -> tuple[list[Graph], Program]:
        """The segments, and the program that gives `results`, which `Values.result` knows."""
        found = list(map(self.values.result, results))
        outputs = [each for each in found if isinstance(each, Value)]
        if any(each is None for each in found) and not self.is_warming_up:
            self.doubt(
                "it keeps a new stream, or a tensor that no recorded call gave it", "the result"
            )
        for value, thing in self.values.alive():
            if value not in self.inputs and vars(thing):
                self.doubt("it sets an attribute of a tensor", "the result")
        self._let_go()
        self.values.forget_all()
        program = Program(list(self.inputs), found, self._steps, self.values.constants)
        return self.graphs(outputs), program

    def graphs(self, outputs: Sequence[Value] = ()) -> list[Graph]:
        """As far as they have come."""
        graphs: list[Graph] = []
        start = 0
        for stop, events in [*self._ends, (len(self._nodes), self._end or len(self.tape.events))]:
            nodes = tuple(self._nodes[start:stop])
            wanted = tuple(outputs) if len(graphs) == len(self._ends) else ()
            used = found_in([[(n.args, n.kwargs, n.drops) for n in nodes], wanted], Value)
            made = {self._current, *(value for node in nodes for value in node.outputs)}
            known = [] if graphs else [*self.inputs, *self.values.constants]
            inputs = tuple(value for value in dict.fromkeys(known + used) if value not in made)
            checker = partial(self.tape.check, events)
            graphs.append(Graph(self._name, inputs, nodes, wanted, {}, self._current, checker))
            start = stop
        return graphs
