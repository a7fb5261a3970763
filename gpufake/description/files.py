"""A description as JSON. docs/describing.md defines the format."""

from __future__ import annotations

import json
import typing
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpufake.description import checks
from gpufake.description.codec import Invalid, decode, encode, members_of, refuse_others, take
from gpufake.description.records import MAX_DEPTH, Node, NodeId, StorageId, StorageRecord
from gpufake.json_files import parse_json, quote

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


class _Entry(NamedTuple):
    """A row of one of the file's tables, not yet decoded."""

    place: str
    record_type: Any
    members: dict[str, Any]


def to_json(description: Description) -> str:
    """One line for each storage and node, so that files compare well as text."""
    storages, nodes = description._storages, description._nodes
    storage_rows = _rows({"id": index, **encode(each)} for index, each in enumerate(storages))
    node_rows = _rows(
        {"id": index, "type": _TYPE_NAMES[type(each)], **encode(each)}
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


def from_json(text: str | bytes) -> Tables:
    if not isinstance(text, str | bytes):
        raise TypeError(f"from_json: expected a file's text or bytes, not {type(text).__name__}")
    document = parse_json(text, max_bytes=MAX_BYTES, max_depth=MAX_JSON_DEPTH)
    try:
        return _load(document)
    except Invalid as error:
        place = error.place.removeprefix(".")
        raise ValueError(f"{place}: {error.problem}" if place else error.problem) from None


def _rows(entries: Iterable[dict[str, Any]]) -> str:
    rows = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
    return f"[\n{rows}\n ]" if rows else "[]"


def _load(document: Any) -> Tables:
    top = members_of(document)
    if str(top.pop("format", "")).strip().lower() != FORMAT:
        raise Invalid(f'not a description: "format" must be {quote(FORMAT)}')
    if (version := take(top, "version", int)) != VERSION:
        advice = "; upgrade gpufake" if version > VERSION else ""
        raise Invalid(f"this gpufake reads version {VERSION}, not {version}{advice}", "version")
    refuse_others(top, ("root", "storages", "nodes"))
    root = take(top, "root", int)
    storage_entries, node_entries = _entries(top, "storages"), _entries(top, "nodes")
    if root not in node_entries:
        raise Invalid(f"no node has the id {root}", "root")

    # A file's ids are only labels. In a `Description` they are places, with children first.
    storage_ids = {given: index for index, given in enumerate(storage_entries)}
    storages = tuple(_storage(entry) for entry in storage_entries.values())
    node_ids = {given: index for index, given in enumerate(node_entries)}
    decoded = {given: _node(entry, storage_ids, node_ids) for given, entry in node_entries.items()}
    order = _children_first({given: links for given, (_, links) in decoded.items()}, node_entries)
    if order != list(node_ids):
        node_ids = {given: index for index, given in enumerate(order)}
        decoded = {given: _node(node_entries[given], storage_ids, node_ids) for given in order}

    checker = checks.Checker(storages)
    for given, (node, _) in decoded.items():
        try:
            checker.add(node)
        except Invalid as error:
            raise error.within(node_entries[given].place) from None
    return storages, tuple(checker.nodes), NodeId(node_ids[root])


def _entries(top: dict[str, Any], table: str) -> dict[int, _Entry]:
    """A table's rows, in order of id."""
    rows = take(top, table, list) if table in top else []
    if len(rows) > MAX_ENTRIES:
        raise Invalid(f"there are {len(rows):,}: the limit is {MAX_ENTRIES:,}", table)
    entries: dict[int, _Entry] = {}
    for index, row in enumerate(rows):
        place = f"{table}[{index}]"
        try:
            members = members_of(row)
            given = take(members, "id", int)
            if given in entries:
                raise Invalid(f"{entries[given].place} already has the id {given}", ".id")
            kind = _TYPES[take(members, "type", _TYPE_CHOICE)] if table == "nodes" else None
        except Invalid as error:
            raise error.within(place) from None
        entries[given] = _Entry(place, kind or StorageRecord, members)
    return dict(sorted(entries.items()))


def _storage(entry: _Entry) -> StorageRecord:
    try:
        return checks.checked_storage(decode(entry.record_type, entry.members))
    except Invalid as error:
        raise error.within(entry.place) from None


def _node(
    entry: _Entry, storage_ids: dict[int, int], node_ids: dict[int, int]
) -> tuple[Node, list[int]]:
    """The record, and the file's ids of the nodes that it refers to."""
    links = []

    def resolve(kind: Any, given: int) -> int:
        noun, ids = ("storage", storage_ids) if kind is StorageId else ("node", node_ids)
        if given not in ids:
            raise Invalid(f"no {noun} has the id {given}")
        if kind is NodeId:
            links.append(given)
        return ids[given]

    try:
        return decode(entry.record_type, entry.members, resolve), links
    except Invalid as error:
        raise error.within(entry.place) from None


def _children_first(links: dict[int, list[int]], entries: dict[int, _Entry]) -> list[int]:
    """An order in which each node follows those that it refers to; the given one, if that is so."""
    heights: dict[int, int] = {}
    path: list[int] = []

    def height_of(node: int) -> int:
        if node in heights:
            return heights[node]
        if node in path:
            cycle = " -> ".join(map(str, [*path[path.index(node) :], node]))
            raise Invalid(f"these ids form a cycle: {cycle}", entries[node].place)
        path.append(node)
        height = (
            0 if len(path) > MAX_DEPTH + 1 else 1 + max(map(height_of, links[node]), default=-1)
        )
        if len(path) - 1 + height > MAX_DEPTH:
            problem = f"nested too deeply: the limit is {MAX_DEPTH} levels"
            raise Invalid(problem, entries[path[0]].place)
        heights[path.pop()] = height
        return height

    for node in links:
        height_of(node)
    return list(heights)
