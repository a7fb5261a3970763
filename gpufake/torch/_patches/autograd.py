"""Lets the work on autograd's own threads be charged to the line that called `backward`."""

from __future__ import annotations

import functools
from typing import Any

import torch

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.sites import UNKNOWN_SITE, call_site
from gpufake.torch._state import state

_NO_THREAD = (
    "autograd counts devices once; call gpufake.install(), with the most GPUs that will be needed, "
    "before the first backward pass of the process"
)


def apply() -> None:
    run_backward = torch.autograd.graph._engine_run_backward

    @functools.wraps(run_backward)
    def noting_the_line(*args: Any, **kwargs: Any) -> Any:
        if (site := call_site()) is not UNKNOWN_SITE:
            state().backward = site, current().thread
        try:
            return run_backward(*args, **kwargs)
        except RuntimeError as error:
            if "device_ready_queues_" not in str(error):
                raise
        raise UnsupportedError("backward on this device", _NO_THREAD)

    torch.autograd.graph._engine_run_backward = noting_the_line
    torch.autograd._engine_run_backward = noting_the_line  # type: ignore[attr-defined]
