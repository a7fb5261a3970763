"""Time by line and by operation, with what the predictions rest on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from gpufake.analysis.times import Basis, Spent, TimeBreakdown
from gpufake.report.formatting import format_seconds
from gpufake.report.html.markup import Markup, bar, figure, folded_table, tag
from gpufake.report.html.places import Places
from gpufake.report.html.source import line_cell
from gpufake.symbolic.errors import NO_HINT

if TYPE_CHECKING:
    from gpufake.report.model import Report

_SHORT_BASES: Final = {
    Basis.BENCHED: "gpufake bench",
    Basis.MEASURED: "measurements",
    Basis.SCALED: "data sheet",
    Basis.UNKNOWN: "unknown work",
}


def with_micro_sign(text: str) -> str:
    return re.sub(r"(?<=\d )us\b", "\N{MICRO SIGN}s", text)


def format_time(seconds: float) -> str:
    return with_micro_sign(format_seconds(seconds)) if seconds else "0 s"


def time_cards(report: Report, places: Places) -> Iterator[Markup]:
    times = report.time
    if not (count := len({*times.by_line, *times.critical_path})):
        return
    total = sum(each.seconds for each in times.by_basis.values())
    columns = ("GPU time", "Launches", "Weakest basis")
    yield tag(
        "div.card",
        (tag("p", each) for each in _basis(report, times)),
        folded_table(("Line", "Critical path", *columns), _line_rows(times, total, places), count),
        tag(
            "p.aside",
            "GPU time counts each launch as if it ran alone. The critical path is the chain of "
            "host calls and launches that the end of the run waits for.",
        ),
    )
    operations = (
        (tag("td.line", tag("code", name)), *_spent_cells(spent, total))
        for name, spent in times.by_operation.items()
    )
    by_operation = folded_table(("Operation", *columns), operations, len(times.by_operation))
    if times.by_operation:
        yield tag("details.card", tag("summary", "By operation"), by_operation)


def _basis(report: Report, times: TimeBreakdown) -> Iterator[str]:
    shares = ", ".join(f"{share:.0%} {each.value}" for each, share in times.basis_shares().items())
    yield (
        f"These times are predictions. The GPU's are {shares or 'zero'}. "
        f"The host's are rough: they are from {times.host_basis}."
    )
    if any(finding.message == NO_HINT for finding in report.findings):
        yield "They leave out sizes with no hint."
    elif times.seconds:
        host = times.path_totals.host_seconds / times.seconds
        yield f"The GPU has {max(1 - host, 0):.0%} of the critical path, and the host {host:.0%}."


def _line_rows(times: TimeBreakdown, total: float, places: Places) -> Iterator[list[Markup]]:
    """A line that launches nothing may still hold the run up, so the longer of its times counts."""
    path = defaultdict(float, {site: sum(share) for site, share in times.critical_path.items()})
    on_gpu = defaultdict(float, {site: spent.seconds for site, spent in times.by_line.items()})
    for site in sorted({**on_gpu, **path}, key=lambda each: -max(on_gpu[each], path[each])):
        share = bar(times.seconds and path[site] / times.seconds)
        yield [
            line_cell(site, places),
            tag("td.number", format_time(path[site]), share),
            *_spent_cells(times.by_line.get(site), total),
        ]


def _spent_cells(spent: Spent | None, total: float) -> Iterator[Markup]:
    if spent is None:
        yield tag("td.number.aside", "launches nothing", colspan=3)
        return
    yield tag("td.number", format_time(spent.seconds), bar(total and spent.seconds / total))
    yield tag("td.number", f"{spent.launches:,}")
    yield tag("td.number", _SHORT_BASES[spent.basis], title=spent.basis.value)


def loading_cards(report: Report) -> Iterator[Markup]:
    if (loading := report.data_loading) is None:
        return
    figures = {
        "Batches": f"{loading.batches:,}",
        "Workers": f"{loading.workers:,}",
        "Time to load them": format_time(loading.seconds),
        "Not hidden by the GPU's work": format_time(loading.starved_seconds),
    }
    yield tag(
        "div.card",
        tag("p", "These times were measured on this machine, and are left out of all the others."),
        tag("dl.figures", (figure(*each) for each in figures.items())),
    )
