"""Finds a line of a kernel's source in the user's files, where it is a string or a .cu file."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from pathlib import Path

from gpufake.machine.kernels.nvrtc import SOURCE_NAME
from gpufake.sites import Site, innermost_of

_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")
_MOST_FILES = 200
#: How many lines on each side tell one copy of a line from another.
_CONTEXT = 12


class SourceLines:
    def __init__(self, text: str, stack: tuple[tuple[str, int], ...] = ()) -> None:
        """`stack` is the `users_stack` of the place where the kernel was defined."""
        self._text, self._stack = text, stack
        self._found: dict[tuple[str, int], tuple[Site | None, str]] = {}

    def find(self, file: str, line: int) -> tuple[Site | None, str]:
        """For a place in the PTX's line information: the user's line if any, and its text."""
        if (file, line) not in self._found:
            self._found[file, line] = self._search(file, line)
        return self._found[file, line]

    def _search(self, file: str, line: int) -> tuple[Site | None, str]:
        if os.path.basename(file) != SOURCE_NAME:
            text = linecache.getline(file, line).strip() if os.path.isfile(file) else ""
            return innermost_of([(file, line)]) if text else None, text
        lines = [each.strip() for each in self._text.split("\n")]
        if not 0 < line <= len(lines) or not lines[line - 1]:
            return None, ""
        best = max(self._matches(lines, line - 1), default=None)
        return best and innermost_of([best[1:]]), lines[line - 1]

    def _matches(self, lines: list[str], index: int) -> Iterator[tuple[tuple[int, ...], str, int]]:
        """Each with its merit: the neighbours that match too, then nearness to the definition."""
        wanted = lines[index]
        near = range(max(index - _CONTEXT, 0), min(index + _CONTEXT + 1, len(lines)))
        for rank, (file, defined_at) in enumerate(self._candidates()):
            theirs = linecache.getlines(file)
            for place in (place for place, text in enumerate(theirs) if wanted in text):
                pairs = ((lines[at], place + at - index) for at in near if lines[at])
                agreed = sum(0 <= at < len(theirs) and own in theirs[at] for own, at in pairs)
                # One line alone may be a chance match, unless it is where the kernel is defined.
                if agreed > 1 or defined_at:
                    yield (agreed, -rank, -abs(place + 1 - defined_at)), file, place + 1

    def _candidates(self) -> Iterator[tuple[str, int]]:
        yield from self._stack
        folders = dict.fromkeys(Path(file).parent for file, _ in self._stack)
        found = (each for folder in folders for glob in ("*", "*/*") for each in folder.glob(glob))
        sources = (each for each in found if each.suffix in _SUFFIXES and os.path.isfile(each))
        yield from ((str(each), 0) for each, _ in zip(sources, range(_MOST_FILES), strict=False))
