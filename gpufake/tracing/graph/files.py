"""The JSON form of a graph. Formulas and constants are read back as text, and never evaluated."""

from __future__ import annotations

import json
import math
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from gpufake.json_files import JsonFileError, check_header, choose, convert, parse_json, quote, read
from gpufake.sites import UNKNOWN_SITE, Site
from gpufake.tracing.graph.nodes import NODE_KINDS, VALUE_KINDS, Formula, Named, Node, Value
from gpufake.tracing.graph.printing import spell
from gpufake.tracing.graph.values import MAX_NESTING

if TYPE_CHECKING:
    from gpufake.tracing.graph.model import Graph

FORMAT, VERSION = "gpufake-graph", 1
MAX_BYTES = 64 << 20
MAX_DEPTH = 2 * MAX_NESTING + 16


class _File(TypedDict):
    """In the order of reading, since a value is made before it is used."""

    name: str
    symbols: dict[str, int | float | bool | None]
    current: Value
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Any, ...]


def to_json(graph: Graph) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": graph.name,
        "symbols": graph.symbols,
        "current": graph.current,
        "inputs": graph.inputs,
        "nodes": graph.nodes,
        "outputs": list(map(_argument, graph.outputs)),
    }
    return json.dumps(document, default=_plain)


def _plain(part: Any) -> Any:
    match part:
        case Node():
            return vars(part) | {
                "args": list(map(_argument, part.args)),
                "kwargs": {key: _argument(item) for key, item in part.kwargs.items()},
                "site": None if part.site is UNKNOWN_SITE else part.site.to_dict(),
                "drops": [value.name for value in part.drops],
            }
        case Value():
            return vars(part)
    return part.text if isinstance(part, Formula) else int(part)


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


def from_json(text: str | bytes) -> _File:
    document = parse_json(text, max_bytes=MAX_BYTES, max_depth=MAX_DEPTH)
    check_header(document, FORMAT, VERSION)
    values = _Values()
    readers: dict[Any, Any] = {
        Value: values.make,
        Any: values.argument,
        "kwargs": lambda items: values.argument({"dict": convert(items, dict)}),
        "drops": lambda names: list(map(values.known, convert(names, list[str]))),
        "kind": partial(choose, choices=NODE_KINDS),
        Site: lambda site: UNKNOWN_SITE if site is None else convert(site, Site),
    }
    file: _File = read(document, _File, readers, defaults=False)
    return file


_VALUE_READERS: dict[Any, Any] = {
    int | Formula: lambda size: Formula(size) if isinstance(size, str) else convert(size, int),
    "kind": partial(choose, choices=VALUE_KINDS),
}


class _Values(dict[str, Value]):
    """Those that a file has made so far, by name."""

    def make(self, record: Any) -> Value:
        value: Value = read(record, Value, _VALUE_READERS, defaults=False)
        if self.setdefault(value.name, value) is not value:
            raise JsonFileError(f"this is named {quote(value.name)}, as an earlier value is")
        return value

    def known(self, name: str) -> Value:
        if name not in self:
            raise JsonFileError(f"this uses {quote(name)}, which nothing before it makes")
        return self[name]

    def argument(self, thing: Any) -> Any:
        match thing:
            case list():
                return list(map(self.argument, thing))
            case {"value": str(name)}:
                return self.known(name)
            case {"formula": str(text)}:
                return Formula(text)
            case {"text": str(text)}:
                return Named(text)
            case {"tuple": list(items)}:
                return tuple(self.argument(items))
            case {"slice": [_, _, _] as items}:
                return slice(*self.argument(items))
            case {"dict": dict(items)}:
                return {key: self.argument(item) for key, item in items.items()}
            case dict():
                raise JsonFileError(f"an argument cannot be {quote(thing)}")
        return thing
