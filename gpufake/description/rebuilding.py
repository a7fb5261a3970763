"""The walk that turns records into fakes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from gpufake.collector import collector_paused
from gpufake.description import adapters, containers, identity, storages
from gpufake.description.describing import Describer
from gpufake.description.marks import Marks, choose_axes, policy_of
from gpufake.description.model import Description
from gpufake.description.protocol import Declined, type_name
from gpufake.description.records import (
    ArrayRecord,
    NodeId,
    ObjectRecord,
    OpaqueRecord,
    SparseRecord,
    StorageId,
)
from gpufake.description.stand_ins import Omitted, StandIn
from gpufake.description.symbols import Placement, Symbols
from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.meta.storage import Storage
from gpufake.symbolic.sizes import Size

_T = TypeVar("_T")
_MISSING: Any = object()


class Rebuilder:
    """`live` is the walk that made the description, if its sources are at hand."""

    def __init__(
        self,
        description: Description,
        live: Describer | None = None,
        *,
        copy_data: bool = False,
        strict: bool = True,
        types: Iterable[type] = (),
    ) -> None:
        self.nodes, self.storages = description._nodes, description._storages
        self.copy_data = copy_data
        self.types = {type_name(kind): kind for kind in types}
        self._formulas, self._live, self._strict = description._formulas, live, strict
        self.sources: list[Any] = [None] * len(self.nodes) if live is None else live.sources
        self._built: dict[NodeId, Any] = {}
        self._made: dict[StorageId, Any] = {}
        #: Stands for each storage that was made, in this call and in any that reuses it.
        self._tokens: dict[StorageId, object] = {}
        self._placements: dict[NodeId, Placement] = {}
        arrays = [record for record in self.nodes if type(record) is ArrayRecord]
        has_symbols = bool(self._formulas) or any(record.axes for record in arrays)
        self._has_one_library = len({record.library for record in arrays}) < 2
        # Values may have changed since an earlier call, and each call has symbols of its own.
        is_repeatable = live is not None and not copy_data and not has_symbols
        self._memo = identity.current_memo() if is_repeatable else None
        # A storage's key holds its record's fields, since the record's own hash is slow.
        self._keys: list[Hashable] = []
        self._witnesses: list[list[Any]] = []
        for whole, pieces in zip(self.storages, live.pieces if live else (), strict=False):
            key: list[Hashable] = [whole.nbytes, whole.device, whole.pinned]
            witnesses = []
            for piece, _ in pieces:
                key.append(piece.key)
                witnesses.append(piece.witness)
            self._keys.append(tuple(key))
            self._witnesses.append(witnesses)

    # Nodes

    def build(self, node: NodeId) -> Any:
        made = self._built.get(node, _MISSING)
        if made is _MISSING:
            try:
                made = self._make(node)
            except Declined as declined:
                if self._strict:
                    raise UnsupportedError(f"a fake of {declined}") from None
                name = getattr(self.nodes[node], "type_name", "array")
                made = Omitted(OpaqueRecord(name, str(declined)))
            self._built[node] = made
        return made

    def begin(self, node: NodeId, container: _T) -> _T:
        """Make a container known before it is filled, so that its contents can refer back to it."""
        self._built[node] = container
        return container

    def copy_of(self, value: Any) -> Any:
        """What takes a live object's place: itself, unless it is in the tree and has been begun."""
        node = None if self._live is None else self._live.ids.get(id(value))
        return value if node is None else self._built.get(node, value)

    def _make(self, node: NodeId) -> Any:
        record, source = self.nodes[node], self.sources[node]
        if (adapter := adapters.for_record(record)) is not None:
            if (memo := self._memo) is None:
                return adapter.rebuild(node, record, self)
            if (earlier := memo.get(id(source))) is not None and self._fits(node, *earlier):
                return earlier[0]
            made = adapter.rebuild(node, record, self)
            memo.put(id(source), (source,), made, (self.nodes, node, self._tokens))
            return made
        if isinstance(record, OpaqueRecord):
            if record.reason:
                raise Declined(record.reason)
            if self._live is not None and node in self._live.back_references:
                return self._built.get(self._live.ids[id(source)], Omitted(record))
        is_module = isinstance(record, ObjectRecord) and record.kind == "module"
        if is_module and source is not None and type(source) is not StandIn:
            return adapters.named(adapters.TORCH).rebuild(node, record, self)
        return containers.rebuild(node, record, self)

    def _fits(self, node: NodeId, fake: Any, note: Any) -> bool:
        """Whether an earlier fake still does: it and its source may both have been changed."""
        wanted = identity.signature(self.nodes, node, self._earlier_tokens)
        if wanted != identity.signature(*note):
            return False
        walk = Describer()
        now = walk.finish(walk.add(fake))
        ours, theirs = (dict.fromkeys(range(len(t)), True) for t in (self.storages, now._storages))
        current_state = identity.signature(now._nodes, now._root, theirs)
        return bool(current_state == identity.signature(self.nodes, node, ours))

    # Storages

    def owners(self, storage: StorageId) -> list[tuple[Any, int]]:
        pieces = [] if self._live is None else self._live.pieces[storage]
        return [(piece.owner, start) for piece, start in pieces]

    def storage(self, storage: StorageId, make: Callable[[], _T]) -> _T:
        made: _T = self.earlier(storage)
        if made is None:
            self.keep(storage, made := make())
        return made

    def earlier(self, storage: StorageId) -> Any:
        if self._memo is None or storage in self._made:
            return self._made.get(storage)
        if (entry := self._memo.get(self._keys[storage])) is None:
            return None
        self._made[storage], self._tokens[storage] = entry
        return entry[0]

    def keep(self, storage: StorageId, made: object) -> None:
        self._made[storage] = made
        if self._memo is not None:
            token = self._tokens[storage] = object()
            self._memo.put(self._keys[storage], self._witnesses[storage], made, token)

    @cached_property
    def _earlier_tokens(self) -> dict[StorageId, object]:
        assert self._memo is not None
        entries = ((storage, self._memo.get(self._keys[storage])) for storage in self._users)
        tokens = {storage: entry[1] for storage, entry in entries if entry is not None}
        self._tokens.update(tokens)
        return tokens

    @cached_property
    def _users(self) -> dict[StorageId, dict[NodeId, ArrayRecord]]:
        users: dict[StorageId, dict[NodeId, ArrayRecord]] = defaultdict(dict)
        for node, record in enumerate(self.nodes):
            if type(record) is ArrayRecord:
                users[record.storage][NodeId(node)] = record
        return users

    def is_mixed(self, storage: StorageId) -> bool:
        if self._has_one_library:
            return False
        return len({record.library for record in self._users[storage].values()}) > 1

    def bytes_of(self, storage: StorageId) -> Any:
        record = self.storages[storage]
        if record.device != "cpu":
            return storages.as_bytes(self.device_storage(storage, record.nbytes))
        return self.storage(storage, lambda: storages.on_host(record, self._contents(storage)))

    def device_storage(self, storage: StorageId, nbytes: Size) -> Storage:
        record = self.storages[storage]
        return self.storage(
            storage, lambda: storages.on_gpu(record, nbytes, self._contents(storage))
        )

    def _contents(self, storage: StorageId) -> storages.Contents:
        if not self.copy_data or self._live is None:
            return None
        return self._live.pieces[storage]

    # Symbols

    @cached_property
    def _symbols(self) -> Symbols:
        return Symbols(current().runtime.owner.shape_env)

    def placement(self, node: NodeId) -> Placement:
        """Where a CuPy array lies. Other libraries' arrays cannot have symbolic sizes."""
        if node not in self._placements:
            record = self.nodes[node]
            assert isinstance(record, ArrayRecord)
            users = self._users[record.storage]
            self._placements.update(zip(users, self._place(record.storage), strict=True))
        return self._placements[node]

    def _place(self, storage: StorageId) -> list[Placement]:
        users, nbytes = self._users[storage], self.storages[storage].nbytes
        formulas = [self._formulas[node] for node in users if node in self._formulas]
        if formulas and formulas[0].env is current().runtime.shape_env:
            return [
                self._formulas.get(node) or Placement(r.shape, r.strides, r.offset, nbytes)
                for node, r in users.items()
            ]
        if any(record.axes for record in users.values()) and not self.is_mixed(storage):
            if self.copy_data:
                raise ValueError("fakeify: an array with dynamic axes cannot have copy_data=True")
            return self._symbols.place(list(users.values()), nbytes)
        return [Placement(r.shape, r.strides, r.offset, nbytes) for r in users.values()]


