"""Times kernels in the PTX engine, with every check on, and under numba's CUDA simulator.

    python benchmarks/ptx_kernels.py

Both run the same algorithm on the same launch, and both results are compared with NumPy's. Times
are processor time, of all threads. It needs NVRTC, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
cuda = importlib.import_module("numba.cuda")
support = importlib.import_module("support.ptx_kernels")

LEAST_RATIO, LONGEST_START = 200, 0.020
SIDE, TILE, THREADS = 48, 16, 256
PARAMETERS = "const float* x, float* y, int n"
PLACE = "int u = threadIdx.y, row = blockIdx.y * 16 + u;"
STENCIL = f"""{PLACE} int at = row * n + i;
    if (row > 0 && row < n - 1 && i > 0 && i < n - 1)
        y[at] = x[at - n] + x[at + n] + x[at - 1] + x[at + 1] - 4 * x[at];"""
PRODUCT = f"""{PLACE} __shared__ float a[16][16], b[16][16]; float sum = 0;
    for (int k = 0; k < n; k += 16) {{
        a[u][t] = x[row * n + k + t]; b[u][t] = x[(k + u) * n + i]; __syncthreads();
        for (int j = 0; j < 16; j++) sum += a[u][j] * b[j][t];
        __syncthreads();
    }}
    y[row * n + i] = sum;"""
REDUCTION = """__shared__ float s[256]; s[t] = x[i]; __syncthreads();
    for (int d = 128; d; d /= 2) { if (t < d) s[t] += s[t + d]; __syncthreads(); }
    if (t == 0) y[blockIdx.x] = s[0];"""
START = """import sys, time, numpy as np
from gpufake import ptx
for text in sys.argv[1:]:
    start = time.process_time()
    kernel = ptx.load(text).kernels["k"]
    buffers = [ptx.Buffer(1 << 20 + n, 1024, np.zeros(1024, "B")) for n in range(2)]
    ptx.run(kernel, [1], [16, 16], 0, np.array([1 << 20, 1 << 21, 16]).tobytes(), buffers)
    print(time.process_time() - start)"""


@cuda.jit
def stencil(x, y, n):
    i, row = cuda.grid(2)
    if 0 < row < n - 1 and 0 < i < n - 1:
        at = row * n + i
        y[at] = x[at - n] + x[at + n] + x[at - 1] + x[at + 1] - 4 * x[at]


@cuda.jit
def product(x, y, n):
    a = cuda.shared.array((TILE, TILE), np.float32)
    b = cuda.shared.array((TILE, TILE), np.float32)
    i, row = cuda.grid(2)
    t, u, total = cuda.threadIdx.x, cuda.threadIdx.y, 0
    for k in range(0, n, TILE):
        a[u, t], b[u, t] = x[row * n + k + t], x[(k + u) * n + i]
        cuda.syncthreads()
        for j in range(TILE):
            total += a[u, j] * b[j, t]
        cuda.syncthreads()
    y[row * n + i] = total


@cuda.jit
def reduction(x, y, n):
    s, t = cuda.shared.array(THREADS, np.float32), cuda.threadIdx.x
    s[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    d = THREADS // 2
    while d:
        if t < d:
            s[t] += s[t + d]
        cuda.syncthreads()
        d //= 2
    if t == 0:
        y[cuda.blockIdx.x] = s[0]


def seconds(call: Callable[[], object], repeats: int) -> float:
    return min(timeit.Timer(call, timer=time.process_time).repeat(repeats, 1))


def ratio(name: str, body: str, simulated, grid, block, x, expected) -> float:
    kernel, ours, theirs = support.kernel(PARAMETERS, body), *np.zeros((2, expected.size), "f")
    side = round(x.size**0.5)
    assert not support.launch(kernel, grid, block, x, ours, side).faults
    fast = seconds(lambda: support.launch(kernel, grid, block, x, ours * 0, side), 9)
    slow = seconds(lambda: simulated[grid, block](x.ravel(), theirs, side), 1)
    for found in (ours, theirs):
        np.testing.assert_array_equal(found, expected.ravel())
    print(f"{name:28}{fast * 1e3:8.2f} ms  simulator {slow * 1e3:8.0f} ms  {slow / fast:7.0f} x")
    return slow / fast


def main() -> int:
    generator = np.random.default_rng(0)
    x, large = (generator.integers(0, 9, (side, side)).astype("f") for side in (SIDE, 4 * SIDE))
    laplacian = sum(np.roll(large, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * large
    laplacian = np.pad(laplacian[1:-1, 1:-1], 1)
    tiles, tile = SIDE // TILE, (TILE, TILE)
    sums = x.reshape(-1, THREADS).sum(1)
    ratios = [
        ratio("stencil", STENCIL, stencil, (4 * tiles, 4 * tiles), tile, large, laplacian),
        ratio("tiled product", PRODUCT, product, (tiles, tiles), tile, x, x @ x),
        ratio("reduction", REDUCTION, reduction, len(sums), THREADS, x, sums),
    ]
    texts = [support.to_ptx(support.source_of(PARAMETERS, each)) for each in (STENCIL, PRODUCT)]
    first, later = map(
        float, subprocess.check_output([sys.executable, "-c", START, *texts]).split()
    )
    print(f"{'cached kernel':28}{later * 1e3:8.2f} ms")
    print(f"{'the first, loading LLVM too':28}{first * 1e3:8.2f} ms")
    return int(min(ratios) < LEAST_RATIO or later > LONGEST_START)


if __name__ == "__main__":
    sys.exit(main())
