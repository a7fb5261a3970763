"""The text summary: what happened, where in the user's code, and what to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from gpufake.analysis.findings import Finding
from gpufake.analysis.memory_figures import PeakSplit
from gpufake.analysis.times import Spread
from gpufake.machine import torchrun
from gpufake.machine.ranks.calls import name_ranks
from gpufake.report.answer import answer, breakdown, is_noise, lack
from gpufake.report.failures import Failure
from gpufake.report.formatting import counted, format_bytes, plain_line
from gpufake.report.loading import loading_line
from gpufake.report.ranks import like_devices, ranks_of, who_ran
from gpufake.report.tables import MAX_SOURCE_WIDTH, site_table
from gpufake.report.times import basis_lines, path_rows, verdict, with_range
from gpufake.sites import Site, is_users_own
from gpufake.symbolic.errors import NO_HINT

if TYPE_CHECKING:
    from gpufake.report.model import DeviceReport, Report

_MAX_ROWS = 5
_MAX_PLACES = 12
_MAX_FILES = 3
_MAX_DEVICES_IN_DETAIL = 4
_MAX_REMARK_WIDTH = 60
_MAX_LINE_WIDTH = 400
_SEVERITIES = ("note", "warning", "error")

# For each kind of finding: its heading, and what to do.
KIND_TEXTS = {
    "host-sync": ("the host waits for the GPU", ""),
    "needless-sync": (
        "the host had already waited for all of this work",
        "Check that each names the stream and device that you meant. If so, it does nothing in "
        "this run, though it may still guard the start of a timing.",
    ),
    "diverted": (
        "a checkpoint holds placeholders, so it is not a real one",
        "Loading it later in this run gives placeholders again.",
    ),
    "kept": ("the program removes or overwrites a checkpoint from before the run", ""),
    "graph-break": (
        "torch.compile ends a graph here, and runs Python before the next",
        "TORCH_LOGS=graph_breaks gives each reason in full.",
    ),
    "recompile": (
        "torch.compile compiles a function again",
        "TORCH_LOGS=recompiles gives each reason in full.",
    ),
    "estimate": ("some figures are estimates", ""),
    "skipped": ("part of the run is left out", ""),
    "may-not-fit": ("the peak may not fit in memory", ""),
    "child-process": ("several processes use GPUs", ""),
    "out-of-memory": ("an allocation failed", ""),
    "placeholder": (
        "the program used values that were not computed",
        "The figures describe the path that it took with these placeholders.",
    ),
    "uninitialised": (
        "a result was computed from memory that was never written",
        "On a GPU that memory holds whatever was there before. Allocate it with zeros, or fill it.",
    ),
    "kernel-race": ("threads of a kernel race", ""),
    "barrier-divergence": ("the threads of a block do not all reach a barrier", ""),
    "partly-checked": (
        "some kernels were checked only in part",
        "Under --values real, small inputs are checked in every thread.",
    ),
    "singular": (
        "the program solves with a singular matrix",
        "A GPU's values would differ from these, even in which of them are finite.",
    ),
    "thread-exception": ("a thread ended with an exception", ""),
    "unsupported": (
        "gpufake lacks something that the program needs",
        "This is no fault of the program. `gpufake ops` lists what is implemented.",
    ),
}
#: Each message of these kinds is its own heading.
_TOLD_IN_FULL = ("limit", "few-steps", "no-steps", "max-memory", "unchecked")
#: So is one that starts like this, whatever its kind.
_IN_A_KERNEL = "in the kernel "
FIGURE_CAVEATS = {
    "partial": "The process gave no last report. If it became another program, that is left out.",
    "lost": "The process ended without handing over its figures.",
}


def summary(report: Report) -> str:
    """Its length is bounded, however many lines the program has. The worst news comes last."""
    told = [each for each in report.findings if not is_noise(each, report)]
    sections = [
        answer(report),
        breakdown(report.step),
        _overview(report),
        _times(report),
        _symbols(report),
        _accepted(report),
        [discarded_line(report)],
        *_findings(told, report.failure, _SEVERITIES),
        _failure(report),
    ]
    return _join([*sections, [f"gpufake: {_ending(report)}"]])


def _ending(report: Report) -> str:
    """`limit` and `ok` alone read as a success, so it names what stands against that."""
    kinds = sorted({each.kind for each in report.findings if each.severity == "error"})
    if report.status == "limit" and kinds:
        return f"limit, with errors ({', '.join(kinds)})"
    if report.status in ("ok", "limit") and any(_doubts(report)):
        return f"{report.status}, but it may not fit in memory"
    return report.status


def _doubts(report: Report) -> Iterator[str]:
    for finding in report.findings:
        if finding.kind == "may-not-fit" and finding.severity == "warning":
            yield f"warning: it may not fit in memory: {finding.message}"


def errors_only(report: Report) -> str:
    """Why the run failed, and what may have changed its path or its verdict. It may be empty."""
    warnings = [*_placeholders(report), *islice(_doubts(report), _MAX_ROWS)]
    return _join(
        [warnings, *_findings(report.findings, report.failure, ["error"]), _failure(report)]
    )


def _placeholders(report: Report) -> Iterator[str]:
    reads = (f for f in report.findings if f.kind == "placeholder" and f.severity == "warning")
    if places := list(dict.fromkeys(str(site) for each in reads for site in each.locations)):
        more = f" and {counted(len(places) - 1, 'more line')}" if len(places) > 1 else ""
        yield (
            "warning: the program's path may have depended on a placeholder, "
            f"read at {places[0]}{more}"
        )


def findings_text(findings: Iterable[Finding]) -> str:
    return _join(_findings(tuple(findings), None, _SEVERITIES))


def _join(sections: Iterable[Iterable[str]]) -> str:
    texts = ("\n".join(plain_line(line, _MAX_LINE_WIDTH) for line in each) for each in sections)
    return "\n\n".join(filter(None, texts))


def _overview(report: Report) -> Iterator[str]:
    if report.figures != "complete":
        yield FIGURE_CAVEATS[report.figures]
    if report.figures == "lost":
        return
    machine = f"{report.gpu_count:,} x {report.devices[0].gpu}"
    steps = f" and {counted(report.steps, 'optimizer step')}" if report.steps else ""
    yield (
        f"{counted(report.operations, 'operation')}{steps} on {machine}, "
        f"{with_range(report.predicted_seconds, report.time.range)} (times are predictions)"
    )
    yield from who_ran(report)
    used = like_devices(report)
    most = 1 if len(ranks_of(report)) > 1 else _MAX_DEVICES_IN_DETAIL
    fullest = sorted((each for each, _ in used), key=lambda each: -each.peak_allocated)[:most]
    for device, title in used:
        yield _device_heading(device, title, report.time.kernel_spread)
        if device.peak_formula is not None:
            yield f"  At any sizes, the peak is {device.peak_formula} bytes."
        if device in fullest and device.peak_split and device.peak_split.parameters:
            yield from _split(device.peak_split)
        if device in fullest and device.peak_site is not None:
            step = f" in step {device.peak_step:,}" * (device.peak_step <= (report.steps or 0))
            yield f"  The peak is reached{step} at {device.peak_site}, and held by:"
            yield from _holders(device.peak_holders)


def _times(report: Report) -> Iterator[str]:
    if any(finding.message == NO_HINT for finding in report.findings):
        yield "The times leave out sizes with no hint, so they cannot say what bounds the run."
    elif report.time.launches:
        yield from basis_lines(report.time)
        if report.step is None:
            yield from verdict(report.time)
            yield from site_table(path_rows(report.time))
        yield from loading_line(report.data_loading, report.predicted_seconds)


def _symbols(report: Report) -> Iterator[str]:
    if not report.symbols:
        return
    yield "Figures count sizes at their hints, and data-dependent ones at their upper bounds."
    conditions = [each for each in report.guards if each.detail != "assumption"]
    assumptions = [each for each in report.guards if each.detail == "assumption"]
    for heading, statements, template in (
        ("Symbols:", report.symbols, "{}: {}"),
        ("The results are valid while:", conditions, "{} ({})"),
        ("Strides and temporaries also assume:", assumptions, "{}"),
    ):
        if statements:
            yield heading
        for each in statements[:_MAX_ROWS]:
            yield f"  {each.site}  {template.format(each.subject, each.detail)}"
        if len(statements) > _MAX_ROWS:
            yield f"  and {len(statements) - _MAX_ROWS:,} more; the JSON report lists them all"


def _device_heading(device: DeviceReport, title: str, spread: Spread) -> str:
    kernels = with_range(device.kernel_seconds, [device.kernel_seconds * each for each in spread])
    return (
        f"{title}: peak {format_bytes(device.peak_allocated)} allocated, "
        f"{format_bytes(device.peak_reserved)} reserved, of {format_bytes(device.memory_bytes)}; "
        f"kernels {kernels}, idle {device.idle_share:.0%}"
    )


def split_rows(split: PeakSplit) -> dict[str, int]:
    return {
        "parameters": split.parameters,
        "gradients": split.gradients,
        "optimizer state": split.optimizer_state,
        "activations and other tensors": split.activations,
        "workspace": split.workspace,
        "fragmentation (reserved only)": split.fragmentation,
    }


def _split(split: PeakSplit) -> Iterator[str]:
    rows = split_rows(split)
    width = max(map(len, rows))
    yield "  At the peak:"
    for name, nbytes in rows.items():
        yield f"  {name:{width}}  {format_bytes(nbytes):>11}"


def _holders(held: Mapping[Site, int]) -> Iterator[str]:
    yield from site_table([(site, format_bytes(n)) for site, n in islice(held.items(), _MAX_ROWS)])
    if rest := list(held.values())[_MAX_ROWS:]:
        yield f"  and {format_bytes(sum(rest))} by {counted(len(rest), 'more line')}"


def _accepted(report: Report) -> Iterator[str]:
    if count := sum(finding.accepted for finding in report.findings):
        yield f"note: {counted(count, 'finding')} accepted; see the JSON report"


def discarded_line(report: Report) -> str:
    """Empty if the program changed no file."""
    if (discarded := report.discarded) is None or not discarded.count:
        return ""
    names = [
        each if len(each) <= MAX_SOURCE_WIDTH else f"...{each[3 - MAX_SOURCE_WIDTH :]}"
        for each in discarded.files[:_MAX_FILES]
    ]
    more = f" and {discarded.count - len(names):,} more" * (discarded.count > len(names))
    return (
        f"Discarded the changes to {counted(discarded.count, 'file')}: {', '.join(names)}{more}. "
        "--write PATH keeps those under PATH."
    )


def _findings(
    found: Sequence[Finding], failure: Failure | None, severities: Sequence[str]
) -> Iterator[Iterator[str]]:
    is_fatal = failure is not None and failure.exhaustion is not None
    for severity in severities:
        by_kind: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in found:
            is_hidden = finding.accepted or (is_fatal and finding.kind == "out-of-memory")
            if finding.severity == severity and not is_hidden:
                by_kind[finding.kind].append(finding)
        for findings in by_kind.values():
            is_in_kernel = any(each.message.startswith(_IN_A_KERNEL) for each in findings)
            if not (findings[0].remarks or findings[0].kind in _TOLD_IN_FULL or is_in_kernel):
                yield _group(findings)
                continue
            yield from map(_in_full, findings[:_MAX_ROWS])
            if rest := findings[_MAX_ROWS:]:
                more = counted(len(rest), f"more {rest[0].kind} finding")
                yield iter([f"{severity}: {more}; the JSON report lists them all"])


def _in_full(finding: Finding) -> Iterator[str]:
    times = f" ({finding.count:,} times)" if finding.count > 1 else ""
    is_named = finding.kind in ("hang", "collective-mismatch", "limit") or not finding.ranks
    ranks = "" if is_named else f" on {name_ranks(finding.ranks)}"
    yield f"{finding.severity}{ranks}: {finding.message}{times}"
    remarks = finding.remarks or [""] * len(finding.locations)
    rows = list(zip(finding.locations, remarks, strict=True))
    yield from site_table(rows[:_MAX_PLACES])
    if len(rows) > _MAX_PLACES:
        yield f"  and {len(rows) - _MAX_PLACES:,} more; the JSON report lists them all"
    yield from _advice([finding.advice])


def _advice(texts: Iterable[str]) -> Iterator[str]:
    """Each line of advice, once."""
    for line in dict.fromkeys(line for text in texts for line in text.splitlines()):
        yield f"  {line}"


def _group(findings: list[Finding]) -> Iterator[str]:
    """Findings of one kind and severity, the most frequent first."""
    kind, total = findings[0].kind, sum(finding.count for finding in findings)
    heading, advice = KIND_TEXTS.get(kind, (kind, ""))
    yield f"{findings[0].severity}: {heading}" + (f" ({total:,} times)" if total > 1 else "")
    # A long message that they all share is said once.
    shared, already_said = findings[0].message, heading
    if len(shared) > _MAX_REMARK_WIDTH and all(each.message == shared for each in findings):
        yield f"  {shared}:"
        already_said = shared
    rows: list[tuple[Site, str]] = []
    for finding in sorted(findings, key=lambda finding: -finding.count)[:_MAX_ROWS]:
        remark = finding.message.removeprefix(already_said).strip()
        remark += f" ({finding.count:,} times)" if finding.count > 1 and len(findings) > 1 else ""
        rows += [(site, remark.lstrip()) for site in finding.locations]
    yield from site_table(rows)
    if len(findings) > _MAX_ROWS:
        yield f"  and {len(findings) - _MAX_ROWS:,} more; the JSON report lists them all"
    yield from _advice([advice, *(each.advice for each in findings)])


def _failure(report: Report) -> Iterator[str]:
    failure = report.failure
    if failure is None or (report.status == "unsupported" and _is_listed(failure, report)):
        return
    where = "" if failure.rank is None else f" on rank {failure.rank}"
    if failure.exhaustion is not None:
        device, exhaustion = failure.exhaustion
        yield f"error: {device} is out of memory{where}"
        yield from site_table([(exhaustion.site, f"asks for {format_bytes(exhaustion.requested)}")])
        if (shortfall := report.shortfall) and (margin := shortfall.device.margin):
            total, taken = shortfall.device.memory_bytes, margin.context_bytes + margin.nccl_bytes
            yield (
                f"  Of the GPU's {format_bytes(total)}, the CUDA context"
                f"{' and NCCL take' if margin.nccl_bytes else ' takes'} {format_bytes(taken)}; "
                f"{lack(shortfall)}."
            )
        yield (
            f"  {format_bytes(exhaustion.reserved)} was reserved then, and "
            f"{format_bytes(exhaustion.allocated)} allocated"
            + (", by:" if exhaustion.holders else ".")
        )
        yield from _holders(exhaustion.holders)
    else:
        label = "interrupted" if failure.status == "interrupted" else "error"
        first_line = failure.message.strip().partition("\n")[0]
        yield ": ".join(filter(None, (label + where, failure.type, first_line)))
        own = [each for each in failure.frames if is_users_own(each.site)]
        innermost = dict.fromkeys(each.site for each in [*own[-1:], *failure.frames[-1:]])
        yield from site_table([(site, "") for site in innermost])
    if hint := failure_hint(report):
        yield f"  {hint}"


def failure_hint(report: Report) -> str:
    """What may lie behind the failure; empty if nothing is known."""
    failure = report.failure
    if failure is None or failure.status == "interrupted":
        return ""
    if report.status == "unsupported":
        return "" if _is_listed(failure, report) else "This may follow from what gpufake lacks."
    if torchrun.is_missed_by(failure.type, failure.message):
        return "torchrun sets this variable. Put it before the script, or add --world-size N."
    hints = [_why_refused(failure, report)]
    if (near_miss := report.near_miss) is not None:
        hints.append(
            f"This failure turns on estimates ({near_miss[1].estimates()}): the request is "
            f"{format_bytes(near_miss[0])} short. The rest of the program may need more."
        )
    if failure.placeholder_read is not None:
        hints.append(
            f"The failure may be due to the placeholder read at {failure.placeholder_read}: "
            "a GPU would have given the program real values there."
        )
    return " ".join(filter(None, hints))


def _why_refused(failure: Failure, report: Report) -> str:
    """Without this, the figures would seem to leave room for the request."""
    if failure.exhaustion is None:
        return ""
    exhaustion = failure.exhaustion[1]
    if (unused := exhaustion.reserved - exhaustion.allocated) >= exhaustion.requested:
        return (
            f"The memory is fragmented: {format_bytes(unused)} is reserved and unused, "
            "but in pieces that cannot serve this request."
        )
    if report.shortfall is None or report.shortfall.short:
        return ""
    return "The allocator rounds the request up, and any limit that the program sets applies."


def _is_listed(failure: Failure, report: Report) -> bool:
    return any(finding.message == failure.message for finding in report.findings)
