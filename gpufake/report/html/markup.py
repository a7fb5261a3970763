"""Builds HTML so that a string is always text, and only a `Markup` is markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, TypeAlias

from gpufake.report.formatting import plain_line

_MAX_TEXT: Final = 2_000
_FIRST_ROWS: Final = 12
_MAX_ROWS: Final = 200


class Markup(str):
    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, *children: Content, is_open: bool = False, **attributes: str | int) -> Markup:
    """`name` may carry classes, as in "p.note.wide". Underscores in attributes become hyphens."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    if is_open:
        attributes["open"] = ""
    pairs = "".join(
        f' {key.replace("_", "-")}="{_join(str(value))}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>{_join(children)}</{name}>")


def table(headings: Iterable[str], rows: Iterable[Iterable[Markup]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", each) for each in headings)))
    return tag("table", head, tag("tbody", (tag("tr", row) for row in rows)))


def folded_table(
    headings: tuple[str, ...], rows: Iterator[Iterable[Markup]], count: int
) -> Iterator[Markup]:
    yield tag("div.wide", table(headings, islice(rows, _FIRST_ROWS)))
    if (rest := count - _FIRST_ROWS) > 0:
        label = f"{rest:,} more" if rest <= _MAX_ROWS else f"The next {_MAX_ROWS} of {rest:,} more"
        more = tag("div.wide", table(headings, islice(rows, _MAX_ROWS)))
        yield tag("details", tag("summary", label), more)


def figure(name: str, value: str, *details: str) -> Markup:
    return tag("div", tag("dt", name), tag("dd.value", value), tag("dd", details))


def bar(share: float) -> Markup:
    return tag("span.bar", tag("span", style=f"width:{min(max(share, 0.0), 1.0):.1%}"))


def _join(content: Content) -> str:
    if content is None or isinstance(content, Markup):
        return content or ""
    if isinstance(content, str):
        # Control characters, direction overrides and undecodable bytes are spelled out.
        return html.escape(plain_line(content, _MAX_TEXT))
    return "".join(map(_join, content))
