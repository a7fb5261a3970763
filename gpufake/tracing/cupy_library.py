"""Tracing for CuPy programs, whether on fakes or on real CuPy."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from gpufake.cupy import cuda
from gpufake.cupy._core.array import ndarray
from gpufake.symbolic.sizes import Symbolic
from gpufake.tracing.errors import TraceError, weakly
from gpufake.tracing.graph import (
    Graph,
    Recorder,
    Runner,
    Untraceable,
    backend_for,
    counterpart,
    is_input,
)
from gpufake.tracing.graph.backends import is_real
from gpufake.tracing.graph.interception import THREAD, listening
from gpufake.tracing.graph.shadows import class_of
from gpufake.tracing.host_inputs import Content, Unread, is_host_input, layout_condition, unwrapped
from gpufake.tracing.layouts import Layouts, overlaps
from gpufake.tracing.library import Request, Sizes
from gpufake.tracing.state import Condition, Place, Snapshot
from gpufake.tracing.symbols import Symbols
from gpufake.tracing.variation import can_be_symbol

ARRAY, HOST = "cupy array", "host input"


class CupyLibrary:
    def classify(self, value: Any) -> str | None:
        if is_input(value):
            return ARRAY if class_of(value) is ndarray else "cupy object"
        return HOST if is_host_input(value) else None

    def is_used(self, snapshot: Snapshot) -> bool:
        return True

    def record(self, request: Request) -> CupyRecording:
        return CupyRecording(request)


def has_symbolic_layout(array: Any) -> bool:
    return type(array) is ndarray and (
        array._layout.symbolic or isinstance(array._offset, Symbolic)
    )


def _identity(thing: Any) -> Condition:
    if class_of(thing) is cuda.Device:
        return Condition(f"{{0}}.id == {thing.id}", f"is device {thing.id}")
    known: Callable[[], Any]
    try:
        known = weakref.ref(thing)
    except TypeError:
        known = lambda: thing  # noqa: E731
    return Condition("{0} is {known}()", f"is the same {type(thing).__name__}", {"known": known})


class CupyRecording:
    def __init__(self, request: Request) -> None:
        snapshot, self._choices = request.snapshot, request.choices
        self._on_break = request.on_break
        self.backend = backend_for(place.value for place in (*request.leaves, *snapshot.pinned))
        self.place = self.backend.place()
        self._recorder = recorder = Recorder(request.name, self.backend, weakly(self._break))
        self.symbols = Symbols(recorder.machine, recorder.sizes)
        self.shadows: dict[Place, Any] = {}
        self.conditions: dict[Place, list[Condition]] = {}
        self.has_unread_inputs = False
        self._contents: list[Content] = []
        self._exits = ExitStack()
        #: Arrays come first, then the graph's other inputs, then scalars.
        self.inputs = [place for place in request.leaves if place.kind == ARRAY]
        self.array_count = len(self.inputs)
        self._add_arrays(self.inputs)
        for place in request.leaves:
            if place.kind != ARRAY:
                self.inputs.append(place)
                (self._add_host_input if place.kind == HOST else self._add_object)(place)
        self.scalar_names = [
            self._add_scalar(place)
            for place in snapshot.scalars
            if place.path in self._choices.scalars and can_be_symbol(place.value)
        ]
        for place in snapshot.pinned if self.backend.real else ():
            if (ours := counterpart(place.value)) is not None:
                self.shadows[place] = ours

    def _add_arrays(self, places: list[Place]) -> None:
        for place in places:
            if is_real(place.value) is not self.backend.real:
                raise Untraceable(f"{place.path} is a fake array, but real CuPy is used too")
        with self._recorder.on_scratch():
            self.layouts = Layouts(places, self._choices, self.symbols)
            shadows = self.layouts.shadows()
        for position, (place, shadow) in enumerate(zip(places, shadows, strict=True)):
            self.shadows[place] = self._recorder.add_input(place.path, place.value, shadow)
            self.conditions[place] = self.layouts.conditions(position)

    def _add_object(self, place: Place) -> None:
        self.shadows[place] = self._recorder.add_input(place.path, place.value)
        self.conditions[place] = [_identity(place.value)]

    def _add_host_input(self, place: Place) -> None:
        self._recorder.add_input(place.path, place.value)
        self.conditions[place] = [layout_condition(place.value)]
        if self._choices.stand_ins and place.path not in self._choices.read_on_host:
            self.shadows[place] = Unread(place, self._choices.read_on_host)
            self.has_unread_inputs = True
        else:
            self._contents.append(Content(place))
            self.conditions[place].append(self._contents[-1].condition())

    def _add_scalar(self, place: Place) -> str:
        name, self.shadows[place] = self.symbols.scalar(place.path, place.value)
        expectation = "fits 64 bits" if place.kind == "int" else "is finite and not zero"
        self.conditions[place] = [Condition("{test}({0})", expectation, {"test": can_be_symbol})]
        self.inputs.append(place)
        return name

    def _break(self, reason: str) -> None:
        if not self.has_run:
            self._refuse_host_writes()
        self._on_break(reason)

    def _refuse_host_writes(self) -> None:
        if written := [content.path for content in self._contents if content.undo_writes()]:
            raise Untraceable(f"the NumPy array {written[0]} is written on the host")

    def __enter__(self) -> None:
        self._exits.enter_context(self._recorder)
        if self.has_unread_inputs:
            hear: Any = THREAD.listener

            def unwrap_and_hear(call: Any, args: Any, kwargs: Any) -> Any:
                try:
                    return hear(call, unwrapped(args), unwrapped(kwargs))
                finally:
                    THREAD.listener = unwrap_and_hear

            self._exits.enter_context(listening(unwrap_and_hear))

    def __exit__(self, *error: object) -> None:
        self._exits.close()
        if not self.has_run:
            self._refuse_host_writes()

    @property
    def graphs(self) -> list[Graph]:
        return self._recorder.graphs

    @property
    def has_run(self) -> bool:
        return self._recorder.has_run

    def is_value(self, thing: Any) -> bool:
        return isinstance(thing, Symbolic) or self._recorder.holds(thing)

    def graph(self) -> Graph:
        return self._recorder.graph()

    def finish(self, wanted: Sequence[Any]) -> None:
        self._recorder.finish(wanted)
        for source, size in self.layouts.strict.items():
            if isinstance(size, Symbolic) and not isinstance(fixed := size.settled(), Symbolic):
                site = self.symbols.last_guard_on(source)
                raise TraceError(
                    f"{source} is marked strictly dynamic, but {site} fixes it at {fixed}"
                )

    def run(self) -> list[Any]:
        return self._recorder.run()

    def program(self) -> CupyProgram:
        return CupyProgram(self)


class CupyProgram:
    def __init__(self, recording: CupyRecording) -> None:
        layouts = recording.layouts
        self._graph, self._backend = recording.graphs[-1], recording.backend
        self._place, self._overlaps = recording.place, layouts.overlaps
        self._paths = [place.path for place in recording.inputs]
        self._array_count, self._scalars = recording.array_count, recording.scalar_names
        self._input_count = len(self._paths) - len(self._scalars)
        self._bindings, self._formulas = layouts.bindings, layouts.formulas

    @cached_property
    def runner(self) -> Runner:
        return Runner(self._graph, self._backend)

    @cached_property
    def _read_sizes(self) -> Callable[[Sequence[Any]], Sizes | int]:
        """Gives each symbol's value, or the position of an array whose layout does not fit them.

        The source is our printer's, over names that were checked to be identifiers.
        """
        values = {name: f"_in[{at}].{part}[{axis}]" for name, at, part, axis in self._bindings}
        lines = ["def read(_in):", *(f" {name} = {code}" for name, code in values.items())]
        for at, layout in self._formulas.items():
            lines.append(
                f" if _in[{at}].__class__ is _fake and _in[{at}]._layout.symbolic: return {at}"
            )
            lines.append(f" if (_in[{at}].shape, _in[{at}].strides) != {layout}: return {at}")
        sizes = [f"{name!r}: {name}" for name in values]
        sizes += [
            f"{name!r}: _in[{at}]" for at, name in enumerate(self._scalars, self._input_count)
        ]
        namespace: dict[str, Any] = {"_fake": ndarray}
        exec("\n".join([*lines, f" return {{{', '.join(sizes)}}}"]), namespace)
        read: Callable[[Sequence[Any]], Sizes | int] = namespace["read"]
        return read

    def bind(self, inputs: Sequence[Any]) -> Sizes | str:
        if (place := self._backend.place()) != self._place:
            what = "stream" if place[0] == self._place[0] else "device"
            return f"expected the current {what} to be the one it was traced on, but found another"
        sizes = self._read_sizes(inputs)
        if isinstance(sizes, int):
            array = inputs[sizes]
            wanted = f"{self._paths[sizes]} has the shape and strides {self._formulas[sizes]}"
            return f"expected that {wanted}, but found {(array.shape, array.strides)}"
        if (found := overlaps(inputs[: self._array_count])) != self._overlaps:
            group = next(g for g in found + self._overlaps if (g in found) != (g in self._overlaps))
            paths = " and ".join(self._paths[position] for position, _ in group)
            return f"expected that {paths} overlap in memory just as they did, but they do not"
        return sizes

    def __call__(self, inputs: Sequence[Any], sizes: Sizes) -> list[Any]:
        return self.runner(inputs[: self._input_count], sizes)
