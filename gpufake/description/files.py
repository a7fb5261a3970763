"""A description as JSON. docs/reference/formats.md defines the format."""

from __future__ import annotations

import dataclasses
import json
import math
import typing
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpufake.description import checks
from gpufake.description.records import MAX_DEPTH, Node, NodeId, Scalar, StorageId, StorageRecord
from gpufake.json_files import JsonFileError, Readers, check_header, parse_json, quote, read, take

if TYPE_CHECKING:
    from gpufake.description.model import Description

#: What a `Description` is made from: its storages, its nodes and its root.
Tables = tuple[tuple[StorageRecord, ...], tuple[Node, ...], NodeId]

FORMAT = "gpufake-description"
VERSION = 1
MAX_BYTES = 32 * 2**20
MAX_ENTRIES = 500_000
#: Of brackets. Nodes nest by id, so a valid file needs few.
MAX_JSON_DEPTH = 16

_TYPES = {each.__name__.removesuffix("Record").lower(): each for each in typing.get_args(Node)}
_TYPE_NAMES = {record: name for name, record in _TYPES.items()}
_TYPE_CHOICE: Any = Literal[tuple(_TYPES)]


@dataclasses.dataclass
class _File:
    root: int
    storages: tuple[Any, ...] = ()
    nodes: tuple[Any, ...] = ()


class _NotFinite(typing.TypedDict):
    float: Literal["nan", "inf", "-inf"]


class _Entry(NamedTuple):
    """A row of one of the file's tables, not yet decoded."""

    place: str
    record_type: Any
    members: dict[str, Any]


def to_json(description: Description) -> str:
    """One line for each storage and node, so that files compare well as text."""
    storages, nodes = description._storages, description._nodes
    storage_rows = _rows({"id": index, **_encode(each)} for index, each in enumerate(storages))
    node_rows = _rows(
        {"id": index, "type": _TYPE_NAMES[type(each)], **_encode(each)}
        for index, each in enumerate(nodes)
    )
    text = (
        f'{{\n "format": "{FORMAT}",\n "version": {VERSION},\n "root": {description._root},\n'
        f' "storages": {storage_rows},\n "nodes": {node_rows}\n}}\n'
    )
    try:
        from_json(text)  # By the time that someone else loads it, the arrays may be gone.
    except ValueError as error:
        raise ValueError(f"to_json: this description could not be loaded again: {error}") from None
    return text


def _rows(entries: Iterable[dict[str, Any]]) -> str:
    rows = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
    return f"[\n{rows}\n ]" if rows else "[]"


def _encode(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if dataclasses.is_dataclass(value):
        members = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: _encode(member) for field, member in members if member != field.default}
    return value


def from_json(text: str | bytes) -> Tables:
    document = parse_json(text, max_bytes=MAX_BYTES, max_depth=MAX_JSON_DEPTH)
    check_header(document, FORMAT, VERSION)
    file = read(document, _File)
    storage_entries, entries = _entries(file.storages, "storages"), _entries(file.nodes, "nodes")
    if file.root not in entries:
        raise JsonFileError(f"no node has the id {quote(file.root)}", "root")

    # A file's ids are only labels. In a `Description` they are places, with children first.
    storage_ids = {given: index for index, given in enumerate(storage_entries)}
    storages = tuple(map(_storage, storage_entries.values()))
    node_ids = {given: index for index, given in enumerate(entries)}
    decoded = {given: _node(entry, storage_ids, node_ids) for given, entry in entries.items()}
    order = _children_first({given: links for given, (_, links) in decoded.items()}, entries)
    if order != list(node_ids):
        node_ids = {given: index for index, given in enumerate(order)}
        decoded = {given: _node(entries[given], storage_ids, node_ids) for given in order}

    checker = checks.Checker(storages)
    for given, (node, _) in decoded.items():
        try:
            checker.add(node)
        except JsonFileError as error:
            raise error.within(entries[given].place) from None
    return storages, tuple(checker.nodes), NodeId(node_ids[file.root])


def _entries(rows: tuple[Any, ...], table: str) -> dict[int, _Entry]:
    """A table's rows, in order of id."""
    if len(rows) > MAX_ENTRIES:
        raise JsonFileError(f"there are {len(rows):,}: the limit is {MAX_ENTRIES:,}", table)
    entries: dict[int, _Entry] = {}
    for index, row in enumerate(rows):
        place = f"{table}[{index}]"
        try:
            if (given := take(row, "id", int)) in entries:
                raise JsonFileError(f"{entries[given].place} already has the id {given}", ".id")
            kind = _TYPES[take(row, "type", _TYPE_CHOICE)] if table == "nodes" else StorageRecord
        except JsonFileError as error:
            raise error.within(place) from None
        entries[given] = _Entry(place, kind, row)
    return dict(sorted(entries.items()))


def _integer(value: Any) -> int:
    number: int = value if type(value) is int else read(value, int)
    if not -(2**63) <= number < 2**63:
        raise JsonFileError(f"{quote(value)} does not fit in 64 bits")
    return number


def _scalar(value: Any) -> Any:
    return float(read(value, _NotFinite)["float"]) if isinstance(value, dict) else value


_READERS: Readers = {
    int: _integer,
    Scalar: _scalar,
    "device": checks.read_device,
    "dtype": checks.read_dtype,
}


def _storage(entry: _Entry) -> StorageRecord:
    storage: StorageRecord = read(entry.members, StorageRecord, _READERS, place=entry.place)
    if storage.pinned and storage.device != "cpu":
        raise JsonFileError(f"memory on {storage.device} cannot be pinned", f"{entry.place}.pinned")
    return storage


def _node(
    entry: _Entry, storage_ids: dict[int, int], node_ids: dict[int, int]
) -> tuple[Node, list[int]]:
    """The record, and the file's ids of the nodes that it refers to."""
    links = []

    def resolve(noun: str, ids: dict[int, int], value: Any) -> int:
        if (given := _integer(value)) not in ids:
            raise JsonFileError(f"no {noun} has the id {given}")
        if ids is node_ids:
            links.append(given)
        return ids[given]

    readers: Readers = {
        **_READERS,
        NodeId: partial(resolve, "node", node_ids),
        StorageId: partial(resolve, "storage", storage_ids),
    }
    return read(entry.members, entry.record_type, readers, place=entry.place), links


def _children_first(links: dict[int, list[int]], entries: dict[int, _Entry]) -> list[int]:
    """An order in which each node follows those that it refers to; the given one, if that is so."""
    heights: dict[int, int] = {}
    path: list[int] = []

    def height_of(node: int) -> int:
        if node in heights:
            return heights[node]
        if node in path:
            cycle = " -> ".join(map(str, [*path[path.index(node) :], node]))
            raise JsonFileError(f"these ids form a cycle: {cycle}", entries[node].place)
        path.append(node)
        height = (
            0 if len(path) > MAX_DEPTH + 1 else 1 + max(map(height_of, links[node]), default=-1)
        )
        if len(path) - 1 + height > MAX_DEPTH:
            problem = f"nested too deeply: the limit is {MAX_DEPTH} levels"
            raise JsonFileError(problem, entries[path[0]].place)
        heights[path.pop()] = height
        return height

    for node in links:
        height_of(node)
    return list(heights)
