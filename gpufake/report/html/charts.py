"""The places of the memory charts and of the timeline, and the words around them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpufake.analysis.history.model import History
from gpufake.report.formatting import counted, format_bytes
from gpufake.report.html.markup import Markup, bar, table, tag
from gpufake.report.html.places import Places
from gpufake.report.html.source import holders_table
from gpufake.report.html.times import format_time
from gpufake.report.text import split_rows

if TYPE_CHECKING:
    from gpufake.report.model import DeviceReport, Report

_POINTING = (
    "Drag to pan. Zoom with Ctrl and the wheel, a pinch or a double click. Keys, on any chart:"
)
_KEYS = {
    "+ -": "zoom",
    "\N{LEFTWARDS ARROW} \N{RIGHTWARDS ARROW}": "pan",
    "0": "whole run",
    "Enter": "inspect a bar",
    "Shift+\N{LEFTWARDS ARROW} Shift+\N{RIGHTWARDS ARROW}": "previous and next bar",
    "\N{UPWARDS ARROW} \N{DOWNWARDS ARROW}": "change row",
    "Esc": "close",
}
_LEGEND = {
    "kernel": "kernel",
    "copy": "copy",
    "call": "host call",
    "wait": "waiting",
    "arrow": "event that is waited for",
    "race": "race",
}


def used_devices(report: Report) -> list[int]:
    failure = report.failure
    exhausted = failure and failure.exhaustion and failure.exhaustion[0]
    return [
        index
        for index, each in enumerate(report.devices)
        if each.peak_reserved or each.peak_allocated or each.peak_formula or each.name == exhausted
    ]


def usable_bytes(device: DeviceReport) -> int:
    return device.margin.usable_bytes if device.margin else device.memory_bytes


def capacity(device: DeviceReport) -> str:
    usable, total = usable_bytes(device), device.memory_bytes
    takers = "the CUDA context" + " and NCCL" * bool(device.margin and device.margin.nccl_bytes)
    return (
        f"{format_bytes(usable)} to use: the GPU's {format_bytes(total)}, less "
        f"{format_bytes(total - usable)} for {takers}"
    )


def is_split(device: DeviceReport) -> bool:
    """Without parameters, all purposes but one would be zero."""
    return device.peak_split is not None and device.peak_split.parameters > 0


def memory_cards(report: Report, places: Places) -> Iterator[Markup]:
    used = used_devices(report)
    if report.history and len(used) > 1:
        yield tag("p.aside", "All GPUs are drawn at one scale, and a line has one colour on all.")
    for index in used:
        device = report.devices[index]
        reached = ""
        if device.peak_site:
            reached = f", reached at {places(device.peak_site)}{_when(report, index)}"
        figures = (
            f"The peak is {format_bytes(device.peak_allocated)}{reached}. At most "
            f"{format_bytes(device.peak_reserved)} is reserved, of "
            f"{format_bytes(device.memory_bytes)}."
        )
        if device.peak_formula is not None:
            figures += f" At any sizes, the peak is {device.peak_formula} bytes."
        yield tag(
            "div.card",
            tag("h3", f"{device.name}, {device.gpu}"),
            tag("p", figures),
            _memory_chart(report, report.history, index) if report.history else None,
            tag("h4", "At the peak") if device.peak_holders else None,
            tag("div.columns", holders_table(device.peak_holders, places), _split_table(device)),
        )
    if report.history and used and not report.operations:
        yield _controls(report)


def _when(report: Report, index: int) -> str:
    """The step and the time of a device's peak, as far as they are known."""
    step, text = report.devices[index].peak_step, ""
    if report.steps:
        text = f" in step {step:,}" if step <= report.steps else " after the last step"
    if report.history:
        level = max(report.history.memory[index].levels, key=lambda each: each.allocated)
        text += f", {'about ' * (level.changes > 1)}{format_time(level.start)} into the run"
    return text


def timeline_cards(report: Report) -> Iterator[Markup]:
    history = report.history
    if history is None:
        if report.operations and report.figures == "complete":
            advice = "To see streams and memory over time, call machine.record_timeline() first."
            yield tag("p.aside", "No timeline was recorded. ", advice)
        return
    spans = [span for track in history.tracks for each in track.spans.values() for span in each]
    if not spans:
        return
    asides = []
    if blocks := [span.members for span in spans if span.members > 1]:
        asides.append(
            f"Detail was merged: {sum(blocks):,} operations, calls and waits are drawn as "
            f"{counted(len(blocks), 'block')}, in the stretch that is ruled under the axis. A "
            "block's height is the share of its time that they fill. Races keep their own times."
        )
    if len(history.arrows) < history.arrow_count:
        asides.append(f"{len(history.arrows):,} of {history.arrow_count:,} arrows are drawn.")
    step = {"step": "the steady step"} if report.step else {}
    legend = (tag("span", tag(f"i.key-{key}"), name) for key, name in (_LEGEND | step).items())
    yield tag(
        "div.card",
        tag("div.chart", _toolbar(report), _canvas("The streams' timeline"), id="timeline"),
        tag("div.legend", legend),
        _controls(report),
        (tag("p.aside.merged", each) for each in asides),
    )


def _controls(report: Report) -> Markup:
    keys = _KEYS | ({"s": "steady step"} if report.step else {})
    items = (
        tag("span", (tag("kbd", each) for each in key.split()), effect)
        for key, effect in keys.items()
    )
    return tag("div.aside.keys", tag("p", _POINTING), tag("div.legend", items))


def _memory_chart(report: Report, history: History, index: int) -> Iterator[Markup]:
    device = report.devices[index]
    groupings = [
        tag("button", f"By {name}", data_grouping=name)
        for name in (("purpose", "line") if is_split(device) else ())
    ]
    canvas = _canvas(f"Memory of {device.name} over time")
    yield tag(
        "div.chart", _toolbar(report, *groupings), canvas, tag("div.legend"), data_device=index
    )
    levels = history.memory[index].levels
    if (changes := sum(level.changes for level in levels)) > len(levels):
        yield tag(
            "p.aside.merged",
            f"Detail was merged: {changes:,} changes are drawn as {len(levels):,} steps, each at "
            "the highest level in it. The peak is exact.",
        )


def _toolbar(report: Report, *buttons: Markup) -> Markup:
    return tag(
        "div.toolbar",
        buttons,
        tag("output"),
        tag("button", "+", data_zoom="in", aria_label="Zoom in"),
        tag("button", "\N{MINUS SIGN}", data_zoom="out", aria_label="Zoom out"),
        tag("button", "Steady step", data_zoom="step") if report.step else None,
        tag("button", "Whole run", data_zoom="reset"),
    )


def _canvas(label: str) -> Markup:
    return tag("canvas", "This chart needs JavaScript.", tabindex=0, role="img", aria_label=label)


def _split_table(device: DeviceReport) -> Markup | None:
    if device.peak_split is None or not is_split(device):
        return None
    rows = (
        (tag("td", name), tag("td.number", format_bytes(n), bar(n / device.peak_allocated)))
        for name, n in split_rows(device.peak_split).items()
        if n
    )
    return table(("Purpose", "Holds"), rows)
