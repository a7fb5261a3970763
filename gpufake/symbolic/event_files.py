"""Events as JSON. docs/symbolic.md describes the format. Reading builds data, and runs no text."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

import sympy

from gpufake.json_files import JsonFileError, parse_json, quote
from gpufake.sites import site_at
from gpufake.symbolic import nodes
from gpufake.symbolic.errors import EventError
from gpufake.symbolic.nodes import Expr
from gpufake.symbolic.polynomials import MAX_DEGREE, from_terms, multiply_terms, terms_of
from gpufake.symbolic.printing import text
from gpufake.symbolic.records import Event, Snapshot
from gpufake.symbolic.state import GUARD_KINDS

FORMAT = "gpufake-shape-events"
VERSION = 1
MAX_BYTES = 64 << 20
MAX_NESTING = 128
MAX_SUM_TERMS = 4096


class _Malformed(Exception):
    pass


def events_to_json(events: Iterable[Event]) -> str:
    """One event to a line."""
    lines = [
        json.dumps(
            {
                "name": event.name,
                "arguments": {key: _encode(value) for key, value in event.arguments.items()},
                "file": event.site.file,
                "line": event.site.line,
            }
        )
        for event in events
    ]
    return (
        f'{{"format": "{FORMAT}", "version": {VERSION}, "events": [\n'
        + ",\n".join(lines)
        + "\n]}\n"
    )


def _encode(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_encode, value))
    if not hasattr(value, "free_symbols"):
        return value
    if isinstance(value, nodes.FloatConstant):
        return ["float", value.name]
    if (plain := nodes.value_of(value)) is not None:
        return plain
    if value.is_Symbol:
        return value.name if value.is_integer else ["float symbol", value.name]
    if isinstance(value, nodes.Node):
        return [type(value).__name__, *map(_encode, value.args)]
    terms = [
        [
            k,
            *(
                _encode(atom)
                for atom, power in sorted(m, key=lambda f: text(f[0]))
                for _ in range(power)
            ),
        ]
        for m, k in terms_of(value).items()
    ]
    return ["sum", *terms]


def events_from_json(source: str | bytes) -> list[Event]:
    """Raises EventError, with the cause and the event's number."""
    if not isinstance(source, str | bytes):
        raise TypeError(f"events_from_json takes the file's text, not a {type(source).__name__}")
    try:
        document = parse_json(source, max_bytes=MAX_BYTES, max_depth=MAX_NESTING)
    except JsonFileError as error:
        raise EventError(f"cannot read the events: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise EventError(f'cannot read the events: "format" is not "{FORMAT}"')
    version, entries = document.get("version"), document.get("events")
    if type(version) is not int or version != VERSION:
        raise EventError(
            f"cannot read events of version {quote(version)}; this gpufake reads {VERSION}"
        )
    if not isinstance(entries, list):
        raise EventError('cannot read the events: "events" is not a list')
    events = []
    for number, entry in enumerate(entries):
        try:
            events.append(_event(entry))
        except _Malformed as error:
            raise EventError(f"event {number} is damaged: {error}") from None
    return events


def _event(entry: Any) -> Event:
    match entry:
        case {"name": str(name), "arguments": dict(given), "file": str(file), "line": int(line)}:
            readers = _ARGUMENTS.get(name)
            if readers is None:
                raise _Malformed(f"there is no event named {quote(name)}")
            if given.keys() != readers.keys():
                raise _Malformed(f"{name} takes {', '.join(readers)}")
            return Event(
                name, {key: read(given[key]) for key, read in readers.items()}, site_at(file, line)
            )
    raise _Malformed("it needs a name, arguments, a file and a line")


def _exactly(kind: type) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise _Malformed(f"{quote(value)} is not of type {kind.__name__}")
        return value

    return read


def _optional(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else read(value)


def _each(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda values: tuple(map(read, _exactly(list)(values)))


def _guard_kind(value: Any) -> Any:
    if value not in GUARD_KINDS:
        raise _Malformed(f"{quote(value)} is not one of {', '.join(GUARD_KINDS)}")
    return value


def _snapshot(value: Any) -> Snapshot:
    match value:
        case [list(shape), list(strides), offset] if len(shape) == len(strides):
            return Snapshot(_each(_integer)(shape), _each(_integer)(strides), _integer(offset))
    raise _Malformed(f"{quote(value)} is not a shape, its strides and an offset")


def _integer(value: Any) -> Expr:
    return _typed(value, int)[0]


def _condition(value: Any) -> Expr:
    return _typed(value, bool)[0]


def _typed(value: Any, wanted: type) -> tuple[Expr, int]:
    expr, degree = _expression(value)
    if nodes.type_of(expr) is not wanted:
        raise _Malformed(f"{quote(value)} is not an expression of type {wanted.__name__}")
    if degree > MAX_DEGREE:
        raise _Malformed(f"an expression has a degree above {MAX_DEGREE}")
    return expr, degree


def _expression(value: Any) -> tuple[Expr, int]:
    """An expression, and its degree."""
    match value:
        case int():
            return nodes.constant(value), 0
        case str():
            return nodes.symbol(value), 1
        case ["float symbol", str(name)]:
            return nodes.symbol(name, float), 1
        case ["float", str(digits)]:
            try:
                return nodes.constant(float(digits)), 0
            except ValueError:
                pass
        case ["sum", *terms]:
            return _sum(terms)
        case [str(name), *operands] if name in nodes.NODES:
            kind = nodes.NODES[name]
            if len(operands) == len(kind.operands):
                parts, degrees = zip(*map(_typed, operands, kind.operands), strict=True)
                return kind(*parts), max(*degrees, 1)
    raise _Malformed(f"{quote(value)} is not an expression")


def _sum(terms: list[Any]) -> tuple[Expr, int]:
    if len(terms) > MAX_SUM_TERMS:
        raise _Malformed(f"a sum has more than {MAX_SUM_TERMS} terms")
    products = list(map(_product, terms))
    degree = max((degree for _, degree in products), default=0)
    return sympy.Add(*(product for product, _ in products)), degree


def _product(term: Any) -> tuple[Expr, int]:
    if not (
        isinstance(term, list) and term and type(term[0]) is int and len(term) <= MAX_DEGREE + 1
    ):
        raise _Malformed(
            f"{quote(term)} is not a coefficient followed by up to {MAX_DEGREE} factors"
        )
    terms, degree = terms_of(nodes.constant(term[0])), 0
    for factor, factor_degree in (_typed(each, int) for each in term[1:]):
        if not (factor.is_Symbol or isinstance(factor, nodes.Node)):
            raise _Malformed(f"{quote(term)} is not expanded")
        terms, degree = multiply_terms(terms, terms_of(factor)), degree + factor_degree
    return from_terms(terms), degree


_TEXT, _FLAG, _WHOLE = _exactly(str), _exactly(bool), _exactly(int)
_ARGUMENTS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "create": {"specialize_zero_one": _FLAG},
    "dim": {
        "name": _TEXT,
        "low": _optional(_WHOLE),
        "high": _optional(_WHOLE),
        "hint": _optional(_WHOLE),
    },
    "dims": {"name": _TEXT, "hints": _each(_WHOLE), "duck": _FLAG},
    "unknown": {
        "name": _TEXT,
        "is_float": _FLAG,
        "low": _optional(_integer),
        "high": _optional(_integer),
        "origin": _TEXT,
    },
    "guard": {"kind": _guard_kind, "condition": _condition, "message": _TEXT},
    "track": {"name": _TEXT, "snapshot": _snapshot},
}
