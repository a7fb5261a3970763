"""The ranks of a job, side by side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpufake.report.formatting import format_bytes
from gpufake.report.html.markup import Markup, bar, table, tag
from gpufake.report.html.times import format_time
from gpufake.report.ranks import ranks_of

if TYPE_CHECKING:
    from gpufake.report.model import Report


def rank_cards(report: Report) -> Iterator[Markup]:
    if len(ranks := ranks_of(report)) < 2:
        return
    capacity, seconds = report.devices[0].memory_bytes, report.predicted_seconds or 1.0
    rows = (
        (
            tag("td", str(each.rank)),
            tag("td.number", ", ".join(device.name for device in each.devices)),
            tag(
                "td.number", format_bytes(each.peak_allocated), bar(each.peak_allocated / capacity)
            ),
            tag("td.number", format_time(each.predicted_seconds)),
            tag(
                "td.number", format_time(each.waiting_seconds), bar(each.waiting_seconds / seconds)
            ),
        )
        for each in ranks
    )
    yield tag("div.card", table(("Rank", "GPU", "Peak", "Time", "Waits for others"), rows))
