import numpy as np
import pytest
from support.oracle import assert_like_cupy

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core.cuda_source import CudaSource
from gpufake.machine.events import Launch
from gpufake.machine.values import known_values
from gpufake.rules.plan import PARTIAL, READ, UNCERTAIN, UPDATE

SCALE = 'extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {}'
TEMPLATE = "template <typename T, int N> __global__ void fill(const T* x, T* y, T value) {}"


def kernel(parameters, preamble=""):
    return cp.RawKernel(f'{preamble}\nextern "C" __global__ void k({parameters}) {{}}', "k")


def summary(signature):
    if signature.parameters is None:
        return None
    return [f"{'const ' * p.is_const}{p.dtype}{'*' * p.is_pointer}" for p in signature.parameters]


def mistakes(call):
    with gpufake.Machine() as machine:
        call()
    findings = machine.report().to_dict()["findings"]
    return [finding["message"] for finding in findings if finding["kind"] == "kernel-argument"]


@pytest.mark.parametrize(
    ("parameters", "preamble", "expected"),
    [
        ("", "", []),
        ("void", "", []),
        (
            "const float* a, float const *b, float* const c",
            "",
            ["const float32*"] * 2 + ["float32*"],
        ),
        (
            "double* __restrict__ a, /* int b, */ long long n // , int m\n",
            "",
            ["float64*", "int64"],
        ),
        (
            "const int a[], unsigned, unsigned char c, size_t",
            "",
            ["const int32*", "uint32", "uint8", "uint64"],
        ),
        ("const thrust::complex<double>* z, float4* v", "", ["const complex128*", "None*"]),
        ("const float** a, float* const* b", "", ["None*", "const None*"]),
        ("Box<const float*, 2> a, Box<const int>* b", "", ["None", "None*"]),
        ("const real* a, real b", "typedef float real;", ["const float32*", "float32"]),
        ("const ptr a", "typedef float* ptr;", ["None"]),
        ("IN T* a", "#define IN const\n#define T double", ["const float64*"]),
        ("T* a", "#if X\ntypedef float T;\n#else\ntypedef double T;\n#endif", ["None*"]),
        ("const float* a", "void f(const int* p) { const_cast<int*>(p); }", ["float32*"]),
        ("ARGS(float)", "#define ARGS(T) const T* a, T* b", None),
        ("ARGS", '#include "mine.cuh"', None),
        ("float* a\n#ifdef B\n, float* b\n#endif\n", "", None),
    ],
)
def test_parameters(parameters, preamble, expected):
    assert summary(CudaSource(kernel(parameters, preamble).code).by_symbol("k")) == expected


@pytest.mark.parametrize(
    ("code", "is_found"),
    [
        ('extern "C" { __device__ int f() { return 1; }\n __global__ void k(int n) {} }', True),
        ('extern "C" void __global__ __launch_bounds__(64, 2) k(int n) {}', True),
        ('extern "C" __global__ void k(int);\n__global__ void k(int n) {}', True),
        ('#define API extern "C" __global__\nAPI void k(int n) {}', True),
        ('#define NAME(T) k\nextern "C" __global__ void NAME(float)(int n) {}', True),
        ('#include "kernels.cuh"', True),
        ("__global__ void k(int n) {}", False),
        ('extern "C" { int x; }\n__global__ void k(int n) {}', False),
        ('#include <cupy/complex.cuh>\nextern "C" __global__ void other(int n) {}', False),
        ('// extern "C" __global__ void k(int n) {}', False),
    ],
)
def test_kernels_are_found_by_their_symbols(code, is_found):
    with gpufake.Machine():
        found = cp.RawKernel(code, "k")
        if is_found:
            assert found((1,), (1,), (1,)) is None
        else:
            with pytest.raises(cp.cuda.driver.CUDADriverError, match="CUDA_ERROR_NOT_FOUND"):
                found((1,), (1,), (1,))


class Launches(list):
    def consume(self, entries):
        self.extend(entry for entry in entries if type(entry) is Launch)


