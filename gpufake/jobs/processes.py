"""A process that, with its descendants, does not outlive the one that started it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

#: How long a process has to tidy up, between SIGTERM and SIGKILL.
_GRACE_SECONDS = 2
# `read` returns when the owner's end of the pipe closes, even if the owner was killed.
_GUARD = f'read _; kill -s TERM -- "-$0" && sleep {_GRACE_SECONDS} && kill -s KILL -- "-$0"'

# Files in the working folder must not shadow gpufake's imports. -P would see to that, but would
# also keep the script's folder off the program's path. `gpufake run` replaces the inert entry.
_START = """import sys
if not sys.flags.safe_path: sys.path[0] = sys.executable
from {} import main
sys.exit(main())"""


def python_command(module: str) -> list[str]:
    """Calls the `main` of one of gpufake's modules."""
    return [sys.executable, "-c", _START.format(module)]


class ProcessGroup(ABC):
    """It has a session of its own, so Ctrl-C goes to the owner alone, which then calls `end`."""

    pid: int
    returncode: Any
    _guard: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def wait(self, timeout: float | None = None) -> int: ...

    def ends_within(self, seconds: float) -> bool:
        try:
            self.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        return True

    def end(self, gently: bool = False) -> None:
        if gently and not self.ends_within(0):
            self._signal_group(signal.SIGTERM)
            self.ends_within(_GRACE_SECONDS)
        self._signal_group(signal.SIGKILL)
        self.wait()
        if self._guard is not None:
            with self._guard:
                self._guard.kill()

    def _guard_group(self) -> None:
        try:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, str(self.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            self.end()
            raise

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


class OwnedProcess(subprocess.Popen[bytes], ProcessGroup):
    def __init__(self, arguments: Sequence[str], **options: Any) -> None:
        super().__init__(arguments, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        self._guard_group()
