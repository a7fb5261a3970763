"""Finds a program's processes, and ends those that it leaves behind. This needs Linux."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02
#: The signal that each round sends, and how long it then waits.
_ROUNDS = ((signal.SIGTERM, 1.0), (signal.SIGKILL, 5.0))
#: The first lasts this long while a process is still to hand its report over.
_REPORTING_SECONDS = 60.0
# It cleans up after the program, and ends by itself once the others have.
_CLEANER = "multiprocessing.resource_tracker"


class Descendants:
    """Make it before the program starts."""

    def __init__(self) -> None:
        # A shell that execs this process leaves it children of its own, such as `2> >(tee log)`.
        self._strangers = _descendants(os.getpid())
        #: gpufake's own.
        self.ignored: set[int] = set()
        if sys.platform == "linux":
            # Orphans then become this process's children, even from a session of their own.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def end(self, is_reporting: Callable[[], bool] = bool) -> None:
        import psutil

        for number, seconds in _ROUNDS:
            told: set[psutil.Process] = set()
            start = time.monotonic()
            while alive := self._alive():
                is_patient = number == signal.SIGTERM and is_reporting()
                if time.monotonic() - start > (_REPORTING_SECONDS if is_patient else seconds):
                    break
                for process in alive - told:
                    with contextlib.suppress(psutil.Error):
                        if _CLEANER not in " ".join(process.cmdline()):
                            process.send_signal(number)
                told |= alive
                time.sleep(_POLL_SECONDS)

    def programs(self) -> dict[int, int]:
        """The parent of each of the program's processes."""
        return {each["pid"]: each["ppid"] for each in self._details()}

    def activity(self) -> tuple[float, bool]:
        """The CPU time that they have had, and whether any wants more just now."""
        details = list(self._details())
        is_running = any(each["status"] in ("running", "disk-sleep") for each in details)
        return sum(sum(each["cpu_times"][:2]) for each in details), is_running

    def _details(self) -> Iterator[dict[str, Any]]:
        """It reaps nothing, so the worker may still be running."""
        import psutil

        found = set(psutil.Process().children(recursive=True)) - self._strangers
        for process in found:
            with contextlib.suppress(psutil.Error):
                each = process.as_dict(["pid", "ppid", "status", "cpu_times", "cmdline"])
                is_helper = each["pid"] in self.ignored or _CLEANER in " ".join(
                    each["cmdline"] or ()
                )
                if not is_helper and each["status"] != "zombie" and each["cpu_times"]:
                    yield each

    def _alive(self) -> set[psutil.Process]:
        own = _descendants(os.getpid())
        theirs = (_descendants(stranger.pid) for stranger in self._strangers & own)
        return own.difference(self._strangers, *theirs)


def kill_with_descendants(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        first = psutil.Process(pid)
        for process in (first, *first.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                if _CLEANER not in " ".join(process.cmdline()):
                    process.kill()


def _descendants(pid: int) -> set[psutil.Process]:
    """This process's children that have ended are reaped."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return set()
    import psutil  # Most runs start with no children, and need not wait for it to load.

    try:
        return set(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return set()
