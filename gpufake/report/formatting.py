"""Numbers and users' text, as a terminal should show them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

_BYTE_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"))


def plain_line(text: str, limit: int | None = None) -> str:
    """One line in which control characters are spelled out, so that none acts on the terminal."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 3] + "..."
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plain_text(text: str) -> str:
    """`plain_line` for each line."""
    return "\n".join(plain_line(line.expandtabs()) for line in text.split("\n"))


class FileNames:
    """Tells apart those of some files that share a name."""

    def __init__(self, files: Iterable[str]) -> None:
        self._namesakes: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
        for path in map(PurePath, set(files)):
            self._namesakes[path.name].add(path.parts)

    def __call__(self, file: str) -> str:
        """The shortest ending of its path that no other file has."""
        path = PurePath(file)
        others = self._namesakes[path.name] - {path.parts}
        for count in range(1, len(path.parts)):
            if all(each[-count:] != path.parts[-count:] for each in others):
                return str(PurePath(*path.parts[-count:]))
        return file


def format_bytes(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    power = min((int(count).bit_length() - 1) // 10, len(_BYTE_UNITS))
    return f"{count / 1024**power:.2f} {_BYTE_UNITS[power - 1]}"


def format_seconds(seconds: float) -> str:
    scale, unit = next((each for each in _TIME_UNITS if seconds >= each[0]), (1e-6, "us"))
    value = seconds / scale
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
