"""Checks that the estimates of PyTorch's hidden memory are not below a real GPU's figures.

    python ci/estimates_check.py [--rehearse] REPORT.json

Each side measures, in a process of its own, the CUDA context, one NCCL communicator, and what
cuDNN takes beyond a call's results. A rehearsal has no GPU, so it only runs gpufake's side.
"""

from __future__ import annotations

import itertools
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from both_sides import measured_on_both_sides

#: An estimate fails if the real figure exceeds it by this share and these bytes together.
TOLERANCE, SLACK_BYTES = 0.25, 32 * 2**20
#: The input's shape, the output's channels, the kernel's size, the stride and the groups.
CONVOLUTIONS = {
    "stem": ((64, 3, 224, 224), 64, 7, 2, 1),
    "wide image": ((8, 128, 256, 256), 128, 3, 1, 1),
    "many channels": ((128, 512, 14, 14), 512, 3, 1, 1),
    "pointwise": ((64, 256, 56, 56), 64, 1, 1, 1),
    "strided": ((64, 128, 56, 56), 256, 3, 2, 1),
    "grouped": ((64, 128, 56, 56), 128, 3, 1, 32),
    "depthwise": ((64, 96, 56, 56), 96, 7, 1, 96),
    "volume": ((2, 32, 64, 64, 64), 32, 3, 1, 1),
}
_Calls = Iterator[tuple[str, Callable[[], object]]]


def convolutions() -> _Calls:
    import torch

    choices = (CONVOLUTIONS.items(), ("float16", "tf32", "float32"), ("planar", "channels last"))
    for (name, (shape, channels, size, stride, groups)), kind, layout in itertools.product(
        *choices
    ):
        axes = len(shape) - 2
        form = torch.channels_last if axes == 2 else torch.channels_last_3d
        x, weight = (
            torch.empty(
                each,
                dtype=torch.float16 if kind == "float16" else torch.float32,
                device="cuda",
                memory_format=torch.contiguous_format if layout == "planar" else form,
            )
            for each in (shape, (channels, shape[1] // groups, *[size] * axes))
        )
        torch.backends.cudnn.allow_tf32 = kind == "tf32"
        geometry = ([stride] * axes, [size // 2] * axes, [1] * axes, False, [0] * axes, groups)
        forward = partial(torch.ops.aten.convolution, x, weight, None, *geometry)
        backward = partial(
            torch.ops.aten.convolution_backward, forward(), x, weight, None, *geometry
        )
        label = f"{name}, {kind}, {layout}"
        yield f"{label}, forward", forward
        yield f"{label}, input's gradient", partial(backward, [True, False, False])
        yield f"{label}, weight's gradient", partial(backward, [False, True, False])


def recurrent_networks() -> _Calls:
    import torch

    x = torch.zeros(256, 64, 512, device="cuda")
    for kind in (torch.nn.LSTM, torch.nn.GRU):
        network = kind(512, 512, 2, bidirectional=True, device="cuda")
        yield f"{kind.__name__}, inference", partial(torch.no_grad()(network.eval()), x)
        yield f"{kind.__name__}, forward", partial(network.train(), x)
        total = network(x)[0].sum()
        yield f"{kind.__name__}, backward", partial(total.backward, retain_graph=True)


def passing_bytes(call: Callable[[], object]) -> int:
    """The most that the call holds, beyond what it returns."""
    import torch

    torch.cuda.reset_peak_memory_stats()
    _results = call()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def outside_bytes() -> int:
    """It counts other processes too, so the GPU must be idle."""
    import torch

    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def measure() -> None:
    import torch
    import torch.distributed as distributed

    x = torch.ones(64, 64, device="cuda")
    x = x @ x
    figures = {"the context": outside_bytes()}
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    distributed.all_reduce(x)
    figures["NCCL, on one rank"] = outside_bytes() - figures["the context"]
    distributed.destroy_process_group()
    for name, call in itertools.chain(convolutions(), recurrent_networks()):
        figures[name] = passing_bytes(call)
    print(json.dumps(figures))


def too_low(ours: dict[str, int], real: dict[str, int]) -> list[str]:
    return [name for name in real if real[name] > ours[name] * (1 + TOLERANCE) + SLACK_BYTES]


def judge(sides: dict[str, Any]) -> int:
    ours, real = sides["gpufake"], sides.get("gpu", {})
    for name, nbytes in ours.items():
        measured = f", the GPU {real[name] / 2**20:.1f}" if real else ""
        print(f"{name}: gpufake {nbytes / 2**20:.1f} MiB{measured}")
    if ratios := [ours[name] / nbytes for name, nbytes in real.items() if nbytes > SLACK_BYTES]:
        print(f"The median estimate is {statistics.median(ratios):.2f} times the real figure.")
    for name in (failures := too_low(ours, real)):
        print(f"The estimate is too low: {name}")
    return int(bool(failures))


def main() -> int:
    sides = measured_on_both_sides([__file__, "--measure"], "--rehearse" in sys.argv)
    Path(sys.argv[-1]).write_text(json.dumps(sides))
    return judge(sides)


if __name__ == "__main__":
    sys.exit(measure() if "--measure" in sys.argv else main())
