"""PyTorch's profilers see the host only, since their GPU side needs a driver."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._C._profiler import ProfilerActivity, ProfilerState

from gpufake.machine.runtime import current
from gpufake.torch._loading import shim
from gpufake.torch._supplying import assign, do_nothing

_HOST_ONLY = "PyTorch's profiler records no GPU activity here, and its CPU times are gpufake's own"


def apply() -> None:
    profiler = torch.autograd.profiler
    prepare = profiler.profile._prepare_trace

    @functools.wraps(prepare)
    def prepare_for_host(profile: Any) -> None:
        if profile.use_device == "cuda":
            current().runtime.note("estimate", "note", _HOST_ONLY)
            profile.use_device = None
            profile.profiler_kind = ProfilerState.KINETO
            profile.kineto_activities = {ProfilerActivity.CPU}
        # Kineto starts CUPTI, whatever is asked of it, if PyTorch has a GPU.
        shim.gpufake_hide_devices(True)
        try:
            prepare(profile)
        finally:
            shim.gpufake_hide_devices(False)

    assign(profiler.profile, _prepare_trace=prepare_for_host)
    assign(profiler.emit_nvtx, __enter__=lambda self: self, __exit__=do_nothing)
