"""The final report and exit status, from what the worker sent and how its process ended."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gpufake.analysis.findings import Finding
from gpufake.cli.limits import Limits
from gpufake.cli.mailbox import ChildLetter, Letter, Mailbox
from gpufake.cli.recovery import Recovery
from gpufake.cli.supervisor import INTERRUPTIONS
from gpufake.cli.usage import EXIT_FAILED, EXIT_SIGNAL_BASE, EXIT_UNSUPPORTED
from gpufake.machine.settings import Settings
from gpufake.report.failures import Failure, exit_failure
from gpufake.report.gates import unchecked
from gpufake.report.jobs import Part, Place, merged
from gpufake.report.model import DeviceReport, Report
from gpufake.sites import Site

if TYPE_CHECKING:
    from gpufake.cli.job import Job

_MEMORY_FAULTS = ("SIGSEGV", "SIGBUS")
#: How long the run waits for children that have yet to say what they found.
_CHILD_SECONDS = 3.0
_KILLED = "the program was killed by this signal"
_POLL_SECONDS = 0.05


def final_letter(recovery: Recovery, code: int, *, was_killed: bool) -> Letter:
    """`code` is the worker's exit code, or minus the signal that killed it."""
    mailbox = recovery.mailbox
    sent = mailbox.receive()
    letter = sent or recovery.letter() or Letter(_without_figures(recovery.settings), None)
    report = letter.report
    if not (sent or code or was_killed) and report.figures == "complete":
        report = replace(report, figures="partial")  # Compiled code may have called exec.
    return replace(letter, report=_with_ending(report, letter.exposure, mailbox, code))


def _with_ending(report: Report, exposure: Site | None, mailbox: Mailbox, code: int) -> Report:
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
        failure = Failure("error", name, _KILLED, frames)
        lacks = [each.message for each in report.findings if each.kind == "unsupported"]
        if name == "SIGABRT" and lacks:  # As a library does when its call to CUDA is refused.
            failure = replace(failure, status="unsupported", message=lacks[-1])
        elif name in _MEMORY_FAULTS and exposure is not None:
            message = (
                f"unsupported: compiled code that uses device memory (the program died of {name} "
                f"after it took a fake address at {exposure}, which is the likely cause)"
            )
            site = frames[-1].site if frames else exposure
            finding = Finding("unsupported", "error", message, (site,))
            report = replace(report, findings=(*report.findings, finding))
            failure = replace(failure, status="unsupported", message=message)
    return replace(report, failure=failure.blaming(report.steered_at, report.sized_at))


def with_limits(report: Report, limits: Limits, mailbox: Mailbox, was_killed: bool) -> Report:
    """Adds what the worker could not say of the limits."""
    findings, limit = list(report.findings), report.limit
    if was_killed and limit is None:
        limit = "timeout"
        sites = tuple(frame.site for frame in mailbox.crash_frames()[-1:])
        advice = "The program ran no Python then, so it had to be killed."
        findings.append(Finding("limit", "note", limits.reason(limit), sites, advice=advice))
    if (
        limits.max_steps is not None
        and not report.steps
        and report.status in ("ok", "limit", "findings")
    ):
        message = "--max-steps had no effect, since the program made no optimizer step"
        advice = "Only torch.optim steps count. --timeout ends any program."
        findings.append(Finding("no-steps", "warning", message, (), advice=advice))
    return replace(report, findings=tuple(findings), limit=limit)


def with_children(report: Report, place: Place, mailbox: Mailbox, job: Job | None) -> Report:
    """The report of the whole run, from the worker's and the other processes'."""
    letters = _last_letters(mailbox)
    # A child's error is most likely a consequence of one that came sooner, and so is the worker's.
    failed = sorted((each for each in letters if each.failure), key=lambda each: each.place.ended)
    failures = [replace(each.failure, rank=each.place.rank) for each in failed if each.failure]
    failure = report.failure
    if failure is None or failure.status == "error":
        failure = next((each for each in failures if each.status != "interrupted"), failure)
    findings = [each for letter in letters for each in _findings_of(letter)]
    if job is not None:
        findings += job.findings
        if failure is not None and failure.type == "SystemExit" and failure.rank is None:
            failure = _silent_failure(job) or failure
        failure = None if job.ending and failure and failure.status == "error" else failure
    parts = [Part(each.report, each.place, each.failure) for each in letters if each.report]
    whole = merged(Part(report, place, report.failure), parts, failure, findings)
    if job is None or not job.rosters:
        return whole
    largest = max(job.rosters, key=lambda each: each.size)
    return replace(whole, world_size=largest.size, ranks_run=tuple(sorted(largest.running)))


def _silent_failure(job: Job) -> Failure | None:
    """That of a rank which ended with no exception, such as by `os._exit` or a signal."""
    for rank, code in filter(None, (each.first_failure for each in job.rosters)):
        if code > 0:
            return replace(exit_failure(code), rank=rank)
        return Failure("error", _signal_name(-code), _KILLED, rank=rank)
    return None


def _last_letters(mailbox: Mailbox) -> list[ChildLetter]:
    """A program may terminate a child and not wait for it."""
    end = time.monotonic() + _CHILD_SECONDS
    while mailbox.has_child_at_work() and time.monotonic() < end:
        time.sleep(_POLL_SECONDS)
    return mailbox.receive_from_children()


def _findings_of(letter: ChildLetter) -> Iterator[Finding]:
    """Those that its report does not have."""
    if letter.first_work is not None:
        sites, rank = (letter.first_work,), letter.place.rank
        if rank is None:
            yield Finding("child-process", "note", "a child process began its GPU work here", sites)
        if letter.is_at_work:
            who = "a child process that used the GPU" if rank is None else f"rank {rank}"
            yield unchecked("the run", f"{who} was killed outright, or is still running", sites)
    if letter.report is None:
        yield from letter.lacks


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
