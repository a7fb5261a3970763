"""Gives each machine a current device and current streams of its own. The shim holds one set."""

from __future__ import annotations

import ctypes

from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.torch._loading import shim

_MAX_DEVICES = 64  # As in shim.cpp.


def _new_selection() -> ctypes.Array[ctypes.c_int64]:
    """A device, then a stream for each device."""
    return (ctypes.c_int64 * (1 + _MAX_DEVICES))()


def _switch(previous: Runtime | None, following: Runtime | None) -> None:
    if previous is not None:
        shim.gpufake_save_selection(previous.local.context.extension(_new_selection))
    shim.gpufake_restore_selection(
        following.local.context.extension(_new_selection) if following else _new_selection()
    )


def apply() -> None:
    ACTIVE.switch_listeners.append(_switch)
