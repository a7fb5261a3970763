"""What is found in programs' own kernels, and what the analyses are told of them."""

import warnings

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake import ptx
from gpufake.machine.events import Launch
from gpufake.machine.kernels import nvrtc, samples
from gpufake.machine.values import known_values
from gpufake.report.gates import Gates
from gpufake.rules.plan import PARTIAL, READ, WRITE

pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")

KERNELS = cp.RawModule(
    code="""extern "C" {
    __global__ void axpy(float* x, float* y, float* unused, float a, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = a * x[i] + 1;  // axpy
    }
    __global__ void reverse(float* x, int waits) {
        __shared__ float tile[64];
        tile[threadIdx.x] = x[threadIdx.x] + threadIdx.x;  // reverse
        if (waits) __syncthreads();
        x[threadIdx.x] = tile[63 - threadIdx.x];  // reverse
    }
    __global__ void split(float* x, int limit) {
        if (threadIdx.x < limit) {
            __syncthreads();  // split
            x[threadIdx.x] = 1;
        } else {
            x[threadIdx.x] += 2;
            asm volatile("bar.sync 1;");  // split
        }
    }
    __global__ void positive(float* x) {
        assert(x[threadIdx.x] > 0);  // positive
    }
    __global__ void gather(float* x, int* at, float* y) {
        y[threadIdx.x] = x[at[threadIdx.x]];  // gather
    }
    }"""
)


def call(name, *args, blocks=1, threads=64):
    KERNELS.get_function(name)((blocks,), (threads,), args)


