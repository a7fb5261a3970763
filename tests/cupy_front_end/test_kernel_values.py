"""What programs' own kernels compute, against NumPy."""

import io
import pickle
import warnings

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.cupy._core import create_reduction_func
from gpufake.cupy.cuda.compiler import CompileException
from gpufake.machine.kernels import compiler, nvrtc
from gpufake.machine.values import known_values

pytest.importorskip("cupy_backends", reason="needs the CuPy wheel")

DOUBLE = 'extern "C" __global__ void k(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }'
HOST = np.random.default_rng(0).uniform(-2, 2, (3, 4, 5))


@pytest.fixture(params=["real", "placeholder"])
def machine(request):
    with gpufake.Machine(values=request.param) as machine:
        yield machine
    assert [each for each in machine.report().findings if each.severity != "note"] == []


def test_elementwise_kernels_broadcast_and_follow_strides(machine):
    kernel = cp.ElementwiseKernel("T x, T y, float32 s", "T z, int64 at", "z = x * y + s; at = i")
    x = cp.asarray(HOST)
    for pick in (lambda a: (a, a), lambda a: (a.T[::-1], a[:, 0, 0]), lambda a: (a[0, 0, 0], 2)):
        (first, second), (z, at) = pick(HOST), kernel(*pick(x), 0.5)
        np.testing.assert_allclose(z.get(), first * second + 0.5)
        assert at.get().ravel().tolist() == list(range(z.size))


def test_raw_arrays_and_the_indexer_have_cupys_names(machine):
    code = "y = x[_ind.size() - 1 - i] + _ind.get()[0] * 100 + offset()"
    preamble = "__device__ int offset() { return 1000; }"
    kernel = cp.ElementwiseKernel("raw T x", "T y", code, reduce_dims=False, preamble=preamble)
    y = kernel(cp.arange(4, dtype="int16"), cp.empty((2, 2), "int16"))
    assert y.get().tolist() == [[1003, 1002], [1101, 1100]]


def test_a_preambles_headers_come_before_any_code_so_that_they_can_be_precompiled(machine):
    preamble = """
    // Only these lines may move.
    #include <cupy/math_constants.h>  // CUDART_INF
    __device__ T nonzero(T x) { return x ? x : CUDART_INF; }
    """
    kernel = cp.ElementwiseKernel("T x", "T y", "y = nonzero(x)", preamble=preamble)
    assert kernel(cp.arange(3.0)).get().tolist() == [np.inf, 1, 2]
    code = kernel.cached_code
    assert code.index("math_constants.h") < code.index("typedef") < code.index("nonzero")


@pytest.mark.parametrize("dtype", ["float16", "complex64", "bool"])
def test_types_that_need_cupys_headers(machine, dtype):
    host = np.arange(5).astype(dtype)
    found = cp.ElementwiseKernel("T x", "T y", "y = x * x")(cp.asarray(host))
    np.testing.assert_array_equal(found.get(), host * host)


def test_reductions_over_each_choice_of_axes(machine):
    norm = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "length")
    for axis in (None, 0, 2, (0, 2), ()):
        found = norm(cp.asarray(HOST), axis=axis, keepdims=axis == 0).get()
        np.testing.assert_allclose(found, np.sqrt((HOST**2).sum(axis, keepdims=axis == 0)))
    assert norm(cp.full(2500, 2.0)).get() == 100
    assert norm(cp.empty((0, 2)), axis=0).get().tolist() == [0, 0]


def test_a_reduction_may_use_the_position_of_an_element(machine):
    weighted = cp.ReductionKernel("T x", "T y", "x * _J", "a + b", "y = a", "0")
    np.testing.assert_allclose(weighted(cp.asarray(HOST[0]), axis=1).get(), HOST[0] @ np.arange(5))


def test_a_reduction_with_typed_loops(machine):
    total = create_reduction_func("total", ["b->l"], ("in0", "a + b", "out0 = a", None), 0)
    assert total(cp.full(300, 2, "int8")).get() == 600


def test_templates_constants_and_variables(machine):
    code = """__constant__ float table[2]; __device__ int calls = 5;
    template <class T> __global__ void k(T* y) { y[0] = table[1] + calls++; }"""
    module = cp.RawModule(code=code, name_expressions=["k<double>"])
    cp.ndarray(2, "float32", module.get_global("table"))[...] = cp.array([1, 20], "float32")
    y = cp.empty(1)
    for _ in range(2):
        module.get_function("k<double>")((1,), (1,), (y,))
    assert (y.get(), cp.ndarray(1, "int32", module.get_global("calls")).get()) == (26, 7)


def test_a_variable_that_a_sampled_launch_wrote_is_unknown():
    code = """__device__ float kept; extern "C" {
    __global__ void put(float* x) { kept = x[0]; }
    __global__ void get(float* y) { y[0] = kept; } }"""
    with gpufake.Machine():
        module, y = cp.RawModule(code=code), cp.zeros(1, "f")
        module.get_function("put")((1,), (1,), (cp.random.rand(10**6, dtype="f"),))
        module.get_function("get")((1,), (1,), (y,))
        assert known_values(y) is None


