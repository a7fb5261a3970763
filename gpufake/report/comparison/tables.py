"""A comparison as text for a terminal, or as Markdown for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Final

from gpufake.report.comparison.figures import Figure
from gpufake.report.comparison.shares import Change
from gpufake.report.formatting import plain_line

_MAX_ROWS: Final = 8
_LONGEST_LABEL: Final = 200

_Row = tuple[str, str, str, str]


def render(figures: Sequence[Figure], verdict: str | None, *, as_markdown: bool) -> str:
    table, sentence = (_markdown_table, _escaped) if as_markdown else (_text_table, plain_line)
    totals = [_total(figure, each) for figure in figures for each in figure.totals]
    blocks = [table("Total", totals)] if totals else []
    if sentences := [sentence(each) for each in _sentences(figures)]:
        blocks.append("\n".join(f"- {each}" if as_markdown else each for each in sentences))
    for figure in figures:
        for heading, changes in figure.shares.items():
            if changes:
                rows = [_row(figure, each) for each in _shortened(changes)]
                blocks.append(table(sentence(heading[0].upper() + heading[1:]), rows))
    if verdict is not None and as_markdown:
        blocks.insert(0, f"**gpufake: {verdict}**")
    elif verdict is not None:
        blocks.append(f"gpufake: {verdict}")
    return "\n\n".join(blocks)


def _sentences(figures: Sequence[Figure]) -> Iterator[str]:
    for doubt in dict.fromkeys(each for figure in figures for each in figure.doubts):
        names = [figure.name for figure in figures if doubt in figure.doubts]
        yield f"Not compared ({' and '.join(names)}): {doubt}."
    for figure in figures:
        yield from (f"Note: {remark}." for remark in figure.remarks)


def _shortened(changes: list[Change]) -> list[Change]:
    shown, rest = changes[:_MAX_ROWS], changes[_MAX_ROWS:]
    if len(rest) < 2:
        return changes
    old, new = sum(each.old for each in rest), sum(each.new for each in rest)
    return [*shown, Change(f"{len(rest):,} more", old, new)]


def _row(figure: Figure, change: Change) -> _Row:
    old, new = (figure.format(each) if each else "-" for each in change[1:])
    sign = "+" if change.growth > 0 else "-"
    growth = sign + figure.format(abs(change.growth)) if change.growth else "no change"
    return plain_line(change.label, _LONGEST_LABEL), old, new, growth


def _total(figure: Figure, change: Change) -> _Row:
    label, old, new, growth = _row(figure, change)
    if figure.doubts:
        growth = "not compared"
    elif change.growth and change.old:
        growth += f" ({change.percent:+.{1 if abs(change.percent) >= 1 else 3}f}%)"
    return label, old, new, growth


def _text_table(heading: str, rows: list[_Row]) -> str:
    cells = [(heading, "Old", "New", "Change"), *((f"  {row[0]}", *row[1:]) for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([label.ljust(first), *map(str.rjust, numbers, widths)])
        for label, *numbers in cells
    )


def _markdown_table(heading: str, rows: list[_Row]) -> str:
    body = (f"| {' | '.join((_code(label), *numbers))} |" for label, *numbers in rows)
    return "\n".join([f"| {heading} | Old | New | Change |", "|---|--:|--:|--:|", *body])


def _code(text: str) -> str:
    """Names come from the program, and must not become links, mentions or cells."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return fence + padding + re.sub(r"(\\*)\|", r"\1\1\\|", text) + padding + fence


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#@$!]", r"\\\g<0>", plain_line(text))
