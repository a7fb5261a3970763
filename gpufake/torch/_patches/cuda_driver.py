"""What would reach the CUDA driver: harmless calls do nothing, and the rest is refused by name."""

from __future__ import annotations

import itertools
import os
import re
from enum import IntEnum
from pathlib import Path
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import torch

from gpufake.machine.driver.queries import NOT_KNOWN, clock_megahertz, used_bytes
from gpufake.machine.gpu import Gpu
from gpufake.torch._patches.cuda_memory import memory_info
from gpufake.torch._state import state
from gpufake.torch._supplying import assign, do_nothing, refusal, supply

_NOT_IN_PROFILE = ("memory_usage", "power_draw", "temperature", "utilization")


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
    # A CUDA wheel lists the architectures that it was built for without asking the driver.
    for name in {*re.findall(r"\ndef (_cuda_\w+)", text), *bound} - {"_cuda_getArchFlags"}:
        if name.startswith("_cuda_") and isinstance(bound.get(name, len), BuiltinFunctionType):
            supply("", **{name: refusal(f"torch._C.{name}")})


def _gpu(device: Any) -> Gpu:
    index = torch.cuda._utils._get_device_index(device, optional=True)
    state().check_device(index)
    return state().runtime.gpus[index]


def _list_processes(device: Any = None) -> str:
    gpu = _gpu(device)
    megabytes = used_bytes(gpu) / 2**20
    return f"GPU:{gpu.index}\nprocess {os.getpid():>10d} uses {megabytes:>12.3f} MB GPU memory"


def _answer_without_nvml() -> None:
    """PyTorch's own functions need pynvml, which need not be installed."""
    assign(
        torch.cuda,
        clock_rate=lambda device=None: clock_megahertz(_gpu(device)),
        device_memory_used=lambda device=None: used_bytes(_gpu(device)),
        list_gpu_processes=_list_processes,
    )
    assign(torch.cuda.memory, list_gpu_processes=_list_processes)
    for name in _NOT_IN_PROFILE:
        setattr(torch.cuda, name, refusal(f"torch.cuda.{name}", NOT_KNOWN))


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
    assign(torch.cuda, _cudart=runtime)
    assign(torch.cuda.nvtx, _nvtx=_Ranges())
    _answer_without_nvml()
    assign(
        torch.cuda.CUDAPluggableAllocator, __new__=refusal("torch.cuda.CUDAPluggableAllocator", "")
    )
