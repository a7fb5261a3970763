"""The user's lines, as a page shows them."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from gpufake.report.formatting import format_bytes, plain_line
from gpufake.report.html.markup import Markup, bar, table, tag
from gpufake.report.html.places import Places
from gpufake.sites import Site

MAX_SOURCE_WIDTH: Final = 160
#: One call, such as `trainer.train()`, often leads to every row of a table.
_MAX_CALLER_WIDTH: Final = 40
_CONTEXT: Final = 2
_MAX_HOLDERS: Final = 10


def line_cell(site: Site, places: Places) -> Markup:
    def line(element: str, site: Site, width: int) -> Markup:
        place = tag("span.place", places.line(site), title=site.file)
        return tag(element, place, " ", tag("code", plain_line(site.source(), width)))

    caller = line("div.caller", site.caller, _MAX_CALLER_WIDTH) if site.caller else None
    return tag("td.line", caller, line("div", site, MAX_SOURCE_WIDTH))


def holders_table(held: Mapping[Site, int], places: Places) -> Markup | None:
    sizes = [int(nbytes) for nbytes in held.values()]
    cells = [line_cell(site, places) for site in list(held)[:_MAX_HOLDERS]]
    if rest := sizes[_MAX_HOLDERS:]:
        cells.append(tag("td.line", f"{len(rest):,} more"))
        sizes[_MAX_HOLDERS:] = [sum(rest)]
    rows = [
        (cell, tag("td.number", format_bytes(n), bar(n / sum(sizes)), title=f"{n:,} bytes"))
        for cell, n in zip(cells, sizes, strict=True)
    ]
    return table(("Allocated by", "Holds"), rows) if rows else None


def excerpts(remarks: Iterable[tuple[Site, str]], places: Places) -> Iterator[Markup]:
    """For each file, the user's first: the lines that are remarked on, among their neighbours."""
    remarks = list(remarks)
    calls = [(site.caller, f"leads to {places.line(site)}") for site, _ in remarks if site.caller]
    by_file: dict[str, dict[int, Counter[str]]] = {}
    for site, remark in (*calls, *remarks):
        by_file.setdefault(site.file, {}).setdefault(site.line, Counter())[remark] += 1
    for file, marked in by_file.items():
        caption = tag("figcaption", places.file(file), title=file)
        yield tag("figure.excerpt", caption, _rows(file, marked))


def _rows(file: str, marked: Mapping[int, Iterable[str]]) -> Iterator[Markup]:
    # `source` knows which files are safe to read.
    is_readable = any(Site(file, line).source() for line in marked)
    lines = linecache.getlines(file) if is_readable else []
    near = {line + step for line in marked for step in range(-_CONTEXT, _CONTEXT + 1)}
    texts = {n: lines[n - 1].rstrip().expandtabs(4) for n in near if 0 < n <= len(lines)}
    indent = min((len(text) - len(text.lstrip()) for text in texts.values() if text), default=0)
    previous = None
    for number in sorted({*texts, *marked}):
        if previous is not None and number > previous + 1:
            yield tag("div.gap", "⋮")
        previous = number
        text = plain_line(texts.get(number, "")[indent:], MAX_SOURCE_WIDTH)
        remarks = (tag("span.remark", each) for each in marked.get(number, ()) if each)
        yield tag(
            "div.row.marked" if number in marked else "div.row",
            tag("span.lineno", str(number)),
            tag("div", tag("code", text), remarks),
        )
