"""Aligned rows for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from gpufake.report.formatting import FileNames, plain_line
from gpufake.sites import Site

MAX_SOURCE_WIDTH: Final = 60


def site_table(rows: Sequence[tuple[Site, str]]) -> Iterator[str]:
    """Rows of a place, its source and a remark."""
    chains = [[each for each in (site.caller, site) if each] for site, _ in rows]
    name_of = FileNames(each.file for chain in chains for each in chain)
    places = [" > ".join(f"{name_of(each.file)}:{each.line}" for each in chain) for chain in chains]
    sources = [plain_line(site.source(), MAX_SOURCE_WIDTH) for site, _ in rows]
    place_width, source_width = (max(map(len, column), default=0) for column in (places, sources))
    for place, source, (_, remark) in zip(places, sources, rows, strict=True):
        yield f"  {place:{place_width}}  {source:{source_width}}  {remark}".rstrip()


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first row has the headings, and the first column the names."""
    cells = [rows[0], *((f"  {name}", *figures) for name, *figures in rows[1:])]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])
