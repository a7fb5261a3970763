"""A private folder in which the program's processes leave word for the supervisor.

Files outlast a crash, and still work after the program has closed its descriptors.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import pickle
import re
from dataclasses import dataclass, field
from typing import Any

from gpufake.analysis.findings import Finding
from gpufake.cli.usage import UsageError
from gpufake.report.failures import Failure, Frame
from gpufake.report.files import write_atomically
from gpufake.report.jobs import Place
from gpufake.report.model import Report
from gpufake.sites import UNKNOWN_SITE, Site, is_user_file, site_at

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_CHILD = "child-"
_BRIEF_BYTES = 1 << 16


@dataclass(frozen=True)
class Letter:
    """The worker's latest word."""

    report: Report
    #: The line that last took a device address, of those that have.
    exposure: Site | None
    place: Place = field(default_factory=Place)


@dataclass(frozen=True)
class ChildLetter:
    """A child process's latest word."""

    #: Where it first used the GPU, if it has.
    first_work: Site | None
    #: It has done work that its findings do not cover yet.
    is_at_work: bool
    #: What it found gpufake to lack.
    lacks: tuple[Finding, ...] = ()
    #: An out-of-memory error that it did not catch or, for a rank, any error.
    failure: Failure | None = None
    place: Place = field(default_factory=Place)
    #: Once it has ended.
    report: Report | None = None


_CUT_SHORT = pickle.dumps(ChildLetter(UNKNOWN_SITE, True))


@dataclass(frozen=True)
class Mailbox:
    folder: str

    @property
    def crash_path(self) -> str:
        """Where `faulthandler` dumps the stack."""
        return os.path.join(self.folder, "crash")

    def send(self, letter: Letter | UsageError, name: str = "letter") -> None:
        """Replace the last letter. If that fails, the report says that figures are missing."""
        with contextlib.suppress(OSError):
            write_atomically(os.path.join(self.folder, name), pickle.dumps(letter))

    def receive(self) -> Letter | None:
        """The last letter. A usage error that was sent instead is raised."""
        data = self._read("usage") or self._read("letter")
        letter: Letter | UsageError | None = pickle.loads(data) if data else None
        if isinstance(letter, UsageError):
            raise letter
        return letter

    def send_timeline(self, trace: dict[str, Any] | list[Any], child: str = "") -> None:
        """A child sends only its events."""
        with contextlib.suppress(OSError):
            text = json.dumps(trace, separators=(",", ":")) + "\n"
            write_atomically(os.path.join(self.folder, f"timeline{child}"), text.encode())

    def receive_timeline(self) -> bytes:
        """Of every process; empty if the worker's was not sent. They are too large to parse."""
        opening, bracket, rest = self._read("timeline").partition(b"[")
        names = sorted(glob.glob("timeline" + "[0-9a-f]" * 16, root_dir=self.folder))
        others = b"".join(self._read(name).strip()[1:-1] + b"," for name in names)
        return opening and opening + bracket + others + rest

    def send_from_child(self, name: str, letter: ChildLetter) -> None:
        """Replace that child's last letter. Children write at any time, and may outlive the run."""
        path = os.path.join(self.folder, _CHILD + name)
        try:
            write_atomically(path, pickle.dumps(letter))
        except OSError:
            with contextlib.suppress(OSError):  # An empty file still fits on a full disk.
                open(path, "wb").close()

    def has_child_at_work(self) -> bool:
        """A letter with a report is never that of one, and may be large."""
        names = glob.glob(f"{_CHILD}*", root_dir=self.folder)
        small = (n for n in names if os.path.getsize(os.path.join(self.folder, n)) < _BRIEF_BYTES)
        return any(self._letter(name).is_at_work for name in small)

    def _letter(self, name: str) -> ChildLetter:
        letter: ChildLetter = pickle.loads(self._read(name) or _CUT_SHORT)
        return letter

    def receive_from_children(self) -> list[ChildLetter]:
        names = sorted(glob.glob(f"{_CHILD}*", root_dir=self.folder))
        return sorted(map(self._letter, names), key=lambda each: each.place.began)

    def crash_frames(self) -> tuple[Frame, ...]:
        """The user's frames in the thread that crashed, outermost first."""
        dump = self._read("crash").decode("unicode_escape", "replace")
        return tuple(
            Frame(site_at(file, int(line)), function)
            for file, line, function in reversed(_DUMPED_FRAME.findall(_inside_program(dump)))
            if is_user_file(file)
        )

    def _read(self, name: str) -> bytes:
        try:
            with open(os.path.join(self.folder, name), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return b""


def _inside_program(dump: str) -> str:
    """Leaves out the launcher script, whose frame lies beyond the command line's own."""
    return dump.partition(f'File "{os.path.dirname(__file__)}{os.sep}')[0]
