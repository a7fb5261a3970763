"""Why a figure of one report cannot be held against that of another."""

from __future__ import annotations

from collections.abc import Iterator

from gpufake.report.comparison.stored import StoredReport
from gpufake.symbolic.errors import NO_HINT

_WHOLE_RUNS = ("ok", "findings", "limit")
_ENDINGS = {
    "out-of-memory": "ran out of memory",
    "error": "failed",
    "unsupported": "needed something that gpufake lacks",
    "interrupted": "was interrupted",
}


def _sides(old: StoredReport, new: StoredReport) -> tuple[tuple[str, StoredReport], ...]:
    return ("old", old), ("new", new)


def about_both(old: StoredReport, new: StoredReport) -> Iterator[str]:
    for side, report in _sides(old, new):
        yield from (f"the {side} run {doubt}" for doubt in _about_one(report))
    was, now = (sorted({each.gpu for each in report.devices}) for report in (old, new))
    if was != now:
        yield f"the old run was on {', '.join(was)} and the new one on {', '.join(now)}"
    counts = len(old.used_devices), len(new.used_devices)
    if all(counts) and counts[0] != counts[1]:
        yield f"the number of GPUs in use went from {counts[0]} to {counts[1]}"
    if old.world_size and new.world_size and old.world_size != new.world_size:
        yield f"the number of ranks went from {old.world_size} to {new.world_size}"


def _about_one(report: StoredReport) -> Iterator[str]:
    if report.status not in _WHOLE_RUNS:
        ending = _ENDINGS.get(report.status, f"ended as {report.status!r}")
        yield f"{ending}, so its figures stop there"
    elif report.has_finding("out-of-memory"):
        yield "caught an out-of-memory error"
    if report.figures != "complete":
        yield f"has {report.figures} figures"
    elif report.status in _WHOLE_RUNS and not report.used_devices:
        yield "did no work on a GPU"
    elif report.has_finding("unchecked"):
        yield "has an unchecked finding"
    if any(each.message == NO_HINT for each in report.findings):
        yield "leaves out a symbolic size that has no hint"


def about_whole_runs(old: StoredReport, new: StoredReport) -> Iterator[str]:
    """For the figures that depend on where a run was stopped."""
    for side, report in _sides(old, new):
        if report.limit == "timeout":
            yield f"--timeout ended the {side} run"
        elif report.has_finding("few-steps"):
            yield f"the {side} run ended before its second optimizer step"
    if "max-steps" in (old.limit, new.limit) and (old.limit, old.steps) != (new.limit, new.steps):
        yield "--max-steps did not end both runs at the same step"


def about_times(old: StoredReport, new: StoredReport) -> Iterator[str]:
    if old.is_from_earlier_release != new.is_from_earlier_release:
        side = "old" if old.is_from_earlier_release else "new"
        yield f"the {side} report is from an earlier release, which predicts time in another way"
    elif old.time_model != new.time_model:
        yield f"the times come from different models, {old.time_model} and {new.time_model}"
    elif bool(old.step) != bool(new.step):
        yield f"the {'new' if old.step else 'old'} run has no steady step"
    elif old.step and new.step and old.step.kind != new.step.kind:
        yield f"the kind of step went from {old.step.kind} to {new.step.kind}"
    elif not old.step and old.steps != new.steps:
        yield f"the number of optimizer steps went from {old.steps} to {new.steps}"
