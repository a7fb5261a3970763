"""Inductor chooses between kernels by timing them. Here it gets the cost model's times.

A trial is kept out of the log and the allocator. Otherwise the first run of a program would have
other figures than the second, which finds the choice in the cache.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from gpufake.analysis.cost.families import predict
from gpufake.machine.computation import skipping_large_results
from gpufake.machine.events import Launch
from gpufake.machine.gpu import Gpu
from gpufake.machine.log import Log
from gpufake.machine.runtime import current
from gpufake.machine.streams import Stream
from gpufake.meta.storage import Cause, Storage, storage_ids
from gpufake.torch._loading import shim
from gpufake.torch._state import TorchContext, enter
from gpufake.torch._supplying import assign, replacing_everywhere, wrap

_SPACING = 1 << 40
#: Above every device's addresses.
_addresses = itertools.count(1 << 62, _SPACING)
_NOT_COMPUTED = Cause("an input of Inductor's autotuning", "only its time matters")


class _Unrecorded:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def allocate(self, nbytes: Any, stream: Stream, *_: object) -> Storage:
        if not nbytes:
            return self._gpu.empty_storage()
        storage = Storage()
        storage.id, storage.device, storage.nbytes = next(storage_ids), self._gpu, nbytes
        storage.address = storage.segment = next(_addresses)
        storage.cause = _NOT_COMPUTED
        return storage


@contextlib.contextmanager
def trial() -> Iterator[TorchContext]:
    context = enter(shim.gpufake_current_device())
    log, allocators, capturing = context.log, context.allocators, context.capturing
    workspaces, host = dict(context.state.workspaces), current()
    was_on_trial, host.is_on_trial = host.is_on_trial, True
    context.log, context.capturing, context.allocator = Log(), {}, None
    context.log.chunk_size = sys.maxsize
    context.allocators = [_Unrecorded(gpu) for gpu in context.runtime.installed]
    try:
        with skipping_large_results():
            yield context
    finally:
        assign(context, log=log, allocators=allocators, capturing=capturing, allocator=None)
        host.is_on_trial = was_on_trial
        context.state.workspaces.clear()
        context.state.workspaces.update(workspaces)


def _in_trial(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    with trial():
        return function(*args, **options)


def _milliseconds(benchmarker: Any, work: Callable[[], object], *_: Any, **options: Any) -> Any:
    with trial() as context:
        work()
        log = context.log
        plans = [log.tables.plans[each.plan] for each in log.events if type(each) is Launch]
    total = 1e3 * sum(predict(plan, context.gpu.profile).seconds for plan in plans)
    return [total] if options.get("return_mode") == "all" else total


def patch_benchmarking(module: ModuleType) -> None:
    for kind in vars(module).values():
        if isinstance(kind, type) and issubclass(kind, module.Benchmarker):
            assign(kind, benchmark_gpu=_milliseconds, benchmark_gpu_with_cuda_graph=_milliseconds)


def patch_rates(utilities: ModuleType) -> None:
    """For Inductor's own estimates. It would ask nvidia-smi about a GPU that it does not know."""

    def teraflops(dtype: torch.dtype) -> float:
        is_tf32 = dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        name = "tf32" if is_tf32 else str(dtype).removeprefix("torch.")
        return current().gpu.profile.peak_flops(name, matmul=True) / 1e12

    with replacing_everywhere(utilities, "get_device_tflops", "get_gpu_dram_gbps"):
        assign(
            utilities,
            get_device_tflops=teraflops,
            get_gpu_dram_gbps=lambda: current().gpu.profile.memory_bandwidth / 1e9,
        )


#: By module, the functions that work on the GPU while a graph is compiled: to pad products, to fold
#: constants, to trace patterns, and to make inputs for autotuning.
TRIALS: dict[str, list[tuple[str | None, str]]] = {
    "torch._inductor.fx_passes.joint_graph": [(None, "joint_graph_passes")],
    "torch._inductor.fx_passes.post_grad": [(None, "lazy_init")],
    "torch._inductor.select_algorithm": [
        ("AlgorithmSelectorCache", "benchmark_in_current_process")
    ],
    "torch._inductor.codegen.wrapper": [
        ("PythonWrapperCodegen", "generate_and_run_autotune_block")
    ],
    "torch._inductor.codegen.triton": [
        ("TritonScheduling", "benchmark_codegened_module"),
        ("TritonScheduling", "benchmark_combo_kernel"),
    ],
}


def patch_trials(module: ModuleType) -> None:
    for owner, name in TRIALS[module.__name__]:
        holder = module if owner is None else getattr(module, owner)
        with replacing_everywhere(holder, name):
            wrap(holder, name, _in_trial)
