"""Finds the line of the user's program that is running."""

from __future__ import annotations

import itertools
import linecache
import os
import sys
import sysconfig
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from types import CodeType, FrameType
from typing import Any

from gpufake.ids import Table


@dataclass(frozen=True, slots=True)
class Site:
    """One line of a program, which may be in a library that the program uses."""

    file: str
    line: int
    #: What events of this process call it. 0 is for no line.
    id: int = field(default=0, compare=False)
    #: For a line of an installed library, the innermost line of the user's own that led to it.
    caller: Site | None = None
    #: The user's lines that led to it when it first ran, innermost first.
    first_callers: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        own = f"{os.path.basename(self.file)}:{self.line}"
        return own if self.caller is None else f"{self.caller} > {own}"

    def to_dict(self) -> dict[str, Any]:
        own: dict[str, Any] = {"file": self.file, "line": self.line}
        return own if self.caller is None else own | {"caller": self.caller.to_dict()}

    def source(self) -> str:
        """The line's text; empty if it cannot be read."""
        if os.path.exists(self.file) and not os.path.isfile(self.file):
            return ""  # Reading a pipe again could wait for ever.
        return linecache.getline(self.file, self.line).strip().expandtabs(1)


UNKNOWN_SITE = Site("<unknown>", 0)
SITES: Table[Site] = Table()
SITES.define(0, UNKNOWN_SITE)
_ids = itertools.count(1)

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
# Libraries that only pass the user's call on. Any other library counts as part of the program.
_RELAYS = frozenset(
    {"numpy", "cupy", "cupyx", "numba", "numba_cuda", "torch", "triton", "gpufake_kernels"}
)
#: The names that Python and PyTorch give to code of their own that is in no file.
_UNSAVED = ("<frozen ", "<eval_with_key>")
_MAX_CODE_OBJECTS = 20_000
_MAX_CALLERS = 8
_LONG_LINE_TABLE = 16_384
_MAX_LONG_TABLES = 64

#: Compilers write code here, each ending in a separator. Add one before its code first runs.
generated_folders: set[str] = set()
#: A module of generated code may have a function of this name, from its lines to the user's.
ORIGIN_OF_LINE = "_gpufake_origin_of_line"

_sites: dict[tuple[str, int, Site | None], Site] = {}
# By id(code), since hashing a code object walks all of it. None marks code that is not the user's.
_lines_by_instruction: dict[int, dict[int, Site] | None] = {}
_pinned_code: list[CodeType] = []  # Keeps those ids from being reused.
# By id(code): the code, and the first of `co_lines` for each line.
_long_tables: dict[int, tuple[CodeType, list[tuple[int, int, int | None]]]] = {}


class _Thread(threading.local):
    fallback = UNKNOWN_SITE


_thread = _Thread()


@lru_cache(maxsize=4096)
def is_user_file(filename: str) -> bool:
    """Whether a frame in this file belongs in what users are shown."""
    if filename.startswith((_PACKAGE, *_UNSAVED, *generated_folders)):
        return False
    if (package := installed_package(filename)) is not None:
        return package not in _RELAYS
    return not filename.startswith(_STANDARD_LIBRARY)


@lru_cache(maxsize=4096)
def installed_package(filename: str) -> str | None:
    """The top-level package or module that a file in `site-packages` is part of."""
    for folder in _INSTALL_FOLDERS:
        _, found, inside = filename.rpartition(f"{os.sep}{folder}{os.sep}")
        if found:
            return inside.partition(os.sep)[0].removesuffix(".py")
    return None


