"""Runs the held-out shapes through a front end, and compares the report with the measurements.

    python -m benchmarks.times.errors DATA_FOLDER [--library cupy] [--plot docs/times.png]

It prints the errors in docs/reference/times.md. The plot needs Matplotlib.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.times.timings import BINARY, FILE_NAME, PRODUCTS, Timing, read_timings
from gpufake import Machine, install
from gpufake.analysis.cost.parameters import GROUPS, FittedGroup
from gpufake.machine.profiles import GpuProfile, builtin_profiles

SHORTEST_PRODUCT = 20e-6
FAMILIES = {
    "matmul_tensor": "bfloat16 matmul",
    "matmul_plain": "float32 matmul",
    "matmul_batched": "float32 matmul",
    "pointwise": "pointwise",
    "softmax": "softmax",
    "layer_norm": "layer norm",
}
#: The data has no SXM A100, so those profiles are held against the PCIe cards' timings.
TIMED_AS = {"a100-40": "a100-pcie-40", "a100-80": "a100-pcie-80"}
#: Makes a timing's operands, and returns the call that was timed.
Caller = Callable[[Timing], Callable[[], Any]]


def torch_call(timing: Timing) -> Callable[[], Any]:
    import torch
    from torch.nn import functional

    _, op, dtype, b, m, k, n, _ = timing

    def empty(*shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")

    if op == "bmm":
        left, right = empty(b, m, k), empty(b, k, n)
        return lambda: torch.bmm(left, right)
    if op in PRODUCTS:
        x, weight, bias = empty(b, m, k), empty(n, k), empty(n) if op == "linear_bias" else None
        return lambda: functional.linear(x, weight, bias)
    x = empty(m, k)
    if op == "ln":
        weight, bias = empty(k), empty(k)
        return lambda: functional.layer_norm(x, (k,), weight, bias)
    if op == "softmax":
        return lambda: torch.softmax(x, -1)
    if op.removesuffix("u") in BINARY:
        other = empty(m, k) if op in BINARY else 1.5
        return lambda: getattr(torch, op.removesuffix("u"))(x, other)
    return lambda: getattr(functional, op)(x)


#: What CuPy does in one kernel. It has no bfloat16 product, so float16 stands in.
CUPY_NAMES = {
    "bmm": "matmul", "linear": "matmul", "add": "add", "mul": "multiply", "div": "divide",
    "pow": "power", "tanh": "tanh",
}  # fmt: skip


def cupy_call(timing: Timing) -> Callable[[], Any]:
    from gpufake import cupy

    _, op, dtype, b, m, k, n, _ = timing
    if op == "bmm":
        shapes: list[tuple[int, ...]] = [(b, m, k), (b, k, n)]
    else:
        shapes = [(m, k), (k, n)] if op == "linear" else [(m, k)] * (2 if op in BINARY else 1)
    operands = [cupy.empty(shape, dtype.replace("bfloat", "float")) for shape in shapes]
    return lambda: getattr(cupy, CUPY_NAMES[op])(*operands)


def reported_seconds(timings: Iterable[Timing], profile: GpuProfile, caller: Caller) -> list[float]:
    """The report's `kernel_seconds` for each call."""
    seconds, before = [], 0.0
    # Free blocks pile up over so many shapes, and memory plays no part in the times.
    with Machine(dataclasses.replace(profile, memory_bytes=2**50)) as machine:
        for timing in timings:
            caller(timing)()
            after = machine.report().devices[0].kernel_seconds
            seconds.append(after - before)
            before = after
    return seconds


def left_out(profile: GpuProfile) -> GpuProfile:
    """The profile with the constants that it would get if it had never been measured."""
    constants = {
        f"{group.name}.{name}": value
        for group in GROUPS.values()
        if isinstance(group, FittedGroup)
        for name, value in group.carried_over(group.fitted.keys() - {profile.key}, profile).items()
    }
    return dataclasses.replace(profile, measured=constants)


