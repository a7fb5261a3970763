"""The final report and exit status, from what the worker sent and how its process ended."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from dataclasses import replace

from gpufake.analysis.findings import Finding
from gpufake.cli.limits import Limits
from gpufake.cli.mailbox import ChildLetter, Letter, Mailbox
from gpufake.cli.recovery import Recovery
from gpufake.cli.supervisor import INTERRUPTIONS
from gpufake.cli.usage import EXIT_FAILED, EXIT_SIGNAL_BASE, EXIT_UNSUPPORTED
from gpufake.machine.settings import Settings
from gpufake.report.failures import Failure, exit_failure
from gpufake.report.gates import unchecked
from gpufake.report.model import DeviceReport, Report

_MEMORY_FAULTS = ("SIGSEGV", "SIGBUS")
#: How long the run waits for children that have yet to say what they found.
_CHILD_SECONDS = 3.0
_POLL_SECONDS = 0.05


def final_report(recovery: Recovery, code: int, *, was_killed: bool) -> Report:
    """`code` is the worker's exit code, or minus the signal that killed it."""
    mailbox = recovery.mailbox
    sent = mailbox.receive()
    letter = sent or recovery.letter() or Letter(_without_figures(recovery.settings), None)
    report = letter.report
    if not (sent or code or was_killed) and report.figures == "complete":
        report = replace(report, figures="partial")  # Compiled code may have called exec.
    if code == 0 or report.limit is not None or (code > 0 and report.failure is not None):
        return report
    if code > 0:
        failure = exit_failure(code)
    elif (name := _signal_name(-code)) in INTERRUPTIONS:
        if report.failure is not None and report.failure.status == "interrupted":
            return report
        failure = Failure("interrupted", name, "")
    else:
        frames = mailbox.crash_frames()
        failure = Failure("error", name, "the program was killed by this signal", frames)
        lacks = [each.message for each in report.findings if each.kind == "unsupported"]
        if name == "SIGABRT" and lacks:  # As a library does when its call to CUDA is refused.
            failure = replace(failure, status="unsupported", message=lacks[-1])
        elif name in _MEMORY_FAULTS and letter.exposure is not None:
            message = (
                f"unsupported: compiled code that uses device memory (the program died of {name} "
                f"after it took a fake address at {letter.exposure}, which is the likely cause)"
            )
            site = frames[-1].site if frames else letter.exposure
            finding = Finding("unsupported", "error", message, (site,))
            report = replace(report, findings=(*report.findings, finding))
            failure = replace(failure, status="unsupported", message=message)
    return replace(report, failure=failure.blaming(report.steered_at, report.sized_at))


def with_limits(
    report: Report, limits: Limits, steps: int, mailbox: Mailbox, *, was_killed: bool
) -> Report:
    """Adds what the worker could not say of the limits."""
    findings, limit = list(report.findings), report.limit
    if was_killed and limit is None:
        limit = "timeout"
        sites = tuple(frame.site for frame in mailbox.crash_frames()[-1:])
        advice = "The program ran no Python then, so it had to be killed."
        findings.append(Finding("limit", "note", limits.reason(limit), sites, advice=advice))
    if limits.max_steps is not None and not steps and report.failure is None:
        message = "--max-steps had no effect, since the program made no optimizer step"
        advice = "Only torch.optim steps in the first process count. --timeout ends any program."
        findings.append(Finding("no-steps", "warning", message, (), advice=advice))
    return replace(report, findings=tuple(findings), steps=steps, limit=limit)


def with_children(report: Report, mailbox: Mailbox) -> Report:
    """Adds what child processes found. Their figures stay out."""
    letters = _last_letters(mailbox)
    # A forked child repeats what its parent had found by then.
    own = set(map(_identity, report.findings))
    added: dict[object, Finding] = {}
    for finding in (each for letter in letters for each in _findings_of(letter)):
        if (key := _identity(finding)) not in own:
            earlier = added[key].count if key in added else 0
            added[key] = replace(finding, count=finding.count + earlier)
    failure = report.failure
    if failure is None or failure.status == "error":  # Such an error is most likely a consequence.
        failure = next((each.failure for each in letters if each.failure), failure)
    return replace(report, findings=(*report.findings, *added.values()), failure=failure)


def _last_letters(mailbox: Mailbox) -> list[ChildLetter]:
    """A program may terminate a child and not wait for it."""
    end = time.monotonic() + _CHILD_SECONDS
    while True:
        letters = mailbox.receive_from_children()
        if not any(each.is_at_work for each in letters) or time.monotonic() > end:
            return letters
        time.sleep(_POLL_SECONDS)


def _findings_of(letter: ChildLetter) -> Iterator[Finding]:
    if letter.first_work is not None:
        sites = (letter.first_work,)
        message = "a child process began its GPU work here; that work is not in these figures"
        yield Finding("child-process", "note", message, sites)
        if letter.is_at_work:
            reason = "a child process that used the GPU was killed outright, or is still running"
            yield unchecked("the run", reason, sites)
    yield from letter.findings


def _identity(finding: Finding) -> object:
    """Sites from two processes are different objects."""
    return finding.kind, finding.message, *((each.file, each.line) for each in finding.locations)


def exit_status(report: Report, code: int) -> int:
    if report.status == "unsupported":
        return EXIT_UNSUPPORTED
    if code and report.limit is None:
        return code if code > 0 else EXIT_SIGNAL_BASE - code
    if report.status == "interrupted":
        return EXIT_SIGNAL_BASE + signal.SIGINT
    has_errors = any(finding.severity == "error" for finding in report.findings)
    return EXIT_FAILED if has_errors or report.failure is not None else 0


def _without_figures(settings: Settings) -> Report:
    gpu = settings.gpu
    devices = (DeviceReport(f"cuda:{n}", gpu.key, gpu.memory_bytes) for n in range(settings.gpus))
    return Report(tuple(devices), figures="lost")


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
