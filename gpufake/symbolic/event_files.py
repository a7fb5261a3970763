"""Events as JSON. Reading builds data, and runs no text.

docs/reference/formats.md describes the format.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypedDict

import sympy

from gpufake.json_files import JsonFileError, check_header, parse_json, quote, read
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


class _Entry(TypedDict):
    name: Literal["create", "dim", "dims", "unknown", "guard", "track"]
    arguments: Any
    file: str
    line: int


class _File(TypedDict):
    events: list[_Entry]


def events_to_json(events: Iterable[Event]) -> str:
    """One event to a line."""
    lines = [
        json.dumps(
            {
                "name": event.name,
                "arguments": {key: _encode(value) for key, value in event.arguments.items()},
                **event.site.to_dict(),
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
    """Raises EventError, with the cause and its place."""
    try:
        document = parse_json(source, max_bytes=MAX_BYTES, max_depth=MAX_NESTING)
        check_header(document, FORMAT, VERSION)
        return [_event(*each) for each in enumerate(read(document, _File)["events"])]
    except JsonFileError as error:
        raise EventError(f"cannot read the events: {error}") from None


def _event(number: int, entry: _Entry) -> Event:
    name, place = entry["name"], f"events[{number}].arguments"
    arguments = read(entry["arguments"], _ARGUMENTS[name], place=place)
    return Event(name, arguments, site_at(entry["file"], entry["line"]))


def _snapshot(value: Any) -> Snapshot:
    snapshot = Snapshot(*read(value, tuple[tuple[_Integer, ...], tuple[_Integer, ...], _Integer]))
    if len(snapshot.shape) != len(snapshot.strides):
        raise JsonFileError(f"{quote(value)} does not have one stride for each axis")
    return snapshot


def _typed(value: Any, wanted: type) -> tuple[Expr, int]:
    expr, degree = _expression(value)
    if nodes.type_of(expr) is not wanted:
        raise JsonFileError(f"{quote(value)} is not an expression of type {wanted.__name__}")
    if degree > MAX_DEGREE:
        raise JsonFileError(f"an expression has a degree above {MAX_DEGREE}")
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
    raise JsonFileError(f"{quote(value)} is not an expression")


def _sum(terms: list[Any]) -> tuple[Expr, int]:
    if len(terms) > MAX_SUM_TERMS:
        raise JsonFileError(f"a sum has more than {MAX_SUM_TERMS} terms")
    products = list(map(_product, terms))
    degree = max((degree for _, degree in products), default=0)
    return sympy.Add(*(product for product, _ in products)), degree


def _product(term: Any) -> tuple[Expr, int]:
    if not (
        isinstance(term, list) and term and type(term[0]) is int and len(term) <= MAX_DEGREE + 1
    ):
        raise JsonFileError(
            f"{quote(term)} is not a coefficient followed by up to {MAX_DEGREE} factors"
        )
    terms, degree = terms_of(nodes.constant(term[0])), 0
    for factor, factor_degree in (_typed(each, int) for each in term[1:]):
        if not (factor.is_Symbol or isinstance(factor, nodes.Node)):
            raise JsonFileError(f"{quote(term)} is not expanded")
        terms, degree = multiply_terms(terms, terms_of(factor)), degree + factor_degree
    return from_terms(terms), degree


_Integer = Annotated[object, lambda value: _typed(value, int)[0]]
_Limit = Annotated[object, lambda value: None if value is None else _typed(value, int)[0]]
_Condition = Annotated[object, lambda value: _typed(value, bool)[0]]
_FIELDS: dict[str, dict[str, Any]] = {
    "create": {"specialize_zero_one": bool},
    "dim": {"name": str, "low": int | None, "high": int | None, "hint": int | None},
    "dims": {"name": str, "hints": tuple[int, ...], "duck": bool},
    "unknown": {"name": str, "is_float": bool, "low": _Limit, "high": _Limit, "origin": str},
    "guard": {"kind": Literal[GUARD_KINDS], "condition": _Condition, "message": str},
    "track": {"name": str, "snapshot": Annotated[object, _snapshot]},
}
_ARGUMENTS = {name: TypedDict(name, fields) for name, fields in _FIELDS.items()}  # type: ignore[operator]
