"""Reads a JSON file that a person may have edited: any common encoding, within set bounds."""

from __future__ import annotations

import codecs
import json
import os
import re
import stat
from collections.abc import Iterable
from typing import Any

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_LONGEST_QUOTATION = 60


class JsonFileError(ValueError):
    """A file is not usable JSON. The message is one line; the caller adds the file's name."""


def read_json(path: str | os.PathLike[str], *, max_bytes: int, max_depth: int) -> object:
    """Return the value in a file. NaN and infinities are kept, for the caller to refuse by key."""
    return parse_json(_read_bytes(path, max_bytes), max_bytes=max_bytes, max_depth=max_depth)


def parse_json(source: str | bytes, *, max_bytes: int, max_depth: int) -> object:
    """Return the value in `source`, refusing duplicate keys and whatever is past the limits."""
    if len(source) > max_bytes:
        raise JsonFileError(f"the file is too large: the limit is {max_bytes:,} bytes")
    text = source if isinstance(source, str) else _decode(source)
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise JsonFileError("the file is empty")
    _check_depth(text, max_depth)
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates, parse_int=_parse_int)
    except json.JSONDecodeError as error:
        raise JsonFileError(
            f"bad JSON at line {error.lineno}, column {error.colno}: {_explain(error)}"
        ) from None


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


def _read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    try:
        if stat.S_ISDIR(os.stat(path).st_mode):
            raise IsADirectoryError
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)  # A pipe or a device has no size to ask for.
    except FileNotFoundError:
        raise JsonFileError("no such file") from None
    except IsADirectoryError:
        raise JsonFileError("this is a directory, not a file") from None
    except (OSError, ValueError) as error:
        raise JsonFileError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    return data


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
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        character = text[token.start()]
        depth += (character in "[{") - (character in "]}")
        if depth > max_depth:
            line = text.count("\n", 0, token.start()) + 1
            raise JsonFileError(
                f"nested too deeply at line {line}: the limit is {max_depth} levels"
            )


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise JsonFileError(f"duplicate key {quote(key)}; keep one of them")
        members[key] = value
    return members


def _parse_int(digits: str) -> int:
    try:
        return int(digits)
    except ValueError:
        raise JsonFileError(f"a number of {len(digits):,} digits is too long") from None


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
