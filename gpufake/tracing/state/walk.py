"""The walk over everything that a call can reach. It is breadth first, so paths are short."""

from __future__ import annotations

from types import BuiltinFunctionType, CellType, FunctionType

from gpufake.tracing.state import ambient, libraries
from gpufake.tracing.state.bindings import Attributes, Contents
from gpufake.tracing.state.callables import CACHE_WRAPPER, arguments_of, file_of, is_cython_function
from gpufake.tracing.state.containers import Table, Tail
from gpufake.tracing.state.definitions import read_class, read_function
from gpufake.tracing.state.handlers import Treatment
from gpufake.tracing.state.inventory import ANY_USE, MAX_PLACES, Classify, Inventory, TooLarge
from gpufake.tracing.state.places import Match, Place
from gpufake.tracing.state.telling_names import (
    COPIES_CLASS,
    INITIALISERS,
    READS_UNNAMED,
    READS_WHOLE_OBJECTS,
)

MAX_DEPTH = 200


class Walk(Inventory):
    """Finds the places, reads each of them once, and notes what cannot be vouched for."""

    def __init__(self, call: list[object], classify: Classify) -> None:
        super().__init__(call, classify)
        try:
            self.read(self.root, arguments_of(call[0]))
            self._drain()
            while self._follow_names():
                self._drain()
            for place in self.lists:
                self.read(place, Tail(len(place.value)))
            self._read_ambient()
        except TooLarge as error:
            self.doubt(str(error), f"more than {MAX_PLACES:,} values can be reached")

    def _read_ambient(self) -> None:
        packages = ambient.packages_in(self.places)
        for path, facet in ambient.settings(packages, self.names):
            holder = self.namespace({}, self.root)
            holder.path = path
            self.read(holder, facet)
        for name in ambient.logger_setters(packages, self.names):
            self.doubt(name, "it sets up a logger, which a replay would not")
        for place in self.users_code:
            for facet in ambient.labels(place.value, self.names):
                self.read(place, facet)

    def _drain(self) -> None:
        while self._queue:
            place = self._queue.popleft()
            if place.depth > MAX_DEPTH:
                path = f"{place.path[:60]}..."
                self.doubt(path, f"it lies more than {MAX_DEPTH} references deep")
            elif place.match is Match.LEAF:
                self._class(type(place.value), place)
            elif place.treatment is not None:
                self._object(place, place.treatment)
            elif type(place.value) is FunctionType:
                read_function(self, place)
            elif issubclass(type(place.value), type):
                read_class(self, place)
            elif type(place.value) is CellType:
                for child in self.read(place, Contents()).children:
                    self.use(child, ANY_USE)
            elif type(place.value) is CACHE_WRAPPER:
                if not libraries.is_library_file(file_of(place.value.__wrapped__)):
                    self.doubt(place.path, "it keeps a cache whose content cannot be seen")
            elif type(place.value) is BuiltinFunctionType or is_cython_function(place.value):
                self.vouch(place)

    def _object(self, place: Place, treatment: Treatment) -> None:
        value = place.value
        if treatment.doubt is not None:
            self.doubt(place.path, treatment.doubt)
            return
        if treatment.facets and type(value) in (list, tuple, dict, set):
            if place not in self._hints and Table.fits(value):
                self.read(place, Table(treatment.facets[0]))
                return
            if len(value) > MAX_PLACES:
                raise TooLarge(place.path)
        for facet in (self._hints[place],) if place in self._hints else treatment.facets:
            self.note_instance_dict(self.read(place, facet), treatment.ignore)
        if treatment.identity and not treatment.facets and callable(value):
            if libraries.package_of(type(value)) in libraries.ARRAY_PACKAGES:
                self.vouch(place)
            # A library's wrapper, such as a vectorised function, leads on to the user's code.
            for name, held in list(getattr(value, "__dict__", {}).items()):
                if type(held) is FunctionType and not libraries.is_library_file(file_of(held)):
                    self.read(place, Attributes(name))
        self._class(type(value), place)

    def _computes_names(self) -> bool:
        return self.code.computes_names or not READS_UNNAMED.isdisjoint(self.names)

    def has_unseen_reads(self) -> bool:
        reads_whole = not READS_WHOLE_OBJECTS.isdisjoint(self.names)
        return reads_whole or self._dicts_are_shared or self._computes_names()

    def counters(self) -> set[Place]:
        """The ints that code only adds constants to, and so cannot depend on."""
        names = self.code.counted - self.code.read - self.code.assigned
        if not names or self.has_unseen_reads():
            return set()
        return {
            child
            for reading in self.readings[1:]
            if reading.holder not in self._open_dicts
            for position, child in enumerate(reading.children)
            if child.kind == "int" and reading.facet.name(reading.shape, position) in names
        }

    def _follow_names(self) -> bool:
        """Enters what the names found so far make reachable. Says whether there was any."""
        before = self._extent()
        computes_names = self._computes_names()
        waiting, self.unnamed = self.unnamed, []
        for cls, name, method in waiting:
            if name in INITIALISERS:
                named = id(cls) in self._constructible or not COPIES_CLASS.isdisjoint(self.names)
            else:
                named = computes_names or name in self.names
            if named:
                self.enter(method)
            elif method not in self.entered:
                self.unnamed.append((cls, name, method))
        for place, chains in list(self._chains.items()):
            if () in chains:
                self._whole_module(place, computes_names)
            if "__dict__" in {chain[0] for chain in chains if chain}:
                self.doubt(f"{place.path}.__dict__", "it uses reflection")
        unseen_reads = self.has_unseen_reads()
        for place, names in list(self.lists.items()):
            names = names.union(*(self._dict_names[held] for held in self._dicts_of.get(place, ())))
            if unseen_reads or not names <= self.code.appended or names & self.code.read:
                del self.lists[place]
                self.enter(place)
        return before != self._extent()

    def _extent(self) -> tuple[int, int, int]:
        return len(self.places), len(self.entered), sum(map(len, self._chains.values()))

    def _whole_module(self, place: Place, computes_names: bool) -> None:
        """A module that is passed around may be asked for any attribute that any code names."""
        module = place.value
        library = libraries.is_library_module(module)
        if computes_names and not (library and libraries.is_pure_module(module)):
            self.doubt(place.path, "reflection may take any attribute of this module")
        names = self.names.intersection(vars(module)) if library else self.names
        if module.__name__ == "numpy":
            names = names | (self.names & {"random"})  # It loads on first use.
        self.use(place, [(name,) for name in names if not name.startswith("__")])
