"""Correct kernels give the values that NumPy gives, and no fault, whole or sampled."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
from support.ptx_kernels import kernel, launch, sample, unknown

from gpufake import ptx
from gpufake.errors import UnsupportedError

X = np.random.default_rng(0).integers(0, 100, 256).astype("i")
WARPS, BLOCKS, LANE = X.reshape(-1, 32), X.reshape(2, 128), np.arange(32)
GROUPS = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;"""
CCCL = (
    Path(importlib.util.find_spec("cupy").origin).parent / "_core/include/cupy/_cccl"
    if importlib.util.find_spec("cupy")
    else None
)
INCLUDES = [f"-I{CCCL}/{each}" for each in ("cub", "libcudacxx", "thrust")]


def spread(values):
    return np.repeat(values, 256 // len(values))


def ballots(truths):
    return spread((truths << LANE).sum(1).astype("i"))


def check(compiled, expected, **options):
    y = np.zeros(256, "i")
    assert launch(compiled, 2, 128, X.copy(), y, **options).faults == ()
    np.testing.assert_array_equal(y, np.ravel(expected))
    for x in (X.copy(), unknown(256)):
        assert sample(compiled, 2, 128, x, unknown(256), **options).faults == ()


CASES = {
    "shuffle down": (
        "y[i] = __shfl_down_sync(~0u, x[i], 3);",
        WARPS[:, np.where(LANE < 29, LANE + 3, LANE)],
    ),
    "shuffle up in eights": (
        "y[i] = __shfl_up_sync(~0u, x[i], 2, 8);",
        WARPS[:, np.where(LANE % 8 > 1, LANE - 2, LANE)],
    ),
    "shuffle xor": ("y[i] = __shfl_xor_sync(~0u, (double)x[i], 5);", WARPS[:, LANE ^ 5]),
    "shuffle in halves": (
        "y[i] = __shfl_sync(t & 16 ? 0xffff0000 : 0xffff, x[i], 3, 16);",
        WARPS[:, LANE & 16 | 3],
    ),
    "ballot": ("y[i] = __ballot_sync(~0u, x[i] > 50);", ballots(WARPS > 50)),
    "all and any": (
        "y[i] = __all_sync(~0u, x[i] > 2) + 2 * __any_sync(~0u, x[i] > 97);",
        spread((WARPS > 2).all(1) + 2 * (WARPS > 97).any(1)),
    ),
    "active mask": ("if (x[i] & 1) y[i] = __activemask();", ballots(WARPS & 1) * (X & 1)),
    "match": (
        "y[i] = __popc(__match_any_sync(~0u, x[i]));",
        (WARPS[:, :, None] == WARPS[:, None]).sum(2),
    ),
    "reduce": (
        "y[i] = __reduce_add_sync(~0u, x[i]) + __reduce_min_sync(~0u, -x[i]);",
        spread(WARPS.sum(1) - WARPS.max(1)),
    ),
    "barrier that counts": (
        "y[i] = __syncthreads_count(x[i] > 50) + 1000 * __syncthreads_and(x[i] >= 0);",
        spread((BLOCKS > 50).sum(1) + 1000),
    ),
    "shared": (
        "__shared__ int s[128]; s[t] = x[i]; __syncthreads(); y[i] = s[127 - t];",
        BLOCKS[:, ::-1],
    ),
    "exited threads": (
        "__shared__ int s[128]; if (t >= 50) return; s[t] = x[i]; __syncthreads(); y[i] = s[0];",
        BLOCKS[:, :1] * (np.arange(128) < 50),
    ),
    "syncwarp": (
        "__shared__ int s[128]; s[t] = x[i]; __syncwarp(); y[i] = s[t ^ 1];",
        WARPS[:, LANE ^ 1],
    ),
    "syncwarp of pairs": (
        "__shared__ int s[128]; s[t] = x[i]; __syncwarp(3 << (t & 30)); y[i] = s[t ^ 1];",
        WARPS[:, LANE ^ 1],
    ),
    "volatile warp": (
        """__shared__ int s[128]; s[t] = x[i]; __syncthreads(); if (t < 64) s[t] += s[t + 64];
        __syncthreads(); volatile int* v = s;
        if (t < 32) for (int d = 32; d; d /= 2) v[t] += v[t + d];
        __syncthreads(); y[i] = s[0];""",
        spread(BLOCKS.sum(1)),
    ),
    "named barrier": (
        """__shared__ int s[64];
        if (t < 64) { s[t] = x[i]; asm volatile("bar.arrive 1, 128;" ::: "memory"); }
        else { asm volatile("bar.sync 1, 128;" ::: "memory"); y[i] = s[t - 64]; }""",
        np.hstack([0 * BLOCKS[:, :64], BLOCKS[:, :64]]),
    ),
    "local array": (
        "int a[40]; for (int j = 0; j < 40; j++) a[j] = j * t; y[i] = a[x[i] % 40];",
        BLOCKS % 40 * np.arange(128),
    ),
    "generic pointer": (
        "__shared__ int s[128]; s[t] = -t; int* p = x[i] & 1 ? s + t : x + i; y[i] = *p;",
        np.where(BLOCKS & 1, -np.arange(128), BLOCKS),
    ),
    "vectors": (
        "if (i < 64) { int4 v = ((int4*)x)[i]; ((int4*)y)[i] = make_int4(v.w, v.z, v.y, v.x); }",
        X.reshape(-1, 4)[:, ::-1],
    ),
    "histogram": (
        """__shared__ int s[100]; if (t < 100) s[t] = 0; __syncthreads(); atomicAdd(s + x[i], 1);
        __syncthreads(); if (t < 100) atomicAdd(y + t, s[t]);""",
        np.bincount(X, minlength=256),
    ),
    "compare and swap": (
        "int old = *y, seen; do { seen = old; old = atomicCAS(y, seen, seen + x[i]);"
        " } while (old != seen);",
        [X.sum()] + [0] * 255,
    ),
    "lock": (
        "while (atomicCAS(y + 1, 0, 1)); __threadfence(); y[0] += x[i];"
        " __threadfence(); atomicExch(y + 1, 0);",
        [X.sum()] + [0] * 255,
    ),
    "lock freed by a plain write": (
        """while (atomicCAS(y + 1, 0, 1)); __threadfence();
        y[0] += x[i]; __threadfence(); y[1] = 0;""",
        [X.sum()] + [0] * 255,
    ),
    "last block": (
        """__shared__ bool last; y[i] = x[i]; __threadfence(); __syncthreads();
        if (!t) last = atomicInc(&count, 1) == 1;
        __syncthreads(); if (last) { y[t] += y[t + 128]; if (!t) count = 0; }""",
        [BLOCKS.sum(0), BLOCKS[1]],
    ),
    "waiting for a later block": (
        """if (blockIdx.x) { y[i] = x[i]; __threadfence(); __syncthreads(); if (!t) flag = 1; }
        else { if (!t) while (!flag); __syncthreads(); y[i] = y[i + 128]; }""",
        [BLOCKS[1], BLOCKS[1]],
    ),
    "same value": (
        "__shared__ int s; s = 7; y[0] = s; if (x[i] > 50) y[1] = 1;",
        [7, 1] + [0] * 254,
    ),
    "unwritten but unused": (
        "__shared__ int s[128]; if (t < 9) s[t] = t; __syncthreads();"
        " int v = ((volatile int*)s)[t]; y[i] = t < 9 ? v : 0;",
        np.tile(np.arange(128) * (np.arange(128) < 9), 2),
    ),
    "recursion": (
        "y[i] = fibonacci(x[i] % 10);",
        np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34])[X % 10],
    ),
    "function pointers": (
        "y[i] = table[x[i] & 1](x[i] % 3);",
        np.where(X & 1, -(X % 3), X % 3 > 0),
    ),
    "barrier in a function": ("y[i] = mirrored(x[i]).b;", BLOCKS[:, ::-1]),
    "constants": ("y[i] = weights[x[i] % 3] + *second;", np.array([3, 5, 8])[X % 3] + 5),
    "pointer differences": (
        "int* volatile end = x + 256;"
        " y[i] = end[-1] + *(int*)((char*)y + ((char*)(x + i) - (char*)y));",
        X[-1] + X,
    ),
    "switch": (
        "switch (x[i] % 5) { case 0: y[i] = 4; break; case 1: y[i] = t; break;"
        " case 3: y[i] = x[0]; }",
        np.choose(BLOCKS % 5, [4, np.arange(128), 0, X[0], 0]),
    ),
    "heap": (
        "int* p = (int*)malloc(8); p[1] = x[i]; int* volatile q = p; y[i] = q[1]; free(p);",
        X,
    ),
}
DEFINITIONS = """
__device__ unsigned count; __device__ volatile int flag;
__constant__ int weights[3] = {3, 5, 8}; __device__ const int* second = weights + 1;
__device__ __noinline__ int fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ int negated(int n) { return -n; }
__device__ int (*table[2])(int) = {fibonacci, negated};
struct Pair { char a; long long b; };
__device__ __noinline__ Pair mirrored(int v) {
    __shared__ int s[128]; s[threadIdx.x] = v; __syncthreads(); return {1, s[127 - threadIdx.x]};
}"""


