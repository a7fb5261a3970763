"""Finds and ends the processes that a program leaves when it is cut short. This needs Linux."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02
#: The signal that each round sends, and how long it then waits.
_ROUNDS = ((signal.SIGTERM, 1.0), (signal.SIGKILL, 5.0))
# It cleans up after the program, and ends by itself once the others have.
_CLEANER = "multiprocessing.resource_tracker"


class Descendants:
    """Make it before the program starts."""

    def __init__(self) -> None:
        # A shell that execs this process leaves it children of its own, such as `2> >(tee log)`.
        self._strangers = _descendants(os.getpid())
        if sys.platform == "linux":
            # Orphans then become this process's children, even from a session of their own.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def end(self) -> None:
        import psutil

        for number, seconds in _ROUNDS:
            told: set[psutil.Process] = set()
            end = time.monotonic() + seconds
            while (alive := self._alive()) and time.monotonic() < end:
                for process in alive - told:
                    with contextlib.suppress(psutil.Error):
                        if _CLEANER not in " ".join(process.cmdline()):
                            process.send_signal(number)
                told |= alive
                time.sleep(_POLL_SECONDS)

    def _alive(self) -> set[psutil.Process]:
        own = _descendants(os.getpid())
        theirs = (_descendants(stranger.pid) for stranger in self._strangers & own)
        return own.difference(self._strangers, *theirs)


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
