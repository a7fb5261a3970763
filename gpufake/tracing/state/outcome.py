"""A call's result and writes as a template, from which each later call's are made."""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpufake.tracing.state import libraries
from gpufake.tracing.state.bindings import Attributes, Contents
from gpufake.tracing.state.callables import BOUND_BUILTIN, is_bound_builtin, is_code
from gpufake.tracing.state.containers import Tail
from gpufake.tracing.state.facets import Facet
from gpufake.tracing.state.handlers import treatment_of
from gpufake.tracing.state.literals import LITERALS, is_numpy_literal
from gpufake.tracing.state.places import Doubt, Match, Place, Reading
from gpufake.tracing.state.walk import MAX_DEPTH

MAX_NEW_OBJECTS = 200_000
_MAX_SEARCHED = 20_000
_FUNCTION_PARTS = Attributes(
    "__defaults__", "__kwdefaults__", "__dict__", "__name__", "__qualname__", "__doc__",
    "__module__", "__annotations__",
)  # fmt: skip

#: Sets the register `target` (or none, if it is negative) to `action(*operands)`.
_Instruction = tuple[int, Callable[..., Any], list[int]]


@dataclass
class Outcome:
    """Makes new objects afresh, with their sharing and cycles, and then repeats the writes."""

    #: Why it is right for this call only.
    doubts: list[Doubt] = field(default_factory=list)
    #: Objects that hold a shadow which cannot be replaced, so that it is not right even once.
    leaks: list[Doubt] = field(default_factory=list)
    #: The paths of the objects and variables that are written.
    writes: list[str] = field(default_factory=list)
    _registers: list[Any] = field(default_factory=list)
    _kept: list[tuple[int, int]] = field(default_factory=list)
    _value_registers: list[int] = field(default_factory=list)
    _values: list[Any] = field(default_factory=list)
    _instructions: list[_Instruction] = field(default_factory=list)
    _result: int = 0

    @property
    def kept_indices(self) -> list[int]:
        return [index for _, index in self._kept]

    def take_values(self) -> list[Any]:
        """The objects that `is_value` claimed. They are handed over once, and not kept alive."""
        values, self._values = self._values, []
        return values

    def summary(self) -> list[str]:
        """Its writes and constants, to compare with another outcome's."""
        constants = [each for each in self._registers if type(each) in LITERALS]
        operands = [(target, operands) for target, _, operands in self._instructions]
        return [
            f"writes to {self.writes}",
            *(f"the value {constant!r}" for constant in constants),
            f"a result made as {self._result, self._kept, operands}",
        ]

    def apply(self, kept: Sequence[Any], values: Sequence[Any]) -> Any:
        """Makes the writes, and returns the result."""
        registers = self._registers.copy()
        for (register, _), value in zip(self._kept, kept, strict=True):
            registers[register] = value
        for register, value in zip(self._value_registers, values, strict=True):
            registers[register] = value
        for target, action, operands in self._instructions:
            made = action(*[registers[operand] for operand in operands])
            if target >= 0:
                registers[target] = made
        return registers[self._result]


def _make(make: Any, cls: type, shape: Any, *children: Any) -> Any:
    return make(cls, shape, list(children))


def _write(facet: Facet, shape: Any, holder: Any, *children: Any) -> None:
    facet.write(holder, shape, list(children))


def _update(facet: Facet, positions: list[int], holder: Any, *changed: Any) -> None:
    shape, children = facet.read(holder)
    for position, child in zip(positions, changed, strict=True):
        children[position] = child
    facet.write(holder, shape, children)


def _append(holder: list[Any], *added: Any) -> None:
    holder.extend(added)


def _function(code: CodeType, namespace: dict[str, Any], *cells: CellType) -> FunctionType:
    return FunctionType(code, namespace, closure=cells)


