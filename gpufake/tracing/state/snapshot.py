"""The state that a call can reach, as it was before the call."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpufake.tracing.state.bindings import Entry
from gpufake.tracing.state.facets import MISSING
from gpufake.tracing.state.guards import Guards
from gpufake.tracing.state.inventory import Classify
from gpufake.tracing.state.literals import LITERALS, same
from gpufake.tracing.state.outcome import Outcome, OutcomeBuilder
from gpufake.tracing.state.places import Condition, Doubt, Match, Place, Reading
from gpufake.tracing.state.tripwires import Tripwire
from gpufake.tracing.state.walk import Walk

_SUSPENDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


class Snapshot:
    """See the package's docstring for the order in which its methods are used."""

    def __init__(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], classify: Classify
    ) -> None:
        self._call: list[Any] = [function, args, kwargs]
        self._walk = walk = Walk(self._call, classify)
        hidden = {walk.root, *walk.namespaces.values()}
        places = [place for place in walk.places if place not in hidden]
        self.leaves = [place for place in places if place.match is Match.LEAF]
        self.pinned = [place for place in places if place.match is Match.IDENTITY]
        self.objects = [place for place in places if place.match is Match.STRUCTURE]
        self.size = len(places)
        self.scalars = walk.scalars
        self.names = walk.names
        self.doubts = walk.doubts
        if any(suspends(function) for suspends in _SUSPENDS):
            self.doubts.append(Doubt(places[0].path, "its body runs only after it has returned"))
        self._types = [(place, type(place.value)) for place in self.objects]
        #: What the function sees in a place, where that is not the place's own value.
        self._seen: dict[Place, Any] = {}
        self._tripwires: list[Tripwire] = []
        self._counters: set[Place] = set()
        #: Numbers on which the trace is known not to depend. Only their types are guarded.
        self.unread: list[Place] = []
        #: Whether code can read an attribute without naming it.
        self.has_unseen_reads = walk.has_unseen_reads()

    def free_counters(self) -> None:
        """An int that is only added to is guarded by type. A replay adds what the trace did."""
        self._counters = self._walk.counters()

    def swap(self, shadows: Mapping[Place, Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """Puts each shadow in its place, and returns the call to make."""
        self._seen = dict(shadows)
        holders: dict[Place, list[Reading]] = {}
        for reading in self._walk.readings:
            if reading.holder not in shadows:
                for child in reading.children:
                    holders.setdefault(child, []).append(reading)
        touched: dict[Reading, None] = {}
        pending = list(shadows)
        for place in pending:
            for reading in holders.get(place, ()):
                if reading.facet.writable:
                    touched[reading] = None
                elif self._copy(reading):
                    pending.append(reading.holder)
        for reading in touched:
            reading.facet.write(self._value(reading.holder), reading.shape, self._expected(reading))
        self._tripwires = [Tripwire(cls, name) for cls, name, _ in self._walk.unnamed]
        function, args, kwargs = self._call
        return function, args, kwargs

    def _value(self, place: Place) -> Any:
        return self._seen.get(place, place.value)

    def _expected(self, reading: Reading) -> list[Any]:
        return [self._seen.get(child, child.value) for child in reading.children]

    def _copy(self, reading: Reading) -> bool:
        """Stands a copy in for a tuple or the like, since a shadow cannot be put into it."""
        holder = reading.holder
        if holder.treatment is None or holder.treatment.make is None:
            return False
        copy = holder.treatment.make(type(holder.value), reading.shape, self._expected(reading))
        for other in self._walk.readings_of[holder][1:]:
            other.facet.write(copy, other.shape, self._expected(other))
        self._seen[holder] = copy
        return True

    def outcome(self, result: Any, is_value: Callable[[Any], bool]) -> Outcome:
        """Compares the state with the snapshot. Call it after the function, before `restore`."""
        doubts = [
            Doubt(f"{wire.cls.__name__}.{wire.name}", "it was called by code that does not name it")
            for wire in self._tripwires
            if wire.tripped
        ]
        self._remove_tripwires()
        known = {
            id(value): place
            for place in self._walk.places[1:]
            if type(value := self._value(place)) not in LITERALS
            and (place.match is not Match.LITERAL or place in self._seen)
        }
        # A module that stands in for another is as good as the one it stands for.
        shadows = {id(v) for place, v in self._seen.items() if place.match is not Match.IDENTITY}
        builder = OutcomeBuilder(known, shadows, is_value, self._counters)
        for reading in self._walk.readings[1:]:
            if reading.holder in self._seen and reading.holder.match is Match.IDENTITY:
                continue
            shape, children = reading.facet.read(self._value(reading.holder))
            changed = _changes(reading, self._expected(reading), shape, children)
            if changed == [] or _is_lazy_import(reading):
                continue
            if reading.facet.writable:
                builder.write(reading, shape, children, changed)
            else:
                doubts.append(
                    Doubt(reading.holder.path, "it changed in a way that cannot be replayed")
                )
        doubts += [
            Doubt(place.path, "its class was changed")
            for place, cls in self._types
            if type(place.value) is not cls
        ]
        return builder.finish(result, doubts)

    @property
    def readings(self) -> list[Reading]:
        return self._walk.readings[1:]

    def changed(self, readings: list[Reading]) -> list[Reading]:
        """Those that no longer hold. It takes no account of a swap."""
        return [
            each
            for each in readings
            if not _is_lazy_import(each)
            and _changes(
                each, [c.value for c in each.children], *each.facet.read(each.holder.value)
            )
            != []
        ]

    def restore(self) -> None:
        """Undoes the swap, and every write to the state."""
        self._remove_tripwires()
        for reading in self._walk.readings:
            if reading.facet.writable and not _is_lazy_import(reading):
                before = [child.value for child in reading.children]
                if _changes(reading, before, *reading.facet.read(reading.holder.value)) != []:
                    reading.facet.write(reading.holder.value, reading.shape, before)
        self._seen = {}

    def _remove_tripwires(self) -> None:
        while self._tripwires:
            self._tripwires.pop().remove()

    def kept(self, outcome: Outcome) -> list[Any]:
        """What `outcome.apply` needs of this call's state."""
        return [self._walk.places[index].value for index in outcome.kept_indices]

    def guards(
        self,
        inputs: Sequence[Place] = (),
        outcome: Outcome | None = None,
        conditions: Mapping[Place, Sequence[Condition]] | None = None,
    ) -> Guards:
        kept = [self._walk.places[index] for index in outcome.kept_indices] if outcome else []
        free = [*self._counters, *self.unread]
        return Guards(self._walk.readings, inputs, kept, conditions or {}, free)


def _changes(reading: Reading, before: list[Any], shape: Any, now: list[Any]) -> list[int] | None:
    """The positions of the children that differ, or None if the shape does."""
    if shape != reading.shape:
        return None
    if all(map(operator.is_, before, now)):
        return []
    return [position for position, old in enumerate(before) if not same(old, now[position])]


def _is_lazy_import(reading: Reading) -> bool:
    """Whether a library's module lacked this name, which it may have loaded for itself since."""
    facet = reading.facet
    return isinstance(facet, Entry) and facet.of_module and reading.children[0].value is MISSING