@pytest.mark.parametrize(
    ("prelude", "body", "may_write"),
    [
        ("", "((float*)a)[0] = 1;", True),
        ("", "*(float * const)(a + 1) = 1;", True),
        ("", "(float&)a[0] = 1;", True),
        ("", "((complex<float>*)a)[0] = 1;", True),
        ("", "((float(*)[2])a)[0][0] = 1;", True),
        ("", "reinterpret_cast<float*>(size_t(a))[0] = 1;", True),
        ("", "**(float**)&a = 1;", True),
        ("", 'asm("st.f32 [%0], 1.0;" :: "l"(a));', True),
        ("typedef float* ptr;", "ptr(a)[0] = 1;", True),
        ("using ptr = float*;", "((ptr)a)[0] = 1;", True),
        ("#define PTR float*", "((PTR)a)[0] = 1;", True),
        ("#define AS(T, p) ((T)p)", "AS(float*, a)[0] = 1;", True),
        ('#include "mine.h"', "change(a);", True),
        ("", "float4 v = ((const float4*)a)[0];", False),
        ("", "float4 v = *reinterpret_cast<float4 const*>(a);", False),
        ("", "int n = (int)(a[0] * a[1]) & sizeof(float*); // (float*)a", False),
    ],
)
def test_const_is_trusted_unless_it_can_be_cast_away(prelude, body, may_write):
    source = CudaSource(f'{prelude}\nextern "C" __global__ void f(const float* a) {{ {body}\n}}')
    assert source.by_symbol("f").parameters[0].is_const != may_write


def test_const_pointers_are_read_and_the_rest_may_be_written():
    with gpufake.Machine() as machine:
        machine._runtime.log.consumers.append(launches := Launches())
        x, y, stream = cp.ones(8, "f"), cp.ones(8, "f"), cp.cuda.Stream()
        cp.RawKernel(SCALE, "scale")((1,), (4,), (x, y[:4], np.float32(2), 4), stream=stream)
        machine._runtime.log.flush()
        plan = machine._log.tables.plans[launches[-1].plan]
        assert launches[-1].stream == stream._resolve().id
        assert plan.modes == (READ, UPDATE | UNCERTAIN | PARTIAL)
        assert plan.detail.writable_pointers == 1
        assert known_values(x) is not None
        assert known_values(y[4:]) is None


@pytest.mark.parametrize(
    ("parameters", "passed"),
    [
        ("float* a", lambda a: a.data),
        ("float* a", lambda a: a[2:].data.ptr),
        ("ARGS(float)", lambda a: a),
        ("float* const* table", lambda a: cp.array([a.data.ptr], "uint64")),
        ("Pair p", lambda a: np.array([(a.data.ptr, 1)], "u8,i8")),
    ],
)
def test_memory_becomes_unknown_however_it_is_passed(parameters, passed):
    with gpufake.Machine():
        a, bystander = cp.ones(4, "f"), cp.ones(4, "f")
        kernel(parameters)((1,), (1,), (passed(a),))
        assert known_values(a) is None
        assert known_values(bystander) is not None


@pytest.mark.parametrize(
    ("parameters", "arguments", "expected"),
    [
        ("float* a, int n", lambda: [cp.empty(3, "f")], "takes 2 arguments, but is given 1"),
        ("float* a", lambda: [cp.empty(3)], "array of float64"),
        ("int* a", lambda: [cp.arange(3)], "array of int64"),
        ("float* a", lambda: [cp.empty(8, "f")[::2]], "not contiguous"),
        ("float* a", lambda: [2.0], "for an address"),
        ("float x", lambda: [2.0], "Python float"),
        ("float x", lambda: [2], "Python int"),
        ("double x", lambda: [np.float32(2)], "float32"),
        ("int n", lambda: [2.0], "Python float"),
        ("int n", lambda: [2**40], "Python int"),
        ("float x", lambda: [cp.empty((), "f")], "gets its address"),
        ("int n, size_t m, double x, float y", lambda: [-3, 3, 2.0, np.float32(1)], None),
        ("float x", lambda: [0], None),
        ("float* a, float* b", lambda: [None, cp.empty(3, "F")], None),
        ("unsigned* a, char* b, void* c", lambda: [cp.empty(3, "i")] * 3, None),
        ("float* a, int pitch", lambda: [cp.empty((4, 8), "f")[:, :3], 8], None),
        ("Unknown* a, Unknown x", lambda: [cp.empty(3), 2.0], None),
    ],
)
def test_silent_corruption_is_reported_only_when_certain(parameters, arguments, expected):
    found = mistakes(lambda: kernel(parameters)((1,), (1,), arguments()))
    assert [expected in message for message in found] == ([] if expected is None else [True])


