"""Reads JSON that a person may have edited, within set bounds, into the types of a format."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, lru_cache
from itertools import chain, repeat
from types import UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

#: Functions that read the values of a type, or of a key, that a file writes in a way of its own.
Readers = Mapping[Any, Callable[[Any], Any]]

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_LONGEST_QUOTATION = 60


class JsonFileError(ValueError):
    """One line, to which the caller adds the file's name. The place grows as the error rises."""

    def __init__(self, problem: str, place: str = "") -> None:
        self.problem, self.place = problem, place

    def __str__(self) -> str:
        return f"{self.place.removeprefix('.')}: {self.problem}" if self.place else self.problem

    def within(self, step: str) -> Self:
        self.place = step + self.place
        return self


def read_json(path: str | os.PathLike[str], *, max_bytes: int, max_depth: int) -> Any:
    """Return the value in a file. NaN and infinities are kept, for the caller to refuse by key."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)  # A pipe or a device has no size to ask for.
    except (OSError, ValueError) as error:
        raise JsonFileError(str(getattr(error, "strerror", error)).lower()) from None
    return parse_json(data, max_bytes=max_bytes, max_depth=max_depth)


def parse_json(source: str | bytes, *, max_bytes: int, max_depth: int) -> Any:
    """Return the value in `source`, refusing duplicate keys and whatever is past the limits."""
    if not isinstance(source, str | bytes):
        raise TypeError(f"expected a file's text or bytes, not a {type(source).__name__}")
    if len(source) > max_bytes:
        raise JsonFileError(f"the file is too large: the limit is {max_bytes:,} bytes")
    text = source if isinstance(source, str) else _decode(source)
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise JsonFileError("the file is empty")
    _check_depth(text, max_depth)
    try:
        return json.loads(text, object_pairs_hook=without_duplicates)
    except json.JSONDecodeError as error:
        raise JsonFileError(
            f"bad JSON at line {error.lineno}, column {error.colno}: {_explain(error)}"
        ) from None
    except JsonFileError:
        raise
    except ValueError:
        raise JsonFileError("a number is too long") from None


def check_header(document: Any, name: str, newest: int) -> None:
    """Remove the format and version. Call it first, or another format's keys take the blame."""
    if squash(written := take(document, "format", str, name)) != squash(name):
        raise JsonFileError(f"expected {quote(name)}, not {quote(written)}", ".format")
    if not 1 <= (version := take(document, "version", int, newest)) <= newest:
        advice = f"newer than {newest}; upgrade gpufake" if version > newest else "unknown"
        raise JsonFileError(f"version {quote(version)} is {advice}")


def take(document: Any, key: str, hint: Any, usual: object = None) -> Any:
    """Remove a required member from an object, and read it."""
    found = [each for each in convert(document, dict) if squash(each) == key]
    if not (members := _by_known_key({each: document.pop(each) for each in found}, [key])):
        advice = f'; add "{key}": {quote(usual)}' if usual else ""
        raise JsonFileError(f'"{key}" is missing{advice}')
    return read(members[key], hint, place=f".{key}")


def convert(value: Any, hint: Any) -> Any:
    """Check a value against a type, and build it. Unknown keys are passed over."""
    if type(value) is hint:
        return value
    import msgspec  # A run that reads no file does not wait for it to load.

    try:
        return msgspec.convert(value, hint)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, place = str(error).partition(" - at `$")
        raise JsonFileError(problem[0].lower() + problem[1:200], place[:-1]) from None


