"""A graph as text for people, and as DOT for Graphviz."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpufake.sites import UNKNOWN_SITE
from gpufake.tracing.graph.nodes import Formula, Named, Node, Value
from gpufake.tracing.graph.steps import found_in
from gpufake.tracing.graph.values import IMMUTABLE

if TYPE_CHECKING:
    from gpufake.tracing.graph.model import Graph

_LONGEST_STRING = 60
_LONGEST_LABEL = 200
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_SHAPES = {"record": "diamond", "wait": "diamond", "synchronize": "octagon", "read": "octagon"}


def spell(thing: Any) -> str:
    """An argument, much as Python would write it. No device value is read."""
    if isinstance(thing, tuple):
        return f"({', '.join(map(spell, thing))}{',' * (len(thing) == 1)})"
    if isinstance(thing, list):
        return f"[{', '.join(map(spell, thing))}]"
    if isinstance(thing, dict):
        return "{" + ", ".join(f"{key!r}: {spell(item)}" for key, item in thing.items()) + "}"
    if isinstance(thing, slice):
        return f"slice{spell((thing.start, thing.stop, thing.step))}"
    if isinstance(thing, str) and len(thing) > _LONGEST_STRING:
        return repr(thing[: _LONGEST_STRING - 3] + "...")
    if isinstance(thing, (Value, Formula, Named, *IMMUTABLE)):
        return repr(thing)
    if isinstance(thing, np.ndarray):
        return f"<host {thing.dtype}{list(thing.shape)}>"
    if isinstance(thing, type):
        return thing.__name__
    if type(thing).__module__ == "torch":  # Its dtypes, devices and layouts.
        return f"<{type(thing).__name__}>" if hasattr(thing, "shape") else repr(thing)
    return f"<{type(thing).__name__}>"


def _declared(value: Value) -> str:
    if value.kind in ("array", "host"):
        kind = f"{'host ' * (value.kind == 'host')}{value.type}{list(value.shape)}"
    else:
        kind = value.type if value.kind == "object" else f"{value.type} {value.kind}".strip()
    return f"{value!r}: {kind}" + (f" on cuda:{value.device}" if value.device > 0 else "")


def _statement(node: Node) -> str:
    arguments = [*map(spell, node.args), *(f"{k}={spell(v)}" for k, v in node.kwargs.items())]
    target = node.target.removeprefix("cupy.") if ".ndarray." in node.target else node.target
    made = ", ".join(map(_declared, node.outputs))
    return f"{made}{' = ' * bool(made)}{target}({', '.join(arguments)})"


def _lane(node: Node) -> str:
    return f"stream {node.stream}" + (f" of cuda:{node.device}" if node.device > 0 else "")


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def to_text(graph: Graph) -> str:
    symbols = ", ".join(f"{name}={value}" for name, value in graph.symbols.items())
    lines = [f"graph of {graph.name}" + (f", traced at {symbols}" if symbols else "")]
    lines += [f"  {_declared(v)} = {v.source or 'an earlier segment'}" for v in graph.inputs]
    for node in graph.nodes:
        notes = [] if node.kind in ("operation", "context", "create") else [node.kind]
        if node.launches or node.kind in ("record", "wait"):
            notes.append(_lane(node))
        if node.site is not UNKNOWN_SITE:
            notes.append(str(node.site))
        lines.append(f"  {_statement(node)}" + (f"  # {', '.join(notes)}" if notes else ""))
        if node.drops:
            lines.append(f"  del {', '.join(map(repr, node.drops))}")
    lines.append(f"  return {', '.join(map(spell, graph.outputs))}".rstrip())
    return "\n".join(map(_printable, lines))


def _quoted(*lines: str) -> str:
    """Graphviz reads escapes and HTML entities in a string, and refuses a very long one."""
    cut = (line[:_LONGEST_LABEL] + "..." * (len(line) > _LONGEST_LABEL) for line in lines)
    return '"' + "\\n".join(_printable(line).translate(_DOT_ESCAPES) for line in cut) + '"'


def to_dot(graph: Graph) -> str:
    lines = [f"digraph {_quoted(graph.name)} {{", "  node [shape=box];"]
    #: The vertex that made each value or, for an event, last recorded it.
    makers: dict[Value, str] = {}
    lanes: dict[str, list[str]] = {}
    edges = []
    for number, value in enumerate(graph.inputs):
        makers[value] = f"in{number}"
        lines.append(
            f"  in{number} [shape=ellipse, label={_quoted(value.source, _declared(value))}];"
        )
    for number, node in enumerate(graph.nodes):
        vertex, label = f"n{number}", _quoted(_statement(node), str(node.site))
        shape = _SHAPES.get(node.kind, "box")
        lanes.setdefault(_lane(node), []).append(f"    {vertex} [shape={shape}, label={label}];")
        used = dict.fromkeys(found_in((node.args, node.kwargs), Value))
        for value in (value for value in used if value in makers):
            is_ordering = value.kind == "event" and node.kind != "record"
            edges.append(f"  {makers[value]} -> {vertex}{' [style=dashed]' * is_ordering};")
        recorded = [value for value in used if value.kind == "event" and node.kind == "record"]
        makers |= dict.fromkeys([*node.outputs, *recorded], vertex)
    for number, (lane, vertices) in enumerate(lanes.items()):
        lines += [
            f"  subgraph cluster_{number} {{",
            f"    label={_quoted(lane)};",
            *vertices,
            "  }",
        ]
    returned = [makers[value] for value in found_in(graph.outputs, Value) if value in makers]
    lines.append('  out [shape=ellipse, label="return"];')
    return "\n".join([*lines, *edges, *(f"  {vertex} -> out;" for vertex in returned), "}\n"])
