"""The final report and exit status, from what the worker sent and how its process ended."""

from __future__ import annotations

import signal
from dataclasses import replace

from gpufake.analysis.findings import Finding
from gpufake.cli.mailbox import Letter, Mailbox
from gpufake.cli.usage import EXIT_FAILED, EXIT_SIGNAL_BASE, EXIT_UNSUPPORTED
from gpufake.machine.settings import Settings
from gpufake.report.failures import Failure, exit_failure
from gpufake.report.model import DeviceReport, Report

_MEMORY_FAULTS = ("SIGSEGV", "SIGBUS")
_INTERRUPTIONS = ("SIGINT", "SIGTERM", "SIGHUP")


def final_report(settings: Settings, mailbox: Mailbox, code: int) -> Report:
    """`code` is the worker's exit code, or minus the signal that killed it."""
    letter = mailbox.receive() or Letter(_without_figures(settings), None)
    report = replace(letter.report, findings=letter.report.findings + mailbox.findings())
    if code == 0 or (code > 0 and report.failure is not None):
        return report
    if code > 0:
        failure = exit_failure(code)
    elif (name := _signal_name(-code)) in _INTERRUPTIONS:
        if report.failure is not None and report.failure.status == "interrupted":
            return report
        failure = Failure("interrupted", name, "")
    else:
        frames = mailbox.crash_frames()
        failure = Failure("error", name, "the program was killed by this signal", frames)
        if name in _MEMORY_FAULTS and letter.exposure is not None:
            message = (
                f"unsupported: compiled code that uses device memory (the program died of {name} "
                f"after it took a fake address at {letter.exposure}, which is the likely cause)"
            )
            site = frames[-1].site if frames else letter.exposure
            finding = Finding("unsupported", "error", message, (site,))
            report = replace(report, findings=(*report.findings, finding))
            failure = replace(failure, status="unsupported", message=message)
    return replace(report, failure=replace(failure, placeholder_read=report.placeholder_read))


def exit_status(report: Report, code: int) -> int:
    if report.status == "unsupported":
        return EXIT_UNSUPPORTED
    if code:
        return code if code > 0 else EXIT_SIGNAL_BASE - code
    if report.status == "interrupted":
        return EXIT_SIGNAL_BASE + signal.SIGINT
    return 0 if report.status == "ok" else EXIT_FAILED


def _without_figures(settings: Settings) -> Report:
    gpu = settings.gpu
    devices = (DeviceReport(f"cuda:{n}", gpu.key, gpu.memory_bytes) for n in range(settings.gpus))
    return Report(tuple(devices), figures="lost")


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
