"""Time for one operation, against PyTorch's FakeTensorMode in the same run.

    python benchmarks/dispatch.py

gpufake runs with its allocator, log and analyses on, and the time includes draining the log.
Exits with status 1 if a target is missed.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count, repeat
from statistics import geometric_mean
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import gpufake
import gpufake.cupy as cp

Operation = Callable[[Any], Any]

OPERATIONS: dict[str, tuple[Operation, Operation]] = {
    "add": (lambda a: a + a, lambda a: a + a),
    "exp": (lambda a: cp.exp(a), lambda a: torch.exp(a)),
    "sum": (lambda a: a.sum(), lambda a: a.sum()),
    "matmul": (lambda a: a @ a, lambda a: a @ a),
    "reshape": (lambda a: a.reshape(-1), lambda a: a.reshape(-1)),
    "transpose": (lambda a: a.transpose(), lambda a: a.t()),
    "concatenate": (lambda a: cp.concatenate([a, a]), lambda a: torch.cat([a, a])),
}
ROUNDS = 7
CALLS = 100


def seconds_each(
    operation: Operation, inputs: Sequence[Any], finish: Callable[[], object] = lambda: None
) -> float:
    start = time.process_time()
    for array in inputs:
        operation(array)
    finish()
    return (time.process_time() - start) / len(inputs)


def measure(name: str, sides: Iterator[int], repeats: int) -> tuple[float, float]:
    """The best round of each. Rounds alternate, so that both meet the same machine."""
    ours, theirs = OPERATIONS[name]
    timings = []
    for _ in range(ROUNDS):
        sizes = [next(sides) for _ in range(CALLS)]
        with gpufake.Machine() as machine:
            arrays = {n: cp.ones((n, n), "float32") for n in sizes}
            machine._runtime.log.flush()
            inputs = [arrays[n] for n in sizes] * repeats
            fake = seconds_each(ours, inputs, machine._runtime.log.flush)
        with FakeTensorMode():
            tensors = {n: torch.ones(n, n) for n in sizes}
            peer = seconds_each(theirs, [tensors[n] for n in sizes])
        timings.append((fake, peer))
    fakes, peers = zip(*timings, strict=True)
    return min(fakes), min(peers)


def table(title: str, sides: Iterator[int], repeats: int, target: float, least: float = 0) -> bool:
    print(f"\n{title}\n{'':12} {'gpufake µs':>11} {'FakeTensorMode µs':>18} {'ratio':>7}")
    ratios = []
    for name in OPERATIONS:
        fake, peer = measure(name, sides, repeats)
        ratios.append(peer / fake)
        print(f"{name:12} {fake * 1e6:11.2f} {peer * 1e6:18.1f} {peer / fake:6.1f}x")
    mean = geometric_mean(ratios)
    print(f"geometric mean {mean:.1f}x" + (f" (target {target:g}x)" if target else ""))
    if least:
        print(f"least {min(ratios):.1f}x (target {least:g}x)")
    return mean >= target and min(ratios) >= least


def main() -> int:
    # One counter serves every operation, so neither side ever meets one of these shapes twice.
    met = [
        table("1024 x 1024, seen before", repeat(1024), 10, 45, least=20),
        table("Shapes never seen before", count(1025), 1, 20),
        table("16 x 16, values computed", repeat(16), 10, 0),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
