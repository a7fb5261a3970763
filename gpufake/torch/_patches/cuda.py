"""`torch.cuda`, rebuilt on the shim's device."""

from __future__ import annotations

import torch

from gpufake.torch._loading import shim
from gpufake.torch._state import state


def apply() -> None:
    C = torch._C
    C._cuda_getDeviceCount = lambda: len(state().allocators)
    C._cuda_getDevice = lambda: shim.gpufake_current_device()
    C._cuda_isInBadFork = lambda: False
    torch.cuda._initialized = True
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: len(state().allocators)
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    torch.cuda.default_generators = tuple(torch.Generator(f"cuda:{i}") for i in range(2))
    C._cuda_getCurrentRawStream = lambda device: shim.gpufake_current_stream(device)
