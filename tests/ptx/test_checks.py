"""Wrong kernels. What each does wrong is read off its source."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from support.ptx_kernels import FIRST_ADDRESS, kernel, kinds, launch, sample, unknown, unwritten

from gpufake import ptx

WRONG = {
    "past the end": ("y[i] = x[i + 1];", "out-of-bounds"),
    "before the start": ("y[i - 1] = 1;", "out-of-bounds"),
    "through a function": ("y[i] = element(x, i + 1);", "out-of-bounds"),
    "chosen pointer": ("(t & 1 ? x : y)[i + 2] = 1;", "out-of-bounds"),
    "next shared array": (
        "__shared__ int a[64], b[64]; a[t] = b[t] = 1; __syncthreads(); y[i] = a[t + 1] + b[1];",
        "out-of-bounds",
    ),
    "no dynamic shared memory": ("extern __shared__ int s[]; s[t] = 1;", "out-of-bounds"),
    "local array": (
        "int a[8]; for (int j = 0; j < 8; j++) a[j] = j * t; y[i] = a[t];",
        "out-of-bounds",
    ),
    "constant array": ("y[i] = weights[t];", "out-of-bounds"),
    "wild pointer": ("*(int*)(0x55550000ll * (i + 1)) = 1;", "out-of-bounds"),
    "null pointer": ("int* volatile p = 0; atomicAdd(p, 1);", "out-of-bounds"),
    "misaligned": ("if (!i) *(int4*)(y + 1) = make_int4(1, 2, 3, 4);", "misaligned"),
    "sum without an atomic": ("y[0] += x[i];", "kernel-race"),
    "two writers": ("y[i / 2] = x[i];", "kernel-race"),
    "between blocks": ("y[t] = i;", "kernel-race"),
    "in place": ("if (i) x[i] += x[i - 1];", "kernel-race"),
    "no barrier": ("__shared__ int s[64]; s[t] = x[i]; y[i] = s[63 - t];", "kernel-race"),
    "no second barrier": (
        "__shared__ int s[64]; s[t] = i; __syncthreads(); s[t] = s[t ^ 32] + 1;"
        " __syncthreads(); y[i] = s[0];",
        "kernel-race",
    ),
    "syncwarp across warps": (
        "__shared__ int s[64]; s[t] = i; __syncwarp(); y[i] = s[t ^ 32];",
        "kernel-race",
    ),
    "syncwarp of other lanes": (
        "__shared__ int s[64]; s[t] = i; __syncwarp(3 << (t & 30)); y[i] = s[t ^ 2];",
        "kernel-race",
    ),
    "atomic then plain": (
        "__shared__ int s; s = 0; __syncthreads(); atomicAdd(&s, 1); y[i] = s;",
        "kernel-race",
    ),
    "barrier in a branch": (
        "if (t < 9) { y[i] = 1; __syncthreads(); }\n x[i] = 2; __syncthreads();",
        "barrier-divergence",
    ),
    "mask names a lane at a barrier": (
        "if (t < 9) y[i] = __shfl_sync(~0u, t, 0);\n __syncthreads();",
        "barrier-divergence",
    ),
    "unwritten shared": (
        "__shared__ int s[64]; if (t < 9) s[t] = 1; __syncthreads(); y[i] = s[t];",
        "uninitialised",
    ),
    "unwritten counter": ("__shared__ int s; y[i] = atomicAdd(&s, 1);", "uninitialised"),
    "unwritten local array": (
        "int a[8]; for (int j = 0; j < t; j++) a[j * t % 8] += j; y[i] = a[t % 8];",
        "uninitialised",
    ),
    "skipped barrier": ("x[i] = 1; if (t < 9) __syncthreads(); y[i] = 2;", "barrier-divergence"),
    "barrier in uneven loops": (
        "for (int j = 0; j < t % 3; j++) { i += x[j] > 0; __syncthreads(); }\n"
        " y[t + blockIdx.x * 64] = i;",
        "barrier-divergence",
    ),
    "plain sum after volatile shared memory": (
        "__shared__ volatile int s[64]; s[t] = x[i]; if (!t) y[0] += s[0];",
        "kernel-race",
    ),
    "no barrier after one warp's volatile work": (
        "__shared__ int s[64]; s[t] = x[i]; __syncthreads();"
        " if (t < 32) { volatile int* v = s; v[t] += v[t + 32]; } y[i] = s[0];",
        "kernel-race",
    ),
    "no barrier after a flag": (
        "__shared__ int s; if (!t) s = 0; __syncthreads(); if (t < 9) s = 1; y[i] = s;",
        "kernel-race",
    ),
    "total cleared in the launch": ("if (!i) *y = 5; atomicAdd(y, x[i]);", "kernel-race"),
    "assert": ("assert(i < 70);", "assert"),
    "trap": ("if (i == 70) __trap();", "trap"),
    "endless recursion": ("y[i] = deeper(i);", "stack-overflow"),
    "bad function pointer": ("((void (*)(int))x)(i);", "bad-call"),
}
DEFINITIONS = """__constant__ int weights[3];
__device__ __noinline__ int element(int* p, int n) { return p[n]; }
__device__ __noinline__ int deeper(int n) { return n > 1 << 30 ? n : deeper(n + 1) / n; }"""


def arrays(count=128):
    return np.arange(1, count + 1, dtype="i"), np.zeros(count, "i")


@pytest.mark.parametrize("name", WRONG)
def test_wrong_kernel(name):
    body, kind = WRONG[name]
    compiled = kernel("int* x, int* y", body, DEFINITIONS)
    assert set(kinds(launch(compiled, 2, 64, *arrays()))) == {kind}
    assert set(kinds(sample(compiled, 2, 64, unknown(128), unknown(128)))) == {kind}


@pytest.mark.parametrize(
    "body",
    [
        "if (t > 40) { y[i] = 0; return; }\n x[i] = 1; __syncthreads();\n y[i] = x[i - t];",
        "if (blockIdx.x) __syncthreads(); y[i] = 1; if (t > 40) return; __syncthreads(); x[i] = 1;",
        "if (!t) x[0] = 7; __syncthreads(); y[i] = x[0];",
        "__shared__ int s; if (t % 32 == 0) s = 7; __syncwarp(); y[i] = s;",
        "struct __align__(16) P { int a, b, c; }; __shared__ P s[64]; s[t].a = s[t].b = s[t].c = t;"
        " __syncthreads(); if (i < 48) ((P*)y)[i] = s[t ^ 1];",
        "struct P { char a; double b; } s[4]; for (int j = t; j < t + 4; j++) s[j % 4] = {'a', 1.};"
        " if (i < 48) ((P*)y)[i] = s[t % 3];",
        "if (!t) y[i] = 5; __syncthreads(); atomicAdd(y + i - t, x[i]);",
    ],
)
def test_right_kernel(body):
    outcome = launch(kernel("int* x, int* y", body), 3, 64, *arrays(192))
    assert (outcome.faults, outcome.trusts_signals) == ((), False)


def test_a_lock_is_trusted_and_said_to_be():
    body = "while (atomicCAS(y, 0, 1)); x[0]++; __threadfence(); atomicExch(y, 0);"
    outcome = launch(kernel("int* x, int* y", body), 2, 4, *arrays())
    assert (outcome.faults, outcome.trusts_signals) == ((), True)


def test_a_fault_names_line_thread_block_and_array():
    x, y = arrays()
    (fault,) = launch(kernel("int* x, int* y", "\n\nx[i + 1] = 7;"), 2, 64, x, y).faults
    assert (fault.access.line, fault.access.thread, fault.access.block) == (
        3,
        (63, 0, 0),
        (1, 0, 0),
    )
    assert (fault.buffer, fault.offset, fault.extent, fault.size) == (0, 512, 512, 4)
    assert not y.any()


def test_a_race_names_both_accesses():
    (fault,) = launch(
        kernel("int* x, int* y", "if (i == 3) x[0] = 9;\nif (i == 70) y[0] = x[0];"),
        2,
        64,
        *arrays(),
    ).faults
    seen = [
        (each.action, each.line, each.thread[0], each.block[0])
        for each in (fault.other, fault.access)
    ]
    assert seen == [("write", 1, 3, 0), ("read", 2, 6, 1)]


def test_a_view_is_bounded_by_itself_and_races_with_its_base():
    data = np.arange(128, dtype="i").view("B")
    whole, part = (
        ptx.Buffer(FIRST_ADDRESS, 512, data),
        ptx.Buffer(FIRST_ADDRESS + 4, 64, data[4:68]),
    )
    compiled = kernel("int* x, int* y", "y[i] = -x[i] - 1;")
    found = {(each.kind, each.buffer) for each in launch(compiled, 1, 17, whole, part).faults}
    assert found == {("kernel-race", 0), ("out-of-bounds", 1)}


def test_unwritten_global_memory():
    compiled = kernel("int* x, int* y", "y[i] += x[i];")
    for how in (launch, sample):
        x, y = arrays()
        (fault,) = how(compiled, 2, 64, x, unwritten(y)).faults
        assert (fault.kind, fault.buffer, fault.offset) == ("uninitialised", 1, 0)
    y = unwritten(y)
    assert not launch(
        kernel("int* x, int* y", "y[i] = 1; __syncthreads(); x[i] = y[i ^ 1];"), 1, 64, x, y
    ).faults
    assert y.unwritten.tolist() == [0] * 256 + [1] * 256


def test_a_failed_assertion_reads_as_on_a_gpu():
    outcome = launch(kernel("", "assert(i < 70);"), 2, 64)
    assert outcome.aborted
    assert outcome.faults[0].message.endswith(
        "block: [1,0,0], thread: [6,0,0] Assertion `i < 70` failed."
    )


def test_operands_that_trap_on_a_cpu():
    x, y = np.array([-(2**31), -1, 0, 99], "i"), np.zeros(4, "i")
    launch(
        kernel("int* x, int* y", "y[0] = x[0] / x[1]; y[1] = x[3] % x[2]; y[2] = x[1] << x[3];"),
        1,
        1,
        x,
        y,
    )
    assert (y[0], y[2]) == (-(2**31), 0)


def test_a_search_off_the_end_stops():
    outcome = launch(
        kernel("int* x, int* y", "long j = 0; while (x[j] != -1) j++; *y = j;"), 1, 1, *arrays()
    )
    assert (kinds(outcome), outcome.aborted) == (["out-of-bounds"], True)


@pytest.mark.parametrize(
    "body",
    [
        "while (*(volatile int*)x);",
        "for (int v = *x; v; v |= 1) y[i] += v++;",
        "while (__shfl_sync(~0u, *x, 0)) __syncthreads();",
    ],
)
def test_an_endless_kernel_yields(body):
    def interrupt(*_):
        raise KeyboardInterrupt

    compiled = kernel("int* x, int* y", body)
    assert launch(compiled, 64, 64, *arrays(4096), max_steps=10_000).partial
    assert sample(compiled, 64, 64, *arrays(4096)).partial
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(compiled, 512, 64, *arrays(1 << 15))
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = """from gpufake import ptx
k = ptx.load(".entry k() { trap; }").kernels["k"]
print(ptx.run(k, [1], [1], 0, b"", []).faults[0].kind)"""
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "trap\n"
        smallest = min(tmp_path.glob("gpufake/ptx/*"), key=lambda each: each.stat().st_size)
        smallest.write_bytes(smallest.read_bytes()[:-200])
