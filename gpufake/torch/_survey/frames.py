"""Reads the program's frames, and leaves no reference that would keep a tensor alive."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from gpufake.sites import installed_package, is_own_file, is_user_file
from gpufake.torch._survey.notes import Place, Stack

#: Beyond its frames lie those of whatever launched the program.
_RUNNER = os.path.join("gpufake", "cli", "program.py")


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and not frame.f_code.co_filename.endswith(_RUNNER):
        yield frame
        frame = frame.f_back


def own_frames(frame: FrameType | None) -> list[FrameType]:
    """Outermost first. A lambda or a comprehension has no statements, so it is left out."""
    return [
        each
        for each in outwards(frame)
        if _is_editable(each.f_code.co_filename)
        and (each.f_code.co_name == "<module>" or not each.f_code.co_name.startswith("<"))
    ][::-1]


def stack_of(frame: FrameType | None) -> Stack:
    return tuple(map(place_of, own_frames(frame)))


def place_of(frame: FrameType) -> Place:
    return _place(frame.f_code.co_filename, frame.f_code, frame.f_lasti)


def variables(frame: FrameType) -> dict[str, Any]:
    found = dict(snapshot := frame.f_locals)
    # Before Python 3.13, a function's frame keeps this snapshot until it returns.
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(snapshot) is dict:
        snapshot.clear()
    return found


def construction_of(instance: object) -> Place | None:
    """In its constructor: the call of its class, unless a library made that."""
    for frame in outwards(sys._getframe(1)):
        code = frame.f_code
        is_constructor = code.co_name in ("__init__", "__post_init__")
        if is_own_file(code.co_filename):
            continue
        if not (is_constructor and variables(frame).get("self") is instance):
            return place_of(frame) if _is_editable(code.co_filename) else None
    return None


@lru_cache(maxsize=4096)
def _is_editable(file: str) -> bool:
    is_own = is_user_file(file) and installed_package(file) is None
    return is_own and os.path.isfile(file) and not file.endswith(".pyc")


@lru_cache(maxsize=4096)
def _place(file: str, code: CodeType, instruction: int) -> Place:
    """Code objects of different files can be equal, so the file is part of the key."""
    line, end_line, column, end = next(
        itertools.islice(code.co_positions(), instruction // 2, None)
    )
    return Place(os.path.realpath(file), line or 0, column or 0, end_line or 0, end or 0)
