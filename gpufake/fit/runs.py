"""What one run of the program came to, read from its report."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpufake.fit.requests import Requests
from gpufake.report.gates import CANNOT_BE_CHECKED, NO_STEP
from gpufake.report.margins import AT_THEIR_HINTS

FITS = "fits"
OUT_OF_MEMORY = "out-of-memory"
#: An allocation failed, and the program handled that itself.
CAUGHT = "caught"
CRASH = "crash"
UNSUPPORTED = "unsupported"
TIMEOUT = "timeout"
#: Symbolic sizes leave it open whether the run fits.
UNDECIDED = "undecided"
#: The run ended well, but the work that matters was not seen.
UNCHECKED = "unchecked"
#: The run never reported, through no fault of the program.
LOST = "lost"

#: A small value's run ends after these, in which two optimizers have their state for a whole turn.
SEED_STEPS = 4

_FROM_MARGIN = ("spare_bytes", "margin_bytes", "nccl_bytes", "refused_workspace_bytes")
_FROM_STEP = ("kind", "seconds", "samples_per_second", "tokens_per_second")
_CAVEATS = {
    "placeholder": "the program read placeholder values, and real ones may lead it elsewhere",
    "child-process": "where processes share a GPU, their peaks are taken to coincide",
    "few-steps": "the answer may be too large: raise --max-steps until each optimizer steps twice",
    "estimate": "some of the figures are estimates, which `gpufake run` lists",
}


@dataclass(frozen=True)
class Run:
    value: int
    outcome: str
    #: What happened, unless it fits.
    detail: str = ""
    #: Of the fullest device.
    peak_allocated: int = 0
    peak_reserved: int = 0
    predicted_seconds: float = 0.0
    #: The request that failed, and with it the memory that was reserved then.
    requested: int | None = None
    needed: int | None = None
    caveats: tuple[str, ...] = ()
    #: The end of what the program printed.
    output: str = ""
    #: Without one, only the output can say why the program failed.
    has_traceback: bool = False
    requests: Requests = field(default=Requests(), repr=False)
    #: The outcome turns on an estimate: the run only just fits, or only just fails.
    is_tight: bool = False
    #: From the `margin` of the device that is shortest of it.
    spare_bytes: int = 0
    margin_bytes: int = 0
    nccl_bytes: int = 0
    refused_workspace_bytes: int = 0
    #: The speed of the steady step, if the run fits and has one.
    step: Mapping[str, Any] | None = None
    #: The search itself ended the run early. It then guides forecasts, and settles nothing.
    is_cut_short: bool = False
    #: The optimizer step in which the peak came, counted from 1.
    peak_step: int = 0


def run_from_report(
    value: int, report: dict[str, Any], output: str, requests: Requests, is_brief: bool = False
) -> Run:
    """`is_brief` says that the search gave --max-steps, and not the user."""
    is_cut_short = is_brief and report.get("limit") == "max-steps"
    if is_brief:  # A program with no optimizer has simply run to its end.
        findings = [each for each in report["findings"] if not each["message"].endswith(NO_STEP)]
        report = {**report, "findings": findings}
    outcome, detail = _outcome(report)
    if is_cut_short and any(each["kind"] == "few-steps" for each in report["findings"]):
        outcome, detail = UNCHECKED, "it ended before each optimizer's second step"
    failed = (report["error"] or {}).get("out_of_memory") if outcome == OUT_OF_MEMORY else None
    margins = filter(None, (device.get("margin") for device in report["devices"]))
    margin: dict[str, Any] = max(margins, key=_tightness, default={})
    step = report.get("step")
    return Run(
        value,
        outcome,
        detail,
        max(device["peak_allocated"] for device in report["devices"]),
        max(device["peak_reserved"] for device in report["devices"]),
        report["predicted_seconds"],
        failed and failed["requested"],
        failed and failed["requested"] + failed["reserved"],
        tuple(_caveats(report)),
        output,
        bool(report["error"] and report["error"]["traceback"]),
        requests,
        bool(failed["is_near_miss"] if failed else outcome == FITS and margin.get("is_tight")),
        step={key: step[key] for key in _FROM_STEP} if step and outcome == FITS else None,
        is_cut_short=is_cut_short,
        peak_step=max(device["peak_step"] for device in report["devices"]),
        **{key: margin.get(key, 0) for key in _FROM_MARGIN},
    )


def _tightness(margin: dict[str, Any]) -> tuple[bool, int]:
    return margin["is_tight"], margin["margin_bytes"] - margin["spare_bytes"]


def _outcome(report: dict[str, Any]) -> tuple[str, str]:
    status, error = report["status"], report["error"]
    findings = {each["kind"]: each for each in reversed(report["findings"])}
    if status == "unsupported":
        message = (findings.get("unsupported") or error)["message"]
        return UNSUPPORTED, message.removeprefix("unsupported: ")
    if status == "out-of-memory":
        return OUT_OF_MEMORY, _describe(error)
    has_failed = status in ("error", "interrupted")
    if "out-of-memory" in findings:
        detail = f"an allocation failed{_at(findings['out-of-memory']['locations'])}"
        return CAUGHT, detail + (f"; then {_describe(error)}" if has_failed else "")
    if has_failed:
        return CRASH, _describe(error)
    if report.get("limit") == "timeout":
        return TIMEOUT, "no allocation had failed by then"
    if report["figures"] != "complete":
        return CRASH, "the process ended without handing over its figures"
    if "unchecked" in findings:
        gap = findings["unchecked"]
        return UNCHECKED, gap["message"].partition(CANNOT_BE_CHECKED)[2] + _at(gap["locations"])
    for kind in ("hang", "collective-mismatch"):
        for finding in (each for each in report["findings"] if each["kind"] == kind):
            if finding["severity"] == "error":  # It ended the job, so later memory was not seen.
                return CRASH, finding["message"] + _at(finding["locations"])
    for finding in report["findings"]:
        if finding["kind"] == "may-not-fit" and finding["message"].startswith(AT_THEIR_HINTS):
            return UNDECIDED, finding["message"]
    return FITS, ""


def _describe(error: dict[str, Any]) -> str:
    message = error["message"].strip().partition("\n")[0]
    text = f"{error['type']}{_at(error['frames'])}" + (f": {message}" if message else "")
    if read := error["placeholder_read"]:
        text += f" (after a placeholder was read{_at([read])}; try --values real)"
    return text


def _at(locations: list[dict[str, Any]]) -> str:
    if not locations:
        return ""
    return f" at {os.path.basename(locations[-1]['file'])}:{locations[-1]['line']}"


def _caveats(report: dict[str, Any]) -> list[str]:
    kinds = {each["kind"] for each in report["findings"]}
    caveats = [text for kind, text in _CAVEATS.items() if kind in kinds]
    if report.get("limit") == "max-steps":
        caveats.append("--max-steps ended the run: what follows may need more memory and time")
    errors = sorted(
        {e["kind"] for e in report["findings"] if e["severity"] == "error"} - {UNCHECKED}
    )
    if errors and report["error"] is None and report["status"] != "unsupported":
        caveats.append(f"the run has errors ({', '.join(errors)}), which `gpufake run` shows")
    if len(report.get("ranks_run", ())) < (report.get("world_size") or 0):
        caveats.append("some ranks were mirrored; if they need more memory, name them in --ranks")
    if report["symbols"]:
        caveats.append("symbolic sizes count at their hints, without the allocator's overhead")
    if (report.get("discarded") or {}).get("count"):
        caveats.append("the program's changes to files were discarded; --write PATH keeps them")
    return caveats
