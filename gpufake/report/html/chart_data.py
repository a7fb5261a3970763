"""The numbers that the page's scripts draw. Times are whole nanoseconds."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeVar

from gpufake.analysis.history.model import History, Level, MemoryCurve, Span, race_key
from gpufake.machine.roles import Role
from gpufake.report.formatting import plain_line
from gpufake.report.html.charts import capacity, is_split, usable_bytes, used_devices
from gpufake.report.html.findings import shown_findings
from gpufake.report.html.places import Places, chain_of
from gpufake.report.html.source import MAX_SOURCE_WIDTH
from gpufake.sites import Site

if TYPE_CHECKING:
    from gpufake.report.model import DeviceReport, Report

_MAX_TEXTS: Final = 2_500
_NOT_KEPT: Final = "(not kept)"
_MAX_LINES_CHARTED: Final = 6
_Key = TypeVar("_Key", bound=Hashable)


class _Numbered(dict[_Key, int]):
    """Each is stored once. Number 0 stands for all those for which there is no room."""

    def __missing__(self, key: _Key) -> int:
        return self.setdefault(key, len(self) + 1) if len(self) + 1 < _MAX_TEXTS else 0


def chart_data(report: Report, history: History, places: Places) -> str:
    """JSON that is safe inside a script element."""
    names, lines = _Numbered[str](), _Numbered[Site]()
    curves = {index: history.memory[index] for index in used_devices(report)}
    charted = {site: places(site) for site in _largest_lines(curves.values())}

    def row(span: Span) -> list[int]:
        start = _nanoseconds(span.start)
        plain = [start, _nanoseconds(span.end) - start, names[span.name], lines[span.site]]
        return (
            plain if span.members == 1 else [*plain, span.members, _nanoseconds(span.busy_seconds)]
        )

    document = {
        "end": _nanoseconds(report.predicted_seconds),
        "step": report.step and [_nanoseconds(report.step.start), _nanoseconds(report.step.end)],
        "tracks": [
            {
                "name": track.name,
                "device": None if track.device is None else report.devices[track.device].name,
                "spans": {
                    activity.name.lower(): list(map(row, spans))
                    for activity, spans in track.spans.items()
                },
            }
            for track in history.tracks
        ],
        "arrows": [
            [each.source, _nanoseconds(each.start), each.target, _nanoseconds(each.end)]
            for each in history.arrows
        ],
        "races": list(_races(report, history, places)),
        "memory": {n: _memory(report.devices[n], curve, charted) for n, curve in curves.items()},
        "names": [_NOT_KEPT, *(plain_line(name, MAX_SOURCE_WIDTH) for name in names)],
        "lines": [[_NOT_KEPT], *(_sources(site, places) for site in lines)],
    }
    # With no "<", nothing in it can end the element or open a comment.
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")


def _sources(site: Site, places: Places) -> list[str]:
    texts = (f"{places.line(each)}  {each.source()}" for each in chain_of(site))
    return [plain_line(text, MAX_SOURCE_WIDTH) for text in texts]


def _races(report: Report, history: History, places: Places) -> Iterator[dict[str, Any]]:
    for index, finding in enumerate(shown_findings(report)):
        if accesses := history.races.get(race_key(finding)):
            remarks = zip(finding.locations[:2], finding.remarks, strict=False)
            yield {
                "finding": index,
                "severity": finding.severity,
                "count": finding.count,
                "text": [
                    plain_line(each, MAX_SOURCE_WIDTH)
                    for each in (
                        finding.message,
                        *(f"{places(site)} {text}" for site, text in remarks),
                    )
                ],
                "exact": len(accesses) == 2 and all(each.is_exact for each in accesses),
                "accesses": [
                    [each.track, _nanoseconds(each.start), _nanoseconds(each.end)]
                    for each in accesses
                ],
            }


def _memory(device: DeviceReport, curve: MemoryCurve, lines: dict[Site, str]) -> dict[str, Any]:
    levels = curve.levels
    groupings = {"line": _grouping(levels, lines, "other lines")}
    if is_split(device):
        roles = {role: role.name.lower().replace("_", " ") for role in Role}
        groupings["purpose"] = _grouping(levels, roles, "activations and other tensors")
    return {
        "usable": usable_bytes(device),
        "capacity": capacity(device),
        "levels": [
            [
                _nanoseconds(at.start),
                int(at.allocated),
                int(at.reserved),
                int(at.lowest),
                at.changes,
            ]
            for at in levels
        ],
        "groupings": groupings,
        "failure": curve.failure and [_nanoseconds(curve.failure[0]), *curve.failure[1:]],
    }


def _largest_lines(curves: Iterable[MemoryCurve]) -> list[Site]:
    """By the most that each ever holds on a device, in the order in which they first allocate."""
    most: Counter[Site] = Counter()
    for curve in curves:
        held: Counter[Site] = Counter()
        for key, step in (each for level in curve.levels for each in level.steps.items()):
            if isinstance(key, Site):
                held[key] += step
                most[key] = max(most[key], held[key])
    largest = dict(most.most_common(_MAX_LINES_CHARTED))
    return [site for site in most if largest.get(site)]


def _grouping(levels: Sequence[Level], names: dict[Any, str], rest: str) -> dict[str, Any]:
    """Each named key's steps from level to level. What they leave of a level is the rest."""
    return {
        "names": [*(plain_line(name, MAX_SOURCE_WIDTH) for name in names.values()), rest],
        "steps": [[int(level.steps.get(key, 0)) for level in levels] for key in names],
    }


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