def error_percentiles(timings: Sequence[Timing], predicted: Sequence[float]) -> tuple[float, float]:
    """The median and 90th percentile of |predicted - measured| / measured, in percent."""
    errors = np.abs(np.array(predicted) / [timing.seconds for timing in timings] - 1)
    median, ninetieth = 100 * np.percentile(errors, [50, 90])
    return median, ninetieth


def held_out(timings: Iterable[Timing]) -> dict[tuple[str, str], list[Timing]]:
    """By family and GPU."""
    parts = defaultdict(list)
    for timing in timings:
        if timing.is_held_out and timing.seconds >= SHORTEST_PRODUCT:
            parts[FAMILIES[timing.group], timing.gpu].append(timing)
    return parts


def plot(points: dict[tuple[str, str], tuple[list[Timing], list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10.5, 3.7), layout="constrained")
    titles = ("bfloat16 matmul", "float32 matmul", "bound by memory")
    panels = dict(zip(titles, figure.subplots(1, 3), strict=True))
    colours = {gpu: f"C{i}" for i, gpu in enumerate(sorted({gpu for _, gpu in points}))}
    handles = {}
    for (family, gpu), (timings, predicted) in points.items():
        measured = [timing.seconds for timing in timings]
        (handles[gpu],) = panels.get(family, panels[titles[-1]]).loglog(
            measured, predicted, ".", color=colours[gpu], markersize=2, alpha=0.6
        )
    for title, axes in panels.items():
        limits = axes.get_xlim()
        for factor, style in ((1, "-"), (0.8, ":"), (1.2, ":")):
            axes.plot(limits, np.multiply(limits, factor), style, color="black", linewidth=0.5)
        axes.set(title=title, xlabel="measured, s", xlim=limits, ylim=limits)
    panels[titles[0]].set_ylabel("predicted kernel time, s")
    figure.legend(handles.values(), handles, loc="outside right center", markerscale=6)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help=f"the folder that holds {FILE_NAME}")
    parser.add_argument("--library", choices=("torch", "cupy"), default="torch")
    parser.add_argument("--plot", type=Path, help="write a picture of predicted against measured")
    arguments = parser.parse_args()
    timings, caller = read_timings(arguments.data / FILE_NAME), torch_call
    if arguments.library == "cupy":
        timings, caller = [timing for timing in timings if timing.op in CUPY_NAMES], cupy_call
    install()
    parts, points, ratios = held_out(timings), {}, defaultdict(list)
    print("| Family | GPU | Shapes | Median, % | 90th, % | Left out: median | 90th |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for family in dict.fromkeys(FAMILIES.values()):
        for gpu, profile in reversed(list(builtin_profiles().items())):
            if part := parts.get((family, gpu)):
                fitted = reported_seconds(part, profile, caller)
                unseen = reported_seconds(part, left_out(profile), caller)
                errors = (*error_percentiles(part, fitted), *error_percentiles(part, unseen))
                figures = " | ".join(f"{error:.1f}" for error in errors)
                print(f"| {family} | `{gpu}` | {len(part)} | {figures} |", flush=True)
                points[family, gpu] = part, fitted
                real = [timing.seconds for timing in part]
                ratios[family.split()[-1]].append(np.divide(real, [fitted, unseen]))
            elif part := parts.get((family, TIMED_AS.get(gpu, ""))):
                median, ninetieth = error_percentiles(part, reported_seconds(part, profile, caller))
                print(f"| {family} | `{gpu}` | {len(part)} | {median:.1f} | {ninetieth:.1f} | | |")
    for family, each in ratios.items():
        bounds = np.percentile(np.hstack(each), [10, 90], axis=1).T.round(2).tolist()
        print(f"{family}: real over predicted, 10th and 90th; fitted and left out: {bounds}")
    if arguments.plot:
        plot(points, arguments.plot)


if __name__ == "__main__":
    main()
