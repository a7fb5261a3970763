"""The report of one machine, and its JSON form."""

from __future__ import annotations

import heapq
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Final, Literal

from gpufake.analysis.findings import Finding
from gpufake.analysis.history.model import History
from gpufake.analysis.memory_figures import PeakSplit
from gpufake.analysis.steps.model import Step
from gpufake.analysis.times import TimeBreakdown
from gpufake.file_layer.layer import let_through
from gpufake.report.failures import Failure
from gpufake.report.files import write_atomically
from gpufake.report.loading import DataLoading
from gpufake.report.margins import Margin
from gpufake.report.steps import step_document
from gpufake.report.times import time_document
from gpufake.sites import Site

FORMAT: Final = "gpufake-report"
VERSION: Final = 1
_MAX_DISCARDED = 100


@dataclass(frozen=True)
class DeviceReport:
    name: str
    gpu: str
    memory_bytes: int
    peak_allocated: int = 0
    peak_reserved: int = 0
    kernel_seconds: float = 0.0
    #: The allocation that first reached the peak.
    peak_site: Site | None = None
    #: Bytes by allocating line at the peak, largest first.
    peak_holders: Mapping[Site, int] = field(default_factory=dict)
    #: Formulas in the symbols, if there are any and the formula is short enough to keep.
    peak_formula: str | None = None
    live_formula: str | None = None
    #: Only for programs that use PyTorch.
    peak_split: PeakSplit | None = None
    #: Of the predicted time, with no kernel or copy under way.
    idle_share: float = 1.0
    #: None if the figures were lost.
    margin: Margin | None = None
    #: The optimizer step that was under way at the peak, counted from 1.
    peak_step: int = 1

    @property
    def is_used(self) -> bool:
        return bool(
            self.peak_reserved or self.peak_allocated or self.kernel_seconds or self.peak_formula
        )


@dataclass(frozen=True)
class Shortfall:
    device: DeviceReport
    requested: int
    #: What the driver had left, after the CUDA context, NCCL and all that was reserved.
    free: int
    #: It is 0 if the program's own limit, or the allocator's rounding, refused the request.
    short: int


@dataclass(frozen=True)
class Process:
    """One that used a GPU, or was a rank."""

    rank: int | None
    #: Those that it used, with its own figures.
    devices: tuple[DeviceReport, ...]
    operations: int
    predicted_seconds: float
    #: How long its streams and its host wait for other ranks to arrive.
    waiting_seconds: float
    steps: int | None

    @property
    def peak_allocated(self) -> int:
        return max((int(each.peak_allocated) for each in self.devices), default=0)


@dataclass(frozen=True)
class Statement:
    """A symbol, with its description, or a condition, with its kind."""

    subject: str
    detail: str
    site: Site


@dataclass(frozen=True)
class Discarded:
    """The files that the program wrote, renamed or deleted, and that are really as they were."""

    count: int
    #: The first of them, with those in the working folder before the others.
    files: tuple[str, ...]

    @classmethod
    def of(cls, paths: Sequence[str], folder: str) -> Discarded:
        inside = folder.rstrip(os.sep) + os.sep
        names = (path.removeprefix(inside) for path in paths)
        first = heapq.nsmallest(_MAX_DISCARDED, names, key=lambda name: (os.path.isabs(name), name))
        return cls(len(paths), tuple(first))