def axpy(x, y, n):
    call("axpy", x, y, y[:0], np.float32(2), n, blocks=-(-n // 256), threads=256)


def errors(program, **settings):
    with gpufake.Machine(**settings) as machine:
        program()
    return [each for each in machine.report().findings if each.severity == "error"]


def assert_found(found, kind, marker):
    assert {each.kind for each in found} == {kind}
    assert all(each.locations[0].source().endswith(f"// {marker}") for each in found)


@pytest.mark.parametrize(
    ("n", "make", "expected"),
    [
        (1000, cp.ones, []),
        (1000, cp.empty, [("uninitialised", "error")]),
        (10**9, cp.ones, [("partly-checked", "note")]),
        (10**9, cp.empty, [("partly-checked", "note"), ("uninitialised", "warning")]),
    ],
)
def test_samples_and_unwritten_inputs_are_reported_once(n, make, expected):
    with gpufake.Machine() as machine:
        for _ in range(3):
            axpy(make(n, "f"), cp.empty(n, "f"), n)
    assert sorted((each.kind, each.severity) for each in machine.report().findings) == expected


@pytest.mark.parametrize("n", [1000, 10**9], ids=["run", "sampled"])
def test_one_element_past_the_array_is_found(n):
    assert errors(lambda: axpy(cp.ones(n, "f"), cp.empty(n, "f"), n)) == []
    found = errors(lambda: axpy(cp.ones(n + 1, "f"), cp.empty(n + 9, "f")[:n], n + 1))
    assert_found(found, "out-of-bounds", "axpy")
    expected = (
        f"thread ({n % 256}, 0, 0) of block ({n // 256}, 0, 0) writes element {n:,} of argument 2, "
        f"a float32 array of shape ({n},) allocated at test_kernel_checks.py"
    )
    assert expected in found[0].message


def test_known_indices_are_checked_against_an_array_that_is_too_large_to_compute():
    def program(last):
        call("gather", cp.ones(10**8, "f"), cp.array([0, last], "i"), cp.empty(2, "f"), threads=2)

    assert errors(lambda: program(10**8 - 1)) == []
    assert_found(errors(lambda: program(10**8)), "out-of-bounds", "gather")


def test_a_missing_barrier_is_a_race():
    assert errors(lambda: call("reverse", cp.ones(64, "f"), 1)) == []
    found = errors(lambda: call("reverse", cp.ones(64, "f"), 0))
    races = [each for each in found if each.kind != "uninitialised"]
    assert_found(races, "kernel-race", "reverse")
    assert "of tile, in shared memory" in races[0].message


def test_threads_at_different_barriers():
    assert errors(lambda: call("split", cp.ones(64, "f"), 64)) == []
    assert_found(errors(lambda: call("split", cp.ones(64, "f"), 32)), "barrier-divergence", "split")


@pytest.mark.parametrize("values", ["real", "placeholder"])
def test_reading_what_was_never_written(values):
    def program(filled):
        x = cp.empty(8, "f")
        x[:filled] = 1
        axpy(x, cp.empty(8, "f"), 8)

    assert errors(lambda: program(8), values=values) == []
    assert_found(errors(lambda: program(7), values=values), "uninitialised", "axpy")


def test_a_failed_assertion_raises_only_for_real_values():
    assert_found(errors(lambda: call("positive", cp.zeros(64, "f"))), "device-assert", "positive")
    assert errors(lambda: call("positive", cp.random.rand(64, dtype="f"))) == []
    with gpufake.Machine(values="real"), pytest.raises(RuntimeError, match="cudaErrorAssert"):
        call("positive", cp.zeros(64, "f"))


def test_the_line_is_found_in_an_elementwise_kernel_and_in_python():
    from gpufake.cupy._cupyx import jit

    shifted = cp.ElementwiseKernel(
        "raw T x",
        "T y",
        """y = 0;
        y += x[i + 1];  // shifted
        """,
    )
    assert_found(errors(lambda: shifted(cp.ones(3), cp.empty(3))), "out-of-bounds", "shifted")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):

        @jit.rawkernel()
        def clear(x):
            i = jit.grid(1)
            x[i] = 0  # // clear

    assert_found(errors(lambda: clear[1, 4](cp.ones(3))), "out-of-bounds", "clear")


def test_the_line_is_found_in_a_cu_file_or_else_quoted(tmp_path):
    code = 'extern "C" __global__ void k(float* x) {\r\n  x[N] = 0;\r\n}\r\n'.replace("N", str(4))
    script = compile(
        "cp.RawKernel(code, 'k')((1,), (1,), (cp.ones(4, 'f'),))", tmp_path / "a.py", "exec"
    )
    (found,) = errors(lambda: exec(script, {"cp": cp, "code": code}))
    assert f"at `x[{4}] = 0;" in found.message and str(found.locations[0]) == "a.py:1"
    (tmp_path / "k.cu").write_bytes(code.encode())
    (found,) = errors(lambda: exec(script, {"cp": cp, "code": code}))
    assert str(found.locations[0]) == "k.cu:2"


class Launches(list):
    def consume(self, entries):
        self.extend(entry for entry in entries if type(entry) is Launch)


def last_plan(program):
    with gpufake.Machine() as machine:
        machine._runtime.log.consumers.append(launches := Launches())
        program()
        machine._runtime.log.flush()
        return machine._log.tables.plans[launches[-1].plan]


@pytest.mark.parametrize("n", [1024, 1 << 28], ids=["run", "sampled"])
def test_reads_writes_and_work_come_from_what_the_kernel_does(n):
    plan = last_plan(lambda: axpy(cp.ones(n, "f"), cp.empty(n, "f"), n))
    assert (plan.modes[:2], plan.traffic, plan.flops) == ((READ, WRITE), 8 * n, 2 * n)
    plan = last_plan(lambda: axpy(cp.ones(n, "f"), cp.empty(n, "f"), n // 2))
    assert (plan.modes[:2], plan.traffic) == ((READ | PARTIAL, WRITE | PARTIAL), 4 * n)


def test_a_sampled_launch_forgets_only_what_it_may_write():
    with gpufake.Machine():
        x, y = cp.ones(10**6, "f"), cp.ones(10**6, "f")
        axpy(x, y, 10**6)
        assert known_values(x) is not None and known_values(y) is None


def test_a_loop_of_large_launches_is_sampled_seldom(monkeypatch):
    taken, real = [], ptx.sample
    monkeypatch.setattr(ptx, "sample", lambda *args, **kw: taken.append(1) or real(*args, **kw))
    monkeypatch.setattr(samples, "ALWAYS_SAMPLED", 8)
    with gpufake.Machine() as machine:
        x = cp.ones(1 << 20, "f")
        for step in range(50):
            y = cp.empty_like(x)
            call("axpy", x, y, None, np.float32(step), x.size, blocks=x.size // 64)
        assert len(taken) == 1
        for step in range(200):
            call("axpy", x, y, None, np.float32(1), step, blocks=x.size // 64)
    assert 8 < len(taken) < 50
    assert ["only some" in each.message for each in machine.report().findings] == [False, True]


def test_symbolic_sizes_are_sampled_at_their_hints():
    square = cp.ElementwiseKernel("T x", "T y", "y = x * x")
    with gpufake.Machine(values="symbolic") as machine:
        n = machine.shape_env.dim("n", min=2, max=4096, hint=1000)
        assert square(cp.ones((n, 3))).shape[0] == n
        axpy(cp.ones(n, "f"), cp.empty(n, "f"), n)
        assert [each.kind for each in machine.report().findings] == ["partly-checked"]
        axpy(cp.ones(n, "f"), cp.empty(n, "f"), n + 1)
    assert {each.kind for each in machine.report().findings} == {"partly-checked", "out-of-bounds"}


def test_without_nvrtc_the_run_goes_on_and_says_so(monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    monkeypatch.setattr(nvrtc, "architectures", nvrtc.architectures.__wrapped__)
    with gpufake.Machine() as machine:
        x = cp.ones(64, "f")
        call("reverse", x, 1)
        y = cp.ElementwiseKernel("T x", "T y", "y = x")(cp.ones(2))
        assert known_values(x) is None and known_values(y) is None
    report = machine.report()
    assert [(each.kind, each.severity) for each in report.findings] == [
        ("unchecked", "warning")
    ] * 2
    assert "gpufake[cupy]" in report.findings[0].message
    for kind, severity in (("kernel-race", "error"), ("host-sync", "warning")):
        assert Gates(fail_on=frozenset({kind})).applied_to(report).findings[0].severity == severity
