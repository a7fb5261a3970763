"""The failure and the findings, each with an excerpt of the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat
from typing import TYPE_CHECKING, Final

from gpufake.analysis.findings import Finding
from gpufake.analysis.history.model import race_key
from gpufake.report.answer import is_noise, lack
from gpufake.report.failures import Failure
from gpufake.report.formatting import counted, format_bytes
from gpufake.report.html.charts import capacity
from gpufake.report.html.markup import Markup, tag
from gpufake.report.html.places import Places, failing_line
from gpufake.report.html.source import excerpts, holders_table
from gpufake.report.text import KIND_TEXTS

if TYPE_CHECKING:
    from gpufake.report.model import Report, Shortfall

SEVERITIES: Final = ("error", "warning", "note")
GROWTH: Final = ("memory-growth", "warning")
_MAX_OF_A_KIND: Final = 50
_MAX_OPEN: Final = 5
_MAX_TRACEBACK_LINES: Final = 200


def own_findings(report: Report) -> list[Finding]:
    """All but the noise, and those that the failure's card stands for."""
    is_fatal = report.failure is not None and report.failure.exhaustion is not None
    return [
        each
        for each in report.findings
        if not (is_noise(each, report) or (is_fatal and each.kind == "out-of-memory"))
    ]


def severities(report: Report) -> list[str]:
    """Of each finding, and of the failure if it has a card."""
    failure = _own_failure(report)
    return [each.severity for each in own_findings(report)] + (
        [_severity(failure)] if failure else []
    )


def shown_findings(report: Report) -> list[Finding]:
    """The worst first. The page's scripts know a finding by its place in this list."""
    seen: Counter[str] = Counter()
    shown = []
    for finding in sorted(own_findings(report), key=lambda each: SEVERITIES.index(each.severity)):
        seen[finding.kind] += 1
        if seen[finding.kind] <= _MAX_OF_A_KIND:
            shown.append(finding)
    return shown


def problem_cards(report: Report, places: Places) -> Iterator[Markup]:
    """Errors and warnings, which come before the charts."""
    if failure := _own_failure(report):
        yield _failure_card(failure, report, places)
    yield from _cards(report, places, ("error", "warning"))


def note_cards(report: Report, places: Places) -> Iterator[Markup]:
    yield from _cards(report, places, ("note",))
    for kind, count in Counter(each.kind for each in own_findings(report)).items():
        if count > _MAX_OF_A_KIND:
            more = counted(count - _MAX_OF_A_KIND, f"more {kind} finding")
            yield tag("p.aside", f"Not shown: {more}. The JSON report lists them all.")


def _cards(report: Report, places: Places, wanted: tuple[str, ...]) -> Iterator[Markup]:
    races = report.history.races if report.history else {}
    for index, finding in enumerate(shown_findings(report)):
        if finding.severity not in wanted:
            continue
        advice = dict.fromkeys([finding.advice, KIND_TEXTS.get(finding.kind, ("", ""))[1]])
        facts = [places(site) for site in finding.locations[:1]]
        facts += [f"{finding.count:,} times"] * (finding.count > 1) + [
            "accepted"
        ] * finding.accepted
        button = tag("button", "Show on the timeline", data_race=index)
        remarks = zip(finding.locations, chain(finding.remarks, repeat("")), strict=False)
        is_urgent = finding.severity == "error" or (finding.kind, finding.severity) == GROWTH
        yield _card(
            finding.severity,
            finding.kind,
            finding.message,
            ", ".join(facts),
            [
                *excerpts(remarks, places),
                *(tag("p.advice", text) for text in advice if text),
                button if races.get(race_key(finding)) else None,
            ],
            is_open=is_urgent and index < _MAX_OPEN,
        )


def _own_failure(report: Report) -> Failure | None:
    failure = report.failure
    is_listed = failure and any(each.message == failure.message for each in report.findings)
    return None if is_listed else failure


def _severity(failure: Failure) -> str:
    return "note" if failure.status == "interrupted" else "error"


def _failure_card(failure: Failure, report: Report, places: Places) -> Markup:
    body: list[Markup | None]
    if failure.exhaustion is not None:
        device, exhaustion = failure.exhaustion
        message = f"{device} is out of memory"
        state = (
            f"{format_bytes(exhaustion.reserved)} was reserved then, and "
            f"{format_bytes(exhaustion.allocated)} allocated."
        )
        body = [
            *excerpts(
                [(exhaustion.site, f"asks for {format_bytes(exhaustion.requested)}")], places
            ),
            _shortfall(report.shortfall) if report.shortfall else None,
            tag("p", state),
            holders_table(exhaustion.holders, places),
        ]
    else:
        message = failure.message.strip().partition("\n")[0]
        site = failing_line(failure)
        body = [*excerpts([(site, "")], places)] if site else []
    if failure.traceback:
        lines = failure.traceback.expandtabs().splitlines()[-_MAX_TRACEBACK_LINES:]
        text = tag("pre", ([line, Markup("\n")] for line in lines))
        body.append(tag("details", tag("summary", "Traceback"), text))
    return _card(_severity(failure), failure.type, message, "", body, is_open=True)


def _shortfall(shortfall: Shortfall) -> Markup:
    return tag("p", f"The program has {capacity(shortfall.device)}; {lack(shortfall)}.")


def _card(
    severity: str, kind: str, message: str, facts: str, body: list[Markup | None], *, is_open: bool
) -> Markup:
    summary = tag(
        "summary",
        tag("span.badge", f"{severity}: {kind}"),
        " ",
        tag("span.message", message),
        " ",
        tag("span.facts", facts),
    )
    return tag(f"details.card.finding.{severity}", summary, body, is_open=is_open)