def fakeify(
    tree: Any,
    *,
    dynamic: bool | str = False,
    marks: Marks = (),
    copy_data: bool = False,
    strict: bool = True,
    types: Iterable[type] = (),
) -> Any:
    """Fakes of some arrays, or of a `Description`, in the same containers and on this machine.

    `dynamic` and `marks` are as for `describe`. With `copy_data`, fakes get their sources' values.
    An array that is declined raises UnsupportedError; unless `strict`, a marker takes its place.
    `types` lists dataclasses and named tuples that a description may come back as.
    """
    types = [types] if isinstance(types, type) else types
    # A walk makes many objects and no garbage, so collections during it are wasted.
    with collector_paused():
        live = None
        if isinstance(tree, Description):
            if copy_data or list(marks):
                raise ValueError("fakeify: copy_data and marks need arrays, not a Description")
            description = _with_policy(tree, dynamic)
        else:
            live = Describer(dynamic, marks)
            description = live.finish(live.add(tree))
        walk = Rebuilder(description, live, copy_data=copy_data, strict=strict, types=types)
        fakes = walk.build(description._root)
        del live, description, walk  # Or the collection that follows would look through them.
    return fakes


def _with_policy(description: Description, dynamic: bool | str) -> Description:
    if (policy := policy_of(dynamic)) == "static":
        return description
    nodes = description._nodes
    parts = {part for r in nodes if isinstance(r, SparseRecord) for _, part in r.parts}
    marked = (
        replace(record, axes=choose_axes(record.shape, policy, record.axes))
        if isinstance(record, ArrayRecord) and node not in parts
        else record
        for node, record in enumerate(nodes)
    )
    return replace(description, _nodes=tuple(marked))
