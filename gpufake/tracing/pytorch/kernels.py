"""Nodes for the operators within a backward pass, a custom function or an optimizer's step."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from gpufake.machine.events import Event, Launch
from gpufake.torch import _workspaces
from gpufake.torch._operators import Operator
from gpufake.torch._state import enter
from gpufake.torch._tensors import as_fake
from gpufake.tracing.graph.nodes import Named, Node, Value
from gpufake.tracing.graph.values import leaves
from gpufake.tracing.pytorch.leaves import is_dense

if TYPE_CHECKING:
    from gpufake.tracing.pytorch.recorder import Recorder


class Kernels:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._values, self._tape = recorder.values, recorder.tape
        #: Autograd has a thread for each device. Taking turns keeps their events apart.
        self._turn = threading.RLock()
        self._is_in_kernel = False

    def observe(
        self, perform: Callable[..., Any], operator: Operator, args: Any, kwargs: Any
    ) -> Any:
        with self._turn:
            if self._is_in_kernel:
                return perform(operator, *args, **kwargs)
            self._is_in_kernel = True
            try:
                start = len(self._tape.events)
                result = perform(operator, *args, **kwargs)
                events = self._tape.events[start:]
                self._note_workspaces(events)
                if self._recorder.shows_kernels:
                    self._add_node(operator, args, kwargs, result, events)
                return result
            finally:
                self._is_in_kernel = False

    def _note_workspaces(self, events: Sequence[Event]) -> None:
        """`check` needs those that were allocated before the call."""
        tape = self._tape
        for each in events:
            if type(each) is Launch and "cublas" in getattr(
                tape.plans[each.plan].detail, "libraries", ()
            ):
                for storage in _workspaces.in_use(enter(tape.streams[each.stream].device)):
                    tape.uses(storage)

    def _add_node(
        self, operator: Operator, args: Any, kwargs: Any, result: Any, events: Sequence[Event]
    ) -> None:
        given = {id(each) for _, each in leaves([*args, *kwargs.values()])}
        args, kwargs = self._values.freeze((args, kwargs), self._operand)
        made = {
            path: self._values.describe(each)
            for path, each in leaves(result)
            if isinstance(each, Tensor) and id(each) not in given
        }
        target = operator.qualified_name.replace("::", ".")
        node = Node("operation", target, args, kwargs, tuple(made.values()), tuple(made))
        self._recorder.show(node, events)

    def _operand(self, thing: Any) -> Value | Named:
        if (value := self._values.get(thing)) is not None:
            return value
        if not (isinstance(thing, Tensor) and thing.is_cuda and is_dense(thing)):
            return Named(f"<{type(thing).__name__}>")
        fake = as_fake(thing)
        if value := self._values.by_place.get((fake._storage.id, fake._offset, fake._layout)):
            return value
        value = self._values.describe(thing)
        base = self._values.by_storage[value.storage]
        if base is value:  # It was saved, or allocated, within another call.
            node = Node("create", "tensor", (), {}, (value,), ((),))
        else:
            layout = tuple(thing.shape), thing.stride(), thing.storage_offset()
            node = Node("operation", "aten.as_strided", (base, *layout), {}, (value,), ((),))
        self._recorder.show(node)
        return value
