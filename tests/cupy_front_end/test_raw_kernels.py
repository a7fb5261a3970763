import numpy as np
import pytest
from support.oracle import assert_like_cupy

import gpufake
import gpufake.cupy as cp
from gpufake.machine.values import known_values

pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")

SCALE = 'extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {}'
TEMPLATE = "template <typename T, int N> __global__ void fill(const T* x, T* y, T value) {}"


def kernel(parameters, preamble=""):
    return cp.RawKernel(f'{preamble}\nextern "C" __global__ void k({parameters}) {{}}', "k")


def mistakes(call):
    with gpufake.Machine() as machine:
        call()
    findings = machine.report().to_dict()["findings"]
    return [finding["message"] for finding in findings if finding["kind"] == "kernel-argument"]


@pytest.mark.parametrize(
    ("parameters", "preamble", "expected"),
    [
        ("void", "", []),
        (
            "const real* a, real b, size_t n",
            "typedef float real;",
            ["float32*", "float32", "uint64"],
        ),
        ("ARGS(double)", "#define ARGS(T) T* __restrict__ a, T b[]", ["float64*"] * 2),
        ("complex<float>* z, float4* v", "#include <cupy/complex.cuh>", ["complex64*", "None*"]),
        ("Box<int, 2> a, float** b", "template <class T, int N> struct Box {};", ["None", "None*"]),
    ],
)
def test_parameters_are_the_compilers(parameters, preamble, expected):
    with gpufake.Machine():
        found = kernel(parameters, preamble).kernel.module._signatures["k"]
    assert [f"{each.dtype}{'*' * each.is_pointer}" for each in found] == expected


@pytest.mark.parametrize(
    ("code", "is_found"),
    [
        ('#define API extern "C" __global__\nAPI void k(int n) {}', True),
        ('#define NAME(T) k\nextern "C" __global__ void NAME(float)(int n) {}', True),
        ("__global__ void k(int n) {}", False),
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
        ("double2* a, int2 x", lambda: [cp.empty(4), 2.0], None),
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


def test_attributes_come_from_the_compiler():
    code = """__constant__ int table[5];
    extern "C" __global__ void k(int* x) { __shared__ int s[100]; s[*x] = table[*x]; *x = s[3]; }"""
    with gpufake.Machine() as machine:
        found = cp.RawKernel(code, "k").attributes
    assert (found["shared_size_bytes"], found["const_size_bytes"]) == (400, 20)
    assert found["num_regs"] > 0 and found["max_dynamic_shared_size_bytes"] == (48 << 10) - 400
    assert not machine.report().findings


def test_machine_code_must_exist_and_is_not_checked(tmp_path):
    path = tmp_path / "kernels.cubin"
    with gpufake.Machine() as machine:
        with pytest.raises(cp.cuda.driver.CUDADriverError, match="FILE_NOT_FOUND"):
            cp.RawModule(path=str(path)).get_function("k")
        path.touch()
        with pytest.raises(cp.cuda.driver.CUDADriverError, match="INVALID_IMAGE"):
            cp.RawModule(path=str(path)).get_function("k")
        path.write_bytes(b"\x7fELF")
        a = cp.ones(3)
        cp.RawModule(path=str(path)).get_function("k")((1,), (1,), (a,))
        assert known_values(a) is None
    assert [each.kind for each in machine.report().findings] == ["unchecked"]
