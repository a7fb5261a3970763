"""Where the steady step goes: by phase, by what it waits for, by module and by line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Final

from gpufake.analysis.steps.model import Step
from gpufake.report.formatting import format_bytes
from gpufake.report.html.markup import Markup, bar, folded_table, table, tag
from gpufake.report.html.places import Places
from gpufake.report.html.source import line_cell
from gpufake.report.html.times import format_time, with_micro_sign
from gpufake.report.steps import Folded, apart, basis, folded

if TYPE_CHECKING:
    from gpufake.report.model import Report

_MAX_CHILDREN: Final = 200
#: A module that takes more of the step than this starts open.
_OPEN_SHARE: Final = 0.5
#: The tree's columns, by their field of `ModuleFigures`.
_COLUMNS: Final = {
    "forward_seconds": "Forward",
    "backward_seconds": "Backward",
    "saved_bytes": "Saved for backward",
    "peak_bytes": "Held at the peak",
}


def step_cards(report: Report, places: Places) -> Iterator[Markup]:
    if (step := report.step) is None:
        return
    bounds = ((tag("td", name), *_time_cells(n, step)) for name, n in step.by_bound.items() if n)
    yield tag(
        "div.card",
        (tag("p", with_micro_sign(f"{each}.")) for each in (basis(step), apart(step)) if each),
        tag("button", "Show on the timeline", id="show-step") if report.history else None,
        tag("div.halves", _phases(step), table(("Bound by", "Time", "Share"), bounds)),
    )
    if step.modules:
        yield _tree(step)
    lines = ((line_cell(site, places), *_time_cells(n, step)) for site, n in step.by_line.items())
    yield tag(
        "details.card",
        tag("summary", "The step by line"),
        folded_table(("Line", "Time", "Share"), lines, len(step.by_line)),
        is_open=not step.modules,
    )


def _time_cells(seconds: float, step: Step) -> Iterator[Markup]:
    yield tag("td.number", format_time(seconds), bar(seconds / step.seconds))
    yield tag("td.share", f"{seconds / step.seconds:.0%}")


def _phases(step: Step) -> Markup | None:
    rows = (
        (
            tag("td", name),
            *_time_cells(seconds, step),
            tag("td.number", format_bytes(peak), bar(peak / (step.peak_allocated or 1))),
        )
        for name, (seconds, peak) in step.phases.items()
    )
    return table(("Phase", "Time", "Share", "Peak memory"), rows) if len(step.phases) > 1 else None


def _tree(step: Step) -> Markup:
    columns = {
        field: heading
        for field, heading in _COLUMNS.items()
        if any(getattr(each, field) for each in step.modules)
    }
    outside = f" Work in no module takes {format_time(step.outside_seconds)}."
    return tag(
        "div.card.tree",
        tag("div.module.heading", (tag("span", n) for n in ("Module", "Share", *columns.values()))),
        _branches(folded(step.modules), step, columns, 0),
        tag(
            "p.aside",
            "A row includes the modules inside it. Like layers are one row, with their sum.",
            outside * bool(step.outside_seconds),
        ),
    )


def _branches(
    nodes: Sequence[Folded], step: Step, columns: Mapping[str, str], depth: int
) -> Iterator[Markup]:
    """In the order in which they run. If there are too many, the quickest are left out."""
    by_time = sorted(nodes, key=lambda each: -each.figures.seconds)
    shown = set(map(id, islice(by_time, _MAX_CHILDREN)))
    for node in (each for each in nodes if id(each) in shown):
        share = node.figures.seconds / step.seconds
        cells = _name(node, depth), tag("span", f"{share:.0%}", bar(share)), _figures(node, columns)
        if not node.children:
            yield tag("div.module", cells)
            continue
        yield tag(
            "details",
            tag("summary.module", cells),
            _branches(
                [*node.children, *(Folded(each, 1, ()) for each in node.itself())],
                step,
                columns,
                depth + 1,
            ),
            is_open=depth == 0 or share > _OPEN_SHARE,
        )
    if rest := by_time[_MAX_CHILDREN:]:
        seconds = format_time(sum(each.figures.seconds for each in rest))
        yield tag("p.aside", f"{len(rest):,} more take {seconds}. The JSON report lists them all.")


def _name(node: Folded, depth: int) -> Markup:
    copies = f" \N{MULTIPLICATION SIGN}{node.members:,}" * (node.members > 1)
    return tag(
        "span.name", tag("code", node.figures.name), tag("small", copies), style=f"--depth:{depth}"
    )


def _figures(node: Folded, columns: Mapping[str, str]) -> Iterator[Markup]:
    for field in columns:
        value = getattr(node.figures, field)
        spell = format_time if field.endswith("seconds") else format_bytes
        yield tag("span", spell(value) if value else "\N{EN DASH}")
