"""The JSON form of a graph. Formulas and constants are read back as text, and never evaluated."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

from gpufake.json_files import JsonFileError, parse_json, quote
from gpufake.sites import UNKNOWN_SITE, Site
from gpufake.tracing.graph.nodes import NODE_KINDS, VALUE_KINDS, Formula, Named, Node, Value
from gpufake.tracing.graph.printing import spell
from gpufake.tracing.graph.values import MAX_NESTING

if TYPE_CHECKING:
    from gpufake.tracing.graph.model import Graph

#: The first fields of a `Graph`, which are all that a file holds.
Fields = tuple[str, tuple[Value, ...], tuple[Node, ...], tuple[Value, ...], dict[str, Any], Value]

FORMAT, VERSION = "gpufake-graph", 1
MAX_BYTES = 64 << 20
MAX_DEPTH = 2 * MAX_NESTING + 16


def to_json(graph: Graph) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": graph.name,
        "symbols": graph.symbols,
        "current": _value(graph.current),
        "inputs": list(map(_value, graph.inputs)),
        "nodes": list(map(_node, graph.nodes)),
        "outputs": list(map(_argument, graph.outputs)),
    }
    return json.dumps(document)


def _size(size: int | Formula) -> int | str:
    return size.text if isinstance(size, Formula) else int(size)


def _value(value: Value) -> dict[str, Any]:
    return {
        **vars(value),
        "shape": list(map(_size, value.shape)),
        "strides": list(map(_size, value.strides)),
        "storage_bytes": _size(value.storage_bytes),
        "offset": _size(value.offset),
    }


def _node(node: Node) -> dict[str, Any]:
    site = node.site
    return {
        **vars(node),
        "args": list(map(_argument, node.args)),
        "kwargs": {key: _argument(item) for key, item in node.kwargs.items()},
        "outputs": list(map(_value, node.outputs)),
        "site": None if site is UNKNOWN_SITE else {"file": site.file, "line": site.line},
        "drops": [value.name for value in node.drops],
    }


def _argument(thing: Any) -> Any:
    if thing is None or type(thing) in (bool, int, str):
        return thing
    if type(thing) is float and math.isfinite(thing):
        return thing
    if isinstance(thing, Value):
        return {"value": thing.name}
    if isinstance(thing, Formula):
        return {"formula": thing.text}
    if isinstance(thing, list):
        return list(map(_argument, thing))
    if isinstance(thing, tuple):
        return {"tuple": list(map(_argument, thing))}
    if isinstance(thing, slice):
        return {"slice": list(map(_argument, (thing.start, thing.stop, thing.step)))}
    if isinstance(thing, dict):
        return {"dict": {key: _argument(item) for key, item in thing.items()}}
    return {"text": spell(thing)}


def from_json(text: str | bytes) -> Fields:
    if not isinstance(text, str | bytes):
        raise TypeError(f"a graph is read from JSON text, not from a {type(text).__name__}")
    document = parse_json(text, max_bytes=MAX_BYTES, max_depth=MAX_DEPTH)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise JsonFileError(f'this is not a graph: its "format" is not "{FORMAT}"')
    if (version := _field(document, "version", int, "the graph")) != VERSION:
        raise JsonFileError(f"the graph has version {version}, and this gpufake reads {VERSION}")
    return _Reader().graph(document)


def _expect(thing: Any, kinds: Any, where: str) -> Any:
    if type(thing) not in (kinds if isinstance(kinds, tuple) else (kinds,)):
        raise JsonFileError(f"{where} cannot be {quote(thing)}")
    return thing


def _field(record: Any, key: str, kinds: Any, where: str) -> Any:
    if key not in _expect(record, dict, where):
        raise JsonFileError(f'{where} has no "{key}"')
    return _expect(record[key], kinds, f'"{key}" of {where}')


def _items(record: Any, key: str, kinds: Any, where: str) -> tuple[Any, ...]:
    items = _field(record, key, list, where)
    return tuple(_expect(item, kinds, f'an item of "{key}" of {where}') for item in items)


def _kind(record: Any, choices: tuple[str, ...], where: str) -> str:
    kind: str = _field(record, "kind", str, where)
    if kind not in choices:
        raise JsonFileError(f"{where} is of kind {quote(kind)}; choose from {', '.join(choices)}")
    return kind


def _read_size(size: int | str) -> int | Formula:
    return Formula(size) if isinstance(size, str) else size


class _Reader:
    def __init__(self) -> None:
        self._values: dict[str, Value] = {}

    def graph(self, record: dict[str, Any]) -> Fields:
        where = "the graph"
        symbols = _field(record, "symbols", dict, where)
        for name, hint in symbols.items():
            _expect(hint, (int, float, bool, type(None)), f"the symbol {quote(name)}")
        current = self._value(_field(record, "current", dict, where), "the current stream")
        inputs = tuple(self._value(v, "an input") for v in _items(record, "inputs", dict, where))
        listed = _items(record, "nodes", dict, where)
        nodes = tuple(self._node(node, f"node {number}") for number, node in enumerate(listed))
        outputs = self._argument(_field(record, "outputs", list, where), "an output")
        name = _field(record, "name", str, where)
        return name, inputs, nodes, tuple(outputs), symbols, current

    def _value(self, record: Any, where: str) -> Value:
        name = _field(record, "name", str, where)
        if name in self._values:
            raise JsonFileError(f"{where} is named {quote(name)}, as an earlier value is")
        self._values[name] = value = Value(
            name,
            _kind(record, VALUE_KINDS, where),
            _field(record, "type", str, where),
            tuple(map(_read_size, _items(record, "shape", (int, str), where))),
            tuple(map(_read_size, _items(record, "strides", (int, str), where))),
            _field(record, "device", int, where),
            _field(record, "storage", (int, type(None)), where),
            _read_size(_field(record, "storage_bytes", (int, str), where)),
            _read_size(_field(record, "offset", (int, str), where)),
            _field(record, "source", str, where),
        )
        return value

    def _known(self, name: str, where: str) -> Value:
        if name not in self._values:
            raise JsonFileError(f"{where} uses {quote(name)}, which nothing before it makes")
        return self._values[name]

    def _node(self, record: Any, where: str) -> Node:
        def nested(key: str, kind: type) -> tuple[Any, ...]:
            rows = _items(record, key, list, where)
            return tuple(_items({key: row}, key, kind, where) for row in rows)

        site = _field(record, "site", (dict, type(None)), where)
        return Node(
            _kind(record, NODE_KINDS, where),
            _field(record, "target", str, where),
            tuple(self._argument(_field(record, "args", list, where), where)),
            self._argument({"dict": _field(record, "kwargs", dict, where)}, where),
            tuple(
                self._value(value, f"an output of {where}")
                for value in _items(record, "outputs", dict, where)
            ),
            nested("paths", int),
            _field(record, "stream", str, where),
            _field(record, "device", int, where),
            UNKNOWN_SITE
            if site is None
            else Site(_field(site, "file", str, where), _field(site, "line", int, where)),
            nested("launches", str),
            tuple(self._known(name, where) for name in _items(record, "drops", str, where)),
            _field(record, "blocks", bool, where),
        )

    def _argument(self, thing: Any, where: str) -> Any:
        match thing:
            case list():
                return [self._argument(item, where) for item in thing]
            case {"value": str(name)}:
                return self._known(name, where)
            case {"formula": str(text)}:
                return Formula(text)
            case {"text": str(text)}:
                return Named(text)
            case {"tuple": list(items)}:
                return tuple(self._argument(items, where))
            case {"slice": [_, _, _] as items}:
                return slice(*self._argument(items, where))
            case {"dict": dict(items)}:
                return {key: self._argument(item, where) for key, item in items.items()}
            case dict():
                raise JsonFileError(f"an argument of {where} cannot be {quote(thing)}")
        return thing