class OutcomeBuilder:
    """`known` gives, by id, the place of each object as the traced function saw it."""

    def __init__(
        self,
        known: Mapping[int, Place],
        shadows: set[int],
        is_value: Callable[[Any], bool],
        counters: set[Place],
    ) -> None:
        self._counters = counters
        self._outcome = Outcome()
        self._known = known
        self._shadows = shadows
        self._is_value = is_value
        self._by_id: dict[int, int] = {}
        self._by_place: dict[Place, int] = {}
        self._alive: list[Any] = []  # Keeps the ids in `_by_id` from being reused.
        self._writes: list[_Instruction] = []
        self._host_arrays = [p.value for p in known.values() if isinstance(p.value, np.ndarray)]
        self._addresses = {
            f"{id(place.value):#x}": place.path
            for place in known.values()
            if place.match is Match.STRUCTURE
        }

    def finish(self, result: Any, doubts: Iterable[Doubt]) -> Outcome:
        outcome = self._outcome
        outcome._result = self._template(result, "the result", 0)
        outcome._instructions += self._writes
        outcome.doubts += doubts
        return outcome

    def write(
        self, reading: Reading, shape: Any, children: list[Any], changed: list[int] | None
    ) -> None:
        """Notes that a facet now reads thus. `changed` is None if its shape is new."""
        facet, base = reading.facet, reading.holder.path
        positions = range(len(children)) if changed is None else changed
        paths = [facet.path(base, shape, children, position) for position in positions]
        self._outcome.writes += [base.removesuffix(".__dict__")] if changed is None else paths
        operands = [self._place(reading.holder)]
        counters = {
            facet.name(reading.shape, position): child
            for position, child in enumerate(reading.children)
            if child in self._counters
        }

        def operand(position: int, path: str) -> int:
            counter = counters.get(facet.name(shape, position)) if counters else None
            if counter is None:
                return self._template(children[position], path, 0)
            terms = [self._place(counter), self._register(children[position] - counter.value)]
            self._outcome._instructions.append((total := self._register(), operator.add, terms))
            return total

        operands += map(operand, positions, paths)
        action: Callable[..., None]
        if isinstance(facet, Tail):
            action = _append
        elif changed is None or any(facet.is_key(shape, position) for position in changed):
            # The order of a set may differ by then, so its members are not replaced by position.
            operands[1:] = [operand(position, base) for position in range(len(children))]
            action = partial(_write, facet, shape)
        else:
            action = partial(_update, facet, changed)
        self._writes.append((-1, action, operands))

    def _register(self, constant: Any = None) -> int:
        self._outcome._registers.append(constant)
        return len(self._outcome._registers) - 1

    def _place(self, place: Place) -> int:
        if place not in self._by_place:
            self._by_place[place] = register = self._register()
            self._outcome._kept.append((register, place.index))
        return self._by_place[place]

    def _remember(self, value: Any, register: int) -> int:
        self._alive.append(value)
        self._by_id[id(value)] = register
        return register

    def _emit(self, value: Any, action: Callable[..., Any], operands: list[int]) -> int:
        register = self._remember(value, self._register())
        self._outcome._instructions.append((register, action, operands))
        return register

    def _template(self, value: Any, path: str, depth: int) -> int:
        cls = type(value)
        if cls in LITERALS:
            if cls is str and " at 0x" in value:
                for address, source in self._addresses.items():
                    if address in value:
                        self._outcome.doubts.append(
                            Doubt(path, f"it shows the address of {source}")
                        )
            return self._register(value)
        if id(value) in self._by_id:
            return self._by_id[id(value)]
        if id(value) in self._known:
            return self._place(self._known[id(value)])
        if cls not in (list, tuple, dict) and self._is_value(value):
            self._outcome._values.append(value)
            self._outcome._value_registers.append(self._register())
            return self._remember(value, self._outcome._value_registers[-1])
        if is_numpy_literal(value):
            return self._register(value)
        if depth > MAX_DEPTH or len(self._alive) > MAX_NEW_OBJECTS:
            limits = f"{MAX_DEPTH} deep, or {MAX_NEW_OBJECTS:,} objects"
            return self._opaque(
                value, path[:60], f"it is larger than can be made afresh ({limits})"
            )
        if cls is np.ndarray:
            return self._host_array(value, path)
        if cls is CellType:
            return self._fill(value, self._emit(value, CellType, []), [Contents()], path, depth)
        if cls is FunctionType and "<" in value.__code__.co_qualname:
            return self._closure(value, path, depth)
        if issubclass(cls, type) and "<locals>" in value.__qualname__:
            return self._opaque(value, path, "it is a class made during the call")
        if is_code(value) and not is_bound_builtin(value):
            return self._register(value)
        return self._object(value, path, depth)

    def _object(self, value: Any, path: str, depth: int) -> int:
        cls: type = type(value)
        treatment = BOUND_BUILTIN if is_bound_builtin(value) else treatment_of(cls)
        if treatment.identity:
            return self._register(value)
        if treatment.make is None:
            reason = treatment.doubt or f"a {cls.__name__} cannot be made afresh"
            return self._opaque(value, path, reason)
        if issubclass(cls, weakref.ref) and (value() is None or value.__callback__ is not None):
            return self._opaque(
                value, path, "it is a weak reference that is dead or has a callback"
            )
        local = "<locals>" in cls.__qualname__ and not libraries.is_library_class(cls)
        if local and id(cls) not in self._known:
            self._opaque(cls, path, "its class was made during the call")
        facets = list(treatment.facets)
        shape = None
        operands: list[int] = []
        if facets and not facets[0].writable:
            shape, operands = self._children(value, facets.pop(0), path, depth)
            if id(value) in self._by_id:  # A cycle led back to it.
                return self._by_id[id(value)]
        register = self._emit(value, partial(_make, treatment.make, cls, shape), operands)
        return self._fill(value, register, facets, path, depth)

    def _children(self, value: Any, facet: Facet, path: str, depth: int) -> tuple[Any, list[int]]:
        shape, children = facet.read(value)
        return shape, [
            self._template(child, facet.path(path, shape, children, position), depth + 1)
            for position, child in enumerate(children)
        ]

    def _fill(self, value: Any, register: int, facets: list[Facet], path: str, depth: int) -> int:
        for facet in facets:
            shape, operands = self._children(value, facet, path, depth)
            action = partial(_write, facet, shape)
            self._outcome._instructions.append((-1, action, [register, *operands]))
        return register

    def _closure(self, function: FunctionType, path: str, depth: int) -> int:
        cells = [self._template(cell, path, depth + 1) for cell in function.__closure__ or ()]
        if id(function) in self._by_id:  # It refers to itself.
            return self._by_id[id(function)]
        action = partial(_function, function.__code__, function.__globals__)
        register = self._emit(function, action, cells)
        return self._fill(function, register, [_FUNCTION_PARTS], path, depth)

    def _host_array(self, array: Any, path: str) -> int:
        """An array that the function computed from constants, and so may be copied."""
        shared = any(np.may_share_memory(array, other) for other in self._host_arrays)
        self._host_arrays.append(array)
        if shared or array.dtype.hasobject or not array.flags.writeable:
            return self._opaque(array, path, "it is a NumPy array that a copy cannot stand for")
        return self._emit(array, partial(array.copy(order="K").copy, order="K"), [])

    def _opaque(self, value: Any, path: str, reason: str) -> int:
        self._outcome.doubts.append(Doubt(path, reason))
        if self._holds_shadow(value):
            self._outcome.leaks.append(Doubt(path, reason))
        return self._remember(value, self._register(value))

    def _holds_shadow(self, value: Any) -> bool:
        pending, seen = [value], {id(value)}
        for current in pending:
            if type(current) is FunctionType:
                held = [current.__closure__, current.__defaults__, current.__kwdefaults__]
            elif type(current) is np.ndarray:
                held = list(current.flat) if current.dtype == object else []
            else:
                held = gc.get_referents(current)
            for each in held:
                if id(each) in seen or type(each) in LITERALS or self._is_shared(each):
                    continue
                if id(each) in self._shadows or self._is_value(each) or len(seen) > _MAX_SEARCHED:
                    return True
                seen.add(id(each))
                pending.append(each)
        return False

    def _is_shared(self, value: Any) -> bool:
        """Whether it was there before the call, so that any shadow in it is taken out again."""
        if id(value) in self._known:
            return id(value) not in self._shadows
        if issubclass(type(value), type):
            return "<locals>" not in value.__qualname__
        return issubclass(type(value), ModuleType) or (
            type(value) is dict and "__builtins__" in value
        )
