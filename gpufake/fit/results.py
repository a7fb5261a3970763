"""The results of a sweep, finished or not, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

from gpufake.fit import runs
from gpufake.fit.margins import largest_with_margin, turns_on_estimate
from gpufake.fit.runs import Run
from gpufake.fit.search import ALL_FIT, FOUND, NONE_FITS, UNFINISHED, Search
from gpufake.fit.survey import Survey
from gpufake.fit.sweep import Cell, Sweep
from gpufake.report.formatting import format_bytes, format_seconds, plain_line, plain_text

FORMAT: Final = "gpufake-fit"
VERSION: Final = 1
_INTERNAL = ("requests", "has_traceback", "peak_step")

OUTCOMES = {
    runs.FITS: "fits",
    runs.OUT_OF_MEMORY: "runs out of memory",
    runs.CAUGHT: "catches an out-of-memory error itself",
    runs.CRASH: "crashes",
    runs.UNSUPPORTED: "is unsupported",
    runs.TIMEOUT: "times out",
    runs.UNDECIDED: "may or may not fit",
    runs.UNCHECKED: "cannot be checked",
    runs.LOST: "was lost",
}


def is_settled(search: Search) -> bool:
    """Whether the limit that memory sets is known. Above a caught error, the program differs."""
    status = search.status
    return status in (FOUND, ALL_FIT, NONE_FITS) or (status == runs.CAUGHT and bool(search.best))


def document(sweep: Sweep, ending: str | None = None) -> dict[str, Any]:
    """`ending` is what cut the sweep short, if anything did."""
    values = sweep.grid.values
    is_complete = all(is_settled(cell.search) for cell in sweep.cells)
    return {
        "format": FORMAT,
        "version": VERSION,
        "status": ending or ("ok" if is_complete else "incomplete"),
        "program": list(sweep.program),
        "run_options": list(sweep.flags),
        "searched": {"name": sweep.grid.name, "lowest": values[0], "highest": values[-1]},
        "largest": _largest(sweep),
        "results": [_cell_document(sweep, cell) for cell in sweep.cells],
    }


def _largest(sweep: Sweep) -> dict[str, int | None]:
    """For each GPU, the least over its combinations. Null must not stand for "not known"."""
    largest: dict[str, int | None] = {}
    for key in dict.fromkeys(cell.search.gpu.key for cell in sweep.cells):
        searches = [cell.search for cell in sweep.cells if cell.search.gpu.key == key]
        if any(search.status == NONE_FITS for search in searches):
            largest[key] = None
        elif all(map(is_settled, searches)):
            largest[key] = min(search.best.value for search in searches if search.best)
    return largest


def _cell_document(sweep: Sweep, cell: Cell) -> dict[str, Any]:
    search, best, name = cell.search, cell.search.best, sweep.grid.name
    return {
        "gpu": search.gpu.key,
        "fixed": dict(cell.fixed),
        "status": search.status,
        "message": _verdict(search, name),
        "largest": best.value if best and is_settled(search) else None,
        "turns_on_estimate": turns_on_estimate(search),
        "largest_with_margin": largest_with_margin(search, sweep.others(cell)),
        "smaller_values": search.smaller_values,
        "fails_below": search.fails_below,
        "fits_at": best and best.value,
        "peak_allocated": best and best.peak_allocated,
        "peak_reserved": best and best.peak_reserved,
        "predicted_seconds": best and best.predicted_seconds,
        "step": best and best.step,
        "memory_bytes": search.gpu.memory_bytes,
        "context_bytes": search.gpu.context_bytes,
        "nccl_bytes": search.nccl_bytes,
        "caveats": [*_gaps(search, name), *_doubt(sweep, cell), *_caveats(search, name)],
        "runs": [_run_document(run) for run in search.runs],
    }


def _run_document(run: Run) -> dict[str, Any]:
    return {key: value for key, value in vars(run).items() if key not in _INTERNAL}


def _verdict(search: Survey, name: str) -> str:
    ending = _ending(search, name)
    return f"{ending}; some smaller values do not fit" if search.fails_below else ending


def _ending(search: Survey, name: str) -> str:
    status, ceiling = search.status, search.ceiling
    if status == ALL_FIT and search.irregularity is not None:
        return "the top of the range fits"
    if status == ALL_FIT:
        return "everything in the range fits; raise its upper end to find the limit"
    if ceiling is None:
        return "unfinished"
    text = f"{name}={ceiling.value} {OUTCOMES[ceiling.outcome]}"
    if status == NONE_FITS:
        return f"nothing in the range fits: {text}"
    return f"unfinished; {text}" if status == UNFINISHED else text


def _account(run: Run, name: str) -> str:
    return f"{name}={run.value} {OUTCOMES[run.outcome]}: {run.detail}"


def _gaps(search: Survey, name: str) -> Iterator[str]:
    if search.best is None:
        return
    cause = search.irregularity and search.irregularity.cause
    reason = f"Memory depends on the value's factors, since {cause}"
    if failed := search.fails_below:
        yield (
            f"not every value below {search.best.value} fits: {name}={failed[0]} runs out of "
            f"memory. {reason}. Run any other value before you rely on it"
        )
    elif cause:
        yield f"a value below {search.best.value} may not fit. {reason}"
    elif search.forecast_failure is not None:
        yield (
            f"a value below {search.best.value} may not fit: {name}={search.forecast_failure} "
            "was not run, but is forecast to run out of memory through fragmentation"
        )


def _doubt(sweep: Sweep, cell: Cell) -> Iterator[str]:
    search, name = cell.search, sweep.grid.name
    best, ceiling = search.best, search.ceiling
    if best is not None and best.is_tight:
        reason = (
            f"it has {format_bytes(best.spare_bytes)} to spare, and the estimates call for "
            f"{format_bytes(best.margin_bytes)}"
        )
        if best.refused_workspace_bytes:
            reason = "it has no room for the estimate of cuDNN's workspace"
        safe = largest_with_margin(search, sweep.others(cell))
        advice = "" if safe is None else f"; for a margin, take about {safe}"
        yield f"{name}={best.value} may not fit: {reason}{advice}"
    elif ceiling is not None and turns_on_estimate(search):
        yield f"{name}={ceiling.value} may fit: it fails by less than the estimates may be off"


def _caveats(search: Search, name: str) -> list[str]:
    deciding = [run for run in (search.best, search.ceiling) if run is not None]
    caveats = [text for run in deciding for text in run.caveats]
    told = {search.ceiling.detail} if search.ceiling else set()
    for run in search.runs:
        if (
            run.outcome not in (runs.FITS, runs.OUT_OF_MEMORY, runs.CAUGHT)
            and run.detail not in told
        ):
            told.add(run.detail)
            caveats.append(_account(run, name))
    peaks = [run.peak_allocated for run in search.runs]
    if search.status == ALL_FIT and len(peaks) > 1 and len(set(peaks)) == 1:
        caveats.append(f"the peak was the same in every run; does the program use {name}?")
    return list(dict.fromkeys(caveats))


def table(sweep: Sweep) -> str:
    name = sweep.grid.name
    heading = ["GPU", *sweep.grid.combinations[0], f"largest {name}"]
    has_step = any(cell.search.best and cell.search.best.step for cell in sweep.cells)
    heading += ["allocated", "reserved", "usable", "time", *["throughput"] * has_step, "runs", ""]
    rows = [heading, *(list(map(plain_line, _row(cell, name, has_step))) for cell in sweep.cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    labels = 1 + len(sweep.grid.combinations[0])
    lines = [
        "  ".join(
            text.rjust(width) if labels <= at < len(row) - 1 else text.ljust(width)
            for at, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    return "\n".join([*lines, "", _legend(sweep), *map(plain_text, _remarks(sweep))])


def _row(cell: Cell, name: str, has_step: bool) -> list[str]:
    search, best = cell.search, cell.search.best
    largest = "none" if search.status == NONE_FITS else "unknown"
    allocated = reserved = seconds = "-"
    if best is not None:
        is_limit = is_settled(search) and search.status != ALL_FIT
        largest = str(best.value) if is_limit else f"at least {best.value}"
        allocated, reserved = format_bytes(best.peak_allocated), format_bytes(best.peak_reserved)
        seconds = format_seconds(best.predicted_seconds)
    figures = [largest, allocated, reserved, format_bytes(search.capacity), seconds]
    figures += [_throughput(best)] * has_step
    labels = [search.gpu.key, *cell.fixed.values()]
    return [*labels, *figures, str(len(search.runs)), _verdict(search, name)]


def _throughput(run: Run | None) -> str:
    if run is None or run.step is None or not run.step["seconds"]:
        return "-"
    rates = {unit: run.step[f"{unit}_per_second"] for unit in ("tokens", "samples")}
    unit = next((unit for unit, rate in rates.items() if rate), "steps")
    rate = rates.get(unit) or 1 / run.step["seconds"]
    return f"{rate:,.0f} {unit}/s" if rate >= 100 else f"{rate:.3g} {unit}/s"


def _legend(sweep: Sweep) -> str:
    gpus = {
        cell.search.gpu.key: format_bytes(cell.search.gpu.context_bytes) for cell in sweep.cells
    }
    allowance = ", ".join(f"{size} on {plain_line(key)}" for key, size in gpus.items())
    if len(sizes := set(gpus.values())) == 1:
        allowance = sizes.pop()
    if nccl := max(cell.search.nccl_bytes for cell in sweep.cells):
        allowance += f". NCCL takes up to {format_bytes(nccl)} more"
    return (
        "Memory is the peak, and time a prediction for the whole run, at the value shown.\n"
        f"Usable memory leaves an allowance for the CUDA context, as `run` does: {allowance}."
    )


def _remarks(sweep: Sweep) -> Iterator[str]:
    """Each remark once, with the rows that it is about unless that is all of them."""
    name = sweep.grid.name
    remarks: dict[tuple[str, str], list[str]] = {}
    for cell in sweep.cells:
        search, ceiling = cell.search, cell.search.ceiling
        found = [("warning", text) for text in (*_gaps(search, name), *_doubt(sweep, cell))]
        found += [("note", text) for text in _caveats(search, name)]
        if ceiling is not None and search.status not in (FOUND, UNFINISHED):
            text = _account(ceiling, name)
            if ceiling.outcome == runs.CRASH and not ceiling.has_traceback:
                text += "".join(f"\n    {line}" for line in ceiling.output.splitlines())
            found.insert(0, ("note" if is_settled(search) else "error", text))
        for remark in found:
            remarks.setdefault(remark, []).append(cell.label())
    # A warning is about one row, and they read best together, after the notes that rows share.
    in_order = sorted(remarks.items(), key=lambda remark: remark[0][0] == "warning")
    for (severity, text), labels in in_order:
        where = "" if len(labels) == len(sweep.cells) else f"on {', '.join(labels)}: "
        yield f"{severity}: {where}{text}"
