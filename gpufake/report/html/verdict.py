"""The top of the page: how the run ended, in plain words, and its main figures."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from gpufake.report import steps
from gpufake.report.answer import fit
from gpufake.report.formatting import counted, format_bytes
from gpufake.report.html.findings import GROWTH, SEVERITIES, own_findings, severities
from gpufake.report.html.markup import Markup, bar, figure, tag
from gpufake.report.html.places import Places, failing_line
from gpufake.report.html.times import format_time, with_micro_sign
from gpufake.report.loading import loading_line
from gpufake.report.ranks import who_ran
from gpufake.report.text import FIGURE_CAVEATS, discarded_line, failure_hint

if TYPE_CHECKING:
    from gpufake.report.model import DeviceReport, Report

_TONES: Final = {"ok": "good", "unsupported": "warning", "interrupted": "note", "limit": "note"}
#: With any other status, what went wrong matters more than whether the program fits.
_ANSWER_FIRST: Final = ("ok", "limit", "out-of-memory")
_GROWS: Final = ", but its memory grows each step"
_SO_FAR: Final = "The figures cover only the part that ran."


def verdict(report: Report, title: str, places: Places) -> Markup:
    headline, detail = _words(report, places)
    tone = _TONES.get(report.status, "error")
    if report.status == "limit" and any(each.severity == "error" for each in report.findings):
        tone = "error"
    elif report.status == "ok" and any(_caveats(report)):
        tone = "warning"
    answer = [tag("p.answer", with_micro_sign(f"{each}.")) for each in _answer(report) if each]
    cause = tag("p", detail) if detail else None
    machine = f"{report.gpu_count:,} \N{MULTIPLICATION SIGN} {report.devices[0].gpu}"
    return tag(
        f"header.verdict.{tone}",
        tag("p.about", tag("b", "gpufake"), tag("code", title) if title else None, machine),
        tag("h1", headline),
        [answer, cause] if report.status in _ANSWER_FIRST else [cause, answer],
        (
            tag("p", each)
            for each in (*who_ran(report), *_caveats(report), discarded_line(report))
            if each
        ),
        None if report.figures == "lost" else tag("dl.figures", _figures(report)),
        data_status=report.status,
    )


def _answer(report: Report) -> Iterator[str]:
    yield fit(report)
    if report.step is not None:
        yield steps.speed(report.step) + " on each rank" * bool(report.world_size)
        yield steps.bounds(report.step)


def _words(report: Report, places: Places) -> tuple[str, str]:
    failure, status = report.failure, report.status
    errors = [each for each in report.findings if each.severity == "error"]
    if status == "unsupported":
        lacks = (each.message for each in report.findings if each.kind == "unsupported")
        what = next(lacks, failure.message if failure else "").removeprefix("unsupported: ")
        return (
            "No verdict: gpufake lacks something that the program needs",
            f"Unsupported: {what.rstrip('.')}. This is no fault of the program. {_SO_FAR}",
        )
    if failure is not None and failure.exhaustion is not None:
        device, exhaustion = failure.exhaustion
        return (
            f"The program runs out of memory on {device}",
            f"{places(exhaustion.site)} asks for {format_bytes(exhaustion.requested)} while "
            f"{format_bytes(exhaustion.allocated)} is allocated.",
        )
    if failure is not None:
        cause = ": ".join(filter(None, (failure.type, failure.message.strip().partition("\n")[0])))
        where = f" at {places(site)}" if (site := failing_line(failure)) else ""
        if status == "interrupted":
            return f"The run was interrupted{where}", f"{cause}. {_SO_FAR}"
        verb = "runs out of memory" if status == "out-of-memory" else "fails"
        return f"The program {verb}{where}", cause
    if errors and all(each.kind == "unchecked" for each in errors):
        gap = "some work was not seen"
        if report.figures != "complete":
            gap = "the run's figures are missing"
        return f"No verdict: {gap}", _sentence(errors[0].message)
    if errors:
        noun = "race" if all(each.streams for each in errors) else "error"
        return f"The program has {counted(len(errors), noun)}", _sentence(errors[0].message)
    kinds = {each.kind for each in report.findings}
    grows = any((f.kind, f.severity) == GROWTH for f in report.findings)
    if report.limit is not None:
        doubt = ", but it may not fit in memory" if "may-not-fit" in kinds else _GROWS * grows
        return f"No errors before --{report.limit} ended the run{doubt}", _SO_FAR
    if "out-of-memory" in kinds:
        return "The program runs, but only after an allocation fails", ""
    if not report.operations and not any(each.peak_allocated for each in report.devices):
        return "The program did no GPU work", "It launched nothing and allocated nothing."
    if "may-not-fit" in kinds:
        return "The program runs, but may not fit in memory", ""
    if grows:
        return f"The program runs{_GROWS}", ""
    margin = " Some memory is estimated or left out; see the notes." if "estimate" in kinds else ""
    return "The program runs and fits in memory", f"No errors were found.{margin}"


def _sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:]}."


def _caveats(report: Report) -> Iterator[str]:
    if report.figures != "complete":
        yield FIGURE_CAVEATS[report.figures]
    if report.limit is not None and any(each.severity == "error" for each in report.findings):
        yield f"--{report.limit} ended the run. {_SO_FAR}"
    if hint := failure_hint(report):
        yield hint
    if any(each.kind == "placeholder" for each in report.findings):
        yield (
            "It read values that were not computed, so the figures describe the path that it "
            "took with placeholders."
        )
    warnings = (each for each in own_findings(report) if each.severity == "warning")
    if count := sum(each.kind != "placeholder" for each in warnings):
        yield f"See the {counted(count, 'warning')} below."
    if report.data_loading and report.data_loading.starves_gpu(report.predicted_seconds):
        yield from loading_line(report.data_loading, report.predicted_seconds)
    if report.symbols:
        yield "Figures count sizes at their hints, and data-dependent ones at their upper bounds."


def _figures(report: Report) -> Iterator[Markup]:
    fullest: DeviceReport = max(report.devices, key=lambda device: device.peak_allocated)
    if report.shortfall is not None:
        fullest = report.shortfall.device
    yield figure(
        "Peak memory" + (f", {fullest.name}" if len(report.devices) > 1 else ""),
        format_bytes(fullest.peak_allocated),
        f"{format_bytes(fullest.peak_reserved)} reserved, of {format_bytes(fullest.memory_bytes)}",
        bar(fullest.peak_reserved / fullest.memory_bytes),
    )
    if (step := report.step) is not None:
        low, high = map(format_time, step.range)
        yield figure("Steady step", format_time(step.seconds), f"likely {low} to {high}")
    side = "host" if report.time.is_host_bound else "GPU"
    bound = f"bound by the {side}" if report.operations else ""
    yield figure(
        "Whole run" if step else "Predicted time", format_time(report.predicted_seconds), bound
    )
    within = (
        f"in {counted(report.steps, 'optimizer step')}" if report.steps else "kernels and copies"
    )
    yield figure("Operations", f"{report.operations:,}", within)
    found = severities(report)
    counts = (counted(n, name) for name in SEVERITIES if (n := found.count(name)))
    yield figure("Findings", f"{len(found):,}", ", ".join(counts))