@pytest.mark.parametrize("name", CASES)
def test_correct_kernel(name):
    body, expected = CASES[name]
    check(kernel("int* x, int* y", body, DEFINITIONS), expected)


def test_code_built_for_debugging():
    body, expected = CASES["barrier in a function"]
    check(kernel("int* x, int* y", body, DEFINITIONS, "-G"), expected)


def test_dynamic_shared_memory():
    body = "extern __shared__ int s[]; s[t] = x[i]; __syncthreads(); y[i] = s[127 - t];"
    check(kernel("int* x, int* y", body), BLOCKS[:, ::-1], shared=512)


def test_cooperative_groups():
    body = """auto tile = cg::tiled_partition<16>(cg::this_thread_block());
        int sum = cg::reduce(tile, x[i], cg::plus<int>());
        if (t & 1) sum += cg::coalesced_threads().shfl(t, 1);
        sum += cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), t, cg::greater<int>());
        x[i] = sum; cg::this_grid().sync(); y[i] = x[255 - i];"""
    index = np.arange(256)
    expected = spread(X.reshape(-1, 16).sum(1)) + (index & 1) * (index & 96 | 3) + (index & 64 | 63)
    check(kernel("int* x, int* y", body, GROUPS, *INCLUDES), expected[::-1], cooperative=True)