def read(
    value: Any, hint: Any, readers: Readers | None = None, *, place: str = "", defaults: bool = True
) -> Any:
    """`convert`, for keys, choices and numbers however they are spelled. Unknown keys are errors.

    Functions in an `Annotated` type read a value first. Fields are read in their declared order.
    """
    readers = readers or {}

    def respell(value: Any, hint: Any, step: str) -> Any:
        try:
            if hint in readers:
                return readers[hint](value)
            if hint is int or hint is float:
                return _number(value)
            origin, arguments, fields = _parts(hint)
            if origin is Annotated:
                for function in filter(callable, arguments[1:]):
                    value = function(value)
                return respell(value, arguments[0], "")
            if origin in (Union, UnionType) and value is not None:
                return respell(value, arguments[0], "")
            if origin is Literal:
                return choose(value, arguments)
            if origin in (list, tuple):
                items = enumerate(convert(value, list))
                hints = chain(arguments[:-1], repeat(arguments[-1 - (arguments[-1] is ...)]))
                return [respell(item, next(hints), f"[{at}]") for at, item in items]
            if fields:
                given = _by_known_key(convert(value, dict), fields)
                if not defaults and (missing := [key for key in fields if key not in given]):
                    raise JsonFileError(f'"{missing[0]}" is missing')
                return {
                    key: respell(given[key], key if key in readers else field, f".{key}")
                    for key, field in fields.items()
                    if key in given
                }
            return value
        except JsonFileError as error:
            raise error.within(step) from None

    try:
        return convert(respell(value, hint, ""), hint)
    except JsonFileError as error:
        raise error.within(place) from None


def choose(value: Any, choices: Collection[str], noun: str = "value") -> str:
    """The choice that a word stands for, whatever its letter case and separators."""
    if (word := convert(value, str)) in choices:
        return str(word)
    for choice in choices:
        if squash(choice) == squash(word):
            return choice
    raise JsonFileError(f"unknown {noun} {quote(word)}; {suggest(word.lower(), choices)}")


@lru_cache(maxsize=256)
def squash(word: str) -> str:
    """Drop what varies between spellings of one name."""
    return re.sub(r"[\s_-]", "", word).lower()


def without_duplicates(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise JsonFileError(f"duplicate key {quote(key)}; keep one of them")
        members[key] = value
    return members


def quote(value: object) -> str:
    """Show a JSON value in a message: short, on one line, and spelled as in the file."""
    text = json.dumps(value, default=repr)
    return text if len(text) <= _LONGEST_QUOTATION else text[: _LONGEST_QUOTATION - 3] + "..."


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the nearest choice to a misspelt word, or all of them, as the end of a message."""
    import difflib

    choices = list(choices)
    nearest = difflib.get_close_matches(word[:_LONGEST_QUOTATION], choices, n=1)
    return f"did you mean {quote(nearest[0])}?" if nearest else f"choose from {', '.join(choices)}"


@cache
def _parts(hint: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    fields = get_type_hints(hint, include_extras=True) if isinstance(hint, type) else {}
    return get_origin(hint), get_args(hint), fields


def _by_known_key(members: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    return without_duplicates(
        (key if key in known else choose(key, known, "key"), value)
        for key, value in members.items()
    )


def _number(value: Any) -> Any:
    """Some tools write every number with a decimal point, and some people add quotes."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    is_whole = type(value) is float and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        # Legacy code pages cannot be told apart, so none is guessed.
        before = codecs.decode(error.object[: error.start], encoding, "replace")
        line = before.count("\n") + 1
        raise JsonFileError(f"line {line} is not valid text; save the file as UTF-8") from None


def _check_depth(text: str, max_depth: int) -> None:
    """Runs before parsing, because the parser recurses once for each level."""
    if text.count("[") + text.count("{") <= max_depth:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        character = text[token.start()]
        depth += (character in "[{") - (character in "]}")
        if depth > max_depth:
            line = text.count("\n", 0, token.start()) + 1
            raise JsonFileError(
                f"nested too deeply at line {line}: the limit is {max_depth} levels"
            )


def _explain(error: json.JSONDecodeError) -> str:
    """Name the slips that people make by hand, which the parser reports only as surprises."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not rest.strip():
        return "the file ends too soon"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if rest.startswith("```"):
        return "remove the Markdown fence"
    if rest[0] in "'\u2018\u2019\u201c\u201d":
        return 'strings need plain double quotes (")'
    if (before.endswith(",") and rest[0] in "]}") or re.match(r",\s*[\]}]", rest):
        return "remove the comma before the closing bracket"
    if not rest[0].isprintable() and not rest[0].isascii():
        return f"remove the invisible character U+{ord(rest[0]):04X}"
    if error.msg == "Extra data":
        return "more text follows the first value"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at")
