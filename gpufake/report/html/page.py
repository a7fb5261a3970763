"""Puts the page together, with its style, scripts and data inside it."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import TYPE_CHECKING, Final

from gpufake.report.html.chart_data import chart_data
from gpufake.report.html.charts import memory_cards, timeline_cards
from gpufake.report.html.findings import note_cards, problem_cards
from gpufake.report.html.markup import Markup, table, tag
from gpufake.report.html.places import Places
from gpufake.report.html.ranks import rank_cards
from gpufake.report.html.source import line_cell
from gpufake.report.html.steps import step_cards
from gpufake.report.html.times import loading_cards, time_cards
from gpufake.report.html.verdict import verdict

if TYPE_CHECKING:
    from gpufake.report.model import Report

#: They share one scope, in this order.
_SCRIPTS: Final = ("format", "view", "controls", "chart", "timeline", "memory", "main")
_POLICY: Final = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_STATEMENTS: Final = 100


def page(report: Report, title: str) -> str:
    places = Places(report)
    script = '"use strict";\n' + "".join(_asset(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # The browser itself then refuses any request, and any script but this one.
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    data = "null" if report.history is None else chart_data(report, report.history, places)
    parts = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<link rel="icon" href="data:,">',
        tag("title", f"{title or 'gpufake'}: {report.status}"),
        f"<style>{_asset('page.css')}</style></head><body>",
        tag(
            "main",
            verdict(report, title, places),
            _section("Findings", problem_cards(report, places)),
            _section("The steady step", step_cards(report, places)),
            _section("Ranks", rank_cards(report)),
            _section("Streams", timeline_cards(report)),
            _section("Memory", memory_cards(report, places)),
            _section("Time by line", time_cards(report, places)),
            _section("Data loading", loading_cards(report)),
            _section("Symbols", _symbol_cards(report, places)),
            _section("Notes", note_cards(report, places)),
        ),
        '<div id="tooltip" role="tooltip" aria-live="polite" hidden></div>',
        f'<script type="application/json" id="data">{data}</script>',
        f"<script>{script}</script></body></html>\n",
    ]
    return "\n".join(parts)


def framed(report: Report) -> str:
    """For a notebook. A frame keeps the page's styles and names apart from all others."""
    return (
        f'<iframe title="gpufake report" style="width:100%;height:600px;border:0" '
        f'srcdoc="{html.escape(page(report, ""))}"></iframe>'
    )


def _section(heading: str, cards: Iterable[Markup]) -> Markup | None:
    cards = list(cards)
    return tag("section", tag("h2", heading), cards) if cards else None


def _symbol_cards(report: Report, places: Places) -> Iterator[Markup]:
    for heading, statements in (("Symbol", report.symbols), ("Valid while", report.guards)):
        rows = [
            (
                line_cell(each.site, places),
                tag("td", tag("code", each.subject), f" ({each.detail})"),
            )
            for each in statements[:_MAX_STATEMENTS]
        ]
        if rows:
            rest = len(statements) - len(rows)
            more = tag("p.aside", f"The JSON report lists {rest:,} more.") if rest else None
            yield tag("div.card", table(("Line", heading), rows), more)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")