@dataclass(frozen=True, repr=False)
class Report:
    """What a machine has seen so far. `str(report)` is the summary that `gpufake run` prints."""

    devices: tuple[DeviceReport, ...]
    operations: int = 0
    predicted_seconds: float = 0.0
    findings: tuple[Finding, ...] = ()
    failure: Failure | None = None
    #: The latest read that was answered with a placeholder.
    placeholder_read: Site | None = None
    #: The last of those reads that may have chosen the program's path, and the last for a size.
    steered_at: Site | None = None
    sized_at: Site | None = None
    symbols: tuple[Statement, ...] = ()
    guards: tuple[Statement, ...] = ()
    #: They are partial after an exec, and lost after a crash if the journal could not be written.
    figures: Literal["complete", "partial", "lost"] = "complete"
    time: TimeBreakdown = field(default_factory=TimeBreakdown)
    #: Optimizer steps, which only `gpufake run` counts.
    steps: int | None = None
    #: "max-steps" or "timeout", if that ended the run.
    limit: str | None = None
    #: For the page's charts, if a timeline was recorded.
    history: History | None = None
    #: Only from `gpufake run`, and not where all writes go through.
    discarded: Discarded | None = None
    #: Only from `gpufake run`: ranks in order, and then other processes.
    processes: tuple[Process, ...] = ()
    #: Of the largest job, with those of its ranks that were not mirrored.
    world_size: int | None = None
    ranks_run: tuple[int, ...] = ()
    #: Only from `gpufake run`, and only if a DataLoader gave a batch. It is real time.
    data_loading: DataLoading | None = None
    #: In a job, that of the slowest rank.
    step: Step | None = None

    @property
    def status(self) -> str:
        # Whatever follows a missing feature may be its consequence, so that comes first.
        if any(finding.kind == "unsupported" for finding in self.findings):
            return "unsupported"
        if self.failure is not None:
            return self.failure.status
        if self.limit is not None:
            return "limit"
        return "findings" if any(each.severity == "error" for each in self.findings) else "ok"

    @property
    def gpu_count(self) -> int:
        """With those of mirrored ranks, which `devices` leaves out."""
        is_mirrored = 0 < len(self.ranks_run) < (self.world_size or 0)
        return max(len(self.devices), is_mirrored * (self.world_size or 0))

    @property
    def shortfall(self) -> Shortfall | None:
        """If the run ended for lack of memory."""
        if self.failure is None or self.failure.exhaustion is None:
            return None
        name, exhaustion = self.failure.exhaustion
        device = next((each for each in self.devices if each.name == name), None)
        if device is None or device.margin is None:
            return None
        requested, reserved = int(exhaustion.requested), int(exhaustion.reserved)
        # Other processes on the GPU hold the rest of its figure.
        own = [d for p in self.processes for d in p.devices if d.name == name]
        others = device.peak_reserved - max(
            (d.peak_reserved for d in own), default=device.peak_reserved
        )
        free = max(device.margin.usable_bytes - reserved - max(others, 0), 0)
        return Shortfall(device, requested, free, max(requested - free, 0))

    @property
    def near_miss(self) -> tuple[int, Margin] | None:
        """By how much memory ran out, if that is within the error of the device's estimates."""
        if self.failure is None or self.failure.exhaustion is None:
            return None
        name, exhaustion = self.failure.exhaustion
        margin = next((each.margin for each in self.devices if each.name == name), None)
        short = margin and margin.near_miss(exhaustion)
        return (short, margin) if margin and short else None

    def to_dict(self) -> dict[str, Any]:
        """The document that `gpufake run --report` writes."""
        return {
            "format": FORMAT,
            "version": VERSION,
            "status": self.status,
            "figures": self.figures,
            "operations": self.operations,
            "steps": self.steps,
            "limit": self.limit,
            "predicted_seconds": self.predicted_seconds,
            "time_model": "cost model",
            "time": time_document(self.time),
            "step": self.step and step_document(self.step),
            "modules": [each._asdict() for each in self.step.modules] if self.step else [],
            "data_loading": self.data_loading and self.data_loading.to_dict(self.predicted_seconds),
            "devices": [_device(device) for device in self.devices],
            "world_size": self.world_size,
            "ranks_run": list(self.ranks_run),
            "processes": [_process(each) for each in self.processes],
            "findings": [_finding(finding) for finding in self.findings],
            "symbols": [_statement(each, "name", "description") for each in self.symbols],
            "guards": [_statement(each, "condition", "kind") for each in self.guards],
            "discarded": self.discarded and _discarded(self.discarded),
            "error": self.failure and _failure(self.failure, self),
        }

    def to_html(self, title: str = "") -> str:
        """The page that `gpufake run --html` writes. Its charts need `record_timeline()`."""
        from gpufake.report.html.page import page

        return page(self, title)

    def write_html(self, path: str | os.PathLike[str], title: str = "") -> None:
        let_through(os.fspath(path))
        write_atomically(os.fspath(path), self.to_html(title).encode())

    def _repr_html_(self) -> str:
        from gpufake.report.html.page import framed

        return framed(self)

    def __str__(self) -> str:
        from gpufake.report.text import summary

        return summary(self)

    def __repr__(self) -> str:
        return f"<gpufake report: {self.status}, {self.operations:,} operations>"


def _discarded(discarded: Discarded) -> dict[str, Any]:
    return {"count": discarded.count, "files": list(discarded.files)}


def _statement(statement: Statement, subject: str, detail: str) -> dict[str, Any]:
    return {subject: statement.subject, detail: statement.detail, **statement.site.to_dict()}


def _holders(held: Mapping[Site, int]) -> list[dict[str, Any]]:
    return [{**site.to_dict(), "bytes": int(nbytes)} for site, nbytes in held.items()]


def _device(device: DeviceReport) -> dict[str, Any]:
    return {
        "name": device.name,
        "gpu": device.gpu,
        "memory_bytes": device.memory_bytes,
        "peak_allocated": int(device.peak_allocated),
        "peak_reserved": int(device.peak_reserved),
        "kernel_seconds": device.kernel_seconds,
        "idle_share": device.idle_share,
        "peak_location": device.peak_site and device.peak_site.to_dict(),
        "peak_step": device.peak_step,
        "peak_holders": _holders(device.peak_holders),
        "peak_formula": device.peak_formula,
        "live_formula": device.live_formula,
        "margin": device.margin and device.margin.to_dict(),
        **({"peak_split": asdict(device.peak_split)} if device.peak_split else {}),
    }


def _process(process: Process) -> dict[str, Any]:
    return {**vars(process), "devices": [_device(device) for device in process.devices]}


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "message": finding.message,
        "count": finding.count,
        "locations": [site.to_dict() for site in finding.locations],
        **{
            key: list(getattr(finding, key))
            for key in ("remarks", "streams", "ranks")
            if getattr(finding, key)
        },
        **({"advice": finding.advice} if finding.advice else {}),
        **({"accepted": True} if finding.accepted else {}),
    }


def _failure(failure: Failure, report: Report) -> dict[str, Any]:
    out_of_memory = None
    if failure.exhaustion is not None:
        device, exhaustion = failure.exhaustion
        out_of_memory = {
            "device": device,
            "location": exhaustion.site.to_dict(),
            "requested": int(exhaustion.requested),
            "allocated": int(exhaustion.allocated),
            "reserved": int(exhaustion.reserved),
            "holders": _holders(exhaustion.holders),
            "is_near_miss": report.near_miss is not None,
            "free": report.shortfall and report.shortfall.free,
            "short": report.shortfall and report.shortfall.short,
        }
    return {
        "type": failure.type,
        "message": failure.message,
        "frames": [{**each.site.to_dict(), "function": each.function} for each in failure.frames],
        "traceback": failure.traceback,
        "placeholder_read": failure.placeholder_read and failure.placeholder_read.to_dict(),
        "out_of_memory": out_of_memory,
        "rank": failure.rank,
    }
