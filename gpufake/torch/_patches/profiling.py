"""PyTorch's profilers see the host only, since their GPU side needs a driver."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import torch
from torch._C._profiler import ProfilerActivity, ProfilerState

from gpufake.errors import UnsupportedError
from gpufake.machine.runtime import current
from gpufake.torch._supplying import assign, do_nothing

_LOADS_DRIVER = "it loads the real driver, whatever it records; it runs on the CPU wheel"
_HOST_ONLY = "PyTorch's profiler records no GPU activity here, and its CPU times are gpufake's own"


def apply() -> None:
    profiler = torch.autograd.profiler
    prepare = profiler.profile._prepare_trace

    @functools.wraps(prepare)
    def prepare_for_host(profile: Any) -> None:
        if Path(torch.__file__).with_name("lib").joinpath("libtorch_cuda.so").exists():
            raise UnsupportedError("torch.profiler on a CUDA wheel", _LOADS_DRIVER)
        if profile.use_device == "cuda":
            current().runtime.note("estimate", "note", _HOST_ONLY)
            profile.use_device = None
            profile.profiler_kind = ProfilerState.KINETO
            profile.kineto_activities = {ProfilerActivity.CPU}
        prepare(profile)  # type: ignore[no-untyped-call]

    assign(profiler.profile, _prepare_trace=prepare_for_host)
    assign(profiler.emit_nvtx, __enter__=lambda self: self, __exit__=do_nothing)
