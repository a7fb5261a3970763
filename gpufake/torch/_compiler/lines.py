"""Charges each line of Inductor's generated Python to the user's line that it came from."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from gpufake.sites import ORIGIN_OF_LINE, Site, innermost_of
from gpufake.torch._supplying import wrap

_FRAME = re.compile(r'File "(.+)", line (\d+), in ')


def patch(codecache: ModuleType) -> None:
    wrap(codecache.PyCodeCache, "load_by_key_path", _with_origins)


def _with_origins(
    load: Callable[..., ModuleType],
    key: str,
    path: str,
    linemap: Sequence[tuple[int, str | None]] | None = None,
    *args: Any,
    **options: Any,
) -> ModuleType:
    """`linemap` has the first line of each node's code, with the node's traceback."""
    module = load(key, path, linemap, *args, **options)
    if linemap:
        starts = [line for line, _ in linemap]

        def origin_of(line: int) -> Site | None:
            node = bisect_right(starts, line)
            return _users_line(linemap[node - 1][1]) if node else None

        setattr(module, ORIGIN_OF_LINE, origin_of)
    return module


def _users_line(traceback: str | None) -> Site | None:
    frames = reversed(_FRAME.findall(traceback or ""))
    return innermost_of((file, int(line)) for file, line in frames)
