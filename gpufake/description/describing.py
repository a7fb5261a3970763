"""The walk that turns a tree of arrays into records."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from gpufake.description import adapters, containers
from gpufake.description.marks import Marks, choose_axes, policy_of
from gpufake.description.model import Description
from gpufake.description.protocol import Adapter, Declined, type_name
from gpufake.description.records import (
    MAX_DEPTH,
    MAX_TEXT,
    ArrayRecord,
    Axis,
    Node,
    NodeId,
    OpaqueRecord,
    StorageId,
    StorageRecord,
    ValueRecord,
)
from gpufake.description.searching import Search

_BUILT_IN_CONTAINERS = (dict, list, tuple)


@dataclass(slots=True)
class Piece:
    """Memory as one adapter saw it. Pieces that overlap make one storage."""

    key: Hashable
    record: StorageRecord
    owner: Any
    address: int | None
    adapter: Adapter
    #: While this lives, the key means the same memory.
    witness: Any


class Describer:
    """One walk. It holds what it meets, so that `id` is safe to use, and is then thrown away."""

    def __init__(self, dynamic: bool | str = False, marks: Marks = ()) -> None:
        self.nodes: list[Node] = []
        self.sources: list[Any] = []
        #: Each storage's pieces, with where they start in it. Set by `finish`.
        self.pieces: list[list[tuple[Piece, int]]] = []
        #: Symbolic layouts, by the `id` of their arrays.
        self.formulas: dict[int, Any] = {}
        #: Nodes that stand for a container which holds them.
        self.back_references: set[NodeId] = set()
        self.ids: dict[int, NodeId] = {}
        self._policy = policy_of(dynamic)
        self._marks = _by_identity(marks)
        self._unused_marks = set(self._marks)
        self._found: list[Piece] = []
        self._piece_ids: dict[Hashable, StorageId] = {}
        self._scalars: dict[tuple[type, str], NodeId] = {}
        self._adapters: dict[type, Adapter | None] = {}
        self._search = Search()
        #: What is being described, outermost first, with the adapter of each.
        self._open: dict[int, Any] = {}

    def add(self, value: Any) -> NodeId:
        identity = id(value)
        if (known := self.ids.get(identity)) is not None:
            return known
        adapter = self._adapters.get(type(value))
        if adapter is None and containers.is_scalar(value):
            key = type(value), repr(value)
            if key not in self._scalars:
                self._scalars[key] = self._append(ValueRecord(value), value)
            return self._scalars[key]
        if identity in self._open:
            node = self._append(OpaqueRecord(type_name(type(value))), value)
            self.back_references.add(node)
            return node
        if len(self._open) >= MAX_DEPTH - 1:
            raise ValueError(f"describe: containers are nested more than {MAX_DEPTH} deep")
        adapter = self._open[identity] = adapter or self._adapter_for(value)
        try:
            if adapter is None:
                record = containers.describe(value, self)
            else:
                record = adapter.describe(value, self)
        except Declined as declined:
            record = OpaqueRecord(type_name(type(value)), str(declined)[:MAX_TEXT])
            self._unused_marks.discard(identity)
        finally:
            del self._open[identity]
        node = self.ids[identity] = self._append(record, value)
        return node

    def _adapter_for(self, value: Any) -> Adapter | None:
        kind = type(value)
        if kind in _BUILT_IN_CONTAINERS:
            return None
        if kind not in self._adapters:
            self._adapters[kind] = adapters.for_type(kind)
        return self._adapters[kind] or adapters.for_instance(value)

    def finds_array(self, holder: Any, parts: list[Any]) -> bool:
        return self._search.finds_array(holder, parts, self._adapter_for)

    def _append(self, record: Node, source: Any) -> NodeId:
        self.nodes.append(record)
        self.sources.append(source)
        return NodeId(len(self.nodes) - 1)

    def storage(
        self,
        key: Hashable,
        record: StorageRecord,
        owner: Any,
        address: int | None = None,
        witness: Any = None,
    ) -> StorageId:
        if (known := self._piece_ids.get(key)) is None:
            known = self._piece_ids[key] = StorageId(len(self._found))
            adapter = next(reversed(self._open.values()))
            witness = owner if witness is None else witness
            self._found.append(Piece(key, record, owner, address, adapter, witness))
        return known

    def axes(
        self, array: Any, shape: tuple[int, ...], own: tuple[Axis, ...] = ()
    ) -> tuple[Axis, ...]:
        if self._policy == "static" and not self._marks:
            return own
        self._unused_marks.discard(id(array))
        return choose_axes(shape, self._policy, own, self._marks.get(id(array), (None, None))[1])

    @contextmanager
    def without_policy(self) -> Iterator[None]:
        policy, self._policy = self._policy, "static"
        try:
            yield
        finally:
            self._policy = policy

    def finish(self, root: NodeId) -> Description:
        if self._unused_marks:
            kind = type_name(type(self._marks[min(self._unused_marks)][0]))
            raise ValueError(f"a marked {kind} is not one of the strided arrays that were given")
        places = _merge(self._found)
        numbers: dict[int, StorageId] = {}  # In order of first use, whatever the addresses are.
        for node, record in enumerate(self.nodes):
            if type(record) is ArrayRecord:
                group, shift = places[record.storage]
                storage = numbers.setdefault(group, StorageId(len(numbers)))
                if shift or storage != record.storage:
                    self.nodes[node] = replace(
                        record, storage=storage, offset=record.offset + shift
                    )
        self.pieces = [[] for _ in numbers]
        for piece, (group, shift) in zip(self._found, places, strict=True):
            if group in numbers:
                self.pieces[numbers[group]].append((piece, shift))
        formulas = {self.ids[key]: value for key, value in self.formulas.items()}
        return Description(tuple(map(_whole, self.pieces)), tuple(self.nodes), root, formulas)


def _by_identity(marks: Marks) -> dict[int, tuple[Any, Any]]:
    pairs = list(marks.items() if isinstance(marks, dict) else marks)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError("marks is a list of pairs, such as [(array, {0: 'batch'})]")
    return {id(array): (array, axes) for array, axes in pairs}


def _merge(pieces: list[Piece]) -> list[tuple[int, int]]:
    """For each piece, the first of its overlapping group, and how far after that it starts."""
    places = [(index, 0) for index in range(len(pieces))]
    # All GPUs share one address space.
    located = [
        (record.device == "cpu", piece.address, index, record.nbytes)
        for index, piece in enumerate(pieces)
        if piece.address and (record := piece.record).nbytes and record.device != "meta"
    ]
    space, first, start, end = None, 0, 0, 0
    for on_host, address, index, nbytes in sorted(located):
        if on_host is not space or address >= end:
            space, first, start, end = on_host, index, address, address + nbytes
        else:
            places[index], end = (first, address - start), max(end, address + nbytes)
    return places


def _whole(pieces: list[tuple[Piece, int]]) -> StorageRecord:
    if len(pieces) == 1:
        return pieces[0][0].record
    records = [piece.record for piece, _ in pieces]
    nbytes = max(start + piece.record.nbytes for piece, start in pieces)
    # A piece that does not know its device says 0, so any other answer is better.
    device = max(record.device for record in records)
    return StorageRecord(nbytes, device, any(record.pinned for record in records))


def describe(tree: Any, *, dynamic: bool | str = False, marks: Marks = ()) -> Description:
    """The structure and layout of some arrays, in any containers. It reads no data.

    `dynamic` is the kind of every axis: "static" (False), "dynamic" (True), "duck" or "unbacked".
    `marks` overrides it, as in `[(x, {0: "batch", 1: "static"})]`.
    """
    walk = Describer(dynamic, marks)
    return walk.finish(walk.add(tree))