def test_templates_are_bound_by_name_expressions():
    def call(name):
        module = cp.RawModule(code=TEMPLATE, name_expressions=["fill<float, 2>", "fill<double, 2>"])
        module.get_function(name)((1,), (1,), (cp.empty(3), cp.empty(3), 1.0))

    assert len(mistakes(lambda: call("fill<double, 2>"))) == 0
    assert len(mistakes(lambda: call("fill<float, 2>"))) == 3
    with pytest.raises(cp.cuda.driver.CUDADriverError, match="name_expressions"):
        mistakes(lambda: call("fill<int, 2>"))


@pytest.mark.parametrize(
    ("grid", "block", "options"),
    [
        ((0,), (0,), {}),
        ((1, 1, 1, 9), (2, 2, 2, 9), {}),
        ((), (1,), {}),
        (1, (1,), {}),
        ((1,), [1], {}),
        ((2.5,), (1,), {}),
        ((np.int64(2),), (1,), {"shared_mem": 16}),
        ((1,), (1,), {"shared_mem": -1}),
        ((1,), (1,), {"shared": 1}),
    ],
)
def test_launch_arguments_are_taken_as_cupy_takes_them(grid, block, options):
    assert_like_cupy(
        lambda xp: xp.RawKernel(SCALE, "scale")(grid, block, (None, None, 0, 0), **options)
    )


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: xp.RawKernel(SCALE, "scale")((1,), (1,), (np.ones(3), None, 0, 0)),
        lambda xp: xp.RawKernel(SCALE, "scale")((1,), (1,), ([1], None, 0, 0)),
        lambda xp: xp.RawKernel(SCALE, "scale")((1,), (1,), (None, None, np.ones(1, "f"), 0)),
        lambda xp: xp.RawKernel(SCALE, "scale", ["-O3"]),
        lambda xp: xp.RawKernel(SCALE, "scale", jitify=False).name,
        lambda xp: xp.RawModule(),
        lambda xp: xp.RawModule(path="k.ptx", name_expressions=["k"]),
        lambda xp: xp.RawModule(code=SCALE).get_function("scale").name,
        lambda xp: sorted(xp.RawKernel(SCALE, "scale").attributes),
    ],
)
def test_construction_and_argument_types(program):
    assert_like_cupy(program)


@pytest.mark.parametrize(
    ("grid", "block", "shared_mem"),
    [
        ((1,), (1025,), 0),
        ((1,), (64, 32), 0),
        ((1,), (1, 1, 65), 0),
        ((1, 65536), (1,), 0),
        ((1,), (1,), 48 * 1024 + 1),
    ],
)
def test_the_driver_refuses_launches_past_its_limits(grid, block, shared_mem):
    with gpufake.Machine(), pytest.raises(cp.cuda.driver.CUDADriverError, match="INVALID_VALUE"):
        kernel("")(grid, block, (), shared_mem=shared_mem)


def test_launch_bounds_limit_the_block():
    bounded = cp.RawKernel(
        '#define N 64\nextern "C" __global__ __launch_bounds__(N) void k(){}', "k"
    )
    with gpufake.Machine():
        assert bounded.max_threads_per_block == 64
        with pytest.raises(cp.cuda.driver.CUDADriverError):
            bounded((1,), (65,), ())


def test_more_shared_memory_depends_on_the_gpu():
    greedy = kernel("")
    with gpufake.Machine("h100"):
        greedy.max_dynamic_shared_size_bytes = 200 << 10
        greedy((1,), (1,), (), shared_mem=200 << 10)
    with gpufake.Machine("t4"):
        assert greedy.max_dynamic_shared_size_bytes == 48 << 10
        with pytest.raises(cp.cuda.driver.CUDADriverError):
            greedy.max_dynamic_shared_size_bytes = 200 << 10


def test_an_unknown_backend_is_refused_at_first_use():
    lazy = cp.RawKernel(SCALE, "scale", backend="gcc")
    with pytest.raises(ValueError, match="Invalid backend gcc"):
        lazy.compile()


def test_a_compilers_figures_are_placeholders():
    with gpufake.Machine() as machine:
        assert kernel("").num_regs == 0
    assert [f["kind"] for f in machine.report().to_dict()["findings"]] == ["placeholder"]


def test_a_compiled_module_must_exist_and_hides_its_signatures(tmp_path):
    path = tmp_path / "kernels.ptx"
    with gpufake.Machine():
        with pytest.raises(cp.cuda.driver.CUDADriverError, match="FILE_NOT_FOUND"):
            cp.RawModule(path=str(path)).get_function("k")
        path.touch()
        a = cp.ones(3)
        cp.RawModule(path=str(path)).get_function("k")((1,), (1,), (a,))
        assert known_values(a) is None
