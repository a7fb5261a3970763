"""Launches too large to run, on unknown data. Expected totals are worked out from the source."""

import numpy as np
import pytest
from support.ptx_kernels import kernel, kinds, sample, unknown

N = 3_000_000_123
STRIDE = "for (long j = i; j {} n; j += gridDim.x * 256l) y[j] = 2 * x[j] + 1;"
PRODUCT = """__shared__ float a[16][16], b[16][16];
    int u = threadIdx.y; long row = blockIdx.y * 16 + u, column = blockIdx.x * 16 + t;
    float sum = 0;
    for (int k = 0; k < n; k += 16) {
        a[u][t] = x[row * n + k + t]; b[u][t] = x[(long)(k + u) * n + column]; __syncthreads();
        for (int j = 0; j < 16; j++) sum += a[u][j] * b[j][t];
        BARRIER;
    }
    y[row * n + column] = sum;"""


def sampled(body, grid, block=256, count=N, n=N):
    return sample(
        kernel("float* x, float* y, long n", body), grid, block, unknown(count), unknown(count), n
    )


def test_a_grid_stride_loop_is_counted_to_its_end():
    outcome = sampled(STRIDE.format("<"), 1000)
    assert (outcome.faults, outcome.read, outcome.written, outcome.partial) == ((), {0}, {1}, False)
    assert (outcome.bytes_read, outcome.bytes_written, outcome.flops) == pytest.approx(
        (4 * N, 4 * N, 2 * N), 1e-3
    )


def test_the_last_turn_of_a_loop_is_checked():
    assert [(f.kind, f.offset) for f in sampled(STRIDE.format("<="), 1000).faults] == [
        ("out-of-bounds", 4 * N)
    ] * 2


@pytest.mark.parametrize("spare_blocks", [1, 5000])
def test_the_end_of_the_array_is_checked(spare_blocks):
    n = 10**9 + 7
    assert kinds(sampled("if (i <= n) y[i] = 1;", n // 256 + spare_blocks, count=n, n=n)) == [
        "out-of-bounds"
    ]


def test_a_loop_whose_counter_is_widened_and_narrowed():
    body = "for (int j = i; j <= (int)n; j += gridDim.x * 256) y[j] = sinf(x[j]);"
    assert set(kinds(sampled(body, 8, count=10**8, n=10**8))) == {"out-of-bounds"}


def test_a_grid_far_larger_than_its_work():
    outcome = sampled("if (i < n) y[i] = x[i] + 1;", 4 * 10**6 // 256, count=10**6, n=10**6)
    assert (outcome.bytes_read, outcome.flops) == pytest.approx((4e6, 1e6), 0.01)


def test_a_loop_that_is_cut_short_counts_one_pass():
    outcome = sampled("for (long j = i; j < n && x[j] < 9; j += 2048) y[j] = 1;", 8)
    assert (outcome.is_cut_short, outcome.bytes_read, outcome.bytes_written) == (True, 4 * N, 4 * N)


def test_a_tiled_product():
    n = 1 << 15
    right, wrong = (
        sampled(PRODUCT.replace("BARRIER", each), (n // 16, n // 16), (16, 16), n * n, n)
        for each in ("__syncthreads()", "")
    )
    assert (right.faults, right.flops, right.bytes_read) == ((), 2 * n**3, 4 * n * n)
    assert set(kinds(wrong)) == {"kernel-race"}


@pytest.mark.parametrize(
    "body",
    [
        "y[(long)x[i] * n] = i;",
        "if (x[i] > 0) y[n + i] = 1;",
        "if (x[i] > 0) y[0] = i;",
        "long j = n; if (x[i] < 0) { j = i; x[i] = 1; } y[j] = 1;",
        "long j = n; while (x[i] > j - n) j--; y[j] = 1;",
        "while (x[t] > 0) t += 256; y[t] = 1;",
        "assert(x[i] < 0);",
        "if (x[i] > 0.75f) { y[i] = 1; __syncthreads(); }\n __syncthreads();",
        "__shared__ float s[256]; if (x[i] < 0) s[t] = 1; __syncthreads(); y[i] = s[t ^ 1];",
        "__shared__ long s; if (!t) s = x[0] * n * 4; __syncthreads(); y[s] = 1;",
        "__shared__ float s[256]; s[t] = t; if (x[0] < 0) __syncthreads(); y[i] = s[t ^ 1];",
        "y[__shfl_xor_sync(~0u, (long)x[i], 1) + n] = 1;",
        "y[atomicAdd((int*)x, 1)] = i;",
    ],
)
def test_no_finding_rests_on_unknown_data(body):
    assert sampled(body, 1000).faults == ()


def test_checks_go_on_after_a_branch_on_unknown_data():
    assert kinds(sampled("if (x[i] > 0) x[i] = sinf(x[i]);\n y[n + i] = 1;", 1000)) == [
        "out-of-bounds"
    ]


def test_paths_not_taken_count_as_reads_and_writes():
    outcome = sampled("if (i == 123456) x[0] = y[0];", 1000)
    assert (outcome.read, outcome.written) == ({1}, {0})


def test_a_pointer_reached_by_its_distance_from_another():
    body = """long gap; asm("sub.s64 %0, %1, %2;" : "=l"(gap) : "l"(y), "l"(x));
        if (i == 123456) *(float*)((char*)x + gap) = 1;"""
    assert 1 in sampled(body, 1000).written


def test_known_data_is_used_and_never_changed():
    index, y = np.array([0, 9], "i"), np.zeros(4, "f")
    assert kinds(sample(kernel("int* x, float* y", "y[x[i]] = 1;"), 1, 2, index, y)) == [
        "out-of-bounds"
    ]
    assert not y.any()


def test_an_unknown_parameter():
    compiled = kernel("float* y, long n", "y[n] = 1;")
    assert kinds(sample(compiled, 1, 1, unknown(4), 4)) == ["out-of-bounds"]
    assert kinds(sample(compiled, 1, 1, unknown(4), 4, unknown_parameters=[(8, 8)])) == []
