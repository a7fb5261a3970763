"""Gives each machine a current device and current streams of its own. The shim holds one set."""

from __future__ import annotations

import ctypes
from typing import Any

import torch
from torch.nn.parallel import _functions

from gpufake.machine.runtime import ACTIVE, Runtime
from gpufake.torch._loading import shim

_MAX_DEVICES = 64  # As in shim.cpp.


def _cached_streams() -> dict[str, Any]:
    return {}


def _new_selection() -> ctypes.Array[ctypes.c_int64]:
    """A device, then a stream for each device."""
    return (ctypes.c_int64 * (1 + _MAX_DEVICES))()


def _switch(previous: Runtime | None, following: Runtime | None) -> None:
    # PyTorch keeps streams here for good. On another machine, their ids would be the program's own.
    for owner, name in ((torch.cuda.graph, "default_capture_stream"), (_functions, "_streams")):
        if previous is not None:
            previous.extension(_cached_streams)[name] = getattr(owner, name, None)
        setattr(owner, name, following and following.extension(_cached_streams).get(name))
    if previous is not None:
        shim.gpufake_save_selection(previous.local.context.extension(_new_selection))
    shim.gpufake_restore_selection(
        following.local.context.extension(_new_selection) if following else _new_selection()
    )


def apply() -> None:
    ACTIVE.switch_listeners.append(_switch)