def calling_library() -> str | None:
    """The installed library whose own code makes the current call, if one does.

    A relay's constructor counts as its caller.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        if not is_own_file(frame.f_code.co_filename) and frame.f_code.co_name != "__new__":
            return None
        frame = frame.f_back
    return None if frame is None else library_of(frame.f_code.co_filename)


def library_of(filename: str) -> str | None:
    """The installed package that a file is part of, unless that is the program itself."""
    package = installed_package(filename)
    program = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    return None if package == installed_package(program) else package


def is_own_file(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def site_at(
    file: str, line: int, caller: Site | None = None, frame: FrameType | None = None
) -> Site:
    if (site := _sites.get((file, line, caller))) is None:
        outer = tuple(itertools.islice(_callers_of(frame), _MAX_CALLERS)) if frame else ()
        site = Site(file, line, next(_ids), caller, outer)
        SITES.define(site.id, site)
    return _sites.setdefault((file, line, caller), site)


def innermost_of(stack: Iterable[tuple[str, int | None]]) -> Site | None:
    """As `call_site` does, for files and lines that are given innermost first."""
    lines = (site_at(file, line or 0) for file, line in stack if is_user_file(file))
    if (first := next(lines, None)) is None or is_users_own(first):
        return first
    return called_from(first, next(filter(is_users_own, lines), None) or _own_line())


def _own_line() -> Site | None:
    running = call_site()
    return running if running.id and is_users_own(running) else running.caller


def _callers_of(frame: FrameType) -> Iterator[tuple[str, int]]:
    outer = None if installed_package(frame.f_code.co_filename) else frame.f_back
    while outer is not None:
        if is_user_file(file := outer.f_code.co_filename) and installed_package(file) is None:
            yield file, _line_number(outer)
        outer = outer.f_back


def users_stack() -> tuple[tuple[str, int], ...]:
    """The innermost of the user's lines that are running."""
    found: list[tuple[str, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < _MAX_CALLERS:
        if is_user_file(frame.f_code.co_filename):
            found.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(found)


def call_site() -> Site:
    """The innermost line of the program."""
    return _find_site()


def _walk_stack() -> Site:
    frame, innermost = sys._getframe(1).f_back, None
    while frame is not None:
        try:
            known = _lines_by_instruction[id(frame.f_code)]
        except KeyError:
            known = _classify(frame.f_code)
        if known is not None and (line := known.get(frame.f_lasti) or line_of(frame)):
            known[frame.f_lasti] = line
            if is_users_own(line):
                return line if innermost is None else called_from(innermost, line)
            innermost = innermost or line
        frame = frame.f_back
    return called_from(innermost, None)


_find_site = _walk_stack


def find_sites_with(walk_stack: Callable[[], Site]) -> None:
    """Compiled code does the same walk faster."""
    global _find_site
    _find_site = walk_stack


def is_users_own(line: Site) -> bool:
    return installed_package(line.file) is None


def called_from(line: Site | None, caller: Site | None) -> Site:
    """What the stack lacks comes from the line that this thread is charged to."""
    charged = _thread.fallback
    if line is None:
        return charged
    if caller is None and charged is not UNKNOWN_SITE:
        caller = charged if is_users_own(charged) else charged.caller
    return site_at(line.file, line.line, caller)


def has_lines(code: CodeType) -> bool:
    return is_user_file(code.co_filename) or code.co_filename.startswith((*generated_folders,))


def line_of(frame: FrameType) -> Site | None:
    if is_user_file(file := frame.f_code.co_filename):
        if _is_made_by_a_library(frame):
            return None
        return site_at(file, _line_number(frame), frame=frame)
    origin_of = frame.f_globals.get(ORIGIN_OF_LINE)
    return None if origin_of is None else origin_of(_line_number(frame))


def _line_number(frame: FrameType) -> int:
    """`f_lineno` scans the line table, which would take quadratic time in a long script."""
    code = frame.f_code
    if len(code.co_linetable) < _LONG_LINE_TABLE:
        return frame.f_lineno or 0
    if (found := _long_tables.get(id(code))) is None:
        if len(_long_tables) >= _MAX_LONG_TABLES:
            _long_tables.clear()
        runs = itertools.groupby(code.co_lines(), itemgetter(2))
        found = _long_tables[id(code)] = code, [next(ranges) for _, ranges in runs]
    return found[1][bisect_right(found[1], frame.f_lasti, key=itemgetter(0)) - 1][2] or 0


def _is_made_by_a_library(frame: FrameType) -> bool:
    """Code from `eval` or `exec` has no file to say whose it is, so its caller says."""
    if not frame.f_code.co_filename.startswith("<") or frame.f_back is None:
        return False
    if frame.f_globals.get("__name__") == "__main__":
        return False
    return installed_package(frame.f_back.f_code.co_filename) in _RELAYS


def charge_thread_to(site: Site) -> None:
    """The line for this thread's work whenever none of the user's code is on its stack."""
    _thread.fallback = site


def _classify(code: CodeType) -> dict[int, Site] | None:
    if len(_pinned_code) >= _MAX_CODE_OBJECTS:
        _lines_by_instruction.clear()
        _pinned_code.clear()
    _pinned_code.append(code)
    return _lines_by_instruction.setdefault(id(code), {} if has_lines(code) else None)


def is_hashed_by_program() -> bool:
    """In a `__hash__`: whether the container is the program's, and not one of gpufake's own."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        if code.co_filename.startswith(_PACKAGE):
            return False
        # A dataclass's generated method has no file to say whose it is.
        if code.co_name != "__hash__" and is_user_file(code.co_filename):
            return True
        frame = frame.f_back
    return False


def program_stack_level() -> int:
    """The `stacklevel` that makes the caller's warning point at the user's line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and not is_user_file(frame.f_code.co_filename):
        level, frame = level + 1, frame.f_back
    return level
