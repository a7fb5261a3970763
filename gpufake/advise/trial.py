"""What one run is asked to do differently, and how each of its processes does that."""

from __future__ import annotations

import contextlib
import io
import linecache
import os
import sys
import tokenize
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import IO

import msgspec
from msgspec import Struct

from gpufake.machine.settings import Settings
from gpufake.torch._survey.notes import AnyNote, Loaded

#: startup/sitecustomize.py looks for this too.
VARIABLE = "GPUFAKE_TRIAL"
_RUN_SCRIPT = """import os, runpy, sys
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")"""


class Splice(Struct, frozen=True, order=True, array_like=True):
    """Puts `text` in the place of a range of the characters that `read_source` gives."""

    file: str
    start: int
    end: int
    #: Of several insertions at one place, the lowest comes first.
    rank: int
    text: str


class Trial(Struct, frozen=True, omit_defaults=True):
    splices: tuple[Splice, ...] = ()
    environment: dict[str, str] = {}
    #: Whether to note what the program does.
    surveys: bool = False
    #: In place of the GPU's own.
    memory_bytes: int | None = None
    #: The file that the run's processes add their notes to.
    notes: str = ""

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


def read_source(file: str) -> str:
    with tokenize.open(file) as source:
        return source.read()


def spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces: list[str] = []
    done = 0
    for splice in sorted(set(splices)):
        pieces += text[done : splice.start], splice.text
        done = max(done, splice.end)
    return "".join(pieces) + text[done:]


def begin(document: str, notes: str, settings: Settings) -> Settings:
    """In `gpufake run`, before it forks. Returns the settings for the trial's machine."""
    trial = msgspec.structs.replace(msgspec.json.decode(document, type=Trial), notes=notes)
    os.environ.update(trial.environment, **{VARIABLE: trial.to_json()})
    _overlay_sources()
    memory_bytes = trial.memory_bytes or settings.gpu.memory_bytes
    return replace(settings, gpu=replace(settings.gpu, memory_bytes=memory_bytes))


def join() -> None:
    """In a Python that the program starts, before that reads its script."""
    _overlay_sources()
    if os.path.realpath(sys.argv[0]) in _edited_files():
        # The interpreter would read the script with no help from Python code.
        flags = sys.orig_argv[: -len(sys.argv)]
        os.execv(sys.executable, [*flags, "-c", _RUN_SCRIPT, *sys.argv])


@cache
def current() -> Trial:
    """Outside `gpufake advise`, one that changes nothing."""
    return msgspec.json.decode(os.environ.get(VARIABLE, "{}"), type=Trial)


def _edited_source(path: str) -> str | None:
    """None if the trial leaves that file alone."""
    if (file := os.path.realpath(path)) not in _edited_files():
        return None
    text = spliced(read_source(file), (each for each in current().splices if each.file == file))
    # Triton and TorchScript read functions' sources. With no time, the entry is never refreshed.
    name = os.path.join(os.getcwd(), path)
    linecache.cache[name] = len(text), None, io.StringIO(text).readlines(), name
    write(Loaded(file))
    return text


@cache
def write(note: AnyNote) -> None:
    """Once, and at once, so that any ending keeps it."""
    with contextlib.suppress(OSError), open(current().notes, "ab", buffering=0) as file:
        file.write(msgspec.json.encode(note) + b"\n")


def read_notes(data: bytes) -> list[AnyNote]:
    """Ranks repeat each other, and a killed process may have left half a line."""
    lines = dict.fromkeys(data.split(b"\n")[:-1])
    return list(map(msgspec.json.Decoder(AnyNote).decode, lines))


@cache
def _edited_files() -> frozenset[str]:
    return frozenset(each.file for each in current().splices)


def _overlay_sources() -> None:
    """For imports, which then pass over any cached bytecode, and for scripts."""
    if not _edited_files():
        return
    get_code, open_code = SourceFileLoader.get_code, io.open_code

    def get_edited_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if (text := _edited_source(loader.path)) is None:
            return get_code(loader, fullname)
        return compile(text, loader.path, "exec", dont_inherit=True)

    def open_edited_code(path: str) -> IO[bytes]:
        if (text := _edited_source(path)) is None:
            return open_code(path)
        with tokenize.open(path) as original:
            return io.BytesIO(text.encode(original.encoding))

    SourceFileLoader.get_code = get_edited_code  # type: ignore[assignment]
    io.open_code = open_edited_code
