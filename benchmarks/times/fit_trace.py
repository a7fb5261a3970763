"""Fits the constants that only the two profiled passes can give, and writes traced.json.

    python -m benchmarks.times.fit_trace DATA_FOLDER

Run it after fit.py, whose constants it builds on. It needs SciPy and PyTorch.
"""

from __future__ import annotations

import argparse
import gzip
import json
from dataclasses import replace
from pathlib import Path
from statistics import median

from scipy.optimize import brentq

from benchmarks.times.passes import BERT, QWEN, Traced, read_trace, replay
from gpufake.analysis.cost.parameters import TRACED_PATH
from gpufake.machine.profiles import load_profile

CREDIT = (
    "Written by benchmarks/times/fit_trace.py. Fitted to profiles of Qwen and BERT on an H100, "
    "from AMD-AGI/TraceLens (MIT)."
)
#: Each constant, and the pass and operator whose longest call sets it. Later ones build on earlier.
OPERATORS = {
    "pointwise.latency": (QWEN, "arange"),
    "reduction.combining": (BERT, "all"),
    "layer_norm.latency": (BERT, "native_layer_norm"),
    "matmul_plain.latency": (QWEN, "bmm"),
    "misaligned.slowdown": (BERT, "addmm"),
    "pointwise.index_cycles": (QWEN, "mul"),
    "indexed.element_cycles": (QWEN, "index_select"),
    "indexed.joining_cycles": (QWEN, "cat"),
    "addressing.axis_cycles": (QWEN, "copy_"),
}
#: Constants that no call shows, and those that stand for them.
BORROWED = {
    "softmax.latency": "layer_norm.latency",
    "matmul_batched.latency": "matmul_plain.latency",
}
LIBRARY_CALLS = ("mm", "addmm", "bmm", "_flash_attention_forward")


def solve(constant: str, traced: Traced, known: dict[str, float]) -> float:
    h100 = load_profile("h100")

    def excess(value: float) -> float:
        return replay(traced, replace(h100, measured=known | {constant: value})) - traced.seconds

    return float(f"{brentq(excess, 1e-9, 1e6, rtol=1e-4):.3g}")


def kernel_constants(folder: Path) -> dict[str, float]:
    traces = {name: read_trace(folder / name) for name in (QWEN, BERT)}
    known: dict[str, float] = {}
    for constant, (name, operator) in OPERATORS.items():
        calls = [each for each in traces[name] if each.name == operator]
        # BERT's one misaligned product is its longest, but the others take longer in all.
        longest = max(calls, key=lambda each: each.seconds / (each.count if name == BERT else 1))
        known[constant] = solve(constant, longest, known)
    return known | {constant: known[source] for constant, source in BORROWED.items()}


def host_constants(folder: Path) -> dict[str, float]:
    events = []
    for name in (QWEN, BERT):
        with gzip.open(folder / name, "rt") as lines:
            events += [event for event in map(json.loads, lines) if "host_us" in event]

    def typical(*operators: str) -> float:
        chosen = (event for event in events if event["op"].removeprefix("aten::") in operators)
        return float(median(event["host_us"] for event in chosen)) * 1e-6

    constants = {
        "host.allocation_seconds": typical("empty"),
        # A copy allocates nothing, and a product allocates its result.
        "host.launch_seconds": typical("copy_"),
        "host.library_launch_seconds": typical(*LIBRARY_CALLS) - typical("empty"),
    }
    return {name: float(f"{value:.3g}") for name, value in constants.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help=f"the folder that holds {QWEN} and {BERT}")
    folder = parser.parse_args().data
    constants = kernel_constants(folder) | host_constants(folder)
    TRACED_PATH.write_text(json.dumps({"credit": CREDIT, "constants": constants}, indent=1) + "\n")


if __name__ == "__main__":
    main()
