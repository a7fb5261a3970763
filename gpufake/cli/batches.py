"""What the commands that make many runs share: stopping at a signal, and a line of progress."""

from __future__ import annotations

import contextlib
import shutil
import signal
import sys

from gpufake.report.formatting import plain_line

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interruption:
    """The first signal stops the runs. Later ones are dropped, or they would cost the results."""

    def __init__(self) -> None:
        self.number: int = signal.SIGINT
        self._is_armed = True

    def __enter__(self) -> None:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._stop)

    def __exit__(self, *exception: object) -> None:
        self._is_armed = False

    def _stop(self, number: int, frame: object) -> None:
        if self._is_armed:
            self._is_armed, self.number = False, number
            raise KeyboardInterrupt


def show_progress(line: str) -> None:
    """One line on a terminal, and nothing in a log. An empty one clears it."""
    if sys.stderr is not None and sys.stderr.isatty():
        line = plain_line(line, shutil.get_terminal_size().columns - 1)
        with contextlib.suppress(OSError):  # The terminal may have hung up.
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
