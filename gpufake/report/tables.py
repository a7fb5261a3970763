"""Aligned rows for the terminal."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Final

from gpufake.report.formatting import plain_line
from gpufake.sites import Site

MAX_SOURCE_WIDTH: Final = 60


def site_table(rows: Sequence[tuple[Site, str]]) -> Iterator[str]:
    """Rows of a place, its source and a remark."""
    files = {each.file for site, _ in rows for each in (site, site.caller) if each}
    names_differ = len(files) == len(set(map(os.path.basename, files)))
    places = [str(site) if names_differ else _in_full(site) for site, _ in rows]
    sources = [plain_line(site.source(), MAX_SOURCE_WIDTH) for site, _ in rows]
    place_width, source_width = (max(map(len, column), default=0) for column in (places, sources))
    for place, source, (_, remark) in zip(places, sources, rows, strict=True):
        yield f"  {place:{place_width}}  {source:{source_width}}  {remark}".rstrip()


def _in_full(site: Site) -> str:
    return " > ".join(f"{each.file}:{each.line}" for each in (site.caller, site) if each)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first row has the headings, and the first column the names."""
    cells = [rows[0], *((f"  {name}", *figures) for name, *figures in rows[1:])]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])
