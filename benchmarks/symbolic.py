"""Time for a transformer block of symbolic batch and length, against FakeTensorMode.

    python benchmarks/symbolic.py

Both sides run the same function. gpufake's time includes its allocator, log and analyses.
Exits with status 1 if a target is missed.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

import gpufake
import gpufake.cupy as cp

BATCH, LENGTH, WIDTH, HEADS = 6, 100, 512, 8
WEIGHTS = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH), (WIDTH,), (WIDTH,)]
ROUNDS = 7
TARGET = 10

CUPY = SimpleNamespace(exp=cp.exp, sqrt=cp.sqrt, tanh=cp.tanh, amax=cp.amax)
TORCH = SimpleNamespace(exp=torch.exp, sqrt=torch.sqrt, tanh=torch.tanh, amax=torch.amax)


def block(xp: Any, x: Any, weights: list[Any]) -> Any:
    query, key, value, project, up, down, gain, bias = weights
    batch, length, _ = x.shape

    def layer_norm(a: Any) -> Any:
        centred = a - a.mean(axis=-1, keepdims=True)
        variance = (centred * centred).mean(axis=-1, keepdims=True)
        return centred / xp.sqrt(variance + 1e-5) * gain + bias

    def heads(a: Any) -> Any:
        return a.reshape(batch, length, HEADS, WIDTH // HEADS).swapaxes(1, 2)

    normed = layer_norm(x)
    scores = heads(normed @ query) @ heads(normed @ key).swapaxes(2, 3) * (HEADS / WIDTH) ** 0.5
    scores = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    mixed = scores / scores.sum(axis=-1, keepdims=True) @ heads(normed @ value)
    x = x + mixed.swapaxes(1, 2).reshape(batch, length, WIDTH) @ project
    hidden = layer_norm(x) @ up
    return x + 0.5 * hidden * (1 + xp.tanh(0.8 * hidden)) @ down


def fresh_then_warm(run: Callable[[], Any]) -> tuple[float, float]:
    times = []
    for _ in range(2):
        start = time.process_time()
        result = run()
        times.append(time.process_time() - start)
        if any(isinstance(size, int) for size in result.shape[:2]):
            raise RuntimeError(f"a size was specialised: {result.shape}")
    return times[0], times[1]


def ours(number: int) -> tuple[float, float]:
    with gpufake.Machine(values="symbolic") as machine:
        # Names differ from round to round, so that no cache of expressions carries over.
        batch, length = machine.shape_env.dims(f"round{number}_", (BATCH, LENGTH))
        x = cp.empty((batch, length, WIDTH), "float32")
        weights = [cp.empty(shape, "float32") for shape in WEIGHTS]

        def run() -> Any:
            result = block(CUPY, x, weights)
            machine._runtime.log.flush()
            return result

        return fresh_then_warm(run)


def theirs() -> tuple[float, float]:
    mode = FakeTensorMode(shape_env=ShapeEnv())
    axes = StatelessSymbolicContext([DimDynamic.DYNAMIC, DimDynamic.DYNAMIC, DimDynamic.STATIC])
    x = mode.from_tensor(torch.empty(BATCH, LENGTH, WIDTH), symbolic_context=axes)
    with mode:
        weights = [torch.empty(shape) for shape in WEIGHTS]
        return fresh_then_warm(lambda: block(TORCH, x, weights))


def main() -> int:
    rounds = [(*ours(number), *theirs()) for number in range(ROUNDS)]
    fresh, warm, peer_fresh, peer_warm = map(min, zip(*rounds, strict=True))
    print(f"{'environment':12} {'gpufake ms':>11} {'FakeTensorMode ms':>18} {'ratio':>7}")
    rows = [("fresh", fresh, peer_fresh), ("warm", warm, peer_warm)]
    for name, fake, peer in rows:
        print(f"{name:12} {fake * 1e3:11.2f} {peer * 1e3:18.1f} {peer / fake:6.1f}x")
    print(f"target {TARGET}x")
    return 0 if all(peer >= TARGET * fake for _, fake, peer in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
