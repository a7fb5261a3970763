"""What a report leads with: whether the program fits, and how fast its steady step is."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Final

from gpufake.analysis.findings import WAITS_OF_A_LOOP, Finding
from gpufake.analysis.steps.model import Step
from gpufake.report import steps
from gpufake.report.formatting import counted, format_bytes, format_seconds
from gpufake.report.tables import aligned, site_table

if TYPE_CHECKING:
    from gpufake.report.model import Report, Shortfall

_MAX_COSTS: Final = 3
_MAX_MODULES: Final = 6


def fit(report: Report) -> str:
    """Of the GPU with the least room. Empty if the run does not show it."""
    if (shortfall := report.shortfall) is not None:
        device = shortfall.device
        return f"It does not fit in {device.name} ({device.gpu}): {lack(shortfall)}"
    used = [(each, each.margin) for each in report.devices if each.is_used and each.margin]
    if not used or report.figures == "lost" or report.status == "out-of-memory":
        return ""
    device, margin = min(used, key=lambda each: each[1].spare_bytes)
    warnings = {each.kind for each in report.findings if each.severity != "note"}
    is_cut_short = report.status not in ("ok", "findings", "limit") or report.figures != "complete"
    if "may-not-fit" in warnings:
        verdict = "It may not fit"
    elif "out-of-memory" in warnings:
        verdict = "After an allocation failed, it fits"
    elif is_cut_short or report.limit == "timeout" or warnings & {"few-steps", "hang", "unchecked"}:
        verdict = "As far as it ran, it fits"
    else:
        verdict = "It fits"
    where = device.gpu if len(used) == 1 else f"{device.name} ({device.gpu}), the fullest GPU"
    return (
        f"{verdict} in {where}: its peak is {format_bytes(device.peak_allocated)}, with "
        f"{format_bytes(margin.spare_bytes)} to spare"
        + ", but its memory grows each step"
        * ("memory-growth" in warnings)
    )


def lack(shortfall: Shortfall) -> str:
    text = (
        f"it asks for {format_bytes(shortfall.requested)} with {format_bytes(shortfall.free)} free"
    )
    return text + f", and is {format_bytes(shortfall.short)} short" * bool(shortfall.short)


def answer(report: Report) -> Iterator[str]:
    if verdict := fit(report):
        yield verdict
    if (step := report.step) is None:
        return
    yield steps.speed(step) + " on each rank" * (
        len(report.ranks_run) > 1 or bool(report.world_size)
    )
    yield f"  {steps.bounds(step)}"
    if parts := sorted(steps.main_parts(step.modules), key=lambda each: -each.seconds)[:_MAX_COSTS]:
        costs = {each.name: each.seconds for each in parts}
        if "optimizer" in step.phases:
            costs["the optimizer"] = step.phases["optimizer"].seconds
        largest = sorted(costs.items(), key=lambda each: -each[1])[:_MAX_COSTS]
        yield "  Largest costs: " + ", ".join(f"{n} {_share(s, step)}" for n, s in largest)
    operations = islice(step.by_operation.items(), _MAX_COSTS)
    yield "  Most time: " + ", ".join(f"{name} {_share(each, step)}" for name, each in operations)
    lines = islice(step.by_line.items(), _MAX_COSTS)
    yield from site_table([(site, _share(each, step)) for site, each in lines])
    yield from (f"  {each}." for each in (steps.basis(step), steps.apart(step)) if each)


def _share(seconds: float, step: Step) -> str:
    return f"{format_seconds(seconds)} ({seconds / step.seconds:.0%})"


def breakdown(step: Step | None) -> Iterator[str]:
    if step is None:
        return
    if len(step.phases) > 1:
        phases = step.phases.items()
        cells = [(n, _share(p.seconds, step), format_bytes(p.peak_allocated)) for n, p in phases]
        yield from aligned([("By phase", "time", "peak"), *cells])
    if len(parts := steps.main_parts(step.modules)) < 2:
        return
    by_time = sorted(parts, key=lambda each: -each.seconds)
    by_memory = sorted(parts, key=lambda each: -max(each.peak_bytes, each.saved_bytes))
    shown = list(dict.fromkeys([*by_time[:3], *by_memory[:3], *by_time]))[:_MAX_MODULES]
    rows = [each for each in by_time if each in shown]
    if rest := [each.amounts for each in parts if each not in shown]:
        sums = map(sum, zip(*rest, strict=True))
        rows.append(parts[0].with_amounts(counted(len(rest), "other"), sums))
    table = [["By module", "forward", "backward", "saved for backward", "held at the peak"]]
    for each in rows:
        times = map(format_seconds, (each.forward_seconds, each.backward_seconds))
        table.append([each.name, *times, *map(format_bytes, (each.saved_bytes, each.peak_bytes))])
    yield from aligned([row if "backward" in step.phases else [*row[:2], row[4]] for row in table])
    if step.outside_seconds:
        yield f"  Work in no module takes {format_seconds(step.outside_seconds)}."


def is_noise(finding: Finding, report: Report) -> bool:
    """A wait that the program asks for, or that is no part of its loop. JSON still lists it."""
    if (finding.kind, finding.severity) != ("host-sync", "note"):
        return False
    if "synchronize" in finding.message.lower() or finding.count == 1:
        return True
    if report.step is None:
        return finding.count < WAITS_OF_A_LOOP
    return finding.locations[0] not in report.step.by_line
