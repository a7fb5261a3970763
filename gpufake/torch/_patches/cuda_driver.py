"""What would reach the CUDA driver: harmless calls do nothing, and the rest is refused by name."""

from __future__ import annotations

import itertools
import re
from enum import IntEnum
from pathlib import Path
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import torch

from gpufake.torch._patches.cuda_memory import memory_info
from gpufake.torch._supplying import assign, do_nothing, refusal, supply

_NEED_NVML = (
    "clock_rate",
    "device_memory_used",
    "list_gpu_processes",
    "memory_usage",
    "power_draw",
    "temperature",
    "utilization",
)


class _Status(IntEnum):
    success = 0


class _Runtime:
    """In the place of `torch.cuda.cudart()`."""

    cudaError = _Status
    cudaMemGetInfo = staticmethod(memory_info)
    cudaProfilerStart = cudaProfilerStop = staticmethod(lambda: _Status.success)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return refusal(f"torch.cuda.cudart().{name}")


class _Ranges:
    """NVTX with no profiler attached."""

    def __init__(self) -> None:
        self._depth = 0
        self._identities = itertools.count(1)

    def rangePushA(self, message: str) -> int:
        self._depth += 1
        return self._depth - 1

    def rangePop(self) -> int:
        if not self._depth:
            return -1
        self._depth -= 1
        return self._depth

    def rangeStartA(self, message: str) -> int:
        return next(self._identities)

    rangeEnd = markA = deviceRangeStart = deviceRangeEnd = staticmethod(do_nothing)


def _refuse_other_bindings() -> None:
    """Those that no patch supplies. A CPU wheel lacks them, but declares them all the same."""
    declarations = Path(torch.__file__).with_name("_C") / "__init__.pyi"
    text = declarations.read_text(encoding="utf-8") if declarations.is_file() else ""
    bound = vars(torch._C)
    for name in {*re.findall(r"\ndef (_cuda_\w+)", text), *bound}:
        if name.startswith("_cuda_") and isinstance(bound.get(name, len), BuiltinFunctionType):
            supply("", **{name: refusal(f"torch._C.{name}")})


def apply() -> None:
    cudnn = SimpleNamespace(benchmark_limit=10)
    supply(
        "_cuda_",
        get_cudnn_benchmark_limit=lambda: cudnn.benchmark_limit,
        set_cudnn_benchmark_limit=lambda limit: assign(cudnn, benchmark_limit=limit),
        tunableop_is_enabled=lambda: False,
    )
    _refuse_other_bindings()
    runtime = _Runtime()
    assign(torch._C, _cudart=runtime)
    assign(torch.cuda, _cudart=runtime, _compile_kernel=refusal("torch.cuda._compile_kernel"))
    for loader in ("_get_cuda_library", "_get_nvrtc_library"):
        setattr(torch.cuda._utils, loader, refusal("compiling or launching a kernel by hand"))
    assign(torch.cuda.nvtx, _nvtx=_Ranges())
    for name in _NEED_NVML:
        setattr(torch.cuda, name, refusal(f"torch.cuda.{name}"))
    assign(torch.cuda, _get_pynvml_handler=refusal("NVML"))
    assign(torch.cuda.memory, list_gpu_processes=torch.cuda.list_gpu_processes)
    for kind in (torch.cuda.MemPool, torch.cuda.CUDAPluggableAllocator):
        assign(kind, __new__=refusal(f"torch.cuda.{kind.__name__}", ""))
