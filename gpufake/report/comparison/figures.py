"""Compares peak memory and step time, and judges them against a limit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gpufake.report.comparison import doubts
from gpufake.report.comparison.lines import LineMap
from gpufake.report.comparison.shares import Change, by_line, by_module
from gpufake.report.comparison.stored import Device, Module, StoredReport, TimedLine
from gpufake.report.formatting import format_bytes, format_seconds

#: In percent. Growth of exactly the limit passes, however its division was rounded.
_ROUNDING = 1e-9


@dataclass
class Figure:
    name: str
    format: Callable[[float], str]
    #: Why it counts as not compared, even if both reports have a number.
    doubts: list[str]
    totals: list[Change] = field(default_factory=list)
    #: By their headings.
    shares: dict[str, list[Change]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def failures(self, max_growth: float) -> Iterator[str]:
        if self.doubts:
            yield f"{self.name} was not compared"
        elif any(each.percent > max_growth + _ROUNDING for each in self.totals):
            yield f"{self.name} grew by more than {max_growth:g}%"


def compare(old: StoredReport, new: StoredReport) -> list[Figure]:
    shared, cut_short = list(doubts.about_both(old, new)), list(doubts.about_whole_runs(old, new))
    has_steps = bool(old.step or new.step)
    memory = Figure("peak memory", lambda n: format_bytes(round(n)), shared + cut_short)
    time = Figure(
        "step time" if has_steps else "run time",
        format_seconds,
        [*shared, *([] if has_steps else cut_short), *doubts.about_times(old, new)],
    )
    if "lost" not in (old.figures, new.figures):
        lines = LineMap(old, new)
        _add_memory(memory, old, new, lines)
        _add_time(time, old, new, lines)
    return [memory, time]


def _add_memory(figure: Figure, old: StoredReport, new: StoredReport, lines: LineMap) -> None:
    before, after = old.used_devices, new.used_devices
    if not (before and after):
        return
    if len(before) != len(after):
        before, after = ([max(side, key=lambda d: d.peak_allocated)] for side in (before, after))

    def change(pair: tuple[Device, Device]) -> Change:
        where = f" on {pair[1].name}" if len(new.used_devices) > 1 else ""
        return Change(figure.name + where, pair[0].peak_allocated, pair[1].peak_allocated)

    pairs = list(zip(before, after, strict=True))
    fullest = max(pairs, key=lambda pair: pair[1].peak_allocated)
    worst = max([fullest, *pairs], key=lambda pair: change(pair).percent)
    figure.totals = list(dict.fromkeys(map(change, (worst, fullest))))
    was, now = ([(each, each.bytes) for each in device.peak_holders] for device in worst)
    figure.shares[f"{change(worst).label} by line"] = by_line(was, now, lines)
    _add_modules(figure, "activations at the peak", old, new, lambda each: each.peak_bytes)
    _add_modules(figure, "saved activations", old, new, lambda each: each.saved_bytes)
    if new.step and new.step.growth_bytes > (old.step.growth_bytes if old.step else 0):
        leak = figure.format(new.step.growth_bytes)
        figure.remarks.append(f"memory grows by {leak} each step, so a longer run peaks higher")
    if bool(old.modules) != bool(new.modules):
        figure.remarks.append(f"the {'new' if old.modules else 'old'} report has no modules")


def _add_time(figure: Figure, old: StoredReport, new: StoredReport, lines: LineMap) -> None:
    def add_lines(heading: str, before: list[TimedLine], after: list[TimedLine]) -> None:
        was, now = ([(each, each.seconds) for each in side] for side in (before, after))
        figure.shares[heading] = by_line(was, now, lines)

    if any(doubts.about_times(old, new)):
        return
    if old.step and new.step:
        figure.totals = [Change(figure.name, old.step.seconds, new.step.seconds)]
        for unit in ("samples", "tokens"):
            if (was := getattr(old.step, unit)) and (now := getattr(new.step, unit)) and was != now:
                figure.remarks.append(f"a step went from {was:,.0f} {unit} to {now:,.0f}")
        add_lines("step time by line", old.step.by_line, new.step.by_line)
        _add_modules(
            figure, "step time", old, new, lambda m: m.forward_seconds + m.backward_seconds
        )
        return
    figure.totals = [Change(figure.name, old.predicted_seconds, new.predicted_seconds)]
    figure.remarks.append("neither report has a step time, so the whole run's time stands for it")
    if old.time and new.time:
        add_lines("GPU time by line", old.time.by_line, new.time.by_line)


def _add_modules(
    figure: Figure, what: str, old: StoredReport, new: StoredReport, of: Callable[[Module], float]
) -> None:
    if old.modules and new.modules:
        changes = by_module(old.modules, new.modules, of)
        if changes not in figure.shares.values():  # Often all that is saved is alive at the peak.
            figure.shares[f"{what} by module"] = changes
