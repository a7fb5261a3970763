"""Start-up time, host memory, and growth with the length of a program, through `gpufake run`.

    python benchmarks/scaling.py

Exits with status 1 if a target is missed.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

TEN_LINES = """\
import cupy as cp
a = cp.random.rand(4096, 4096, dtype=cp.float32)
b = cp.ones((4096, 4096), dtype=cp.float32)
c = a @ b
c += 1
d = cp.exp(c[::2, 1:])
e = cp.concatenate([d, d])
total = e.sum(axis=0)
cp.cuda.Device().synchronize()
print(total.shape)
"""
SEVENTY_GB = """\
import cupy as cp
arrays = [cp.ones(10**9 // 8) for _ in range(69)]
arrays.append(arrays[0] * 2)
print(cp.get_default_memory_pool().used_bytes())
"""
LOOP = """\
import sys
import cupy as cp
a = cp.ones((1024, 1024), dtype=cp.float32)
for _ in range(int(sys.argv[1]) // 4):
    a = cp.exp(a + a) @ a
    a.sum()
"""
STREAMS = """\
import sys
import cupy as cp
a = cp.ones(2**20)
for stream in [cp.cuda.Stream() for _ in range(int(sys.argv[1]))]:
    with stream:
        a += 1
    a += 1
"""
# Linear time, with room for noise.
MOST_FOR_FOUR_TIMES = 4.4
# Resident memory moves by a few pages from run to run, whatever the program.
MEMORY_NOISE_MB = 1.0


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(source: str, *args: object, rounds: int = 3) -> Cost:
    """The least wall time, and the least peak resident memory, over some rounds."""
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "program.py")
        script.write_text(source)
        command = [sys.executable, "-m", "gpufake", "run", "--quiet", str(script), *map(str, args)]
        for _ in range(rounds):
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError(f"the program ended with wait status {status}")
            costs.append(Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6))
    return Cost(*map(min, zip(*costs, strict=True)))


def distinct_lines(count: int) -> str:
    return "import cupy as cp\na = cp.ones(2**20)\n" + "a = a + 1\n" * count


def is_linear(what: str, count: int, cost_of: Callable[[int], Cost]) -> bool:
    small, large = (cost_of(each).seconds for each in (count, 4 * count))
    print(
        f"{count:,} and {4 * count:,} {what}: {small:.2f} and {large:.2f} s; "
        f"{large / small:.1f} times as long (target {MOST_FOR_FOUR_TIMES})"
    )
    return large / small <= MOST_FOR_FOUR_TIMES


def main() -> int:
    short, large = run(TEN_LINES, rounds=5), run(SEVENTY_GB)
    print(f"ten lines: {short.seconds:.2f} s (target 0.5)")
    print(f"70 GB allocated: {large.megabytes:.0f} MB of RAM (target 150)")
    met = short.seconds <= 0.5 and large.megabytes <= 150
    met &= is_linear("live streams", 1_000, lambda count: run(STREAMS, count))
    met &= is_linear("distinct lines", 10_000, lambda count: run(distinct_lines(count)))
    previous = None
    for operations in (10**5, 10**6, 10**7):
        cost = run(LOOP, operations, rounds=2)
        line = f"{operations:>10,} operations: {cost.seconds:6.2f} s, {cost.megabytes:.1f} MB"
        if previous is not None:
            growth = cost.seconds / previous.seconds
            line += f"; {growth:.1f} times as long (target 10)"
            met &= growth <= 10 and cost.megabytes <= previous.megabytes + MEMORY_NOISE_MB
        print(line)
        previous = cost
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
