"""Lets a process report before it dies of a signal, and sees that the signal is never lost."""

from __future__ import annotations

import _thread
import ctypes
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

from gpufake_kernels import reminder
from gpufake_kernels.native import BuildError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def before_dying_of(
    number: int, last_act: Callable[[int], None], is_busy: Callable[[], bool], patience: int = 0
) -> None:
    """`last_act` waits until `is_busy` is false. A signal that the program handles is left alone.

    With `patience`, a main thread that runs no Python for that many seconds is killed.
    """
    if signal.getsignal(number) is not signal.SIG_DFL:
        return
    if threading.current_thread() is not threading.main_thread():
        return
    library = _reminder()
    _guard_forks()
    signal.signal(number, _Handler(last_act, is_busy, library))
    if library is not None:
        library.gpufake_remind(number, patience)


def interrupt_again() -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and every fake allocation has one.

    Sent again from this thread, it would land in the hook that reports that, and be dropped too.
    """
    _thread.start_new_thread(os.kill, (os.getpid(), signal.SIGINT))


def keep_interrupts() -> None:
    show = sys.unraisablehook

    def hook(details: sys.UnraisableHookArgs) -> None:
        interrupt_again() if isinstance(details.exc_value, KeyboardInterrupt) else show(details)

    sys.unraisablehook = hook


class _Handler:
    def __init__(
        self,
        last_act: Callable[[int], None],
        is_busy: Callable[[], bool],
        library: ctypes.PyDLL | None,
    ) -> None:
        self._last_act, self._is_busy, self._library = last_act, is_busy, library

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._library is not None:
            self._library.gpufake_acknowledge(number)
        if self._is_busy():
            _thread.start_new_thread(os.kill, (os.getpid(), number))
            return
        try:
            self._last_act(number)
        finally:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


@functools.cache
def _reminder() -> ctypes.PyDLL | None:
    try:
        return reminder.load()
    except BuildError:  # Only a signal that lands just before a wait is then missed.
        return None


@functools.cache
def _guard_forks() -> None:
    """Python drops a signal that reaches a new child while it still has our handler."""
    forking = threading.local()

    def hold() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def release() -> None:
        # Another thread may have registered these in the middle of this one's fork.
        if (mask := getattr(forking, "mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start_afresh() -> None:
        for number in STOP_SIGNALS:
            if isinstance(signal.getsignal(number), _Handler):
                signal.signal(number, signal.SIG_DFL)
        release()

    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=start_afresh)
