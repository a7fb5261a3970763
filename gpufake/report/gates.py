"""What makes a finished report fail a CI job: `--max-memory`, `--fail-on`, and unseen work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

from gpufake.analysis.findings import Finding
from gpufake.report.accepting import Acceptance, accepted_by_options
from gpufake.report.budgets import over_budget
from gpufake.report.formatting import format_bytes
from gpufake.report.model import DeviceReport, Report
from gpufake.sites import UNKNOWN_SITE, Site
from gpufake.symbolic.errors import NO_HINT

#: Every kind of finding that a run can have.
KINDS: Final = (
    "barrier-divergence",
    "child-process",
    "collective-mismatch",
    "device-assert",
    "diverted",
    "estimate",
    "few-steps",
    "graph-break",
    "hang",
    "host-race",
    "host-sync",
    "kept",
    "kernel-argument",
    "kernel-race",
    "limit",
    "max-memory",
    "may-not-fit",
    "memory-growth",
    "needless-sync",
    "no-steps",
    "out-of-bounds",
    "out-of-memory",
    "overlap",
    "partly-checked",
    "placeholder",
    "race",
    "recompile",
    "reuse-race",
    "singular",
    "skipped",
    "thread-exception",
    "unchecked",
    "uninitialised",
    "unsupported",
)
#: Stands for every warning, and for `unsupported`. Notes must be named: most programs have some.
ANY: Final = "any"
#: Those that only a kernel which is compiled can have.
KERNEL_KINDS: Final = frozenset(
    {
        "barrier-divergence",
        "device-assert",
        "kernel-argument",
        "kernel-race",
        "out-of-bounds",
        "uninitialised",
    }
)
#: In the message of an `unchecked` finding, the reason follows this.
CANNOT_BE_CHECKED: Final = "cannot be checked, since "
NO_STEP = "--max-steps was given and no optimizer step was taken"


def parse_kinds(options: Iterable[str], flag: str = "--fail-on") -> frozenset[str]:
    """Each option is a list with commas."""
    kinds = set()
    for option in options:
        for word in option.replace(",", " ").split() or [option]:
            if (kind := word.lower().replace("_", "-")) not in (*KINDS, ANY):
                known = f"{', '.join(KINDS)} or {ANY}"
                raise ValueError(f"{flag} knows no kind {word!r}; give {known}")
            kinds |= {ANY, "unsupported"} if kind == ANY else {kind}
    return frozenset(kinds)


def raised(finding: Finding, fail_on: frozenset[str], flag: str) -> Finding:
    """As an error, if its kind is to fail, or it is a kernel that could not be checked for one."""
    kinds = fail_on & {finding.kind, *(KERNEL_KINDS if finding.kind == "unchecked" else ())}
    if finding.severity == "warning":
        kinds |= fail_on & {ANY}
    if not kinds or finding.accepted or finding.severity == "error":
        return finding
    advice = f"{finding.advice}\n{flag} {min(kinds)} makes this an error."
    return replace(finding, severity="error", advice=advice.lstrip())


@dataclass(frozen=True)
class Gates:
    max_memory: int | None = None
    fail_on: frozenset[str] = frozenset()
    accepted: Sequence[Acceptance] = ()

    def __post_init__(self) -> None:
        for each in self.accepted:
            if each.file is None and each.kind in self.fail_on:
                raise ValueError(
                    f"--accept {each.kind} leaves --fail-on {each.kind} nothing to fail on; "
                    f"accept one place with --accept {each.kind}@FILE:LINE"
                )

    def applied_to(self, report: Report) -> Report:
        findings = map(self._raised, accepted_by_options(report.findings, self.accepted))
        return replace(report, findings=(*findings, *self._excess(report), *self._gaps(report)))

    def _raised(self, finding: Finding) -> Finding:
        return raised(finding, self.fail_on, "--fail-on")

    def _excess(self, report: Report) -> Iterator[Finding]:
        if (budget := self.max_memory) is None:
            return
        name = f"--max-memory {format_bytes(budget)} ({budget:,} bytes)"
        for device in report.devices:
            peak, memory = int(device.peak_allocated), f"the memory allocated on {device.name}"
            doubt = _doubt(device, budget)
            if peak > budget:
                yield replace(over_budget(memory, peak, name, device.peak_holders), advice=doubt)
            elif doubt:
                message = f"{memory} peaks only {format_bytes(budget - peak)} under {name}"
                sites = (device.peak_site or UNKNOWN_SITE,)
                close = Finding("may-not-fit", "warning", message, sites, advice=doubt)
                yield from map(self._raised, accepted_by_options([close], self.accepted))

    def _gaps(self, report: Report) -> Iterator[Finding]:
        """No gate passes on work that was not seen, and no run on figures that went missing."""
        gates = {"--max-memory": self.max_memory is not None, "--fail-on": bool(self.fail_on)}
        flags = " and ".join(filter(gates.__getitem__, gates))
        for gap in _unseen_work(report) if flags else _missing_figures(report):
            yield unchecked(flags or "the run", *gap)
        for gap in _unseen_memory(report) if gates["--max-memory"] else ():
            yield unchecked("--max-memory", *gap)


def _doubt(device: DeviceReport, budget: int) -> str:
    """Empty unless the budget lies within an estimated workspace of the peak."""
    estimated = device.margin.workspace_bytes if device.margin else 0
    excess = int(device.peak_allocated) - budget
    if excess > 0 and device.peak_split is not None:
        estimated = min(estimated, device.peak_split.workspace)
    if not -estimated < excess <= estimated:
        return ""
    return f"This turns on an estimate: {format_bytes(estimated)} for a library's workspace."


def unchecked(subject: str, reason: str, sites: tuple[Site, ...]) -> Finding:
    return Finding("unchecked", "error", f"{subject} {CANNOT_BE_CHECKED}{reason}", sites)


#: Why something cannot be checked, and where.
_Gap = tuple[str, tuple[Site, ...]]


def _missing_figures(report: Report) -> Iterator[_Gap]:
    """A failure fails the run anyway."""
    if report.figures != "complete" and report.failure is None:
        yield f"the figures are {report.figures}", ()


def _unseen_work(report: Report) -> Iterator[_Gap]:
    if report.figures != "complete":
        yield f"the figures are {report.figures}", ()
    elif report.failure is not None:
        return
    elif not report.operations and not any(map(_has_allocated, report.devices)):
        yield "no operation ran on a GPU", ()
    elif _of_kind(report, "no-steps"):
        yield NO_STEP, ()


def _unseen_memory(report: Report) -> Iterator[_Gap]:
    for finding in report.findings:
        if finding.message == NO_HINT:
            yield "a symbolic size has no bound", finding.locations
    if report.failure is None and (failed := _of_kind(report, "out-of-memory")):
        yield "the program caught an out-of-memory error", failed[0].locations


def _has_allocated(device: DeviceReport) -> bool:
    return bool(device.peak_reserved or device.peak_allocated or device.peak_formula)


def _of_kind(report: Report, kind: str) -> list[Finding]:
    return [each for each in report.findings if each.kind == kind]
