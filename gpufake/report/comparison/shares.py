"""Splits the change in a figure by line and by module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from math import isclose
from typing import NamedTuple

from gpufake.report.comparison.lines import LineMap
from gpufake.report.comparison.stored import Location, Module, Place


class Change(NamedTuple):
    label: str
    old: float
    new: float

    @property
    def growth(self) -> float:
        return 0 if isclose(self.old, self.new, rel_tol=1e-12) else self.new - self.old

    @property
    def percent(self) -> float:
        if not self.old:
            return float("inf") if self.new else 0.0
        return 100 * self.growth / self.old


_Amounts = Sequence[tuple[Location, float]]
#: A line, and whether only the old report has it.
_Line = tuple[Place, bool]
#: Subtracting children's times from their parent's leaves rounding errors below this.
_NOISE = 1e-10


def by_line(old: _Amounts, new: _Amounts, lines: LineMap) -> list[Change]:
    # Earlier releases do not say which of the user's lines called a library.
    has_callers = all(any(where.caller for where, _ in side) for side in (old, new))

    def places(where: Location) -> list[Place]:
        return [where.caller, where.place] if where.caller and has_callers else [where.place]

    amounts: dict[tuple[_Line, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for where, amount in old:
        key = tuple(
            (lines.moved.get(each, each), each not in lines.moved) for each in places(where)
        )
        amounts[key][0] += amount
    for where, amount in new:
        amounts[tuple((each, False) for each in places(where))][1] += amount
    origins = {now: was for was, now in lines.moved.items()}

    def label(place: Place, is_gone: bool) -> str:
        text = f"{(lines.old_names if is_gone else lines.new_names)[place.file]}:{place.line}"
        if is_gone:
            return f"{text} (old line)"
        was = origins.get(place, place).line
        return text if was == place.line else f"{text} (was {was})"

    return _largest_first(
        Change(" > ".join(label(*line) for line in key), *pair) for key, pair in amounts.items()
    )


def by_module(
    old: Sequence[Module], new: Sequence[Module], figure: Callable[[Module], float]
) -> list[Change]:
    """Each module without its children, so that nothing counts twice. Like layers make one row."""
    # A model's class may be renamed, and its name tells nothing if there is no other.
    are_several = any(len({each.model for each in side}) > 1 for side in (old, new))
    before, after = (_own_figures(side, figure, are_several) for side in (old, new))
    alike = defaultdict(list)
    for path in before | after:
        if abs(after.get(path, 0) - before.get(path, 0)) > _NOISE:
            alike[tuple("" if part.isdecimal() else part for part in path)].append(path)
    return _largest_first(
        Change(
            ".".join(map(_folded, zip(*paths, strict=True))) or new[0].model,
            *(sum(side.get(path, 0) for path in paths) for side in (before, after)),
        )
        for paths in alike.values()
    )


def _own_figures(
    modules: Sequence[Module], figure: Callable[[Module], float], with_model: bool
) -> dict[tuple[str, ...], float]:
    totals: dict[tuple[str, ...], float] = defaultdict(float)
    for each in modules:
        totals[(*[each.model] * with_model, *filter(None, each.name.split(".")))] += figure(each)
    own = dict(totals)
    for path, total in totals.items():
        # A list of layers is never called, so it may have no entry.
        above = (path[:length] for length in reversed(range(len(path))))
        if (parent := next((each for each in above if each in own), None)) is not None:
            own[parent] -= total
    return {path: amount if amount > _NOISE else 0.0 for path, amount in own.items()}


def _folded(parts: tuple[str, ...]) -> str:
    """As in "0-3,7"."""
    if len(set(parts)) == 1:
        return parts[0]
    numbers = enumerate(sorted(set(map(int, parts))))
    runs = ([n for _, n in run] for _, run in groupby(numbers, lambda each: each[1] - each[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _largest_first(changes: Iterable[Change]) -> list[Change]:
    changed = (each for each in changes if abs(each.growth) > _NOISE)
    return sorted(changed, key=lambda each: (-abs(each.growth), each.label))