def test_cub_block_algorithms():
    before = "".join(
        f"#include <cub/block/block_{each}.cuh>\n" for each in ("reduce", "scan", "radix_sort")
    )
    body = """using Sum = cub::BlockReduce<int, 128>; using Scan = cub::BlockScan<int, 128>;
        using Sort = cub::BlockRadixSort<int, 128, 1>;
        __shared__ union { Sum::TempStorage sum; Scan::TempStorage scan;
        Sort::TempStorage sort; } s;
        int v[1] = {x[i]};
        int sum = Sum(s.sum).Sum(v[0], 70); __syncthreads();
        Sort(s.sort).Sort(v); __syncthreads();
        Scan(s.scan).InclusiveSum(v, v);
        y[i] = t ? v[0] : sum;"""
    expected = np.sort(BLOCKS).cumsum(1)
    expected[:, 0] = BLOCKS[:, :70].sum(1)
    check(kernel("int* x, int* y", body, before, *INCLUDES), expected)


def test_pointers_in_structs_and_arrays():
    compiled = kernel(
        "S s, int** rows", "s.p[t & 1][t] = rows[0][t] * s.n;", "struct S { char n; int* p[2]; };"
    )
    arrays = [X[:4].copy(), np.zeros(4, "i"), np.zeros(4, "i")]
    buffers = [ptx.Buffer(4096 * (n + 1), 16, each.view("B")) for n, each in enumerate(arrays)]
    outcome = launch(
        compiled, 1, 4, np.array([3, 8192, 12288]).tobytes(), np.array([4096]), extra=buffers
    )
    assert (outcome.faults, outcome.read, outcome.written) == ((), {0, 1}, {2, 3})
    np.testing.assert_array_equal(arrays[1] + arrays[2], 3 * X[:4])


def test_variables_last_between_launches_of_one_module():
    compiled, y = kernel("int* y", "y[0] = ++calls;", "__device__ int calls = 5;"), np.zeros(1, "i")
    launch(compiled, 1, 1, y)
    assert launch(compiled, 1, 1, y).variables_written == {"calls"}
    assert y[0] == 7
    launch(compiled, 1, 1, y, variables={"calls": ptx.Buffer(64, 4, np.array([40], "i").view("B"))})
    assert y[0] == 41


def test_printf():
    body = r"""printf("%d|%5.2f|%-4s|%c|%llx|%*u|%hd|%e%%\n",
        -i, 2.5f, "ab", 65, 1ll << 40, 3, 7u, 65535, 1e10);"""
    assert launch(kernel("", body), 2, 1).printed == "".join(
        f"{-i}| 2.50|ab  |A|10000000000|  7|-1|1.000000e+10%\n" for i in range(2)
    )


def test_results_do_not_depend_on_the_cores(monkeypatch):
    x = np.random.default_rng(0).normal(size=1 << 17).astype("f")
    bodies = [
        "y[i] = x[i] * 3;",
        "atomicAdd(y + t, x[i]);",
        "y[t] += x[i];",
        "atomicAdd((int*)y + t, i);",
        "if (!t) atomicMax((int*)y + i + 128, ((int*)y)[i] + 1);",
    ]
    for compiled in (kernel("float* x, float* y", body) for body in bodies):
        results = []
        for cores in (1, 4):
            monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
            y = np.zeros(x.size + 1, "f")
            results.append((launch(compiled, 1024, 128, x, y), y.tobytes()))
        assert results[0] == results[1]


def test_a_forked_process_runs_on_all_cores():
    compiled, y = kernel("int* y", "y[i] += i;"), np.zeros(1 << 17, "i")
    launch(compiled, 1024, 128, y)
    if not (child := os.fork()):
        try:
            launch(compiled, 1024, 128, y)
        finally:
            os._exit(int((y != 2 * np.arange(y.size)).any()))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "text",
    [
        "add.s32 %0;",
        "ld.global.u32 %0, %0;",
        "div.u128 %0, %0, %0;",
        "bra %0;",
        "mov.b32 %0, %%nothing;",
    ],
)
def test_malformed_assembly_is_refused(text):
    with pytest.raises(UnsupportedError):
        kernel("int* y", f'asm volatile("{text}" : "+r"(y[t]));').check()


def test_a_lacking_instruction_is_named():
    compiled = kernel(
        "int* y", 'asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(y[t]));'
    )
    with pytest.raises(UnsupportedError, match=r"movmatrix\.sync\.aligned\.m8n8\.trans\.b16"):
        compiled.check()


def test_text_that_is_not_ptx():
    with pytest.raises(ValueError, match="not PTX"):
        ptx.load("__global__ void k() {}")
