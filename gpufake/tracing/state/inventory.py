"""What a walk has found: each place, what it holds, and the names by which code reaches it."""

from __future__ import annotations

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import ModuleType

from gpufake.tracing.state import libraries
from gpufake.tracing.state.bindings import Attributes, Contents, Entry
from gpufake.tracing.state.callables import (
    BOUND_BUILTIN,
    is_bound_builtin,
    is_code,
    is_random_function,
)
from gpufake.tracing.state.code_names import Chain, CodeNames
from gpufake.tracing.state.containers import InstanceDict, Pairs
from gpufake.tracing.state.facets import Facet
from gpufake.tracing.state.handlers import treatment_of
from gpufake.tracing.state.literals import LITERALS, is_numpy_literal
from gpufake.tracing.state.places import Doubt, Match, Place, Reading

MAX_PLACES = 50_000
ANY_USE: frozenset[Chain] = frozenset({()})
_DICTS = (dict, defaultdict)

Classify = Callable[[object], str | None]


class TooLarge(Exception):
    pass


class Inventory:
    def __init__(self, call: list[object], classify: Classify) -> None:
        self.places: list[Place] = []
        self.readings: list[Reading] = []
        # Kept apart from the places, since a cycle would keep arrays alive after the call.
        self.readings_of: dict[Place, list[Reading]] = {}
        self.scalars: list[Place] = []
        self.doubts: list[Doubt] = []
        self.namespaces: dict[int, Place] = {}
        #: Methods that no reachable code names, and that were not entered.
        self.unnamed: list[tuple[type, str, Place]] = []
        self._classify = classify
        self._by_id: dict[int, Place] = {}
        self._queue: deque[Place] = deque()
        self.entered: set[Place] = set()
        self._entries: dict[tuple[Place, str], Place] = {}
        self._hints: dict[Place, Facet] = {}
        self._chains: dict[Place, set[Chain]] = {}
        self.lists: dict[Place, set[str | None]] = {}
        #: The names that lead to each dict, and the dicts that hold each list.
        self._dict_names: dict[Place, set[str | None]] = {}
        self._dicts_of: dict[Place, set[Place]] = {}
        self.users_code: list[Place] = []
        self._open_dicts: set[Place] = set()
        self._dicts_are_shared = False
        #: Classes that code holds, and so may call, with their bases.
        self._constructible: set[int] = set()
        self.code = CodeNames()
        self.names = self.code.names
        self.root = self._add(call, "the call", Match.IDENTITY, 0)

    def doubt(self, path: str, reason: str) -> None:
        if (doubt := Doubt(path, reason)) not in self.doubts[-100:]:
            self.doubts.append(doubt)

    def vouch(self, place: Place) -> None:
        if reason := libraries.doubt_about(place.value):
            self.doubt(place.path, reason)

    def _add(self, value: object, path: str, match: Match, depth: int) -> Place:
        place = Place(value, path, len(self.places), match, depth=depth)
        self.places.append(place)
        return place

    def reach(self, value: object, path: str, depth: int) -> Place:
        cls: type = type(value)
        if cls in LITERALS:
            return self._add(value, path, Match.LITERAL, depth)
        if (known := self._by_id.get(id(value))) is not None:
            return known
        place = self._add(value, path, Match.IDENTITY, depth)
        if cls not in (list, tuple, dict) and (kind := self._classify(value)) is not None:
            place.match, place.kind = Match.LEAF, kind
        elif is_numpy_literal(value):
            place.match = Match.LITERAL
            return place
        elif is_bound_builtin(value) and not is_random_function(value):
            place.match, place.treatment = Match.STRUCTURE, BOUND_BUILTIN
        elif not is_code(value):
            place.treatment = treatment = treatment_of(cls)
            if treatment.doubt is not None:
                place.match = Match.TYPE
            elif not treatment.identity:
                place.match = Match.STRUCTURE
        if place.treatment is None or not place.treatment.by_value:
            self._by_id[id(value)] = place
        return place

    def enter(self, place: Place) -> None:
        if place.match is not Match.LITERAL and place not in self.entered:
            self.entered.add(place)
            self._queue.append(place)

    def read(self, holder: Place, facet: Facet, enter: bool = True) -> Reading:
        shape, values = facet.read(holder.value)
        if len(self.places) + len(values) > MAX_PLACES:
            raise TooLarge(holder.path)
        reading = Reading(holder, facet, shape, [])
        for position, value in enumerate(values):
            path = facet.path(holder.path, shape, values, position)
            if path.endswith(".__self__") and holder.depth == 1 and holder.index == 1:
                path = "self"
            child = self.reach(value, path, holder.depth + 1)
            if child in self._hints and not path.endswith(".__dict__"):
                self._dicts_are_shared = True
            reading.children.append(child)
            if issubclass(type(value), type) and path != "__class__":
                self._constructible.update(map(id, child.value.__mro__))
            if type(value) in _DICTS:
                name = None if holder in self._open_dicts else facet.name(shape, position)
                self._dict_names.setdefault(child, set()).add(name)
            if type(value) in (int, float) and not facet.is_key(shape, position):
                if _takes_symbols(holder, facet) and not path.endswith("._value_"):
                    child.kind = type(value).__name__
                    self.scalars.append(child)
            elif type(value) is list and child not in self.entered:
                names = self.lists.setdefault(child, set())
                if type(facet) is Pairs and type(holder.value) in _DICTS:
                    self._dicts_of.setdefault(child, set()).add(holder)
                else:
                    names.add(None if holder in self._open_dicts else facet.name(shape, position))
            elif enter:
                if isinstance(facet, Entry | Contents) or not issubclass(type(value), ModuleType):
                    self.enter(child)
                else:
                    self.use(child, ANY_USE)
        self.readings_of.setdefault(holder, []).append(reading)
        self.readings.append(reading)
        return reading

    def note_instance_dict(self, reading: Reading, ignore: tuple[str, ...] = ()) -> None:
        if isinstance(reading.facet, Attributes) and reading.facet.names[-1] == "__dict__":
            attributes = reading.children[-1]
            if type(attributes.value) is dict and attributes not in self.readings_of:
                self._hints[attributes] = InstanceDict(ignore)
                bases = type(reading.holder.value).__mro__[:-1]
                shared = not attributes.path.endswith(".__dict__")
                if shared or any(map(_shows_attributes, bases)):
                    self._open_dicts.add(attributes)

    def _class(self, cls: type, origin: Place) -> None:
        if id(cls) in self._by_id or not libraries.is_library_class(cls):
            self.enter(self.reach(cls, cls.__name__, origin.depth))

    def namespace(self, namespace: Mapping[str, object], origin: Place) -> Place:
        if id(namespace) not in self.namespaces:
            self.namespaces[id(namespace)] = self._add(namespace, "", Match.IDENTITY, origin.depth)
        return self.namespaces[id(namespace)]

    def entry(self, holder: Place, key: str, path: str) -> Place:
        if (holder, key) not in self._entries:
            facet = Entry(key, path, of_module=issubclass(type(holder.value), ModuleType))
            self._entries[holder, key] = self.read(holder, facet).children[0]
        return self._entries[holder, key]

    def use(self, place: Place, chains: Iterable[Chain]) -> None:
        """Follows the attributes that code takes from a module; anything else is just entered."""
        if not issubclass(type(place.value), ModuleType) or place.match is Match.LEAF:
            if place not in self.lists:
                self.enter(place)
            return
        known = self._chains.setdefault(place, set())
        for chain in sorted(set(chains) - known):
            known.add(chain)
            if chain:
                self.use(self._module_attribute(place, chain[0]), [chain[1:]])

    def _module_attribute(self, place: Place, name: str) -> Place:
        module = place.value
        path = f"{place.path}.{name}"
        if not libraries.is_library_module(module):
            namespace = self.namespace(vars(module), place)
            if name not in vars(module) and "__getattr__" in vars(module):
                self.entry(namespace, "__getattr__", f"{place.path}.__getattr__")
            self._class(type(module), place)
            return self.entry(namespace, name, path)
        if name not in vars(module):  # It may load on first use.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                getattr(module, name)
        return self.entry(place, name, path)


def _shows_attributes(base: type) -> bool:
    """Whether a base class may read attributes that it was never told of, as a `repr` does."""
    if (base.__module__, base.__name__) == ("torch.nn.modules.module", "Module"):
        return False
    return libraries.is_library_class(base) and libraries.package_of(base) not in ("abc", "typing")


def _takes_symbols(holder: Place, facet: Facet) -> bool:
    if isinstance(facet, Entry):
        return not facet.of_module
    if facet.writable:
        return True
    copied = holder.treatment is not None and holder.treatment.make is not None
    return copied and issubclass(type(holder.value), tuple | slice)
