"""Finds where the lines of one report are in another, after edits and in another checkout.

A report holds no source text, so this goes by the files' paths and the lines' order and figures.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import pairwise, product, takewhile
from operator import eq

from gpufake.report.comparison.stored import Location, Place, StoredReport
from gpufake.sites import installed_package

#: The bytes that a line holds at the peaks, and the seconds of its launches.
_Figures = tuple[float, float]
_Pairs = list[tuple[int, int]]
#: Lines with equal figures are paired first. Releases differ in times, so then bytes alone count.
_LIKENESSES: tuple[Callable[[_Figures], Hashable], ...] = (
    lambda figures: (figures[0], f"{figures[1]:.6g}"),
    lambda figures: figures[0] or object(),
)
_MAX_TRIED_PAIRS = 250_000


class LineMap:
    def __init__(self, old: StoredReport, new: StoredReport) -> None:
        before, after = _figures(old), _figures(new)
        self.old_names, self.new_names = _short_names(before), _short_names(after)
        #: From each old line that is still there to its new place.
        self.moved = {
            Place(was, line): Place(now, new_line)
            for was, now in _same_files(self.old_names, self.new_names)
            for line, new_line in _same_lines(before[was], after[now])
        }


def _figures(report: StoredReport) -> dict[str, dict[int, _Figures]]:
    files: dict[str, dict[int, _Figures]] = defaultdict(dict)

    def add(location: Location, nbytes: float, seconds: float) -> None:
        for place in filter(None, (location.place, location.caller)):
            held, spent = files[place.file].get(place.line, (0.0, 0.0))
            files[place.file][place.line] = held + nbytes, spent + seconds

    for device in report.devices:
        for holder in device.peak_holders:
            add(holder, holder.bytes, 0)
    for line in report.time.by_line if report.time else ():
        add(line, 0, line.seconds)
    for line in report.step.by_line if report.step else ():
        add(line, 0, 0)
    return files


def _is_own(file: str) -> bool:
    return installed_package(file) is None and not file.startswith("<")


def _short_names(files: Iterable[str]) -> dict[str, str]:
    """Without the folder of the checkout, or of the environment."""
    folders = [os.path.dirname(each) for each in files if _is_own(each) and os.path.isabs(each)]
    root = os.path.join(os.path.commonpath(folders), "") if folders else ""
    return {
        file: file.removeprefix(root) if _is_own(file) else file.rpartition("-packages/")[2]
        for file in files
    }


def _same_files(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def likeness(pair: tuple[str, str]) -> tuple[bool, int]:
        from_the_end = (reversed(each.split("/")) for each in pair)
        return old[pair[0]] == new[pair[1]], sum(takewhile(bool, map(eq, *from_the_end)))

    def family(file: str, names: Mapping[str, str]) -> tuple[bool, str]:
        return _is_own(file), os.path.basename(file) if _is_own(file) else names[file]

    namesakes = defaultdict(list)
    for file in new:
        namesakes[family(file, new)].append(file)
    candidates = [(was, now) for was in old for now in namesakes[family(was, old)]]
    gone, added = set(old), set(new)
    for was, now in sorted(candidates, key=likeness, reverse=True):
        if was in gone and now in added:
            gone.remove(was)
            added.remove(now)
            yield was, now
    renamed = [list(filter(_is_own, files)) for files in (gone, added)]
    if all(len(files) == 1 for files in renamed):
        yield renamed[0][0], renamed[1][0]


def _same_lines(old: Mapping[int, _Figures], new: Mapping[int, _Figures]) -> _Pairs:
    """Each pass pairs lines only between those that are paired already, so order is kept."""
    pairs: _Pairs = []
    for likeness in _LIKENESSES:
        for was, now, _ in _gaps(old, new, pairs):
            keys = [likeness(old[n]) for n in was], [likeness(new[n]) for n in now]
            for i, j, size in SequenceMatcher(None, *keys).get_matching_blocks():
                pairs += zip(was[i : i + size], now[j : j + size], strict=True)
    while gaps := _gaps(old, new, pairs):
        for gap in gaps:
            pairs += _by_position(*gap)
    return pairs


def _gaps(
    old: Iterable[int], new: Iterable[int], pairs: _Pairs
) -> list[tuple[list[int], list[int], int]]:
    """The runs of unpaired lines that face each other, and how far the code beside them moved."""
    was, now = sorted(old), sorted(new)
    old_index, new_index = ({line: at for at, line in enumerate(each)} for each in (was, now))
    fixed = sorted((old_index[a], new_index[b]) for a, b in pairs)
    gaps = []
    for (i, j), (k, m) in pairwise([(-1, -1), *fixed, (len(was), len(now))]):
        if k > i + 1 and m > j + 1:
            shift = now[j] - was[i] if i >= 0 else 0
            gaps.append((was[i + 1 : k], now[j + 1 : m], shift))
    return gaps


def _by_position(old: list[int], new: list[int], usual_shift: int) -> _Pairs:
    """By the shift that explains the most lines. It pairs at least one."""
    if len(old) == len(new) or len(old) * len(new) > _MAX_TRIED_PAIRS:
        return list(zip(old, new, strict=False))
    votes = Counter(now - was for was, now in product(old, new))
    shift = max(votes, key=lambda each: (votes[each], -abs(each - usual_shift)))
    return [(line, line + shift) for line in old if line + shift in new]
