"""A comparison's outcome, as text and as JSON."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from typing import Any

from gpufake.report.formatting import counted, plain_line, plain_text
from gpufake.validate.scripts.comparison import Comparison
from gpufake.validate.scripts.messages import FAKE, Kind, Place, Step


def to_text(comparison: Comparison) -> str:
    return plain_text("\n".join(_lines(comparison)))


def _lines(comparison: Comparison) -> Iterator[str]:
    if (setup := comparison.setup) is not None:
        yield f"gpufake ({setup.gpus} x {setup.gpu}) against {setup.provenance}"
    heading = "no difference" if comparison.status == "ok" else comparison.status
    yield f"{heading}: {counted(comparison.agreed, 'operation')} agreed, then {comparison.reason}"
    if comparison.place is not None:
        yield f"  {_quote(comparison.place)}"
    if comparison.difference is not None and comparison.steps is not None:
        yield f"  {comparison.difference.describe(comparison.oracle)}"
        for side, step in zip((comparison.oracle, FAKE), comparison.steps, strict=True):
            yield f"    {side + ':':11}{_describe_step(step)}"
    if comparison.placeholder is not None and comparison.status in ("mismatch", "unsupported"):
        yield "  This may be no fault: gpufake did not know a value and gave a placeholder at"
        yield f"  {_quote(comparison.placeholder)}"
    if comparison.peaks is not None:
        real, fake = (f"{peak / 2**20:,.1f} MiB" for peak in comparison.peaks)
        yield f"peak allocated: {real} on {comparison.oracle}, and {fake} on {FAKE}"
    if comparison.agreed_exceptions:
        count = counted(comparison.agreed_exceptions, "operation")
        yield f"note: {count} raised the same exception in both runs, which counts as agreeing"
    if comparison.used_threads:
        yield (
            "note: other threads used the GPU; only the main thread was compared, "
            "and the pool's used bytes only until then"
        )


def _source(place: Place) -> str:
    return linecache.getline(place.file, place.line).strip()


def _quote(place: Place) -> str:
    return plain_line(f"{os.path.basename(place.file)}:{place.line}  {_source(place)}", 200)


def _describe_step(step: Step) -> str:
    if step.kind is not Kind.OPERATION:
        return f"the program {step.name}"
    if "raises" in step.observation:
        return f"{step.name} raises {step.observation['raises']}"
    pool = "" if step.used_bytes is None else f"; {step.used_bytes:,} bytes in use"
    return f"{step.name} gives {plain_line(_describe(step.observation['result']), 400)}{pool}"


def _describe(result: Any) -> str:
    if isinstance(result, list):
        return f"[{'; '.join(map(_describe, result))}]"
    return ", ".join(f"{aspect} {value}" for aspect, value in result.items())


def to_dict(comparison: Comparison, argv: list[str]) -> dict[str, Any]:
    setup, mismatches = comparison.setup, []
    if comparison.difference is not None and comparison.steps is not None:
        real, fake = comparison.steps
        mismatches.append(
            {
                "operation": (real if real.kind is Kind.OPERATION else fake).name,
                **comparison.difference.reported(),
                **(_location(comparison.place) or {}),
                "real": _step(real),
                "fake": _step(fake),
            }
        )
    unknown = {"oracle": comparison.oracle, "library": None, "gpu": None, "driver": None}
    return {
        "format": "gpufake-validation",
        "version": 1,
        "status": comparison.status,
        **(unknown if setup is None else vars(setup.provenance)),
        "script": argv,
        "machine": setup and {"gpu": setup.gpu, "gpus": setup.gpus},
        "seconds": round(comparison.seconds, 3),
        "cases": comparison.agreed + len(mismatches),
        "skipped": comparison.skipped,
        "ended": {"reason": comparison.reason, "location": _location(comparison.place)},
        "placeholder_read": _location(comparison.placeholder),
        "peak_allocated": comparison.peaks
        and dict(zip(("real", "fake"), comparison.peaks, strict=True)),
        "other_threads": comparison.used_threads,
        "mismatches": mismatches,
    }


def _step(step: Step) -> dict[str, Any]:
    return {"operation": step.name, **step.observation, "used_bytes": step.used_bytes}


def _location(place: Place | None) -> dict[str, Any] | None:
    return None if place is None else {**place._asdict(), "source": _source(place)}