@pytest.mark.parametrize(
    ("parameter", "target", "passed"),
    [
        ("float* a", "a", lambda a: a[1:].data),
        ("float* a", "(a - 1)", lambda a: a[2:].data.ptr),
        ("float** table", "table[0]", lambda a: cp.array([a[1:].data.ptr], "uint64")),
        ("Pair p", "p.a", lambda a: np.array([(7, a[1:].data.ptr)], "i8,u8")),
    ],
)
def test_memory_is_reached_however_its_address_is_passed(machine, parameter, target, passed):
    code = f'struct Pair {{ long n; float* a; }}; extern "C" __global__ void k({parameter})'
    a = cp.zeros(3, "f")
    cp.RawKernel(f"{code} {{ {target}[0] = 9; }}", "k")((1,), (1,), (passed(a),))
    assert a.get().tolist() == [0, 9, 0]


def test_only_what_a_kernel_writes_becomes_known():
    first = cp.RawKernel('extern "C" __global__ void k(float* y) { y[0] = 3; }', "k")
    with gpufake.Machine():
        y = cp.random.rand(4, dtype="f")
        first((1,), (1,), (y,))
        assert known_values(y[:1]) == 3 and known_values(y[1:]) is None


def test_a_graph_runs_the_kernel_at_each_replay(machine):
    x, kernel = cp.ones(4, "f"), cp.RawKernel(DOUBLE, "k")
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream() as stream:
        stream.begin_capture()
        kernel((1,), (4,), (x,))
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert x.get().tolist() == [4] * 4


def test_printf_prints(machine, capsys):
    cp.ElementwiseKernel("T x", "", 'printf("<%d>", x)', no_return=True)(cp.array([42], "i"))
    assert capsys.readouterr().out == "<42>"


def test_a_ptx_file_and_a_pickled_kernel_run(machine, tmp_path):
    ptx = compiler.compile_source(compiler.Source(DOUBLE), machine._runtime.gpus[0]).ptx
    (tmp_path / "k.ptx").write_text(ptx)
    kernel, x = cp.RawModule(path=str(tmp_path / "k.ptx")).get_function("k"), cp.ones(1, "f")
    pickle.loads(pickle.dumps(kernel))((1,), (1,), (x,))
    assert x.get() == 2


def test_an_edit_to_a_header_is_followed(tmp_path):
    code = '#include "mine.h"\nextern "C" __global__ void k(int* y) { y[0] = VALUE; }'
    for value in (1, 2):
        (tmp_path / "mine.h").write_text(f"#define VALUE {value}\n")
        with gpufake.Machine():
            y = cp.empty(1, "i")
            cp.RawKernel(code, "k", (f"-I{tmp_path}",))((1,), (1,), (y,))
            assert y.get() == value


def test_a_second_run_does_not_compile_and_a_spoilt_cache_does(tmp_path, monkeypatch):
    compiled, real = [], nvrtc.compile_program
    monkeypatch.setattr(compiler, "cache_folders", lambda: [tmp_path])
    monkeypatch.setattr(nvrtc, "compile_program", lambda *a: compiled.append(a) or real(*a))
    for is_spoilt, expected in ((False, 1), (True, 1), (False, 2)):
        with gpufake.Machine():
            cp.RawKernel(DOUBLE, "k").compile()
        assert len(compiled) == expected
        for path in tmp_path.glob("cuda/*") if is_spoilt else ():
            path.write_text("{")


def test_the_source_is_compiled_for_the_chosen_gpu():
    code = '#if __CUDA_ARCH__ < 800\n#error too old\n#endif\nextern "C" __global__ void k() {}'
    with gpufake.Machine("h100"):
        cp.RawKernel(code, "k").compile()
    with gpufake.Machine("t4"), pytest.raises(CompileException, match="too old"):
        cp.RawKernel(code, "k").compile()


def test_a_gpu_that_nvrtc_has_dropped_gets_the_oldest_architecture(monkeypatch):
    monkeypatch.setattr(nvrtc, "architectures", lambda: (80, 90))
    with gpufake.Machine("t4") as machine:
        cp.RawKernel(DOUBLE, "k").compile()
    assert ["compiled for sm_80" in each.message for each in machine.report().findings] == [True]


def test_the_compilers_errors_and_warnings_reach_the_program(machine):
    with pytest.raises(CompileException, match='"nothing" is undefined'):
        cp.ElementwiseKernel("T a", "T b", "b = a * nothing")(cp.ones(3))
    log = io.StringIO()
    cp.RawKernel('extern "C" __global__ void k() { int unused; }', "k").compile(log)
    assert "never referenced" in log.getvalue()


def test_the_transpiler_writes_kernels_from_python(machine):
    from gpufake.cupy._cupyx import jit

    with warnings.catch_warnings(action="ignore", category=FutureWarning):

        @jit.rawkernel()
        def total(x, y):
            part = jit.shared_memory(np.float64, 4)
            part[jit.threadIdx.x] = max(cp.sin(x[1, jit.threadIdx.x]) ** 2, 0.25) + 7 // 2
            jit.syncthreads()
            jit.atomic_add(y, 0, part[3 - jit.threadIdx.x])

    y = cp.zeros(1)
    total[1, 4](cp.asarray(HOST[0]).T, y)
    np.testing.assert_allclose(y.get(), (np.maximum(np.sin(HOST[0, :, 1]) ** 2, 0.25) + 3).sum())


def test_pinned_memory_is_refused_and_not_taken_for_a_stray_address():
    with gpufake.Machine(), pytest.raises(gpufake.UnsupportedError, match="pinned"):
        pinned = cp.cuda.alloc_pinned_memory(4)
        cp.RawKernel(DOUBLE, "k")((1,), (1,), (pinned.ptr,))
