"""The part of a report that comes from a machine's symbols."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpufake.analysis.findings import Finding
from gpufake.analysis.formulas import DeviceFormulas
from gpufake.report.formatting import format_bytes
from gpufake.report.margins import AT_THEIR_HINTS
from gpufake.report.model import DeviceReport, Report, Statement
from gpufake.symbolic.sizes import Symbolic

if TYPE_CHECKING:
    from gpufake.symbolic.environment import ShapeEnv


def with_symbols(
    report: Report, env: ShapeEnv, formulas: list[DeviceFormulas], capacities: list[int]
) -> Report:
    """`capacities` are the bytes that a program can have on each device."""
    devices, findings = [], list(report.findings)
    for device, held, capacity in zip(report.devices, formulas, capacities, strict=True):
        with env._unabridged():
            peak, live = held.peak(), held.live()
        if held.has_held_symbols:
            findings += _findings(device, env, peak, capacity)
        if isinstance(peak, Symbolic) or isinstance(live, Symbolic):
            devices.append(replace(device, peak_formula=_text(peak), live_formula=_text(live)))
        else:
            devices.append(device)
    return replace(
        report,
        devices=tuple(devices),
        findings=tuple(findings),
        symbols=tuple(Statement(each.name, str(each), each.site) for each in env.symbols.values()),
        guards=tuple(Statement(str(each), each.kind, each.site) for each in env.guards),
    )


def _text(formula: object) -> str | None:
    return None if formula is None else str(formula)


def _findings(device: DeviceReport, env: ShapeEnv, peak: Any, capacity: int) -> Iterator[Finding]:
    sites = (device.peak_site or next(iter(env.symbols.values())).site,)
    if peak is None:
        message = f"{device.name} held too many different symbolic sizes for a formula of its peak"
        yield Finding("skipped", "note", message, sites)
    # Storages of symbolic size bypass the pool, so no allocation of one ever fails.
    most = device.peak_allocated
    if peak is not None:
        most = max(most, env._estimate(env._expr_of(peak), needs_hints=False) or 0)
    if most > capacity:
        message = (
            f"{AT_THEIR_HINTS}, {device.name} needs "
            f"{format_bytes(most)} and has room for {format_bytes(capacity)}"
        )
        yield Finding("may-not-fit", "warning", message, sites)
