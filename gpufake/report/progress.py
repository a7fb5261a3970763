"""A progress bar on standard error. Where that is no terminal, it prints an occasional line."""

from __future__ import annotations

import sys
import time
from types import TracebackType
from typing import Self

_WIDTH = 30
_TERMINAL_INTERVAL = 0.1
_LOG_INTERVAL = 15.0


class Progress:
    def __init__(self, label: str, total: int) -> None:
        self._label = label
        self._total = total
        self._done = 0
        self._is_terminal = sys.stderr.isatty()
        self._interval = _TERMINAL_INTERVAL if self._is_terminal else _LOG_INTERVAL
        self._start = self._last_drawn = time.monotonic()

    def advance(self) -> None:
        self._done += 1
        now = time.monotonic()
        if now - self._last_drawn < self._interval:
            return
        self._last_drawn = now
        share = min(self._done / self._total, 1)
        bar = ("#" * round(share * _WIDTH)).ljust(_WIDTH, "-")
        left = (now - self._start) * (1 - share) / share
        line = f"{self._label} [{bar}] {self._done:,}/{self._total:,}, {left:.0f} s left"
        sys.stderr.write(f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n")
        sys.stderr.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._is_terminal:
            sys.stderr.write("\r\x1b[K")
